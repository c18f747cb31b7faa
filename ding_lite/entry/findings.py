"""The usual reasons why a run does not learn, each found from the run's own figures. See docs/diagnosing.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ding_lite.config.nesting import flattened
from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import MASK, Arrays, rows_in
from ding_lite.experiment.metrics import Line, step_of
from ding_lite.experiment.report import curve, last_evaluation
from ding_lite.experiment.section import Finding
from ding_lite.policy.actor import Actor
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.inspection import estimates_for
from ding_lite.utils.notices import notify
from ding_lite.worker.baselines import RANDOM
from ding_lite.worker.limit_sections import baselines_costs
from ding_lite.worker.limits import Limits, broken_limits
from ding_lite.worker.training_sample import TrainingSample

_FEWEST_LINES = 3  # of a metric, for its course to mean anything
_FEWEST_ROWS = 50  # of sampled observations
_LARGE_KL, _LARGE_CLIP_FRACTION = 0.1, 0.5
_COLLAPSED = 0.03  # of the uniform policy's entropy, or of half the action's range
_SURE = 0.2  # on the same scale
_NOTHING_EXPLAINED = 0.02
_AT_A_BOUND = 0.99  # of the way from the middle
_STUCK_SHARE = 0.95
_FAR_BEYOND = 100  # times; a value of the past was logged at a scale that is known only roughly
_LOST_SHARE = 0.5  # of the best policy's lead over random play


@dataclass(frozen=True)
class FinishedRun:
    """What a check may look at."""

    policy: Policy
    """With the weights that the run chose, which may be from early in it."""
    lines: Sequence[Line]
    """All of `metrics.jsonl`."""
    evaluation: Line
    """That policy's metrics on fresh episodes. With random play as a baseline, they include its lead over that,
    `eval/lead/random`, and half the width of the lead's 95% interval, `eval/lead_margin/random`."""
    rewards: dict[str, float]
    """Training's `low`est and `high`est reward, and whether any episode truly `ended`."""
    obs: Arrays
    """Observations from all through training, with a row for each player. Empty if there are too few."""
    policy_outputs: Arrays
    """For those rows, whichever the policy has of `probs` and `q` (rows, parts of the action, choices), `mean` and
    `std` (rows, continuous elements) and `value` (rows,). For continuous actions `q` is (rows,)."""
    limits: Limits
    """The run's `constraints`."""

    def late(self, name: str) -> float:
        """A metric's median over the run's second half. With too few values it is NaN, which fails every comparison."""
        values = curve(self.lines, name)[1]
        return float(np.median(values[len(values) // 2 :])) if len(values) >= _FEWEST_LINES else np.nan

    def advice(self, *wanted: tuple[str, str], condition: str = "") -> str:
        """A sentence such as "Lower policy.x (now 3)", from (verb, key) pairs, for the keys that this algorithm has."""
        now = {f"policy.{key}": value for key, value in flattened(self.policy.cfg.model_dump()).items()}
        advice = ", or ".join(f"{verb} {key} (now {now[key]})" for verb, key in wanted if key in now)
        sentence = f"{condition}, {advice}." if condition else f"{advice[:1].upper()}{advice[1:]}."
        return sentence if advice else ""

    @property
    def ways_to_slow_down(self) -> list[tuple[str, str]]:
        """For `advice`: the ways to learn more slowly."""
        return [("lower", f"policy.learn.learning_rate{which}") for which in ("", "_q", "_critic")]

    @property
    def ways_to_explore(self) -> list[tuple[str, str]]:
        """For `advice`: the ways to explore more."""
        return [
            ("raise", f"policy.{key}") for key in ("learn.entropy_weight", "other.eps.decay", "collect.noise_sigma")
        ]


def findings_of(
    policy: Policy, sample: TrainingSample, lines: Sequence[Line], evaluation: Line, limits: Limits
) -> list[Finding]:
    """What each of `CHECKS` finds. A finding is named after its check, without the underscore."""
    obs, outputs = _sampled_rows(policy, sample)
    run = FinishedRun(policy, lines, evaluation, sample.rewards, obs, outputs, limits)
    findings = []
    for check in CHECKS:
        name = check.__name__.removeprefix("_")
        try:
            found = check(run)
        except Exception as error:  # the other checks still count
            notify(f"The run could not be checked for {name}: {type(error).__name__}: {error}")
            continue
        if found:
            findings.append(Finding(name, *found))
    return findings


def _sampled_rows(policy: Policy, sample: TrainingSample) -> tuple[Arrays, Arrays]:
    """The live players' observations in the sample, and the policy's outputs for them."""
    obs = sample.observations.rows()
    if not obs or rows_in(obs) < _FEWEST_ROWS:
        return {}, {}
    outputs = estimates_for(policy, obs, Actor(policy).first_state(rows_in(obs)))
    rows = policy.players.split(obs)
    live = policy.players.live(rows)
    if live is None:
        return rows, outputs
    return take(rows, np.flatnonzero(live)), take(outputs, np.flatnonzero(live))


Found = tuple[str, str] | None
"""What a check returns: the evidence and what to try, each in whole sentences, or None if all is well."""


def _no_reward(run: FinishedRun) -> Found:
    low, high = run.rewards.get("low", 0), run.rewards.get("high", 1)
    dataset = run.policy.plan.dataset
    if low != high or (low and run.rewards["ended"]) or (dataset and not dataset.needs_rewards):
        return None
    ending = ", and no episode ended before its time limit" if low else ""
    return (
        f"No reward was ever seen: every training step gave {low:g}{ending}. So no action looked better than another.",
        "Check that the env pays a reward. If it is only rare, reward progress too, or start from an easier setting. "
        + run.advice(("set", "policy.curiosity"), ("set", "policy.collect.demo_path")),
    )


def _constant_inputs(run: FinishedRun) -> Found:
    """Inputs that never change. Many sound envs have a few, so those count only if the run has got nowhere."""
    inputs, names, is_all = run.policy.inputs, list[str](), True
    padding = {each.present for each in inputs.layout.sequences}
    for key, field in inputs.layout.fields.items():
        if key == MASK or key in padding or key in inputs.layout.bounds_keys:
            continue
        if key in inputs.normalisers:  # it has seen all the data
            moments = inputs.normalisers[key].moments
            same = np.sqrt(moments.variance) <= 1e-9 * np.abs(moments.mean)
        else:
            rows = inputs.real_rows(run.obs, key) if run.obs else np.zeros(0)
            same = (rows == rows[0]).all(0) if len(rows) >= _FEWEST_ROWS else np.zeros(1, bool)
        is_all &= bool(same.all())
        if same.all():
            names.append(field.label)
        elif field.dtype == "float32" and key in inputs.normalisers:
            names += [inputs.label_of(key, element) for element in np.flatnonzero(same).tolist()]
    if not names or not (is_all or _no_better_than_random(run)):
        return None
    listed = ", ".join(names[:4])
    if len(names) > 4:
        listed += f" and {len(names) - 4:,} more"
    return (
        f"Some inputs are constant: {listed} never changed, as far as training has seen.",
        "If they should vary, check that the env fills them in. A policy cannot react to what it cannot see.",
    )


def _clipped_inputs(run: FinishedRun) -> Found:
    """An input far outside its training range. That is harmless if a good policy merely reaches new states."""
    last, training = run.evaluation, curve(run.lines, "collect/return_mean")[1]
    is_harmless = _is_clearly_ahead(last) and len(training) and last["eval/return_mean"] >= training[-1]
    for name, share in last.items():
        if name.startswith("eval/clipped/") and (share >= _STUCK_SHARE or not is_harmless):
            return (
                f"An input is at the clip: {name.removeprefix('eval/clipped/')} was over 10 standard deviations from "
                f"its training mean in {share:.0%} of the final evaluation's steps.",
                "Give the policy a quantity that keeps its range, such as a change or a ratio instead of a level, or "
                "train on the range that you evaluate on.",
            )
    return None


def _steps_too_large(run: FinishedRun) -> Found:
    kl, clipped = run.late("train/approx_kl"), run.late("train/clip_fraction")
    too_large = _LARGE_KL / 2 if clipped > _LARGE_CLIP_FRACTION else _LARGE_KL
    if np.isnan(clipped) or not kl > too_large:  # IMPALA clips nothing, and its KL comes from its lag
        return None
    return (
        f"The policy's steps are too large: late in the run, its KL divergence from the collecting policy was "
        f"{kl:.2g}, and {clipped:.0%} of the samples were clipped. About 0.02 and 20% are usual.",
        run.advice(
            *run.ways_to_slow_down, ("set", "policy.learn.target_kl"), ("lower", "policy.learn.epoch_per_collect")
        ),
    )


def _entropy_collapsed(run: FinishedRun) -> Found:
    """Entropy that fell early, with a flat score after it. A policy that has mastered its task is certain too."""
    outputs, (steps, entropy) = run.policy.outputs, curve(run.lines, "train/entropy")
    if len(entropy) < _FEWEST_LINES or outputs.kind == "hybrid":
        return None
    if outputs.controls:  # a Gaussian's deviation, where 1 is half the action's range
        left = np.exp(entropy / outputs.controls) / np.sqrt(2 * np.pi * np.e)
    else:
        left = entropy / max(np.log(outputs.sizes).sum(), 1e-9)
    if run.policy.cfg.learn.learner.hook.load_ckpt_before_run and left[0] < _SURE:
        return None  # it began with a skill, and was sure of it from the start
    early = steps <= max(steps[-1] / 3, steps[1])
    if not (np.median(left[~early]) < _COLLAPSED and left[early].min() < _COLLAPSED):
        return None
    since, (times, scores) = steps[(left < _COLLAPSED).argmax()], curve(run.lines, "eval/return_mean")
    after, noise = scores[times >= since], last_evaluation(run.lines).get("eval/lead_margin/random", 0)
    if after[-1] - after[0] > noise:
        return None
    return (
        f"Entropy collapsed: it was down to {entropy[steps == since][-1]:.2g} by step {since:,}, so the policy stopped "
        "trying other actions, and its score has not risen since.",
        run.advice(*run.ways_to_explore, *run.ways_to_slow_down, condition="If a better score is possible"),
    )


def _critic_explains_nothing(run: FinishedRun) -> Found:
    """A useless critic. It counts only for a poor policy, since a good one's returns may vary by chance alone."""
    explained = run.late("train/explained_variance")
    if not explained < _NOTHING_EXPLAINED:
        return None
    if "eval/lead_margin/random" not in run.evaluation or _is_clearly_ahead(run.evaluation):
        return None
    slower = run.ways_to_slow_down[:1] if explained < -0.5 else []
    return (
        f"The critic explains nothing: its explained variance was {explained:.2f} late in the run, where 1 is perfect.",
        "Put what the reward depends on into the observation, or reduce the reward's noise. "
        + run.advice(
            *slower,
            ("raise", "policy.learn.value_weight"),
            ("lower", "policy.collect.discount_factor"),
        ),
    )


def _impossible_values(run: FinishedRun) -> Found:
    gamma, values = run.policy.plan.gamma, run.policy_outputs.get("value", run.policy_outputs.get("q"))
    if values is None or gamma >= 1 or not run.rewards or run.policy.changes_rewards():
        return None
    if run.policy.typical_step.count:  # any number of short steps can be rewarded within the horizon
        return None
    rewards = np.array([min(run.rewards["low"], 0), max(run.rewards["high"], 0)])
    unit = 1 / run.policy.reward_scale.factor if run.policy.reward_scale else 1.0
    bonus = np.nan_to_num(run.late("train/alpha") * max(abs(run.late("train/entropy")), 1)) * unit
    low, high = rewards / (1 - gamma)
    typical = float(np.median(values))
    slack = 0.5 * (high - low) + unit + 2 * bonus / (1 - gamma)
    peak = unit * max(curve(run.lines, "train/target_q")[1], key=abs, default=0)
    said = f"typically expects {typical:.4g}"
    if typical <= high + slack and (typical >= low - slack or run.policy.cfg.offline):  # those are wary on purpose
        if abs(peak) <= _FAR_BEYOND * (high - low + slack):
            return None
        said = f"expected about {peak:.2g} at one time"
    return (
        f"Values are beyond what the rewards allow: the critic {said}, but rewards from "
        f"{run.rewards['low']:.4g} to {run.rewards['high']:.4g}, discounted by {gamma:g}, sum to between "
        f"{low:.4g} and {high:.4g}.",
        run.advice(
            *run.ways_to_slow_down, ("lower", "policy.learn.target_theta"), ("raise", "policy.learn.target_update_freq")
        ),
    )


def _actions_at_bounds(run: FinishedRun) -> Found:
    """An action that stays at one bound. Swinging from one bound to the other is often the best control."""
    has_shares = any(field.is_simplex for field in run.policy.spec.action.fields.values())
    if "mean" not in run.policy_outputs or not run.policy.outputs.bounded or has_shares:
        return None
    shares = np.stack([(sign * run.policy_outputs["mean"] >= _AT_A_BOUND).mean(0) for sign in (-1, 1)])
    stuck = np.flatnonzero(shares.max(0) >= _STUCK_SHARE)
    if not len(stuck):
        return None
    side = ("lower", "upper")[shares[:, stuck[0]].argmax()]
    more = f" So are {len(stuck) - 1} more." if len(stuck) > 1 else ""
    return (
        f"An action is stuck at its bound: continuous element {stuck[0]} is at its {side} bound in "
        f"{shares[:, stuck[0]].max():.0%} of the sampled observations.{more}",
        "If the best action lies beyond, widen the action space. Otherwise the actor has saturated. "
        + run.advice(
            *run.ways_to_slow_down[:1],
            ("lower", "policy.learn.learning_rate_actor"),
            ("lower", "policy.learn.learning_rate_policy"),
        ),
    )


def _final_below_best(run: FinishedRun) -> Found:
    last = last_evaluation(run.lines)
    if "eval/lead_margin/random" not in last:
        return None
    usable = [line for line in run.lines if "eval/return_mean" in line and not broken_limits(run.limits, line)]
    best = max(usable, key=lambda line: line["eval/return_mean"], default=last)
    lost = best["eval/return_mean"] - last["eval/return_mean"]
    margins = [line.get("eval/lead_margin/random", 0) for line in (best, last)]
    if not (
        _is_clearly_ahead(best)
        and best["train_iter"]
        and lost > max(_LOST_SHARE * best["eval/lead/random"], np.hypot(*margins))
    ):
        return None
    return (
        f"Training lost ground: the last weights scored {last['eval/return_mean']:.5g}, and those at step "
        f"{best.get('eval/env_step') or step_of(best):,.0f} scored {best['eval/return_mean']:.5g}.",
        run.advice(*run.ways_to_slow_down, ("set", "policy.learn.lr_scheduler")),
    )


def _no_better_than_random(run: FinishedRun) -> Found:
    last = run.evaluation
    margin = last.get("eval/lead_margin/random")
    if margin is None or last["eval/lead/random"] > margin / 4:
        return None
    if broken_limits(run.limits, baselines_costs(run.limits, last, RANDOM)):
        return None  # random play's score is bought with costs that the policy may not have
    evidence = (
        f"The policy has no clear lead over random play: it scores {last['eval/return_mean']:.5g}, and random actions "
        f"{last['eval/baseline/random']:.5g} on the same episodes "
        f"(difference {last['eval/lead/random']:+.3g} ± {margin:.3g})."
    )
    outputs = [run.policy_outputs[name] for name in ("probs", "mean", "q") if name in run.policy_outputs]
    if outputs and all(np.allclose(output, output[0], 1e-4, 1e-6) for output in outputs):
        advice = "If the inputs vary, large steps have silenced the network. " + run.advice(*run.ways_to_slow_down)
        return f"{evidence} Its outputs are the same for every observation.", advice
    advice = "Train for longer, and check that the action changes the reward. "
    return evidence, advice + run.advice(*run.ways_to_slow_down, condition="If the score fell")


def _is_clearly_ahead(evaluation: Line) -> bool:
    return bool(evaluation.get("eval/lead/random", 0) > evaluation.get("eval/lead_margin/random", 0))


CHECKS: Sequence[Callable[[FinishedRun], Found]] = (
    _no_reward,
    _constant_inputs,
    _clipped_inputs,
    _steps_too_large,
    _entropy_collapsed,
    _critic_explains_nothing,
    _impossible_values,
    _actions_at_bounds,
    _final_below_best,
    _no_better_than_random,
)
"""In the order of the report, where causes come before their symptoms."""
