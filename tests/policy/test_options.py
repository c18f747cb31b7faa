"""An option that does nothing is a bug. Each one is flipped, and the same few updates must give other weights.

The seed fixes the first rollout, so a learning option meets the very same batches on both sides of its flip.
"""

from functools import partial
from typing import Literal, get_args, get_origin

import pytest
import torch
from pydantic import BaseModel

from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.config.schema import option_paths
from ding_lite.policy.building import policy_config
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.worker.collector import Collector
from ding_lite.worker.learner import Learner, batch_source
from tests.envs.managers import launched
from tests.policy.algorithms import ALL, CONTINUOUS, GRADIENT, VALUE_BASED, slow_except
from tests.teams.games import Seats
from tests.toy_envs import Aim, BitFlip, Guess

# Options that choose where and how long a run goes, or how the env is checked and read. Other tests cover them.
NOT_ABOUT_LEARNING = {
    *("type", "import_names", "cuda", "num_threads", "action_space", "eval", "learn.learner", "learn.resume_training"),
    *(
        "device",
        "compile",
        "curiosity",
        *("collect.columns", "collect.encoding", "collect.decimal", "collect.sheet"),
        "min_support",
        "collect.demo_path",
        "collect.demo_ratio",
        "learn.demo_margin",
    ),
    *("model.obs_shape", "model.action_shape", "model.action_space", "other.replay_buffer.type", "collect.unroll_len"),
    *("model.agent_num", "model.agent_obs_shape", "model.global_obs_shape", "multi_agent", "model.float_images"),
    "model.board",
}
PRIORITY, SCHEDULE = ["priority=true", "priority_IS_weight=true"], ["learn.lr_scheduler={}"]
HER = ["nstep=1", "other.replay_buffer.her={}"]
NEEDS = {
    "model.residual": ["model.encoder_hidden_size_list=[8,8]"],
    "clip_returns": ["model.v_min=-0.01", "model.v_max=0.01"],
    "priority_IS_weight": ["priority=true"],
    "other.replay_buffer.alpha": PRIORITY,
    "other.replay_buffer.beta": PRIORITY,
    "other.replay_buffer.anneal_step": PRIORITY,
    "other.replay_buffer.her.ratio": HER,
    "other.replay_buffer.her.horizon": HER,
    "learn.lr_scheduler.type": SCHEDULE,
    "learn.lr_scheduler.min_lr_lambda": SCHEDULE,
    "learn.lr_scheduler.epoch_num": SCHEDULE,
    "other.eps.type": ["other.eps.decay=3000"],
    "learn.sequence_len": ["model.lstm_type=gru"],
    "learn.noise_sigma": ["learn.noise=true"],
    "learn.noise_range.min": ["learn.noise=true"],
    "learn.noise_range.max": ["learn.noise=true"],
    "model.head_hidden_size": ["model.head_layer_num=1"],
    "model.actor_head_hidden_size": ["model.actor_head_layer_num=1"],
    "model.critic_head_hidden_size": ["model.critic_head_layer_num=1"],
}
FLIPPED = {
    **dict(activation="elu", encoder_hidden_size_list=[7], head_hidden_size=7, share_encoder=True),
    **dict(grad_clip_value=1e-4, entropy_weight=0.5, target_entropy=5, epoch_num=2, min_lr_lambda=0.5, horizon=1),
    **dict(target_update_freq=2, anneal_step=2, decay=100, min=-0.01, max=0.01, clip_ratio=0.001, sequence_len=2),
    **dict(replay_buffer_size=16, random_collect_size=10**6, burnin_step=1, learn_unroll_len=4, unroll_len=2, end=0.9),
    **dict(
        kappa=1.0,
        target_kl=1e-9,
        loss_type="mse_loss",
        betas=(0.5, 0.9),
        eps=0.1,
        bound_type="tanh",
        max_use=1,
        kl_limit=1e-9,
        dropout=0.5,
        weight_decay=0.5,
        target_update_theta=0.5,
        n_episode=50,
        batch_size=6,
    ),
}


class Crew(Seats):
    """With long episodes and frequent rewards, so that every option has something to act on."""

    def step(self, action):
        return super().step(action)._replace(reward=float(action[0]), done=self.t == 12)


def options_of(name):
    paths = list(option_paths(POLICY_REGISTRY.get(name).Config))
    leaves = [path for path in paths if not any(other.startswith(f"{path}.") for other in paths)]
    leaves = [path for path in leaves if not any(f"{path}.".startswith(f"{own}.") for own in NOT_ABOUT_LEARNING)]
    refused = {"pg": "ignore_done", "r2d2": ".her.", "qmix": ".her."}.get(name, "nothing")
    return [path for path in leaves if refused not in path and not is_pinned(POLICY_REGISTRY.get(name).Config, path)]


def is_pinned(schema, path):
    """Whether its type is a Literal of one value."""
    for part in path.split("."):
        if (field := getattr(schema, "model_fields", {}).get(part)) is None:
            return False
        schema = field.annotation
    return get_origin(schema) is Literal and len(get_args(schema)) == 1


def flipped(cfg, path):
    name, value = path.rpartition(".")[2], cfg
    for part in path.split("."):
        value = getattr(value, part)
    assert not isinstance(value, BaseModel)
    if name == "type":
        return "exp" if "eps" in path else "cosine"
    if name == "lstm_type":
        return "lstm" if value == "gru" else "gru"
    if name == "norm_type":
        return None if value else "LN"
    if name in FLIPPED:
        return FLIPPED[name]
    return not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else value / 2


def weights_after_updates(manager, keys):
    """In eager torch, since recording each of hundreds of policies would take minutes. The engine's tests compare."""
    manager.seed(0)
    manager.reset()
    torch.manual_seed(0)
    cfg = policy_config(keys | dict(compile=False))
    policy = POLICY_REGISTRY.get(cfg.type)(cfg, manager.spec, 0, clock=Clock(3000, collects=1, max_env_step=10_000))
    for parameter in policy.target.parameters() if cfg.type in [*VALUE_BASED, "qmix"] else ():
        parameter.neg_()  # a fresh copy would choose as the online network does, and hide double_q
    learner = Learner(policy, batch_source(policy, 0, manager))
    size = 120 if cfg.type == "pg" else policy.plan.collection.steps
    learner.store(Collector(manager, policy).collect(size, n_episode=policy.plan.collection.episodes))
    list(learner.updates())
    return torch.cat([parameter.detach().ravel() for parameter in policy.parameters() if parameter.requires_grad])


def base_keys(name):
    fields = POLICY_REGISTRY.get(name).Config.model_fields
    learn = {key: 0.03 for key in type(fields["learn"].default).model_fields if key.startswith("learning_rate")}
    keys = dict(type=name, learn=dict(learn, batch_size=8), model=dict(encoder_hidden_size_list=[8]))
    if name in ("pg", "a2c", "ppo"):
        own = dict(learn=dict(batch_size=16), collect={} if name == "pg" else dict(n_sample=40))
        return merged(keys, merged(own, dict(learn=dict(epoch_per_collect=2)) if name == "ppo" else {}))
    sequences = name in ("r2d2", "impala", "qmix")
    keys = merged(keys, dict(learn=dict(update_per_collect=12), collect=dict(n_sample=20 if sequences else 80)))
    keys |= dict(random_collect_size=1000) if name == "xqc" else {}
    if "critic_head_hidden_size" in type(fields["model"].default).model_fields and name not in GRADIENT:
        keys = merged(keys, dict(model=dict(actor_head_hidden_size=8, critic_head_hidden_size=8)))
    return keys


@pytest.mark.parametrize("name", slow_except(["ppo"], [*ALL, "qmix"]))
def test_every_option_changes_what_is_learnt(name):
    class ContinuousBitFlip(BitFlip):
        def __init__(self):
            super().__init__(4)
            self.action_space = Aim().action_space

        def step(self, action):
            return super().step(min(3, int(action[0] - 10) // 5))

    continuous = name in CONTINUOUS
    usual = launched("base", [Aim if continuous else Crew if name == "qmix" else Guess] * 4)
    goals = launched("base", [ContinuousBitFlip if continuous else partial(BitFlip, 4)] * 4)
    idle, unflipped = [], {}
    for path in options_of(name):
        keys, manager = base_keys(name), goals if ".her." in path else usual
        for assignment in NEEDS.get(path, ()):
            keys = with_assignment(keys, assignment)
        if repr(keys) not in unflipped:
            unflipped[repr(keys)] = weights_after_updates(manager, keys)
            assert torch.equal(unflipped[repr(keys)], weights_after_updates(manager, keys))
        changed = with_assignment(keys, f"{path}={flipped(policy_config(keys), path)!r}")
        if torch.equal(unflipped[repr(keys)], weights_after_updates(manager, changed)):
            idle.append(path)
    assert idle == [], "flipping these changed no weight; make each matter, or pin it with a Literal"
