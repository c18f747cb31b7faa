"""DI-engine 0.5.3's default values, which `defaults="di-engine"` lays under the user's keys."""

from typing import Any

from ding_lite.config.nesting import merged

_COMMON = dict(
    obs_norm=False,
    reward_norm=False,
    learn=dict(learner=dict(hook=dict(save_ckpt_after_iter=10_000))),
    eval=dict(evaluator=dict(eval_freq=1000)),
)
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
_C51 = merged(_DQN, dict(clip_returns=True, model=dict(dueling=False, v_min=-10, v_max=10)))
_QUANTILES = merged(_DQN, dict(model=dict(dueling=False, num_quantiles=32), learn=dict(kappa=1.0)))
_Q_ACTOR_CRITIC = dict(
    model=dict(actor_head_hidden_size=64, critic_head_hidden_size=64),
    learn=dict(update_per_collect=1, batch_size=256, target_theta=0.005, grad_clip_value=None),
)
_DDPG = merged(_Q_ACTOR_CRITIC, dict(random_collect_size=25_000))
_WIDE_HEADS = dict(actor_head_hidden_size=256, critic_head_hidden_size=256)
_SAC_RATES = dict(learning_rate_q=3e-4, learning_rate_policy=3e-4, learning_rate_alpha=3e-4, alpha=0.2)
_SAC = merged(
    _Q_ACTOR_CRITIC,
    dict(
        random_collect_size=10_000,
        learn=_SAC_RATES,
        collect=dict(n_sample=1),
        other=dict(replay_buffer=dict(replay_buffer_size=1_000_000)),
    ),
)
_PLAIN = dict(model=dict(norm_type=None), learn=dict(lr_scheduler=None))
_POLICIES: dict[str, dict[str, Any]] = dict(
    dqn=merged(_DQN, _PLAIN),
    c51=_C51,
    qrdqn=_QUANTILES,
    iqn=merged(_QUANTILES, dict(model=dict(quantile_embedding_size=128))),
    rainbow=merged(
        _C51,
        dict(
            discount_factor=0.99,
            nstep=3,
            model=dict(dueling=True),
            learn=dict(update_per_collect=1, batch_size=32),
            other=dict(eps=dict(start=0.05, end=0.05, decay=100_000), replay_buffer=dict(replay_buffer_size=100_000)),
        ),
    ),
    r2d2=merged(
        _DQN,
        dict(
            discount_factor=0.997,
            nstep=5,
            burnin_step=20,
            learn_unroll_len=80,
            model=dict(res_link=False),
            learn=dict(update_per_collect=1, learning_rate=1e-4, target_update_theta=0.001),
            collect=dict(n_sample=32),
            other=dict(eps=dict(end=0.05)),
        ),
    ),
    ddpg=_DDPG,
    td3=_DDPG,
    sac=merged(merged(_SAC, _PLAIN), dict(learn=dict(entropy_per_control=-1.0))),
    discrete_sac=_SAC,
    cql=dict(
        model=_WIDE_HEADS,
        learn=dict(
            _SAC_RATES, batch_size=256, target_theta=0.005, grad_clip_value=None, min_q_weight=1.0, num_actions=10
        ),
    ),
    td3_bc=dict(model=_WIDE_HEADS, learn=dict(grad_clip_value=1.0), eval=dict(evaluator=dict(eval_freq=5000))),
    qmix=dict(
        cuda=True,
        nstep=1,
        random_collect_size=0,
        model=dict(res_link=False),
        learn=dict(
            update_per_collect=20, learning_rate=5e-4, grad_clip_value=100, target_update_theta=0.008, double_q=False
        ),
        collect=dict(unroll_len=10),
        other=dict(eps=dict(type="exp", decay=50_000), replay_buffer=dict(replay_buffer_size=5000)),
    ),
    pg=dict(
        model=dict(**_ENCODER, actor_head_layer_num=1),
        learn=dict(batch_size=64, learning_rate=1e-3, entropy_weight=0.01, adv_norm=False, grad_clip_value=5),
    ),
    a2c=dict(
        model=_ACTOR_CRITIC,
        learn=dict(batch_size=64, entropy_weight=0.01, adv_norm=False, value_norm=False),
        collect=dict(discount_factor=0.9),
    ),
    impala=dict(
        unroll_len=32,
        model=_ACTOR_CRITIC,
        learn=dict(update_per_collect=4, learning_rate=5e-4, entropy_weight=1e-4, adv_norm=False, grad_clip_value=None),
        other=dict(replay_buffer=dict(replay_buffer_size=1000, max_use=16)),
    ),
    ppo=dict(
        recompute_adv=True,
        model=dict(_ACTOR_CRITIC, norm_type=None),
        learn=dict(
            epoch_per_collect=10,
            batch_size=64,
            learning_rate=3e-4,
            lr_scheduler=None,
            kl_limit=None,
            value_clip=True,
            entropy_weight=0.0,
        ),
        collect=dict(discount_factor=0.99, gae_lambda=0.95),
    ),
)


_WITHOUT_IMPORTANCE_WEIGHTS = ("dqn", "c51", "qrdqn", "iqn", "ddpg", "td3", "sac", "discrete_sac", "qmix")
_MAPPO_MODEL = dict(
    encoder_hidden_size_list=[256],
    share_encoder=None,
    actor_head_hidden_size=256,
    actor_head_layer_num=2,
    critic_head_hidden_size=512,
)


def di_engine_defaults(policy_type: str, multi_agent: bool) -> dict[str, Any]:
    """DI-engine's default `env` and `policy` sections for one algorithm, written in ding_lite's keys."""
    policy = merged(_COMMON, _POLICIES.get(policy_type, {}))
    if policy_type in _WITHOUT_IMPORTANCE_WEIGHTS:
        policy = merged(policy, dict(priority_IS_weight=False))
    if policy_type in (*_POLICIES, "bc", "iql"):  # DI-engine takes any observation with three axes for an image
        policy = merged(policy, dict(model=dict(float_images=True)))
    if policy_type in ("pg", "a2c", "ppo", "impala"):
        policy = merged(policy, dict(learn=dict(eps=1e-8)))
    if multi_agent and policy_type == "ppo":
        policy = merged(policy, dict(model=_MAPPO_MODEL))
    return dict(env=dict(n_evaluator_episode=4), policy=policy)
