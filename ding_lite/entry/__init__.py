"""The public calls: pipelines, tuning, evaluation and recording."""

from typing import TYPE_CHECKING

from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.entry.evaluation import eval
    from ding_lite.entry.pipelines import (
        parallel_pipeline,
        serial_pipeline,
        serial_pipeline_bc,
        serial_pipeline_offline,
        serial_pipeline_onpolicy,
        serial_pipeline_reward_model_offpolicy,
        serial_pipeline_reward_model_onpolicy,
    )
    from ding_lite.entry.recording import collect_demo_data
    from ding_lite.entry.tuning import tune

__all__ = [
    "collect_demo_data",
    "eval",
    "parallel_pipeline",
    "serial_pipeline",
    "serial_pipeline_bc",
    "serial_pipeline_offline",
    "serial_pipeline_onpolicy",
    "serial_pipeline_reward_model_offpolicy",
    "serial_pipeline_reward_model_onpolicy",
    "tune",
]
__getattr__ = lazy_names(
    __name__,
    **dict.fromkeys(__all__, "ding_lite.entry.pipelines")
    | dict(
        collect_demo_data="ding_lite.entry.recording", eval="ding_lite.entry.evaluation", tune="ding_lite.entry.tuning"
    ),
)
