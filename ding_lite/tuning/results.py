"""A study's result as the user reads it: `tuning.json`, the printed tables and `report.html`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ding_lite.config.describing import plain
from ding_lite.config.nesting import value_in
from ding_lite.experiment.page import chart_style, write_page
from ding_lite.experiment.report import returns_axes
from ding_lite.experiment.section import ReportSection
from ding_lite.tuning.records import Trial
from ding_lite.tuning.space import Space, space_in_words
from ding_lite.tuning.verdict import Contender, StudyVerdict
from ding_lite.worker.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WHOSE_SCORES = "Each score is of the policy that its run chose, the last weights or the best, on fresh episodes."


@dataclass(frozen=True)
class StudyResult:
    """All that the files and tables of a finished study are made from."""

    verdict: StudyVerdict
    trials: Sequence[Trial]
    fresh_seeds: Sequence[int]
    importances: Mapping[str, float]
    space: Space
    original: Mapping[str, Any]  # the config as given, with every default filled in
    ranking: Ranking  # the metric of every score


def summary_of(result: StudyResult) -> dict[str, Any]:
    """The content of `tuning.json`."""
    verdict = result.verdict
    summary = {
        "helped": verdict.helped,
        "verdict": _verdict_sentence(result),
        "seeds": result.fresh_seeds,
        "best": _contender_summary(verdict.winner),
        "original": _contender_summary(verdict.original),
        "finalists": [_contender_summary(finalist) for finalist in verdict.finalists],
        "scored_by": _signed_metric(result.ranking),
        "importances": result.importances,
        "trials": [_trial_summary(trial) for trial in result.trials],
    }
    return dict(plain(summary))


def _contender_summary(contender: Contender) -> dict[str, Any]:
    gain = contender.gain
    return {
        "trial": contender.trial.number,
        "values": contender.trial.values,
        "scores": contender.scores,
        "mean": contender.mean,
        "gain": gain.mean if gain else None,
        "interval": [gain.low, gain.high] if gain else None,
    }


def _trial_summary(trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    summary: dict[str, Any] = {
        "trial": trial.number,
        "values": trial.values,
        "state": outcome.state,
        "search_score": outcome.score,
        "seconds": round(outcome.seconds, 2),
        "error": outcome.error or None,
    }
    if outcome.policy:
        summary["policy"] = outcome.policy
    return summary


def verdict_sections(result: StudyResult) -> list[ReportSection]:
    """The tables that a study prints: the tuned options, unless the original won, and then the fresh scores."""
    if result.verdict.winner.trial.is_original:
        return [_fresh_scores_section(result)]
    return [_tuned_options_section(result), _fresh_scores_section(result)]


def write_study_report(folder: Path, result: StudyResult) -> None:
    with chart_style():
        sections = [
            *reversed(verdict_sections(result)),  # a page opens with the verdict, while a terminal ends with it
            _search_section(result),
            _importance_section(result),
            _trials_section(result),
        ]
        write_page(folder / "report.html", f"Tuning {folder.name}", sections)


def _tuned_options_section(result: StudyResult) -> ReportSection:
    table = [["option", "original", "tuned"]]
    for key, value in result.verdict.winner.trial.values.items():
        table.append([key, _value_text(key, value_in(result.original, key)), _value_text(key, value)])
    return ReportSection("Tuned options", table=table)


def _fresh_scores_section(result: StudyResult) -> ReportSection:
    verdict = result.verdict
    table = [["config", f"mean {_score_label(result.ranking)}", "gain", "95% interval", "each seed"]]
    for contender in verdict.original, *verdict.finalists:
        name = "original" if contender is verdict.original else f"trial {contender.trial.number}"
        if contender is verdict.winner:
            name += " (best.yaml)"
        gain = contender.gain
        gain_cells = [f"{gain.mean:+.4g}", f"{gain.low:+.4g} to {gain.high:+.4g}"] if gain else ["", ""]
        scores = ", ".join(_score_text(score) for score in contender.scores)
        table.append([name, _score_text(contender.mean), *gain_cells, scores])
    return ReportSection("Retrained on fresh seeds", f"{_verdict_sentence(result)}\n{_WHOSE_SCORES}", table)


def _search_section(result: StudyResult) -> ReportSection:
    counts = Counter(trial.outcome.state for trial in result.trials)
    states = ", ".join(f"{count} {state}" for state, count in counts.items())
    caveat = "The highest scores here are partly luck, so they are not the verdict."
    text = f"Of {len(result.trials)} trials, {states}. {caveat}"
    return ReportSection("The search", text, figure=_search_chart(result))


def _search_chart(result: StudyResult) -> "Figure":
    """Each trial's score against its number, and a line for the best score so far."""
    axes = returns_axes("trial")
    axes.set_ylabel(_score_label(result.ranking))
    axes.xaxis.get_major_locator().set_params(integer=True)
    pruned = {trial.number: trial.outcome.rungs[-1] for trial in result.trials if trial.outcome.state == "pruned"}
    if pruned:
        axes.plot(list(pruned), list(pruned.values()), "x", color="0.6", label="pruned, at its last score")
    finished = {trial.number: trial.outcome.score for trial in result.trials if trial.outcome.score is not None}
    if finished:
        axes.plot(list(finished), list(finished.values()), "o", label="finished")
        best_so_far = list(accumulate(finished.values(), max))
        axes.step(list(finished), best_so_far, where="post", linewidth=1, label="best so far")
        axes.legend()
    return axes.figure


def _importance_section(result: StudyResult) -> ReportSection:
    searched = space_in_words(result.space)
    table = [["option", "importance", "searched"]]
    table += [[key, f"{share:.0%}", searched[key]] for key, share in result.importances.items()]
    table += [[key, "", searched[key]] for key in result.space if key not in result.importances]
    if result.importances:
        text = "How much each option sets the best quarter of the trials apart. With few trials it is rough."
    else:
        text = "There are too few trials to tell."
    return ReportSection("Which options mattered", text, table)


def _trials_section(result: StudyResult) -> ReportSection:
    option_names = [key.partition(".")[2] for key in result.space]
    table = [["trial", "state", "score", "policy", "seconds", *option_names, "error"]]
    for trial in result.trials:
        outcome = trial.outcome
        score = _score_text(outcome.score, missing="")
        row = [str(trial.number), outcome.state, score, outcome.policy_in_words, f"{outcome.seconds:.0f}"]
        for key in result.space:
            row.append("as given" if trial.is_original else _value_text(key, trial.values[key]))
        row.append(outcome.error.partition("\n")[0])
        table.append(row)
    return ReportSection("Trials", table=table)


def _verdict_sentence(result: StudyResult) -> str:
    """The verdict, with the name of the metric unless that is the return."""
    sentence, ranking = result.verdict.sentence(), result.ranking
    if ranking == Ranking():
        return sentence
    negated = ", negated so that higher is better" if ranking.sign < 0 else ""
    return f"{sentence} These scores are of {ranking.metric}{negated}."


def _signed_metric(ranking: Ranking) -> str:
    return f"-{ranking.metric}" if ranking.sign < 0 else ranking.metric


def _score_label(ranking: Ranking) -> str:
    return "return" if ranking == Ranking() else _signed_metric(ranking)


def _score_text(score: float | None, missing: str = "broke") -> str:
    return missing if score is None else f"{score:.5g}"


def _value_text(key: str, value: Any) -> str:
    """An option's value as JSON. `plain` is given the key too, since the key may show that the value is a secret."""
    return json.dumps(plain({key: value})[key], ensure_ascii=False)
