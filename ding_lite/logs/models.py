"""What an estimate rests on: a model of the logs' actions, and features for a policy's Q-values."""

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import Arrays, ObsLayout
from ding_lite.logs.fitting import Supervised, same_first_weights
from ding_lite.logs.reading import Logs
from ding_lite.model.behaviour import WIDTH, Behaviour, hidden_layers, input_width
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.model.outputs import Outputs
from ding_lite.utils.seeding import generator_for_logs

_SAMPLED_ROWS = 20_000
_MOST_PREDICTED_INPUTS = 32
_MOST_PLAIN_FEATURES = 160  # of the inputs themselves, and again of their products with the action
_MOST_STEP_KNOTS = 16
_UNSHRUNK = 10.0  # a feature of this size hardly feels the ridge


class ActionModel(Supervised):
    """The logs' probabilities of their actions. `behaviour` reads what `inputs` prepares."""

    learning_rate = 1e-2  # which finds the sharp edges that rules leave in logs
    standard_errors = 2.0  # a chance pattern in a randomised trial would make its weights uneven

    def __init__(self, logs: Logs, obs: Arrays, inputs: Inputs, rows: np.ndarray) -> None:
        super().__init__()
        with same_first_weights():
            self.inputs, self.behaviour = inputs, Behaviour(inputs, Outputs(logs.codec.spec()))
        head, count = self.behaviour.head, len(logs.codec.action.choices)
        nn.init.zeros_(head.weight)
        if count:  # it starts from each choice's share of all the rows
            shares = np.bincount(logs.steps.action["choice"][rows, 0], minlength=count) + 0.01
            head.bias.data[:count] = torch.from_numpy(np.log(shares / shares.max()))
        self.fit(obs | logs.steps.action, rows, logs.episode)

    def losses(self, batch: Tensors) -> Tensor:
        return -self.behaviour.log_prob(self.inputs(batch), batch)

    def forward(self, batch: Tensors) -> Tensors:
        return self.behaviour(self.inputs(batch))


def fitted_inputs(layout: ObsLayout, obs: Arrays, rows: np.ndarray) -> Inputs:
    with same_first_weights():
        inputs = Inputs(layout, normalise=True)
    inputs.observe(take(obs, _some_of(rows)))
    return inputs


def _some_of(rows: np.ndarray) -> np.ndarray:
    return generator_for_logs().permutation(rows)[:_SAMPLED_ROWS]


class OutcomeModel(Supervised):
    """Learns what follows an action: the reward, the rest of the logged return, and the next observation.

    Its last hidden layer then holds what a Q-value depends on, whatever the policy. It also reads the step's number,
    since episodes often end at a set length that no column shows.
    """

    def __init__(self, logs: Logs, obs: Arrays, inputs: Inputs, rows: np.ndarray) -> None:
        super().__init__()
        self.inputs, self._logs, self._obs = inputs, logs, obs
        self._choices = len(logs.codec.action.choices)
        self._action_width = self._choices + sum(len(control.low) for control in logs.codec.action.controls)
        self._knots = np.unique(np.quantile(logs.step, np.linspace(0, 1, 4 * _MOST_STEP_KNOTS), method="lower"))
        if len(self._knots) > _MOST_STEP_KNOTS:
            self._knots = self._knots[np.linspace(0, len(self._knots) - 1, _MOST_STEP_KNOTS).round().astype(int)]
        self._clock = np.interp(logs.step, self._knots, np.linspace(-1.5, 1.5, len(self._knots)))[:, None]
        self._clock = self._clock.astype(np.float32)
        targets = _targets(logs, _some_of(rows))
        with same_first_weights():
            self.hidden = hidden_layers(input_width(inputs) + self._action_width + 1)
            self.head = nn.Linear(WIDTH, targets.shape[1])
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.fit(obs | logs.steps.action | {"clock": self._clock, "targets": targets}, rows, logs.episode)
        sample = _some_of(rows)
        hidden = self._results(sample, take(logs.steps.action, sample))["hidden"]
        self._centre, self._spread = hidden.mean(0), hidden.std(0).mean() + 1e-6

    def losses(self, batch: Tensors) -> Tensor:
        return (self.head(self.hidden(self._joined(batch))) - batch["targets"]).square().sum(1)

    def forward(self, batch: Tensors) -> Tensors:
        joined = self._joined(batch)
        hidden, width = self.hidden(joined), input_width(self.inputs)
        obs, action = joined[:, : min(width, _MOST_PLAIN_FEATURES)], joined[:, width:-1]
        plain = [obs, action[:, :_MOST_PLAIN_FEATURES]]
        if width * self._action_width <= _MOST_PLAIN_FEATURES:
            plain.append((obs[:, :, None] * action[:, None]).flatten(1))
        return {"hidden": hidden, "plain": torch.cat(plain, 1), "returns": self.head(hidden)[:, :2]}

    def features(self, rows: np.ndarray, action: Arrays, exact: np.ndarray) -> np.ndarray:
        """φ(s, a) for these rows' observations, (rows, d). `exact` has further ones, not to be shrunk."""
        results = self._results(rows, action)
        place = np.interp(self._logs.step[rows], self._knots, np.arange(len(self._knots)))
        hats = np.maximum(0, 1 - np.abs(place[:, None] - np.arange(len(self._knots))))
        unshrunk = _UNSHRUNK * np.concatenate([hats, results["returns"], exact], 1)
        return np.concatenate([unshrunk, (results["hidden"] - self._centre) / self._spread, results["plain"]], 1)

    def _results(self, rows: np.ndarray, action: Arrays) -> Arrays:
        return self.infer(take(self._obs, rows) | action | {"clock": self._clock[rows]})

    def _joined(self, batch: Tensors) -> Tensor:
        parts = list(self.inputs(batch).values())
        if self._choices:
            parts.append((batch["choice"] == torch.arange(self._choices)).float())
        if "control" in batch:
            parts.append(2 * batch["control"])
        return torch.cat([*parts, batch["clock"]], 1)


def _targets(logs: Logs, sample: np.ndarray) -> np.ndarray:
    """(rows, targets), standardised by the rows in `sample`. The next observation's numbers together count as one."""

    def standardised(column: np.ndarray) -> np.ndarray:
        return ((column - column[sample].mean(0)) / (column[sample].std(0) + 1e-12)).astype(np.float32)

    reward = logs.steps.reward.astype(float)
    if logs.is_one_step:
        return standardised(reward[:, None])
    targets = [standardised(np.stack([reward, logs.returns_to_come, logs.is_last], 1))]
    for array in logs.steps.obs.values():
        if array.dtype.kind == "f":
            numbers = array[:, :_MOST_PREDICTED_INPUTS]
            change = np.where(logs.is_last[:, None], 0, np.roll(numbers, -1, 0) - numbers)
            targets.append(standardised(change) / np.float32(np.sqrt(numbers.shape[1])))
    return np.concatenate(targets, 1)
