"""The training loop's proxies for remote collectors and a remote evaluator, and the first of several learners."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from ding_lite.data.rollout import Rollout, previous_row
from ding_lite.engine.shard import LostLearner
from ding_lite.parallel.settings import Plan
from ding_lite.parallel.supervisor import Role, RoleSupervisor
from ding_lite.parallel.wire import (
    Header,
    Malformed,
    Weights,
    WireLayout,
    decode_evaluation,
    decode_values,
    encode_values,
)
from ding_lite.policy.base import BasePolicy, Metrics
from ding_lite.utils.errors import TrainingError
from ding_lite.utils.means import Means, Sums, means_of
from ding_lite.utils.notices import notify
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluation import EvalRequest, Evaluation
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.learner import Learner

_LAST_WORDS_SECONDS = 3.0
_STALE_TO_MENTION = 3
_TIME_MARGIN = 1.3  # on a collector's time for a rollout, so that the learner seldom waits
_LEAST_OVERLAP = 0.25  # learning's time over collecting's, below which fresh weights are worth more than the overlap


@dataclass
class _Piece:
    role: Role
    rollout: Rollout
    episodes: int
    samples: Sums
    ticket_index: int  # counts the role's requests, so that a gap shows
    train_iter: int
    round: int


class RemoteCollectors(Collecting):
    """The training loop's collector in a parallel run: requests rollouts from the collector processes and joins them.

    Each process has at most `queue_len` requests, counting its rollouts that wait here. A collection is made of
    whichever rollouts come first, so a slow or lost collector holds nobody up.
    """

    def __init__(
        self,
        supervisor: RoleSupervisor,
        policy: BasePolicy,
        plan: Plan,
        layout: Callable[[int], WireLayout],
        seats: int = 1,
    ) -> None:
        self._supervisor, self._clock, self._plan, self._warm_up = supervisor, policy.clock, plan, policy.plan.warm_up
        self._weights, self._layouts = Weights(policy), [layout(envs.stop - envs.start) for envs in plan.envs]
        self.roles: list[Role] = []
        self._queue: deque[_Piece] = deque()
        self._asked: defaultdict[Role, int] = defaultdict(int)
        self._taken: defaultdict[Role, int] = defaultdict(int)
        self._ids = [slice(envs.start * seats, envs.stop * seats) for envs in plan.envs]  # of each collector's rows
        self._after_a_gap = np.zeros(self._ids[-1].stop, bool)  # for each of those
        self._stale_in_a_row: defaultdict[Role, int] = defaultdict(int)
        self._frames: list[bytes] = []
        self.means = Means()
        self._unseen: set[str] | None = None
        self._round = self._stale = self.rows = self.episodes = 0
        self._waited = 0.0
        self._learning_seconds = deque([0.0], maxlen=2)  # in the last two rounds, of which one may have compiled
        self._left_at, self._credit_due = inf, inf
        self._work_seconds: dict[Role, tuple[float, float]] = {}  # in all, and on its latest rollout
        self._results: dict[Role, list[Any]] = {}

    def collect(self, n_sample: int, random: bool = False, n_episode: float = inf) -> Rollout:
        started, pieces, episodes = time.perf_counter(), list[Rollout](), 0
        self._round += 1
        self._frames = []
        self._learning_seconds.append(max(0.0, started - self._left_at))
        self._supervisor.handle_messages()
        self.means.add("parallel/queue_depth", len(self._queue))
        ask_at = started
        while self.rows < n_sample and episodes < n_episode:
            if not self._queue:
                patience = ask_at - time.perf_counter()
                if patience <= 0:
                    self._give_credit()
                self._supervisor.handle_messages(patience if patience > 0 else inf)
                continue
            piece = self._queue.popleft()
            self.means.add_sums(piece.samples)
            if self._is_stale(piece):
                continue
            self.means.add("parallel/policy_lag", self._clock.train_iter - piece.train_iter)
            pieces.append(self._joined_on(piece))
            self.rows, episodes = self.rows + len(piece.rollout), episodes + piece.episodes
            if self._takes_turns() and any(role.tickets for role in self.roles):
                # A second rollout with these weights would arrive no sooner than the others' first, unless they stall.
                ask_at = time.perf_counter() + self._work_seconds[piece.role][1] / 2
        self._left_at = time.perf_counter()
        self._waited += self._left_at - started
        self._credit_due = self._left_at + self._delay()
        self.meanwhile()
        self.rows = 0
        return Rollout.joined(pieces)

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Call the method `name` of the envs in every collector, and return the results in the collectors' order.

        A collector answers after the rollouts that it has been asked for. If it is replaced, its replacement is asked
        again.
        """
        frames, self._results = [encode_values([args, kwargs], f"run.envs.call({name!r}) was given")], {}
        while waiting := [role for role in self.roles if role in self._supervisor.roles and role not in self._results]:
            for role in waiting:
                if role.ready and None not in role.tickets.values():
                    self._supervisor.ask(role, None, frames, kind="call", text=name)
            self._supervisor.handle_messages(inf)
        return [result for role in self.roles for result in self._results.get(role, ())]

    def meanwhile(self) -> None:
        if time.perf_counter() >= self._credit_due:
            self._credit_due, self._frames = inf, []
            self._give_credit()

    def receive(self, role: Role, header: Header, frames: list[Any]) -> None:
        if header.kind == "results" and role.tickets[header.ticket] is None:
            self._results[role] = decode_values(frames)
            return
        if header.kind != "rollout" or role.tickets[header.ticket] is None:
            raise Malformed(f"it is a {header.kind} message, not a rollout")
        index = self.roles.index(role)
        envs = self._plan.envs[index]
        columns = self._layouts[index].decode(frames, header.rows, self._plan.rows + envs.stop - envs.start)
        columns["env_id"] = columns["env_id"] + self._ids[index].start
        rollout = Rollout.from_columns(columns)
        self._queue.append(_Piece(role, rollout, header.episodes, header.samples, *role.tickets[header.ticket]))
        worked = sum(seconds for name, seconds in header.totals.items() if name.startswith("time/"))
        self._work_seconds[role] = worked, max(0.0, worked - self._work_seconds.get(role, (0.0,))[0])
        self._unseen = set(header.unseen) if self._unseen is None else self._unseen & set(header.unseen)

    def totals(self) -> dict[str, float]:
        """The collectors' running sums. Each time is the mean over the collectors."""
        sums, supervisor = self._supervisor.totals(self.roles), self._supervisor
        means = {
            name: value / len(self.roles) if name.startswith(("time/", "parallel/")) else value
            for name, value in sums.items()
        }
        faults = {
            "parallel/restarts": supervisor.restarts,
            "parallel/dropped": supervisor.dropped,
            "parallel/stale": self._stale,
        }
        return means | faults | {"parallel/learner_wait": self._waited}

    def unseen_info_keys(self) -> list[str]:
        return sorted(self._unseen or ())

    def _collecting_seconds(self) -> float:
        """How long the slowest collector worked on its latest rollout."""
        return max((latest for _, latest in self._work_seconds.values()), default=0.0)

    def _takes_turns(self) -> bool:
        """Whether collectors wait for the end of learning, which is too short for an overlap to save much time."""
        return self._plan.starts_late and min(self._learning_seconds) < _LEAST_OVERLAP * self._collecting_seconds()

    def _delay(self) -> float:
        """Seconds until the next rollouts are requested. On-policy data is the better the fresher its weights."""
        if not self._plan.starts_late:
            return 0.0
        if self._takes_turns():
            return inf
        return min(self._learning_seconds) - _TIME_MARGIN * self._collecting_seconds()

    def _give_credit(self) -> None:
        plan, clock = self._plan, self._clock
        held = {role: len(role.tickets) for role in self.roles}
        for piece in self._queue:
            held[piece.role] += 1
        env_step = clock.env_step + self.rows + (0 if plan.episodes else plan.rows * sum(held.values()))
        for role, count in held.items():
            for _ in range(count, plan.queue_len if role.ready else 0):
                self._frames = self._frames or self._weights.encode()
                self._asked[role] += 1
                self._supervisor.ask(
                    role,
                    (self._asked[role], clock.train_iter, self._round),
                    self._frames,
                    kind="collect",
                    rows=plan.rows,
                    episodes=plan.episodes or 0,
                    random=env_step < self._warm_up,
                    env_step=env_step,
                    train_iter=clock.train_iter,
                )
                env_step += plan.rows

    def _joined_on(self, piece: _Piece) -> Rollout:
        """The piece's rollout, with each env's first row marked as `first` if an earlier rollout is missing.

        Episodes must not be linked across a rollout that was lost or left out.
        """
        rollout, role = piece.rollout, piece.role
        if piece.ticket_index != self._taken[role] + 1:
            self._after_a_gap[self._ids[self.roles.index(role)]] = True
        self._taken[role] = piece.ticket_index
        if not (broken := self._after_a_gap[rollout.env_id]).any():
            return rollout
        self._after_a_gap[rollout.env_id] = False
        return replace(rollout, first=rollout.first | (broken & (previous_row(rollout.env_id) < 0)))

    def _is_stale(self, piece: _Piece) -> bool:
        stale = self._plan.oldest is not None and self._round - piece.round > self._plan.oldest
        self._stale += stale
        self._stale_in_a_row[piece.role] = stale * (self._stale_in_a_row[piece.role] + 1)
        if self._stale_in_a_row[piece.role] == _STALE_TO_MENTION:
            notify(
                f"{piece.role.name} is so much slower than the others that its rollouts arrive too old, and its envs "
                "are not learnt from. Raise parallel.queue_len, or use fewer collectors."
            )
        return stale


class RemoteEvalRunner(EvalRunner):
    lags = True
    role: Role

    def __init__(self, supervisor: RoleSupervisor, policy: BasePolicy, most_scores: int) -> None:
        self._supervisor, self._weights, self._most_scores = supervisor, Weights(policy), most_scores
        self._frames: list[bytes] = []
        self._evaluation: Evaluation | None = None

    @property
    def activity(self) -> str:
        return ""

    def begin(self, request: EvalRequest) -> None:
        self._request, self._frames, self._evaluation = request, self._weights.encode(), None

    def result(self, wait: bool) -> Evaluation | None:
        self.is_waited_for = wait
        while self._evaluation is None:
            if self.role.ready and not self.role.tickets:  # at first, and after a loss
                self._supervisor.ask(self.role, None, self._frames, kind="evaluate", **self._request._asdict())
            if not wait:
                break  # collecting takes in the messages
            self._supervisor.handle_messages(inf)
        self.is_waited_for = False
        return self._evaluation

    def receive(self, role: Role, header: Header, frames: list[Any]) -> None:
        if header.kind != "scores":
            raise Malformed(f"it is a {header.kind} message, not scores")
        if self._request.purpose == "untrained" and not header.rows and "eval/steps" in header.samples:
            self._evaluation = Evaluation([], [], means_of(header.samples))
        else:
            self._evaluation = decode_evaluation(header, frames, self._most_scores * self._request.rounds)

    def totals(self) -> dict[str, float]:
        return self._supervisor.totals([self.role])


class FirstLearner(Learner):
    """The main process's learner when there are several: it also sends each rollout to the other learners.

    All then hold the same data and make the same updates.
    """

    def __init__(self, alone: Learner, supervisor: RoleSupervisor, others: Sequence[Role], layout: WireLayout) -> None:
        super().__init__(alone.policy, alone.source, alone.interrupts)
        self.regulariser = alone.regulariser
        self._supervisor, self._others, self._layout = supervisor, others, layout
        for role in others:
            supervisor.send(role, Header(kind="learn"))

    def store(self, rollout: Rollout) -> Rollout:
        frames = self._layout.encode(rollout.with_durations().columns())
        header = Header(kind="learn", rows=len(rollout), time_fraction=self.policy.clock.time_fraction)
        for role in self._others:
            self._supervisor.send(role, header, frames)
        return super().store(rollout)

    def finish(self) -> None:
        """Stop the other learners, which may be waiting in the middle of an update that will not be made."""
        for role in self._others:
            self._supervisor.remove(role)

    def updates(self, each: bool = True) -> Generator[Metrics, None, None]:
        try:
            yield from super().updates(each)
        except LostLearner as error:
            deadline = time.monotonic() + _LAST_WORDS_SECONDS
            while time.monotonic() < deadline:
                self._supervisor.handle_messages(inf)  # raises with the name and traceback of the one that failed
            names = " or ".join(role.name for role in self._others)
            raise TrainingError(f"{names} stopped answering: {error}") from None
