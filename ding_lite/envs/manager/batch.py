"""The result of stepping many envs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_lite.envs.contract.base_env import BaseEnvTimestep
from ding_lite.envs.contract.layout import Arrays, ObsLayout, nest
from ding_lite.envs.contract.sequences import unpadded
from ding_lite.envs.manager.infos import Infos, unpack_infos
from ding_lite.envs.manager.protocol import Ending, StepArrays


class Episode(NamedTuple):
    """A finished episode. Its score is the sum of its rewards, unless the env gave `eval_episode_return`."""

    env_id: int
    score: float
    length: int


class StepBatch:
    """The result of one `step_batch`, with one row for each env stepped, in the order of `env_id`.

    `obs` is what to act on next: after an ending, the next episode's first observation. `final_obs` is what the
    step led to, which differs from `obs` only in the rows that ended. Both have the env's own structure.
    A row with `valid=False` is no transition; its `obs` starts a new episode.
    """

    def __init__(
        self,
        layout: ObsLayout,
        arrays: StepArrays,
        env_id: np.ndarray,
        is_whole: bool,
        copy: bool,
        endings: Sequence[Ending],
        packed_infos: list[bytes],
    ) -> None:
        """`is_whole` says that `env_id` is every env, in order, so that no rows need picking out of `arrays`."""
        count = len(env_id)
        self.flat_obs: Arrays = {}
        for key, array in arrays.obs.items():
            if is_whole:
                self.flat_obs[key] = array.copy() if copy else array[:]
            else:
                self.flat_obs[key] = array[env_id]
        self.flat_final_obs = self.flat_obs
        self.env_id = env_id
        self.reward = arrays.reward.copy() if is_whole else arrays.reward[env_id]
        self.agent_reward: np.ndarray | None = None
        """Each agent's reward, (rows, agents), if a team's envs give those; else None. `reward` is then the sum."""
        if arrays.agent_reward.size:
            is_separate = arrays.has_agent_reward[env_id]
            if np.count_nonzero(is_separate):
                self.agent_reward = np.where(is_separate[:, None], arrays.agent_reward[env_id], self.reward[:, None])
        self.terminated, self.truncated = np.zeros(count, bool), np.zeros(count, bool)
        self.valid = ~self.terminated
        self.episodes: list[Episode] = []
        """The episodes that this step finished."""
        self.has_endings = bool(endings)
        """Whether any row ended or is not valid."""
        self._layout = layout
        self._packed_infos = packed_infos
        self._info: list[dict[Any, Any]] | None = None
        self._infos_by_env: Infos | None = None
        if endings:
            self._record(endings, arrays, range(count) if is_whole else dict(zip(env_id.tolist(), range(count))))

    def _record(self, endings: Sequence[Ending], arrays: StepArrays, row_by_env: range | dict[int, int]) -> None:
        """Fill in the flags, episodes, infos and last observations of the rows that ended or were discarded."""
        self.flat_final_obs = {key: array.copy() for key, array in self.flat_obs.items()}
        for env_id, terminated, truncated, score, length, packed_info in endings:
            row = row_by_env[env_id]
            if packed_info:
                self._packed_infos.append(packed_info)
            if score is None:
                self.valid[row] = False
                self.reward[row] = 0.0
                if self.agent_reward is not None:
                    self.agent_reward[row] = 0.0
                continue
            self.terminated[row], self.truncated[row] = terminated, truncated
            self.episodes.append(Episode(env_id, score, length))
            for key, array in self.flat_final_obs.items():
                array[row] = arrays.final_obs[key][env_id]

    @property
    def obs(self) -> Any:
        return self._layout.nest(self.flat_obs)

    @property
    def final_obs(self) -> Any:
        return self._layout.nest(self.flat_final_obs)

    @property
    def info(self) -> list[dict[Any, Any]]:
        """Each row's info, unpickled when first read."""
        if self._info is None and not self._packed_infos:
            self._info = [{} for _ in range(len(self.env_id))]
        elif self._info is None:
            infos = self.infos_by_env()
            self._info = [infos.get(env_id) or {} for env_id in self.env_id.tolist()]
        return self._info

    def infos_by_env(self) -> Infos:
        """`{env_id: info}`, without the envs whose info is empty."""
        if self._infos_by_env is None:
            self._infos_by_env = {}
            for packed in self._packed_infos:
                self._infos_by_env |= unpack_infos(packed)
        return self._infos_by_env

    def timesteps(self) -> dict[int, BaseEnvTimestep]:
        """The batch as `{env_id: BaseEnvTimestep}`. An ended env gives its last obs, and its score in the info."""
        scores = {episode.env_id: episode.score for episode in self.episodes}
        result = {}
        for row, env_id in enumerate(self.env_id.tolist()):
            info = dict(self.info[row])
            if not self.valid[row]:
                info["abnormal"] = True
            if env_id in scores:
                info.setdefault("eval_episode_return", scores[env_id])
            if self.truncated[row]:
                info["TimeLimit.truncated"] = True
            reward = (self.reward if self.agent_reward is None else self.agent_reward)[row]
            result[env_id] = BaseEnvTimestep(
                obs_of_row(self._layout, self.flat_final_obs, row), reward, env_id in scores, info
            )
        return result


def obs_of_row(layout: ObsLayout, arrays: Arrays, row: int) -> Any:
    """One row of flat arrays as one env's observation: nested as the env gives it, and without padding."""
    return unpadded(layout, nest(layout.tree, lambda key: arrays[key][row]))
