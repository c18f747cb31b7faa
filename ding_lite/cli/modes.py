"""What each mode of the command line does. Each imports only what it needs."""

import cProfile
import sys
import textwrap
from argparse import Namespace
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ding_lite.cli.ready_made import ready_made
from ding_lite.config.nesting import flattened, merged, with_assignment
from ding_lite.config.reading import load_config, python_file_of
from ding_lite.config.schema import validate
from ding_lite.config.shipped import shipped_configs
from ding_lite.experiment.console import Console
from ding_lite.experiment.run_folder import new_folder
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import captured
from ding_lite.utils.printing import shell_command, show
from ding_lite.utils.registry import ENV_REGISTRY, POLICY_REGISTRY


def run(args: Namespace) -> None:
    """DI-engine's modes `serial_onpolicy` and `serial_offline` are `serial`, which reads that from the policy."""
    modes = {mode.__name__: mode for mode in (tune, eval, play, collect, check_env, export, compare)}
    mode = (modes | {"list": list_all}).get(args.mode, train)
    if not args.profile:
        return mode(args)
    folder, profile = new_folder(args.profile), cProfile.Profile()
    try:
        profile.runcall(mode, args)
    finally:
        profile.dump_stats(folder / "profile.pstats")
        show(f"Profile: {shell_command(['python', '-m', 'pstats', str(folder / 'profile.pstats')])}")


def train(args: Namespace) -> None:
    from ding_lite.run.experiment import compile_experiment
    from ding_lite.run.many import train_many
    from ding_lite.run.resuming import folder_to_resume
    from ding_lite.run.training import Training

    config = _config_with_flags(args) | ({} if args.seconds is None else {"max_seconds": args.seconds})
    experiment, *others = (compile_experiment(config, seed=seed) for seed in dict.fromkeys(args.seed or [None]))
    in_parallel = args.mode == "parallel"
    if not others:
        Training(experiment, args.resume, partial(_command_that_resumes, args), in_parallel).run()
        return
    parent = (
        folder_to_resume(args.resume, experiment.run.exp_name) if args.resume else new_folder(experiment.run.exp_name)
    )
    seeds, command = {f"seed{seed}": dict(seed=seed) for seed in args.seed}, _command_that_resumes(args, parent)
    train_many(config, seeds, parent, lambda one, resume: Training(one, resume, lambda _: command, in_parallel).run())
    _compare([parent], parent / "compare.html", args.quiet)


def tune(args: Namespace) -> None:
    from ding_lite.run.experiment import compile_experiment
    from ding_lite.tuning.study import Study

    if len(args.seed or ()) > 1:
        raise ConfigError("A study takes one seed. tune.seeds says on how many others its finalists are retrained.")
    limits = {key: value for key, value in dict(trials=args.trials, seconds=args.seconds).items() if value is not None}
    config = merged(_config_with_flags(args), {"tune": limits})
    experiment, source = (
        compile_experiment(config, seed=(args.seed or [None])[0]),
        args.config and python_file_of(args.config),
    )
    tuning = Study(experiment, args.resume, partial(_command_that_resumes, args), source).run()
    if args.quiet:
        show(tuning.result["verdict"])


def eval(args: Namespace) -> None:
    from ding_lite.entry import evaluation

    if args.config and not args.load_path:  # a DI-engine config may name the checkpoint
        config = _config(args)
    else:
        with captured(lambda *_: None):  # `eval` finds it again, and says what there is to say
            path = _checkpoint(args)
        config = _config_or_the_checkpoints(args, path)
    held_out = flattened({"env": (config.get("evaluation") or {}).get("env") or {}})
    for key in (key for key in (each.partition("=")[0].strip() for each in args.set or ()) if key in held_out):
        raise ConfigError(f"--set {key} would change nothing, since evaluation.{key} lies over it. Set that one.")
    for seed in args.seed or [None]:
        with Console("info").saying_each_notice_once():
            score = evaluation.eval(config, seed, load_path=args.load_path, replay_path=args.replay_path)
        if args.quiet:
            show(repr(score))


def play(args: Namespace) -> None:
    from ding_lite.cli import playing

    if len(args.seed or ()) > 1:
        raise ConfigError("The mode play takes at most one seed.")
    path = _announced_checkpoint(args)
    playing.play(_config_or_the_checkpoints(args, path), path, (args.seed or [None])[0])


def collect(args: Namespace) -> None:
    from ding_lite.entry.recording import collect_demo_data

    if not (args.output and args.env_step) or len(args.seed or ()) > 1:
        raise ConfigError("The mode collect needs -o FILE.npz and --env-step N, and takes at most one seed.")
    path = _announced_checkpoint(args)
    config = _config_or_the_checkpoints(args, path)
    collect_demo_data(config, (args.seed or [0])[0], args.env_step, args.output, state_dict_path=path)


def check_env(args: Namespace) -> None:
    from ding_lite.compat.translating import translate
    from ding_lite.envs.manager import checking
    from ding_lite.run.env_section import EnvSection
    from ding_lite.run.held_out import held_out_section
    from ding_lite.worker.baselines import EvaluationConfig

    config, steps = _config(args), args.env_step or 1000
    console, section = Console("warning" if args.quiet else "info"), config.get("env", {})
    with console.saying_each_notice_once():
        theirs = config.get("defaults") == "di-engine"
        section = translate(section, None, theirs).env if isinstance(section, dict) else section
        setup = EnvSection.from_section(section, None, theirs)
        checking.check_env(setup.factories("collector")[0], steps)
        if keys := validate(EvaluationConfig, config.get("evaluation", {}), "evaluation", "the config").env:
            console.say(f"{setup.name} passed as it trains. Now with evaluation.env.")
            checking.check_env(held_out_section(setup, section, keys).factories("evaluator")[0], steps)
    console.say(f"{setup.name} kept the env contract through {steps:,} random steps.")


def export(args: Namespace) -> None:
    from ding_lite.entry.policies import load_policy

    policy = load_policy(path := _announced_checkpoint(args))
    output = Path(args.output or path.with_name(path.name.removesuffix(".pth.tar") + policy._export_suffix))
    described = policy.export(_writable(output, policy._export_suffix), overwrite=args.overwrite)
    show(f"Wrote {output}. {policy._export_check}{described}")


def compare(args: Namespace) -> None:
    if not args.runs:
        raise ConfigError("The mode compare needs run folders, as in: -m compare runs/a runs/b")
    output = _writable(Path(args.output or "compare.html"), ".html")
    if output.is_file() and not args.overwrite and b"<title>Comparison</title>" not in output.read_bytes():
        raise ConfigError(f"{output} exists already, and is no comparison. Give another name, or add --overwrite.")
    _compare([Path(run) for run in args.runs], output, quiet=False)


def list_all(args: Namespace) -> None:
    lists = {
        "policy": ("Policies (-p, policy.type)", POLICY_REGISTRY.query()),
        "env": ("Envs (-e, env.type), beside any Gymnasium id", ENV_REGISTRY.query()),
        "config": ("Configs (-c)", shipped_configs()),
    }
    for title, names in [lists[args.query_registry]] if args.query_registry else lists.values():
        lines = textwrap.wrap("  ".join(names), 100, break_on_hyphens=False)
        show("\n  ".join([f"{title}:", *lines]))


def _compare(folders: list[Path], output: Path, quiet: bool) -> None:
    from ding_lite.experiment import comparison

    with Console("info").saying_each_notice_once():
        tables = "\n\n".join(section.as_text() for section in comparison.compare(folders, output))
    Console("warning" if quiet else "info").say(f"\n{tables}\nComparison: {output}")


def _announced_checkpoint(args: Namespace) -> Path:
    with Console("info").saying_each_notice_once():
        return _checkpoint(args)


def _checkpoint(args: Namespace) -> Path:
    from ding_lite.experiment.checkpoint import checkpoint_path

    if not args.load_path:
        raise ConfigError(f"The mode {args.mode} needs --load-path, with a checkpoint or a run folder.")
    return checkpoint_path(args.load_path)


def _writable(output: Path, suffix: str) -> Path:
    """The suffix keeps a slip of the hand from overwriting a checkpoint or a config."""
    if suffix and (output.suffix != suffix or not output.parent.is_dir()):
        raise ConfigError(f"--output is {output}, but it must be a {suffix} file in a folder that exists.")
    return output


def _config(args: Namespace, otherwise: dict[str, Any] | None = None) -> dict[str, Any]:
    if args.config and (args.env or args.policy):
        raise ConfigError("Give either -c, or -e with -p. To change a config's env or policy, use --set.")
    if args.config:
        config = load_config(args.config)
    elif args.env and (args.policy or args.mode == "check_env"):
        config, source = ready_made(args.env, args.policy, args.set or (), partial(_earlier_env, args))
        if source and not args.quiet:
            show(source)
    elif otherwise is not None:
        config = otherwise
    else:
        raise ConfigError("Give a config with -c FILE, or an env and an algorithm, as in: -e CartPole-v1 -p ppo")
    for assignment in args.set or ():
        config = with_assignment(config, assignment)
    return config | ({"log_level": "warning"} if args.quiet else {})


def _config_with_flags(args: Namespace) -> dict[str, Any]:
    config, flags = (
        _config(args),
        dict(max_env_step=args.env_step, max_train_iter=args.train_iter, exp_name=args.exp_name),
    )
    if args.load_path:
        config = merged(
            config, dict(policy=dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run=args.load_path)))))
        )
    return config | {key: value for key, value in flags.items() if value is not None}


def _config_or_the_checkpoints(args: Namespace, path: Path) -> dict[str, Any]:
    from ding_lite.experiment.checkpoint import read_checkpoint
    from ding_lite.run.stored_config import config_in

    saved = None if args.config or args.env else config_in(read_checkpoint(path), path) | {"log_level": "info"}
    return _config(args, saved)


def _earlier_env(args: Namespace, exp_name: str) -> Any:
    """The `env` section of the run that is resumed or loaded, if that can be read."""
    from ding_lite.experiment.checkpoint import checkpoint_path, read_checkpoint
    from ding_lite.run.resuming import folder_to_resume

    for assignment in args.set or ():
        exp_name = with_assignment({}, assignment).get("exp_name", exp_name)
    with suppress(ConfigError, StopIteration), captured(lambda *_: None):  # whoever opens it next says what is wrong
        if args.resume:
            folder = folder_to_resume(args.resume, args.exp_name or exp_name)
            return read_checkpoint(next(chain(*map(folder.glob, ["ckpt/ckpt_last.*", "seed*/ckpt/ckpt_last.*"]))))[
                "config"
            ]["env"]
        if args.load_path:
            return read_checkpoint(checkpoint_path(args.load_path))["config"]["env"]
    return None


def _command_that_resumes(args: Namespace, run_dir: Path) -> str:
    words = [sys.executable, "-m", "ding_lite.entry"]
    single = {"-c": args.config, "-e": args.env, "-p": args.policy, "--env-step": args.env_step}
    pairs = [
        ("-m", None if args.mode == "serial" else args.mode),
        *single.items(),
        ("--train-iter", args.train_iter),
        ("--seconds", args.seconds),
        ("--trials", args.trials),
    ]
    pairs += [
        ("--load-path", args.load_path if len(set(args.seed or ())) > 1 or args.mode == "tune" else None)
    ]  # for runs yet to start
    pairs += [("-s", seed) for seed in args.seed or ()] + [("--set", assignment) for assignment in args.set or ()]
    words += [str(word) for pair in pairs if pair[1] is not None for word in pair]
    return shell_command([*words, "--resume", str(run_dir)])
