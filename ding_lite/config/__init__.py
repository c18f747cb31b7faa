"""Reading config files and checking them against typed schemas."""

from typing import TYPE_CHECKING

from ding_lite.utils.errors import ConfigError
from ding_lite.utils.lazy import lazy_names

if TYPE_CHECKING:
    from ding_lite.config.reading import read_config
    from ding_lite.config.schema import Schema
    from ding_lite.run.experiment import compile_config

__all__ = ["ConfigError", "Schema", "compile_config", "read_config"]
__getattr__ = lazy_names(
    __name__,
    Schema="ding_lite.config.schema",
    compile_config="ding_lite.run.experiment",
    read_config="ding_lite.config.reading",
)
