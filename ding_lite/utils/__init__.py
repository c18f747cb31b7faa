"""Registries, errors, seeds and notices: what every other folder may use."""

from ding_lite.utils.errors import CheckpointError, ConfigError, TrainingError
from ding_lite.utils.notices import inform
from ding_lite.utils.registry import ENV_REGISTRY, POLICY_REGISTRY

__all__ = ["ENV_REGISTRY", "POLICY_REGISTRY", "CheckpointError", "ConfigError", "TrainingError", "inform"]
