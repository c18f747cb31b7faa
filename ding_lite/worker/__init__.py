"""The collector, the learner and the evaluator, and the one loop that drives them."""

from ding_lite.worker.callbacks import Callback, Run

__all__ = ["Callback", "Run"]
