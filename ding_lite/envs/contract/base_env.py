"""`BaseEnv`, the class that users subclass to bring their own environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self


class BaseEnvTimestep(NamedTuple):
    """What `step` returns. With `done`, `info["TimeLimit.truncated"] = True` marks a time limit, not a true ending."""

    obs: Any
    reward: Any
    done: Any
    info: Any


class BaseEnv(ABC):
    """An environment: `reset`, `step` and an `action_space`. Everything else is optional.

    Spaces are Gymnasium's or gym's, and are read after the first `reset`. Draws from `np.random` need no
    seeding code: the env manager gives each env its own seeded stream.
    """

    action_space: Any
    config_schema: ClassVar[Any] = None
    """A `ding_lite.config.Schema` of the env's own keys. With one, any other key under `env` is an error."""
    _takes_boxed_actions = True  # a discrete action comes as an array of shape (1,), not as an int
    _rescales_actions = False  # the config has DI-engine's `act_scale`, so the env takes actions from -1 to 1
    _wrapped_reset_info: Mapping[Any, Any] = {}  # from the latest reset of a Gymnasium env or a simulation inside it
    _recast_space: Any = None  # a function from the declared action space to the one that `step` really takes

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Noted here because subclasses rarely call our __init__, and managers see only the finished env.
        env = super().__new__(cls)
        sections = [dict(cfg) for cfg in (*args, *kwargs.values()) if isinstance(cfg, Mapping)]  # a key may hide `get`
        if any(section.get("act_scale") for section in sections):
            env._rescales_actions = True
        return env

    def __init__(self, cfg: Any = None) -> None:
        """`cfg` is the config's whole `env` section, as an EasyDict."""
        self._cfg = cfg

    @cached_property
    def cfg(self) -> Any:
        """The config's `env` section, as `__init__` was given it. A subclass may assign its own."""
        return self._cfg

    @abstractmethod
    def reset(self) -> Any:
        """Start an episode and return its first observation."""

    @abstractmethod
    def step(self, action: Any) -> BaseEnvTimestep:
        """Apply one action. A discrete action is an int64 array of shape (1,)."""

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:  # noqa: B027
        """Seed any generator that the env owns. It is called before `reset`."""

    def close(self) -> None:  # noqa: B027
        """Release what the env holds."""

    @classmethod  # noqa: B027
    def check_config(cls, cfg: Any) -> None:
        """Raise a `ConfigError` for an `env` section that cannot work. It is called before any env is made."""

    @classmethod
    def create_collector_env_cfg(cls, cfg: Any) -> list[Any]:
        """One config for each training env. Override it to give them, say, other data than the evaluators'."""
        return [cfg] * cfg["collector_env_num"]

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Any) -> list[Any]:
        """One config for each evaluation env."""
        return [cfg] * cfg["evaluator_env_num"]
