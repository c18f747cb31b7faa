"""Can a result be told from luck?"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from dizoo.trading.figures import returns_of

_RESAMPLES = 2000


@dataclass(frozen=True)
class Verdict:
    """`excess_return` is the agent's final equity over buy-and-hold's, less 1; `low` and `high` bound it at 95%."""

    total_return: float
    buy_and_hold_return: float
    excess_return: float
    low: float
    high: float
    edge: bool
    sentence: str
    unseen: bool = True  # False if the agent may have been trained on these bars
    tries: int = 1
    sharpe_lead: list[float] | None = None  # over buy-and-hold, and the bounds of its interval
    risk_adjusted_edge: bool = False
    risk_sentence: str = ""
    leads: dict[str, list[float]] = field(default_factory=dict)  # by strategy: the excess over it, and its bounds
    moving_average: list[int] | None = None  # the baseline's bars and its position below the mean
    checkpoint: str | None = None  # the agent's, within its run folder; None where several agents' folds are joined
    train_iter: int | None = None


def block_interval(returns: np.ndarray, tries: int = 1) -> tuple[float, float]:
    """A 95% interval for the sum, by the circular block bootstrap (Politis and Romano 1992).

    Whole blocks of about 2·∛n bars are resampled, because volatility comes in spells and positions persist.
    With several `tries`, it is widened so that all their intervals together hold at 95% (Bonferroni).
    """
    count = len(returns)
    block = max(1, min(round(2 * count ** (1 / 3)), count // 4))
    total = np.concatenate([[0.0], np.cumsum(np.concatenate([returns, returns[:block]]))])
    sums, rng = total[block : count + block] - total[:count], np.random.default_rng(0)
    resampled = [sums[rng.integers(count, size=round(count / block))].mean() * count / block for _ in range(_RESAMPLES)]
    # With few blocks, percentiles lie too close. Widen them as Student's t does the normal's 1.96, to second order.
    freedom = max(count / block - 1, 1)
    widening = np.sqrt(1 + 1 / freedom) * (1 + 1.21 / freedom + 1.44 / freedom**2)
    widening *= NormalDist().inv_cdf(0.025 / tries) / NormalDist().inv_cdf(0.025)
    low, high = returns.sum() + widening * (np.percentile(resampled, [2.5, 97.5]) - returns.sum())
    return float(low), float(high)


def judge(
    agent: np.ndarray,
    held: np.ndarray,
    unseen: bool = True,
    tries: int = 1,
    bars_per_year: float = 1.0,
    others: Mapping[str, np.ndarray] | None = None,
) -> Verdict:
    """From the equity curves. An edge must beat both buy-and-hold and cash by more than luck."""
    gain, held_gain = float(agent[-1] / agent[0] - 1), float(held[-1] / held[0] - 1)
    curves = {**(others or {}), "buy_and_hold": held, "cash": np.ones(len(agent))}
    leads = {name: _lead(agent, curve, tries) for name, curve in curves.items() if name != "agent"}
    (excess, low, high), beats_cash = leads["buy_and_hold"], unseen and leads["cash"][1] > 0
    edge = beats_cash and low > 0
    money = f"{'made' if gain > 0 else 'lost'} {abs(gain):.1%}" if gain else "made nothing"
    versus = "beat" if gain > held_gain else "lost to" if gain < held_gain else "matched"
    if not unseen:
        conclusion = "that is no evidence, since it may have learnt from these times already"
    elif edge:
        conclusion = "that lead is more than luck is likely to give"
    elif low > 0:
        conclusion = "that lead is more than luck is likely to give, but it did not clearly beat cash"
    else:
        conclusion = "that gap is more than bad luck" if high < 0 else "the difference cannot be told from luck"
    sentence = f"The agent {money} and {versus} buy-and-hold ({held_gain:+.1%}); {conclusion}."
    risk = _for_the_risk(returns_of(agent), returns_of(held), tries, bars_per_year, unseen, beats_cash)
    return Verdict(gain, held_gain, excess, low, high, edge, sentence, unseen, tries, *risk, leads)


def _lead(agent: np.ndarray, other: np.ndarray, tries: int) -> list[float]:
    excess = np.diff(np.log(agent / other))
    return list(np.expm1(np.minimum([excess.sum(), *block_interval(excess, tries)], 700)).tolist())


def _for_the_risk(
    agent: np.ndarray, held: np.ndarray, tries: int, bars_per_year: float, unseen: bool, beats_cash: bool
) -> tuple[list[float] | None, bool, str]:
    """Scaled to one volatility, the two returns differ by the difference of their Sharpe ratios."""
    if min(agent.std(), held.std()) < 1e-12:
        return None, False, ""
    ours, theirs = (each / each.std(ddof=1) * np.sqrt(bars_per_year) for each in (agent, held))
    low, high = (bound / len(agent) for bound in block_interval(ours - theirs, tries))
    if low > 0:
        conclusion = "that is better by more than luck" + ", but it did not clearly beat cash" * (not beats_cash)
    else:
        conclusion = "that is worse by more than luck" if high < 0 else "the difference cannot be told from luck"
    sentence = (
        f"It ran {agent.std() / held.std():.0%} of buy-and-hold's risk, with a Sharpe ratio of {ours.mean():.2f} "
        f"against {theirs.mean():.2f}{f'; {conclusion}' * unseen}."
    )
    return [float((ours - theirs).mean()), low, high], beats_cash and low > 0, sentence
