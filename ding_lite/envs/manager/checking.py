"""`check_env`, for single envs and for batched ones."""

import inspect
from typing import Any

import numpy as np

from ding_lite.envs.contract.checker import check_single_env
from ding_lite.envs.contract.errors import ContractViolation, EnvError
from ding_lite.envs.contract.factories import BatchFactory, GymFactory, batched_version, gym_spec
from ding_lite.envs.contract.spaces import is_batched
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.kinds import BaseEnvManager
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import seed_shared_generators, shared_generators_preserved

_ROWS, _REPLAYED_STEPS = 5, 20


def check_env(env: Any, steps: int = 1000) -> None:
    """Take `steps` random legal actions in `env`: an env, a function that returns one, or a Gymnasium id.

    Raises one `EnvError` that lists all the problems found, or for a batched env the first.
    What is legal but suspect comes as a warning. An env that is made here is also closed here.
    """
    if isinstance(env, str):
        spec = gym_spec(env)
        env = GymFactory(env, {}, spec) if spec.entry_point else batched_version(spec, {})
    if isinstance(env, BatchFactory):
        _check_batch([env] * _ROWS, steps)
    elif makes_a_batch(env):
        _check_batch([BatchFactory(env, {})] * _ROWS, steps)
    elif is_batched(env):
        from gymnasium.vector import VectorWrapper

        lent = VectorWrapper(env)
        lent.close = lambda **_: None  # type: ignore[method-assign]
        _check_batch([BatchFactory(lambda num_envs: lent, {})] * env.num_envs, steps)
    else:
        check_single_env(env, steps)


def makes_a_batch(maker: Any) -> bool:
    """Whether this is a VectorEnv class, or a function that takes `num_envs`."""
    if isinstance(maker, type):
        return is_batched(maker)
    return callable(maker) and not hasattr(maker, "step") and "num_envs" in inspect.signature(maker).parameters


def _check_batch(factories: list[Any], steps: int) -> None:
    with shared_generators_preserved(), BaseEnvManager(factories) as manager:
        manager.for_a_policy = True
        manager.seed(0)
        try:
            manager.launch()
        except ConfigError as refusal:
            raise EnvError(str(refusal)) from None
        try:
            manager.spec.check_mask()
        except ContractViolation as violation:
            raise EnvError(f"{manager.description.name}: {violation}") from None
        first, again = (_play(manager, 0, min(steps, _REPLAYED_STEPS))[0] for _ in range(2))
        episodes, name = _play(manager, 1, steps)[1], manager.description.name
    if first != again:
        notify(f"{name} plays differently twice from one seed, so runs cannot be repeated. Seed its generators.")
    if not episodes:
        notify(f"No episode of {name} ended within {steps:,} steps.")


def _play(manager: EnvManager, seed: int, steps: int) -> tuple[list[bytes], int]:
    """The first observations, and the number of episodes that ended."""
    manager.seed(seed)
    manager.reset()
    seed_shared_generators(seed)
    rng, spec, seen, episodes = np.random.default_rng(seed), manager.spec, list[bytes](), 0
    obs, over = manager.ready_arrays(), np.zeros(manager.env_num, bool)
    for step in range(steps):
        seen += [array.tobytes() for array in obs.values()] if step < _REPLAYED_STEPS else []
        legal = spec.legal(obs)
        if legal is not None and (stuck := ~legal.reshape(len(over), -1).any(1) & ~over).any():
            env_id = int(stuck.argmax())
            raise EnvError(
                f"env {env_id} ({manager.description.name}): no action is legal, though the episode goes on.", env_id
            )
        batch = manager.step_batch(spec.action.sample(rng, manager.env_num, legal))
        obs, over = batch.flat_obs, manager.resets_late & (batch.terminated | batch.truncated)
        episodes += len(batch.episodes)
    return seen, episodes
