"""The collector, the learner and the evaluator, and the one loop that drives them."""

from ding_lite.utils.lazy import lazy_names
from ding_lite.worker.callbacks import Callback, Run
from ding_lite.worker.collector import Collector
from ding_lite.worker.evaluator import Evaluator
from ding_lite.worker.learner import Learner

__all__ = ["Callback", "Collector", "Evaluator", "Learner", "Run"]
__getattr__ = lazy_names(__name__)
