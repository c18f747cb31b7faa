"""The part of a run's report that sets the costs of its policy and its baselines against the limits."""

from collections.abc import Sequence
from typing import Any

from ding_lite.experiment.metrics import Line, step_of
from ding_lite.experiment.report import baseline_scores
from ding_lite.experiment.section import ReportSection
from ding_lite.policy.constraints import COST, COST_EPISODES
from ding_lite.worker.baselines import baseline_figure
from ding_lite.worker.evaluation import RETURN
from ding_lite.worker.limits import Limits, broken_limits


def baselines_costs(limits: Limits, evaluation: Line, baseline: str) -> dict[str, float]:
    """A baseline's mean costs, under the names that the policy's have."""
    return {COST + name: evaluation[baseline_figure(baseline, COST + name)] for name in limits}


def limit_sections(limits: Limits, evaluation: Line, lines: Sequence[Line]) -> list[ReportSection]:
    """A table of the final `evaluation`, and with training's `lines` a chart of the return against each cost."""
    if not (limits and evaluation):
        return []
    baselines = {
        name: {RETURN: score} | baselines_costs(limits, evaluation, name)
        for name, score in baseline_scores(evaluation).items()
    }
    table = [["", "mean return", *limits, "within the limits"], ["limit", "", *(f"{x:g}" for x in limits.values()), ""]]
    for player, metrics in [("policy", evaluation), *baselines.items()]:
        means = [f"{metrics[name]:.5g}" for name in (RETURN, *(COST + name for name in limits))]
        table.append([player, *means, "no" if broken_limits(limits, metrics) else "yes"])
    text = f"A cost is an episode's sum. The policy's are means of {evaluation[COST_EPISODES]:,.0f} episodes."
    evaluations = [line for line in lines if RETURN in line]
    figure = _return_against_cost(limits, evaluation, baselines, evaluations) if evaluations else None
    return [ReportSection("Limits", text, table, figure)]


def _return_against_cost(limits: Limits, final: Line, baselines: dict[str, dict[str, float]], lines: list[Line]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((9.5, 3.4 * len(limits)), layout="constrained")
    for axes, (name, limit) in zip(figure.subplots(len(limits), squeeze=False)[:, 0], limits.items()):
        cost = COST + name
        costs, returns = ([line[metric] for line in lines] for metric in (cost, RETURN))
        steps = [step_of(line) for line in lines]
        axes.scatter(
            costs,
            returns,
            16,
            steps,
            cmap="Blues",
            edgecolors="0.5",
            linewidths=0.4,
            label="evaluations; later is darker",
        )
        axes.axvline(limit, color="C3", linewidth=1, label="limit")
        for index, (baseline, metrics) in enumerate(baselines.items()):
            axes.plot(
                metrics[cost],
                metrics[RETURN],
                "s",
                color=f"C{(1, 2, 4, 5, 6)[index % 5]}",
                label=f"baseline: {baseline}",
            )
        axes.plot(final[cost], final[RETURN], "k*", markersize=11, label="the run's policy")
        axes.set(xlabel=f"{name} in an episode", ylabel="episode return")
        axes.legend()
    return figure
