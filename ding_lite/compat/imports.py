"""DI-engine's module names in `import_names`, and the names of its that are not offered here."""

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
_LOOP = "Call serial_pipeline, or write the loop with Collector, Learner and Evaluator from ding_lite.worker"
DEMONSTRATIONS = "with policy.collect.demo_path, a file that collect_demo_data can record from the expert"
_POLICIES_INSTEAD = dict(dqfd="dqn", sql="dqn", sqil_sac="sac", r2d3="r2d2")
_INSTEAD = {
    r"entry\.serial_pipeline_(dqfd|sqil|r2d3)": f"Call serial_pipeline {DEMONSTRATIONS}",
    r"worker\.(BaseLearner|\w+(Collector|Evaluator|ReplayBuffer|Commander))": _LOOP,
    r"rl_utils\.get_epsilon_greedy_fn": "A policy follows policy.other.eps by itself",
    r"policy\.[A-Z]\w*Policy": "Name the algorithm in policy.type, or call ding_lite.policy.create_policy",
    r"model\.[A-Z]\w+": "Describe the network under policy.model, or pass an nn.Module of your own as model=",
    r"entry\.serial_pipeline_\w+": "Only serial_pipeline, with _onpolicy, _offline, _bc and _reward_model_*, exists",
    r"envs\.\w+ManagerV2": "Leave out the V2; step_batch takes and returns stacked arrays",
    r"envs\.\w+Wrapper": "Use one of gymnasium.wrappers. For Atari, env.type='atari' does the usual preprocessing",
}


def import_all(names: Any, key: str) -> None:
    """DI-engine's own modules are skipped: what they register is built in, or else is refused by its type."""
    if not (isinstance(names, list | tuple | None) and all(isinstance(name, str) for name in names or ())):
        raise ConfigError(f"{key} is {names!r}, but it must be a list of module names.")
    for name in names or ():
        if _BUILT_IN.fullmatch(name):
            continue
        try:
            import_module(name)
        except ImportError as error:
            theirs = (error.name or "").partition(".")[0] in ("ding", "dizoo")
            advice = " Of DI-engine's modules, only those in docs/migrating.md exist here." if theirs else ""
            raise ConfigError(f"{key} has {name!r}, which cannot be imported: {error}.{advice}") from None


def refuse_absent_policy(name: str) -> None:
    """For those of DI-engine's algorithms that another stands in for. `sql` is the one in its SQIL configs."""
    if name == "ppo_offpolicy":
        raise ConfigError("DI-engine's ppo_offpolicy is not here. Use ppo, or impala to learn from a replay buffer.")
    if name in _POLICIES_INSTEAD:
        raise ConfigError(f"DI-engine's {name} is not here. Use {_POLICIES_INSTEAD[name]} {DEMONSTRATIONS}.")


def refuse_absent(package: str, name: str) -> None:
    """Say what takes the place of one of DI-engine's names."""
    for pattern, instead in _INSTEAD.items():
        if re.fullmatch(rf"ding_lite\.{pattern}", f"{package}.{name}"):
            raise ImportError(f"{package} has no {name}. {instead}. See docs/migrating.md.")
