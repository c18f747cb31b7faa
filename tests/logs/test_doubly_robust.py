"""Each estimator against values that were worked by hand."""

import numpy as np
import pytest

from ding_lite.logs.doubly_robust import doubly_robust, effective_size, fitted_q, stepwise_weights
from ding_lite.logs.estimate import Estimate


def test_one_step_is_the_model_plus_the_weighted_error():
    # The first row took the policy's action, with probability 1/2, and earned 1 more than the model expects.
    returns = doubly_robust(
        value=np.array([3.0, 5.0]),
        q=np.array([3.0, 1.0]),
        reward=np.array([4.0, 0.0]),
        weight=np.array([2.0, 0.0]),
        episode=np.array([0, 1]),
    )
    assert returns.tolist() == [3 + 2 * 1, 5]


def test_an_error_bootstraps_from_the_policys_next_action_within_its_episode():
    value, q, reward = np.array([10.0, 6.0, 7.0]), np.array([10.0, 4.0, 7.0]), np.array([1.0, 5.0, 8.0])
    returns = doubly_robust(value, q, reward, weight=np.array([2.0, 3.0, 1.0]), episode=np.array([0, 0, 1]))
    assert returns.tolist() == [10 + 2 * (1 + 6 - 10) + 3 * (5 - 4), 7 + (8 - 7)]


def test_products_are_normalised_at_each_step_and_an_ended_episode_keeps_its_weight():
    ratio, episode, step = np.array([2.0, 4.0, 0.0, 2.0, 4.0]), np.array([0, 0, 1, 1, 2]), np.array([0, 1, 0, 1, 0])
    weights, at_the_end = stepwise_weights(ratio, episode, step)
    # The products are (2, 0, 4) with a mean of 2, and then (8, 0, 4) with a mean of 4.
    assert (weights.tolist(), at_the_end.tolist()) == ([1, 2, 0, 0, 2], [2, 0, 1])


def test_products_that_all_vanish_leave_the_model_alone():
    assert stepwise_weights(np.zeros(2), np.array([0, 0]), np.array([0, 1]))[0].tolist() == [0, 0]


def test_fitted_q_gives_a_chains_values_and_visits():
    # The policy goes from A to B half of the time. It starts in A, and the logs hold A twice and B four times.
    a, b, end = [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]
    features, following = np.array([a, a, b, b, b, b]), np.array([b, end, end, end, end, end])
    reward = np.array([1.0, 3.0, 10.0, 10.0, 20.0, 20.0])
    fit = fitted_q(features, following, np.ones(6), reward, first_features=2 * np.array(a), ridge=0.0)
    assert fit.q.tolist() == pytest.approx([2 + 15 / 2, 15])
    assert fit.visits.tolist() == pytest.approx([2 / 2, 1 / 4])


def test_fitted_q_leaves_out_the_actions_that_the_policy_does_not_take():
    fit = fitted_q(
        np.ones((3, 1)), np.zeros((3, 1)), np.array([2.0, 1.0, 0.0]), np.array([1.0, 4.0, 99.0]), np.array([3.0]), 0.0
    )
    assert (fit.q.tolist(), fit.visits.tolist()) == ([2.0], [1.0])


def test_the_effective_size():
    assert [effective_size(np.array(weights)) for weights in ([2, 2, 2], [3, 1], [0, 0])] == [3, 1.6, 0]


def test_the_gain_is_judged_episode_by_episode_and_an_allowance_widens_it():
    logged = np.array([0.0, 10.0, 0.0, 10.0])
    estimate = Estimate(logged, logged + np.array([0.9, 1.1, 1.1, 0.9]))
    margin = 3.182 * np.sqrt(0.04 / 3) / 2
    assert estimate.interval(of_the_gain=True) == pytest.approx((1, 1 - margin, 1 + margin), abs=1e-3)
    assert estimate.side == 1 and Estimate(estimate.returns, logged).side == -1
    assert Estimate(logged, estimate.returns, allowance=0.9).side == 0
