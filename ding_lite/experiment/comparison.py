"""Several runs on one page, with interquartile means and bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.experiment.metrics import read_metrics
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.report import curve, returns_axes
from ding_lite.experiment.run_folder import mention_newer_sibling
from ding_lite.experiment.section import ReportSection
from ding_lite.utils.errors import ConfigError

_RESAMPLES, _POINTS = 2000, 100
Curve = tuple[np.ndarray, np.ndarray]


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half along the last axis. A run that straddles a quartile counts in part."""
    edges = np.linspace(0, 1, scores.shape[-1] + 1)
    return np.sort(scores, -1) @ (2 * np.diff(edges.clip(0.25, 0.75)))


def bootstrap_interval(scores: np.ndarray) -> np.ndarray:
    """The 95% percentile interval, (2, ...), of the interquartile mean, resampling the last axis."""
    runs = scores.shape[-1]
    resampled = scores[..., np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs))]
    return np.percentile(interquartile_mean(resampled), [2.5, 97.5], axis=-1)


def compare(folders: Sequence[Path], output: Path) -> ReportSection:
    """Each folder is one group: a run, or a folder of runs such as repeating `-s` makes. Returns the table."""
    groups = {str(folder): _curves(folder) for folder in folders}
    table = [["group", "runs", "final return", "95% interval", "each run", "best return", "95% interval"]]
    for name, curves in groups.items():
        finals, bests = np.array([(scores[-1], scores.max()) for _, scores in curves]).T
        each = ", ".join(f"{score:.5g}" for score in finals)
        table.append([name, str(len(finals)), *_with_interval(finals), each, *_with_interval(bests)])
    text = (
        "Interquartile means, with bootstrap intervals over runs. Final is each run's last evaluation (ckpt_last). "
        "Best is its highest, which luck flatters."
    )
    if any(1 < len(curves) < 10 for curves in groups.values()):
        text += " With fewer than 10 runs, such intervals are too narrow."
    if unfinished := [str(run) for folder in folders for run in _runs(folder) if not (run / "result.json").exists()]:
        text += f"\nThese runs have not finished, and count at their latest score: {', '.join(unfinished)}."
    summary = ReportSection("Final and best scores", text, table)
    with chart_style():
        held = "A run that stopped early is drawn on at its last score."
        write_page(output, "Comparison", [summary, ReportSection("Evaluation returns", held, figure=_figure(groups))])
    return summary


def _with_interval(scores: np.ndarray) -> tuple[str, str]:
    interval = "{:.5g} to {:.5g}".format(*bootstrap_interval(scores)) if len(scores) > 1 else "needs 2 runs"
    return f"{interquartile_mean(scores):.5g}", interval


def _runs(folder: Path) -> list[Path]:
    is_run = (folder / "metrics.jsonl").exists()  # which may hold further seeds of itself
    return [folder] * is_run + sorted(log.parent for log in folder.glob(f"{'seed' * is_run}*/metrics.jsonl"))


def _curves(folder: Path) -> list[Curve]:
    mention_newer_sibling(folder)
    curves = [points for run in _runs(folder) if len((points := curve(read_metrics(run), "eval/return_mean"))[0])]
    if not curves:
        raise ConfigError(f"{folder} is neither a run folder with an evaluation in it nor a folder of such runs.")
    return curves


def _figure(groups: dict[str, list[Curve]]) -> Any:
    axes, lines = returns_axes("env steps (gradient steps, for a run on recorded data)"), []
    for curves in groups.values():
        steps = np.linspace(0, max(times[-1] for times, _ in curves), _POINTS)
        scores = np.stack([np.interp(steps, *points) for points in curves], -1)
        lines += axes.plot(steps, interquartile_mean(scores))
        axes.fill_between(steps, *bootstrap_interval(scores), color=lines[-1].get_color(), alpha=0.18, linewidth=0)
    axes.legend(lines, list(groups))
    return axes.figure
