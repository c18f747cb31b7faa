"""Which device a run, and each of its roles, gets."""

import pytest
import torch

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.engine.devices import CPU, chosen_device
from ding_lite.engine.optimiser import Optimiser
from ding_lite.parallel.placement import gpus_for_roles
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.policy.building import policy_config
from tests.running import config


@pytest.fixture
def gpus(monkeypatch):
    def make_torch_find(count):
        answers = dict(is_available=count > 0, is_initialized=count > 0, device_count=count, current_device=0)
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)

    return make_torch_find


@pytest.mark.parametrize(
    ("count", "device", "cuda", "chosen"),
    [
        (2, None, False, "cpu"),
        (2, None, True, "cuda:0"),
        (2, "cpu", True, "cpu"),
        (2, "auto", False, "cuda:0"),
        (2, "cuda:1", False, "cuda:1"),
        (0, "auto", False, "cpu"),
    ],
)
def test_device_overrides_cuda(count, device, cuda, chosen, gpus):
    gpus(count)
    assert str(chosen_device(device, cuda)) == chosen


def test_a_named_device_that_is_missing_is_an_error_that_says_what_to_do(gpus, monkeypatch):
    gpus(2)
    with pytest.raises(ConfigError, match="the last GPU that torch finds is 'cuda:1'"):
        chosen_device("cuda:2", False)
    gpus(0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    for device, words in dict(cuda="built without CUDA.* install a CUDA build", mps="no Apple GPU").items():
        with pytest.raises(ConfigError, match=words):
            serial_pipeline(config(policy_keys=dict(device=device)))


def test_a_torch_device_is_taken_and_other_names_are_refused():
    assert policy_config(dict(type="dqn", device=torch.device("cuda", 1))).device == "cuda:1"
    assert serial_pipeline(config(steps=120, policy_keys=dict(device=CPU))).result
    for device in ("gpu", "cuda:", 0, ""):
        with pytest.raises(ConfigError, match=r"policy.device.*'cuda:1'"):
            policy_config(dict(type="dqn", device=device))


def test_roles_share_out_the_gpus_unless_one_was_named(gpus):
    gpus(3)
    one, second = ParallelConfig(), torch.device("cuda:1")
    assert gpus_for_roles(one, second, "cuda") == ["cuda:1", "cuda:2", "cuda:0"]
    assert gpus_for_roles(one, second, "cuda:1") == ["cuda:1"]
    assert gpus_for_roles(ParallelConfig(launcher="ray"), second, "cuda:1") == ["cuda"]
    for learners, option, words in [(4, None, "torch finds 3"), (2, "cuda:1", "policy.device is 'cuda:1'")]:
        with pytest.raises(ConfigError, match=words):
            gpus_for_roles(ParallelConfig(learners=learners), second, option)


def test_a_gradient_too_long_for_one_dot_product_has_the_right_norm(monkeypatch):
    monkeypatch.setattr("ding_lite.engine.optimiser._LONGEST_DOT", 4)
    optimiser = Optimiser([weight := torch.nn.Parameter(torch.zeros(9))], 0.1, None)
    optimiser.step(2 * weight.sum())
    assert optimiser.gradient_norm == 6
