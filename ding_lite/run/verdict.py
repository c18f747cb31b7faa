"""A run's answer in words: which policy it gives, what that scores, and whether it beats its baselines."""

import numpy as np

from ding_lite.experiment.metrics import Line
from ding_lite.experiment.report import baseline_scores
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.printing import presentable
from ding_lite.worker.baselines import RANDOM, baseline_figure
from ding_lite.worker.choosing import Choice
from ding_lite.worker.evaluation import CUT_OFF, FAILED, RETURN, Ranking, is_blank

NO_POLICY = "This run has no policy, since it ended before its first gradient step."
_REASONS = {
    "last_is_best": "its last weights, which were also its best",
    "reached_stop_value": "the weights that reached its stop value",
    "last_is_no_worse": "its last weights, which its best checkpoint did not clearly beat",
    "best_is_better": "its best checkpoint, which clearly beat its last weights",
    "best_is_not_trusted": "its last weights, as in every game that is played by chance",
}


def verdict_on(choice: Choice, algorithm: str, ranking: Ranking, has_fresh_episodes: bool) -> str:
    metrics = choice.evaluation.metrics()
    sentences = [
        f"This {algorithm} run's policy is {_REASONS[choice.reason]}: {choice.path.name}, after "
        f"{choice.train_iter:,} gradient steps.",
        _score(choice, "fresh episodes" if has_fresh_episodes else "held-out rows"),
        *_unfinished(metrics),
    ]
    for name, score in baseline_scores(metrics).items():
        lead, margin = metrics[f"eval/lead/{name}"], metrics.get(f"eval/lead_margin/{name}")
        where = "In return it" if ranking.metric != RETURN else "There it" if choice.scenarios else "It"
        sentences.append(f"{where} {_relation(lead, margin)} {_named(name)}, which scores {score:.5g}.")
    if ranking.metric != RETURN and ranking.metric in metrics and choice.reason != "best_is_not_trusted":
        sentences += _on_the_chosen_metric(choice, ranking)
    return presentable("\n".join(sentences))


def _score(choice: Choice, episodes: str) -> str:
    evaluation, margin = choice.evaluation, choice.margin
    mean, count = evaluation.mean, len(evaluation.scores)
    if is_blank(evaluation.more):
        return "It has no score, since no reward function scored any of its completions."
    if len(choice.scenarios) == 1:
        return (
            f"It scores {mean:.5g} on the one scenario that the env plays, whatever its seed. That scenario also "
            "picked the policy, so on any other it may do worse."
        )
    if count == 1:
        return f"It scores {mean:.5g} in a single episode, which gives no interval."
    if margin is None:
        return f"It scores {mean:.5g} in each of {count:,} {episodes}."
    if choice.scenarios:
        return (
            f"It scores {mean:.5g} on the {len(choice.scenarios):,} scenarios that the env plays, whatever its seed, "
            f"{_interval(mean, margin)}. They also picked the policy, so on others it may do worse."
        )
    return f"It scores {mean:.5g} in {count:,} {episodes}, {_interval(mean, margin)}."


def _unfinished(metrics: Line) -> list[str]:
    sentences = []
    if FAILED in metrics:
        sentences.append(
            f"The env failed in {metrics[FAILED]:.0%} of those episodes, and each counts as no better than the worst "
            "of the others. Mend the env before you trust this score."
        )
    if CUT_OFF in metrics:
        sentences.append(f"{metrics[CUT_OFF]:.0%} of those episodes were cut off, and count by their rewards so far.")
    return sentences


def _on_the_chosen_metric(choice: Choice, ranking: Ranking) -> list[str]:
    metrics, figures = choice.evaluation.metrics(), choice.evaluation.by_episode()
    mean, ours = metrics[ranking.metric], figures[ranking.metric]
    sentence = (
        f"It was chosen for the {'highest' if ranking.sign > 0 else 'lowest'} {ranking.metric}, and has {mean:.5g}"
    )
    is_a_mean = bool(np.isclose(np.nanmean(ours), mean))  # a rating is not
    if np.isnan(ours).any():
        sentence += f" in the {np.count_nonzero(~np.isnan(ours)):,} episodes that gave it"
    if is_a_mean and not choice.scenarios and (margin := _margin(ours)):
        sentence += f", {_interval(mean, margin)}"
    sentences = [f"{sentence}."]
    for name in baseline_scores(metrics):
        theirs = figures.get(baseline_figure(name, ranking.metric))
        if theirs is not None and not np.isnan(leads := ranking.sign * (ours - theirs)).all():
            relation = _relation(float(np.nanmean(leads)), _margin(leads))
            sentences.append(f"In that it {relation} {_named(name)}, which has {np.nanmean(theirs):.5g}.")
    return sentences


def _margin(values: np.ndarray) -> float | None:
    values = values[~np.isnan(values)]
    return margin_of_the_mean(values) if len(values) > 1 else None


def _interval(mean: float, margin: float) -> str:
    return f"with a 95% interval of {mean - margin:.5g} to {mean + margin:.5g}"


def _relation(lead: float, margin: float | None) -> str:
    if margin is None or abs(lead) <= margin:
        return "cannot be told apart from"
    return "beats" if lead > 0 else "is worse than"


def _named(baseline: str) -> str:
    return "random play" if baseline == RANDOM else f"the baseline {baseline}"
