import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError, compile_config
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.envs import BaseEnv, BaseEnvTimestep
from ding_lite.utils import MODEL_REGISTRY
from tests.compat.di_engine_style import QAC, VAC, Q, layers, pair
from tests.running import result

PPO = dict(collect=dict(n_sample=128, discount_factor=0.1), learn=dict(learning_rate=0.01, epoch_per_collect=4))
SAC = dict(
    random_collect_size=256,
    collect=dict(n_sample=8),
    learn=dict(discount_factor=0.1, alpha=0.01, learning_rate_q=0.01, learning_rate_policy=0.01, update_per_collect=2),
)
CASES = {
    "dqn": ("dqn", Q, False, dict(discount_factor=0.1)),
    "ppo": ("ppo", VAC, False, PPO),
    "continuous ppo": ("ppo", lambda: VAC(True), True, PPO),
    "sac": ("sac", QAC, True, SAC),
    "sac with a shared encoder": ("sac", lambda: QAC(True), True, SAC),
}


@pytest.mark.parametrize(
    "case", ["dqn", "ppo", "continuous ppo", "sac", pytest.param("sac with a shared encoder", marks=pytest.mark.slow)]
)
def test_their_network_learns_in_place_reloads_and_resumes(case):
    kind, make, continuous, keys = CASES[case]
    torch.manual_seed(0)
    model, cfg = make(), pair(kind, dict(act_scale=continuous), **keys)
    before = copy.deepcopy(model)
    policy = serial_pipeline(cfg, model=model, max_env_step=1024)
    assert result()["eval_value"] > 7
    assert not any(torch.equal(old, new) for old, new in zip(before.parameters(), model.parameters()))
    obs = np.array([[1, 1], [-1, 1]], np.float32)
    assert (load_policy("run/ckpt/ckpt_last.pth.tar", make()).predict(obs) == policy.predict(obs)).all()
    serial_pipeline(cfg, model=make(), max_env_step=1280, resume=True)
    assert result()["env_step"] == 1280 and result()["eval_value"] > 7


def test_sacs_target_lags_behind_their_critic_and_follows_it():
    model = QAC()
    critic = serial_pipeline(pair("sac", dict(act_scale=True), **SAC), model=model, max_env_step=400)._policy.critic
    obs, control = {"obs": torch.ones(1, 2)}, torch.ones(1, 1)
    assert not torch.allclose(critic.target(obs, control), critic.network(obs, control))
    critic.target.follow()
    assert torch.allclose(critic.target(obs, control), critic.network(obs, control))


class Pixels(BaseEnv):
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self):
        return np.full((16, 14, 3), 200, np.uint8)

    def step(self, action):
        return BaseEnvTimestep(self.reset(), 0.0, True, {})


def test_their_network_gets_images_as_the_env_gives_them():
    seen = set()

    class Looks(Q):
        def forward(self, x):
            seen.add((x.shape[1:], x.max().item()))
            return {"logit": list(self.layers(x[:, 0, 0] / 255).split([2, 3], 1))}

    serial_pipeline(pair("dqn", env_type=Pixels), model=Looks(3, 5), max_train_iter=2)
    assert seen == {((16, 14, 3), 0), ((16, 14, 3), 200)}


def test_a_registered_model_is_built_from_the_config_with_the_runs_seed():
    cfg = pair(
        "dqn", model=dict(type="small_q", import_names=["tests.compat.di_engine_style"], obs_shape=2, action_shape=2)
    )
    first, second = (serial_pipeline(form, max_train_iter=3) for form in (cfg, compile_config(cfg)))
    assert first.has_custom_model and torch.equal(first._policy.optimiser.flat, second._policy.optimiser.flat)
    assert eval(cfg, load_path=first.run_dir) == result()["policy"]["score"]


class Masking(Q):
    def forward(self, x):
        return super().forward(x) | {"action_mask": torch.ones(len(x), 2)}


class Headless(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers(2, 2)

    def forward(self, inputs, mode):
        return {"logit": self.layers(inputs)}


@pytest.mark.parametrize(
    ("kind", "make", "keys", "words"),
    [
        ("dqn", lambda: Q(2, 3), {}, r"do not fit .* \{'logit': \(B, 2\)\}"),
        ("dqn", Masking, {}, r"exploring needs that as obs\['action_mask'\]"),
        ("c51", Q, {}, "works with dqn, a2c, ppo, impala and sac, but not with c51"),
        ("ppo", VAC, dict(model=dict(lstm_type="gru")), r"not with policy\.model\.lstm_type"),
        ("ppo", Headless, {}, "KeyError: 'value'"),
        ("sac", Headless, {}, "submodules actor and critic"),
        ("dqn", lambda: None, dict(model=dict(type="drqn")), "neither dqn's own network nor in MODEL_REGISTRY"),
        ("dqn", lambda: None, dict(model=dict(type="small_q", width=3)), "unexpected keyword argument 'width'"),
    ],
)
def test_a_network_that_does_not_fit_is_explained(kind, make, keys, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(pair(kind, dict(act_scale=kind == "sac"), **keys), model=make(), max_train_iter=1)


@pytest.mark.slow
@pytest.mark.usefixtures("with_forked_roles")
def test_their_network_trains_in_parallel_and_exports():
    policy = parallel_pipeline(pair("sac", dict(act_scale=True), **SAC), model=QAC(), max_env_step=1500)
    assert result()["eval_value"] > 7 and "action float" in policy.export("policy.onnx")


def test_with_their_network_the_configs_sizes_are_only_mentioned(capsys):
    serial_pipeline(pair("dqn", model=dict(obs_shape=99)), model=Q(), max_train_iter=1)
    assert "policy.model keys describe: obs_shape" in capsys.readouterr().err


def test_a_registered_model_gets_its_sections_as_easydicts(monkeypatch):
    monkeypatch.setitem(MODEL_REGISTRY._entries, "nested", lambda sizes: Q(sizes.obs))
    assert serial_pipeline(pair("dqn", model=dict(type="nested", sizes=dict(obs=2))), max_train_iter=1).has_custom_model
    assert dict(MODEL_REGISTRY)["small_q"] is Q
