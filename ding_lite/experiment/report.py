"""A run's `report.html`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.config.nesting import flattened
from ding_lite.experiment.console import duration
from ding_lite.experiment.metrics import Line, read_metrics, step_of
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.section import ReportSection

_MOST_PANELS = 12


def write_report(run_dir: Path, config: Mapping[str, Any], ending: str, extra: Sequence[ReportSection]) -> None:
    lines = read_metrics(run_dir)
    options = [[key, json.dumps(value, ensure_ascii=False)] for key, value in flattened(config).items()]
    with chart_style():
        sections = [ReportSection("Summary", ending, _summary(lines)), *extra]
        if lines:
            sections.append(ReportSection("Returns", figure=_returns(lines)))
        if names := [
            name for name in _names(lines) if name.startswith(("rewards/", "train/", "info/", "episode_info/"))
        ]:
            sections.append(ReportSection("Training", figure=_panels(lines, names[:_MOST_PANELS])))
        sections.append(ReportSection("Config", table=[["option", "value"], *options]))
        write_page(run_dir / "report.html", run_dir.name, sections)


def time_shares(line: Line) -> str:
    """Such as "envs 40%, acting 12%", from a line's running sums."""
    seconds = {name.removeprefix("time/"): value for name, value in line.items() if name.startswith("time/")}
    return ", ".join(f"{name} {value / (sum(seconds.values()) or 1):.0%}" for name, value in seconds.items())


def curve(lines: Sequence[Line], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which `name` was logged, and its values."""
    having = [line for line in lines if name in line]
    return np.array([step_of(line) for line in having]), np.array([line[name] for line in having], float)


def unit_of(lines: Sequence[Line]) -> str:
    return "gradient steps" if lines and lines[-1]["train_iter"] and not lines[-1]["env_step"] else "env steps"


def returns_axes(unit: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure((9.5, 3.4)).subplots(gridspec_kw=dict(left=0.08, right=0.98, bottom=0.14, top=0.95))
    axes.set(xlabel=unit, ylabel="episode return")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return axes


def _names(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in line))


def _summary(lines: Sequence[Line]) -> list[list[str]]:
    steps, scores = curve(lines, "eval/return_mean")
    if not len(scores):
        return []
    last = lines[-1]
    return [
        ["figure", "value"],
        ["Last evaluation", f"{scores[-1]:.6g} at {steps[-1]:,} {unit_of(lines)}"],
        ["Best evaluation", f"{scores.max():.6g} at {steps[scores == scores.max()][-1]:,} {unit_of(lines)}"],
        ["Training", f"{last['env_step']:,} env steps, {last['train_iter']:,} gradient steps"],
        ["Time", f"{duration(last['wall_seconds'])}: {time_shares(last)}"],
        ["Env restarts", f"{last.get('env/restarts', 0):,}"],
    ]


def _returns(lines: Sequence[Line]) -> Any:
    axes = returns_axes(unit_of(lines))
    if len((training := curve(lines, "collect/return_mean"))[0]):
        axes.plot(*training, color="0.6", linewidth=1, label="training, while exploring")
    (steps, mean), deviation = curve(lines, "eval/return_mean"), curve(lines, "eval/return_std")[1]
    axes.plot(steps, mean, marker="o", markersize=3, label="evaluation, ± one standard deviation")
    axes.fill_between(steps, mean - deviation, mean + deviation, alpha=0.15, linewidth=0)
    axes.legend()
    return axes.figure


def _panels(lines: Sequence[Line], names: Sequence[str]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    rows = -(-len(names) // 3)
    figure = Figure((9.5, 2.3 * rows))
    grid = figure.add_gridspec(
        rows, 3, left=0.08, right=0.98, top=1 - 0.13 / rows, bottom=0.13 / rows, hspace=0.45, wspace=0.3
    )
    for index, name in enumerate(names):
        axes = figure.add_subplot(grid[index], title=name)
        axes.plot(*curve(lines, name), linewidth=1)
        axes.locator_params(nbins=4)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure
