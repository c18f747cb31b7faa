"""A small, fast deep reinforcement learning framework that says what went wrong."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names
from ding_lite.utils.telemetry import switch_off_telemetry
from ding_lite.utils.version import __version__ as __version__

if TYPE_CHECKING:
    from ding_lite.entry.pipelines import serial_pipeline
    from ding_lite.entry.policies import load_policy
    from ding_lite.worker.callbacks import Callback

switch_off_telemetry()

__all__ = ["Callback", "load_policy", "serial_pipeline"]
__getattr__ = lazy_names(
    __name__,
    Callback="ding_lite.worker.callbacks",
    load_policy="ding_lite.entry.policies",
    serial_pipeline="ding_lite.entry.pipelines",
)
