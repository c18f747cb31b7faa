"""The backtest's verdict: whether the agent's lead can be told from luck, by bootstrap intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from dizoo.trading.figures import Figures, returns_of
from dizoo.trading.settings import HIGHEST_USUAL_FEE, TradingConfig

_RESAMPLES = 2000
_CHUNKS = 20  # of resamples that are drawn together, which bounds the memory


@dataclass(frozen=True)
class BacktestVerdict:
    """The content of `verdict.json`.

    `excess_return` is the agent's final equity over buy-and-hold's, less 1. `low` and `high` bound it at 95%.
    """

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
    gross_return: float | None = None  # before costs
    fee: float | None = None
    break_even_fee: float | None = None
    cost_sentence: str = ""
    folds_sentence: str = ""
    # In a walk-forward the rest are the last fold's.
    chosen: str = "learner"  # what the agent is: that, "cash", "buy_and_hold" or "equal_weight"
    validation: dict[str, float] = field(default_factory=dict)  # the return there of each that might be chosen
    learnt_until: str | None = None  # the last bar of the validation period
    refit: bool = False  # whether `signal` uses a refit
    moving_average: list[int] | None = None  # the baseline's bars and its position below the mean
    linear: dict[str, Any] | None = None  # the baseline's fit
    checkpoint: str | None = None  # the agent's, within its run folder
    train_iter: int | None = None

    def with_costs(self, agent: Figures, cfg: TradingConfig) -> Self:
        """This verdict, with what costs take from the agent that has these figures."""
        gross, break_even = agent["gross_return"], agent["break_even_fee"]
        fee = f"{'an assumed' if cfg.fee is None else 'a'} fee of {_per_cent(cfg.fee_rate)}"
        sentence = f"It returned {gross:+.1%} before costs, and {self.total_return:+.1%} after them, at {fee}."
        if not agent["trades"]:
            sentence = f"All figures are at {fee}."
        elif break_even is not None and break_even > HIGHEST_USUAL_FEE:
            sentence += " No usual fee would take that gain away."
        elif break_even is not None:
            sentence += f" The gain is gone at a fee of {_per_cent(break_even)}."
        if cfg.fee is None and cfg.data is not None:
            sentence += " Give your own as env.fee."
        return replace(self, gross_return=gross, fee=cfg.fee_rate, break_even_fee=break_even, cost_sentence=sentence)


def _per_cent(fraction: float) -> str:
    return f"{np.format_float_positional(100 * fraction, 2, fractional=False, trim='-')}%"


def block_interval(returns: np.ndarray, tries: int = 1) -> tuple[float, float]:
    """A 95% interval for the sum, by the circular block bootstrap (Politis and Romano 1992).

    Whole blocks of about 2·∛n bars are resampled, because volatility comes in spells and positions persist.
    With several `tries`, it is widened so that all their intervals together hold at 95% (Bonferroni).
    """
    count = len(returns)
    block = max(1, min(round(2 * count ** (1 / 3)), count // 4))
    total = np.concatenate([[0.0], np.cumsum(np.concatenate([returns, returns[:block]]))])
    sums = total[block : count + block] - total[:count]
    rng = np.random.default_rng(0)
    shape = _RESAMPLES // _CHUNKS, round(count / block)
    means = [sums[rng.integers(count, size=shape)].mean(1) for _ in range(_CHUNKS)]
    resampled = np.concatenate(means) * count / block
    # With few blocks, percentiles lie too close. Widen them as Student's t does the normal's 1.96, to second order.
    freedom = max(count / block - 1, 1)
    widening = np.sqrt(1 + 1 / freedom) * (1 + 1.21 / freedom + 1.44 / freedom**2)
    widening *= NormalDist().inv_cdf(0.025 / tries) / NormalDist().inv_cdf(0.025)
    low, high = returns.sum() + widening * (np.percentile(resampled, [2.5, 97.5]) - returns.sum())
    return float(low), float(high)


def judge(
    agent: np.ndarray,
    buy_and_hold: np.ndarray,
    unseen: bool = True,
    tries: int = 1,
    bars_per_year: float = 1.0,
    others: Mapping[str, np.ndarray] | None = None,
) -> BacktestVerdict:
    """The verdict on the equity curve `agent`. An edge must beat both buy-and-hold and cash by more than luck.

    `others` are further strategies' curves, by name.
    """
    gain = float(agent[-1] / agent[0] - 1)
    held_gain = float(buy_and_hold[-1] / buy_and_hold[0] - 1)
    curves = {**(others or {}), "buy_and_hold": buy_and_hold, "cash": np.ones(len(agent))}
    leads = {name: _lead(agent, curve, tries) for name, curve in curves.items() if name != "agent"}
    excess, low, high = leads["buy_and_hold"]
    beats_cash = unseen and leads["cash"][1] > 0
    edge = beats_cash and low > 0
    if not unseen:
        conclusion = "that is no evidence, since it may have learnt from these times already"
    elif edge:
        conclusion = "that lead is more than luck is likely to give"
    elif low > 0:
        conclusion = "that lead is more than luck is likely to give, but it did not clearly beat cash"
    elif high < 0:
        conclusion = "that gap is more than bad luck"
    else:
        conclusion = "the difference cannot be told from luck"
    sentence = f"The agent {_gain_in_words(gain)}, where buy-and-hold {_gain_in_words(held_gain)}; {conclusion}."
    if is_the_same(agent, buy_and_hold):
        sentence = f"The agent {_gain_in_words(gain)}, as buy-and-hold did."
        return BacktestVerdict(gain, held_gain, 0.0, 0.0, 0.0, False, sentence, unseen, tries, leads=leads)
    verdict = BacktestVerdict(gain, held_gain, excess, low, high, edge, sentence, unseen, tries, leads=leads)
    return _with_sharpe_lead(verdict, returns_of(agent), returns_of(buy_and_hold), bars_per_year, beats_cash)


def is_the_same(curve: np.ndarray, other: np.ndarray) -> bool:
    """Whether two equity curves differ only by rounding."""
    return bool(np.allclose(curve, other, rtol=1e-9, atol=0))


def _gain_in_words(gain: float) -> str:
    if gain == 0:
        return "made nothing"
    return f"made {gain:.1%}" if gain > 0 else f"lost {-gain:.1%}"


def _lead(agent: np.ndarray, other: np.ndarray, tries: int) -> list[float]:
    """The excess return of one equity curve over another, and the bounds of its interval."""
    if is_the_same(agent, other):
        return [0.0, 0.0, 0.0]
    excess = np.diff(np.log(agent / other))
    return list(np.expm1(np.minimum([excess.sum(), *block_interval(excess, tries)], 700)).tolist())


def _with_sharpe_lead(
    verdict: BacktestVerdict, agent: np.ndarray, held: np.ndarray, bars_per_year: float, beats_cash: bool
) -> BacktestVerdict:
    """Add the risk-adjusted comparison, from the agent's and buy-and-hold's returns in each bar."""
    if min(agent.std(), held.std()) < 1e-12:
        return verdict
    # Scaled to one volatility, the mean of each series of returns is its Sharpe ratio.
    agent_scaled = agent / agent.std(ddof=1) * np.sqrt(bars_per_year)
    held_scaled = held / held.std(ddof=1) * np.sqrt(bars_per_year)
    lead = agent_scaled - held_scaled
    low, high = (bound / len(agent) for bound in block_interval(lead, verdict.tries))
    if not verdict.unseen:
        conclusion = ""
    elif low > 0 and beats_cash:
        conclusion = "; that is better by more than luck"
    elif low > 0:
        conclusion = "; that is better by more than luck, but it did not clearly beat cash"
    elif high < 0:
        conclusion = "; that is worse by more than luck"
    else:
        conclusion = "; the difference cannot be told from luck"
    sentence = (
        f"It ran {agent.std() / held.std():.0%} of buy-and-hold's risk, with a Sharpe ratio of "
        f"{agent_scaled.mean():.2f} against {held_scaled.mean():.2f}{conclusion}."
    )
    return replace(
        verdict,
        sharpe_lead=[float(lead.mean()), low, high],
        risk_adjusted_edge=beats_cash and low > 0,
        risk_sentence=sentence,
    )
