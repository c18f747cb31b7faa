"""The config that `-e ENV -p POLICY` stands for."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.config.shipped import installed_copy, shipped_configs
from ding_lite.envs.contract.factories import is_atari
from ding_lite.utils.registry import ENV_REGISTRY

_EMULATOR_KEYS = re.compile(
    r"\s*env\.(mode|difficulty|obs_type|frameskip|repeat_action_probability|full_action_space|continuous\w*"
    r"|max_num_frames_per_episode|max_episode_steps|render_mode|sound_obs|disable_env_checker)\s*="
)


def ready_made(
    env: str, policy: str | None, assignments: Sequence[str], earlier: Callable[[str], Mapping[str, Any] | None]
) -> tuple[dict[str, Any], str]:
    """The tuned config for exactly this env and policy, Atari's settings, or the defaults; and a line that says which.

    `earlier(exp_name)` is the `env` section of the run whose weights are about to be used, if there is one.
    """
    name = re.sub(r"\W", "", f"{re.sub(r'-v[0-9]+$', '', env.rpartition('/')[2])}_{policy}").lower()
    if (config := _shipped(name)) and (env in ENV_REGISTRY or config["env"].get("env_id") == env):
        return config, f"Using the tuned config configs/{name}.py."
    section = {"type" if env in ENV_REGISTRY else "env_id": env}
    plain = dict(exp_name=f"runs/{name}", env=section, policy=dict(type=policy))
    if env in ENV_REGISTRY or not is_atari(env) or any(map(_EMULATOR_KEYS.match, assignments)):
        return plain, ""
    if (before := earlier(f"runs/{name}")) and before.get("type") is None:  # a run that was begun on raw frames
        return plain, ""
    pong = _shipped(f"pong_{policy}")
    atari = merged(pong or {}, plain | {"env": dict(type="atari", env_id=env.removeprefix("ale_py:"), stop_value=None)})
    return atari, f"Using Atari's usual preprocessing{f', and the settings of configs/pong_{policy}.py' * bool(pong)}."


def _shipped(name: str) -> dict[str, Any] | None:
    path = f"configs/{name}.py"
    return load_config(str(installed_copy(Path(path)))) if path in shipped_configs() else None
