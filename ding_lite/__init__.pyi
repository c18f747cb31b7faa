from .entry.pipelines import serial_pipeline as serial_pipeline
from .entry.policies import load_policy as load_policy
from .worker.callbacks import Callback as Callback

__version__: str
