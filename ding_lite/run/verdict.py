"""A run's answer in words: which policy it gives, what that scores, and whether it beats its baselines."""

from ding_lite.experiment.metrics import Line
from ding_lite.experiment.report import baseline_scores
from ding_lite.utils.printing import presentable
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.choosing import Choice
from ding_lite.worker.evaluation import CUT_OFF, FAILED, RETURN, Ranking, is_blank

NO_POLICY = "This run has no policy, since it ended before its first gradient step."
_REASONS = {
    "last_is_best": "its last weights, which were also its best",
    "last_is_no_worse": "its last weights, which its best checkpoint did not clearly beat",
    "best_is_better": "its best checkpoint, which clearly beat its last weights",
    "best_is_not_trusted": "its last weights, as in every game that is played by chance",
}


def verdict_on(choice: Choice, algorithm: str, ranking: Ranking, has_fresh_episodes: bool) -> str:
    metrics = choice.evaluation.metrics()
    sentences = [
        f"This {algorithm} run's policy is {_REASONS[choice.reason]}: {choice.path.name}, after "
        f"{choice.train_iter:,} gradient steps.",
        _score(choice, has_fresh_episodes),
        *_unfinished(metrics),
    ]
    if ranking.metric != RETURN and ranking.metric in metrics and choice.reason != "best_is_not_trusted":
        extreme = "highest" if ranking.sign > 0 else "lowest"
        sentences.append(f"It was chosen for the {extreme} {ranking.metric}, and has {metrics[ranking.metric]:.5g}.")
    sentences += [_against(name, score, metrics) for name, score in baseline_scores(metrics).items()]
    return presentable("\n".join(sentences))


def _score(choice: Choice, has_fresh_episodes: bool) -> str:
    evaluation = choice.evaluation
    mean, margin, count = evaluation.mean, evaluation.margin, len(evaluation.scores)
    episodes = "fresh episodes" if has_fresh_episodes else "held-out rows"
    if is_blank(evaluation.more):
        return "It has no score, since no reward function scored any of its completions."
    if margin is None:
        return f"It scores {mean:.5g} in a single episode, which gives no interval."
    if len(set(evaluation.scores)) == 1:
        sentence = f"It scores {mean:.5g} in each of {count:,} {episodes}."
        if choice.reason == "best_is_better" and has_fresh_episodes:
            sentence += " If the env plays only one scenario, that one also picked it, and flatters it."
        return sentence
    interval = f"with a 95% interval of {mean - margin:.5g} to {mean + margin:.5g}"
    if choice.scenarios_repeat:
        return (
            f"It scores {mean:.5g} in {count:,} episodes, {interval}. The env plays these scenarios whatever its "
            "seed, so they also picked the policy, and flatter it."
        )
    return f"It scores {mean:.5g} in {count:,} {episodes}, {interval}."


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


def _against(name: str, score: float, metrics: Line) -> str:
    lead, margin = metrics[f"eval/lead/{name}"], metrics.get(f"eval/lead_margin/{name}")
    baseline = "random play" if name == RANDOM else f"the baseline {name}"
    if margin is not None and lead > margin:
        return f"It beats {baseline}, which scores {score:.5g}."
    if margin is not None and lead < -margin:
        return f"It is worse than {baseline}, which scores {score:.5g}."
    return f"It cannot be told apart from {baseline}, which scores {score:.5g}."
