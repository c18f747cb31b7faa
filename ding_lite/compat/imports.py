"""Imports the modules in a config's `import_names`, and refuses DI-engine's algorithms that ding_lite lacks."""

import re
from importlib import import_module
from typing import Any

from ding_lite.utils.errors import ConfigError

_BUILT_IN = re.compile(
    r"""ding(_lite)?\.(policy|model|worker|data\.buffer)(\..*)?
    | dizoo\.(
        classic_control\.(cartpole|pendulum|acrobot|mountain_car) | box2d\.(lunarlander|bipedalwalker|carracing)
        | mujoco | atari | petting_zoo | gym_anytrading
    )\.(envs|worker)(\..*)?""",
    re.VERBOSE,
)
DEMONSTRATIONS = "with policy.collect.demo_path, a file that collect_demo_data can record from the expert"
_POLICIES_INSTEAD = dict(dqfd="dqn", sql="dqn", sqil_sac="sac", r2d3="r2d2")


def is_built_in_module(name: str) -> bool:
    """Whether this is one of DI-engine's modules whose envs or algorithms are built in here."""
    return bool(_BUILT_IN.fullmatch(name))


def import_all(names: Any, key: str) -> None:
    """Import each module in `names`, the value of the config option `key`.

    DI-engine's own modules are skipped: what they register is built in, or else is refused by its type.
    """
    if not (isinstance(names, list | tuple | None) and all(isinstance(name, str) for name in names or ())):
        raise ConfigError(f"{key} is {names!r}, but it must be a list of module names.")
    for name in names or ():
        if is_built_in_module(name):
            continue
        try:
            import_module(name)
        except ImportError as error:
            advice = ""
            if (error.name or "").partition(".")[0] in ("ding", "dizoo"):
                advice = " Of DI-engine's modules, only those in docs/migrating.md exist here."
            raise ConfigError(f"{key} has {name!r}, which cannot be imported: {error}.{advice}") from None


def refuse_absent_policy(name: str) -> None:
    """Raise a `ConfigError` that names the replacement, if `name` is a DI-engine algorithm that ding_lite lacks.

    `sql` is the algorithm of DI-engine's SQIL configs.
    """
    if name == "ppo_offpolicy":
        raise ConfigError("DI-engine's ppo_offpolicy is not here. Use ppo, or impala to learn from a replay buffer.")
    if name in _POLICIES_INSTEAD:
        raise ConfigError(f"DI-engine's {name} is not here. Use {_POLICIES_INSTEAD[name]} {DEMONSTRATIONS}.")
