from .aliases import compile_config as compile_config
from .reading import read_config as read_config
from .schema import ConfigError as ConfigError
from .schema import Schema as Schema
