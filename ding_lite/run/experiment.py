"""From the user's loose config to a checked one, once, before anything starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Annotated, Any, Literal

from easydict import EasyDict
from pydantic import Field, field_validator

from ding_lite.compat.imports import import_all, refuse_absent_policy
from ding_lite.compat.reward_model import with_reward_model_translated
from ding_lite.compat.translating import Translation, translate
from ding_lite.config.nesting import copied, flattened, merged, refuse_redacted, value_in, with_values
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.config.schema import Count, Natural, Positive, Processes, Schema, option_paths, validate
from ding_lite.model.custom import CustomModule, custom_module
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.run.env_section import EnvSetting
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.registry import ENV_REGISTRY, POLICY_REGISTRY, TASK_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators, shared_generators_preserved
from ding_lite.worker.baselines import EvaluationConfig
from ding_lite.worker.task import Task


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
        return [] if value is None else [value] if isinstance(value, Mapping) else value

    @field_validator("exp_name", "log_level", mode="before")
    @classmethod
    def _as_text(cls, value: Any, info: Any) -> Any:
        if info.field_name == "log_level":
            return value.lower() if isinstance(value, str) else value
        return fspath(value) if isinstance(value, PathLike) else value


@dataclass(frozen=True)
class Experiment:
    """A checked config. `given` is what the user wrote."""

    run: RunConfig
    task: Task
    given: dict[str, Any]
    translation: Translation

    @property
    def policy(self) -> PolicyConfig:
        return self.task.cfg

    def custom_or(self, given: CustomModule | None) -> CustomModule | None:
        """The user's own network: the one given, or else a new one of the class that `policy.model.type` names."""
        if given is not None or self.translation.make_model is None:
            return given
        with shared_generators_preserved():
            seed_shared_generators(derive_seed(self.run.seed, Stream.GLOBAL))
            try:
                return custom_module(self.translation.make_model())
            except TypeError as error:
                raise ConfigError(f"policy.model's keys do not fit the class that its type names: {error}.") from error

    def leaves_out(self, key: str) -> bool:
        """Whether the config says nothing of this dotted path under `policy`."""
        for given, value in flattened(self.translation.policy).items():
            switches_it_off = value in (None, False) if key.startswith(f"{given}.") else False
            if switches_it_off or f"{given}.".startswith(f"{key}."):
                return False
        return True

    def fill_in(self, defaults: Mapping[str, Any]) -> None:
        """Give these values to those of the policy's options that the config leaves out."""
        if values := {key: value for key, value in defaults.items() if self.leaves_out(key)}:
            self.task.cfg = policy_config(with_values(self.policy.model_dump(), values))

    def follow_the_budget(self) -> None:
        """Apply the algorithm's `defaults_for`, except where the schema of a user's subclass has its own default."""
        if self.run.max_env_step and self.run.defaults == "ding_lite":
            author = next(base for base in type(self.policy).__mro__ if "defaults_for" in vars(base))
            usual, now = author.model_construct().model_dump(), self.policy.model_dump()  # type: ignore[attr-defined]
            wanted = self.policy.defaults_for(self.run.max_env_step)
            self.fill_in({key: wanted[key] for key in wanted if value_in(now, key) == value_in(usual, key)})

    def resolved(self) -> dict[str, Any]:
        sections = {"env": self.task.section(), "policy": self.policy.model_dump()}
        return (
            dict(self.run)
            | {
                "evaluation": copied(dict(self.run.evaluation)),
                "tune": copied(dict(self.run.tune)),
                "parallel": self.run.parallel.model_dump(),
            }
            | sections
        )


def compile_config(
    cfg: ConfigSource,
    env_manager: Any = None,
    *,
    seed: int | None = None,
    create_cfg: Mapping[str, Any] | None = None,
    env: Any = None,
    auto: bool = True,
    save_cfg: bool = False,
    save_path: str = "",
    renew_dir: bool = False,
) -> EasyDict:
    """Check a config without running it, and return it with every default filled in.

    `env_manager` and `env` are classes. The last four arguments are DI-engine's, and idle: nothing is written.
    """
    classes = ({"type": env} if env else {}) | ({"manager": {"type": env_manager.kind}} if env_manager else {})
    config = load_config(cfg if create_cfg is None else (load_config(cfg), create_cfg))
    experiment = compile_experiment(merged(config, {"env": classes} if classes else {}), seed=seed)
    resolved = experiment.resolved()
    if experiment.translation.make_model:
        resolved["policy"]["model"] = experiment.given["policy"]["model"]
    return EasyDict(resolved)


def compile_experiment(source: ConfigSource, env_setting: EnvSetting | None = None, **overrides: Any) -> Experiment:
    """`overrides` are top-level keys, which win over the config's unless they are None."""
    given = merged(load_config(source), {key: value for key, value in overrides.items() if value is not None})
    refuse_redacted(given)
    given = with_reward_model_translated(given)
    run = validate(RunConfig, {"env": {}, "policy": {}} | given, "", "a config's top level")
    policy_class(run.policy)
    translation = translate(run.env, run.policy, theirs := run.defaults == "di-engine")
    policy = policy_config(translation.policy)
    is_game = policy.task == "env" and translation.env.get("type") == "game" and ENV_REGISTRY.is_built_in("game")
    kind = TASK_REGISTRY.get("game") if is_game and not env_setting else task_class(policy)
    task = kind.from_section(translation.env, policy, env_setting, theirs)
    task = task.with_evaluation(translation.env, run.evaluation)
    if policy.offline and run.max_env_step:
        raise ConfigError(f"{policy.type} takes no env steps, so set max_train_iter (--train-iter), not max_env_step.")
    experiment = Experiment(run, task, given, translation)
    options = option_paths(type(policy)) if task.policy_defaults else ()
    experiment.fill_in({key: value for key, value in task.policy_defaults.items() if key in options})
    experiment.follow_the_budget()
    return experiment


def task_class(cfg: PolicyConfig) -> type[Task]:
    return TASK_REGISTRY.get(cfg.task)


def policy_class(section: Mapping[str, Any]) -> type[BasePolicy]:
    import_all(section.get("import_names"), "policy.import_names")
    name, known = section.get("type"), POLICY_REGISTRY.query()
    if name not in known:
        refuse_absent_policy(str(name))
        found = "is missing;" if name is None else f"is {brief(name)}, but"
        raise ConfigError(f"policy.type {found} it must be one of: {', '.join(known)}.{did_you_mean(str(name), known)}")
    return POLICY_REGISTRY.get(name)


def policy_config(section: Mapping[str, Any]) -> PolicyConfig:
    schema = POLICY_REGISTRY.get(section["type"]).Config
    if section.get("multi_agent"):
        _require_option(section["type"], "multi_agent", "train a team")
    if section.get("curiosity") not in (None, False):
        _require_option(section["type"], "curiosity", "add an exploration bonus")
    if value_in(section, "collect.demo_path") is not None:
        _require_option(section["type"], "collect.demo_path", "mix demonstrations into its batches")
    return validate(schema, section, "policy", section["type"])


def _require_option(algorithm: str, path: str, purpose: str) -> None:
    def has_it(name: str) -> bool:
        return path in option_paths(POLICY_REGISTRY.get(name).Config)

    if not has_it(algorithm):
        able = filter(has_it, POLICY_REGISTRY.query())
        raise ConfigError(f"{algorithm} cannot {purpose}. These algorithms can: {', '.join(able)}.")
