"""The command line: its flags and exit statuses. Heavy imports wait until the flags have been read."""

import argparse
import math
import os
import sys
from collections.abc import Sequence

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
_FLAGS_OF_MODE = {
    "serial": _TRAINING_FLAGS,
    "serial_onpolicy": _TRAINING_FLAGS,
    "serial_offline": _TRAINING_FLAGS,
    "parallel": _TRAINING_FLAGS,
    "tune": (*(flag for flag in _TRAINING_FLAGS if flag != "profile"), "trials"),
    "eval": (*_CONFIG_FLAGS, "policy", "seed", "load_path", "replay_path"),
    "collect": (*_CONFIG_FLAGS, "policy", "seed", "load_path", "env_step", "output"),
    "play": (*_CONFIG_FLAGS, "seed", "load_path"),
    "check_env": (*_CONFIG_FLAGS, "env_step"),
    "export": ("load_path", "output", "overwrite"),
    "compare": ("runs", "output", "overwrite"),
    "list": ("query_registry",),
}
_EXAMPLES = """examples:
  %(prog)s -c dizoo/trading/config.py
  %(prog)s -e CartPole-v1 -p ppo -s 0 -s 1 --set policy.learn.batch_size=128
  %(prog)s -m parallel -c dizoo/trading/config.py --set parallel.collectors=2
  %(prog)s -m tune -c my_config.py --trials 30
  %(prog)s -m eval --load-path runs/trading
  %(prog)s -m collect --load-path runs/trading --env-step 1e4 -o demos.npz
  %(prog)s -m play --load-path runs/connect_four_ppo
  %(prog)s -m check_env -c my_config.py
  %(prog)s -m export --load-path runs/trading -o policy.onnx
  %(prog)s -m compare runs/a runs/b
  %(prog)s -m list

exit status: 0 finished, 2 bad config or input, 1 failed while running, 130 interrupted"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    args.mode = args.mode or ("list" if args.query_registry else "serial")
    for name, value in vars(args).items():
        if value not in (None, False, []) and name not in (*_FLAGS_OF_MODE[args.mode], "mode"):
            flag = f"the argument {value[0]}" if name == "runs" else "--" + name.replace("_", "-")
            parser.error(f"{flag} has no meaning in the mode {args.mode}")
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ding-lite" if sys.argv[0].endswith("ding-lite") else "python -m ding_lite.entry",
        usage="%(prog)s (-c CONFIG | -e ENV -p POLICY) [-m MODE] [options]",
        description="Train, tune, evaluate, export and compare reinforcement learning agents.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-c", "--config", metavar="FILE", help="a .py, .yaml, .toml or .json config")
    add("-e", "--env", help="instead of a config: a Gymnasium id or a registered env")
    add("-p", "--policy", help="with -e: the algorithm; a tuned file in configs/ is used if there is one")
    add(
        "-m",
        "--mode",
        choices=list(_FLAGS_OF_MODE),
        metavar="MODE",
        help=f"one of {', '.join(_FLAGS_OF_MODE)}; by default serial",
    )
    add("-s", "--seed", type=int, action="append", help="repeat it to train several seeds and compare them")
    add("--exp-name", metavar="DIR", help="the run folder")
    add("--env-step", type=_count, metavar="N", help="stop after this many env steps; 1e6 is accepted")
    add("--train-iter", type=_count, metavar="N", help="stop after this many gradient steps")
    add(
        "--seconds",
        type=float,
        metavar="S",
        help="stop training after this many seconds; tune: the time for the whole study",
    )
    add("--trials", type=_count, metavar="N", help="tune: how many configs to try")
    add("--set", action="append", metavar="KEY=VALUE", help="override one option; may be repeated")
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="DIR",
        help="continue the newest run of this name, or the one in DIR",
    )
    add(
        "--load-path",
        metavar="CKPT",
        help="a checkpoint or run folder to evaluate, play, record, export or start training from",
    )
    add("--replay-path", metavar="DIR", help="eval: record a video of each episode")
    add("-o", "--output", metavar="FILE", help="collect, export, compare: the file to write")
    add("--overwrite", action="store_true", help="export, compare: replace that file if it exists")
    add("--profile", metavar="DIR", help="write cProfile's statistics of the training there")
    add("-q", "--query-registry", choices=["policy", "env", "config"], help="list: only these")
    add("--quiet", action="store_true", help="print only warnings and errors")
    add("-v", "--version", action="version", version=f"ding_lite {__version__}")
    add("runs", nargs="*", help="compare: run folders, or folders of seeds")
    return parser


def _count(text: str) -> int:
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        number = math.nan
    if not (number >= 1 and number.is_integer()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(number)
