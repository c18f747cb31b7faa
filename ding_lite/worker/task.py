"""What a run learns from: envs, or prompts. The rest of the run knows a task only by this protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from ding_lite.data.rollout import Rollout
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.section import Finding, ReportSection
from ding_lite.model.custom import CustomModule
from ding_lite.policy.base import BasePolicy, Spec
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.baselines import EvaluationConfig
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluation import RETURN
from ding_lite.worker.evaluator import Evaluating
from ding_lite.worker.evidence import TrainingSample

Envs = Literal["evaluation", "layout"] | None
"""What a process opens beside any training envs. A learner opens one idle training env, to learn its layout."""


class Share(NamedTuple):
    """One collector's part of the training envs. `stream` sets its seeds apart from the other collectors'."""

    envs: slice = slice(None)
    stream: tuple[int, ...] = ()


@dataclass(frozen=True)
class OpenRequest:
    """What one process needs of a task."""

    seed: int
    clock: Clock
    training: Share | None = None
    envs: Envs = "evaluation"
    known: Spec | None = None  # weights are only right for observations that are read as they were in training
    is_new_run: bool = False  # from those weights, and so free to gain or lose a mask
    dynamic_seed: bool = True
    replay_path: str | None = None
    last_evaluation: Line = field(default_factory=dict)  # of the run that is resumed


class Task(ABC):
    """Made from a config's `env` section. Each process calls `open`, then `policy`, and then makes its workers."""

    log_gap: ClassVar[int] = 1000  # the fewest steps between two lines of metrics
    trained: ClassVar[type[TrainedPolicy]] = TrainedPolicy
    policy_defaults: ClassVar[Mapping[str, Any]] = {}  # by dotted path, for the algorithms that have those options
    cfg: PolicyConfig
    name: str
    stop_value: float | None
    env_num: int  # the most collectors
    most_scores: int  # in one evaluation
    eval_seeds: Sequence[int] = ()
    spec: Spec | None = None  # of what was opened, if that is known without a policy
    lends_envs = False  # evaluation plays in the training envs
    wrappers: Sequence[str] = ()  # that change what the policy sees or does, innermost first, once opened
    seats = 1  # of each env, once opened; each has an `env_id` of its own in rollouts
    best_by = RETURN  # unless `evaluation.best_by` says otherwise
    trusts_the_best = True  # otherwise the run's policy is its last weights, unless `evaluation.best_by` is set
    has_fresh_episodes = False  # its evaluator can play episodes that training's evaluations never did

    @classmethod
    @abstractmethod
    def from_section(cls, section: Mapping[str, Any], policy: PolicyConfig, setting: Any, theirs: bool) -> Self:
        """`setting` is the call's `env_setting`, and `theirs` says that the config was written for DI-engine."""

    def with_evaluation(self, section: Mapping[str, Any], evaluation: EvaluationConfig) -> Self:
        """`section` is the one that this task was made from."""
        if evaluation.env or evaluation.baselines:
            raise ConfigError(f"The config's evaluation section is for envs, and {self.cfg.type} has none.")
        return self

    @classmethod
    @abstractmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> Spec: ...

    @classmethod
    @abstractmethod
    def new_policy(
        cls, cfg: PolicyConfig, spec: Any, seed: int, custom: CustomModule | None, clock: Clock, built_in: str | None
    ) -> BasePolicy:
        """It needs nothing opened. `built_in` names the env, if that is one of ours."""

    @abstractmethod
    def section(self) -> dict[str, Any]:
        """The `env` section, with its defaults filled in."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """For a checkpoint: any `unplain_key` that the section's plain copy cannot hold, and a mark of the `data`."""

    @abstractmethod
    def shipped(self, workers: int) -> Self:
        """An unopened copy for another process, which needs neither this one's registries nor its files."""

    @abstractmethod
    def open(self, opening: OpenRequest, stack: ExitStack) -> None:
        """`stack` closes what is opened."""

    @abstractmethod
    def policy(self, custom: CustomModule | None, stream: tuple[int, ...] = ()) -> BasePolicy: ...

    @abstractmethod
    def batch_source(self, policy: Any) -> BatchSource: ...

    @abstractmethod
    def evaluator(self, policy: Any) -> Evaluating: ...

    def collector(self, policy: Any) -> Collecting:
        """Only if the policy's data plan collects."""
        raise NotImplementedError

    def training_envs(self, spec: Any) -> AbstractContextManager[Any]:
        """A manager of them, for use before the collectors start. Only if the task has envs."""
        raise NotImplementedError

    def example_rollout(self, policy: Any) -> tuple[Rollout, dict[str, Any]]:
        """One row as the collector gives it, and the half-open range of each column that holds indices."""
        raise NotImplementedError

    def diagnose(self, policy: Any, given: Mapping[str, Any]) -> None:  # noqa: B027
        """Say how the config was read, where the user may have meant otherwise."""

    def findings(
        self, policy: Any, evidence: TrainingSample, lines: Sequence[Line], evaluation: Line
    ) -> Sequence[Finding] | None:
        """What seems wrong with the run that has just ended, or None if it is not checked.

        `policy` is the run's policy, and `evaluation` has its metrics.
        """
        return None

    def further_runs(self, cfg: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
        """Subfolders to train once this run has ended, each with the keys to lay over its config."""
        return {}

    def keys_for_trials(self, searched: Sequence[str]) -> Mapping[str, Any]:
        """Laid over the config in each trial of a study that searches these options."""
        return {}

    def keys_for_the_winner(self, trials: int) -> Mapping[str, Any] | None:
        """Laid over `env` in a study's best config. With any, the study then trains it, for its held-out test."""
        return None

    def before_run(self, policy: Any, run_dir: Path) -> None:  # noqa: B027
        """Refuse now what would fail in `after_run`. `run_dir` may not exist yet."""

    @abstractmethod
    def after_run(self, cfg: Mapping[str, Any], chosen: Callable[[], Any], run_dir: Path) -> Sequence[ReportSection]:
        """`chosen` loads the run's policy."""
