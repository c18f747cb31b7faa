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

_ROWS = 5  # of a batched env that is made for the check
_REPLAYED_STEPS = 20  # played twice from one seed, to see whether the env repeats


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

        borrowed = VectorWrapper(env)  # the caller's env must stay open
        borrowed.close = lambda **_: None  # type: ignore[method-assign]
        _check_batch([BatchFactory(lambda num_envs: borrowed, {})] * env.num_envs, steps)
    else:
        check_single_env(env, steps)


def makes_a_batch(maker: Any) -> bool:
    """Whether this is a VectorEnv class, or a function that takes `num_envs`."""
    if isinstance(maker, type):
        return is_batched(maker)
    return callable(maker) and not hasattr(maker, "step") and "num_envs" in inspect.signature(maker).parameters


def _check_batch(factories: list[Any], steps: int) -> None:
    """Play a batched env in a manager, whose validator raises at the first problem."""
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
        first, _ = _play(manager, 0, min(steps, _REPLAYED_STEPS))
        again, _ = _play(manager, 0, min(steps, _REPLAYED_STEPS))
        _, episodes = _play(manager, 1, steps)
        name = manager.description.name
    if first != again:
        notify(f"{name} plays differently twice from one seed, so runs cannot be repeated. Seed its generators.")
    if not episodes:
        notify(f"No episode of {name} ended within {steps:,} steps.")


def _play(manager: EnvManager, seed: int, steps: int) -> tuple[list[bytes], int]:
    """Take random legal actions. Returns the first steps' observations as bytes, and the number of ended episodes."""
    manager.seed(seed)
    manager.reset()
    seed_shared_generators(seed)
    rng = np.random.default_rng(seed)
    seen: list[bytes] = []
    episodes = 0
    obs = manager.ready_arrays()
    awaits_reset = np.zeros(manager.env_num, bool)  # these rows show a last observation, which may allow no action
    for step in range(steps):
        if step < _REPLAYED_STEPS:
            seen += [array.tobytes() for array in obs.values()]
        legal = manager.spec.legal(obs)
        if legal is not None:
            stuck = ~legal.reshape(manager.env_num, -1).any(1) & ~awaits_reset
            if stuck.any():
                env_id = int(stuck.argmax())
                who = f"env {env_id} ({manager.description.name})"
                raise EnvError(f"{who}: no action is legal, though the episode goes on.", env_id)
        batch = manager.step_batch(manager.spec.sample(rng, obs))
        obs = batch.flat_obs
        if manager.resets_late:
            awaits_reset = batch.terminated | batch.truncated
        episodes += len(batch.episodes)
    return seen, episodes
