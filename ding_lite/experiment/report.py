"""A run's `report.html`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.config.nesting import flattened
from ding_lite.experiment.metrics import Line, read_metrics, step_of
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.progress import duration
from ding_lite.experiment.section import Finding, ReportSection

REPORT = "report.html"
_MOST_PANELS = 12  # in each figure
_TRAINING = ("rewards/", "collect/cost", "train/", "info/", "episode_info/")
_EVALUATION = ("eval/success_rate", "eval/failed_share", "eval/episode_info/")
_BASELINE = "eval/baseline/"
_RUNS_OWN = ("eval/", "collect/", "time/", "env/", "parallel/", "env_step", "train_iter", "wall_seconds")


@dataclass(frozen=True)
class Ending:
    """How a run ended. One that was interrupted has no `evaluation`, and was not checked for `findings`."""

    stop: str  # why and when, as a sentence
    verdict: str
    evaluation: Line = field(default_factory=dict)  # the metrics of the run's policy, on fresh episodes
    policy_iter: int | None = None  # the gradient steps behind that policy
    findings: Sequence[Finding] | None = None
    is_judged_by_the_env: bool = False  # the verdict is the env's, and rests on more than `evaluation`


def write_report(
    run_dir: Path,
    config: Mapping[str, Any],
    ending: Ending,
    after_run: Sequence[ReportSection],
    task_sections: Callable[[Line, Sequence[Line]], Sequence[ReportSection]],
    warnings: Sequence[str],
) -> None:
    """Write `report.html`.

    `task_sections` makes the task's own tables and charts, from the final evaluation and all the metrics.
    """
    lines = read_metrics(run_dir)
    with chart_style():
        sections = [ReportSection("Verdict", ending.verdict)]
        if ending.findings is not None:
            sections.append(findings_section(ending))
        if warnings:
            sections.append(ReportSection("Warnings", "\n\n".join(warnings)))
        sections += [*after_run, *evaluation_sections(ending.evaluation, not ending.is_judged_by_the_env)]
        sections += task_sections(ending.evaluation, lines)
        sections.append(ReportSection("Summary", ending.stop, _summary(lines)))
        if lines:
            sections.append(ReportSection("Returns", figure=_returns(lines, ending)))
        sections += _metric_sections(lines)
        options = [[key, json.dumps(value, ensure_ascii=False)] for key, value in flattened(config).items()]
        sections.append(ReportSection("Config", table=[["option", "value"], *options]))
        write_page(run_dir / REPORT, run_dir.name, sections)


def _metric_sections(lines: Sequence[Line]) -> list[ReportSection]:
    names = [name for name in _names(lines) if len(curve(lines, name)[0])]
    groups = {
        "Evaluation figures": [name for name in names if name.startswith(_EVALUATION)],
        "Training": [name for name in names if name.startswith(_TRAINING)],
        "Logged by callbacks": [name for name in names if not name.startswith(_TRAINING + _RUNS_OWN)],
    }
    sections = []
    for title, group in groups.items():
        if group:
            left_out = len(group) - _MOST_PANELS
            text = f"metrics.jsonl has {left_out} more." if left_out > 0 else ""
            sections.append(ReportSection(title, text, figure=_panels(lines, group[:_MOST_PANELS])))
    return sections


def metric_named(best_by: str) -> str:
    """The metric in `evaluation.best_by`, which may leave out `eval/` and begin with a minus."""
    return "eval/" + best_by.removeprefix("-").removeprefix("eval/")


def last_evaluation(lines: Sequence[Line]) -> Line:
    return next((line for line in reversed(lines) if "eval/return_mean" in line), {})


def evaluation_sections(evaluation: Line, with_baselines: bool = True) -> list[ReportSection]:
    """Tables of an evaluation: the policy beside its baselines, and the figures in its episodes' last infos."""
    compared = [
        ["", "mean return", "policy's lead", "95% interval"],
        ["policy", f"{evaluation.get('eval/return_mean', 0):.6g}", "", ""],
    ]
    for name, score in baseline_scores(evaluation).items() if with_baselines else ():
        lead, margin = (evaluation.get(f"eval/{kind}/{name}") for kind in ("lead", "lead_margin"))
        interval = (
            "needs 2 episodes" if lead is None or margin is None else f"{lead - margin:+.4g} to {lead + margin:+.4g}"
        )
        compared.append([name, f"{score:.6g}", f"{lead or 0:+.4g}", interval])
    sections = []
    if len(compared) > 2:
        text = "All played the same episodes. The lead is the mean of the policy's return less the baseline's in each."
        sections.append(ReportSection("Against the baselines", text, compared))
    from_infos = _figures_from_infos(evaluation)
    if len(from_infos) > 1:
        sections.append(ReportSection("Evaluation episodes", table=from_infos))
    return sections


def _figures_from_infos(evaluation: Line) -> list[list[str]]:
    """The means of what the env told of its episodes, with a column for the policy and for each baseline."""
    prefixes = {"policy": "eval/"} | {name: f"eval/baseline_info/{name}/" for name in baseline_scores(evaluation)}
    columns = {}
    for player, prefix in prefixes.items():
        under = {name.removeprefix(prefix): mean for name, mean in evaluation.items() if name.startswith(prefix)}
        column = {figure: mean for figure, mean in under.items() if f"eval/{figure}".startswith(_EVALUATION)}
        if column:
            columns[player] = column
    figures = dict.fromkeys(figure for column in columns.values() for figure in column)
    rows = [
        [name, *(f"{column[name]:.6g}" if name in column else "" for column in columns.values())] for name in figures
    ]
    return [["mean", *columns], *rows]


def findings_section(ending: Ending) -> ReportSection:
    findings = ending.findings or ()
    text = "\n\n".join(f"{finding.evidence}\nTo try: {finding.advice}".strip() for finding in findings)
    text = text or "None of the usual faults showed."
    if "eval/lead_margin/random" not in ending.evaluation and not ending.is_judged_by_the_env:
        text += "\n\nThe score was not judged: that needs random play as a baseline."
    return ReportSection("Findings", text)


def time_shares(line: Line) -> str:
    """Where the time went, such as "envs 40%, acting 12%", from a line's running sums."""
    seconds = {name.removeprefix("time/"): value for name, value in line.items() if name.startswith("time/")}
    return ", ".join(f"{name} {value / (sum(seconds.values()) or 1):.0%}" for name, value in seconds.items())


def curve(lines: Sequence[Line], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which `name` was logged, and its values."""
    having = [line for line in lines if isinstance(line.get(name), int | float)]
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


def baseline_scores(evaluation: Line) -> dict[str, float]:
    return {name.removeprefix(_BASELINE): score for name, score in evaluation.items() if name.startswith(_BASELINE)}


def _summary(lines: Sequence[Line]) -> list[list[str]]:
    steps, scores = curve(lines, "eval/return_mean")
    if not len(scores):
        return []
    last, highest_at = lines[-1], steps[scores == scores.max()][-1]
    return [
        ["figure", "value"],
        ["Training's last evaluation", f"{scores[-1]:.6g} at {steps[-1]:,} {unit_of(lines)}"],
        ["Its highest, which luck flatters", f"{scores.max():.6g} at {highest_at:,} {unit_of(lines)}"],
        ["Training", f"{last['env_step']:,} env steps, {last['train_iter']:,} gradient steps"],
        ["Time in training", f"{duration(last['wall_seconds'])}: {time_shares(last)}"],
        ["Env restarts", f"{last.get('env/restarts', 0):,}"],
    ]


def _returns(lines: Sequence[Line], ending: Ending) -> Any:
    axes = returns_axes(unit_of(lines))
    training_steps, training_returns = curve(lines, "collect/return_mean")
    if len(training_steps):
        axes.plot(training_steps, training_returns, color="0.6", linewidth=1, label="training, while exploring")
    (steps, mean), deviation = curve(lines, "eval/return_mean"), curve(lines, "eval/return_std")[1]
    axes.plot(steps, mean, marker="o", markersize=3, label="evaluation, ± one standard deviation")
    axes.fill_between(steps, mean - deviation, mean + deviation, alpha=0.15, linewidth=0)
    for index, (name, score) in enumerate(baseline_scores(last_evaluation(lines)).items(), 1):
        axes.axhline(score, color=f"C{index}", linewidth=1, linestyle="--", label=f"baseline: {name}")
    evaluations = (line for line in reversed(lines) if "eval/return_mean" in line)
    for line in evaluations:
        if line.get("eval/train_iter", line["train_iter"]) == ending.policy_iter:
            score, label = ending.evaluation["eval/return_mean"], "the run's policy, as in the verdict"
            axes.plot(step_of(line), score, "k*", markersize=11, label=label)
            break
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
