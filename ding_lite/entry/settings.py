"""The options at a config's top level."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ding_lite.config.schema import Count, Natural, Positive, Processes, Schema
from ding_lite.envs.contract.step_measures import RESERVED_KEYS
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.worker.baselines import EvaluationConfig


class TuneConfig(Schema):
    space: dict[str, Any] = {}
    """Laid over the algorithm's own [space](tuning.md#the-space): choices or a range, by each option's whole path."""
    agent_keys: list[str] = []
    """Searched keys under `env`, such as `"env.window"`, that change how the agent sees or acts but not the task or its
    rewards. Evaluation gets each trial's value of these, and the config's own value of
    [any other](tuning.md#keys-under-env)."""
    trials: Annotated[int, Field(ge=2)] | None = None
    """Trials in a study, the config as given among them. By default 30, or as many as `seconds` allows."""
    seconds: Positive | None = None
    """The time for the whole study, with the retraining at its end."""
    seeds: Annotated[int, Field(ge=2, le=1000)] = 5
    """Fresh seeds on which the original and the best three trials are retrained."""
    workers: Processes | None = None
    """Trials at a time. By default one for each core, or a single one on a GPU or with `evaluator_env_num=0`."""


class RunConfig(Schema):
    exp_name: str = Field("runs/default", min_length=1)
    """The run's folder. If it exists, a sibling with a time suffix is used."""
    seed: Natural = 0
    """The seed, unless an argument or `-s` gives one."""
    max_env_step: Count | None = None
    """Stop after this many env steps. With no limit and no `env.stop_value`, 100,000."""
    max_train_iter: Count | None = None
    """Stop after this many gradient steps."""
    max_seconds: Positive | None = None
    """Stop training after this many seconds. A resumed run gets as many again."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """What is printed. `--quiet` means `warning`."""
    defaults: Literal["ding_lite", "di-engine"] = "ding_lite"
    """Whose default values fill the keys that are left out. A `create_config` implies `di-engine`."""
    trackers: list[Any] = []
    """Where metrics go as well: `"mlflow"`, `"wandb"`, or dicts with one of those as `type`, and its arguments."""
    constraints: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    """[Limits](limits.md), such as `dict(wear=8.0)`: an episode's sum of `info["wear"]` is at most 8, on average."""
    evaluation: EvaluationConfig = EvaluationConfig()
    tune: TuneConfig = TuneConfig()
    parallel: ParallelConfig = ParallelConfig()
    env: dict[str, Any]
    policy: dict[str, Any]

    @field_validator("trackers", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if isinstance(value, str):  # a shell takes the quotes out of ["mlflow", "wandb"]
            return [name.strip() for name in value.strip("[] ").split(",") if name.strip()]
        if isinstance(value, Mapping):
            return [value]
        return [] if value is None else value

    @field_validator("constraints")
    @classmethod
    def _name_costs(cls, limits: dict[str, float]) -> dict[str, float]:
        for name in limits.keys() & RESERVED_KEYS:
            raise ValueError(f"info[{name!r}] has a meaning of its own, so give that cost under another key")
        return dict(sorted(limits.items()))  # the order of a buffer's columns must not depend on the config's

    @field_validator("log_level", mode="before")
    @classmethod
    def _in_lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("exp_name", mode="before")
    @classmethod
    def _a_path_is_text(cls, value: Any) -> Any:
        return fspath(value) if isinstance(value, PathLike) else value
