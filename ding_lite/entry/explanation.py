"""The part of a run's report that shows which inputs drive its policy's decisions."""

from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.experiment.section import ReportSection
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.explaining import FEWEST_ROWS, Elements, along, influences
from ding_lite.policy.exports.card import output_ports
from ding_lite.policy.trained import TrainedPolicy

_TITLE = "What drives the decisions"
_LISTED, _DRAWN, _LEAST_DRAWN_SHARE = 12, 3, 0.02
_POINTS, _MOST_LINES = 15, 6
_CHOICES = "share of decisions"


def explanation_sections(trained: TrainedPolicy, obs: Arrays) -> list[ReportSection]:
    """`obs` is a sample of training's observations."""
    policy = trained._policy
    if not isinstance(policy, Policy) or not obs or rows_in(obs) < FEWEST_ROWS:
        return []
    obs, inputs = {key: obs[key] for key in policy.spec.obs.fields}, trained._inputs()
    shares = influences(policy, obs, inputs)
    if not shares:
        return [ReportSection(_TITLE, "No input changes the policy's action in training's observations.")]
    text = (
        "An input's share says how much the action changes when that input alone is taken from another training step."
    )
    if policy.state_size:
        text += " The policy's memory is left blank, so an input that matters only later is not counted."
    table = [
        ["input", "share of influence"],
        *([name, "<1%" if 0 < share < 0.005 else f"{share:.0%}"] for name, share in list(shares.items())[:_LISTED]),
    ]
    axes = {name: axis for name in shares if shares[name] >= _LEAST_DRAWN_SHARE and (axis := _axis(obs, inputs[name]))}
    drawn = dict(list(axes.items())[:_DRAWN])
    return [ReportSection(_TITLE, text, table, _figure(trained, obs, drawn) if drawn else None)]


def _axis(obs: Arrays, elements: Elements) -> tuple[str, int] | None:
    """The field and the place of the number to draw along: an input's only one, or a number beside its gap's flag."""
    places = {key: np.arange(obs[key][0].size)[each] for key, each in elements.items()}
    key = next(iter(places))
    return (key, int(places[key][0])) if all(len(each) == 1 for each in places.values()) else None


def _figure(trained: TrainedPolicy, obs: Arrays, axes_of: dict[str, tuple[str, int]]) -> Any:
    from matplotlib.figure import Figure

    policy = trained._policy
    figure = Figure((9.5, 2.9))
    grid = figure.add_gridspec(1, _DRAWN, left=0.08, right=0.98, top=0.95, bottom=0.2, wspace=0.4)
    for index, (name, (key, place)) in enumerate(axes_of.items()):
        values = obs[key].reshape(rows_in(obs), -1)[:, place].astype(float)
        order = values.argsort()
        rows = order[np.linspace(0.02 * len(order), 0.98 * len(order) - 1, _POINTS).astype(int)]
        labels = trained._value_labels(key, place)
        is_discrete = bool(labels or policy.spec.obs.fields[key].sizes)
        if is_discrete:
            firsts = order[np.unique(values[order], return_index=True)[1]]
            rows = firsts[np.unique(np.linspace(0, len(firsts) - 1, _POINTS).round().astype(int))]
        unit, lines = _lines(policy, along(policy, obs, {key: [place]}, rows))
        axes = figure.add_subplot(grid[index], xlabel=name, ylabel=unit)
        drawn = [axes.plot(values[rows], line, "o" if is_discrete else "-")[0] for line in lines.values()]
        axes.locator_params(nbins=4)
        if labels:
            axes.set_xticks(values[rows], [labels[int(value)][:12] for value in values[rows]])
        if unit == _CHOICES:
            axes.legend(drawn, [label.lstrip("_") for label in lines])
    return figure


def _lines(policy: Policy, action: Arrays) -> tuple[str, dict[str, np.ndarray]]:
    """The y-axis's label and the lines, for the element of the action that moves most, relative to its spread.

    `action` is (points, rows, elements) by field. A discrete element has a line for each choice.
    """
    charts: list[tuple[float, str, dict[str, np.ndarray]]] = []
    for port, key in zip(output_ports(policy), policy.spec.action.fields):
        for element, values in enumerate(np.moveaxis(action[key], 2, 0)):
            name, low = port.names[element], int(port.low[element] or 0)
            if port.dtype != "int64":
                means = values.mean(1)
                charts.append((np.ptp(means) / (np.ptp(values) or 1), f"mean {name}", {name: means}))
                continue
            prefix = f"{name}: " if port.labels and len(port.names) > 1 else ""
            lines = {
                prefix + port.labels[element][value - low] if port.labels else f"{name} = {value}": (
                    values == value
                ).mean(1)
                for value in np.unique(values).astype(int).tolist()
            }
            moving = sorted(lines, key=lambda label: -np.ptp(lines[label]))[:_MOST_LINES]
            charts.append((np.ptp(lines[moving[0]]), _CHOICES, {x: lines[x] for x in lines if x in moving}))
    _, unit, lines = max(charts, key=lambda chart: chart[0])
    return unit, lines
