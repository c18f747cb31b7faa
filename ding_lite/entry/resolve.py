"""The first step of a run: from the user's loose config to a checked `Experiment`, which nothing changes afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from easydict import EasyDict

from ding_lite.compat.imports import import_all, refuse_absent_policy
from ding_lite.compat.reward_model import with_reward_model_translated
from ding_lite.compat.translating import Translation, translate
from ding_lite.config.comparing import leaves_out
from ding_lite.config.describing import refuse_redacted
from ding_lite.config.nesting import copied, value_in, with_values
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.config.schema import option_paths, validate
from ding_lite.entry.resume import check_continues, inherited_options, kept_env_options, kept_policy_options
from ding_lite.entry.settings import RunConfig
from ding_lite.envs.section import EnvSetting
from ding_lite.experiment.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.building import network_options, policy_config
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.settings import OfflineConfig, PolicyConfig
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.notices import inform
from ding_lite.utils.registry import ENV_REGISTRY, POLICY_REGISTRY, POLICY_SECTION_REGISTRY, TASK_REGISTRY
from ding_lite.worker.task import Task, TaskConfig

DEFAULT_ENV_STEPS = 100_000
_SPACES = {"observation_space", "action_space"}


@dataclass(frozen=True)
class Experiment:
    """A checked config, with every default decided."""

    run: RunConfig
    policy: PolicyConfig
    task: Task
    given: dict[str, Any]  # the config as the user wrote it
    translation: Translation  # its `env` and `policy` sections in our spelling
    resumes: Checkpoint | None = None  # the `ckpt_last` that it continues
    starts_from: Checkpoint | None = None  # for a new run, the weights of `--load-path`

    def resolved(self) -> dict[str, Any]:
        """The whole config, as a dict."""
        return dict(self.run) | {
            "evaluation": copied(dict(self.run.evaluation)),
            "tune": copied(dict(self.run.tune)),
            "parallel": self.run.parallel.model_dump(),
            "env": copied(self.task.section),
            "policy": self.policy.model_dump(),
        }


def resolve(
    config: ConfigSource,
    checkpoint: Checkpoint | None = None,
    env_setting: EnvSetting | None = None,
    *,
    is_for_training: bool = True,
) -> Experiment:
    """Check the config, and decide each option that it leaves out. `checkpoint` is that of a run to be resumed.

    A left-out option under `policy` has the first of these that speaks of it: the checkpoint's value, that of the
    network that it starts from, the default for starting from another algorithm, the default for the run's length,
    the task's default, and its schema's.
    A config that is only to be checked or played in needs no end, and no weights to start from.
    """
    given = load_config(config)
    refuse_redacted(given)
    given = with_reward_model_translated(given)
    run = top_level(given)
    if checkpoint:
        run = run.model_copy(update=inherited_options(checkpoint, run))
    algorithm = policy_class(run.policy)
    translation = translate(run.env, run.policy, run.defaults == "di-engine")
    section = translation.policy
    task_class = task_class_for(algorithm, translation.env, env_setting)
    draft = _draft_policy(section, task_class)
    if draft.offline and run.max_env_step:
        raise ConfigError(f"{draft.type} takes no env steps, so set max_train_iter (--train-iter), not max_env_step.")
    kept = kept_policy_options(checkpoint, draft) if checkpoint else {}
    task_config = TaskConfig(
        translation.env,
        run.evaluation,
        _filled(draft, section, kept),
        env_setting,
        translation.adapt_env,
        run.constraints,
    )
    task = task_class.from_config(task_config)
    if checkpoint and (kept_in_env := kept_env_options(checkpoint.config["env"], translation.env, task)):
        task = task_class.from_config(replace(task_config, env={**translation.env, **kept_in_env}))

    starts_from = None
    if is_for_training:
        run = _with_a_limit(run, draft, task)
        path = draft.learn.learner.hook.load_ckpt_before_run
        starts_from = read_checkpoint(checkpoint_path(path)) if path and not checkpoint else None
    defaults = _run_length_defaults(draft, run)
    if starts_from and starts_from.algorithm != draft.type:
        defaults |= draft.defaults_after_a_handover()
    if starts_from:
        defaults |= network_options(starts_from, draft)
    as_a_new_run = _filled(draft, section, defaults)
    policy = _filled(as_a_new_run, section, kept)

    if run.constraints and (obstacle := _obstacle_to_constraints(run, policy, task)):
        raise ConfigError(f"constraints does not work with {obstacle}.")
    experiment = Experiment(run, policy, task, given, translation, checkpoint, starts_from)
    if checkpoint:
        check_continues(checkpoint, experiment.resolved(), task, as_a_new_run)
    if is_for_training:
        _check_schedule_ends(run, policy)
    return experiment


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
    config = load_config(cfg if create_cfg is None else (load_config(cfg), create_cfg))
    overrides = {"seed": seed, "env.type": env, "env.manager.type": env_manager.kind if env_manager else None}
    config = with_values(config, {key: value for key, value in overrides.items() if value is not None})
    experiment = resolve(config, is_for_training=False)
    resolved = experiment.resolved()
    if experiment.translation.make_model:
        resolved["policy"]["model"] = experiment.given["policy"]["model"]
    return EasyDict(resolved)


def top_level(config: Mapping[str, Any]) -> RunConfig:
    """The top level alone, checked. DI-engine's `reward_model` section is left to `resolve`."""
    options = {key: value for key, value in config.items() if key != "reward_model"}
    return validate(RunConfig, {"env": {}, "policy": {}} | options, "", "a config's top level")


def policy_class(section: Mapping[str, Any]) -> type[BasePolicy]:
    """The algorithm that a `policy` section names, after importing the modules that it lists."""
    import_all(section.get("import_names"), "policy.import_names")
    name, known = section.get("type"), POLICY_REGISTRY.query()
    if name not in known:
        refuse_absent_policy(str(name))
        found = "is missing;" if name is None else f"is {brief(name)}, but"
        raise ConfigError(f"policy.type {found} it must be one of: {', '.join(known)}.{did_you_mean(str(name), known)}")
    return POLICY_REGISTRY.get(name)


def default_limit(run: RunConfig, policy: PolicyConfig, task: Task) -> dict[str, int]:
    """The top-level option that ends a run with no limit of its own. Empty if it has one."""
    if run.max_env_step or run.max_train_iter or run.max_seconds or policy.data_plan().epochs:
        return {}
    return {"max_train_iter": task.default_updates} if policy.offline else {"max_env_step": DEFAULT_ENV_STEPS}


def task_class_for(
    algorithm: type[BasePolicy], env: Mapping[str, Any], env_setting: EnvSetting | None = None
) -> type[Task]:
    """The class of the run's task: the algorithm's, unless a built-in env has its own, or there is no env."""
    name, env_type = algorithm.Config.task, env.get("type")
    if (
        name == "env"
        and env_setting is None
        and ENV_REGISTRY.is_built_in(env_type)
        and env_type in TASK_REGISTRY.query()
    ):
        name = str(env_type)
    if name == "env" and env_setting is None and env.keys() <= _SPACES and issubclass(algorithm.Config, OfflineConfig):
        name = "logs"
    return TASK_REGISTRY.get(name)


def _draft_policy(section: Mapping[str, Any], task_class: type[Task]) -> PolicyConfig:
    """The `policy` section with the task's defaults, and without those that depend on the run."""
    section, defaults = dict(section), task_class.policy_defaults
    for name in POLICY_SECTION_REGISTRY:
        is_set = section.get(name) is not None and section[name] is not False
        if is_set and name not in defaults:
            raise ConfigError(f"policy.{name} is for {POLICY_SECTION_REGISTRY.get(name).only_for}.")
        if not is_set:
            section.pop(name, None)
        if name in defaults:
            section.setdefault(name, {})
    draft = policy_config(section)
    options = set(option_paths(type(draft))) if defaults else set()
    return _filled(draft, section, {key: value for key, value in defaults.items() if key in options})


def _filled(policy: PolicyConfig, section: Mapping[str, Any], values: Mapping[str, Any]) -> PolicyConfig:
    """`policy`, with these values for the options that the user's `section` leaves out."""
    values = {key: value for key, value in values.items() if leaves_out(section, key)}
    return policy_config(with_values(policy.model_dump(), values)) if values else policy


def _with_a_limit(run: RunConfig, policy: PolicyConfig, task: Task) -> RunConfig:
    limit = default_limit(run, policy, task)
    if task.stop_value is not None or not limit:
        return run
    [(key, steps)] = limit.items()
    unit, flag = ("gradient steps", "--train-iter") if policy.offline else ("env steps", "--env-step")
    others = "" if task.why_unplayable else " or env.stop_value"
    inform(f"No limit is set, so this run stops at {steps:,} {unit}. Set {key} ({flag}){others} to change that.")
    return run.model_copy(update=limit)


def _run_length_defaults(policy: PolicyConfig, run: RunConfig) -> dict[str, Any]:
    """The algorithm's `defaults_for`, for the options that still have that algorithm's own default.

    So if a user's subclass of `DQNConfig` gives ε's `decay` another default, the run's length does not change it.
    """
    if not run.max_env_step or run.defaults != "ding_lite":
        return {}
    algorithms_schema: Any = next(base for base in type(policy).__mro__ if "defaults_for" in vars(base))
    usual, now = algorithms_schema.model_construct().model_dump(), policy.model_dump()
    wanted = policy.defaults_for(run.max_env_step)
    return {key: value for key, value in wanted.items() if value_in(now, key) == value_in(usual, key)}


def _obstacle_to_constraints(run: RunConfig, policy: PolicyConfig, task: Task) -> str | None:
    plan = policy.data_plan()
    if plan.collection is None:
        return f"{policy.type}, since its data has no costs. Use ppo or sac"
    if not task.limits or task.opponent_options:
        return "a game or a language model, which give no costs"
    if policy.is_team:
        return "a team"
    if plan.dataset:
        return "policy.collect.demo_path, since demonstrations have no costs"
    if isinstance(plan.source, Replay) and plan.source.hindsight:
        return "policy.other.replay_buffer.her, which replaces the rewards that the costs are taken off"
    if dict(policy).get("curiosity"):
        return "policy.curiosity, which rescales the rewards that the costs are taken off"
    if run.parallel.learners > 1:
        return "several parallel.learners, since only the first hears of the evaluations' costs"
    return None


def _check_schedule_ends(run: RunConfig, policy: PolicyConfig) -> None:
    schedule = policy.learn.lr_scheduler
    has_an_end = run.max_env_step or run.max_train_iter or run.max_seconds or policy.data_plan().epochs
    if schedule and schedule.needs_an_end and not has_an_end:
        key = "max_train_iter" if policy.offline else "max_env_step"
        raise ConfigError(f"policy.learn.lr_scheduler needs an end: set {key}, or its epoch_num, or the type 'auto'.")
