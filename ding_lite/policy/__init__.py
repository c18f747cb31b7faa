"""What an algorithm is, the bases of its three families, and the trained policy."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
