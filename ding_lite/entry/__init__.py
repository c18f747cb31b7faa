"""The ways in: pipelines, evaluation and the command line."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.entry.evaluation import eval
    from ding_lite.entry.parallel import parallel_pipeline
    from ding_lite.entry.recording import collect_demo_data
    from ding_lite.entry.serial import (
        serial_pipeline,
        serial_pipeline_bc,
        serial_pipeline_offline,
        serial_pipeline_onpolicy,
    )

__all__ = [
    "collect_demo_data",
    "eval",
    "parallel_pipeline",
    "serial_pipeline",
    "serial_pipeline_bc",
    "serial_pipeline_offline",
    "serial_pipeline_onpolicy",
]
__getattr__ = lazy_names(
    __name__,
    collect_demo_data="ding_lite.entry.recording",
    eval="ding_lite.entry.evaluation",
    parallel_pipeline="ding_lite.entry.parallel",
    serial_pipeline="ding_lite.entry.serial",
    serial_pipeline_bc="ding_lite.entry.serial",
    serial_pipeline_offline="ding_lite.entry.serial",
    serial_pipeline_onpolicy="ding_lite.entry.serial",
)
