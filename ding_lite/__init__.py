"""A small, fast deep reinforcement learning framework that says what went wrong."""

from ding_lite.built_ins import register_built_ins
from ding_lite.utils.lazy import lazy_package
from ding_lite.utils.telemetry import switch_off_telemetry
from ding_lite.utils.version import __version__ as __version__

switch_off_telemetry()
register_built_ins()

__getattr__, __dir__, __all__ = lazy_package(__name__, __file__)
