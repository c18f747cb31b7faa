import pytest
import torch
from torch import nn

from ding_lite.model.layers import MLP
from ding_lite.model.memory import Memory
from ding_lite.model.settings import ModelConfig


@pytest.mark.parametrize("width", [8, 256])
def test_an_mlp_fires_hooks_obeys_a_swapped_layer_and_can_be_differentiated_twice(width):
    torch.manual_seed(0)
    mlp, x, fired = MLP([5, width, width, 1], ModelConfig(activation="tanh")), torch.randn(200, 5), []
    mlp.layers[1] = nn.Linear(width, width, bias=False)
    mlp.layers[1].register_forward_hook(lambda *_: fired.append(True))
    plain = nn.Sequential(mlp.layers[0], nn.Tanh(), mlp.layers[1], nn.Tanh(), mlp.layers[2])

    def gradient_of_the_penalty(network):
        (slope,) = torch.autograd.grad(network(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), mlp.layers[1].weight)[0]

    ours = gradient_of_the_penalty(mlp)
    assert fired and ours.any() and torch.equal(ours, gradient_of_the_penalty(plain))


def test_a_residual_layer_adds_its_input_only_where_the_widths_agree():
    mlp, x = MLP([2, 3, 3, 3], ModelConfig(residual=True, norm_type="LN")), torch.randn(4, 2)
    first, second, last = mlp.layers
    hidden = nn.functional.layer_norm(first(x), [3]).relu()
    assert torch.allclose(mlp(x), last(hidden + nn.functional.layer_norm(second(hidden), [3]).relu()))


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
