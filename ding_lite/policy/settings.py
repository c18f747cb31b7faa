"""The options under `policy` that algorithms share. Each algorithm's own schema is at the top of its file."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ding_lite.config.nesting import value_in
from ding_lite.config.schema import BatchSize, Count, Fraction, Natural, NonNegative, Positive, Schema, Steps
from ding_lite.data.dataset import TableOptions
from ding_lite.model.settings import ModelConfig
from ding_lite.policy.data_plan import (
    Collection,
    DataPlan,
    Dataset,
    Demonstrations,
    Prioritised,
    Relabelling,
    Replay,
    Rollouts,
    Source,
)
from ding_lite.policy.lr_scheduler import LrSchedulerConfig
from ding_lite.utils.errors import brief

HANDOVER_LOG_SIGMA = -1.2  # of controls whose bounds are -1 and 1


def _path_or_table(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and value:
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(each, str | os.PathLike) for each in value):
        return list(map(os.fspath, value))
    import pandas

    if isinstance(value, pandas.DataFrame):
        return value
    raise ValueError(f"it must be a path or a pandas DataFrame, or a list of paths, not {brief(value)}")


DataSource = Annotated[Any, AfterValidator(_path_or_table)]


class HookConfig(Schema):
    load_ckpt_before_run: str = ""
    """A checkpoint whose policy a new run starts from. `--load-path` sets it."""
    handover_steps: Count | None = None
    """If that policy is [another algorithm's](offline.md#from-one-algorithm-to-another): the env steps spent on
    learning to act like it. By default a fifth of the run, and at most 10,000."""
    save_ckpt_after_seconds: Positive = 60.0
    """The time between writes of `ckpt_last.pth.tar`."""
    save_ckpt_after_iter: Count | None = None
    """Also keep `iteration_<n>.pth.tar` about this often."""

    @field_validator("load_ckpt_before_run", mode="before")
    @classmethod
    def _a_path_is_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class LearnerConfig(Schema):
    hook: HookConfig = HookConfig()


class LearnConfig(Schema):
    search_space = dict(lr_scheduler=[None, dict(type="linear")])
    batch_size: BatchSize = 64
    """Samples in one gradient step. A sample is a transition, or for `r2d2`, `impala` and `qmix` a sequence."""
    lr_scheduler: LrSchedulerConfig | None = None
    """Decays every learning rate; `dict(type="linear")` is enough."""
    grad_clip_value: Positive | None = 10.0
    """The largest norm of a gradient."""
    weight_decay: NonNegative = 0.0
    """AdamW's: each step shrinks the weights by this times the learning rate. Biases and norms' gains are spared."""
    ignore_done: bool = False
    """Treat every ending as a time limit."""
    resume_training: bool = False
    """Continue the newest run in `exp_name`, as `--resume` does, or start one if there is none."""
    learner: LearnerConfig = LearnerConfig()


class CollectConfig(Schema):
    n_sample: Count = 64
    """Samples in one collection, over all envs. It is rounded up to whole steps of the envs."""


class EvaluatorConfig(Schema):
    eval_freq: Count | None = None
    """Gradient steps between evaluations. By default: every tenth of the run or 5,000 env steps, whichever is
    less, and later each time the run has grown by 5%. Long evaluations [come less often](runs.md#evaluation)."""
    max_episode_steps: Count | None = None
    """Where an evaluation episode is cut off: by default after 10,000 steps, or the env's own limit if longer."""


class EvalConfig(Schema):
    evaluator: EvaluatorConfig = EvaluatorConfig()


class TeamOption(Schema):
    multi_agent: bool = False
    """Train a team whose agents each act on their own observation. A sample is then one step of the whole team."""


class CuriosityConfig(Schema):
    type: Literal["noveld", "rnd"] = "noveld"
    """`rnd` pays for an observation's novelty, and `noveld` for a rise in it. Each pays once in an episode for each
    observation."""
    weight: Positive = 1.0
    """Multiplies the bonus, which is otherwise [scaled to the env's rewards](algorithms.md#curiosity)."""
    learning_rate: Positive = 1e-3
    """Adam's step size for the network whose error is the novelty."""
    decay: bool = True
    """Let the bonus fall to 0 over a run that has a limit, so that the last weights serve the env's reward."""


class CuriosityOption(Schema):
    curiosity: CuriosityConfig | None = None
    """An [exploration bonus](algorithms.md#curiosity), for rewards that are hard to find; `dict()` turns it on."""


class PlugInOptions(Schema):
    """One section that a plug-in adds under `policy`. It is mixed into the algorithm's schema, in front of it."""

    only_for: ClassVar[str]
    """The end of the error "policy.<section> is for ...", which refuses the section in a run of another task."""

    @classmethod
    def without_user_code(cls, section: Mapping[str, Any]) -> dict[str, Any]:
        """The section in the form that a checkpoint stores: without any option that names a user's function."""
        return dict(section)


class PolicyConfig(Schema):
    offline: ClassVar[bool] = False
    needs_env_data: ClassVar[bool] = False  # so that it works only in envs that have `training_data`
    task: ClassVar[str] = "env"  # its name in TASK_REGISTRY
    pools_rewards: ClassVar[bool] = False  # a team learns from the sum, where each agent has its own
    type: str
    """The algorithm."""
    import_names: list[str] = []
    """Modules to import first, for a policy that one of them registers."""
    device: str | None = None
    """Where the networks run: `"cpu"`, `"cuda"`, one GPU such as `"cuda:1"`, Apple's `"mps"`, or `"auto"` for CUDA if
    there is such a GPU. It overrides `cuda`. See [GPUs](speed.md#gpus)."""
    cuda: bool = False
    """Use a GPU if there is one, and say so if there is none."""
    num_threads: Annotated[int, Field(ge=1, le=256)] | None = None
    """Threads for the networks. By default 1, which is fastest for small ones. Images and wide critics get up to 4, or
    `OMP_NUM_THREADS`, while other programs leave that many cores free."""
    compile: bool | None = None
    """Compile updates and acting, which is several times as fast. By default only code that is
    known to do the same on each call. `True` promises that of your own code too."""
    obs_norm: bool = True
    """Standardise observations by their running mean and deviation. Images and Discrete values are exempt."""
    reward_norm: bool = False
    """Learn from rewards divided by the running size of the discounted return. Scores stay in the env's units."""
    model: ModelConfig = ModelConfig()
    learn: LearnConfig = LearnConfig()
    collect: CollectConfig = CollectConfig()
    eval: EvalConfig = EvalConfig()

    @field_validator("device", mode="before")
    @classmethod
    def _names_a_device(cls, device: Any) -> Any:
        """Check the option `device`, and return it as a string. A `torch.device` becomes its name."""
        if device is not None and not re.fullmatch(r"cpu|auto|mps|cuda(:\d{1,3})?", str(device)):
            raise ValueError("must be 'cpu', 'cuda', a numbered GPU such as 'cuda:1', 'mps' or 'auto'")
        return None if device is None else str(device)

    @model_validator(mode="after")
    def _batches_have_statistics(self) -> Self:
        if isinstance(self.model, ModelConfig) and self.model.norm_type == "BN" and self.learn.batch_size < 4:
            raise ValueError("model.norm_type='BN' needs a learn.batch_size of at least 4")
        return self

    @property
    def gamma(self) -> float:
        """The discount factor, which DI-engine's configs keep in a different section for each family."""
        return float((dict(self.collect) | dict(self.learn) | dict(self)).get("discount_factor", 0.99))

    @property
    def may_use_gpu(self) -> bool:
        return self.cuda if self.device is None else self.device != "cpu"

    @property
    def is_team(self) -> bool:
        return isinstance(self, TeamOption) and self.multi_agent

    @property
    def option_for_drawn_actions(self) -> str | None:
        """The setting that makes a trained policy sample its actions, as text for messages; None if it is greedy."""
        return None

    def defaults_for(self, env_steps: int) -> dict[str, Any]:
        """Defaults that replace the schema's for a run of `env_steps` steps, by dotted path.

        They must leave the network alone, so that weights carry over between runs.
        """
        return {}

    def defaults_after_a_handover(self) -> dict[str, Any]:
        """Defaults, by dotted path, that explore less, for a run that starts from another algorithm's policy."""
        now = self.model_dump()
        epsilon = max(0.1, value_in(now, "other.eps.end") or 0)
        wanted = {"other.eps.start": epsilon, "model.init_log_sigma": HANDOVER_LOG_SIGMA, "random_collect_size": 0}
        return {key: value for key, value in wanted.items() if value_in(now, key) is not None}

    def data_plan(self) -> DataPlan:
        return self._plan(Rollouts(), Collection(self.collect.n_sample))

    def _plan(self, source: Source, collection: Collection | None, nstep: int = 1) -> DataPlan:
        return DataPlan(source, collection, self.learn.batch_size, self.gamma, nstep, self.learn.ignore_done)


class OffPolicyLearnConfig(LearnConfig):
    update_per_collect: Count = 1
    """Gradient steps for each `n_sample` samples."""


class TableConfig(Schema):
    columns: dict[str, Any] = {}
    """For a table: which columns hold `obs`, `action`, `reward`, `terminated`, `episode` and so on."""
    encoding: str | None = None
    """For a table: the file's text encoding, such as `"cp1252"`, where it is detected wrongly."""
    decimal: Literal[".", ","] | None = None
    """For a table: the decimal mark, where the cells leave it in doubt."""
    sheet: str | int | None = None
    """For a workbook with several tables: the sheet, by name or by number from 0."""

    @property
    def table_options(self) -> TableOptions:
        return TableOptions(self.encoding, self.decimal, self.sheet)


class OffPolicyCollectConfig(TableConfig, CollectConfig):
    demo_path: DataSource | None = None
    """[Demonstrations](offline.md#demonstrations) to mix into every batch, in any form that `data_path` takes."""
    demo_ratio: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The demonstrations' share of a batch; by default half."""

    @model_validator(mode="after")
    def _has_the_demonstrations(self) -> Self:
        for name in "demo_ratio", *TableConfig.model_fields:
            if self.demo_path is None and getattr(self, name) not in (None, {}):
                raise ValueError(f"{name} is for demonstrations, but demo_path gives none")
        return self

    def demonstrations(self, batch_size: int) -> Demonstrations | None:
        if self.demo_path is None:
            return None
        dataset = Dataset(
            self.demo_path, self.columns, option="policy.collect.demo_path", table_options=self.table_options
        )
        return Demonstrations(dataset, round((self.demo_ratio or 0.5) * batch_size))


class ReplayConfig(Schema):
    type: Literal["advanced", "naive", "deque"] = "advanced"
    """DI-engine's names, all for the same buffer here; `policy.priority` turns on priorities."""
    replay_buffer_size: Count = 100_000
    """Samples kept. Each episode's last observation takes the room of one transition."""
    max_use: Count | None = None
    """A transition is no longer drawn once it has been learnt from this often."""


class HerConfig(Schema):
    ratio: Fraction = 0.8
    """The share of each batch that is relabelled."""
    horizon: Steps = 100
    """How many steps ahead a new goal may lie."""


class PrioritisedReplayConfig(ReplayConfig):
    her: HerConfig | None = None
    """Hindsight relabelling for a goal env; `dict()` turns it on. It needs `nstep=1`, which is then the default."""
    alpha: NonNegative = 0.6
    """With priorities: the power of the error in a transition's chance of being drawn."""
    beta: Fraction = 0.4
    """With importance weights: their first exponent, which grows to 1."""
    anneal_step: Count = 100_000
    """The gradient steps over which `beta` grows."""


class OtherConfig(Schema):
    replay_buffer: PrioritisedReplayConfig = PrioritisedReplayConfig()


class OffPolicyConfig(PolicyConfig, CuriosityOption):
    random_collect_size: Natural = 1000
    """Env steps with uniformly random legal actions before learning starts."""
    nstep: Steps = 1
    """Rewards summed before the target bootstraps."""
    priority: bool = False
    """Draw transitions in proportion to their errors."""
    priority_IS_weight: bool = True
    """With `priority`: correct the bias of priorities with importance weights."""
    learn: OffPolicyLearnConfig = OffPolicyLearnConfig()
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig()
    other: OtherConfig = OtherConfig()

    @property
    def demonstrations(self) -> Demonstrations | None:
        """The demonstrations to mix into each batch, or None if there are none.

        It is None also for a user's subclass whose `collect` section has no `demo_path`.
        """
        collect = self.collect
        return collect.demonstrations(self.learn.batch_size) if isinstance(collect, OffPolicyCollectConfig) else None

    def data_plan(self) -> DataPlan:
        return self._replay_plan(1)

    def _replay_plan(self, sample_steps: int, sequences: bool = False, burn_in: int = 0) -> DataPlan:
        buffer, her = self.other.replay_buffer, self.other.replay_buffer.her
        priorities = Prioritised(buffer.alpha, buffer.beta if self.priority_IS_weight else None, buffer.anneal_step)
        replay = Replay(
            size=buffer.replay_buffer_size,
            updates=self.learn.update_per_collect,
            max_use=buffer.max_use,
            priorities=priorities if self.priority else None,
            hindsight=Relabelling(her.ratio, her.horizon) if her else None,
            sequences=sequences,
            burn_in=burn_in,
            demonstrations=self.demonstrations,
        )
        return self._plan(replay, Collection(self.collect.n_sample, sample_steps, self.random_collect_size), self.nstep)

    @model_validator(mode="before")
    @classmethod
    def _no_priorities_no_weights(cls, values: Any) -> Any:
        turned_off = isinstance(values, dict) and not values.get("priority", cls.model_fields["priority"].default)
        return {"priority_IS_weight": False} | values if turned_off else values

    @model_validator(mode="before")
    @classmethod
    def _hindsight_takes_single_steps(cls, values: Any) -> Any:
        has_hindsight = isinstance(values, dict) and value_in(values, "other.replay_buffer.her") not in (None, False)
        return {"nstep": 1} | values if has_hindsight else values

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.priority_IS_weight and not self.priority:
            raise ValueError("priority_IS_weight=True needs priority=True")
        if self.other.replay_buffer.her and self.is_team:
            raise ValueError("other.replay_buffer.her does not work for a team")
        if self.other.replay_buffer.her and self.nstep > 1:
            raise ValueError(f"other.replay_buffer.her relabels single steps, so nstep must be 1, not {self.nstep}")
        if self.demonstrations and self.is_team:
            raise ValueError("collect.demo_path does not work for a team, since recorded data is of a single agent")
        if self.demonstrations and not 0 < (rows := self.demonstrations.per_batch) < self.learn.batch_size:
            raise ValueError(
                f"collect.demo_ratio gives demonstrations {rows} of the {self.learn.batch_size} samples in a batch, "
                "but both they and the run's own steps need at least one"
            )
        return self


class DatasetConfig(TableConfig):
    data_path: DataSource
    """The recorded data: a `.npz` or HDF5 file; a table in CSV, xlsx, JSON or Parquet; several tables, as a list,
    a pattern or a folder; a DataFrame; or a Minari dataset's folder or id."""

    def dataset(self, epochs: int | None, needs_rewards: bool = True) -> Dataset:
        return Dataset(self.data_path, self.columns, epochs, needs_rewards, table_options=self.table_options)


class OfflineLearnConfig(LearnConfig):
    batch_size: BatchSize = 256
    train_epoch: Count | None = None
    """Stop after as many samples as this many passes over the data. With no limit, 20,000 gradient steps."""


class OfflineConfig(PolicyConfig):
    offline: ClassVar[bool] = True
    min_support: Fraction | None = None
    """[With no env](logs.md#keeping-to-what-the-logs-support): the policy takes no action that the logs take less
    often than this, relative to their usual action there. By default it follows the logs' size. 0 allows any."""
    learn: OfflineLearnConfig = OfflineLearnConfig()
    collect: DatasetConfig = Field({}, validate_default=True)  # type: ignore[assignment]

    def data_plan(self) -> DataPlan:
        return self._plan(self.collect.dataset(self.learn.train_epoch), None)
