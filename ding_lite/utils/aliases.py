"""Public names of `ding_lite.utils` whose code lives in a higher layer. Only users import them from here."""

from ding_lite.compat.conversions import deep_merge_dicts, set_pkg_seed

__all__ = ["deep_merge_dicts", "set_pkg_seed"]
