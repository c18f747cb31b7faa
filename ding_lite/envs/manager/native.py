"""Natively batched envs (Gymnasium's vector envs, EnvPool) behind a slice's interface and the same validator."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.config.nesting import plain
from ding_lite.envs.contract.actions import read_action_space
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, explain
from ding_lite.envs.contract.factories import GymFactory
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.envs.contract.layout import MASK, nest
from ding_lite.envs.contract.masks import LATE_MASK, given_mask, mask_field, mask_method, read_mask
from ding_lite.envs.contract.validator import (
    FLOAT32_MAX,
    non_finite_rows,
    numeric_array,
    obs_writer,
    read_flag,
    read_number,
)
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.infos import InfoPacker, Infos
from ding_lite.envs.manager.logs import EnvLogs
from ding_lite.envs.manager.protocol import Arguments, Description, Ending, Reply, Request, SliceOptions, StepArrays
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import notify


def has_batched_version(factory: EnvFactory) -> bool:
    return isinstance(factory, GymFactory) and bool(factory.spec.vector_entry_point)


def are_alike(factories: Sequence[Any]) -> bool:
    distinct = {id(factory): factory for factory in factories if isinstance(factory, GymFactory)}.values()
    return len(distinct) < 2 or len({repr((factory.env_id, plain(factory.arguments))) for factory in distinct}) == 1


def _make_gym_vector(factories: Sequence[Any], seed: int) -> Any:
    import gymnasium

    return gymnasium.make_vec(factories[0].spec, len(factories), **factories[0].arguments)


def _make_env_pool(factories: Sequence[EnvFactory], seed: int) -> Any:
    """EnvPool ignores `reset(seed=)`, so the seed goes to its constructor."""
    envpool = import_extra("envpool", "envpool", "env.manager.type='env_pool'")
    first = factories[0]
    if not isinstance(first, GymFactory) or first.env_id not in envpool.list_all_envs():
        raise ConfigError("env.manager.type='env_pool' needs an env.env_id that both EnvPool and Gymnasium know.")
    return envpool.make_gymnasium(first.env_id, num_envs=len(factories), seed=seed // 2, **first.arguments)


class _RowViolation(ContractViolation):
    def __init__(self, row: int, violation: ContractViolation) -> None:
        super().__init__(str(violation))
        self.row = row


class VectorSlice:
    """These envs reset on the step after an ending. That step is no transition, and is reported as discarded."""

    def __init__(
        self, factories: Sequence[EnvFactory], is_pool: bool, env_ids: range, status: memoryview, options: SliceOptions
    ) -> None:
        self._make = partial(_make_env_pool if is_pool else _make_gym_vector, factories)
        self._is_pool, self._count, self._status, self._options = is_pool, len(env_ids), status, options
        self._env: Any = None
        self._name = ""
        self._stream = MT19937(0)
        self._packer, self._logs = InfoPacker(), EnvLogs(status)
        self._steps = 0
        self._resetting: list[int] = []  # the rows that ended in the last step

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply:
        callers_stream = get_bit_generator()
        set_bit_generator(self._stream)
        self._logs.before_call(request is Request.STEP)
        try:
            return Reply(getattr(self, request.name.lower())(*arguments))
        except ConfigError:
            raise
        except Exception as error:
            row = error.row if isinstance(error, _RowViolation) else None
            who = f"envs 0 to {self._count - 1}" if row is None else f"env {row}"
            call = Call(self._status[1]).phrase(self._status[2])
            return Reply(None, (EnvError(f"{who} ({self._name or 'batched'}), {call}: {explain(error)}", row),))
        finally:
            self._status[1] = Call.NONE
            if request is Request.CLOSE:
                self._logs.close()
            set_bit_generator(callers_stream)

    def build(self, seeds: Mapping[int, int], dynamic: bool, describe: bool) -> Description:
        if not dynamic:
            raise ConfigError("dynamic_seed=False does not work with natively batched envs, which reset themselves.")
        self._status[1], self._status[2] = Call.BUILD, 0
        self._stream.state = MT19937(seeds[0]).state
        env = self._env = self._make(seeds[0])
        self._name = type(getattr(env, "unwrapped", env)).__name__
        mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode", "NextStep")
        if getattr(mode, "value", mode) != "NextStep":
            raise ConfigError(f"{self._name} has autoreset mode {mode}; gym_vector needs the default, NEXT_STEP.")
        spaces = {
            name: getattr(env, f"single_{name}", None) or getattr(env, name)
            for name in ("observation_space", "action_space")
        }
        self._status[1] = Call.RESET
        self._first = env.reset() if self._is_pool else env.reset(seed=seeds[0])
        layout, _ = infer_layout(_row(self._first[0], 0), spaces["observation_space"])
        action = read_action_space(spaces["action_space"], boxed=False, rescales=False, agents=layout.agents)
        self._mask_method, search = mask_method(env), self._options.mask_search
        masks, label = given_mask(self._first[1] or {}, self._mask_method)
        if MASK not in layout.fields and search != "never" and (masks is not None or search == "always"):
            layout = layout.with_mask(
                mask_field(action, layout.agents, None if masks is None else (_row(masks, 0), label))
            )
        self._may_miss_a_mask = masks is None and MASK not in layout.fields and search != "never"
        return Description(EnvSpec(layout, action), self._name, 0, 1, self._packer.pack({0: spaces}))

    def attach(self, spec: EnvSpec, arrays: StepArrays) -> None:
        self._spec, self._arrays = spec, arrays
        self._write_all = obs_writer(spec.obs, arrays.obs, rows=(self._count,))
        self._diagnostics = EnvDiagnostics(spec, self._name, self._env, {}) if self._options.gives_hints else None
        self._start(*self._first)

    def reset(self, seeds: Mapping[int, int | None], dynamic: bool) -> None:
        self._refuse_subset(len(seeds))
        self._status[1], self._status[2] = Call.RESET, 0
        if seeds[0] is not None and self._is_pool:
            self.close()
            self._env = self._make(seeds[0])
        self._start(*(self._env.reset() if self._is_pool else self._env.reset(seed=seeds[0])))

    def step(self, env_ids: list[int] | None, columns: Mapping[str, Any]) -> tuple[list[Ending], bytes | None]:
        self._refuse_subset(self._count if env_ids is None else len(env_ids))
        self._steps += 1
        self._status[1], self._status[2] = Call.STEP, self._steps
        order = slice(None) if env_ids is None else np.argsort(env_ids)
        result = self._env.step(nest(self._spec.action.tree, lambda key: np.asarray(columns[key])[order]))
        if not isinstance(result, tuple) or len(result) != 5:
            raise ContractViolation(
                f"returned {brief(result)}; it must return (obs, reward, terminated, truncated, info)."
            )
        if np.any(abnormal := (result[4] or {}).get("abnormal", False)):
            raise _RowViolation(
                int(np.argmax(abnormal)),
                ContractViolation("info['abnormal'] is set, but one batched env cannot be reset."),
            )
        self._write(result[0], result[4] or {})
        reward = self._column(result[1], "reward", read_number)
        terminated = self._column(result[2], "terminated", read_flag)
        done = terminated | self._column(result[3], "truncated", read_flag)
        self._arrays.reward[:] = reward
        self._score += reward
        self._length += 1
        endings: list[Ending] = [(row, False, False, None, 0, None) for row in self._resetting]
        self._score[self._resetting] = self._length[self._resetting] = 0
        self._resetting = np.flatnonzero(done).tolist()
        infos = self._infos(result[4] or {})
        for row in self._resetting:
            for key, array in self._arrays.final_obs.items():
                array[row] = self._arrays.obs[key][row]
            score = read_number(infos.get(row, {}).get("eval_episode_return", self._score[row]), "the episode's score")
            endings.append((row, bool(terminated[row]), not terminated[row], score, int(self._length[row]), None))
        return endings, self._packer.pack(infos) if infos else None

    def call(self, env_ids: list[int], name: str, arguments: Arguments) -> list[Any]:
        self._status[1], self._status[2] = Call.METHOD, 0
        if isinstance(arguments, list) or not hasattr(self._env, "call"):
            raise ContractViolation("a natively batched env has no single envs to call or read.")
        values = self._env.call(name, *arguments[0], **arguments[1]) if arguments else self._env.get_attr(name)
        return [values[env_id] for env_id in env_ids]

    def close(self) -> None:
        self._status[1], self._status[2] = Call.CLOSE, 0
        if self._env is not None:
            self._env.close()

    def _start(self, obs: Any, info: Mapping[str, Any] | None) -> None:
        self._status[1] = Call.RESET
        self._write(obs, info or {})
        self._score, self._length = np.zeros(self._count), np.zeros(self._count, np.int64)
        self._resetting = []

    def _write(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._write_all(obs, slice(None))
        for row, violation in non_finite_rows(self._spec.obs, self._arrays.obs):
            raise _RowViolation(row, violation)
        if self._spec.obs.has_outside_mask:
            masks = read_mask(*given_mask(info, self._mask_method), self._spec.obs.fields[MASK], (self._count,))
            self._arrays.obs[MASK][:] = masks
            self._arrays.obs[MASK][~np.asarray(info.get(f"_{MASK}", np.ones(self._count, bool)))] = True
        elif self._may_miss_a_mask and MASK in info:
            self._may_miss_a_mask = False
            notify(LATE_MASK.format(self._name))
        if self._diagnostics and self._diagnostics.left:
            self._diagnostics.see(obs, info)

    def _column(self, values: Any, label: str, read_one: Callable[[Any, str], Any]) -> np.ndarray:
        array = numeric_array(values, label)
        if array.shape not in ((self._count,), (self._count, 1)):
            raise ContractViolation(
                f"{label} has shape {array.shape}; it must hold one value for each of {self._count} envs."
            )
        array = array.reshape(self._count)
        if array.dtype == bool or (read_one is read_number and np.abs(array).max() <= FLOAT32_MAX):
            return array
        column = []
        for row, value in enumerate(array):
            try:
                column.append(read_one(value, label))
            except ContractViolation as violation:
                raise _RowViolation(row, violation) from None
        return np.array(column)

    def _infos(self, info: Mapping[str, Any]) -> Infos:
        """Each env's info, from Gymnasium's columns and their `_key` masks."""
        wanted, infos = self._options.info_keys, dict[int, dict[Any, Any]]()
        for row in self._resetting if wanted == () else range(self._count):
            keys = info if wanted is None or row in self._resetting else [key for key in wanted if key in info]
            present = [key for key in keys if key[:1] != "_" and (f"_{key}" not in info or info[f"_{key}"][row])]
            if present:
                infos[row] = {key: _row(info[key], row) for key in present}
        return infos

    def _refuse_subset(self, count: int) -> None:
        if count != self._count:
            raise ContractViolation(
                f"natively batched envs move all together, but {count} of {self._count} were asked to."
            )


def _row(value: Any, row: int) -> Any:
    if isinstance(value, Mapping):
        return {key: _row(item, row) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_row(item, row) for item in value)
    return value[row] if isinstance(value, np.ndarray | list) and np.shape(value)[:1] else value
