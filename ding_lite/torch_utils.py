"""DI-engine's path to the conversions that envs use. It loads no torch."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.compat.conversions import to_list, to_ndarray

__all__ = ["to_list", "to_ndarray"]
__getattr__ = lazy_names(__name__, to_list="ding_lite.compat.conversions", to_ndarray="ding_lite.compat.conversions")
