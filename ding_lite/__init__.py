"""A small, fast deep reinforcement learning framework that says what went wrong."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.entry.serial import serial_pipeline
    from ding_lite.run.loading import load_policy
    from ding_lite.worker.callbacks import Callback

__version__ = "0.1.0"
__all__ = ["Callback", "load_policy", "serial_pipeline"]
__getattr__ = lazy_names(
    __name__,
    Callback="ding_lite.worker.callbacks",
    load_policy="ding_lite.run.loading",
    serial_pipeline="ding_lite.entry.serial",
)
