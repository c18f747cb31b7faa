"""The main loops of the collector, evaluator and further-learner processes, which are called roles.

Each loop wraps the serial pipeline's class, and answers requests that arrive on a socket.
"""

import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import inf
from time import perf_counter
from typing import Any

import numpy as np
import zmq

from ding_lite.data.rollout import Rollout
from ding_lite.engine.threads import torch_threads
from ding_lite.envs.contract.errors import EnvError
from ding_lite.model.custom import CustomModule
from ding_lite.parallel.rendezvous import Rendezvous
from ding_lite.parallel.sockets import ConnectionInfo
from ding_lite.parallel.wire import (
    Header,
    Malformed,
    Weights,
    decode_values,
    encode_evaluation,
    encode_values,
    rollout_layout,
)
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.building import new_policy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.process.pickling import SCRIPT_HINT, lacks_the_script, unpickled
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import Notice, captured
from ding_lite.worker.evaluation import EvalRequest
from ding_lite.worker.learner import Learner
from ding_lite.worker.task import OpenRequest, OpenTask, OtherEnvs, Share, Task

PULSE = "+"  # ends the name of a role's second socket
_MOST_NOTICES, _LONGEST_NOTICE, _LONGEST_TRACEBACK = 20, 2000, 50_000


@dataclass(frozen=True)
class RoleJob:
    """A role's name, connection details and program, which the launcher passes to the new process.

    `program` is pickled, so that a failure to load it can be reported.
    """

    name: str
    invitation: ConnectionInfo
    pulse_seconds: float
    program: bytes


def serve(job: RoleJob) -> None:
    with zmq.Context() as context, Link(context, job) as link, captured(link.note):
        try:
            with ExitStack() as stack:
                unpickled(job.program)(link, stack)
        except Exception as error:
            explained = isinstance(error, ConfigError | EnvError)
            text = str(error) if explained else f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            if lacks_the_script(error):
                text += SCRIPT_HINT.partition(", or set")[0] + "."
            kind = "EnvError" if isinstance(error, EnvError) else "ConfigError" if explained else ""
            link.send(kind="failed", error=kind, text=text[:_LONGEST_TRACEBACK].rstrip())


class Link:
    """A role's connection to the first learner. A thread sends a heartbeat whenever `progress()` changes."""

    def __init__(self, context: Any, job: RoleJob) -> None:
        self._socket, self._notices = job.invitation.connect(context, job.name), Counter[Notice]()
        self.progress: Callable[[], Any] = lambda: None
        self.waited = 0.0
        self._ended = threading.Event()
        self._pulse = threading.Thread(target=self._report_progress, args=(context, job), daemon=True)
        self._pulse.start()

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._pulse.join()
        self._socket.close()

    def note(self, notice: Notice, count: int) -> None:
        self._notices[notice] += count

    def send(self, arrays: Sequence[np.ndarray] = (), **fields: Any) -> None:
        notices = [
            (level, *(text[:_LONGEST_NOTICE].encode(errors="replace").decode() for text in texts), count)
            for (level, *texts), count in list(self._notices.items())[:_MOST_NOTICES]
        ]
        self._notices.clear()
        header = Header.model_construct(notices=notices, **fields)
        self._socket.send_multipart([header.encode(), *arrays], copy=False)

    def requests(self, policy: BasePolicy, read: Callable[[Header, list[Any]], Any]) -> Iterator[tuple[Header, Any]]:
        """Say that this role is ready, and yield each request with what `read` makes of its frames."""
        self.send(kind="ready", text=str(policy.spec))
        while True:
            started, frames = perf_counter(), self._socket.recv_multipart(copy=False)
            self.waited += perf_counter() - started
            header = Header(kind="refused")
            try:
                if (header := Header.decode(frames[0])).kind == "stop":
                    return
                content = read(header, frames[1:])
            except Malformed as fault:
                self.send(kind="refused", ticket=header.ticket, text=str(fault))
                continue
            yield header, content

    def _report_progress(self, context: Any, job: RoleJob) -> None:
        with job.invitation.connect(context, job.name + PULSE) as socket:
            socket.linger, last = 0, None
            while not self._ended.wait(job.pulse_seconds):
                if (now := self.progress()) != last and socket.poll(0, zmq.POLLOUT):
                    socket.send(Header(kind="alive").encode())
                last = now


@dataclass(frozen=True)
class RoleSetup:
    """The task, policy class, config and device from which a role builds its own envs and policy."""

    task: Task
    request: OpenRequest
    policy_class: type[BasePolicy]
    policy_config: PolicyConfig
    custom: CustomModule | None
    device: str = "cpu"

    def open(
        self, stack: ExitStack, training: Share | None = None, other_envs: OtherEnvs = "evaluation"
    ) -> tuple[OpenTask, BasePolicy]:
        request, cfg = self.request, self.policy_config.model_copy(update={"device": self.device})
        task = self.task.open(replace(request, training=training, other_envs=other_envs), stack)
        stack.enter_context(torch_threads(cfg.num_threads))
        stream = (*training.stream, request.clock.env_step) if training else ()
        policy = new_policy(self.policy_class, cfg, task.spec, self.custom, request.seed, request.clock, stream)
        policy.data_lags = True
        return task, policy


def collecting(index: int, envs: slice, setup: RoleSetup, generation: int, link: Link, stack: ExitStack) -> None:
    """A collector's main loop: answer each request with one rollout, made with the weights that came with it."""
    task, policy = setup.open(stack, Share(envs, (index, generation)), other_envs=None)
    collector, weights, answered = task.collector(policy), Weights(policy), 0
    layout = rollout_layout(task, policy, envs.stop - envs.start)
    link.progress = lambda: (answered, collector.progress)

    def totals() -> dict[str, float]:
        return collector.totals() | {"parallel/collector_wait": link.waited}

    for request, given in link.requests(
        policy, lambda header, frames: decode_values(frames) if header.kind == "call" else weights.load(frames)
    ):
        if request.kind == "call":
            results = encode_values(collector.call(request.text, *given), f"{request.text}() returned")
            link.send([np.frombuffer(results, np.uint8)], kind="results", ticket=request.ticket, totals=totals())
            continue
        policy.clock.env_step, policy.clock.train_iter = request.env_step, request.train_iter
        episodes = collector.episodes
        rollout = collector.collect(request.rows, request.random, request.episodes or inf)
        answered += 1
        link.send(
            layout.encode(rollout.with_durations().columns()),
            kind="rollout",
            ticket=request.ticket,
            rows=len(rollout),
            episodes=collector.episodes - episodes,
            samples=collector.means.take_sums(),
            totals=totals(),
            unseen=collector.unseen_info_keys(),
        )


def evaluating(setup: RoleSetup, generation: int, link: Link, stack: ExitStack) -> None:
    task, policy = setup.open(stack)
    evaluator, weights, seconds = task.evaluator(policy), Weights(policy), 0.0
    link.progress = lambda: evaluator.progress
    for request, _ in link.requests(policy, lambda _, frames: weights.load(frames)):
        started, evaluation = perf_counter(), evaluator.play(EvalRequest(request.purpose, request.rounds))
        seconds += perf_counter() - started
        frames, fields = encode_evaluation(evaluation)
        link.send(
            frames,
            kind="scores",
            ticket=request.ticket,
            **fields,
            totals={
                "time/evaluation": seconds,
                "env/restarts": evaluator.restarts,
                "parallel/evaluator_wait": link.waited,
            },
        )


def learning(
    rendezvous: Rendezvous,
    state: Any,
    data: Any,
    rank: int,
    setup: RoleSetup,
    generation: int,
    link: Link,
    stack: ExitStack,
) -> None:
    """A further learner's main loop: store each rollout that the first learner sends, and make the same updates.

    It draws the same batches as the first learner, but computes only this rank's part of each.
    """
    task, policy = setup.open(stack, other_envs="layout")
    policy.load_state_dict(state)
    learner, layout = Learner(policy, task.batch_source(policy)), rollout_layout(task, policy, setup.task.env_num)
    learner.restore(data)

    def read(header: Header, frames: list[Any]) -> Rollout | None:
        try:
            return Rollout.from_columns(layout.decode(frames, header.rows, header.rows)) if header.rows else None
        except Malformed as fault:
            raise RuntimeError(f"It cannot keep in step, since a rollout arrived damaged: {fault}.") from None

    for request, rollout in link.requests(policy, read):
        if rollout is None:
            rendezvous.join(policy, rank, stack)
            continue
        policy.clock.time_fraction = request.time_fraction
        learner.store(rollout)
        deque(learner.updates(), maxlen=0)
