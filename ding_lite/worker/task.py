"""What a run learns from: envs, a game or prompts. The rest of the run knows it only as a `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from ding_lite.data.rollout import Rollout
from ding_lite.envs.hooks import EnvHooks
from ding_lite.envs.section import AdaptEnv, EnvSetting
from ding_lite.experiment.checkpoint import EnvIdentity
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.section import ReportSection
from ding_lite.policy.base import BasePolicy, Spec
from ding_lite.policy.settings import PolicyConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.worker.baselines import EvaluationConfig
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import Evaluating
from ding_lite.worker.limits import Limits
from ding_lite.worker.ranking import Ranking

OtherEnvs = Literal["evaluation", "layout"] | None
"""The envs that a process opens beside any training envs. "layout" is one training env, to learn its shapes from."""


@dataclass(frozen=True)
class TaskConfig:
    """The parts of a config that a task is made from."""

    env: Mapping[str, Any]
    evaluation: EvaluationConfig
    policy: PolicyConfig
    env_setting: EnvSetting | None = None
    adapt_env: AdaptEnv | None = None  # for a `BaseEnv` that was written for DI-engine
    limits: Limits = field(default_factory=dict)  # the config's `constraints`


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
    other_envs: OtherEnvs = "evaluation"
    weights_spec: Spec | None = None  # of any weights to be loaded, whose observations must be read as in training
    is_warm_start: bool = False  # a new run starts from those weights, and so may gain or lose a mask
    is_a_trial: bool = False  # one of a study's runs
    dynamic_seed: bool = True
    video_folder: str | None = None
    last_evaluation: Line = field(default_factory=dict)  # of the run that is resumed


class RolloutFormat(NamedTuple):
    """What a collector in another process may send."""

    example: Rollout  # one row
    limits: Mapping[str, tuple[Any, Any]]  # the half-open range of each column that holds indices


class OpenTask(ABC):
    """A task whose envs or data are open in this process. It makes the workers for a policy of its `spec`."""

    spec: Spec | None = None  # None if only the policy knows it, as a language model does
    eval_seeds: Sequence[int] = ()  # one for each episode of an evaluation; none for a fixed set of rows
    most_scores: int  # in one evaluation
    wrappers: Sequence[str] = ()  # those that change what the policy sees or does, innermost first
    seats = 1  # of each env; each seat has an `env_id` of its own in rollouts

    def announce(self, policy: BasePolicy, run_dir: Path) -> None:  # noqa: B027
        """Before training: tell the user what to expect, and refuse what would fail at the end."""

    @abstractmethod
    def batch_source(self, policy: Any) -> BatchSource: ...

    @abstractmethod
    def evaluator(self, policy: Any) -> Evaluating: ...

    def collector(self, policy: Any) -> Collecting:
        """Only asked of a task whose policies collect."""
        raise NotImplementedError

    def rollout_format(self, policy: Any) -> RolloutFormat:
        """Only asked of a task whose policies collect."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """The checked `env` and `evaluation` sections. Nothing is opened until `open`, which each process calls."""

    policy_defaults: ClassVar[Mapping[str, Any]] = {}  # by dotted path, for the algorithms that have those options
    opponent_options: ClassVar[Sequence[str]] = ()  # the options that name whom the policy is scored against
    trained_class: ClassVar[type[TrainedPolicy]] = TrainedPolicy
    result_files: ClassVar[Sequence[str]] = ()  # that `after_run` writes, and that further training outdates
    why_unplayable: ClassVar[str | None] = None  # if it has nothing in which to evaluate or record a saved policy
    default_updates: ClassVar[int] = 20_000  # of an offline run with no limit
    log_gap: ClassVar[int] = 1000  # the fewest steps between two lines of metrics

    name: str
    section: Mapping[str, Any]  # `env`, with its defaults filled in
    ranking: Ranking  # which of two evaluations is the better
    stop_value: float | None
    env_num: int  # the most collectors that can share the training
    lends_envs: bool = False  # evaluation plays in the training envs
    built_in_env: str | None = None  # the env's name, if it is one of ours
    hooks: EnvHooks = field(default_factory=EnvHooks)
    limits: Limits = field(default_factory=dict)  # only a task that can keep them sets this

    @classmethod
    @abstractmethod
    def from_config(cls, config: TaskConfig) -> Self: ...

    @classmethod
    @abstractmethod
    def key_naming_code(cls, section: Mapping[str, Any], was_built_in: bool) -> str | None:
        """The first key of a stored `env` section that needs code of the user's. Nothing that it names is imported."""

    @abstractmethod
    def identity(self) -> EnvIdentity:
        """What a checkpoint needs, beside `section`, to tell whether a later config means the same task."""

    @abstractmethod
    def shipped(self, workers: int) -> Self:
        """A copy for another process, which has neither this one's registries nor its files."""

    @abstractmethod
    def open(self, request: OpenRequest, stack: ExitStack) -> OpenTask:
        """`stack` closes what is opened."""

    @abstractmethod
    def after_run(
        self, config: Mapping[str, Any], load_policy: Callable[[], Any], run_dir: Path
    ) -> Sequence[ReportSection]:
        """Called once the run has chosen its policy. The sections follow the verdict in the report."""

    def evaluation_sections(self, evaluation: Line, lines: Sequence[Line] = ()) -> list[ReportSection]:
        """Tables of an evaluation's metrics that only this task has, and charts of them over the run's `lines`."""
        return []
