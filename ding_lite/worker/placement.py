"""Where a run's workers are."""

from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.learner import Learner
from ding_lite.worker.task import OpenRequest, Share, Task


class Workers(NamedTuple):
    collector: Collecting | None
    learner: Learner
    eval_runner: EvalRunner


class Placement:
    """All of them in this process. A subclass puts some elsewhere."""

    def __init__(self, task: Task, custom: CustomModule | None, stack: ExitStack) -> None:
        self._task, self._cfg, self._custom, self._stack = task, task.cfg, custom, stack

    def open(self, opening: OpenRequest) -> None:
        self._task.open(replace(opening, training=None if self._cfg.offline else Share()), self._stack)

    def workers(self, policy: BasePolicy, learner: Learner) -> Workers:
        collector = None if self._cfg.offline else self._task.collector(policy)
        return Workers(collector, learner, EvalRunner(self._task.evaluator(policy)))

    def __str__(self) -> str:
        return str(self._task)
