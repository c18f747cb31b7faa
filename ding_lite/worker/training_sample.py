"""A sample of a run's training data, from which its findings are made at the end."""

from math import inf

from ding_lite.data.even_sample import EvenSample
from ding_lite.data.rollout import Rollout
from ding_lite.worker.batch_source import BatchSource

_KEPT_BATCHES, _ROWS = 32, 64


class TrainingSample:
    """Keeps the range of training's rewards, and observations from all through it.

    `rewards` is kept in checkpoints: the `low`est and `high`est reward, and whether an episode truly `ended`.
    """

    def __init__(self, rewards: dict[str, float], source: BatchSource) -> None:
        self.rewards, recorded = rewards, source.recorded
        self.typical_observations = source.typical_observations  # where there are no steps to sample
        self.observations = EvenSample(_KEPT_BATCHES, _KEPT_BATCHES * _ROWS if recorded else _ROWS)
        if recorded:
            self.see(recorded)

    def see(self, rollout: Rollout) -> None:
        if not len(rollout):
            return
        rewards = self.rewards
        rewards["low"] = min(rewards.get("low", inf), float(rollout.reward.min()))
        rewards["high"] = max(rewards.get("high", -inf), float(rollout.reward.max()))
        rewards["ended"] = rewards.get("ended") or float(rollout.terminated.any())
        if self.observations.is_due():
            self.observations.add(rollout.obs)
