"""How a policy's actions meet the logged ones, as judged by the models of one fold."""

import copy
from typing import NamedTuple

import numpy as np

from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import Arrays, ObsLayout
from ding_lite.logs.models import ActionModel, OutcomeModel, fitted_inputs
from ding_lite.logs.reading import Logs
from ding_lite.utils.seeding import generator_for_logs

_LEAST_PROBABILITY = 0.005  # of an estimated one, relative to the likeliest action's
_FEWEST_EXPECTED_MATCHES, _SMALL_PART = 4.0, 0.15
_SAMPLED_ROWS = 20_000
_EPISODES_FOR_THE_WIDEST_KERNEL = 5000


class Overlap(NamedTuple):
    """Each array has a value for each row."""

    match: np.ndarray  # 1 if the logged action is the policy's, and 0 if it is far from that
    probability: np.ndarray  # the mean of `match` that the model of the logs expects
    support: np.ndarray  # that probability, relative to the one of the logs' usual action
    ratio: np.ndarray

    def is_uncovered(self, least_support: float) -> np.ndarray:
        """The rows in which the logs hardly take the policy's action.

        A network blurs the edge of a region where they never do. So the least supported rows count too, as far as they
        have a small part of the matches that it expects.
        """
        order = np.lexsort([generator_for_logs().random(len(self.support)), self.support])  # the table may be sorted
        found, expected = self.match[order].cumsum(), self.probability[order].cumsum()
        shortfalls = np.flatnonzero((expected >= _FEWEST_EXPECTED_MATCHES) & (found <= _SMALL_PART * expected))
        is_uncovered = self.support < least_support
        is_uncovered[order[: shortfalls[-1] + 1 if len(shortfalls) else 0]] = True
        return is_uncovered


class FoldModels:
    """Both models, as learnt from some episodes. `layout` and `obs` are what they read."""

    def __init__(self, logs: Logs, layout: ObsLayout, obs: Arrays, episodes: np.ndarray) -> None:
        rows = logs.rows_of(episodes)
        inputs = fitted_inputs(layout, obs, rows)
        self._logs, self._obs = logs, obs
        self._actions, self._outcomes = ActionModel(logs, obs, inputs, rows), OutcomeModel(logs, obs, inputs, rows)
        self._bandwidth, self._has_a_kink = np.zeros(0), False
        if "control" in logs.steps.action:
            found = self._actions.infer(take(obs, rows[:_SAMPLED_ROWS]))
            weights = np.exp(found["log_weights"])[..., None]
            offsets = found["mean"] - (weights * found["mean"]).sum(1, keepdims=True)
            spread = np.sqrt((weights * (found["std"] ** 2 + offsets**2)).sum(1).mean(0))
            shrinking = min(1, _EPISODES_FOR_THE_WIDEST_KERNEL / len(logs.starts)) ** (1 / (4 + len(spread)))
            self._bandwidth = 0.5 * np.sqrt(len(spread)) * spread * shrinking

    def with_a_kink(self) -> "FoldModels":
        """These models, with features that let Q have a sharp peak at the policy's controls."""
        kinked = copy.copy(self)
        kinked._has_a_kink = True
        return kinked

    def overlap(self, rows: np.ndarray, action: Arrays) -> Overlap:
        """How the logs' actions in these rows meet the policy's `action`.

        A logged control counts as the policy's by a Gaussian kernel of their distance (Kallus and Zhou 2018).
        """
        logs, found = self._logs, self._actions.infer(take(self._obs, rows))
        logged = take(logs.steps.action, rows)
        match, probability, highest = np.ones(len(rows)), np.ones(len(rows)), np.ones(len(rows))
        if "choice" in action:
            probs = np.exp(found["log_probs"])
            match *= logged["choice"][:, 0] == action["choice"][:, 0]
            probability *= np.take_along_axis(probs, action["choice"], 1)[:, 0]
            highest *= probs.max(1)
        if "control" in action:
            match *= np.exp(-np.square((logged["control"] - action["control"]) / self._bandwidth).sum(1) / 2)
            probability *= self._mean_kernel(found, action["control"])
            highest *= np.max([self._mean_kernel(found, mean) for mean in found["mean"].swapaxes(0, 1)], 0)
        # In small logs, one probability that is estimated far too low would outweigh all the other rows.
        likely = np.maximum(probability, max(_LEAST_PROBABILITY, 1.5 / np.sqrt(len(logs.episode))) * highest)
        ratio = match / (likely if logs.probability is None else logs.probability[rows])
        return Overlap(match, probability, probability / highest, ratio)

    def _mean_kernel(self, found: Arrays, control: np.ndarray) -> np.ndarray:
        """The kernel's mean around `control`, over the controls that the logs would take."""
        variance = found["std"] ** 2 + self._bandwidth**2
        each = self._bandwidth / np.sqrt(variance) * np.exp(-np.square(control[:, None] - found["mean"]) / variance / 2)
        return np.asarray((np.exp(found["log_weights"]) * each.prod(2)).sum(1))

    def features(self, rows: np.ndarray, action: Arrays, at_the_logged_action: bool) -> np.ndarray:
        """The features at the policy's `action` in these rows, or at the logged one."""
        taken = take(self._logs.steps.action, rows) if at_the_logged_action else action
        offset = np.zeros((len(rows), 0))
        if "control" in action:
            offset = (taken["control"] - action["control"]) / self._bandwidth
        around_the_policy = [offset, offset**2, *[np.abs(offset)] * self._has_a_kink]
        return self._outcomes.features(rows, taken, np.hstack(around_the_policy))
