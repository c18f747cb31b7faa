"""What a study leaves in its folder: `tuning.json` and `report.html`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ding_lite.config.describing import plain
from ding_lite.config.nesting import value_in
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.report import returns_axes
from ding_lite.experiment.section import ReportSection
from ding_lite.tuning.search import Trial
from ding_lite.tuning.space import Space, in_words
from ding_lite.tuning.verdict import Finalist, Verdict
from ding_lite.worker.ranking import Ranking

_WHOSE_SCORES = "Each score is of the policy that its run chose, the last weights or the best, on fresh episodes."


def summary_of(
    verdict: Verdict, trials: Sequence[Trial], seeds: Sequence[int], importances: Mapping[str, float], ranking: Ranking
) -> dict[str, Any]:
    """The content of `tuning.json`."""

    def finalist(each: Finalist) -> dict[str, Any]:
        interval = (
            None if each.gain is None or each.margin is None else [each.gain - each.margin, each.gain + each.margin]
        )
        figures = {"scores": each.scores, "mean": each.mean, "gain": each.gain, "interval": interval}
        return {"trial": each.trial.number, "values": each.trial.values} | figures

    searched = [
        {"trial": each.number, "values": each.values, "state": each.outcome.state, "search_score": each.outcome.score}
        | {"seconds": round(each.outcome.seconds, 2), "error": each.outcome.error or None}
        | ({"policy": each.outcome.policy} if each.outcome.policy else {})
        for each in trials
    ]
    whole = {
        "helped": verdict.helped,
        "verdict": _sentence(verdict, ranking),
        "seeds": seeds,
        "best": finalist(verdict.winner),
    }
    whole |= {"original": finalist(verdict.original), "finalists": list(map(finalist, verdict.rivals))}
    return dict(plain(whole | {"scored_by": _signed(ranking), "importances": importances, "trials": searched}))


def verdict_sections(verdict: Verdict, original: Mapping[str, Any], ranking: Ranking) -> list[ReportSection]:
    """`original` is the config as given, with its defaults."""
    scores = [["config", f"mean {_measure(ranking)}", "gain", "95% interval", "each seed"]]
    for each in verdict.original, *verdict.rivals:
        name = "original" if each is verdict.original else f"trial {each.trial.number}"
        gain = ["", ""]
        if each.gain is not None and each.margin is not None:
            gain = [f"{each.gain:+.4g}", f"{each.gain - each.margin:+.4g} to {each.gain + each.margin:+.4g}"]
        seeds = ", ".join(_score(score) for score in each.scores)
        scores.append([name + " (best.yaml)" * (each is verdict.winner), _score(each.mean), *gain, seeds])
    changes = [
        [key, _text(key, value_in(original, key)), _text(key, value)]
        for key, value in verdict.winner.trial.values.items()
    ]
    retrained = ReportSection("Retrained on fresh seeds", f"{_sentence(verdict, ranking)}\n{_WHOSE_SCORES}", scores)
    if not changes:
        return [retrained]
    return [ReportSection("Tuned options", table=[["option", "original", "tuned"], *changes]), retrained]


def write_study_report(
    folder: Path,
    sections: Sequence[ReportSection],
    trials: Sequence[Trial],
    space: Space,
    importances: Mapping[str, float],
    ranking: Ranking,
) -> None:
    states = ", ".join(f"{count} {state}" for state, count in Counter(each.outcome.state for each in trials).items())
    progress = (
        f"Of {len(trials)} trials, {states}. The highest scores here are partly luck, so they are not the verdict."
    )
    searched = in_words(space)
    mattered = [
        [key, f"{importances[key]:.0%}" if key in importances else "", searched[key]]
        for key in {**importances, **space}
    ]
    caveat = "How much each option sets the best quarter of the trials apart. With few trials it is rough."
    rows = [
        [
            each.number,
            each.outcome.state,
            _score(each.outcome.score, ""),
            each.outcome.policy_in_words,
            f"{each.outcome.seconds:.0f}",
        ]
        + [_text(key, each.values[key]) if each.values else "as given" for key in space]
        + [each.outcome.error.partition("\n")[0]]
        for each in trials
    ]
    with chart_style():
        more = [
            ReportSection("The search", progress, figure=_progress(trials, ranking)),
            ReportSection(
                "Which options mattered",
                caveat if importances else "There are too few trials to tell.",
                [["option", "importance", "searched"], *mattered],
            ),
            ReportSection(
                "Trials",
                table=[
                    [
                        "trial",
                        "state",
                        "score",
                        "policy",
                        "seconds",
                        *(key.partition(".")[2] for key in space),
                        "error",
                    ],
                    *rows,
                ],
            ),
        ]
        write_page(folder / "report.html", f"Tuning {folder.name}", [*reversed(sections), *more])


def _progress(trials: Sequence[Trial], ranking: Ranking) -> Any:
    axes = returns_axes("trial")
    axes.set_ylabel(_measure(ranking))
    finished = [(each.number, each.outcome.score) for each in trials if each.outcome.score is not None]
    pruned = [(each.number, each.outcome.rungs[-1]) for each in trials if each.outcome.state == "pruned"]
    if pruned:
        axes.plot(*zip(*pruned), "x", color="0.6", label="pruned, at its last score")
    if finished:
        axes.plot(*zip(*finished), "o", label="finished")
        best = [max(score for _, score in finished[: index + 1]) for index in range(len(finished))]
        axes.step([number for number, _ in finished], best, where="post", linewidth=1, label="best so far")
        axes.legend()
    axes.xaxis.get_major_locator().set_params(integer=True)
    return axes.figure


def _sentence(verdict: Verdict, ranking: Ranking) -> str:
    if ranking == Ranking():
        return verdict.sentence()
    negated = ", negated so that higher is better" if ranking.sign < 0 else ""
    return f"{verdict.sentence()} These scores are of {ranking.metric}{negated}."


def _signed(ranking: Ranking) -> str:
    return f"-{ranking.metric}" if ranking.sign < 0 else ranking.metric


def _measure(ranking: Ranking) -> str:
    return "return" if ranking == Ranking() else _signed(ranking)


def _score(score: float | None, otherwise: str = "broke") -> str:
    return otherwise if score is None else f"{score:.5g}"


def _text(key: str, value: Any) -> str:
    """The key goes through `plain` too, since it may show that the value is a secret."""
    return json.dumps(plain({key: value})[key], ensure_ascii=False)
