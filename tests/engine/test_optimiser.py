import copy

import pytest
import torch
from torch import nn

from ding_lite.engine.optimiser import Optimiser
from ding_lite.engine.target import Target
from ding_lite.utils import TrainingError


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_it_takes_the_steps_of_torchs_adamw_with_clipping(decay):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser(ours.parameters(), 0.01, max_norm=0.5, weight_decay=decay, eps=1e-3)
    weights, biases = ([each for each in theirs.parameters() if each.ndim == ndim] for ndim in (2, 1))
    groups = [dict(params=weights, weight_decay=decay), dict(params=biases, weight_decay=0)]
    reference = torch.optim.AdamW(groups, 0.01, eps=1e-3)
    for x in torch.randn(30, 16, 3):
        optimiser.step((ours(x) - 1).square().mean())
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours.parameters(), theirs.parameters()))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda w: w * torch.inf, "value_loss is inf"),
        (lambda w: (w - 1).sqrt(), "gradient of fine . value_loss is not"),
    ],
)
def test_a_non_finite_loss_or_gradient_is_named_and_never_reaches_the_weights(spoil, words):
    weight = nn.Parameter(torch.ones(()))
    optimiser, fine, bad = Optimiser([weight], 0.1, None, weight_decay=0.1), weight * 2, spoil(weight)
    optimiser.step(fine + bad, fine=fine, value_loss=bad)
    optimiser.step(later := weight * 2, fine=later, value_loss=later)
    with pytest.raises(TrainingError, match=f"step 1, .*{words}"):
        optimiser.check()
    assert weight.item() == 1 and optimiser.get_extra_state()["mean"] == 0


def test_a_target_lags_and_follows_by_the_given_share():
    network = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    target = Target(network)
    nn.init.constant_(network.weight, 8)
    seen = [target(torch.ones(1)).item()]
    for share in (0.25, 1.0):
        target.follow(share)
        seen.append(target(torch.ones(1)).item())
    assert seen == [0, 2, 8]
