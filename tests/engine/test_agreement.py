"""Replayed and eager policies, given the same data and noise, learn and act alike."""

import random
from functools import partial

import numpy as np
import pytest
import torch

from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.data.dataset import as_columns
from ding_lite.policy import create_policy
from ding_lite.policy.actor import Actor
from ding_lite.policy.building import policy_config
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.policy.algorithms import OFFLINE, small_keys
from tests.policy.seeded_updates import CASES, env_of
from tests.policy.test_options import NEEDS, flipped, options_of

# Options that only change the data, or that stop learning.
LEFT_OUT = (
    "her.",
    "random_collect_size",
    "n_sample",
    "n_episode",
    "replay_buffer_size",
    "max_use",
    "data_path",
    "epoch",
    "target_kl",
)
QUICK = [
    "dqn-discrete",
    "ppo-continuous",
    "rainbow-discrete",
    "ppo-hybrid",
    "sac-absences",
    "td3-continuous",
    "r2d2-heads",
    "iql-discrete",
]


def with_random_options(keys, seed, for_images=False):
    rng = random.Random(f"{seed} {keys}")
    paths = [path for path in options_of(keys["type"]) if not any(word in path for word in LEFT_OUT)]
    layers = dict(activation=rng.choice(["relu", "tanh", "elu", "gelu", "silu", "leakyrelu"]))
    layers |= dict(norm_type=rng.choice([None, "LN", "BN"]), dropout=rng.choice([0, 0.2]))
    layers |= dict(norm_type="BN") if keys["type"] == "xqc" else {}
    for path in rng.sample(paths, min(len(paths), 8)):
        changed = keys
        try:
            for assignment in NEEDS.get(path, ()):
                changed = with_assignment(changed, assignment)
            policy_config(changed := with_assignment(changed, f"{path}={flipped(policy_config(changed), path)!r}"))
        except ValueError:  # these two options are refused together
            continue
        widths = changed.get("model", {}).get("encoder_hidden_size_list")
        if for_images and widths and len(widths) < 3:  # refused too, since an image needs three channel counts
            continue
        keys = changed
    if keys["learn"].get("lr_scheduler") is not None:
        keys = with_assignment(keys, "learn.lr_scheduler.epoch_num=2")
    return merged(keys, dict(model=layers))


def trained(manager, keys, rollout):
    torch.manual_seed(0)
    policy = create_policy(keys, manager, seed=1)
    for optimiser in policy.optimisers:
        optimiser._eps = 1e-4  # or Adam would make whole steps of a gradient that is 0 but for rounding
    learner = Learner(policy, manager)
    if keys["type"] not in OFFLINE:
        learner.store(rollout)
    losses = [learner.numbers(metrics) for _, metrics in zip(range(5), learner.updates())]
    actor, state = Actor(policy), Actor(policy).first_state(len(rollout))
    ways = [policy.act] if keys["type"] in OFFLINE else [policy.act, policy.explore]
    return policy, losses, [actor.choose(way, rollout.obs, state) for way in ways]


def both_ways(case, change):
    name, _, keys = CASES[case]
    keys = change(merged(small_keys(name), keys))
    with launched("base", [env_of(case)] * 4) as manager:
        player = create_policy(
            dict(type="ppo", compile=False) if name in OFFLINE else keys | dict(compile=False), manager
        )
        rollout = Collector(manager, player).collect(128)
        if name in OFFLINE:
            rollout.action = player.outputs.decode(rollout.action)
            np.savez("data.npz", **as_columns(rollout, manager.spec))
        return trained(manager, keys, rollout), trained(manager, keys | dict(compile=False), rollout)


def assert_replayed(policy):
    is_ragged = policy.cfg.type == "pg" or (policy.cfg.type in ("a2c", "ppo") and policy.state_size)
    assert list(policy.compiler.obstacles) == ["updates"] * bool(is_ragged), policy.compiler.obstacles


@pytest.mark.parametrize(
    ("case", "seed"),
    [
        *((case, 0) for case in QUICK),
        *(pytest.param(case, 0, marks=pytest.mark.slow) for case in CASES if case not in QUICK),
        *(pytest.param(case, 1, marks=pytest.mark.slow) for case in QUICK),
    ],
)
def test_under_random_options_a_replayed_policy_learns_and_acts_as_an_eager_one(case, seed):
    change = partial(with_random_options, seed=seed, for_images="image" in case)
    (policy, losses, actions), (eager, *expected) = both_ways(case, change)
    assert_replayed(policy)
    assert len(losses) >= 2
    torch.testing.assert_close([losses, actions], expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(dict(policy.named_parameters()), dict(eager.named_parameters()), rtol=0, atol=2e-5)
