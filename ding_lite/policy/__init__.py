"""The base classes of the algorithms (Q-learning, actor-critic, policy gradient), and `TrainedPolicy`."""

from ding_lite.utils.lazy import lazy_package

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
