"""Regression of returns on only those terms that stand out from luck."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

# The chance that pure noise gets some term of each group into the forecast. The user's own columns are there because
# someone believes in them, so they need less evidence than the many that every run has.
_CHANCE_OF_A_PRICE_FEATURE, _CHANCE_OF_A_USERS_FEATURE = 0.02, 0.04
_CHANCE_OF_A_USERS_PRODUCT, _CHANCE_OF_ANOTHER_PRODUCT = 0.02, 0.005
_T_OF_THE_NETWORKS = 3.5  # higher than for one test, since each stretch of bars also trains the others' networks
_T_OF_A_DRIFT_ALONE = 2.5
_MOST_TERMS = 12
_SHORTLIST = 16  # of the terms that look best, whose t-statistics are then computed in full


class Terms(NamedTuple):
    """The forecast zᵀ·`products`·z + `networks`·(the networks' output), where z is 1 and then the features.

    So `products[0, 0]` is the drift, and the rest of that row holds each feature's own slope.
    """

    products: np.ndarray  # (features + 1, features + 1)
    networks: float
    forecast: np.ndarray  # (rows,): for the rows that it was fitted to


def t_statistics(columns: np.ndarray, returns: np.ndarray, bar: np.ndarray) -> np.ndarray:
    """For each of the `columns`, (rows, count), the t-statistic of its product with `returns`.

    Rows of one bar are summed first, since assets that move together are not separate evidence.
    """
    by_bar = np.stack([np.bincount(bar, column * returns) for column in columns.T])
    return np.asarray(by_bar.sum(1) / (np.linalg.norm(by_bar, axis=1) + 1e-12))


def needed_t(chance: float, tries: int) -> float:
    """The size of t that any of so many `tries` on noise passes with this `chance` (Bonferroni)."""
    return NormalDist().inv_cdf(1 - chance / (2 * max(tries, 1)))


def fit_terms(features: np.ndarray, returns: np.ndarray, bar: np.ndarray, built_in: int, networks: np.ndarray) -> Terms:
    """Choose among the standardised `features`, their products in pairs, and the `networks`' held-out output.

    The strongest term is added for as long as one passes its group's test, given those already chosen. The fit is then
    shrunk towards 0 by how much of it noise would explain (James and Stein 1961).
    """
    z = np.column_stack([np.ones(len(features), np.float32), features])
    needed = _needed_ts(features.shape[1], built_in)
    sizes = np.sqrt((z**2).T @ z**2) + 1e-6
    chosen: list[tuple[int, int]] = []
    columns = _ChosenColumns(returns, bar)
    while len(chosen) < _MOST_TERMS:
        promise = np.abs((z.T * columns.residual.astype(np.float32)) @ z) / sizes / needed
        firsts, seconds = np.unravel_index(np.argsort(-promise, axis=None)[:_SHORTLIST], promise.shape)
        best = columns.add_the_best(z[:, firsts] * z[:, seconds], needed[firsts, seconds])
        if best is None:
            break
        chosen.append((firsts[best], seconds[best]))
    has_networks = columns.t_of(networks[:, None])[0] > _T_OF_THE_NETWORKS
    if has_networks:
        columns.add_the_best(networks[:, None], np.zeros(1))

    slopes, offset, forecast = columns.shrunk_fit()
    drift = _drift(returns - forecast, bar, is_alone=not len(slopes))
    products = np.zeros(needed.shape)
    products[0, 0] = drift + offset
    for term, slope in zip(chosen, slopes):
        products[term] = slope
    return Terms(products, float(slopes[-1]) if has_networks else 0.0, forecast + drift)


def fit_slopes(features: np.ndarray, returns: np.ndarray, bar: np.ndarray, chance: float) -> tuple[np.ndarray, float]:
    """The slope of each feature and an offset, chosen and shrunk as in `fit_terms`, but with no products or drift."""
    needed = np.full(features.shape[1], needed_t(chance, features.shape[1]))
    columns = _ChosenColumns(returns, bar)
    chosen: list[int] = []
    while len(chosen) < _MOST_TERMS and (best := columns.add_the_best(features, needed)) is not None:
        chosen.append(best)
    slopes = np.zeros(features.shape[1])
    slopes[chosen], offset, _ = columns.shrunk_fit()
    return slopes, offset


class _ChosenColumns:
    """A least-squares fit with a constant, which grows by one column at a time."""

    def __init__(self, returns: np.ndarray, bar: np.ndarray) -> None:
        self._returns, self._bar = returns, bar
        self._columns: list[np.ndarray] = []
        self._basis = np.full((len(returns), 1), len(returns) ** -0.5)  # orthonormal, and spans the columns
        self._sum_of_squared_ts = 0.0
        self.residual = returns - returns.mean()

    def t_of(self, candidates: np.ndarray) -> np.ndarray:
        """Each candidate's t-statistic, for the part of it that the chosen columns do not explain."""
        new_parts = self._new_parts(candidates)
        is_new = np.linalg.norm(new_parts, axis=0) > 1e-4 * np.linalg.norm(candidates, axis=0)
        return np.where(is_new, t_statistics(new_parts, self.residual, self._bar), 0.0)

    def add_the_best(self, candidates: np.ndarray, needed: np.ndarray) -> int | None:
        """Add the candidate whose t is furthest beyond its `needed` size, and return its index. None if none is."""
        t = np.abs(self.t_of(candidates))
        best = int((t - needed).argmax())
        if t[best] <= needed[best]:
            return None
        direction = self._new_parts(candidates[:, best])
        direction /= np.linalg.norm(direction)
        self._columns.append(candidates[:, best])
        self._basis = np.column_stack([self._basis, direction])
        self._sum_of_squared_ts += t[best] ** 2
        self.residual = self.residual - direction * (direction @ self.residual)
        return best

    def shrunk_fit(self) -> tuple[np.ndarray, float, np.ndarray]:
        """The columns' slopes, the offset that gives their forecast a mean of 0, and that forecast."""
        if not self._columns:
            return np.zeros(0), 0.0, np.zeros(len(self._returns))
        columns = np.column_stack(self._columns).astype(float)
        means = columns.mean(0)
        slopes = np.linalg.lstsq(columns - means, self._returns, rcond=None)[0]
        slopes *= 1 - len(slopes) / self._sum_of_squared_ts
        return slopes, float(-means @ slopes), (columns - means) @ slopes

    def _new_parts(self, columns: np.ndarray) -> np.ndarray:
        return np.asarray(columns - self._basis @ (self._basis.T @ columns))


def _needed_ts(features: int, built_in: int) -> np.ndarray:
    """The t that each entry of `Terms.products` needs. It is infinite for the drift, and below the diagonal."""
    first, second = np.indices((features + 1, features + 1))
    is_slope = (first == 0) & (second > 0)
    is_product = (first > 0) & (second >= first)
    groups = [
        (is_slope & (second <= built_in), _CHANCE_OF_A_PRICE_FEATURE),
        (is_slope & (second > built_in), _CHANCE_OF_A_USERS_FEATURE),
        (is_product & (first > built_in), _CHANCE_OF_A_USERS_PRODUCT),
        (is_product & (first <= built_in), _CHANCE_OF_ANOTHER_PRODUCT),
    ]
    needed = np.full(first.shape, np.inf)
    for members, chance in groups:
        needed[members] = needed_t(chance, int(members.sum()))
    return needed


def _drift(returns: np.ndarray, bar: np.ndarray, is_alone: bool) -> float:
    """The mean return, shrunk by its noise. Where nothing else is forecast, it must be clear to count at all."""
    [t] = np.abs(t_statistics(np.ones((len(returns), 1)), returns, bar))
    if t <= (_T_OF_A_DRIFT_ALONE if is_alone else 1):
        return 0.0
    return float(returns.mean() * (1 - 1 / t**2))
