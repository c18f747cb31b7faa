"""Floats of an image's shape are an image or a table, as their bounds say."""

import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.policy.building import policy_config
from ding_lite.utils.notices import DingLiteWarning
from ding_lite.utils.registry import POLICY_REGISTRY
from tests.envs.managers import launched
from tests.running import config

SMALL, FRAME, UNBOUNDED = (12, 12, 2), (64, 64, 3), (-np.inf, np.inf)


class Grid(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape=SMALL, bounds=UNBOUNDED, level=0.5):
        self.observation_space, self.view = bounds and spaces.Box(*bounds, shape), np.full(shape, level, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.view, {}

    def step(self, action):
        return self.view, 0.0, True, False, {}


@pytest.mark.parametrize(
    ("env", "float_images", "is_image", "is_doubted"),
    [
        (Grid, None, False, False),
        (partial(Grid, bounds=(0, 1e6)), None, False, False),
        (partial(Grid, bounds=None, level=1000), None, False, False),
        (partial(Grid, (60, 500, 4)), None, False, False),
        (partial(Grid, (64, 64, 5)), None, False, False),
        (partial(Grid, bounds=(0, 1)), None, True, False),
        (partial(Grid, (3, 16, 16), (-1, 1)), None, True, False),
        (partial(Grid, FRAME, (0, 255)), None, True, False),
        (partial(Grid, FRAME), None, True, True),
        (partial(Grid, bounds=None), None, True, True),
        (Grid, True, True, False),
        (partial(Grid, FRAME, (0, 1)), False, False, False),
    ],
)
def test_the_bounds_decide_unless_the_config_does(env, float_images, is_image, is_doubted):
    cfg = policy_config(dict(type="dqn", model=dict(float_images=float_images, encoder_hidden_size_list=[4] * 4)))
    with launched("base", [env]) as envs, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DingLiteWarning)
        inputs = POLICY_REGISTRY.get("dqn")(cfg, envs.spec).inputs
    assert (bool(inputs.images), bool(inputs.normalisers)) == (is_image, not is_image)
    assert any("float_images=False" in str(each.message) for each in caught) == is_doubted


def test_a_normalised_camera_frame_is_still_an_image():
    def camera():
        return gymnasium.wrappers.NormalizeObservation(Grid(FRAME, (0, 1)))

    with launched("base", [camera]) as envs, pytest.warns(DingLiteWarning, match="read as an image"):
        assert POLICY_REGISTRY.get("ppo")(policy_config(dict(type="ppo")), envs.spec).inputs.images


def test_di_engines_configs_take_three_axes_for_an_image():
    assert compile_config(config(Grid, defaults="di-engine")).policy.model.float_images is True


def test_a_warm_start_minds_the_option_only_where_it_changes_the_network():
    def run(name, bounds, start="", **model):
        keys = dict(compile=False, model=model, learn=dict(learner=dict(hook=dict(load_ckpt_before_run=start))))
        return serial_pipeline(config(Grid, "ppo", 128, exp_name=name, env_keys=dict(bounds=bounds), policy_keys=keys))

    run("pixels", (0, 1), float_images=True)
    run("more_pixels", (0, 1), "pixels")
    run("forced", UNBOUNDED, float_images=True)
    with pytest.raises(ConfigError, match="float_images: True in the checkpoint"):
        run("table", UNBOUNDED, "forced")
    run("table", UNBOUNDED)
    assert load_policy("forced")._policy.inputs.images and not load_policy("table")._policy.inputs.images
