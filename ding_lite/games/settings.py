"""The options under `policy.self_play`, which a game adds to its algorithm's."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ding_lite.config.schema import Count, Fraction, Schema
from ding_lite.policy.settings import PlugInOptions

_USUAL_SCRIPTED_SHARE = 0.2


class SelfPlayConfig(Schema):
    pool_size: Annotated[int, Field(ge=1, le=1000)] = 10
    """The most past selves that are kept. The harder one is to beat, the more often it is played."""
    snapshot_freq: Count = 10_000
    """Env steps between two snapshots for the pool. In a game, an env step is one move of the policy that learns."""
    latest_share: Fraction = 0.5
    """The share of games in which the latest weights have every seat."""
    opponents: dict[str, Any] = {}
    """Scripted opponents, as `{name: function(obs) -> action}`. `random="random"` adds random play."""
    scripted_share: Fraction | None = None
    """The scripted opponents' share of the games; by default 0.2 if there are any. The pool gets the rest."""
    deterministic: bool = True
    """Whether evaluation and `-m play` take the best move. Set `False` for a game that needs bluffs or chance moves."""

    @property
    def shares(self) -> tuple[float, float, float]:
        """The shares of the games against the latest weights, against scripted opponents, and against the pool."""
        usual = min(_USUAL_SCRIPTED_SHARE, 1 - self.latest_share) if self.opponents else 0.0
        scripted = usual if self.scripted_share is None else self.scripted_share
        return self.latest_share, scripted, round(1 - self.latest_share - scripted, 9)

    @model_validator(mode="after")
    def _shares_add_up(self) -> Self:
        if self.scripted_share and not self.opponents:
            raise ValueError("scripted_share is for scripted opponents, but opponents gives none")
        if self.shares[2] < 0:
            raise ValueError(f"latest_share ({self.latest_share}) and scripted_share add up to more than 1")
        return self


class SelfPlayOption(PlugInOptions):
    only_for = "a game. Give one as env=dict(type='game', game=...)"
    self_play: SelfPlayConfig | None = None
    """Whom the policy plays against in a [game](games.md). A game has the defaults without it."""

    @property
    def option_for_drawn_actions(self) -> str | None:
        return "self_play.deterministic=False" if self.self_play and not self.self_play.deterministic else None

    @classmethod
    def without_user_code(cls, section: Mapping[str, Any]) -> dict[str, Any]:
        opponents = {name: rule for name, rule in section["opponents"].items() if rule == "random"}
        return {**section, "opponents": opponents, "scripted_share": section["scripted_share"] if opponents else None}
