"""The command line: its flags and exit statuses. Heavy imports wait until the flags have been read."""

import argparse
import math
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from ding_lite.utils.errors import ConfigError, DingLiteError
from ding_lite.utils.printing import show
from ding_lite.utils.version import __version__

_CONFIG_FLAGS = ("config", "env", "set", "quiet")
_TRAINING_FLAGS = (
    *_CONFIG_FLAGS,
    "policy",
    "seed",
    "exp_name",
    "env_step",
    "train_iter",
    "seconds",
    "resume",
    "load_path",
    "profile",
)


class _Mode(NamedTuple):
    purpose: str  # for --help
    flags: tuple[str, ...]  # any other flag is refused


_MODES = {
    "serial": _Mode("Train a policy, and write its checkpoints and report to a run folder.", _TRAINING_FLAGS),
    "parallel": _Mode("Train with collecting, learning and evaluating in separate processes.", _TRAINING_FLAGS),
    "tune": _Mode(
        "Search for better options over many runs, and write the best config to best.yaml.",
        (*(flag for flag in _TRAINING_FLAGS if flag != "profile"), "trials"),
    ),
    "eval": _Mode(
        "Score the policy at --load-path, in its own env or in that of -c.",
        (*_CONFIG_FLAGS, "policy", "seed", "load_path", "replay_path"),
    ),
    "estimate": _Mode(
        "Estimate from logs what the policy at --load-path, or a --rule, would earn. The logs are its own, or -c's.",
        ("config", "set", "quiet", "load_path", "rule", "output", "overwrite"),
    ),
    "collect": _Mode(
        "Record --env-step steps of the policy at --load-path as a dataset for offline learning.",
        (*_CONFIG_FLAGS, "policy", "seed", "load_path", "env_step", "output"),
    ),
    "play": _Mode(
        "Play a game in the terminal against the policy at --load-path.", (*_CONFIG_FLAGS, "seed", "load_path")
    ),
    "check_env": _Mode(
        "Step an env with random actions and check all that it returns, without training.",
        (*_CONFIG_FLAGS, "env_step"),
    ),
    "export": _Mode(
        "Write the policy at --load-path as a .onnx or .c file, or a language model as a folder, for use elsewhere.",
        ("load_path", "output", "overwrite"),
    ),
    "compare": _Mode(
        "Put the scores, curves and config differences of several runs on one HTML page.",
        ("runs", "output", "overwrite"),
    ),
    "list": _Mode("Print the names of the algorithms, the envs and the shipped configs.", ("query_registry",)),
    "serial_onpolicy": _Mode("DI-engine's name; the same as serial.", _TRAINING_FLAGS),
    "serial_offline": _Mode("DI-engine's name; the same as serial.", _TRAINING_FLAGS),
}
_USAGE = """%(prog)s (-c CONFIG | -e ENV -p POLICY) [-m MODE] [options]
       %(prog)s --resume DIR [options]
       %(prog)s -m MODE --load-path CKPT [options]"""
_EXAMPLES = """examples:
  %(prog)s -c dizoo/trading/config.py
  %(prog)s -e CartPole-v1 -p ppo -s 0 -s 1 --set policy.learn.batch_size=128
  %(prog)s --resume runs/trading --env-step 1e6
  %(prog)s -m parallel -c dizoo/trading/dqn_config.py --set parallel.collectors=2
  %(prog)s -m tune -c my_config.py --trials 30
  %(prog)s -m eval --load-path runs/trading
  %(prog)s -m estimate -c logs_config.yaml --rule my_rules:always_call
  %(prog)s -m collect --load-path runs/trading --env-step 1e4 -o demos.npz
  %(prog)s -m play --load-path runs/connect_four_ppo
  %(prog)s -m check_env -c my_config.py
  %(prog)s -m export --load-path runs/trading -o policy.onnx
  %(prog)s -m compare runs/a runs/b
  %(prog)s -m list

exit status: 0 finished, 2 bad config or input, 1 failed while running, 130 interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, or on `sys.argv`, and return the exit status."""
    args = _parsed(argv)
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does, so that `ding-lite` finds the user's modules too
    try:
        from ding_lite.cli import modes

        modes.run(args)
    except DingLiteError as error:
        show(f"{type(error).__name__}: {error}", to_stderr=True)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    """The flags, with `mode` filled in and `mode_was_given` added. A flag that the mode would ignore is refused."""
    parser = _parser()
    args = parser.parse_args(argv)
    mode_was_given = args.mode is not None
    if not mode_was_given:
        args.mode = "list" if args.query_registry else "serial"
    for name, value in vars(args).items():
        is_set = value is not None and value is not False and value != []
        if is_set and name not in (*_MODES[args.mode].flags, "mode"):
            flag = f"the argument {value[0]}" if name == "runs" else "--" + name.replace("_", "-")
            parser.error(f"{flag} has no meaning in the mode {args.mode}")
    args.mode_was_given = mode_was_given
    return args


def _description() -> str:
    lines = ["Train, tune, evaluate, export and compare reinforcement learning agents.", "", "modes (-m):"]
    for name, mode in _MODES.items():
        lines += textwrap.wrap(
            mode.purpose, 79, initial_indent=f"  {name:<17}", subsequent_indent=" " * 19, break_on_hyphens=False
        )
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ding-lite" if sys.argv[0].endswith("ding-lite") else "python -m ding_lite.entry",
        usage=_USAGE,
        description=_description(),
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )

    add = parser.add_argument_group("what to run").add_argument
    add("-m", "--mode", choices=list(_MODES), metavar="MODE", help="one of the modes above; by default serial")
    add("-c", "--config", metavar="FILE", help="a .py, .yaml, .toml or .json config")
    add("-e", "--env", help="instead of a config: a Gymnasium id or a registered env")
    add("-p", "--policy", help="with -e: the algorithm; a tuned file in configs/ is used if there is one")
    add("--set", action="append", metavar="KEY=VALUE", help="override one option; may be repeated")
    add("-s", "--seed", type=int, action="append", help="the seed; repeat it to train several and compare them")

    add = parser.add_argument_group("when to stop").add_argument
    add("--env-step", type=_count, metavar="N", help="after this many env steps; 1e6 is accepted")
    add("--train-iter", type=_count, metavar="N", help="after this many gradient steps")
    add("--seconds", type=float, metavar="S", help="after this many seconds of training; tune: of the whole study")
    add("--trials", type=_count, metavar="N", help="tune: after trying this many configs")

    add = parser.add_argument_group("starting from earlier runs").add_argument
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="DIR",
        help="continue the run in DIR, which needs no config; without DIR, the newest run of the config's exp_name",
    )
    add(
        "--load-path",
        metavar="CKPT",
        help="a checkpoint or run folder to evaluate, play, record, export or start a new run from",
    )
    add("--rule", metavar="MODULE:NAME", help="estimate: a function from a row of the logs to an action")
    add("runs", nargs="*", metavar="RUN", help="compare: run folders, or folders of seeds")

    add = parser.add_argument_group("what to write").add_argument
    add("--exp-name", metavar="DIR", help="the run folder")
    add("-o", "--output", metavar="FILE", help="collect, estimate, export, compare: the file to write")
    add("--overwrite", action="store_true", help="estimate, export, compare: replace that file if it exists")
    add("--replay-path", metavar="DIR", help="eval: record a video of each episode there")
    add("--profile", metavar="DIR", help="write cProfile's statistics of the training there")

    add = parser.add_argument_group("what to print").add_argument
    add("--quiet", action="store_true", help="only warnings and errors")
    add("-q", "--query-registry", choices=["policy", "env", "config"], help="list: only these names")
    add("-v", "--version", action="version", version=f"ding_lite {__version__}", help="the version")
    add("-h", "--help", action="help", help="this help")
    return parser


def _count(text: str) -> int:
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        number = math.nan
    if not (number >= 1 and number.is_integer()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(number)
