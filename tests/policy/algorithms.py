"""Which algorithms the tests expect to do what."""

import pytest

from ding_lite.config.nesting import merged

VALUE_BASED = ["dqn", "c51", "rainbow", "qrdqn", "iqn", "r2d2"]
GRADIENT = ["pg", "a2c", "ppo", "impala"]
CONTINUOUS_ONLY = ["ddpg", "td3", "sac", "xqc"]
DISCRETE = [*VALUE_BASED, *GRADIENT, "discrete_sac"]
CONTINUOUS = GRADIENT + CONTINUOUS_ONLY
ALL = DISCRETE + CONTINUOUS_ONLY
OFFLINE = ["bc", "cql", "iql", "td3_bc"]
LANGUAGE = ["grpo", "dapo", "rloo", "lm_ppo"]
# One for each base class, and for each way of making batches. Code that the bases share is tested on these.
FAMILIES = ["dqn", "r2d2", "ppo", "impala", "sac", "td3"]


def slow_except(quick_names, names):
    """`names` as parameters of a test, all marked slow but `quick_names`."""
    return [name if name in quick_names else pytest.param(name, marks=pytest.mark.slow) for name in names]


def quick(name):
    """Small networks and a short warm-up, so that a few hundred steps make updates."""
    keys = {} if name in GRADIENT else dict(random_collect_size=100)
    if "sac" in name or name in CONTINUOUS_ONLY:
        keys |= dict(model=dict(actor_head_hidden_size=32, critic_head_hidden_size=32), learn=dict(batch_size=32))
    return keys


def small_keys(name):
    """The smallest networks and batches, for a few updates on a rollout of 64 rows."""
    keys = dict(type=name, learn=dict(batch_size=8), model=dict(encoder_hidden_size_list=[6]))
    if name in ("pg", "a2c", "ppo"):
        return merged(keys, dict(learn=dict(batch_size=24) | (dict(epoch_per_collect=2) if name == "ppo" else {})))
    if name not in [*VALUE_BASED, "impala", "qmix"]:
        keys["model"] |= dict(actor_head_hidden_size=6) | ({} if name == "bc" else dict(critic_head_hidden_size=6))
    if name in OFFLINE:
        return keys | dict(collect=dict(data_path="data.npz"))
    sizes = dict(
        r2d2=dict(burnin_step=1, learn_unroll_len=3),
        impala=dict(unroll_len=4),
        qmix=dict(collect=dict(unroll_len=4), model=dict(mixer_hidden_size=2)),
    )
    keys = merged(keys, dict(random_collect_size=0, learn=dict(update_per_collect=4)))
    keys = merged(keys, dict(learn=dict(target_update_freq=3)) if name in [*VALUE_BASED, "qmix"] else {})
    keys = merged(keys, dict(model=dict(n_atom=7)) if name in ("c51", "rainbow", "xqc") else {})
    return merged(merged(keys, dict(collect=dict(n_sample=64 // (4 if name in sizes else 1)))), sizes.get(name, {}))
