"""The public calls, and the three steps behind a run: `resolve`, `train` and `report`."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
