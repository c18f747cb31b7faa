"""Mistakes that newcomers make, each of which gets a word that names it."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.config.assignments import with_assignment
from ding_lite.envs import BaseEnv, BaseEnvTimestep, EnvError
from tests.own_problem.envs import Pay
from tests.running import config, metrics


class Table(BaseEnv):
    """Bars × assets × features, in a price's units. The latest bar's first number says which action pays."""

    action_space = spaces.Discrete(2)

    def reset(self):
        self.steps = 0
        return self.draw()

    def draw(self):
        self.right = np.random.randint(2)
        return np.full(self.cfg.get("shape", (12, 12, 3)), 30_000.0 + self.right)

    def step(self, action):
        self.steps, reward = self.steps + 1, float(action[0] == self.right)
        return BaseEnvTimestep(self.draw(), reward, self.steps == 8, {})


@pytest.mark.parametrize("init", [lambda self: None, lambda self, window=10: None, lambda self, prices, fee: None])
def test_a_constructor_that_takes_no_config_is_told_what_to_take(init):
    with pytest.raises(EnvError, match=r"Own\(.*\) must take one argument, the config's env section"):
        serial_pipeline(config(type("Own", (Table,), {"__init__": init})))


@pytest.mark.parametrize(("kind", "words"), [("absent:Env", "No module named 'absent'"), (3, "a class, a function or")])
def test_an_env_type_that_is_no_class_is_told_what_to_be(kind, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(config(env_keys=dict(type=kind)))


def test_a_script_given_as_a_config_does_not_train(capsys):
    Path("script.py").write_text(f"from ding_lite import serial_pipeline\nserial_pipeline({config()!r})")
    assert main(["-c", "script.py"]) == 2 and not Path("run").exists()
    assert "Run it with python" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[USD, BRK.B, BTC-USD]", ["USD", "BRK.B", "BTC-USD"]),
        ("dict(type=linear, sizes=[1, 2], on=true)", dict(type="linear", sizes=[1, 2], on=True)),
        ("{close: Last, 'time': 0}", dict(close="Last", time=0)),
        ("[é, '1']", ["é", "1"]),
        ("[2020] prices.csv", "[2020] prices.csv"),
    ],
)
def test_set_reads_lists_and_dicts_whose_quotes_the_shell_took(text, value):
    assert with_assignment({}, f"key={text}") == {"key": value}


def test_a_folder_of_seeds_names_one_of_its_runs():
    serial_pipeline(config(steps=8, exp_name="all/seed0"))
    with pytest.raises(ConfigError, match=r"such as all[/\\]seed0"):
        load_policy("all")


def test_a_key_may_have_the_name_of_a_method():
    keys = dict(keys=1.0, items=2.0, values=4.0, get=8.0, copy=16.0, model_config=32.0)

    class Reading(Table):
        def draw(self):
            return np.zeros(1)

        def step(self, action):
            return BaseEnvTimestep(self.draw(), sum(self.cfg[name] for name in keys), True, {})

    def make_pay(**arguments):
        return Pay(rate=sum(arguments[name] for name in keys))

    for maker, score in (Reading, 63), (make_pay, 4 * 63):
        cfg = config(maker, "ppo", 8, env_keys=keys, evaluation=dict(baselines=dict(one=lambda obs: 1)))
        assert metrics(serial_pipeline(cfg).run_dir)[-1]["eval/baseline/one"] == score
