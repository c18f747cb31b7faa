"""The C gives the Python policy's actions, for every algorithm and kind of space."""

import subprocess
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config.nesting import merged
from ding_lite.data.dataset import as_columns
from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import BOUNDS, MASK
from ding_lite.policy import TrainedPolicy, create_policy
from ding_lite.policy.actor import Actor
from ding_lite.utils.errors import ConfigError, TrainingError
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.exports.compiled import Compiled
from tests.logs.tables import logs_config, offers
from tests.own_problem.envs import Largest
from tests.policy.algorithms import OFFLINE, slow_except, small_keys
from tests.policy.seeded_updates import CASES as UPDATE_CASES
from tests.policy.test_deploying import Everything
from tests.real_problems.envs import Budget, Tank
from tests.running import config, short_config
from tests.toy_envs import Aim, Guess

pytestmark = pytest.mark.posix


class Picking(Largest):
    max_sequence_length, action_picks_from = 8, "things"


_SMALL_CNN = dict(model=dict(encoder_hidden_size_list=[2, 2, 2, 4]))
CASES = {name: case for name, case in UPDATE_CASES.items() if not name.endswith(("priorities", "options"))} | {
    "ppo-hybrid": ("ppo", Everything, _SMALL_CNN),
    "ppo-lstm": ("ppo", Aim, dict(model=dict(lstm_type="lstm", activation="gelu"))),
    "ppo-sequence": ("ppo", Picking, {}),
    "dqn-sequence": ("dqn", Picking, dict(model=dict(activation="silu", norm_type="BN"))),
    "sac-bounds": ("sac", Tank, {}),
    "ppo-observed-bounds": ("ppo", partial(Tank, "obs"), dict(model=dict(activation="elu"))),
    "sac-shares": ("sac", Budget, {}),
    "ppo-taxi-mask": ("ppo", partial(gymnasium.make, next(name for name in gymnasium.registry if "Taxi" in name)), {}),
    "dqn-blackjack": ("dqn", partial(gymnasium.make, "Blackjack-v1"), {}),
    "td3-pendulum": ("td3", partial(gymnasium.make, "Pendulum-v1"), {}),
}


def trained_with_episodes(case):
    """A policy with some updates and noise in its weights, so that its actions vary; and 1,000 of its env's steps."""
    name, make_env, keys = CASES[case]
    keys = merged(small_keys(name), keys) | dict(compile=False)
    torch.manual_seed(0)
    with launched("base", [make_env] * 4) as manager:
        player = create_policy(dict(type="ppo", compile=False) if name in OFFLINE else keys, manager)
        rollout = Collector(manager, player).collect(1000)
        first = rollout.select(np.arange(64))
        if name in OFFLINE:
            first.action = player.outputs.decode(first.action)
            np.savez("data.npz", **as_columns(first, manager.spec))
        policy = create_policy(keys, manager, seed=1)
        learner = Learner(policy, manager)
        if name not in OFFLINE:
            learner.store(first)
        next(learner.updates(), None)
    for weight in policy.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return policy, rollout


def in_c(compiled, obs, state):
    """The arguments after a call on one row of stored observations."""
    apart = {key: obs[key] for key in (MASK, BOUNDS) if key in compiled.arguments}
    numbers = np.concatenate([np.ravel(value) for key, value in obs.items() if key not in apart])
    return compiled(obs=numbers, **apart, **({} if state is None else {"state": state}))


@pytest.mark.parametrize("case", slow_except(["ppo-hybrid", "r2d2-discrete"], CASES))
def test_the_c_gives_the_policys_actions_in_real_episodes(case):
    policy, rollout = trained_with_episodes(case)
    TrainedPolicy(policy).export("policy.c")
    compiled, actor = Compiled("policy.c"), Actor(policy)
    assert compiled.self_test() == 0
    state, c_states, wrong = actor.first_state(4), actor.first_state(4), 0
    for rows in np.arange(1000).reshape(-1, 4):  # a step of each env
        obs = take(rollout.obs, rows)
        if state is not None:
            state[rollout.first[rows]] = c_states[rollout.first[rows]] = 0
        action = actor.choose(policy.act, obs, state)
        state, fields = action.get("next_state"), policy.players.decode(action, obs=obs).values()
        for env in range(4):
            found = in_c(compiled, take(obs, env), None if state is None else c_states[env])
            choices, controls = ([x[env].ravel() for x in fields if x.dtype.kind in kind] for kind in ("iu", "f"))
            if choices:
                wrong += (found["action"] != np.concatenate(choices)).any()
            if controls:
                amounts = found["continuous_action" if choices else "action"]
                np.testing.assert_allclose(amounts, np.concatenate(controls), rtol=1e-3, atol=1e-3)
            if state is not None:
                c_states[env] = found["state"]
                np.testing.assert_allclose(c_states[env], state[env], atol=1e-3)
    assert wrong <= 1  # a near tie


class Hostile(Guess):
    observation_names = ["price */ int x = 1; /* \\", "price */ int x = 1; /*", "größe??/\n#error \u202e"]
    action_names = ["go left", "größe", "go-left"]


def test_names_stay_text_and_the_header_says_what_the_policy_is(capsys):
    cfg = config(
        Hostile, "ppo", 128, env_keys=dict(wrappers=[dict(type="StickyAction", repeat_action_probability=0.1)])
    )
    policy = serial_pipeline(cfg)
    assert main(["-m", "export", "--load-path", "run", "-o", "2 my-policy.c"]) == 0
    assert "StickyAction" in capsys.readouterr().out
    compiled = Compiled("2 my-policy.c")
    assert compiled.name == "policy_2_my_policy" and list(compiled.arguments) == ["obs", "action"]
    macros = ["OBS_SIZE", "OBS_PRICE_INT_X_1", "OBS_PRICE_INT_X_1_1", "OBS_GROE_ERROR", "CHOICE_GO_LEFT_2"]
    assert [compiled.macro(name) for name in macros] == [3, 0, 1, 2, 2]
    text = " ".join(compiled.header.replace("\n * ", " ").split())
    low, high = (end[2] for end in policy._policy.input_ranges.by_field["obs"])
    for words in policy.checkpoint.name, f"{policy.result['policy']['score']:.5g}", "StickyAction", "1 is größe":
        assert words in text
    assert f"{low:g} to {high:g} in training" in text and str(Path.cwd()) not in text


def test_the_self_test_notices_changed_weights_and_the_code_keeps_no_state():
    serial_pipeline(config(Aim, "ppo", 128)).export("aim.c")
    subprocess.run(["cc", "-c", "-O2", "aim.c"], check=True)
    symbols = [line.split()[-2:] for line in subprocess.check_output(["nm", "aim.o"], text=True).splitlines()]
    assert not [name for kind, name in symbols if kind in "bBdDC"]
    assert {name for kind, name in symbols if kind == "U"} <= {
        "sqrtf",
        "expf",
        "expm1f",
        "memset",
        "memcpy",
        "__stack_chk_fail",
    }
    Path("bad.h").write_text(Path("aim.h").read_text())
    Path("bad.c").write_text(Path("aim.c").read_text().replace("+= x *", "-= x *"))
    assert (Compiled("aim.c").self_test(), Compiled("bad.c").self_test() > 0) == (0, True)


def test_no_input_takes_the_c_out_of_its_arrays():
    serial_pipeline(config(Everything, "ppo", 128, policy_keys=_SMALL_CNN)).export("all.c")
    Path("main.c").write_text("""
        #include <math.h>
        #include "all.h"
        int main(void) {
            const float odd[] = {NAN, INFINITY, -INFINITY, 3e38f, -7e9f, -1};
            const uint8_t mask[ALL_ACTION_MASK_SIZE] = {0, 1, 0, 1, 0, 0, 0, 1};
            for (int each = 0; each < 6; each++) {
                float obs[ALL_OBS_SIZE], amounts[2];
                int32_t action[3];
                for (int i = 0; i < ALL_OBS_SIZE; i++) obs[i] = odd[each];
                all_act(obs, action, amounts, mask);
                if (action[0] != 6 || action[1] != 0 || action[2] != 2) return 1;
            }
            return 0;
        }""")
    checks = ["-fsanitize=undefined,bounds-strict,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["cc", *checks, "main.c", "all.c", "-lm", "-o", "main"], check=True)
    assert subprocess.run(["./main"]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_policy_from_logs_is_exported_with_its_labels_and_its_support(is_continuous, with_compiling):
    frame = offers().assign(age=lambda f: f.age.mask(f.index % 20 == 0))
    if is_continuous:
        frame["action"] = np.random.default_rng(0).normal(frame.age.fillna(50), 2)
        frame["reward"] += frame.action / 5
    policy = serial_pipeline(logs_config(frame, "cql", 250))
    policy.export("offers.c")
    compiled, rows = Compiled("offers.c"), frame[:1000]
    median = frame.age.median()
    assert f"take it as {median:.8g}" in compiled.header and "1 is keen" in compiled.header
    obs = np.zeros((1000, 3))
    for macro, column in dict(
        AGE=rows.age.fillna(median), AGE_IS_EMPTY=rows.age.isna(), MOOD=rows.mood == "keen"
    ).items():
        obs[:, compiled.macro(f"OBS_{macro}")] = column
    actions = [compiled(obs=row)["action"][0] for row in obs]
    if is_continuous:
        np.testing.assert_allclose(actions, policy.predict(rows), atol=0.01)
    else:
        assert [policy.actions[action] for action in actions] == policy.predict(rows).tolist()


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.LazyConv2d(4, 3, padding=1),
            nn.Tanh(),
            nn.MaxPool2d(3, 1, 1),
            nn.Conv2d(4, 2, 3, 2, 2, 2, groups=2),
            nn.PReLU(),
            nn.AvgPool2d(2),
            nn.ReLU6(),
            nn.Flatten(),
        )

    def forward(self, image):
        return self.layers(image).sin()


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else -super().forward(x)


def test_a_users_own_convolutions_are_exported():
    policy = serial_pipeline(config(Guess, "ppo", 128, env_keys=dict(view="image")), encoder=Padded())
    policy.export("own.c")
    assert Compiled("own.c").self_test() == 0


def test_a_network_that_branches_is_refused_and_nothing_is_written():
    policy = serial_pipeline(config(Guess, "ppo", 128), encoder=Branching(3, 4))
    with pytest.raises(TrainingError, match="cannot be written as C, because its network branches"):
        policy.export("own.c")
    assert not list(Path().glob("own*"))


def test_another_format_is_refused_and_a_header_is_not_overwritten():
    serial_pipeline(short_config("ppo"))
    policy = load_policy("run")
    for name in "p.h", "p.cpp", "p.pt", "p.tflite", "p.h5":
        with pytest.raises(ConfigError, match="names a format that is not written"):
            policy.export(name)
    for name in 'a"b.c', "math.c":
        with pytest.raises(ConfigError, match="cannot include a header"):
            policy.export(name)
    Path("p.h").write_text("mine")
    with pytest.raises(ConfigError, match=r"p\.h exists already"):
        policy.export("p.c")
    assert Path("p.h").read_text() == "mine" and not Path("p.c").exists()
