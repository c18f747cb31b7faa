"""A run's answer in words: which policy it gives, what that scores, and whether it beats its baselines."""

import numpy as np

from ding_lite.experiment.metrics import Line
from ding_lite.experiment.report import baseline_scores
from ding_lite.policy.constraints import COST, COST_EPISODES, COST_MARGIN
from ding_lite.rl_utils.moments import margin_of_the_mean
from ding_lite.utils.printing import presentable
from ding_lite.worker.baselines import RANDOM, baseline_figure
from ding_lite.worker.choosing import Choice
from ding_lite.worker.evaluation import CUT_OFF, FAILED, RETURN
from ding_lite.worker.limit_sections import baselines_costs
from ding_lite.worker.limits import Limits, broken_limits
from ding_lite.worker.ranking import Ranking

NO_POLICY = "This run has no policy, since it ended before its first gradient step."
_REASONS = {
    "last_is_best": "its last weights, which were also its best",
    "reached_stop_value": "the weights that reached its stop value",
    "last_is_no_worse": "its last weights, which its best checkpoint did not clearly beat",
    "fixed_action": "a fixed action, which its learner did not beat",
    "best_is_better": "its best checkpoint, which clearly beat its last weights",
}


def verdict_on(choice: Choice, algorithm: str, ranking: Ranking, limits: Limits) -> str:
    metrics = choice.evaluation.metrics()
    which = f"its last weights, {ranking.why_last}" if choice.reason == "always_last" else _REASONS[choice.reason]
    sentences = [
        f"This {algorithm} run's policy is {which}: {choice.path.name}, after {choice.train_iter:,} gradient steps.",
        _score(choice, ranking),
        *_unfinished(metrics),
        *_costs(limits, metrics),
    ]
    if reason := ranking.why_unacceptable(metrics):
        sentences.insert(0, f"This run found no policy within its limits. In the nearest, {reason}.")
        sentences.append("If the limits can be kept at all, train for longer.")
    subject = "There it" if choice.scenarios else "It"
    if ranking.metric != RETURN:
        subject = "In return it"
    for name, score in baseline_scores(metrics).items():
        lead, margin = metrics[f"eval/lead/{name}"], metrics.get(f"eval/lead_margin/{name}")
        sentences.append(f"{subject} {_relation(lead, margin)} {_named(name)}, which scores {score:.5g}.")
        if broken := broken_limits(limits, baselines_costs(limits, metrics, name)):
            sentences[-1] = f"{sentences[-1][:-1]} but breaks the limit on {' and '.join(broken)}."
    if ranking.metric != RETURN and ranking.metric in metrics and not ranking.why_last:
        sentences += _on_the_chosen_metric(choice, ranking)
    return presentable("\n".join(sentences))


def _score(choice: Choice, ranking: Ranking) -> str:
    evaluation, margin, episodes = choice.evaluation, choice.margin, ranking.scored_on
    mean, count = evaluation.mean, len(evaluation.scores)
    if reason := ranking.why_unscored(evaluation.other_metrics):
        return f"It has no score, since {reason}."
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


def _costs(limits: Limits, metrics: Line) -> list[str]:
    sentences = []
    for name, limit in limits.items():
        mean, margin = metrics[COST + name], metrics.get(COST_MARGIN + name)
        side = "above" if name in broken_limits(limits, metrics) else "within"
        sentence = (
            f"Its {name} averages {mean:.5g} in {metrics[COST_EPISODES]:,.0f} episodes, {side} the limit of {limit:g}"
        )
        sentences.append(f"{sentence}, {_interval(mean, margin)}." if margin else f"{sentence}.")
    return sentences


def _on_the_chosen_metric(choice: Choice, ranking: Ranking) -> list[str]:
    metrics, figures = choice.evaluation.metrics(), choice.evaluation.by_episode()
    mean, of_the_policy = metrics[ranking.metric], figures[ranking.metric]
    sentence = (
        f"It was chosen for the {'highest' if ranking.sign > 0 else 'lowest'} {ranking.metric}, and has {mean:.5g}"
    )
    is_a_mean = bool(np.isclose(np.nanmean(of_the_policy), mean))  # a rating is not
    if np.isnan(of_the_policy).any():
        sentence += f" in the {np.count_nonzero(~np.isnan(of_the_policy)):,} episodes that gave it"
    margin = _margin(of_the_policy)
    if is_a_mean and margin and not choice.scenarios:
        sentence += f", {_interval(mean, margin)}"
    sentences = [f"{sentence}."]
    for name in baseline_scores(metrics):
        of_the_baseline = figures.get(baseline_figure(name, ranking.metric))
        if of_the_baseline is None:
            continue
        leads = ranking.sign * (of_the_policy - of_the_baseline)
        if not np.isnan(leads).all():
            relation = _relation(float(np.nanmean(leads)), _margin(leads))
            sentences.append(f"In that it {relation} {_named(name)}, which has {np.nanmean(of_the_baseline):.5g}.")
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
