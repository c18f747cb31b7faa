import pytest
import torch

from ding_lite.model import fused
from ding_lite.model.layers import MLP
from ding_lite.model.memory import Memory


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("activate_last", [True, False])
def test_the_fused_pass_gives_the_plain_values_and_gradients(activation, activate_last, monkeypatch):
    torch.manual_seed(0)
    mlp, x = MLP([5, 256, 128, 3], activation, activate_last), torch.randn(200, 5, requires_grad=True)

    def results():
        output = mlp(x)
        through = torch.autograd.grad(mlp(x, frozen=True).square().mean(), x)
        return output, *torch.autograd.grad(output.square().mean(), [x, *mlp.parameters()]), *through

    ours = results()
    assert ("Layers" in ours[0].grad_fn.name()) == fused.suits_input(x)
    monkeypatch.setattr(fused, "suits_input", lambda x: False)
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours, results()))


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
