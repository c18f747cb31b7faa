"""Reading config files and checking them against typed schemas."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
