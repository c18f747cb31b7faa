"""What a saved policy does must be what the trained one did, for every kind of observation and action."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from tests.running import config, result
from tests.toy_envs import Aim, Counter, Guess

LAST = "run/ckpt/ckpt_last.pth.tar"


class Everything(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 12, 14), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(900, 1100, (2, 2))]),
        codes=spaces.MultiDiscrete([2, 4]),
        action_mask=spaces.MultiBinary(8),
    )
    action_space = spaces.Dict(
        kind=spaces.Discrete(3, start=5),
        more=spaces.MultiDiscrete([2, 3]),
        size=spaces.Box(np.float32([0, -np.inf]), np.float32([0.5, 7])),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.obs = self.observation_space.sample()
        self.obs["action_mask"][[0, 3, 7]] = 1
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.obs["action_mask"][[action["kind"] - 5, 3 + action["more"][0], 5 + action["more"][1]]].all()
        return self.reset()[0], float(action["size"][0]), self.np_random.random() < 0.2, False, {}


def test_predict_takes_one_observation_or_a_batch_and_its_actions_are_legal():
    trained, env = serial_pipeline(config(Everything, "ppo", 128)), Everything()
    loaded, seen, actions = load_policy(LAST), [env.reset()[0]], []
    for _ in range(30):
        actions.append(loaded.predict(seen[-1]))
        seen.append(env.step(actions[-1])[0])
    for policy in (trained, loaded):
        batch = policy.predict(seen[:-1])
        assert all(np.allclose(batch[key], [action[key] for action in actions], atol=1e-5) for key in batch)


def test_normalisers_are_frozen_into_the_checkpoint():
    serial_pipeline(config(Aim, "ppo", 6000))
    policy = load_policy(LAST)
    first = policy.predict([[15], [25]])
    assert np.abs(first - [[15], [25]]).max() < 2 and result()["eval_value"] > 4.3
    assert all(10 <= policy.predict([value])[0] <= 30 for value in (-1e9, 1e9))
    assert (policy.predict(np.array([[15], [25]])) == first).all()


def test_an_action_comes_in_the_envs_own_convention():
    assert serial_pipeline(config(Counter, steps=120)).predict([0, 0, 0]).shape == (1,)
    assert type(serial_pipeline(config(Guess, steps=120, env_keys=dict(view="discrete"))).predict(2)) is int


def test_predict_explains_a_wrong_observation():
    policy = serial_pipeline(config(Guess, steps=120, env_keys=dict(masked=True)))
    good = {"observation": np.zeros(3), "action_mask": np.ones(3)}
    for obs, words in [
        (good | {"observation": np.zeros(5)}, r"shape \(5,\); those in training had \(3,\)"),
        (good | {"observation": [0, np.nan, 0]}, "has NaN"),
        (good | {"action_mask": np.zeros(3)}, "allows no action"),
        ({"observation": np.zeros(3)}, "is missing"),
        (np.zeros(3), "must be a dict"),
    ]:
        with pytest.raises(ValueError, match=words):
            policy.predict(obs)


@pytest.mark.slow
def test_the_onnx_model_takes_raw_observations_and_gives_the_envs_actions(capsys):
    import onnxruntime

    serial_pipeline(config(Everything, "ppo", 128))
    assert main(["-m", "export", "--load-path", LAST, "-o", "policy.onnx"]) == 0
    assert "obs/pair/0 int64" in capsys.readouterr().out
    seen = [Everything().reset()[0] for _ in range(7)]
    feeds = {f"obs/{key}": np.stack([obs[key] for obs in seen]) for key in ("image", "codes", "action_mask")}
    feeds |= {f"obs/pair/{index}": np.stack([obs["pair"][index] for obs in seen]) for index in (0, 1)}
    feeds["obs/action_mask"] = feeds["obs/action_mask"].astype(bool)
    expected = load_policy(LAST).predict(seen)
    got = onnxruntime.InferenceSession("policy.onnx").run([f"action/{key}" for key in expected], feeds)
    assert all(np.allclose(a, b, atol=1e-5) for a, b in zip(got, expected.values()))
