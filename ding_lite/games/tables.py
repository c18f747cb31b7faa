"""A game's part of the report: results by seat, cross-play and ratings."""

from collections.abc import Sequence

from ding_lite.experiment.metrics import Line
from ding_lite.experiment.report import curve, returns_axes, unit_of
from ding_lite.experiment.section import ReportSection

RATING, OPPONENT_RATING, CROSS_PLAY = "eval/rating", "eval/opponent_rating/", "eval/cross_play/"
POLICY = "policy"
"""The name of the policy under training, in the cross-play metrics and table."""
_RESULTS = ("wins", "draws", "losses")


def game_sections(evaluation: Line, lines: Sequence[Line]) -> list[ReportSection]:
    sections = []
    if RATING in evaluation:
        ratings = _under(OPPONENT_RATING, evaluation)
        sections += [_results(evaluation, list(ratings)), _cross_play(evaluation, ratings)]
    if any(RATING in line for line in lines):
        sections.append(_rating_chart(lines))
    return sections


def _results(evaluation: Line, opponents: list[str]) -> ReportSection:
    rows = [["opponent", "policy's seat", *_RESULTS]]
    for name in opponents:
        shares = _under(f"eval/against/{name}/", evaluation)
        for seat in [key.removesuffix("/wins") for key in shares if key.endswith("/wins")]:
            rows.append([name, seat, *(f"{shares[f'{seat}/{result}']:.0%}" for result in _RESULTS)])
    has_past_selves = any(name.startswith("self_") for name in opponents)
    text = "self_N is the policy as it was after N env steps." if has_past_selves else ""
    return ReportSection("Results by seat", text, rows)


def _cross_play(evaluation: Line, opponent_ratings: dict[str, float]) -> ReportSection:
    rows = [["", "rating", *opponent_ratings]]
    for name, rating in (opponent_ratings | {POLICY: evaluation[RATING]}).items():
        scores = [evaluation.get(f"{CROSS_PLAY}{name}/{opponent}") for opponent in opponent_ratings]
        rows.append([name, f"{rating:,.0f}", *("" if score is None else f"{score:.2f}" for score in scores)])
    text = (
        "Each row's mean score against each column, where a win is 1 and a draw 0.5. Ratings are Elo's: random play "
        "has 0, and a lead of 400 means a score of 0.91."
    )
    return ReportSection("Cross-play", text, rows)


def _rating_chart(lines: Sequence[Line]) -> ReportSection:
    axes = returns_axes(unit_of(lines))
    axes.plot(*curve(lines, RATING), marker="o", markersize=3)
    axes.set(ylabel="Elo rating; random play has 0")
    return ReportSection("Rating", figure=axes.figure)


def _under(prefix: str, line: Line) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in line.items() if name.startswith(prefix)}
