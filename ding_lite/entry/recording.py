"""`collect_demo_data`: record what a trained policy does."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ding_lite.compat.calls import with_input_cfg
from ding_lite.config.reading import ConfigSource
from ding_lite.data.dataset import as_columns
from ding_lite.data.dataset_files import write_dataset
from ding_lite.entry.evaluation import loaded_for_playing
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.envs.section import EnvSetting
from ding_lite.model.custom import custom_module
from ding_lite.policy.building import check_spec_fits
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.collector import Collector
from ding_lite.worker.env_task import EnvTask


@with_input_cfg
def collect_demo_data(
    cfg: ConfigSource | None,
    seed: int,
    collect_count: int,
    expert_data_path: str | os.PathLike[str] | None = None,
    env_setting: EnvSetting | None = None,
    model: nn.Module | None = None,
    state_dict: Mapping[str, Any] | None = None,
    state_dict_path: str | os.PathLike[str] | None = None,
    *,
    epsilon: float = 0.0,
    encoder: nn.Module | None = None,
) -> Path:
    """Write `collect_count` transitions of a checkpoint's greedy policy, in the training envs, to a new `.npz` file.

    The checkpoint and `cfg` are given as to `eval`. `epsilon` is the chance of a uniformly random action instead.
    """
    if not (collect_count >= 1 and float(collect_count).is_integer() and 0 <= epsilon <= 1):
        raise ConfigError(
            f"collect_count is {brief(collect_count)} and epsilon is {brief(epsilon)}, but they must be a whole "
            "number of at least 1, and a chance from 0 to 1."
        )
    with loaded_for_playing(cfg, env_setting, custom_module(model, encoder), state_dict, state_dict_path) as playing:
        task, policy = playing.experiment.task, playing.policy
        output = _output(expert_data_path or playing.experiment.translation.save_path)
        if (
            not (isinstance(task, EnvTask) and isinstance(policy, Policy))
            or task.opponent_options
            or policy.players.agents
        ):
            raise ConfigError(
                f"{playing.checkpoint.path} is not a single agent's policy in an env, which is what can be recorded."
            )
        manager = playing.stack.enter_context(task.training_envs.collector_manager())
        manager.seed(derive_seed(seed, Stream.RECORDING))
        manager.read_envs_as(policy.spec)
        manager.launch()
        check_spec_fits(playing.checkpoint, manager.spec)
        output.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(derive_seed(seed, Stream.RECORDING, 1, 0))

        def choose(obs: Arrays, state: np.ndarray | None) -> Arrays:
            action, at_random = policy.act(obs, state), policy.outputs.random(rng, obs)
            tosses = rng.random((rows_in(obs), 1)) < epsilon
            return action | {key: np.where(tosses, value, action[key]) for key, value in at_random.items()}

        collector = Collector(manager, policy, choose=choose)
        rollout = collector.collect(int(collect_count)).select(np.arange(int(collect_count)))
        action = policy.outputs.decode(rollout.action, obs=rollout.obs)
        action = {key: array.astype(policy.spec.action.fields[key].dtype) for key, array in action.items()}
        with replacing(output) as file:
            write_dataset(file, as_columns(replace(rollout, action=action), policy.spec))
    score = collector.means.take().get("collect/return_mean")
    episodes = (
        "no whole episode" if score is None else f"{collector.episodes:,} episodes with a mean return of {score:.6g}"
    )
    playing.console.say(f"Wrote {len(rollout):,} transitions to {output}: {episodes}.")
    return output


def _output(given: str | os.PathLike[str] | None) -> Path:
    if not given:
        raise ConfigError("collect_demo_data needs expert_data_path, the .npz file to write.")
    output = Path(given).expanduser()
    if output.suffix not in (".npz", ".pkl") or output.exists():
        raise ConfigError(f"The dataset's path is {output}, but it must be a .npz file that does not exist yet.")
    if output.suffix == ".pkl":  # as DI-engine's scripts name it
        notify(f"{output} will hold .npz arrays, not a pickle. ding_lite and numpy.load read it under that name.")
    return output
