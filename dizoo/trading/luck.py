"""Can a result be told from luck?"""

from dataclasses import dataclass

import numpy as np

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


def block_interval(returns: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the sum, by the circular block bootstrap (Politis and Romano 1992).

    Whole blocks of about 2·∛n bars are resampled, because volatility comes in spells and positions persist.
    """
    count = len(returns)
    block = max(1, min(round(2 * count ** (1 / 3)), count // 4))
    total = np.concatenate([[0.0], np.cumsum(np.concatenate([returns, returns[:block]]))])
    sums, rng = total[block : count + block] - total[:count], np.random.default_rng(0)
    resampled = [sums[rng.integers(count, size=round(count / block))].mean() * count / block for _ in range(_RESAMPLES)]
    # With few blocks, percentiles lie too close. Widen them as Student's t does the normal's 1.96, to second order.
    freedom = max(count / block - 1, 1)
    widening = np.sqrt(1 + 1 / freedom) * (1 + 1.21 / freedom + 1.44 / freedom**2)
    low, high = returns.sum() + widening * (np.percentile(resampled, [2.5, 97.5]) - returns.sum())
    return float(low), float(high)


def judge(agent: np.ndarray, held: np.ndarray, unseen: bool = True) -> Verdict:
    """From the two equity curves. An edge must beat both buy-and-hold and cash by more than luck."""
    gain, held_gain = float(agent[-1] / agent[0] - 1), float(held[-1] / held[0] - 1)
    excess = np.diff(np.log(agent / held))
    low, high = np.expm1(np.minimum(block_interval(excess), 700)).tolist()
    edge = unseen and low > 0 and block_interval(np.diff(np.log(agent)))[0] > 0
    money = f"{'made' if gain > 0 else 'lost'} {abs(gain):.1%}" if gain else "made nothing"
    versus = "beat" if gain > held_gain else "lost to" if gain < held_gain else "matched"
    if not unseen:
        conclusion = "that is no evidence, since it started from weights that may have seen these bars"
    elif edge:
        conclusion = "that lead is more than luck is likely to give"
    elif low > 0:
        conclusion = "that lead is more than luck is likely to give, but it did not clearly beat cash"
    else:
        conclusion = "that gap is more than bad luck" if high < 0 else "the difference cannot be told from luck"
    sentence = f"The agent {money} and {versus} buy-and-hold ({held_gain:+.1%}); {conclusion}."
    return Verdict(gain, held_gain, float(np.expm1(excess.sum())), low, high, edge, sentence, unseen)
