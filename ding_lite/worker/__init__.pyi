from .callbacks import Callback as Callback
from .callbacks import Run as Run
from .collector import Collector as Collector
from .evaluator import Evaluator as Evaluator
from .learner import Learner as Learner
