"""Registries, errors, seeds and notices: what every other folder may use."""

from typing import TYPE_CHECKING

from ding_lite.utils.errors import CheckpointError, ConfigError, DingLiteError, TrainingError
from ding_lite.utils.files import replacing
from ding_lite.utils.lazy import lazy_names
from ding_lite.utils.notices import inform
from ding_lite.utils.printing import printable
from ding_lite.utils.redaction import REDACTED
from ding_lite.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY

if TYPE_CHECKING:
    from ding_lite.compat.conversions import deep_merge_dicts, set_pkg_seed

__all__ = [
    "ENV_REGISTRY",
    "MODEL_REGISTRY",
    "POLICY_REGISTRY",
    "REDACTED",
    "CheckpointError",
    "ConfigError",
    "DingLiteError",
    "TrainingError",
    "deep_merge_dicts",
    "inform",
    "printable",
    "replacing",
    "set_pkg_seed",
]
__getattr__ = lazy_names(
    __name__, deep_merge_dicts="ding_lite.compat.conversions", set_pkg_seed="ding_lite.compat.conversions"
)
