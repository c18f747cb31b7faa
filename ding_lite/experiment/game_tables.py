"""The tables that tell of an evaluation in a game."""

from ding_lite.experiment.metrics import Line
from ding_lite.experiment.section import ReportSection

RATING = "eval/rating"
_RESULTS = ("wins", "draws", "losses")


def game_sections(evaluation: Line) -> list[ReportSection]:
    if RATING not in evaluation:
        return []
    ratings = _under("eval/opponent_rating/", evaluation)
    return [_results(evaluation, list(ratings)), _cross_play(evaluation, ratings | {"policy": evaluation[RATING]})]


def _results(evaluation: Line, opponents: list[str]) -> ReportSection:
    rows = [["opponent", "policy's seat", *_RESULTS]]
    for name in opponents:
        shares = _under(f"eval/against/{name}/", evaluation)
        seats = (key.removesuffix("/wins") for key in shares if key.endswith("/wins"))
        rows += [[name, seat, *(f"{shares[f'{seat}/{kind}']:.0%}" for kind in _RESULTS)] for seat in seats]
    text = "self_N is the policy as it was after N env steps." * any(name.startswith("self_") for name in opponents)
    return ReportSection("Results by seat", text, rows)


def _cross_play(evaluation: Line, ratings: dict[str, float]) -> ReportSection:
    scores, columns = _under("eval/cross_play/", evaluation), list(ratings)[:-1]
    rows = [
        [name, f"{rating:,.0f}", *(f"{scores[key]:.2f}" if (key := f"{name}/{x}") in scores else "" for x in columns)]
        for name, rating in ratings.items()
    ]
    text = (
        "Each row's mean score against each column, where a win is 1 and a draw 0.5. Ratings are Elo's: random play "
        "has 0, and a lead of 400 means a score of 0.91."
    )
    return ReportSection("Cross-play", text, [["", "rating", *columns], *rows])


def _under(prefix: str, line: Line) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in line.items() if name.startswith(prefix)}
