import copy

import numpy as np
import pytest
import torch

from ding_lite import serial_pipeline
from ding_lite.model import fused, small
from ding_lite.model.layers import MLP
from ding_lite.model.memory import Memory
from tests.running import config
from tests.toy_envs import Aim, Guess


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("activate_last", [True, False])
@pytest.mark.parametrize("outputs", [1, 3])
def test_the_fused_passes_give_the_plain_values_and_gradients(outputs, activation, activate_last, monkeypatch):
    torch.manual_seed(0)
    mlp, x = MLP([5, 256, 128, outputs], activation, activate_last), torch.randn(200, 5, requires_grad=True)

    def results():
        output = mlp(x)
        through = torch.autograd.grad(mlp(x, frozen=True).square().mean(), x)
        return output, *torch.autograd.grad(output.square().mean(), [x, *mlp.parameters()]), *through

    ours = results()
    assert ("Layers" in ours[0].grad_fn.name()) == fused.suits_input(x)
    monkeypatch.setattr(fused, "suits_input", lambda x: False)
    in_numpy = results()
    monkeypatch.setattr(small, "suits", lambda *_: False)
    plain = results()
    assert "Layers" in in_numpy[0].grad_fn.name() and "Layers" not in plain[0].grad_fn.name()
    assert all(torch.allclose(a, b, atol=1e-5) for own in (ours, in_numpy) for a, b in zip(own, plain))


@pytest.mark.parametrize(("name", "env"), [("dqn", Guess), ("ppo", Guess), ("ppo", Aim)])
def test_acting_in_numpy_follows_the_network_through_training_and_copying(name, env):
    policy = copy.deepcopy(serial_pipeline(config(env, name))._policy)
    obs = {"obs": np.stack([env().reset(seed=seed)[0] for seed in range(20)]).astype(np.float32)}
    network = policy.q if name == "dqn" else policy.network
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.mul_(1.5)
        features = network.encoder(policy.prepared(obs))
        expected = (network.head.advantage if name == "dqn" else network.actor)(features)
    assert np.allclose(policy._shortcut(obs), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_whole_sequence_equals_its_steps(kind):
    torch.manual_seed(0)
    memory, features = Memory(4, kind, skip=True), torch.randn(3, 5, 4)
    first = state = torch.randn(3, memory.state_size)
    outputs = []
    for step in features.unbind(1):
        output, state = memory(step, state)
        outputs.append(output)
    whole, last = memory(features.flatten(0, 1), first)
    assert torch.allclose(whole, torch.stack(outputs, 1).flatten(0, 1), atol=1e-6) and torch.allclose(
        last, state, atol=1e-6
    )
