"""From the user's loose config to a checked one, once, before anything starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, Literal

from easydict import EasyDict
from pydantic import Field, field_validator

from ding_lite.compat.defaults import di_engine_defaults
from ding_lite.compat.policy_keys import translated
from ding_lite.config.nesting import merged
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.config.schema import Count, Natural, Schema, validate
from ding_lite.entry.env_setup import EnvSetting, EnvSetup, import_all
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY


class RunConfig(Schema):
    exp_name: str = Field("runs/default", min_length=1)
    """The run's folder. If it exists, a sibling with a time suffix is used."""
    seed: Natural = 0
    """The seed, unless an argument or `-s` gives one."""
    max_env_step: Count | None = None
    """Stop after this many env steps. With no limit and no `env.stop_value`, 100,000."""
    max_train_iter: Count | None = None
    """Stop after this many gradient steps."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """What is printed. `--quiet` means `warning`."""
    defaults: Literal["ding_lite", "di-engine"] = "ding_lite"
    """Whose default values fill the keys that are left out. A `create_config` implies `di-engine`."""
    parallel: ParallelConfig = ParallelConfig()
    env: dict[str, Any]
    policy: dict[str, Any]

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
    env: EnvSetup
    policy: Any
    given: dict[str, Any]

    @property
    def is_offline(self) -> bool:
        return bool(self.policy.offline)

    def resolved(self) -> dict[str, Any]:
        sections = {"env": self.env.section(), "policy": self.policy.model_dump()}
        return dict(self.run) | {"parallel": self.run.parallel.model_dump()} | sections

    def shipped(self, env_workers: int) -> "Experiment":
        """Only what a role in another process needs."""
        run = self.run.model_copy(update={"env": {}, "policy": {}})
        return Experiment(run, self.env.shipped(env_workers), self.policy, {})


def compile_config(cfg: ConfigSource) -> EasyDict:
    """Check a config without running it, and return it with every default filled in."""
    return EasyDict(compile_experiment(cfg).resolved())


def compile_experiment(source: ConfigSource, env_setting: EnvSetting | None = None, **overrides: Any) -> Experiment:
    """`overrides` are top-level keys, which win over the config's unless they are None."""
    given = merged(load_config(source), {key: value for key, value in overrides.items() if value is not None})
    run = validate(RunConfig, {"env": {}, "policy": {}} | given, "", "a config's top level")
    policy_type = run.policy.get("type")
    if not isinstance(policy_type, str):
        found = "is missing" if policy_type is None else f"is {brief(policy_type)}"
        raise ConfigError(f"policy.type {found}; it must be one of: {', '.join(POLICY_REGISTRY.query())}.")
    import_all(run.policy.get("import_names"), "policy.import_names")
    if policy_type not in POLICY_REGISTRY:
        hint = did_you_mean(policy_type, POLICY_REGISTRY.query())
        raise ConfigError(
            f"policy.type is {policy_type!r}, but it must be one of: {', '.join(POLICY_REGISTRY.query())}.{hint}"
        )
    theirs = run.defaults == "di-engine"
    section, idle = translated(run.policy, tolerant=theirs)
    if idle:
        notify(f"These keys of DI-engine's change nothing that is learnt, there or here: {', '.join(idle)}.")
    defaults = di_engine_defaults(policy_type, bool(section.get("multi_agent"))) if theirs else {}
    full = merged(defaults, dict(run) | {"policy": section})
    if own := POLICY_REGISTRY.get(policy_type).Setup:
        policy = policy_config(full["policy"])
        experiment = Experiment(run, own.from_section(full["env"], env_setting, policy), policy, given)
    else:
        experiment = Experiment(
            run, EnvSetup.from_section(full["env"], env_setting), policy_config(full["policy"]), given
        )
    if experiment.is_offline and run.max_env_step:
        raise ConfigError(f"{policy_type} takes no env steps, so set max_train_iter (--train-iter), not max_env_step.")
    return experiment


def policy_config(section: Mapping[str, Any]) -> Any:
    schema = POLICY_REGISTRY.get(section["type"]).Config
    if section.get("multi_agent") and "multi_agent" not in schema.model_fields:
        able = [
            name for name in POLICY_REGISTRY.query() if "multi_agent" in POLICY_REGISTRY.get(name).Config.model_fields
        ]
        raise ConfigError(f"{section['type']} cannot train a team. These algorithms can: {', '.join(able)}.")
    return validate(schema, section, "policy", section["type"])
