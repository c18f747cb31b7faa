"""Where DI-engine's entry calls differ from ours in what they take and return."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ding_lite.config.nesting import flattened
from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.policy.trained import TrainedPolicy

P = ParamSpec("P")
R = TypeVar("R")
LOAD_PATHS = ("policy.learn.learner.load_path", "policy.load_path")


def with_input_cfg(function: Callable[P, R]) -> Callable[P, R]:
    """Also take `cfg` by DI-engine's name for it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if "input_cfg" in kwargs and "cfg" not in kwargs:
            kwargs["cfg"] = kwargs.pop("input_cfg")
        return function(*args, **kwargs)

    return call


def fallback(cfg: ConfigSource | None, *keys: str) -> Any:
    """What a DI-engine config gives, under the first of these keys that it has, for an argument that is left out."""
    config = flattened(load_config(cfg or {}))
    return next((config[key] for key in keys if config.get(key) and config.get("defaults") == "di-engine"), None)


class PolicyAndStop(TrainedPolicy):
    """The policy, which also unpacks as `policy, stop`: whether it reached `env.stop_value`."""

    def __init__(self, policy: TrainedPolicy, stop: bool) -> None:
        super().__init__(policy._policy, policy.run_dir)
        self._stop = stop

    def __iter__(self) -> Iterator[Any]:
        return iter((self, self._stop))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]
