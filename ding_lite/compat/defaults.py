"""DI-engine 0.5.3's default values, which `defaults="di-engine"` lays under the user's keys."""

from typing import Any

from ding_lite.config.nesting import merged

_COMMON = dict(obs_norm=False, reward_norm=False, eval=dict(evaluator=dict(eval_freq=1000)))
_ENCODER = dict(encoder_hidden_size_list=[128, 128, 64], activation="relu")
_DQN = dict(
    discount_factor=0.97,
    nstep=1,
    random_collect_size=0,
    model=dict(**_ENCODER, dueling=True, head_layer_num=1),
    learn=dict(update_per_collect=3, batch_size=64, learning_rate=1e-3, target_update_freq=100, grad_clip_value=None),
    collect=dict(n_sample=8),
    other=dict(eps=dict(type="exp", start=0.95, end=0.1, decay=10_000), replay_buffer=dict(replay_buffer_size=10_000)),
)
_ACTOR_CRITIC = dict(**_ENCODER, share_encoder=True, actor_head_layer_num=1, critic_head_layer_num=1)
_POLICIES: dict[str, dict[str, Any]] = dict(
    dqn=_DQN,
    ppo=dict(
        recompute_adv=True,
        model=_ACTOR_CRITIC,
        learn=dict(epoch_per_collect=10, batch_size=64, learning_rate=3e-4, value_clip=True, entropy_weight=0.0),
        collect=dict(discount_factor=0.99, gae_lambda=0.95),
    ),
)


def di_engine_defaults(policy_type: str) -> dict[str, Any]:
    return dict(env=dict(n_evaluator_episode=4), policy=merged(_COMMON, _POLICIES.get(policy_type, {})))
