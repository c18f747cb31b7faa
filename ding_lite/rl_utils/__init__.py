"""Pure maths: returns, losses, distributions and schedules."""

from ding_lite.utils.lazy import lazy_names

__all__: list[str] = []
__getattr__ = lazy_names(__name__)
