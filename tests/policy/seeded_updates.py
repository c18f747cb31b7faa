"""A few updates of every algorithm, from fixed weights, on fixed data and noise.

`fixtures/seeded_updates.pt.xz` holds those, and the weights that came of them.
`python -m tests.policy.seeded_updates` records the cases that it lacks. Name a case there to record that one again,
but only when its arithmetic is meant to change.
"""

import contextlib
import copy
import io
import lzma
import sys
import tempfile
from functools import partial

import numpy as np
import torch

from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.data.dataset import as_columns
from ding_lite.data.rollout import Rollout
from ding_lite.policy import create_policy
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.policy.algorithms import CONTINUOUS, DISCRETE, GRADIENT, LANGUAGE, OFFLINE, small_keys
from tests.policy.test_algorithms import Only
from tests.policy.test_deploying import Everything
from tests.running import ROOT, checkpoint
from tests.teams.games import Lift, Seats
from tests.teams.test_absence import Leaving
from tests.toy_envs import Aim, Guess

FIXTURE = ROOT / "tests/fixtures/seeded_updates.pt.xz"
_MASKED, _ROWS = partial(Guess, masked=True), 64
_PRIORITIES = dict(priority=True, priority_IS_weight=True)
CASES = {
    **{f"{name}-discrete": (name, _MASKED, {}) for name in [*DISCRETE, "bc", "cql", "iql"]},
    **{f"{name}-continuous": (name, Aim, {}) for name in [*CONTINUOUS, *OFFLINE]},
    **{f"{name}-recurrent": (name, _MASKED, dict(model=dict(lstm_type="gru"))) for name in GRADIENT},
    **{f"{name}-priorities": (name, env, _PRIORITIES) for name, env in dict(dqn=Guess, sac=Aim, td3=Aim).items()},
    **{f"{name}-team": (name, Seats, dict(multi_agent=True)) for name in ("ppo", "discrete_sac", "qmix")},
    **{f"{name}-team": (name, lambda: Lift({}), dict(multi_agent=True)) for name in ("sac", "td3")},
    **{
        f"{name}-absences": (name, partial(Leaving, name in ("sac", "td3"), shared=shared), dict(multi_agent=True))
        for name, shared in dict(ppo=False, sac=False, td3=True, discrete_sac=True, qmix=False).items()
    },
    **{f"{name}-heads": (name, partial(Only, "discrete"), {}) for name in ("dqn", "c51", "r2d2", "discrete_sac")},
    "dqn-noisy": ("dqn", Guess, dict(noisy_net=True, model=dict(head_layer_num=1))),
    "dqn-plain": ("dqn", Guess, dict(model=dict(dueling=False), learn=dict(double_q=False, target_update_theta=0.1))),
    "ppo-image": ("ppo", partial(Guess, "image"), dict(model=dict(encoder_hidden_size_list=[2, 2, 2, 4]))),
    "ppo-hybrid": ("ppo", Everything, dict(model=dict(bound_type="tanh"))),
    **{f"{name}-defaults": (name, env, {}) for name, env in dict(ppo=_MASKED, dqn=_MASKED, sac=Aim).items()},
    "ppo-continuous-defaults": ("ppo", Aim, dict(learn=dict(kl_limit=1e-4))),  # so low that it acts
    "ppo-image-defaults": ("ppo", partial(Guess, "image"), dict(model=dict(encoder_hidden_size_list=[2, 2, 2, 4]))),
    "ppo-options": (
        "ppo",
        Aim,
        dict(recompute_adv=True, learn=dict(value_clip=True, entropy_weight=0.1, lr_scheduler=dict(epoch_num=2))),
    ),
}
# The textbook forms. Only the cases named "-defaults" have what these algorithms add by default.
_TEXTBOOK = dict(
    ppo=dict(model=dict(norm_type=None, activation="tanh"), learn=dict(kl_limit=None)),
    dqn=dict(model=dict(norm_type=None)),
    sac=dict(nstep=1, model=dict(norm_type=None), learn=dict(entropy_per_control=-1.0)),
)
CASES = {
    case: (name, env, keys if case.endswith("-defaults") else merged(_TEXTBOOK.get(name, {}), keys))
    for case, (name, env, keys) in CASES.items()
}
_RECORDED_WITH = dict(ppo=dict(collect=dict(discount_factor=0.99)))
CASES = {case: (name, env, merged(_RECORDED_WITH.get(name, {}), keys)) for case, (name, env, keys) in CASES.items()}
LANGUAGE_CASES = [*LANGUAGE, "reward_model"]


class _WithoutImage:
    """Its CNN would make the fixture large."""

    def __init__(self, make):
        self.env = make()
        self.action_space = self.env.action_space

    def reset(self, *, seed=None, options=None):
        return self._observed(*self.env.reset(seed=seed))

    def step(self, action):
        return self._observed(*self.env.step(action))

    def _observed(self, obs, *rest):
        return {key: value for key, value in obs.items() if key != "image"}, *rest


def env_of(case):
    return partial(_WithoutImage, CASES[case][1]) if case.endswith(("heads", "hybrid")) else CASES[case][1]


def recorded():
    return torch.load(io.BytesIO(lzma.decompress(FIXTURE.read_bytes())), weights_only=True)


def weights_of(state):
    return {name: value for name, value in state.items() if getattr(value, "dtype", None) == torch.float32}


def updated(case, record=None, **more_keys):
    """The first state, the data, and the weights afterwards. Those of `record` take the place of new ones."""
    name, _, keys = CASES[case]
    with launched("base", [env_of(case)] * 4) as manager:
        policy = create_policy(merged(small_keys(name), keys | more_keys), manager, seed=1)
        if record is None:
            actor = create_policy(dict(type="ppo"), manager) if name in OFFLINE else copy.deepcopy(policy)
            collector = Collector(manager, actor)
            data = [{k: torch.tensor(v) for k, v in collector.collect(_ROWS).columns().items()} for _ in range(2)]
            record = dict(first=copy.deepcopy(weights_of(policy.state_dict())), data=data)
        assert not policy.load_state_dict(record["first"], strict=False).unexpected_keys
        rollouts = [Rollout.from_columns({k: v.numpy().copy() for k, v in each.items()}) for each in record["data"]]
        if name in OFFLINE:
            rollouts[0].action = policy.outputs.decode(rollouts[0].action)
            np.savez("data.npz", **as_columns(rollouts[0], manager.spec))
        learner = Learner(policy, manager)
        for rollout in () if name in OFFLINE else rollouts:
            learner.store(rollout)
            learner.learn()
        for _ in zip(range(8), learner.updates()) if name in OFFLINE else ():
            pass
    assert policy.clock.train_iter >= 4
    return record | dict(last=weights_of(policy.state_dict()))


def language_updated(name, **more_keys):
    rows = [dict(prompt=f"{first} say {word}", chosen=" a", rejected=f" {first}") for first in "xyz" for word in "abc"]
    policy = dict(type=name, model=dict(name=str(ROOT / "tests/fixtures/format_1_commands/pretrained")), **more_keys)
    policy["learn"], env = dict(learning_rate=1e-3), dict(data=rows)
    if name == "reward_model":
        policy["learn"] |= dict(batch_size=2)
    else:
        policy["collect"] = dict(n_sample=16, max_completion_len=4, max_prompt_len=4)
        env["rewards"] = lambda completions, **_: [float(text.count("a")) for text in completions]
    run = serial_pipeline(dict(exp_name=name, env=env, policy=policy, max_train_iter=2, log_level="error")).run_dir
    return dict(last=weights_of(checkpoint(run)["policy"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        records = recorded()
        for case in sys.argv[1:] or {*CASES, *LANGUAGE_CASES} - records.keys():
            records[case] = updated(case) if case in CASES else language_updated(case)
    with lzma.open(FIXTURE, "wb") as file:
        torch.save(records, file)
