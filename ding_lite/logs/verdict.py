"""An estimate as the user gets it: in words, in tables, and as `estimate.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.experiment.section import ReportSection
from ding_lite.logs.codec import TableCodec
from ding_lite.logs.columns import DateColumn, LabelColumn
from ding_lite.logs.conditions import where
from ding_lite.logs.estimate import Estimate, interval_of
from ding_lite.logs.reading import Logs
from ding_lite.model.outputs import Outputs

CAVEAT = "A reason behind the past decisions that is missing from the table can bias any such estimate."
_CLAIMS = {1: "is better than", 0: "cannot be told apart from", -1: "is worse than"}
_CHANGES_SHOWN, _ACTIONS_SHOWN = 5, 30
_NOTABLY_CUT_OFF = 0.1
_NOTABLE_CHANGE = 0.1  # of a control, where its bounds are -1 and 1


def as_plain(estimate: Estimate, baselines: Mapping[str, Estimate]) -> dict[str, Any]:
    """The content of `estimate.json`."""

    def named(interval: Sequence[float | None] | None) -> dict[str, float | None]:
        return dict(zip(("value", "low", "high"), interval or [None] * 3))

    def of_one(each: Estimate) -> dict[str, Any]:
        return {
            "policy": named(each.interval()),
            "gain": named(each.interval(of_the_gain=True)),
            "better": each.side > 0,
            "reason": each.reason,
            "method": each.method or None,
            "effective_episodes": each.effective_episodes,
        }

    logged = named(interval_of(estimate.logged) if len(estimate.logged) > 1 else None)
    of_the_baselines = {name: of_one(each) for name, each in baselines.items()}
    return {"logged": logged, **of_one(estimate), "episodes": len(estimate.logged), "baselines": of_the_baselines}


def verdict_on(estimate: Estimate, subject: str, episodes: str, baselines: Mapping[str, Estimate]) -> str:
    """`subject` names the policy, and `episodes` those that the estimate is from."""
    value, gain = estimate.interval(), estimate.interval(of_the_gain=True)
    if value is None or gain is None:
        sentences = [f"The logs cannot tell what {subject} would earn, since {estimate.reason}."]
        if len(estimate.logged) > 1:
            sentences.append(f"The logged decisions earned {_with_interval(interval_of(estimate.logged))}.")
    else:
        sentences = [
            f"By the logs, {subject} {_CLAIMS[estimate.side]} past practice.",
            f"In an episode it would earn {_with_interval(value)}, and the logged decisions earned "
            f"{_with_interval(interval_of(estimate.logged))}. The gain is {_with_interval(gain, '+')}.",
            f"That is from {episodes}, by {estimate.method}.",
        ]
    if value and estimate.cut_off_share > _NOTABLY_CUT_OFF:
        sentences.append(
            f"{estimate.cut_off_share:.0%} of those are cut off, and what they would earn later is left out."
        )
    for name, other in baselines.items():
        if (interval := other.interval()) is None:
            sentences.append(f"The logs cannot tell what the baseline {name} would earn, since {other.reason}.")
        elif value is None or estimate.returns is None or other.returns is None:
            sentences.append(f"The baseline {name} would earn {_with_interval(interval)}.")
        else:
            lead = Estimate(other.returns, estimate.returns)
            _, low, high = interval_of(estimate.returns - other.returns, estimate.allowance + other.allowance)
            side = lead.side if low > 0 or high < 0 else 0
            sentences.append(f"It {_CLAIMS[side]} the baseline {name}, which would earn {_with_interval(interval)}.")
    has_a_figure = any(each.interval() for each in (estimate, *baselines.values()))
    return "\n".join([*sentences, CAVEAT] if has_a_figure else sentences)


def _with_interval(interval: Sequence[float], sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.5g}" for number in interval)
    return f"{value} (95% interval {low} to {high})"


def difference_sections(logs: Logs, rows: np.ndarray, action: Arrays) -> list[ReportSection]:
    """Where the policy's `action` in these rows differs from the logged one."""
    sections = []
    if "choice" in action:
        sections += _choice_sections(logs, rows, logs.steps.action["choice"][rows, 0], action["choice"][:, 0])
    if "control" in action:
        sections.append(_control_section(logs, rows, logs.steps.action["control"][rows], action["control"]))
    return sections


def _choice_sections(logs: Logs, rows: np.ndarray, logged: np.ndarray, own: np.ndarray) -> list[ReportSection]:
    actions, count = logs.codec.action, len(logs.codec.action.choices)
    pairs = np.bincount(logged * count + own, minlength=count**2).reshape(count, count) / len(rows)
    shares = [["action", "logged", "policy", "chosen mostly where"]]
    for choice in np.argsort(-pairs.sum(0) - pairs.sum(1), kind="stable")[:_ACTIONS_SHOWN].tolist():
        condition = where(logs, rows, own == choice) if len(shares) <= 2 * _CHANGES_SHOWN else ""
        shares.append(
            [actions.name_of(choice), f"{pairs[choice].sum():.0%}", f"{pairs[:, choice].sum():.0%}", condition]
        )
    text = f"The policy decides otherwise in {1 - pairs.trace():.0%} of {len(rows):,} logged decisions."
    changes = [["logged", "policy", "share of decisions", "mostly where"]]
    np.fill_diagonal(pairs, 0)
    for pair in np.argsort(-pairs.ravel())[:_CHANGES_SHOWN].tolist():
        old, new = divmod(pair, count)
        if pairs[old, new] >= 0.005:
            condition = where(logs, rows, (logged == old) & (own == new))
            changes.append([actions.name_of(old), actions.name_of(new), f"{pairs[old, new]:.0%}", condition])
    sections = [ReportSection("Against past practice", text, shares)]
    return sections + ([ReportSection("The commonest changes", table=changes)] if len(changes) > 1 else [])


def _control_section(logs: Logs, rows: np.ndarray, logged: np.ndarray, own: np.ndarray) -> ReportSection:
    actions, outputs = logs.codec.action, Outputs(logs.codec.spec())
    old, new = (outputs.decode({"control": control})[actions.keys[1]].mean(0) for control in (logged, own))
    table = [["action", "logged mean", "policy's mean", "higher mostly where", "lower mostly where"]]
    for index, name in enumerate(actions.control_names[:_ACTIONS_SHOWN]):
        change = own[:, index] - logged[:, index]
        conditions = (where(logs, rows, sign * change > _NOTABLE_CHANGE) for sign in (1, -1))
        table.append([name, f"{old[index]:.4g}", f"{new[index]:.4g}", *conditions])
    return ReportSection("Amounts against past practice", f"These are from {len(rows):,} logged decisions.", table)


def reading_section(codec: TableCodec) -> ReportSection:
    """How each column was read."""
    table = [["column", "read as", "an empty cell"]]
    for column in codec.obs:
        if isinstance(column, LabelColumn):
            rare = len(column.labels) - column.common
            kind = f"{len(column.labels):,} labels" + (f", of which {rare:,} rare ones count as one" if rare else "")
            gap = "is a label" if "" in column.labels else ""
        elif isinstance(column, DateColumn):
            kind, gap = (
                f"a date: {', '.join(column.parts)}",
                "" if column.fill is None else "is the median, and flagged",
            )
        else:
            kind, gap = "a number", "" if column.fill is None else f"is {column.fill:.5g}, and flagged"
        table.append([column.name, kind, gap or "is refused"])
    return ReportSection("The observation's columns", action_in_words(codec), table, printed=False)


def action_in_words(codec: TableCodec) -> str:
    action = codec.action
    parts = []
    if action.choices:
        shown = [repr(action.name_of(choice)) for choice in range(min(len(action.choices), 8))]
        more = f" and {len(action.choices) - len(shown):,} more" if len(action.choices) > len(shown) else ""
        parts.append(f"one of {', '.join(shown)}{more}")
    parts += [f"{each.name} from {min(each.low):.5g} to {max(each.high):.5g}" for each in action.controls[:8]]
    return f"The action is {'; and '.join(parts)}."
