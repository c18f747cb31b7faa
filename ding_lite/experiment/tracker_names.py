"""What runs and metrics are called in a tracker."""

import re
import zlib
from pathlib import Path

_LONGEST = 250
_OPERATORS = {"<=": "le", ">=": "ge", "!=": "ne", "==": "eq", "<": "lt", ">": "gt", "=": "eq", "+": "plus", "%": "pct"}
_first_runs: dict[str, Path] = {}  # the folder that first logged to each open run of the user's, by that run's id


def run_name(run_dir: Path) -> str:
    """The folder's name, with its parent's before it if the run is one seed or fold of several."""
    return f"{run_dir.parent.name}/{run_dir.name}" if re.fullmatch(r"(seed|fold)\d+", run_dir.name) else run_dir.name


def portable_name(name: str) -> str:
    """`name`, if it has only characters that every tracker takes and is not odd as a path; or else `respelt(name)`."""
    return name if name == _as_path(name)[:_LONGEST] else respelt(name)


def respelt(name: str) -> str:
    """A portable form of `name`: "x>0" becomes "x_gt_0-" and a checksum, which keeps different names apart."""
    suffix = f"-{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    for operator, word in _OPERATORS.items():
        name = name.replace(operator, f"_{word}_")
    return _as_path(name)[: _LONGEST - len(suffix)] + suffix


def prefix_within(open_run_id: str, run_dir: Path) -> str:
    """The prefix of `run_dir`'s metrics in the user's open run, which seeds and folds share. The first gets none."""
    is_first = _first_runs.setdefault(open_run_id, run_dir) == run_dir
    return "" if is_first else f"{run_dir.parent.name}/{run_dir.name}/"


def _as_path(name: str) -> str:
    return "/".join(part.strip(". ") or "_" for part in re.sub(r"[^\w\-. /]", "_", name).split("/"))
