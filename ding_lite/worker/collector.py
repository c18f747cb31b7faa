"""Steps the training envs with the policy's exploring actions."""

from collections.abc import Mapping, Sequence
from math import inf
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from ding_lite.data.rollout import Rollout, RowStore, concatenate, previous_row, take
from ding_lite.envs.contract.errors import ContractViolation, EnvError
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.validator import read_number
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.policy.actor import Actor, Choose
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.means import Means
from ding_lite.utils.notices import notify
from ding_lite.utils.resources import require_memory
from ding_lite.worker.step_measures import StepMeasures

_MOST_DISCARDED_IN_A_ROW = 1000
NO_TRAINING_ENVS = "run.envs.call reaches the training envs, and this run has none."
_FIRST_ROOM = 1024  # rows, where a collection's length is not known
_Sent = tuple[np.ndarray, Arrays]  # env ids, and the actions sent for them
_RECEIVED = ("env_id", "reward", "terminated", "truncated", "valid")
_Received = tuple[np.ndarray, ...]  # those columns of one batch


class Collecting(Protocol):
    """What the loop and its logger ask of a collector, or of several."""

    rows: int
    """The transitions that the collection under way has so far."""
    episodes: int
    means: Means
    deadline: float = inf
    """The `perf_counter` time from which a collection may stop short."""

    def collect(self, n_sample: int, random: bool = False, n_episode: float = inf) -> Rollout: ...

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Call a method of each training env, and return the results."""
        raise ConfigError(NO_TRAINING_ENVS)

    def meanwhile(self) -> None:
        """Called after each update, for a collector that works while the learner does."""
        return None

    @property
    def progress(self) -> float:
        """A number that changes with every step, which shows that the collector has not hung."""
        return self.rows

    def totals(self) -> dict[str, float]: ...

    def unseen_info_keys(self) -> list[str]:
        return []


class Collector(Collecting):
    """Steps a manager's envs, and returns their transitions. Episodes run on from one `collect` to the next.

    `info_keys` are the infos to average. `choose` picks the actions, in place of the policy's `explore`.
    """

    def __init__(
        self, manager: EnvManager, policy: Policy, info_keys: Sequence[str] = (), choose: Choose | None = None
    ) -> None:
        self._choose, self._actor = choose or policy.explore, Actor(policy)
        self._manager, self._policy, self._info_keys = manager, policy, info_keys
        self.start_over()
        self._row_bytes = sum(array.nbytes for array in manager.spec.obs.zeros(1).values())
        self.means = Means()
        self._seen_keys: set[str] = set()
        self.rows = self.episodes = self._discarded = 0
        self.acting_seconds = self.env_seconds = 0.0

    def start_over(self) -> None:
        """Call this after resetting all the envs. The episodes that were in flight end as at a time limit."""
        manager = self._manager
        self._env_id, self._obs = np.array(manager.ready_obs_id), manager.ready_arrays()
        self._actor.check_masks(manager.description.name, self._env_id, self._obs)
        self._state = self._actor.first_state(manager.env_num)
        self._starts_episode = np.ones(manager.env_num, bool)
        self._unanswered: tuple[_Sent, Arrays] | None = None  # actions that still await their results, and their obs
        self._earlier_steps = np.zeros(manager.env_num, np.int64)  # in the parts of an episode that goes on

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return self._manager.call_with(name, args, kwargs)

    def collect(self, n_sample: int, random: bool = False, n_episode: float = inf) -> Rollout:
        """Step all the envs until there are `n_sample` transitions or `n_episode` episodes have ended."""
        policy, actor, choose = self._policy, self._actor, self._policy.random if random else self._choose
        room = (n_sample if n_episode == inf else min(n_sample, _FIRST_ROOM)) + 2 * self._manager.env_num
        require_memory(
            2 * room * self._row_bytes, f"A collection of {n_sample:,} steps", "Lower policy.collect.n_sample."
        )
        obs, next_obs = RowStore(self._obs, room), RowStore(self._obs, room)
        sent, got, reward_shape = list[_Sent](), list[_Received](), policy.players.reward_shape
        if self._unanswered:
            sent.append(self._unanswered[0])
            obs.append(self._unanswered[1], len(sent[0][0]))
        cost_names = self._manager.cost_names
        measures = StepMeasures(cost_names)
        last_episode = self.episodes + n_episode
        while self.rows < n_sample and self.episodes < last_episode:
            if (started := perf_counter()) > self.deadline and self.rows:
                break
            state = None if self._state is None else self._state[self._env_id]
            action = actor.choose(choose, self._obs, state)
            if self._state is not None and state is not None:
                self._state[self._env_id], action["state"] = action.pop("next_state"), state
            env_action, acted = actor.for_envs(action, self._obs), perf_counter()
            batch = self._manager.step_batch(env_action)
            self.acting_seconds += acted - started
            self.env_seconds += perf_counter() - acted
            sent.append((self._env_id, action))
            reward = _team_rewards(batch, reward_shape) if reward_shape else batch.reward
            got.append((batch.env_id, reward, batch.terminated, batch.truncated, batch.valid))
            measures.add(batch)
            obs.append(self._obs, len(self._env_id))
            next_obs.append(batch.flat_final_obs, len(batch.env_id))
            self._env_id, self._obs = batch.env_id, batch.flat_obs
            rows = self._note_endings(batch) if batch.has_endings else len(batch.env_id)
            self.rows += rows
            self._count_discarded(rows)
            if policy.outputs.masked:
                over = self._manager.resets_late & (batch.terminated | batch.truncated)
                actor.check_masks(self._manager.description.name, self._env_id, self._obs, over)
            if self._info_keys:
                self._note_infos(batch)
            if not self._seen_keys.issuperset(cost_names):
                self._seen_keys.update(name for name in cost_names for info in batch.info if name in info)
        self.rows = 0
        columns = got[0] if len(got) == 1 else map(np.concatenate, zip(*got))
        return self._assemble(sent, obs, dict(zip(_RECEIVED, columns)) | measures.columns(), next_obs)

    @property
    def progress(self) -> float:
        return self.env_seconds

    def totals(self) -> dict[str, float]:
        """The metrics that are sums since the start."""
        counts = {"collect/episodes": self.episodes, "env/restarts": self._manager.restarts}
        return counts | {"time/envs": self.env_seconds, "time/acting": self.acting_seconds}

    def unseen_info_keys(self) -> list[str]:
        wanted = (*self._info_keys, *self._manager.cost_names)
        return [key for key in wanted if self.env_seconds and key not in self._seen_keys]

    def _count_discarded(self, valid_rows: int) -> None:
        self._discarded = 0 if valid_rows else self._discarded + 1
        if self._discarded == _MOST_DISCARDED_IN_A_ROW:
            raise EnvError(f"Every env has set info['abnormal'] for {self._discarded:,} steps in a row.", 0)

    def _note_endings(self, batch: StepBatch) -> int:
        infos = batch.infos_by_env() if batch.episodes else {}
        for env_id, score, length in batch.episodes:
            self._earlier_steps[env_id] += length
            if not (env_id in infos and infos[env_id].get("partial_episode")):
                self.means.add("collect/return_mean", score)
                self.means.add("collect/length_mean", int(self._earlier_steps[env_id]))
                self._earlier_steps[env_id] = 0
        self.episodes += len(batch.episodes)
        if self._state is not None:
            self._state[batch.env_id[batch.terminated | batch.truncated | ~batch.valid]] = 0
        for info in infos.values():
            add_episode_info(self.means, "", info)
        return int(np.count_nonzero(batch.valid))

    def _note_infos(self, batch: StepBatch) -> None:
        for info, valid in zip(batch.info, batch.valid):
            for key in self._info_keys:
                if valid and key in info:
                    self._seen_keys.add(key)
                    add_number(self.means, f"info/{key}", info[key])

    def _assemble(self, sent: list[_Sent], seen: RowStore, got: Arrays, led_to: RowStore) -> Rollout:
        """Pair each row received with the observation and action that were sent for it."""
        action = concatenate([part[1] for part in sent])
        env_id, answered, valid = got["env_id"], None, None
        if self._manager.kind == "async_subprocess":
            sent_id = np.concatenate([part[0] for part in sent])
            answered, waiting = _match(sent_id, env_id)
            self._unanswered = (sent_id[waiting], take(action, waiting)), seen.peek(waiting)
            previous = previous_row(env_id)
        else:  # every step has a row for each env, in order
            previous = np.maximum(np.arange(-self._manager.env_num, len(env_id) - self._manager.env_num), -1)
        # An episode cut off by a discarded step simply has no next row, which is all that truncation means later on.
        done = got["terminated"] | got["truncated"]
        breaks = done | ~got["valid"]
        got["first"] = np.where(previous < 0, self._starts_episode[env_id], breaks[previous])
        self._starts_episode[env_id] = breaks
        got["done"] = done
        if np.count_nonzero(got["valid"]) < len(env_id):
            valid = np.flatnonzero(got["valid"])
            got, answered = take(got, valid), valid if answered is None else answered[valid]
        obs, action = seen.take_out(answered), action if answered is None else take(action, answered)
        next_obs = led_to.take_out(valid)
        rollout = Rollout(
            obs, action, got["reward"], got["terminated"], next_obs, got["env_id"], got["first"], got["done"]
        )
        rollout.duration, rollout.cost = got.get("duration"), got.get("cost")
        if valid is None:  # which spares the rollout from sorting its rows to find them
            rollout.predecessor = np.where(rollout.first, -1, previous)
        return rollout


def add_episode_info(means: Means, prefix: str, info: Mapping[Any, Any]) -> None:
    if isinstance(summary := info.get("episode_info"), Mapping):
        for key, value in summary.items():
            add_number(means, f"{prefix}episode_info/{key}", value)


def add_number(means: Means, name: str, value: Any) -> None:
    try:
        means.add(name, read_number(value, name))
    except ContractViolation:
        notify(f"{name} is left out of the metrics when it is not one finite number ({brief(type(value))}).")


def _team_rewards(batch: StepBatch, reward_shape: tuple[int, ...]) -> np.ndarray:
    """A reward for each agent: its own, or else the team's."""
    return np.tile(batch.reward[:, None], reward_shape) if batch.agent_reward is None else batch.agent_reward


def _match(sent_id: np.ndarray, received_id: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair an async manager's results with the actions sent: an env's k-th result answers its k-th action.

    Returns the index of each result's action, and the indices of the actions that still await one.
    """
    by_env_sent, by_env_received = sent_id.argsort(kind="stable"), received_id.argsort(kind="stable")
    ids = received_id[by_env_received]
    rank = np.arange(len(ids)) - ids.searchsorted(ids)
    answered = np.empty(len(ids), np.int64)
    answered[by_env_received] = by_env_sent[sent_id[by_env_sent].searchsorted(ids) + rank]
    return answered, np.setdiff1d(np.arange(len(sent_id)), answered)
