"""Names for the envs, models and policies that configs refer to."""

import pkgutil
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from ding_lite.utils.errors import ConfigError, did_you_mean

T = TypeVar("T")


class Registry:
    """Classes by name. Built-in entries are "module:Class" strings, in any case, imported on first use.

    A built-in name gives way to the user's own class, so that a name added later breaks no one's program.
    """

    def __init__(self, kind: str, **built_in: str) -> None:
        self._kind, self._built_in = kind, built_in
        self._entries: dict[str, Any] = dict(built_in)

    def register(
        self, module_name: str | None = None, module: Any = None, force_overwrite: bool = False
    ) -> Callable[[T], T]:
        """Use as `@REGISTRY.register("name")`, or call as `REGISTRY.register("name", Class)`."""

        def add(entry: Any) -> Any:
            name = module_name or entry.__name__
            holder = _origin(self._entries.get(name, entry))
            # Running a notebook cell or a config file again defines the same class again; that is no clash.
            if holder != _origin(entry) and not (force_overwrite or self.is_built_in(name)):
                raise ConfigError(
                    f"The {self._kind} name {name!r} already belongs to {holder}. "
                    "Choose another name, or pass force_overwrite=True."
                )
            self._entries[name] = entry
            return entry

        if module is not None:
            add(module)
        return add

    def get(self, name: str) -> Any:
        if name not in self._entries:
            raise ConfigError(
                f"{name!r} is not a registered {self._kind}.{did_you_mean(name, self._entries)} "
                f"The registered ones are: {', '.join(self.query())}. "
                "For one of your own, import the module that registers it first, or list it in import_names."
            )
        if not isinstance(entry := self._entries[name], str):
            return entry
        if entry.startswith("dizoo.") and not hasattr(zoo := import_module("dizoo"), "OF_DING_LITE"):
            raise ConfigError(
                f"The {self._kind} {name!r} is in ding_lite's dizoo, but Python finds another, {zoo.__path__[0]}. "
                "DI-engine needs a virtual environment of its own, and a folder of yours another name."
            )
        module, _, name = entry.partition(":")
        return {key.lower(): value for key, value in vars(import_module(module)).items()}[name.lower()]

    def build(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.get(name)(*args, **kwargs)

    def is_built_in(self, name: str) -> bool:
        return name in self._built_in and _origin(self._entries[name]).lower() == self._built_in[name].lower()

    def query(self) -> list[str]:
        return sorted(self._entries)

    __getitem__, keys = get, query

    def __iter__(self) -> Iterator[str]:
        return iter(self.query())

    def __contains__(self, name: str) -> bool:
        return name in self._entries


def _origin(entry: Any) -> str:
    if isinstance(entry, str):
        return entry
    return f"{entry.__module__}:{entry.__qualname__}" if hasattr(entry, "__qualname__") else repr(entry)


ENV_REGISTRY = Registry(
    "env",
    acrobot="dizoo.classic_control:AcrobotEnv",
    atari="dizoo.atari:AtariEnv",
    bipedalwalker="dizoo.box2d:BipedalWalkerEnv",
    carracing="dizoo.box2d:CarRacingEnv",
    cartpole="dizoo.classic_control:CartPoleEnv",
    game="ding_lite.envs.contract.game:GameEnv",
    lunarlander="dizoo.box2d:LunarLanderEnv",
    mountain_car="dizoo.classic_control:MountainCarEnv",
    mujoco="dizoo.mujoco:MujocoEnv",
    pendulum="dizoo.classic_control:PendulumEnv",
    petting_zoo="dizoo.petting_zoo:PettingZooEnv",
    petting_zoo_pistonball="dizoo.team_games:PistonballEnv",
    portfolio="dizoo.trading.portfolio:PortfolioEnv",
    simple_spread="dizoo.team_games:SimpleSpreadEnv",
    trading="dizoo.trading.env:TradingEnv",
    **{"stocks-v0": "dizoo.trading.stocks:StocksEnv"},
)
MODEL_REGISTRY = Registry("model")
TASK_REGISTRY = Registry(
    "task",
    env="ding_lite.run.env_task:EnvTask",
    game="ding_lite.run.game_task:GameTask",
    prompts="ding_lite.lm.tasks:PromptTask",
    preferences="ding_lite.lm.tasks:PreferenceTask",
)
_ALGORITHMS = pkgutil.iter_modules([str(Path(__file__).parent.parent / "algorithms")])
POLICY_REGISTRY = Registry(
    "policy",
    **{file.name: f"ding_lite.algorithms.{file.name}:{file.name.replace('_', '')}Policy" for file in _ALGORITHMS},
    **{name: f"ding_lite.lm.algorithms:{name.replace('_', '')}Policy" for name in ("dapo", "grpo", "lm_ppo", "rloo")},
    reward_model="ding_lite.lm.reward_model:RewardModelPolicy",
)
