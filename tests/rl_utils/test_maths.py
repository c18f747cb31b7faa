import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from ding_lite.envs.contract.actions import read_action_space
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.model.outputs import Outputs
from ding_lite.rl_utils.distributions import ActionDistribution, squashed_gaussian
from ding_lite.rl_utils.losses import (
    project_onto_atoms,
    quantile_huber,
    squashed_value,
    td_target,
    unsquashed_value,
    weighted_mean,
)
from ding_lite.rl_utils.moments import RunningMoments, standardised
from ding_lite.rl_utils.policy_gradient import clipped_surrogate, clipped_value_error, gae, vtrace
from ding_lite.rl_utils.returns import discounted_sum, nstep_return
from ding_lite.rl_utils.schedules import Clock, annealed


def test_a_time_limit_bootstraps_and_an_ending_does_not():
    assert td_target(tensor([1.0, 1.0]), tensor([0.5, 0.0]), tensor([10.0, 10.0])).tolist() == [6.0, 1.0]


def test_gae_by_hand_for_two_interleaved_envs():
    # Rows 0 and 2 are an episode that truly ends; rows 1 and 3 one that hits a time limit.
    reward, value, next_value = np.array([1, 1, 2, 2.0]), np.array([4, 4, 6, 6.0]), np.array([6, 6, 10, 10.0])
    advantage = gae(reward, value, next_value, np.array([0.5, 0.5, 0, 0.5]), np.array([2, 3, -1, -1]), lambda_=0.5)
    # δ = (0, 0, 2 − 6, 2 + 5 − 6), and each first row adds γλ = 0.25 of its second's.
    assert advantage.tolist() == [-1, 0.25, -4, 1]


@pytest.mark.parametrize("seed", range(10))
def test_discounted_sums_match_a_naive_loop(seed):
    rng = np.random.default_rng(seed)
    values, decay, envs = rng.normal(size=300), rng.random(300) ** 0.1, rng.integers(1, 6)
    successor = np.where((np.arange(300) + envs < 300) & (rng.random(300) > 0.02), np.arange(300) + envs, -1)
    expected = values.copy()
    for row in reversed(range(300)):
        expected[row] += decay[row] * expected[successor[row]] if successor[row] >= 0 else 0
    assert np.allclose(discounted_sum(values, decay, successor), expected)


def test_nstep_returns_stop_where_the_episode_does():
    reward, successor = np.array([1, 2, 4, 8, 1, 2], np.float32), np.array([1, 2, 3, -1, 5, -1])
    terminated = np.array([0, 0, 0, 1, 0, 0], bool)
    total, discount, last = nstep_return(np.array([0, 2, 4]), reward, terminated, successor, 0.5, 3)
    assert (total.tolist(), discount.tolist(), last.tolist()) == ([3, 8, 2], [0.125, 0, 0.25], [2, 3, 5])


def test_the_surrogate_clips_only_the_change_that_would_profit():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.0], requires_grad=True)
    loss = clipped_surrogate(ratio, tensor([2.0, -2.0, 2.0, -2.0, 2.0]), clip=0.25)
    assert loss.tolist() == [-2.5, 3.0, -1.0, 1.5, -2.0]
    assert torch.autograd.grad(loss.sum(), ratio)[0].tolist() == [0, 2, -2, 0, -2]


def test_the_clipped_value_error_takes_the_worse_of_two():
    arguments = tensor([3.0, -1.0]), tensor([0.0, 0.0]), tensor([4.0, 4.0])
    assert clipped_value_error(*arguments, clip=None).item() == (0.5 + 12.5) / 2
    assert clipped_value_error(*arguments, clip=2.0).item() == (2.0 + 12.5) / 2


def test_weights_apply_to_whole_samples():
    assert weighted_mean(tensor([[1.0, 3.0], [10.0, 10.0]]), tensor([1.0, 0.5])).item() == 3.5


def test_standardising_spares_a_single_value():
    assert standardised(np.float32([1, 2, 3])).tolist() == [-1, 0, 1]
    assert standardised(np.float32([5])).tolist() == [5]


def test_a_hybrid_distribution_agrees_with_torchs():
    torch.manual_seed(0)
    logits, mean, log_std = torch.randn(5, 2, 3), torch.randn(5, 4), torch.randn(5, 4)
    ours = ActionDistribution(logits, (mean, log_std))
    heads, normal = torch.distributions.Categorical(logits=logits), torch.distributions.Normal(mean, log_std.exp())
    action = {"choice": heads.sample(), "control": normal.sample()}
    expected = heads.log_prob(action["choice"]).sum(1) + normal.log_prob(action["control"]).sum(1)
    assert torch.allclose(ours.log_prob(action), expected, atol=1e-5)
    assert torch.allclose(ours.entropy(), heads.entropy().sum(1) + normal.entropy().sum(1), atol=1e-5)


def test_samples_follow_the_probabilities_and_never_an_illegal_choice():
    obs = {"action_mask": np.tile([True, False, True], (20_000, 1))}
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (1,))])
    layout = infer_layout({"action_mask": np.ones(3)}, None)[0]
    outputs = Outputs(EnvSpec(layout, read_action_space(space, boxed=False, rescales=False, agents=0)))
    output = np.tile(np.float32([math.log(0.2), 9, math.log(0.8), 3, math.log(2)]), (20_000, 1))
    noise = tensor(outputs.sampling_noise(np.random.default_rng(0), 20_000))
    action = outputs.sample(tensor(output), {"action_mask": tensor(obs["action_mask"])}, noise)
    action = {part: column.numpy() for part, column in action.items()}
    distribution = outputs.distribution(tensor(output), {"action_mask": tensor(obs["action_mask"])})
    shares = np.bincount(action["choice"][:, 0]) / 20_000
    assert shares[1] == 0 and shares[0] == pytest.approx(0.2, abs=0.015)
    assert (action["control"].mean(), action["control"].std()) == pytest.approx((3, 2), abs=0.07)
    assert distribution.entropy().isfinite().all()


def test_running_moments_equal_those_of_all_the_data():
    data, moments = np.random.default_rng(0).normal(1e6, 3, (100, 2)), RunningMoments((2,))
    for batch in np.split(data, [1, 30]):
        moments.update(batch)
    assert np.allclose(moments.mean, data.mean(0)) and np.allclose(moments.variance, data.var(0))


def test_schedules_by_hand():
    assert [annealed("linear", 1, 0.2, progress) for progress in (0, 0.5, 3)] == pytest.approx([1, 0.6, 0.2])
    assert annealed("exp", 1, 0.2, 1) == pytest.approx(0.2 + 0.8 / math.e)
    assert annealed("cosine", 1, 0, 1 / 3) == pytest.approx(0.75)
    assert (Clock(10, 30, 0, 100, 60).fraction, Clock(10).fraction) == (0.5, None)


@pytest.mark.parametrize("seed", range(5))
def test_vtrace_matches_the_papers_sum(seed):
    rng = np.random.default_rng(seed)
    reward, values, ratio = rng.normal(size=6), rng.normal(size=7), rng.uniform(0.2, 2.5, 6)
    discount, (rho, c, rho_policy) = np.array([0.9] * 5 + [0.9 * (seed % 2)]), np.minimum(ratio, [[1.5], [1.0], [2.0]])
    delta = rho * (reward + discount * values[1:] - values[:-1])
    v = [values[s] + sum(np.prod((discount * 0.8 * c)[s:t]) * delta[t] for t in range(s, 6)) for s in range(7)]
    padded = (tensor([*column, 0.0]) for column in (reward, values[:-1], values[1:], discount, ratio))
    got = [column[:-1] for column in vtrace(*padded, 0.8, (1.5, 1.0, 2.0))]
    assert np.allclose(got[0], v[:-1]) and np.allclose(got[1], rho_policy * (reward + discount * v[1:] - values[:-1]))


def test_projection_shares_mass_between_neighbours_and_keeps_what_lands_on_an_atom():
    probability, position = tensor([[0.5, 0.25, 0.25]]).expand(2, 3), tensor([[-9.0, 0.5, 9.0], [0.0, 0.0, 2.0]])
    assert project_onto_atoms(probability, position, -2, 2).tolist() == [[0.5, 0.1875, 0.3125], [0, 0.75, 0.25]]


def test_the_quantile_loss_by_hand():
    # The quantile 0 at τ = ¼ meets the errors 3 and −½: Huber 2.5 and 0.125, weighted ¼ and ¾.
    # The quantile 1 at τ = ¾ meets 2 and −1½: Huber 1.5 and 1, weighted ¾ and ¼.
    loss = quantile_huber(tensor([[0.0, 1.0]]), tensor([[3.0, -0.5]]), tensor([0.25, 0.75]), kappa=1.0)
    assert loss.tolist() == [(0.625 + 0.09375) / 2 + (1.125 + 0.25) / 2]
    assert quantile_huber(tensor([0.0]), tensor([1.0]), tensor([0.5]), kappa=2.0).item() == 0.5 * 0.5 / 2


def test_value_squashing_and_its_inverse():
    assert squashed_value(tensor([8.0, -3.0])).tolist() == pytest.approx([2.008, -1.003])
    values = tensor([-1e4, -0.01, 0, 0.3, 77])
    assert torch.allclose(unsquashed_value(squashed_value(values)), values, rtol=1e-4, atol=1e-6)


def test_a_squashed_gaussian_agrees_with_torchs_and_survives_saturation():
    torch.manual_seed(0)
    mean, log_std, noise = 0.5 * torch.randn(3, 9, 2)
    action, log_prob = squashed_gaussian(mean, log_std, noise)
    normal = torch.distributions.Normal(mean, log_std.exp())
    theirs = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    assert torch.allclose(log_prob, theirs.log_prob(action).sum(1), atol=1e-3)
    assert squashed_gaussian(mean + 50, log_std, noise)[1].isfinite().all()
