"""Batches from the data that an env holds."""

from collections.abc import Iterator
from typing import Any

from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.data_plan import EnvData
from ding_lite.policy.env_data import EnvDataPolicy
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.batch_source import BatchSource

_BATCHES_IN_A_ROUND = 50  # between two looks at whether an evaluation or a checkpoint is due


class EnvDataSource(BatchSource):
    """Gives the policy a training env's data, and then yields the batches that the policy draws from it.

    Each sample counts as one env step, so that a run's limit may be given in either unit.
    """

    def __init__(self, policy: EnvDataPolicy, source: EnvData, seed: int, envs: EnvManager) -> None:
        self._policy = policy
        try:
            [data] = envs.call("training_data", env_id=[0])
        except EnvError as error:
            if error.raised != "AttributeError":
                raise
            raise ConfigError(
                f"{policy.cfg.type} learns from what the env's training_data() returns, and so not from this env: "
                f"{str(error).splitlines()[0]}"
            ) from error
        policy.take_data(data)
        self.typical_observations = policy.typical_observations

    @property
    def ended_a_round(self) -> bool:
        return self._policy.clock.train_iter % _BATCHES_IN_A_ROUND == 0

    def batches(self) -> Iterator[Any]:
        policy, clock = self._policy, self._policy.clock
        for _ in range(_BATCHES_IN_A_ROUND - clock.train_iter % _BATCHES_IN_A_ROUND):
            if clock.fraction == 1:
                return
            clock.env_step = min(clock.env_step + policy.plan.batch_size, clock.max_env_step or 2**62)
            yield policy.draw_batch()
