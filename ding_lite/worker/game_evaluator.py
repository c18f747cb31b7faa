"""Plays a policy against opponents that never change, and rates it among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.policy.actor import Choose
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.understudy import Understudy
from ding_lite.rl_utils.rating import fitted_rating
from ding_lite.utils.notices import notify
from ding_lite.worker.baselines import RANDOM, comparison
from ding_lite.worker.episodes import Episodes, Outcome, Player
from ding_lite.worker.evaluator import DEFAULT_STEP_LIMIT, Evaluation
from ding_lite.worker.table import NetworkPlayer, Table, margins_of

POLICY = "policy"
MakePlayer = Callable[[], Player]
"""Each match gets a new one, so that its draws do not depend on the matches before."""


@dataclass(frozen=True)
class _Match:
    """One side's games, in which an opponent has all the other seats."""

    outcomes: dict[int, Outcome]  # by episode, with this side's return
    margins: np.ndarray  # (games, seats − 1): that return less each other seat's
    seat: np.ndarray  # (games,)

    def score(self, stake: float) -> float:
        """From 0 to 1: ½ for a mean margin of 0, and 1 for one of `stake`. With no stake, any win counts in full."""
        lead = self.margins.mean() / stake if stake else np.sign(self.margins).mean()
        return float(np.clip(0.5 + lead / 2, 0, 1))

    def record(self, seat: int) -> dict[str, float]:
        """A win is a return above every other seat's, and a draw a shared first place."""
        lead = self.margins[self.seat == seat].min(1)
        results = dict(wins=lead > 0, draws=lead == 0, losses=lead < 0) if len(lead) else {}
        return {name: float(games.mean()) for name, games in results.items()}


class _Referee(Player):
    """Seats two sides, the first in each seat in turn, and keeps every seat's return."""

    def __init__(self, table: Table) -> None:
        self._table, self.returns = table, dict[int, np.ndarray]()
        self._episode = np.zeros(len(table.seated) // table.seats, np.int64)  # of each env

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        self._episode[env_id], seats = episode, self._table.seats
        self._table.start(env_id, episode, [int(seat != episode % seats) for seat in range(seats)])

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        return self._table.moves(obs, env_ids, episodes)

    def see(self, batch: StepBatch) -> None:
        self._table.see(batch)
        returns = self._table.returns.reshape(-1, self._table.seats)[batch.env_id]
        self.returns |= zip(self._episode[batch.env_id].tolist(), returns)


class GameEvaluator:
    """The scores are the returns against `fixed`: random play, which comes first, and the user's opponents.

    Those and the pool's fixed snapshots are each rated once, against the ones before. So a rating keeps its meaning.
    """

    def __init__(
        self,
        manager: EnvManager,
        policy: Policy,
        seeds: Sequence[int],
        seats: Sequence[str],
        fixed: Mapping[str, MakePlayer],
        deterministic: bool,
    ) -> None:
        assert policy.pool
        self._manager, self._pool, self._seats, self._fixed = manager, policy.pool, seats, dict(fixed)
        deals = [seeds[episode - episode % len(seats)] for episode in range(len(seeds))]  # each is played in every seat
        limit = policy.cfg.eval.evaluator.max_episode_steps or DEFAULT_STEP_LIMIT
        self._episodes, self._deterministic = Episodes(manager, deals, limit), deterministic
        self._understudy = Understudy(policy, np.random.default_rng())
        self._ratings: dict[str, float] = {}
        self._cross_play: dict[str, float] = {}
        self._stake = 0.0  # the largest margin between random players, so that one scale serves the whole run
        self.compares_with_random_play = True
        self._of_random_play: dict[int, Outcome] = {}
        self.watch: Callable[[int, int], None] | None = None  # for the games against random play
        self.afterwards: Callable[[], None] = lambda: None

    @property
    def restarts(self) -> int:
        return self._manager.restarts

    @property
    def progress(self) -> int:
        return self._episodes.steps

    def evaluate(self) -> Evaluation:
        past = {f"self_{step}": partial(self._network, slot) for slot, step in self._pool.fixed().items()}
        self._rate_newcomers(opponents := self._fixed | past)
        ours, watches = partial(self._network, None), {RANDOM: self.watch}
        matches = {name: self._match(ours, theirs, watches.get(name)) for name, theirs in opponents.items()}
        outcomes = _joined([matches[name] for name in self._fixed], len(self._episodes.seeds))
        more = {"eval/rating": self._rating(matches)}
        more |= comparison(RANDOM, outcomes, self._of_random_play) if self.compares_with_random_play else {}
        more |= {f"eval/opponent_rating/{name}": rating for name, rating in self._ratings.items()} | self._cross_play
        for name, match in matches.items():
            more[f"eval/cross_play/{POLICY}/{name}"] = match.score(self._stake)
            more[f"eval/against/{name}/return"] = float(np.mean([each.score for each in match.outcomes.values()]))
            for index, seat in enumerate(self._seats):
                more |= {f"eval/against/{name}/{seat}/{kind}": share for kind, share in match.record(index).items()}
        more["eval/steps"] = sum(each.length for match in matches.values() for each in match.outcomes.values())
        self.afterwards()
        return Evaluation([each.score for each in outcomes.values()], [each.length for each in outcomes.values()], more)

    def _rate_newcomers(self, opponents: Mapping[str, MakePlayer]) -> None:
        if not self._ratings:
            matches = [self._match(self._fixed[RANDOM], theirs) for theirs in self._fixed.values()]
            self._ratings[RANDOM], self._of_random_play = 0.0, _joined(matches, len(self._episodes.seeds))
            self._stake = float(np.abs(matches[0].margins).max())
        for name in (name for name in opponents if name not in self._ratings):
            played = {rated: self._match(opponents[name], opponents[rated]) for rated in self._ratings}
            self._cross_play |= {f"eval/cross_play/{name}/{key}": x.score(self._stake) for key, x in played.items()}
            self._ratings[name] = self._rating(played)

    def _rating(self, matches: Mapping[str, _Match]) -> float:
        ratings, scores = [self._ratings[name] for name in matches], [x.score(self._stake) for x in matches.values()]
        return fitted_rating(ratings, scores, len(self._episodes.seeds))

    def _network(self, slot: int | None) -> Player:
        """Past selves always explore, or two networks would play the same few games over and over."""
        understudy, rng = self._understudy, np.random.default_rng([self._episodes.seeds[0], slot or 0])

        def way() -> Choose:
            policy = understudy.become(slot)
            policy.rng = rng
            return policy.act if slot is None and self._deterministic else policy.explore

        return NetworkPlayer(understudy.policy, way, self._manager, len(self._seats))

    def _match(self, ours: MakePlayer, theirs: MakePlayer, watch: Any = None) -> _Match:
        seats, first = len(self._seats), ours()
        referee = _Referee(Table(self._manager, seats, [first, first if theirs is ours else theirs()]))
        if not (played := self._episodes.play(referee, watch)):
            raise EnvError("No evaluation game reached its end: each was abnormal or failed, every time.", 0)
        if any(outcome.info is None for outcome in played.values()):
            notify(
                f"An evaluation game was cut off after {self._episodes.step_limit:,} moves and scored by its rewards "
                "so far. policy.eval.evaluator.max_episode_steps sets this limit."
            )
        returns, seat = np.array([referee.returns[episode] for episode in played]), np.array([*played]) % seats
        outcomes = {
            episode: Outcome(own, max(1, outcome.length + 1 - seats), outcome.info)
            for (episode, outcome), own in zip(played.items(), returns[range(len(seat)), seat].tolist())
        }
        return _Match(outcomes, margins_of(returns, seat), seat)


def _joined(matches: Sequence[_Match], games: int) -> dict[int, Outcome]:
    numbered = enumerate(matches)
    return {index * games + episode: each for index, match in numbered for episode, each in match.outcomes.items()}
