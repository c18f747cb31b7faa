"""DI-engine's path to the conversions that envs use. It loads no torch."""

from ding_lite.compat.conversions import to_list, to_ndarray

__all__ = ["to_list", "to_ndarray"]
