"""Several runs on one page: their policies' scores, their curves, and how their configs differ."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.config.describing import plain
from ding_lite.config.nesting import flattened
from ding_lite.experiment.metrics import read_metrics
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.report import curve, metric_named, returns_axes
from ding_lite.experiment.run_folder import BEST, mention_newer_sibling, read_result
from ding_lite.experiment.section import ReportSection
from ding_lite.rl_utils.moments import student_quantile
from ding_lite.utils.errors import ConfigError

_RESAMPLES = 2000  # of the bootstrap
_POINTS = 100  # on each curve
_NOT_COMPARED = ("exp_name", "seed", "log_level", "trackers")
_LONGEST_VALUE = 60  # characters


@dataclass(frozen=True)
class _Run:
    folder: Path
    steps: np.ndarray  # of its evaluations
    returns: np.ndarray
    policy: Mapping[str, Any] | None  # from result.json; None if the run has not chosen one
    options: Mapping[str, Any]  # by dotted path


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half along the last axis. A run that straddles a quartile counts in part."""
    edges = np.linspace(0, 1, scores.shape[-1] + 1)
    return np.sort(scores, -1) @ (2 * np.diff(edges.clip(0.25, 0.75)))


def bootstrap_interval(scores: np.ndarray) -> np.ndarray:
    """The 95% interval, (2, ...), of the interquartile mean along the last axis, which needs two runs.

    It is Student's t times the bootstrap's standard error. Percentiles would never reach past the runs themselves.
    """
    runs = scores.shape[-1]
    resampled = scores[..., np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs))]
    error = interquartile_mean(resampled).std(-1) * np.sqrt(runs / (runs - 1))
    middle = interquartile_mean(scores)
    margin = student_quantile(runs - 1) * error
    return np.stack([middle - margin, middle + margin])


def compare(folders: Sequence[Path], output: Path) -> list[ReportSection]:
    """Write the comparison to the HTML file `output`, and return its tables.

    Each folder is one group: a run, or a folder of runs such as repeating `-s` makes.
    """
    groups = {str(folder): _runs_in(folder) for folder in folders}
    tables = [_scores(groups), *_config_differences(groups)]
    with chart_style():
        caption = "These are training's evaluations. A run that stopped early is drawn on at its last score."
        write_page(
            output, "Comparison", [*tables, ReportSection("Evaluation returns", caption, figure=_figure(groups))]
        )
    return tables


def _runs_in(folder: Path) -> list[_Run]:
    mention_newer_sibling(folder)
    if (folder / "metrics.jsonl").exists():  # a run, which may hold further seeds of itself
        logs = [folder / "metrics.jsonl", *sorted(folder.glob("seed*/metrics.jsonl"))]
    else:
        logs = sorted(folder.glob("*/metrics.jsonl"))
    runs = [_read(log.parent) for log in logs]
    if not any(len(run.returns) for run in runs):
        raise ConfigError(f"{folder} is neither a run folder with an evaluation in it nor a folder of such runs.")
    return runs


def _read(folder: Path) -> _Run:
    path = folder / "config.json"
    try:
        config = dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"{path} cannot be read: {error}.") from None
    options = flattened(plain({key: value for key, value in config.items() if key not in _NOT_COMPARED}))
    steps, returns = curve(read_metrics(folder), "eval/return_mean")
    policy = (read_result(folder) or {}).get("policy")
    return _Run(folder, steps, returns, policy if policy and policy["score"] is not None else None, options)


def _scores(groups: Mapping[str, Sequence[_Run]]) -> ReportSection:
    best_by = (run.options.get("evaluation.best_by") for runs in groups.values() for run in runs)
    metrics = list(dict.fromkeys(metric_named(name) for name in best_by if name))
    table = [["group", "runs", "score", "95% interval", *metrics, "each run"]]
    for name, runs in groups.items():
        policies = [run.policy for run in runs if run.policy]
        scores = [policy["score"] for policy in policies]
        row = [name, str(len(scores)), _middle(scores), _interval(scores)]
        for metric in metrics:
            row.append(_middle([policy["metrics"][metric] for policy in policies if metric in policy["metrics"]]))
        row.append(", ".join(map(_score_and_checkpoint, policies)))
        table.append(row)
    text = (
        "A run's score is the one in its verdict, of the policy that it chose: its last weights or its best. "
        "A group's score is their interquartile mean."
    )
    unscored = [run for runs in groups.values() for run in runs if not run.policy]
    if unscored:
        text += "\nThese runs have chosen no policy, or have no score for it, and are left out of the table."
        text += " To have one choose, resume it."
    for run in unscored:
        latest = f"its latest evaluation is {run.returns[-1]:.5g}" if len(run.returns) else "it has no evaluation"
        text += f"\n  {run.folder}: {latest}"
    return ReportSection("The runs' policies", text, table)


def _score_and_checkpoint(policy: Mapping[str, Any]) -> str:
    checkpoint = policy.get("fixed_action") or ("best" if policy["checkpoint"] == BEST else "last")
    return f"{policy['score']:.5g} ({checkpoint}{'' if policy.get('feasible', True) else ', not within its limits'})"


def _middle(values: Sequence[float]) -> str:
    return f"{interquartile_mean(np.array(values)):.5g}" if values else ""


def _interval(scores: Sequence[float]) -> str:
    if len(scores) < 2:
        return "needs 2 runs"
    if len(set(scores)) == 1:  # as at an env's highest score, which the next run may well miss
        return "none: all are equal"
    return "{:.5g} to {:.5g}".format(*bootstrap_interval(np.array(scores)))


def _config_differences(groups: Mapping[str, Sequence[_Run]]) -> list[ReportSection]:
    """A table of the options that differ. Between two algorithms, an option that only one has is no difference."""
    runs = [run for members in groups.values() for run in members if run.options]
    if len(runs) < 2:
        return []
    is_one_algorithm = len({run.options.get("policy.type") for run in runs}) == 1
    table = [["option", *groups]]
    for key in dict.fromkeys(key for run in runs for key in run.options):
        counted = [run for run in runs if key in run.options or is_one_algorithm or not key.startswith("policy.")]
        if len({json.dumps(run.options.get(key)) for run in counted}) > 1:
            table.append([key, *(_values_of(key, members) for members in groups.values())])
    if len(table) == 1:
        return [ReportSection("How the configs differ", "They differ in nothing but their seeds and folders.")]
    return [ReportSection("How the configs differ", table=table)]


def _values_of(key: str, runs: Sequence[_Run]) -> str:
    texts = [json.dumps(run.options[key], ensure_ascii=False) if key in run.options else "not set" for run in runs]
    text = ", ".join(dict.fromkeys(texts))
    return text if len(text) <= _LONGEST_VALUE else f"...{text[3 - _LONGEST_VALUE :]}"


def _figure(groups: Mapping[str, Sequence[_Run]]) -> Any:
    """A matplotlib Figure with each group's evaluation returns."""
    axes = returns_axes("env steps (gradient steps, for a run on recorded data)")
    lines = []
    for members in groups.values():
        runs = [run for run in members if len(run.returns)]
        steps = np.linspace(0, max(run.steps[-1] for run in runs), _POINTS)
        scores = np.stack([np.interp(steps, run.steps, run.returns) for run in runs], -1)
        lines += axes.plot(steps, interquartile_mean(scores))
        axes.fill_between(steps, scores.min(-1), scores.max(-1), color=lines[-1].get_color(), alpha=0.18, linewidth=0)
    axes.legend(lines, list(groups), title="interquartile mean, and the range of the runs")
    return axes.figure
