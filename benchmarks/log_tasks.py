"""Decision problems that write logs, and that can tell any policy's true return.

`effect` scales what the actions do. At 0 no policy is better than another, though the logs' actions still go with the
rewards. At 1 the best rule that is known gains 20% of the logged return.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import pandas as pd

Decide = Callable[[pd.DataFrame], Any]
_TRUE_EPISODES, _TRUE_SEED = 200_000, 10**6


def _drawn(rng: np.random.Generator, probs: np.ndarray) -> np.ndarray:
    return np.asarray((probs.cumsum(1) < rng.random((len(probs), 1))).sum(1).clip(max=probs.shape[1] - 1))


def _softmax(*scores: Any) -> np.ndarray:
    weights = np.exp(np.stack(np.broadcast_arrays(*scores), 1))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _sigmoid(x: Any) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-x)))


class Simulated:
    """A task whose true returns are means of 200,000 episodes. A subclass defines the steps of many at once."""

    obs: list[str]
    labels: list[str] = []  # none if the action is continuous
    steps = 1

    def __init__(self, effect: float = 1.0) -> None:
        self.effect = effect

    def start(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        raise NotImplementedError

    def staff(self, rng: np.random.Generator, state: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | float]:
        """The logged actions, and their probabilities."""
        raise NotImplementedError

    def step(self, rng: np.random.Generator, state: pd.DataFrame, action: np.ndarray) -> tuple[np.ndarray, Any]:
        """Change `state`, and return the rewards and which episodes end."""
        raise NotImplementedError

    def best_rule(self, state: pd.DataFrame) -> np.ndarray:
        raise NotImplementedError

    def logs(self, episodes: int, seed: int, decide: Decide | None = None) -> pd.DataFrame:
        rng, parts = np.random.default_rng(seed), []
        state = self.start(rng, episodes)
        for step in range(self.steps):
            seen = state[self.obs].copy()
            action, probability = (np.asarray(decide(seen)), 1.0) if decide else self.staff(rng, state)
            reward, has_ended = self.step(rng, state, action)
            parts.append(seen.assign(episode=state.index, step=step, action=action, p=probability, reward=reward))
            state = state[~np.broadcast_to(has_ended, len(state))].copy()
        return pd.concat(parts).sort_values(["episode", "step"]).reset_index(drop=True)

    def true_return(self, decide: Decide | None = None) -> float:
        return float(self.logs(_TRUE_EPISODES, _TRUE_SEED, decide).reward.sum() / _TRUE_EPISODES)

    def _by_probability(self, rng: np.random.Generator, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        choice = _drawn(rng, probs)
        return np.array(self.labels)[choice], probs[np.arange(len(probs)), choice]


class Offers(Simulated):
    """One offer for each customer, who then buys or not. Staff call those who would have bought anyway."""

    obs = ["age", "income", "plan", "region", "visits", "rating"]
    labels = ["nothing", "email", "call"]

    def start(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        income = rng.lognormal(10.5, 0.5, count).round(-1)
        return pd.DataFrame(
            dict(
                age=rng.integers(18, 80, count),
                income=np.where(rng.random(count) < 0.15, np.nan, income),
                plan=rng.choice(["basic", "plus", "family"], count, p=[0.5, 0.3, 0.2]),
                region=rng.choice(["north", "south", "east", "west", "abroad"], count),
                visits=rng.poisson(4, count),
                rating=rng.normal(3, 1, count).round(2),
            )
        )

    def _keenness(self, state: pd.DataFrame) -> np.ndarray:
        wealth = np.log(state.income / 36_000).fillna(-0.5)
        return np.asarray(wealth + 0.25 * (state.visits - 4) + 0.5 * (state.plan == "plus"))

    def _lifts(self, state: pd.DataFrame) -> np.ndarray:
        email = np.where(state.age < 45, 1.0, -0.6) + 0.3 * (state.plan == "family")
        call = np.where(state.age >= 55, 1.2, -0.8) - 0.5 * (state.region == "abroad")
        return np.stack([0 * email, email, call], 1)

    def staff(self, rng: np.random.Generator, state: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self._by_probability(rng, _softmax(0.0, 0.2, self._keenness(state)))

    def step(self, rng: np.random.Generator, state: pd.DataFrame, action: np.ndarray) -> tuple[np.ndarray, Any]:
        lift = self._lifts(state)[np.arange(len(state)), pd.Index(self.labels).get_indexer(pd.Index(action))]
        buys = rng.random(len(state)) < _sigmoid(self._keenness(state) + 0.55 * self.effect * lift)
        return (buys * rng.gamma(16, 100 / 16, len(state))).round(2), True

    def best_rule(self, state: pd.DataFrame) -> np.ndarray:
        return np.array(self.labels)[self._lifts(state).argmax(1)]


class Retention(Simulated):
    """A year of a subscription. Contact costs now and pays later, and staff contact those who are about to leave."""

    obs = ["usage", "tickets", "plan", "age"]
    labels = ["nothing", "email", "call"]
    steps = 12

    def start(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        plan = rng.choice(["basic", "plus"], count)
        tickets = rng.poisson(0.5, count)
        return pd.DataFrame(
            dict(usage=rng.normal(0, 1, count), tickets=tickets, plan=plan, age=rng.integers(18, 80, count))
        )

    def staff(self, rng: np.random.Generator, state: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self._by_probability(
            rng, _softmax(0.5, -0.4 * state.usage, -0.6 * state.usage + 0.3 * state.tickets - 0.5)
        )

    def step(self, rng: np.random.Generator, state: pd.DataFrame, action: np.ndarray) -> tuple[np.ndarray, Any]:
        count, emails, calls = len(state), action == "email", action == "call"
        fee = np.where(state.plan == "plus", 20, 12) * (1 + 0.3 * np.tanh(state.usage))
        reward = fee - self.effect * (0.5 * emails + 3 * calls) + rng.normal(0, 3, count)
        leaves = rng.random(count) < _sigmoid(-3.4 - 0.8 * state.usage + 0.3 * state.tickets)
        lift = emails * np.where(state.age < 50, 1.0, -1.0) + calls * np.where(state.tickets > 0, 2.0, -0.3)
        state["usage"] = 0.8 * state.usage + 0.36 * self.effect * lift + rng.normal(0, 0.5, count)
        state["tickets"] = rng.poisson(0.5, count)
        return np.asarray(reward).round(2), np.asarray(leaves)

    def best_rule(self, state: pd.DataFrame) -> np.ndarray:
        return np.where((state.tickets > 0) & (state.usage < 1), "call", np.where(state.age < 50, "email", "nothing"))


class Dosing(Simulated):
    """Five doses that should bring a level to 0. Staff give too little, and take no account of weight."""

    obs = ["level", "weight", "ward"]
    steps = 5

    def start(self, rng: np.random.Generator, count: int) -> pd.DataFrame:
        ward = rng.choice(["A", "B", "C"], count)
        return pd.DataFrame(
            dict(level=rng.normal(1.5, 0.7, count), weight=rng.uniform(50, 110, count).round(), ward=ward)
        )

    def staff(self, rng: np.random.Generator, state: pd.DataFrame) -> tuple[np.ndarray, float]:
        return np.asarray(2 + 1.5 * state.level + rng.normal(0, 2, len(state))).clip(0, 12).round(2), np.nan

    def step(self, rng: np.random.Generator, state: pd.DataFrame, action: np.ndarray) -> tuple[np.ndarray, Any]:
        drop = 0.25 * (80 / state.weight) * (self.effect * action + (1 - self.effect) * 3)
        state["level"] = 0.7 * state.level + 0.9 - drop + rng.normal(0, 0.4, len(state))
        return np.asarray(9.5 + 10 * np.exp(-(state.level**2)) + rng.normal(0, 4, len(state))).round(2), False

    def best_rule(self, state: pd.DataFrame) -> np.ndarray:
        return np.asarray((0.7 * state.level + 0.9) * state.weight / 20).clip(0, 12)


@cache
def _sepsis_tables() -> dict[str, np.ndarray]:
    """The package's own env needs an old Gym, so only its tables are read."""
    with np.load(str(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz"))) as tables:
        return dict(tables)


class Sepsis:
    """ICU-Sepsis, by Choudhary, Gupta and Thomas, with logs of its clinicians' policy. Its returns are exact.

    Survival pays 1. With no `effect`, every treatment does what the clinicians' do on average.
    """

    obs = [f"vital_{index}" for index in range(47)]
    labels = [f"fluids {fluids}, vasopressors {vasopressors}" for fluids in range(5) for vasopressors in range(5)]
    _STATES, _SURVIVAL = 713, 714  # the states from 713 on end an episode

    def __init__(self, effect: float = 1.0) -> None:
        tables = _sepsis_tables()
        self._first, self._staff = tables["d_0"][: self._STATES], tables["expert_policy"][: self._STATES]
        moves = tables["tx_mat"][: self._STATES]
        self._moves = effect * moves + (1 - effect) * np.einsum("sa,sat->st", self._staff, moves)[:, None]
        self._vitals = pd.DataFrame(tables["state_cluster_centers"][: self._STATES].round(5), columns=self.obs)

    def logs(self, episodes: int, seed: int) -> pd.DataFrame:
        rng, parts = np.random.default_rng(seed), list[pd.DataFrame]()
        episode, state = np.arange(episodes), rng.choice(self._STATES, episodes, p=self._first)
        while len(state):
            action = _drawn(rng, self._staff[state])
            following = _drawn(rng, self._moves[state, action])
            taken = dict(action=np.array(self.labels)[action], p=self._staff[state, action])
            reward = (following == self._SURVIVAL).astype(int)
            parts.append(self._vitals.iloc[state].assign(episode=episode, step=len(parts), **taken, reward=reward))
            episode, state = episode[following < self._STATES], following[following < self._STATES]
        return pd.concat(parts).sort_values(["episode", "step"]).reset_index(drop=True)

    def true_return(self, decide: Decide | None = None) -> float:
        probs = self._staff if decide is None else np.asarray(decide(self._vitals))[:, None] == np.array(self.labels)
        moves = np.einsum("sa,sat->st", probs, self._moves)
        values = np.linalg.solve(np.eye(self._STATES) - moves[:, : self._STATES], moves[:, self._SURVIVAL])
        return float(self._first @ values)


TASKS: dict[str, Any] = dict(offers=Offers, retention=Retention, sepsis=Sepsis, dosing=Dosing)
