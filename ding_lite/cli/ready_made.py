"""The config that `-e ENV -p POLICY` stands for."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ding_lite.config.nesting import merged
from ding_lite.config.paths import installed_copy, shipped_configs
from ding_lite.config.reading import load_config
from ding_lite.envs.contract.factories import is_atari
from ding_lite.utils.registry import ENV_REGISTRY

_EMULATOR_KEYS = re.compile(
    r"\s*env\.(mode|difficulty|obs_type|frameskip|repeat_action_probability|full_action_space|continuous\w*"
    r"|max_num_frames_per_episode|max_episode_steps|render_mode|sound_obs|disable_env_checker)\s*="
)


def ready_made(env: str, policy: str | None, assignments: Sequence[str]) -> tuple[dict[str, Any], str]:
    """The tuned config for exactly this env and policy, Atari's settings, or the defaults; and a line that says which.

    `assignments` are the values of `--set`. One that sets the emulator's own options asks for Atari's raw frames.
    """
    short_name = re.sub(r"-v[0-9]+$", "", env.rpartition(":")[2].rpartition("/")[2])
    name = re.sub(r"\W", "", f"{short_name}_{policy}").lower()
    tuned = _shipped(name)
    if tuned and (env in ENV_REGISTRY or tuned["env"].get("env_id") == env):
        return tuned, f"Using the tuned config configs/{name}.py."
    section = {"type" if env in ENV_REGISTRY else "env_id": env}
    plain = dict(exp_name=f"runs/{name}", env=section, policy=dict(type=policy))
    if env in ENV_REGISTRY or not is_atari(env) or any(map(_EMULATOR_KEYS.match, assignments)):
        return plain, ""
    atari = plain | {"env": dict(type="atari", env_id=env.removeprefix("ale_py:"), stop_value=None)}
    pong = _shipped(f"pong_{policy}")
    if pong is None:
        return atari, "Using Atari's usual preprocessing."
    return merged(pong, atari), f"Using Atari's usual preprocessing, and the settings of configs/pong_{policy}.py."


def _shipped(name: str) -> dict[str, Any] | None:
    path = f"configs/{name}.py"
    return load_config(str(installed_copy(Path(path)))) if path in shipped_configs() else None
