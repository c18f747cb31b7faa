"""The env contract, the sources that make envs, and the managers that step them. Nothing here loads torch."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
