"""Public names of `ding_lite.entry` whose code lives in a higher layer. Only users import them from here."""

from ding_lite.tuning.tune import tune

__all__ = ["tune"]
