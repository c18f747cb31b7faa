"""What each mode of the command line does. Each imports only what it needs."""

import cProfile
import json
import sys
import textwrap
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from ding_lite.cli.ready_made import ready_made
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import flattened, merged, value_in, with_values
from ding_lite.config.paths import shipped_configs
from ding_lite.config.reading import load_config, python_file_of
from ding_lite.config.schema import validate
from ding_lite.experiment.console import Console
from ding_lite.experiment.run_folder import new_folder
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.files import write_json
from ding_lite.utils.notices import captured
from ding_lite.utils.printing import shell_command, show
from ding_lite.utils.registry import ENV_REGISTRY, POLICY_REGISTRY

_ONE_ENV = dict(evaluator_env_num=1, manager=dict(type="base"))


def run(args: Namespace) -> None:
    """Run the mode that the flags name. DI-engine's `serial_onpolicy` and `serial_offline` are both `serial`."""
    modes = dict(tune=tune, eval=eval, play=play, collect=collect, check_env=check_env, export=export, compare=compare)
    mode = (modes | dict(estimate=estimate, list=list_all)).get(args.mode, train)
    if not args.profile:
        return mode(args)
    folder, profile = new_folder(args.profile), cProfile.Profile()
    try:
        profile.runcall(mode, args)
    finally:
        profile.dump_stats(folder / "profile.pstats")
        show(f"Profile: {shell_command(['python', '-m', 'pstats', str(folder / 'profile.pstats')])}")


def train(args: Namespace) -> None:
    from ding_lite.entry.many import InThisProcess, Variant, run_many
    from ding_lite.entry.pipelines import run_pipeline, run_variant
    from ding_lite.entry.resolve import resolve
    from ding_lite.entry.resume import folder_to_resume, seeds_in
    from ding_lite.entry.stored_config import stored_run
    from ding_lite.entry.train import TrainOptions

    seeds, stored = list(dict.fromkeys(args.seed or ())), None
    options = TrainOptions(in_parallel=args.mode == "parallel")
    if isinstance(args.resume, str) and not (args.config or args.env or args.policy):
        with Console("info").saying_each_notice_once():
            stored, call = stored_run(args.resume, options, _assigned_keys(args))
        seeds = seeds or seeds_in(Path(stored["exp_name"]))
        in_parallel = options.in_parallel if args.mode_was_given else call.parallel
        options = TrainOptions(dynamic_seed=call.dynamic_seed, in_parallel=in_parallel)
    config = _config_with_flags(args, stored)
    if args.seconds is not None:
        config["max_seconds"] = args.seconds
    if len(seeds) < 2 and not (stored and seeds_in(Path(stored["exp_name"]))):
        seed = {"seed": seeds[0]} if seeds else {}
        run_pipeline(config | seed, args.resume, options, partial(_command_that_resumes, args))
        return
    with captured(lambda *_: None):  # each seed's run says the same again
        for seed in seeds:
            exp_name = resolve(config | {"seed": seed}, is_for_training=False).run.exp_name
    parent = folder_to_resume(args.resume, exp_name) if args.resume else new_folder(exp_name)
    command = _command_that_resumes(args, parent)
    variants = [Variant(f"seed{seed}", config | {"seed": seed}, parent / f"seed{seed}") for seed in seeds]
    for variant in variants:  # so that --resume finds the seeds that were yet to start
        variant.folder.mkdir(exist_ok=True)
    run_many(variants, InThisProcess(partial(run_variant, options=options, how_to_resume=lambda _: command)))
    _compare([parent], parent / "compare.html", args.quiet)


def tune(args: Namespace) -> None:
    from ding_lite.tuning.study import Study

    if len(args.seed or ()) > 1:
        raise ConfigError("A study takes one seed. tune.seeds says on how many others its finalists are retrained.")
    if args.resume and not (args.config or args.env):
        raise ConfigError("A study needs its config to resume. Repeat the command that started it, with --resume.")
    flags = {"tune.trials": args.trials, "tune.seconds": args.seconds, "seed": args.seed[0] if args.seed else None}
    config = with_values(_config_with_flags(args), {key: value for key, value in flags.items() if value is not None})
    source = python_file_of(args.config) if args.config else None
    tuning = Study(config, args.resume, partial(_command_that_resumes, args), source).run()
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
    for key in _assigned_keys(args):
        if key in held_out:
            raise ConfigError(f"--set {key} would change nothing, since evaluation.{key} lies over it. Set that one.")
    for seed in args.seed or [None]:
        with Console("info").saying_each_notice_once():
            score = evaluation.eval(config, seed, load_path=args.load_path, replay_path=args.replay_path)
        if args.quiet:
            show(repr(score))


def estimate(args: Namespace) -> None:
    from ding_lite.entry import estimating
    from ding_lite.entry.stored_config import config_for_estimating
    from ding_lite.experiment.checkpoint import read_checkpoint
    from ding_lite.worker.baselines import rule_of

    if bool(args.load_path) == bool(args.rule) or not (args.config or args.load_path):
        raise ConfigError("The mode estimate needs --load-path, or else -c with the logs and --rule MODULE:NAME.")
    output = _writable(Path(args.output), ".json") if args.output else None
    if output and output.exists() and not args.overwrite:
        raise ConfigError(f"{output} exists already. Give another name, or add --overwrite.")
    path = _announced_checkpoint(args) if args.load_path else None
    config = _config(args, config_for_estimating(read_checkpoint(path)) if path and not args.config else None)
    found = estimating.estimate(config, path or rule_of(args.rule, "--rule"))
    if output:
        write_json(output, found)
    if args.quiet:
        show(json.dumps(found))


def play(args: Namespace) -> None:
    import numpy as np

    from ding_lite.entry.evaluation import loaded_for_playing
    from ding_lite.games.task import GameTask, OpenGame
    from ding_lite.games.terminal import play_in_the_terminal
    from ding_lite.policy.env_policy import Policy

    if len(args.seed or ()) > 1:
        raise ConfigError("The mode play takes at most one seed.")
    path = _announced_checkpoint(args)
    config = merged(_config_or_the_checkpoints(args, path), {"env": _ONE_ENV})
    if value_in(config, "evaluation.env"):
        config = merged(config, {"evaluation": {"env": _ONE_ENV}})
    with loaded_for_playing(config, None, None, None, path) as playing:
        task, policy = playing.experiment.task, playing.policy
        if not (isinstance(task, GameTask) and isinstance(policy, Policy)):
            raise ConfigError(f"The mode play is for a game, given as env.type='game', but this env is {task.name}.")
        policy.rng = np.random.default_rng(args.seed[0] if args.seed else None)
        game = playing.open_task(int(policy.rng.integers(2**31)))
        assert isinstance(game, OpenGame)
        show(f"You play {task.name} against the policy in {path}. Type q to stop.")
        play_in_the_terminal(game, policy, task.self_play.deterministic)


def collect(args: Namespace) -> None:
    from ding_lite.entry.recording import collect_demo_data

    if not (args.output and args.env_step) or len(args.seed or ()) > 1:
        raise ConfigError("The mode collect needs -o FILE.npz and --env-step N, and takes at most one seed.")
    path = _announced_checkpoint(args)
    config = _config_or_the_checkpoints(args, path)
    collect_demo_data(config, (args.seed or [0])[0], args.env_step, args.output, state_dict_path=path)


def check_env(args: Namespace) -> None:
    from ding_lite.compat.translating import Translation, translate
    from ding_lite.envs.manager import checking
    from ding_lite.envs.section import EnvSection
    from ding_lite.worker.baselines import EvaluationConfig

    config, steps = _config(args), args.env_step or 1000
    console, section = Console("warning" if args.quiet else "info"), config.get("env", {})
    with console.saying_each_notice_once():
        translation = Translation(section, {})  # a section that is no dict is refused below
        if isinstance(section, dict):
            translation = translate(section, None, config.get("defaults") == "di-engine")
        envs = EnvSection.from_config(translation.env, None, translation.adapt_env)
        checking.check_env(envs.factories("collector")[0], steps)
        held_out = validate(EvaluationConfig, config.get("evaluation", {}), "evaluation", "the config").env
        if held_out:
            console.say(f"{envs.name} passed as it trains. Now with evaluation.env.")
            checking.check_env(envs.held_out(translation.env, held_out).factories("evaluator")[0], steps)
    console.say(f"{envs.name} kept the env contract through {steps:,} random steps.")


def export(args: Namespace) -> None:
    from ding_lite.entry.policies import load_policy

    path = _announced_checkpoint(args)
    policy = load_policy(path)
    output = Path(args.output or path.with_name(path.name.removesuffix(".pth.tar") + policy._export_suffix))
    suffix = ".c" if output.suffix == ".c" and policy._export_suffix else policy._export_suffix
    with captured(lambda *_: None):  # the description says it all
        described = policy.export(_writable(output, suffix, " or .c"), overwrite=args.overwrite)
    show(f"Wrote {output}. {described}")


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


def _writable(output: Path, suffix: str, others: str = "") -> Path:
    """Check the output's folder and suffix. The suffix keeps a slip from overwriting a checkpoint or a config."""
    if suffix and (output.suffix != suffix or not output.parent.is_dir()):
        raise ConfigError(
            f"--output is {output}, but it must be a {suffix}{others * (suffix != '.c')} file in a folder that exists."
        )
    return output


def _assigned_keys(args: Namespace) -> list[str]:
    return [assignment.partition("=")[0].strip() for assignment in args.set or ()]


def _config(args: Namespace, otherwise: dict[str, Any] | None = None) -> dict[str, Any]:
    if args.config and (args.env or args.policy):
        raise ConfigError("Give either -c, or -e with -p. To change a config's env or policy, use --set.")
    if args.config:
        config = load_config(args.config)
    elif args.env and (args.policy or args.mode == "check_env"):
        config, source = ready_made(args.env, args.policy, args.set or ())
        if source and not args.quiet:
            show(source)
    elif otherwise is not None:
        config = otherwise
    else:
        raise ConfigError("Give a config with -c FILE, or an env and an algorithm, as in: -e CartPole-v1 -p ppo")
    for assignment in args.set or ():
        config = with_assignment(config, assignment)
    return config | ({"log_level": "warning"} if args.quiet else {})


def _config_with_flags(args: Namespace, otherwise: dict[str, Any] | None = None) -> dict[str, Any]:
    flags = {
        "max_env_step": args.env_step,
        "max_train_iter": args.train_iter,
        "exp_name": args.exp_name,
        "policy.learn.learner.hook.load_ckpt_before_run": args.load_path,
    }
    return with_values(_config(args, otherwise), {key: value for key, value in flags.items() if value is not None})


def _config_or_the_checkpoints(args: Namespace, path: Path) -> dict[str, Any]:
    from ding_lite.entry.stored_config import config_for_playing
    from ding_lite.experiment.checkpoint import read_checkpoint

    if args.config or args.env:
        return _config(args)
    return _config(args, config_for_playing(read_checkpoint(path)) | {"log_level": "info"})


def _command_that_resumes(args: Namespace, run_dir: Path) -> str:
    has_runs_yet_to_start = len(set(args.seed or ())) > 1 or args.mode == "tune"
    flags = [
        ("-m", None if args.mode == "serial" else args.mode),
        ("-c", args.config),
        ("-e", args.env),
        ("-p", args.policy),
        ("--env-step", args.env_step),
        ("--train-iter", args.train_iter),
        ("--seconds", args.seconds),
        ("--trials", args.trials),
        ("--load-path", args.load_path if has_runs_yet_to_start else None),
        *(("-s", seed) for seed in args.seed or ()),
        *(("--set", assignment) for assignment in args.set or ()),
        ("--resume", run_dir),
    ]
    words = [sys.executable, "-m", "ding_lite.entry"]
    for flag, value in flags:
        if value is not None:
            words += [flag, str(value)]
    return shell_command(words)
