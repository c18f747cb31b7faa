"""Plays a policy against opponents that never change, and rates it among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.batch import StepBatch
from ding_lite.games.pool import SnapshotPolicy, pool_of
from ding_lite.games.seating import NetworkPlayer, Seating, margins_of, partners_in
from ding_lite.games.tables import CROSS_PLAY, OPPONENT_RATING, POLICY, RATING
from ding_lite.policy.actor import Choose
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.rating import fitted_rating
from ding_lite.utils.seeding import derive_seed
from ding_lite.worker.baselines import RANDOM, comparison
from ding_lite.worker.episodes import EpisodeOutcome, Episodes, Player, with_failures_scored
from ding_lite.worker.evaluation import STEPS, EvalRequest, Evaluation, means_of_figures
from ding_lite.worker.evaluator import DEFAULT_STEP_LIMIT, unfinished_figures

MakePlayer = Callable[[int], Player]
"""Makes a player from a seed. Each match gets a new player, so that its draws do not depend on the matches before."""


@dataclass(frozen=True)
class _Match:
    """One side's games, in which an opponent has all the other seats."""

    outcomes: dict[int, EpisodeOutcome]  # by episode, with this side's return
    returns: np.ndarray  # (games, seats)
    seat: np.ndarray  # (games,)
    partners: np.ndarray  # (seats, seats)

    @property
    def margins(self) -> np.ndarray:
        """(games, seats − 1): this side's return less each other seat's, or NaN for a partner who shared it."""
        margins = margins_of(self.returns, self.seat)
        is_other = np.arange(self.returns.shape[1]) != self.seat[:, None]
        is_partner = self.partners[self.seat][is_other].reshape(margins.shape)
        margins[is_partner & (margins == 0)] = np.nan
        margins[[outcome.failed for outcome in self.outcomes.values()]] = -(np.nanmax(np.abs(margins)) or 1)
        return margins

    def leads(self, stake: float) -> np.ndarray:
        """(games,): 1 for a margin of `stake` over the opponents. With no stake, any win counts in full."""
        return np.asarray(np.nanmean(self.margins / stake if stake else np.sign(self.margins), 1))

    def score(self, stake: float) -> float:
        """The mean lead as a score from 0 to 1, where ½ is a lead of 0."""
        return float(np.clip(0.5 + self.leads(stake).mean() / 2, 0, 1))

    def record(self, seat: int) -> dict[str, float]:
        """The shares of wins, draws and losses in this seat. A draw is a first place that an opponent shares."""
        lead = np.nanmin(self.margins[self.seat == seat], 1)
        results = dict(wins=lead > 0, draws=lead == 0, losses=lead < 0) if len(lead) else {}
        return {name: float(games.mean()) for name, games in results.items()}


class _Referee(Player):
    """Plays side 0 against side 1, and keeps each seat's return. Side 0 takes the next seat in each episode."""

    def __init__(self, seating: Seating) -> None:
        self._seating, self.returns = seating, dict[int, np.ndarray]()
        self._episode = np.zeros(len(seating.seated) // seating.seats, np.int64)  # of each env

    def start(self, env_id: int, episode: int, obs: Arrays, row: int) -> None:
        self._episode[env_id], seats = episode, self._seating.seats
        self._seating.start(env_id, episode, [int(seat != episode % seats) for seat in range(seats)])

    def choose(self, obs: Arrays, env_ids: np.ndarray, episodes: np.ndarray) -> Any:
        return self._seating.moves(obs, env_ids, episodes)

    def see(self, batch: StepBatch) -> None:
        self._seating.see(batch)
        returns = self._seating.returns.reshape(-1, self._seating.seats)[batch.env_id]
        self.returns |= zip(self._episode[batch.env_id].tolist(), returns)


class GameEvaluator:
    """Scores a policy by its returns against `fixed`: random play, which comes first, and the user's opponents.

    Each of those opponents and of the pool's fixed snapshots is rated once, against the ones before it. So a rating
    means the same all through a run.
    `earlier` is the last evaluation of a run that is resumed, whose ratings stand.
    """

    def __init__(
        self,
        manager: EnvManager,
        policy: Policy,
        seeds: Sequence[int],
        seats: Sequence[str],
        fixed: Mapping[str, MakePlayer],
        deterministic: bool,
        earlier: Mapping[str, float],
    ) -> None:
        self._manager, self._pool, self._seats, self._fixed = manager, pool_of(policy), seats, dict(fixed)
        limit = policy.cfg.eval.evaluator.max_episode_steps or DEFAULT_STEP_LIMIT
        self._seeds, self._earlier, self._deterministic = list(seeds), earlier, deterministic
        self._episodes = Episodes(manager, seeds, limit)
        self._partners = np.eye(len(seats), dtype=bool)
        self._snapshot = SnapshotPolicy(policy, np.random.default_rng())
        self._ratings: dict[str, float] = {}
        self._cross_play: dict[tuple[str, str], float] = {}
        self._stake = 0.0  # the largest margin between random players, so that one scale serves the whole run
        self.compares_with_random_play = True
        self._of_random_play: dict[int, EpisodeOutcome] = {}
        self.watch: Callable[[int, int], None] | None = None  # for the games against random play
        self.afterwards: Callable[[], None] = lambda: None

    @property
    def restarts(self) -> int:
        return self._manager.restarts

    @property
    def progress(self) -> int:
        return self._episodes.steps

    @property
    def activity(self) -> str:
        return self._episodes.activity

    def play(self, request: EvalRequest) -> Evaluation:
        past = {f"self_{step}": partial(self._network, slot) for slot, step in self._pool.fixed().items()}
        opponents = self._fixed | past
        self._deal(EvalRequest())
        self._rate_newcomers(opponents)
        self._deal(request)
        side, watches = partial(self._network, None), {RANDOM: self.watch}
        matches = {name: self._match(side, opponent, watches.get(name)) for name, opponent in opponents.items()}
        outcomes = _joined([matches[name] for name in self._fixed])
        figures = unfinished_figures(outcomes.values(), self._episodes.step_limit)
        metrics = {RATING: self._rating(matches)} | means_of_figures(figures) | self._tables(matches)
        if self.compares_with_random_play and request.purpose != "choice":
            random_play = _joined(self._random_matches()) if request.is_fresh else self._of_random_play
            metrics |= comparison(RANDOM, outcomes, random_play)
        # Against the same opponents a rating rises with the mean lead, which stands for it in each game.
        figures[RATING] = np.mean([match.leads(self._stake) for match in matches.values()], 0).tolist()
        self.afterwards()
        scores, lengths = [each.score for each in outcomes.values()], [each.length for each in outcomes.values()]
        return Evaluation(scores, lengths, metrics, figures)

    def _deal(self, request: EvalRequest) -> None:
        """Set the games' seeds, so that each seed is played once in every seat."""
        seeds, seats = request.seeds(self._seeds), len(self._seats)
        self._episodes.seeds = [seeds[game - game % seats] for game in range(len(seeds))]

    def _tables(self, matches: Mapping[str, _Match]) -> dict[str, float]:
        metrics = {f"{OPPONENT_RATING}{name}": rating for name, rating in self._ratings.items() if name in matches}
        for (name, opponent), score in self._cross_play.items():
            if name in matches and opponent in matches:
                metrics[f"{CROSS_PLAY}{name}/{opponent}"] = score
        for name, match in matches.items():
            metrics[f"{CROSS_PLAY}{POLICY}/{name}"] = match.score(self._stake)
            metrics[f"eval/against/{name}/return"] = float(np.mean([each.score for each in match.outcomes.values()]))
            for index, seat in enumerate(self._seats):
                metrics |= {f"eval/against/{name}/{seat}/{kind}": share for kind, share in match.record(index).items()}
        metrics[STEPS] = sum(each.length for match in matches.values() for each in match.outcomes.values())
        return metrics

    def _random_matches(self) -> list[_Match]:
        return [self._match(self._fixed[RANDOM], opponent) for opponent in self._fixed.values()]

    def _rate_newcomers(self, opponents: Mapping[str, MakePlayer]) -> None:
        if not self._ratings:
            matches = self._random_matches()
            self._ratings[RANDOM], self._of_random_play = 0.0, _joined(matches)
            self._partners = partners_in(matches[0].returns)
            self._stake = float(np.abs(margins_of(matches[0].returns, matches[0].seat)).max())
            self._keep_earlier_ratings(opponents)
        for name in [name for name in opponents if name not in self._ratings]:
            played = {rated: self._match(opponents[name], opponents[rated]) for rated in self._ratings}
            self._cross_play |= {(name, rated): match.score(self._stake) for rated, match in played.items()}
            self._ratings[name] = self._rating(played)

    def _keep_earlier_ratings(self, opponents: Mapping[str, MakePlayer]) -> None:
        for name in opponents:
            if f"{OPPONENT_RATING}{name}" in self._earlier:
                self._ratings[name] = self._earlier[f"{OPPONENT_RATING}{name}"]
            for opponent in opponents:
                if f"{CROSS_PLAY}{name}/{opponent}" in self._earlier:
                    self._cross_play[name, opponent] = self._earlier[f"{CROSS_PLAY}{name}/{opponent}"]

    def _rating(self, matches: Mapping[str, _Match]) -> float:
        ratings, scores = [self._ratings[name] for name in matches], [x.score(self._stake) for x in matches.values()]
        return fitted_rating(ratings, scores, len(self._episodes.seeds))

    def _network(self, slot: int | None, seed: int) -> Player:
        """The player of a snapshot, or for None of the policy.

        Past selves always explore, or two networks would play the same few games over and over.
        """
        snapshot, rng = self._snapshot, np.random.default_rng(derive_seed(seed, slot or 0))

        def chooser() -> Choose:
            policy = snapshot.become(slot)
            policy.rng = rng
            return policy.act if slot is None and self._deterministic else policy.explore

        return NetworkPlayer(snapshot.policy, chooser, self._manager, len(self._seats))

    def _match(self, side: MakePlayer, opponent: MakePlayer, watch: Any = None) -> _Match:
        seats, seed = len(self._seats), self._episodes.seeds[0]
        first = side(seed)
        referee = _Referee(Seating(self._manager, seats, [first, first if opponent is side else opponent(seed)]))
        played = self._episodes.play(referee, watch)
        returns, seat = np.array([referee.returns[episode] for episode in played]), np.array([*played]) % seats
        outcomes = {
            episode: outcome._replace(score=score, length=max(1, outcome.length + 1 - seats))
            for (episode, outcome), score in zip(played.items(), returns[range(len(seat)), seat].tolist())
        }
        return _Match(with_failures_scored(outcomes), returns, seat, self._partners)


def _joined(matches: Sequence[_Match]) -> dict[int, EpisodeOutcome]:
    return dict(enumerate(outcome for match in matches for outcome in match.outcomes.values()))
