"""The collector, the learner and the evaluator, and the one loop that drives them."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
