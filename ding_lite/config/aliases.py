"""Public names of `ding_lite.config` whose code lives in a higher layer. Only users import them from here."""

from ding_lite.entry.resolve import compile_config

__all__ = ["compile_config"]
