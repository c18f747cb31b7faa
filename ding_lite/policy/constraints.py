"""Keeps a policy's costs within their limits, by taking them off the reward at prices that it adjusts.

The prices are Lagrange multipliers (Tessler et al. 2019), set by a proportional-integral controller (Stooke et al.
2020). Its errors are relative to the limit, its output is relative to the sizes of rewards and costs, and its time is
counted in gradient steps. So one setting of its gains serves any env, in any units.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from ding_lite.data.rollout import Rollout
from ding_lite.policy.base import BasePolicy, RolloutTransform
from ding_lite.rl_utils.returns import discounted_sum
from ding_lite.rl_utils.schedules import Clock

COST, COST_MARGIN = "eval/cost/", "eval/cost_margin/"
"""Before a cost's name: an evaluation's mean for an episode, and half the width of that mean's 95% interval."""
COST_EPISODES = "eval/cost_episodes"
_NAME = "constraints"
_FEWEST_UPDATES = 50  # between two changes of the prices, each of which rewrites a replay buffer's rewards
_RESPONSE_UPDATES = 1000  # about how long a policy takes to follow a new price
_RESPONSES_IN_A_RUN = 10
_RESPONSE_EPISODES = 4  # of each env; long episodes tell of a new price only late
_PRECISION, _MOST_EPISODES = 0.05, 300  # a response time has enough episodes to know a cost to this share of its limit
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN = 2.0, 3.0
_MOST_PROPORTIONAL = 0.5  # where a cost reacts sharply, more would swing the price between extremes
_LARGE_ERROR, _DAMPING, _LEAST_GAIN = 0.5, 0.6, 0.1
_EVALUATIONS_WEIGHT = 0.3  # the least, of the latest in their running means
_SMALL_PRICE, _HIGHEST_PRICE = 0.1, 1000.0  # as multiples of the price at which costs are as large as rewards
_MOST_CAUTION = 0.2  # the share of a limit that is given up where a cost's mean is known only roughly


@dataclass
class _TypicalSize:
    """E[x²] / E[|x|]: the size of a quantity when it is not 0, however rarely that is."""

    absolute: float = 0.0
    squared: float = 0.0

    def update(self, values: np.ndarray) -> None:
        self.absolute += float(np.abs(values).sum())
        self.squared += float(values.dot(values))

    @property
    def value(self) -> float:
        return self.squared / self.absolute if self.absolute else 1.0


@dataclass
class PriceController:
    """The price of one cost, relative to the price at which the cost is as large as the reward."""

    integral: float = 0.0
    error: float = 0.0  # from -1 to 1, and positive while the cost is too high
    largest_excess: float = 0.0  # in either direction
    training_cost: float | None = None  # of an episode, lately
    trend: float = 0.0  # its change in a response time
    offset: float = 0.0  # the greedy policy's cost less the exploring one's
    cost_at_offset: float = 0.0  # `training_cost` when that was measured
    margin: float = 0.0  # of an evaluation's mean
    caution: float = 0.5  # how many such margins below the limit it aims
    variance: float = 0.0  # of one episode's cost
    gain: float = 1.0  # the share of the usual gains that is used
    swing: float = 0.0  # the sign of the latest large error
    since_swing: float = 0.0  # response times for which the error has been large with that sign

    @property
    def relative_price(self) -> float:
        """Linear near 0, so that it can vanish, and exponential above, so that it can reach any size."""
        proportional = float(np.clip(_PROPORTIONAL_GAIN * self.error, -_MOST_PROPORTIONAL, _MOST_PROPORTIONAL))
        return _SMALL_PRICE * math.expm1(max(0.0, self.integral + self.gain * proportional))

    def episodes_needed(self, limit: float) -> float:
        """For a response time. With fewer, the price would follow the episodes' luck."""
        cost = self.training_cost or 0.0
        if cost + self._present_offset(cost) - limit > abs(limit):  # no luck explains that much
            return 0.0
        return min(_MOST_EPISODES, self.variance / (_PRECISION * limit) ** 2) if limit else 0.0

    def see_training(self, cost: float, limit: float, elapsed: float) -> None:
        """Take in the mean cost of the training episodes that ended in the last `elapsed` response times."""
        recent = cost if self.training_cost is None else self.training_cost
        smoothing = 1 - math.exp(-4 * elapsed)
        self.training_cost = recent + smoothing * (cost - recent)
        self.trend += smoothing * ((self.training_cost - recent) / elapsed - self.trend)
        aim = limit - min(self.caution * self.margin, _MOST_CAUTION * abs(limit))
        excess = self.training_cost + self._present_offset(self.training_cost) - aim
        self.largest_excess = max(self.largest_excess, abs(excess))
        scale = min(abs(limit) or math.inf, self.largest_excess) or 1.0
        self.error = float(np.clip(excess / scale, -1, 1))
        self._damp_swings(elapsed)
        if self.error >= _LARGE_ERROR and excess + self.trend < 0:
            return  # the cost will be at its aim within a response time, so a higher price would overshoot
        change = self.gain * elapsed * np.clip(_INTEGRAL_GAIN * self.error, -1, 1)
        self.integral = float(np.clip(self.integral + change, 0, math.log1p(_HIGHEST_PRICE / _SMALL_PRICE)))

    def see_evaluation(self, cost: float, training_cost: float, margin: float, episodes: float, limit: float) -> None:
        """Take in the greedy policy's mean cost. The more that it surprises, beyond its margin, the more it counts.

        `training_cost` is from when the evaluation began, since a parallel run trains on meanwhile.
        """
        offset = self._present_offset(training_cost)
        surprise = cost - training_cost - offset
        weight = max(_EVALUATIONS_WEIGHT, 1 - 2 * margin / abs(surprise)) if surprise else 0.0
        self.offset, self.cost_at_offset = offset + weight * surprise, training_cost
        self.margin += _EVALUATIONS_WEIGHT * (margin - self.margin)
        self.variance = episodes * (margin / 2) ** 2
        # Only weights that clearly keep the limit can be the run's policy, so two evaluations in three should.
        if cost + margin / 2 <= limit:
            self.caution = max(0.5, self.caution - 0.15)
        elif cost <= limit + margin:
            self.caution = min(2.0, self.caution + 0.3)

    def _damp_swings(self, elapsed: float) -> None:
        """Lower the gain when the cost swings quickly from far above its aim to far below, or back."""
        if abs(self.error) < _LARGE_ERROR:
            return
        if self.swing * self.error < 0:
            if self.since_swing < 1:
                self.gain = max(_LEAST_GAIN, self.gain * _DAMPING)
            self.since_swing = 0.0
        elif self.since_swing > 1:
            self.gain = min(1.0, self.gain * math.exp(elapsed))
        self.swing, self.since_swing = math.copysign(1, self.error), self.since_swing + elapsed

    def _present_offset(self, training_cost: float) -> float:
        """The offset shrinks with the cost. Otherwise the price could rise without end, until the next evaluation."""
        has_fallen = 0 <= training_cost < self.cost_at_offset
        return self.offset * training_cost / self.cost_at_offset if has_fallen else self.offset


class Lagrangian(RolloutTransform):
    """Takes each step's costs off its reward. `prices` has the reward that one unit of each cost now loses.

    Training's episodes tell quickly how the costs move. Evaluations tell how far the deployed policy's costs, which are
    the ones that are limited, lie from those.
    """

    changes_rewards = True

    def __init__(self, limits: Mapping[str, float]) -> None:
        super().__init__()
        self._limits = dict(limits)
        self._controllers = {name: PriceController() for name in limits}
        self._cost_sizes = {name: _TypicalSize() for name in limits}
        self._reward_size = _TypicalSize()
        self._episodes = _EpisodeCosts(len(limits))
        self._costs_when_evaluated: dict[str, float] = {}
        self.prices = np.zeros(len(limits))

    def forward(self, rollout: Rollout, policy: BasePolicy) -> Rollout:
        assert rollout.cost is not None
        self._reward_size.update(rollout.reward.astype(np.float64))
        for size, costs in zip(self._cost_sizes.values(), rollout.cost.T):
            size.update(costs)
        episodes = self._episodes
        episodes.add(rollout, policy.clock.train_iter)
        if episodes.count and episodes.updates >= _FEWEST_UPDATES:
            by_updates, ended = min(episodes.updates / _response_updates(policy.clock), 1), episodes.count
            for (name, controller), cost in zip(self._controllers.items(), episodes.take_means()):
                needed = max(_RESPONSE_EPISODES * episodes.envs, controller.episodes_needed(self._limits[name]))
                controller.see_training(cost, self._limits[name], min(by_updates, ended / needed))
            self._set_prices()
        return rollout.with_reward(rollout.reward - rollout.cost @ self.prices)

    def begin_evaluation(self) -> None:
        self._costs_when_evaluated = self._training_costs()

    def see_evaluation(self, metrics: Mapping[str, float]) -> None:
        for name, training_cost in self._costs_when_evaluated.items():
            cost, margin = metrics[COST + name], metrics.get(COST_MARGIN + name, 0.0)
            episodes, limit = metrics[COST_EPISODES], self._limits[name]
            self._controllers[name].see_evaluation(cost, training_cost, margin, episodes, limit)

    def metrics(self) -> dict[str, float]:
        metrics = {f"cost_price/{name}": price for name, price in zip(self._limits, self.prices.tolist())}
        return metrics | {f"cost/{name}": cost for name, cost in self._training_costs().items()}

    def _training_costs(self) -> dict[str, float]:
        costs = {name: controller.training_cost for name, controller in self._controllers.items()}
        return {name: cost for name, cost in costs.items() if cost is not None}

    def _set_prices(self) -> None:
        reward = self._reward_size.value
        self.prices = np.array(
            [each.relative_price * reward / self._cost_sizes[name].value for name, each in self._controllers.items()]
        )

    def get_extra_state(self) -> str:
        costs = {name: [asdict(each), asdict(self._cost_sizes[name])] for name, each in self._controllers.items()}
        prices = dict(zip(self._limits, self.prices.tolist()))
        return json.dumps({"reward": asdict(self._reward_size), "costs": costs, "prices": prices})

    def set_extra_state(self, state: str) -> None:
        """A new run that starts from these weights may limit other costs, so they are matched by name."""
        saved = json.loads(state)
        self._reward_size = _TypicalSize(**saved["reward"])
        for name in self._limits.keys() & saved["costs"].keys():
            controller, size = saved["costs"][name]
            self._controllers[name], self._cost_sizes[name] = PriceController(**controller), _TypicalSize(**size)
        self.prices = np.array([saved["prices"].get(name, 0.0) for name in self._limits])


def _response_updates(clock: Clock) -> float:
    """A short run has shorter response times, down to half, or it would end before the price has settled."""
    expected = clock.train_iter / clock.progress if clock.progress else math.inf
    return float(np.clip(expected / _RESPONSES_IN_A_RUN, _RESPONSE_UPDATES / 2, _RESPONSE_UPDATES))


class _EpisodeCosts:
    """Sums the costs of the episodes in consecutive rollouts, and counts those that ended since `take_means`."""

    def __init__(self, costs: int) -> None:
        self.count = self.updates = 0
        self._train_iter: int | None = None
        self._totals = np.zeros(costs)
        self._running = np.zeros((0, costs))  # for each env, the sums of its episode so far

    @property
    def envs(self) -> int:
        return len(self._running)

    def add(self, rollout: Rollout, train_iter: int) -> None:
        assert rollout.cost is not None
        self.updates += 0 if self._train_iter is None else max(0, train_iter - self._train_iter)
        self._train_iter = train_iter
        if (new_envs := rollout.env_id.max() + 1 - self.envs) > 0:
            self._running = np.pad(self._running, ((0, new_envs), (0, 0)))
        continues = (rollout.predecessor < 0) & ~rollout.first
        costs = rollout.cost + continues[:, None] * self._running[rollout.env_id]
        sums = np.stack([discounted_sum(column, 1.0, rollout.predecessor) for column in costs.T], 1)
        self._running[rollout.env_id] = sums  # each env's last row wins
        self._totals += sums[rollout.done].sum(0)
        self.count += int(np.count_nonzero(rollout.done))

    def take_means(self) -> list[float]:
        means = (self._totals / self.count).tolist()
        self._totals[:] = self.count = self.updates = 0
        return list(means)


def constrain(policy: BasePolicy, limits: Mapping[str, float]) -> None:
    """Have a new policy learn within these limits, if there are any."""
    if limits:
        policy.rollout_transforms[_NAME] = Lagrangian(limits)


def lagrangian_of(policy: BasePolicy) -> Lagrangian | None:
    return next((part for part in policy.active_transforms() if isinstance(part, Lagrangian)), None)
