"""Natively batched envs (Gymnasium's vector envs, EnvPool) behind a slice's interface and the same validator."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.envs.contract.action_changes import action_change
from ding_lite.envs.contract.actions import ActionLayout, read_action_space
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.batches import (
    ResetMaskWatch,
    ResetWatch,
    RowViolation,
    autoreset_mode,
    device_of,
    info_row,
    mask_columns,
    read_column,
    row_of,
)
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, explain, raised_class
from ding_lite.envs.contract.hidden_masks import mask_refusal, mention_inner_mask
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.envs.contract.layout import MASK, nest
from ding_lite.envs.contract.masks import batch_mask_method, given_mask, is_for_inner_actions, mask_field, read_mask
from ding_lite.envs.contract.sequences import padding_of, padding_writer
from ding_lite.envs.contract.validator import non_finite_rows, numeric_array, read_flag, read_number
from ding_lite.envs.contract.wrapping import (
    SB3_VEC_ENV,
    batch_layers_of,
    enforces_time_limit,
    harmful_wrapper,
    is_sb3_vec_env,
    reward_wrapper_names,
    time_limit_of,
    wrapper_names,
)
from ding_lite.envs.manager.env_slice import EnvFactory, EnvSlice, report_unstored_mask
from ding_lite.envs.manager.infos import InfoPacker, Infos
from ding_lite.envs.manager.logs import EnvLogs
from ding_lite.envs.manager.protocol import Arguments, Description, Ending, Reply, Request, SliceOptions, StepArrays
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.seeding import seed_shared_generators

_FINAL_OBS, _FINAL_INFO = ("final_obs", "final_observation"), "final_info"
_DECLARE = "metadata = {'autoreset_mode': gymnasium.vector.AutoresetMode.%s}"


def make_slice(
    factories: Sequence[EnvFactory], env_ids: range, status: memoryview, options: SliceOptions
) -> "EnvSlice | VectorSlice":
    return (VectorSlice if options.batch else EnvSlice)(factories, env_ids, status, options)


class VectorSlice:
    """Where the env resets on the step after an ending, that step is no transition, and is reported as discarded."""

    def __init__(self, factories: Sequence[Any], env_ids: range, status: memoryview, options: SliceOptions) -> None:
        self._make, self._is_pool = factories[0], options.batch == "pool"
        self._first_id, self._count, self._status, self._options = env_ids.start, len(env_ids), status, options
        self._env: Any = None
        self._name = ""
        self._stream = MT19937(0)
        self._packer, self._logs = InfoPacker(), EnvLogs(status)
        self._steps = 0

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply:
        callers_stream, self._status[0] = get_bit_generator(), self._first_id
        set_bit_generator(self._stream)
        self._logs.before_call(request is Request.STEP)
        try:
            return Reply(getattr(self, request.name.lower())(*arguments))
        except ConfigError:
            raise
        except Exception as error:
            return Reply(None, (self._fault(error),))
        finally:
            self._status[1] = Call.NONE
            if request is Request.CLOSE:
                self._logs.close()
            set_bit_generator(callers_stream)

    def build(self, seeds: Mapping[int, int], dynamic: bool, describe: bool) -> Description:
        if not dynamic:
            raise ConfigError("dynamic_seed=False does not work with natively batched envs, which reset themselves.")
        self._status[1], self._status[2], seed = Call.BUILD, 0, seeds[self._first_id]
        self._seed(seed)
        env = self._env = self._make(self._count, seed)
        self._name = type(getattr(env, "unwrapped", env)).__name__
        if is_sb3_vec_env(env):
            raise ContractViolation(SB3_VEC_ENV)
        self._mode, is_declared = autoreset_mode(env)
        self._mode_is_assumed = not (is_declared or self._is_pool)
        self._first = self._reset({} if self._is_pool else {"seed": seed})
        self._device, spaces = device_of(self._first[0]), self._spaces()
        padding = padding_of(env, spaces["action_space"])
        layout, _ = infer_layout(
            row_of(self._first[0], 0, spaces["observation_space"]), spaces["observation_space"], padding
        )
        self._taken = read_action_space(spaces["action_space"], boxed=False, rescales=False, agents=layout.agents)
        action = _in_float32(self._taken) if self._is_pool else self._taken
        with batch_layers_of(env) as layers:
            change = action_change(layers)
        first_mask = row_of(mask_columns(self._first[1]), 0) if MASK in self._first[1] else None
        self._obeys_info = not is_for_inner_actions(first_mask, change, action)
        self._mask_method, search = batch_mask_method(env, change), self._options.mask_search
        spec, (masks, label) = EnvSpec(layout, action), self._given_masks(self._first[1])
        if not spec.has_mask and search != "never" and (masks is not None or search == "always"):
            example = None if masks is None else (row_of(masks, 0), label)
            spec = EnvSpec(layout.with_mask(mask_field(action, layout.agents, example)), action)
        self._may_miss_a_mask = bool(action.choices) and not spec.has_mask
        facts = getattr(getattr(env, "unwrapped", env), "config", {}) if self._is_pool else {}
        limit, wrappers = facts.get("max_episode_steps") or time_limit_of(layers), wrapper_names(layers)
        refusal = harmful_wrapper(layers)
        if action.choices and search != "never":
            refusal = refusal or mask_refusal(layers, change, spec.has_mask)
            if self._options.gives_hints and not (spec.has_mask or refusal):
                mention_inner_mask(layers, change, self._first[1])
        frames = facts.get("stack_num") or getattr(env, "frame_stack", 1)
        limit, frames = (size if isinstance(size, int) else usual for size, usual in ((limit, 0), (frames, 1)))
        return Description(
            spec,
            self._name,
            limit,
            frames,
            self._packer.pack({0: spaces}),
            True,
            self._mode == "NextStep",
            wrappers,
            refusal,
            reward_wrapper_names(layers),
            self._is_pool or enforces_time_limit(layers, limit),
        )

    def attach(self, spec: EnvSpec, arrays: StepArrays) -> None:
        rows = slice(self._first_id, self._first_id + self._count)
        self._spec, self._reward = spec, arrays.reward[rows]
        self._obs, self._final = ({key: x[rows] for key, x in each.items()} for each in (arrays.obs, arrays.final_obs))
        self._write_all = padding_writer(spec.obs, self._obs, rows=(self._count,))
        self._write_final = padding_writer(spec.obs, self._final)
        gives_hints = self._options.gives_hints and not self._first_id
        self._diagnostics = EnvDiagnostics(spec, self._name, self._env, {}, is_batched=True) if gives_hints else None
        self._start(*self._first)
        self._watch = ResetWatch(self._obs) if self._mode_is_assumed else None
        self._reset_mask_watch = ResetMaskWatch()

    def reset(self, seeds: Mapping[int, int | None], dynamic: bool) -> None:
        self._refuse_subset(len(seeds))
        if (seed := seeds[self._first_id]) is not None:
            self._seed(seed)
            if self._is_pool:
                self.close()
                self._env = self._make(self._count, seed)
        self._start(*self._reset({} if self._is_pool else {"seed": seed}))

    def step(self, env_ids: list[int] | None, columns: Mapping[str, Any]) -> tuple[list[Ending], bytes | None]:
        self._refuse_subset(self._count if env_ids is None else len(env_ids))
        self._steps += 1
        self._status[1], self._status[2] = Call.STEP, self._steps
        order, fields = slice(None) if env_ids is None else np.argsort(env_ids), self._taken.fields
        result = self._env.step(
            nest(self._taken.tree, lambda key: self._given(np.asarray(columns[key], fields[key].dtype)[order]))
        )
        if not isinstance(result, tuple) or len(result) != 5:
            raise ContractViolation(
                f"returned {brief(result)}; it must return (obs, reward, terminated, truncated, info)."
            )
        info = _read_info(result[4])
        if "abnormal" in info and (abnormal := numeric_array(info["abnormal"], "info['abnormal']")).any():
            raise RowViolation(int(abnormal.argmax()), "info['abnormal'] is set, but one batched env cannot be reset.")
        reward = read_column(result[1], self._count, "reward", read_number)
        terminated = read_column(result[2], self._count, "terminated", read_flag)
        done = terminated | read_column(result[3], self._count, "truncated", read_flag)
        self._reward[:] = reward
        self._score += reward
        self._length += 1
        endings, ended = self._discard_reset_steps(reward, done), np.flatnonzero(done)
        infos = self._infos(info, ended.tolist())
        self._observe(result[0], info, ended, terminated)
        for row, is_true, score, length in zip(
            *(x.tolist() for x in (ended, terminated[ended], self._score[ended], self._length[ended]))
        ):
            env_id = self._first_id + row
            if env_id in infos and "eval_episode_return" in infos[env_id]:
                score = read_number(infos[env_id]["eval_episode_return"], "info['eval_episode_return']")
            endings.append((env_id, is_true, not is_true, score, length, None))
        self._score[ended] = self._length[ended] = 0
        return endings, self._packer.pack(infos) if infos else None

    def call(self, env_ids: list[int], name: str, arguments: Arguments) -> list[Any]:
        """An env that is made of single ones passes the call on. Any other is called once, for all its rows."""
        self._status[1], self._status[2] = Call.METHOD, 0
        holder = self._env
        while not hasattr(holder, name) and hasattr(holder, "env"):
            holder = holder.env
        if not hasattr(holder, name) and hasattr(holder, "call") and not isinstance(arguments, list):
            values = holder.call(name, *arguments[0], **arguments[1]) if arguments else holder.get_attr(name)
            return [values[env_id - self._first_id] for env_id in env_ids]
        value = getattr(holder, name)
        if isinstance(arguments, list):
            return [[value(*each) for each in arguments]] * len(env_ids)
        return [value(*arguments[0], **arguments[1]) if arguments else value] * len(env_ids)

    def close(self) -> None:
        self._status[1], self._status[2] = Call.CLOSE, 0
        if close := getattr(self._env, "close", None):
            close()

    def _fault(self, error: Exception) -> EnvError:
        """Blame one env if the error names its row, and otherwise the whole batch."""
        if isinstance(error, RowViolation):
            env_id = self._first_id + error.row
            who = f"env {env_id}"
        else:
            env_id = None
            who = f"envs {self._first_id} to {self._first_id + self._count - 1}"
        call = Call(self._status[1])
        message = f"{who} ({self._name or 'batched'}), {call.phrase(self._status[2])}: {explain(error)}"
        return EnvError(message, env_id, call, raised_class(error))

    def _seed(self, seed: int) -> None:
        self._stream.state = MT19937(seed).state
        seed_shared_generators(seed)

    def _spaces(self) -> dict[str, Any]:
        """Of one env. EnvPool's have no prefix."""
        names = ("observation_space", "action_space")
        spaces = {name: getattr(self._env, f"single_{name}", None) for name in names}
        if self._is_pool:
            return {name: getattr(self._env, name) if space is None else space for name, space in spaces.items()}
        if spaces["action_space"] is None:
            raise ContractViolation("a batched env needs single_action_space, the action space of one of its envs.")
        return spaces

    def _given(self, array: np.ndarray) -> Any:
        """An env that returns tensors gets tensors."""
        return array if self._device is None else sys.modules["torch"].as_tensor(array, device=self._device)

    def _reset(self, arguments: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        self._status[1], self._status[2] = Call.RESET, 0
        result = self._env.reset(**arguments)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ContractViolation(f"returned {brief(result)}; a Gymnasium env's reset returns (obs, info).")
        return result[0], _read_info(result[1])

    def _start(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._status[1] = Call.RESET
        self._write(obs, info)
        self._score, self._length = np.zeros(self._count), np.zeros(self._count, np.int64)
        self._resetting = np.zeros(0, np.int64)  # the rows whose next step only resets them

    def _discard_reset_steps(self, reward: np.ndarray, done: np.ndarray) -> list[Ending]:
        if not len(rows := self._resetting):
            return []
        if done[rows].any():
            raise RowViolation(
                int(rows[done[rows]][0]),
                "its episode ended again in the step that should only have reset it. If it resets within the step that "
                f"ends an episode, declare {_DECLARE % 'SAME_STEP'}; if it waits for reset(), DISABLED.",
            )
        if self._mode_is_assumed and reward[rows].any():
            raise _undeclared("pays a reward in the step after an ending")
        self._score[rows] = self._length[rows] = 0
        return [(self._first_id + row, False, False, None, 0, None) for row in rows.tolist()]

    def _observe(self, obs: Any, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray) -> None:
        """Write what to act on next, and the last observations of the rows that ended."""
        if self._mode == "SameStep" and len(ended):
            self._read_final(info, ended, terminated)
        self._write(obs, info)
        if self._mode != "SameStep":
            self._keep_as_final(ended)
        if self._mode_is_assumed:
            self._check_assumed_mode(info, ended)
        if self._mode == "NextStep":
            self._resetting = ended
        elif self._mode == "Disabled" and len(ended):
            self._reset_rows(np.isin(np.arange(self._count), ended))

    def _check_assumed_mode(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        if len(ended) and any(key in info for key in _FINAL_OBS):
            raise _undeclared("gives info['final_obs']")
        if self._watch:
            self._watch.see(self._obs, ended, self._resetting)
            if self._watch.resets_early:
                raise _undeclared("shows what looks like a new episode in the step that ends one")
            if self._watch.is_cleared:
                self._watch = None

    def _keep_as_final(self, rows: np.ndarray) -> None:
        for key, array in self._final.items() if len(rows) else ():
            array[rows] = self._obs[key][rows]

    def _read_final(self, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray) -> None:
        self._keep_as_final(ended)  # the observations before this step, which stand in where the env gives none
        if (key := next((key for key in _FINAL_OBS if key in info), None)) is None:
            if not terminated[ended].all():
                raise ContractViolation(
                    "it resets within the step of a time limit, but gives no info['final_obs']. Learning needs the "
                    "value of that last observation: give it there, with a row for each env."
                )
            return
        for row in ended.tolist():
            self._write_final(row_of(info[key], row), row)
        if self._spec.obs.has_outside_mask and self._obeys_info:
            field = self._spec.obs.fields[MASK]
            for row in ended.tolist():
                self._final[MASK][row] = read_mask(
                    self._final_info(info, row).get(MASK), "final_info's mask", field, (), self._spec.action
                )
        for row, violation in non_finite_rows(self._spec.obs, {key: x[ended] for key, x in self._final.items()}):
            raise RowViolation(int(ended[row]), f"in info['final_obs'], {violation}")

    def _reset_rows(self, mask: np.ndarray) -> None:
        kept = {key: array[~mask] for key, array in self._obs.items()}
        self._write(*self._reset({"options": {"reset_mask": self._given(mask)}}))
        if self._reset_mask_watch.finds_resets(kept, self._obs, mask):
            raise ContractViolation(
                "it starts new episodes in envs outside options['reset_mask']. Reset only the rows that the mask "
                "names, and return the other rows' observations as they were."
            )
        for key, array in kept.items():
            self._obs[key][~mask] = array

    def _write(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._write_all(obs, slice(None))
        for row, violation in non_finite_rows(self._spec.obs, self._obs):
            raise RowViolation(row, violation)
        if self._spec.obs.has_outside_mask:
            field = self._spec.obs.fields[MASK]
            self._obs[MASK][:] = read_mask(*self._given_masks(info), field, (self._count,), self._spec.action)
        elif self._may_miss_a_mask and ((self._obeys_info and info.get(MASK) is not None) or self._mask_method):
            report_unstored_mask(self._name, self._options)
            self._may_miss_a_mask = False
        if self._diagnostics and self._diagnostics.left:
            self._diagnostics.see(obs, info)

    def _given_masks(self, info: Mapping[str, Any]) -> tuple[Any, str]:
        return given_mask({MASK: mask_columns(info)} if MASK in info and self._obeys_info else {}, self._mask_method)

    def _final_info(self, info: Mapping[str, Any], row: int) -> dict[str, Any]:
        if (final := info.get(_FINAL_INFO)) is None:
            return info_row(info, row, [key for key in info if key not in (*_FINAL_OBS, MASK)])
        return info_row(final, row, final) if isinstance(final, Mapping) else dict(final[row] or {})

    def _infos(self, info: Mapping[str, Any], ended: list[int]) -> Infos:
        """By env id: all of it at an episode's end, and otherwise the keys that are asked for."""
        wanted: Iterable[str] | None = self._options.info_keys
        keys = [
            key for key in (info if wanted is None else wanted) if key in info and key not in (*_FINAL_OBS, _FINAL_INFO)
        ]
        infos = {row: info_row(info, row, keys) for row in range(self._count if keys else 0)}
        last: Callable[..., Any] = (
            self._final_info if self._mode == "SameStep" else lambda info, row: info_row(info, row, info)
        )
        infos |= {row: last(info, row) for row in (ended if info else ())}
        return {self._first_id + row: each for row, each in infos.items() if each}

    def _refuse_subset(self, count: int) -> None:
        if count != self._count:
            raise ContractViolation(
                f"natively batched envs move all together, but {count} of {self._count} were asked to."
            )


def _undeclared(sign: str) -> ContractViolation:
    return ContractViolation(
        f"it declares no autoreset mode, and {sign}. If it resets within the step that ends an episode, declare "
        f"{_DECLARE % 'SAME_STEP'}; if in the step after, NEXT_STEP."
    )


def _read_info(info: Any) -> Mapping[str, Any]:
    if not isinstance(info, Mapping | None):
        raise ContractViolation(f"info is {brief(info)}; it must be one dict, with an array for each key.")
    return info or {}


def _in_float32(action: ActionLayout) -> ActionLayout:
    """EnvPool's MuJoCo envs take float64, where Gymnasium's, which evaluate, take float32."""

    def narrowed(bound: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(np.array(bound, np.float32).tolist())

    wide = {key: field for key, field in action.fields.items() if field.dtype == "float64"}
    narrow = {key: replace(x, dtype="float32", low=narrowed(x.low), high=narrowed(x.high)) for key, x in wide.items()}
    return replace(action, fields=action.fields | narrow)
