"""Stepping one batched env (a Gymnasium vector env, or EnvPool) as a slice, through the same validator."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.envs.contract.action_bounds import IN_INFO, check_observed_bounds, final_bounds, read_bounds
from ding_lite.envs.contract.action_changes import ActionChange, action_change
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
    take_row,
)
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, explain, raised_class
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.envs.contract.layout import BOUNDS, MASK, nest
from ding_lite.envs.contract.masks import batch_mask_method, given_mask, is_for_inner_actions, mask_field, read_mask
from ding_lite.envs.contract.names import names_of
from ding_lite.envs.contract.sequences import padding_of, padding_writer
from ding_lite.envs.contract.step_measures import checked_measures
from ding_lite.envs.contract.validator import non_finite_rows, numeric_array, read_flag, read_number
from ding_lite.envs.contract.wrapper_faults import step_joining_wrapper
from ding_lite.envs.contract.wrapping import (
    SB3_VEC_ENV,
    batch_layers_of,
    enforces_time_limit,
    is_sb3_vec_env,
    reward_wrapper_names,
    time_limit_of,
    wrapper_names,
)
from ding_lite.envs.manager.env_slice import EnvFactory, EnvSlice, called_with
from ding_lite.envs.manager.infos import InfoPacker, Infos
from ding_lite.envs.manager.logs import EnvLogs
from ding_lite.envs.manager.protocol import (
    STATUS_CALL,
    STATUS_ENV,
    STATUS_NUMBER,
    Arguments,
    Description,
    Ending,
    Reply,
    Request,
    Slice,
    SliceOptions,
    StepArrays,
    StepReport,
    discarded_step,
)
from ding_lite.envs.manager.refusals import report_late_bounds, report_unstored_mask, review_wrappers, with_any_bounds
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.seeding import seed_shared_generators

_FINAL_OBS = ("final_obs", "final_observation")  # the info keys of Gymnasium 1 and of earlier versions
_FINAL_INFO = "final_info"
_DECLARE = "metadata = {'autoreset_mode': gymnasium.vector.AutoresetMode.%s}"


def make_slice(factories: Sequence[EnvFactory], env_ids: range, status: memoryview, options: SliceOptions) -> Slice:
    slice_class = VectorSlice if options.batch else EnvSlice
    return slice_class(factories, env_ids, status, options)


class VectorSlice:
    """Serves a manager's requests for one batched env, which has a row for each of the slice's env ids.

    It handles Gymnasium's three autoreset modes. In `NextStep`, the step after an ending only resets that row, and is
    reported as discarded. In `SameStep`, the last observation is read from the info. In `Disabled`, the slice resets
    the ended rows itself.
    """

    def __init__(self, factories: Sequence[Any], env_ids: range, status: memoryview, options: SliceOptions) -> None:
        self._make = factories[0]  # takes the number of rows and a seed
        self._is_pool = options.batch == "pool"
        self._first_id = env_ids.start
        self._count = len(env_ids)
        self._status = status
        self._options = options
        self._env: Any = None
        self._name = ""
        self._stream = MT19937(0)  # the env's own `np.random`
        self._packer = InfoPacker()
        self._logs = EnvLogs(status)
        self._steps = 0

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply:
        """Run the request's method on the env's `np.random` stream. An exception becomes a fault in the reply."""
        callers_stream = get_bit_generator()
        self._status[STATUS_ENV] = self._first_id
        set_bit_generator(self._stream)
        self._logs.before_call(request is Request.STEP)
        try:
            return Reply(getattr(self, request.name.lower())(*arguments))
        except ConfigError:
            raise
        except Exception as error:
            return Reply(None, (self._fault(error),))
        finally:
            self._status[STATUS_CALL] = Call.NONE
            if request is Request.CLOSE:
                self._logs.close()
            set_bit_generator(callers_stream)

    def build(self, seeds: Mapping[int, int], dynamic: bool, describe: bool) -> Description:
        """Make and reset the env, seeded by its first row's seed. The observations wait for `attach`."""
        if not dynamic:
            raise ConfigError("dynamic_seed=False does not work with natively batched envs, which reset themselves.")
        self._announce(Call.BUILD)
        seed = seeds[self._first_id]
        self._seed(seed)
        env = self._env = self._make(self._count, seed)
        self._name = type(getattr(env, "unwrapped", env)).__name__
        if is_sb3_vec_env(env):
            raise ContractViolation(SB3_VEC_ENV)
        self._mode, is_declared = autoreset_mode(env)
        self._mode_is_assumed = not (is_declared or self._is_pool)
        self._first_result = self._reset({} if self._is_pool else {"seed": seed})
        first_obs, first_info = self._first_result
        self._device = device_of(first_obs)
        spaces = self._spaces()
        obs_space, action_space = spaces["observation_space"], spaces["action_space"]
        layout, _ = infer_layout(take_row(first_obs, 0, obs_space), obs_space, padding_of(env, action_space))
        self._env_action = read_action_space(action_space, boxed=False, rescales=False, agents=layout.agents)
        action = _in_float32(self._env_action) if self._is_pool else self._env_action
        with batch_layers_of(env) as layers:
            change = action_change(layers)
        layout = with_any_bounds(layout, action, first_info, layers, self._name, self._options)
        spec = self._with_outside_mask(EnvSpec(layout, action), change, first_info)
        self._may_miss_a_mask = bool(action.choices) and not spec.has_mask
        time_limit, frame_stack = self._time_limit_and_frame_stack(layers)
        self._joining_wrapper = step_joining_wrapper(layers)
        return Description(
            spec=spec,
            name=self._name,
            time_limit=time_limit,
            frame_stack=frame_stack,
            spaces=self._packer.pack({0: spaces}),
            is_batched=True,
            resets_late=self._mode == "NextStep",
            wrappers=wrapper_names(layers),
            names=names_of(layers, spec),
            refusal=review_wrappers(layers, change, spec, first_info, self._options),
            reward_wrappers=reward_wrapper_names(layers),
            enforces_time_limit=self._is_pool or enforces_time_limit(layers, time_limit),
        )

    def attach(self, spec: EnvSpec, arrays: StepArrays) -> None:
        """Take views of this slice's rows of `arrays`, and write the first observations."""
        rows = slice(self._first_id, self._first_id + self._count)
        self._spec = spec
        self._reward = arrays.reward[rows]
        self._obs = {key: array[rows] for key, array in arrays.obs.items()}
        self._final = {key: array[rows] for key, array in arrays.final_obs.items()}
        self._write_all = padding_writer(spec.obs, self._obs, rows=(self._count,))
        self._write_final = padding_writer(spec.obs, self._final)
        gives_hints = self._options.gives_hints and self._first_id == 0
        self._diagnostics = EnvDiagnostics(spec, self._name, self._env, {}, is_batched=True) if gives_hints else None
        self._start(*self._first_result)
        self._watch = ResetWatch(self._obs) if self._mode_is_assumed else None
        self._reset_mask_watch = ResetMaskWatch()

    def reset(self, seeds: Mapping[int, int | None], dynamic: bool) -> None:
        """Start new episodes in every row."""
        self._refuse_subset(len(seeds))
        seed = seeds[self._first_id]
        if seed is not None:
            self._seed(seed)
            if self._is_pool:  # EnvPool takes a seed only as it is made
                self.close()
                self._env = self._make(self._count, seed)
        self._start(*self._reset({} if self._is_pool else {"seed": seed}))

    def step(self, env_ids: list[int] | None, columns: Mapping[str, Any]) -> StepReport:
        """Step every row. `columns` holds the actions in the order of `env_ids`, or of the rows if that is None."""
        self._refuse_subset(self._count if env_ids is None else len(env_ids))
        self._steps += 1
        self._status[STATUS_CALL] = Call.STEP
        self._status[STATUS_NUMBER] = self._steps
        order = slice(None) if env_ids is None else np.argsort(env_ids)
        fields = self._env_action.fields

        def column(key: str) -> Any:
            return self._as_env_input(np.array(columns[key], fields[key].dtype)[order])  # a copy, which it may change

        result = self._env.step(nest(self._env_action.tree, column))
        if not isinstance(result, tuple) or len(result) != 5:
            raise ContractViolation(
                f"returned {brief(result)}; it must return (obs, reward, terminated, truncated, info)."
            )
        obs, reward, terminated, truncated, info = result
        info = _read_info(info)
        if "abnormal" in info:
            _refuse_abnormal(info)
        reward = read_column(reward, self._count, "reward", read_number)
        terminated = read_column(terminated, self._count, "terminated", read_flag)
        done = terminated | read_column(truncated, self._count, "truncated", read_flag)
        self._reward[:] = reward
        self._score += reward
        self._length += 1
        endings = self._discard_reset_steps(reward, done)
        ended = np.flatnonzero(done)
        infos = self._infos(info, ended.tolist())
        self._observe(obs, info, ended, terminated)
        if len(ended):
            endings += self._end_episodes(ended, terminated, infos)
        return endings, self._packer.pack(infos) if infos else None

    def call(self, env_ids: list[int], name: str, arguments: Arguments) -> list[Any]:
        """Each env's attribute `name`, or with `arguments` the result of calling it.

        A vector env that is made of single envs passes the call on to each. Any other is called once, for all rows.
        """
        self._announce(Call.METHOD)
        holder = self._env
        while not hasattr(holder, name) and hasattr(holder, "env"):
            holder = holder.env
        if not hasattr(holder, name) and hasattr(holder, "call") and not isinstance(arguments, list):
            values = holder.call(name, *arguments[0], **arguments[1]) if arguments else holder.get_attr(name)
            return [values[env_id - self._first_id] for env_id in env_ids]
        return [called_with(getattr(holder, name), arguments)] * len(env_ids)

    def close(self) -> None:
        self._announce(Call.CLOSE)
        if hasattr(self._env, "close"):
            self._env.close()

    def _announce(self, call: Call) -> None:
        """Write the coming call into the status."""
        self._status[STATUS_CALL] = call
        self._status[STATUS_NUMBER] = 0

    def _with_outside_mask(self, spec: EnvSpec, change: ActionChange | None, first_info: Mapping[str, Any]) -> EnvSpec:
        """Find where the env gives masks outside its observation. Returns `spec`, with a field for them if so."""
        first_mask = take_row(mask_columns(first_info), 0) if MASK in first_info else None
        self._obeys_info = not is_for_inner_actions(first_mask, change, spec.action)
        self._mask_method = batch_mask_method(self._env, change)
        masks, label = self._masks_from_env(first_info)
        search = self._options.mask_search
        if spec.has_mask or search == "never" or (masks is None and search != "always"):
            return spec
        example = None if masks is None else (take_row(masks, 0), label)
        return EnvSpec(spec.obs.with_mask(mask_field(spec.action, spec.obs.agents, example)), spec.action)

    def _time_limit_and_frame_stack(self, layers: list[Any]) -> tuple[int, int]:
        """The most steps in an episode (0 if unknown), and the frames in one observation."""
        pool_config = getattr(getattr(self._env, "unwrapped", self._env), "config", {}) if self._is_pool else {}
        time_limit = pool_config.get("max_episode_steps") or time_limit_of(layers)
        frames = pool_config.get("stack_num") or getattr(self._env, "frame_stack", 1)
        if not isinstance(time_limit, int):
            time_limit = 0
        if not isinstance(frames, int):
            frames = 1
        return time_limit, frames

    def _fault(self, error: Exception) -> EnvError:
        """`error` as an `EnvError` that names one env if the error gives its row, and otherwise the whole batch."""
        if isinstance(error, RowViolation):
            env_id = self._first_id + error.row
            who = f"env {env_id}"
        else:
            env_id = None
            who = f"envs {self._first_id} to {self._first_id + self._count - 1}"
        call = Call(self._status[STATUS_CALL])
        message = f"{who} ({self._name or 'batched'}), {call.phrase(self._status[STATUS_NUMBER])}: {explain(error)}"
        return EnvError(message, env_id, call, raised_class(error))

    def _seed(self, seed: int) -> None:
        self._stream.state = MT19937(seed).state
        seed_shared_generators(seed)

    def _spaces(self) -> dict[str, Any]:
        """One row's observation and action spaces. EnvPool names them without Gymnasium's prefix `single_`."""
        names = ("observation_space", "action_space")
        spaces = {name: getattr(self._env, f"single_{name}", None) for name in names}
        if self._is_pool:
            return {name: getattr(self._env, name) if space is None else space for name, space in spaces.items()}
        if spaces["action_space"] is None:
            raise ContractViolation("a batched env needs single_action_space, the action space of one of its envs.")
        return spaces

    def _as_env_input(self, array: np.ndarray) -> Any:
        """`array`, as a tensor on the env's device if the env returns tensors."""
        return array if self._device is None else sys.modules["torch"].as_tensor(array, device=self._device)

    def _reset(self, arguments: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        self._announce(Call.RESET)
        result = self._env.reset(**arguments)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ContractViolation(f"returned {brief(result)}; a Gymnasium env's reset returns (obs, info).")
        return result[0], _read_info(result[1])

    def _start(self, obs: Any, info: Mapping[str, Any]) -> None:
        """Write every row's first observation, and start the count of each episode's score and length."""
        self._status[STATUS_CALL] = Call.RESET
        self._write(obs, info)
        self._score = np.zeros(self._count)
        self._length = np.zeros(self._count, np.int64)
        self._resetting = np.zeros(0, np.int64)  # the rows whose next step only resets them

    def _discard_reset_steps(self, reward: np.ndarray, done: np.ndarray) -> list[Ending]:
        """A discarded step for each row that this step only reset, in the mode `NextStep`."""
        rows = self._resetting
        if not len(rows):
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
        return [discarded_step(self._first_id + row) for row in rows.tolist()]

    def _end_episodes(self, ended: np.ndarray, terminated: np.ndarray, infos: Infos) -> list[Ending]:
        """The records of the episodes in the rows `ended`, whose scores and lengths then start from 0."""
        endings: list[Ending] = []
        episodes = zip(
            ended.tolist(), terminated[ended].tolist(), self._score[ended].tolist(), self._length[ended].tolist()
        )
        for row, is_terminal, score, length in episodes:
            env_id = self._first_id + row
            if env_id in infos and "eval_episode_return" in infos[env_id]:
                score = read_number(infos[env_id]["eval_episode_return"], "info['eval_episode_return']")
            endings.append((env_id, is_terminal, not is_terminal, score, length, None))
        self._score[ended] = self._length[ended] = 0
        return endings

    def _observe(self, obs: Any, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray) -> None:
        """Write what to act on next, and the last observations of the rows that ended."""
        if self._mode == "SameStep" and len(ended):
            self._read_final(info, ended, terminated)
        self._write(obs, info, () if self._mode == "SameStep" else ended.tolist())
        if self._mode != "SameStep":
            self._keep_as_final(ended)
        if self._mode_is_assumed:
            self._check_assumed_mode(info, ended)
        if self._mode == "NextStep":
            self._resetting = ended
        elif self._mode == "Disabled" and len(ended):
            self._reset_rows(np.isin(np.arange(self._count), ended))

    def _check_assumed_mode(self, info: Mapping[str, Any], ended: np.ndarray) -> None:
        """Refuse an env that declares no autoreset mode, and does not behave as the default, `NextStep`, does."""
        if len(ended) and any(key in info for key in _FINAL_OBS):
            raise _undeclared("gives info['final_obs']")
        if self._watch:
            self._watch.see(self._obs, ended, self._resetting)
            if self._watch.resets_early:
                raise _undeclared("shows what looks like a new episode in the step that ends one")
            if self._watch.is_cleared:
                self._watch = None

    def _keep_as_final(self, rows: np.ndarray) -> None:
        """Copy these rows' current observations to the arrays of last observations."""
        if len(rows):
            for key, array in self._final.items():
                array[rows] = self._obs[key][rows]

    def _read_final(self, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray) -> None:
        """Write the ended rows' last observations and masks from the info, in the mode `SameStep`."""
        self._keep_as_final(ended)  # the observations before this step, which stand in where the env gives none
        key = next((key for key in _FINAL_OBS if key in info), None)
        if key is None:
            if not terminated[ended].all():
                raise ContractViolation(
                    "it resets within the step of a time limit, but gives no info['final_obs']. Learning needs the "
                    "value of that last observation: give it there, with a row for each env."
                )
            return
        for row in ended.tolist():
            self._write_final(take_row(info[key], row), row)
        for row in ended.tolist() if self._spec.obs.has_outside_bounds else ():
            self._final[BOUNDS][row] = final_bounds(
                self._final_info(info, row), self._spec.action, self._obs[BOUNDS][row]
            )
        if self._spec.obs.has_outside_mask and self._obeys_info:
            field = self._spec.obs.fields[MASK]
            for row in ended.tolist():
                self._final[MASK][row] = read_mask(
                    self._final_info(info, row).get(MASK), "final_info's mask", field, (), self._spec.action
                )
        final_obs = {name: array[ended] for name, array in self._final.items()}
        non_finite = next(non_finite_rows(self._spec.obs, final_obs), None)
        if non_finite:
            index, violation = non_finite
            raise RowViolation(int(ended[index]), f"in info['final_obs'], {violation}")

    def _reset_rows(self, mask: np.ndarray) -> None:
        """Reset the rows where `mask` is true, in the mode `Disabled`. The other rows keep their observations."""
        kept = {key: array[~mask] for key, array in self._obs.items()}
        self._write(*self._reset({"options": {"reset_mask": self._as_env_input(mask)}}))
        if self._reset_mask_watch.finds_resets(kept, self._obs, mask):
            raise ContractViolation(
                "it starts new episodes in envs outside options['reset_mask']. Reset only the rows that the mask "
                "names, and return the other rows' observations as they were."
            )
        for key, array in kept.items():
            self._obs[key][~mask] = array

    def _write(self, obs: Any, info: Mapping[str, Any], ended: Sequence[int] = ()) -> None:
        """Check and write every row's observation, mask and bounds. The rows `ended` show a last observation."""
        self._write_all(obs, slice(None))
        non_finite = next(non_finite_rows(self._spec.obs, self._obs), None)
        if non_finite:
            raise RowViolation(*non_finite)
        self._write_bounds(info, ended)
        if self._spec.obs.has_outside_mask:
            field = self._spec.obs.fields[MASK]
            self._obs[MASK][:] = read_mask(*self._masks_from_env(info), field, (self._count,), self._spec.action)
        elif self._may_miss_a_mask and ((self._obeys_info and info.get(MASK) is not None) or self._mask_method):
            report_unstored_mask(self._name, self._options)
            self._may_miss_a_mask = False
        if self._diagnostics and self._diagnostics.observations_left:
            self._diagnostics.see(obs, info)

    def _write_bounds(self, info: Mapping[str, Any], ended: Sequence[int]) -> None:
        layout, action = self._spec.obs, self._spec.action
        if layout.has_outside_bounds:
            for row, stored in enumerate(self._obs[BOUNDS]):
                given = info_row(info, row, [BOUNDS] if BOUNDS in info else [])
                try:
                    is_last = row in ended
                    stored[:] = (
                        final_bounds(given, action, stored)
                        if is_last
                        else read_bounds(given.get(BOUNDS), IN_INFO, action)
                    )
                except ContractViolation as violation:
                    raise RowViolation(row, violation) from None
        elif layout.bounds_keys:
            check_observed_bounds(layout, action, self._obs, np.isin(np.arange(self._count), ended, invert=True))
        elif info.get(BOUNDS) is not None:
            report_late_bounds(self._name, self._options)

    def _masks_from_env(self, info: Mapping[str, Any]) -> tuple[Any, str]:
        """All rows' masks from the info or the env's method, or None; and their source's name for messages."""
        obeyed_info = {MASK: mask_columns(info)} if MASK in info and self._obeys_info else {}
        return given_mask(obeyed_info, self._mask_method)

    def _final_info(self, info: Mapping[str, Any], row: int) -> dict[str, Any]:
        """The info of an ended row's last step, in the mode `SameStep`."""
        final = info.get(_FINAL_INFO)
        if final is None:
            return info_row(info, row, [key for key in info if key not in (*_FINAL_OBS, MASK)])
        if isinstance(final, Mapping):
            return info_row(final, row, final)
        return dict(final[row] or {})

    def _infos(self, info: Mapping[str, Any], ended: list[int]) -> Infos:
        """Each env's info by its id: every key for the rows that `ended`, and the wanted keys for the other rows."""
        if not info:
            return {}
        wanted = info if self._options.info_keys is None else self._options.info_keys
        keys = [key for key in wanted if key in info and key not in (*_FINAL_OBS, _FINAL_INFO)]
        by_row = {row: info_row(info, row, keys) for row in range(self._count)} if keys else {}
        for row in ended:
            by_row[row] = self._final_info(info, row) if self._mode == "SameStep" else info_row(info, row, info)
        for row, row_info in by_row.items():
            try:
                row_info |= checked_measures(row_info, self._options.cost_names, self._joining_wrapper)
            except ContractViolation as violation:
                if row not in self._resetting:  # such a step is discarded
                    raise RowViolation(row, violation) from None
        return {self._first_id + row: row_info for row, row_info in by_row.items() if row_info}

    def _refuse_subset(self, count: int) -> None:
        if count != self._count:
            raise ContractViolation(
                f"natively batched envs move all together, but {count} of {self._count} were asked to."
            )


def _refuse_abnormal(info: Mapping[str, Any]) -> None:
    abnormal = numeric_array(info["abnormal"], "info['abnormal']")
    if abnormal.any():
        raise RowViolation(int(abnormal.argmax()), "info['abnormal'] is set, but one batched env cannot be reset.")


def _undeclared(sign: str) -> ContractViolation:
    """The error for an env that declares no autoreset mode. `sign` is what showed that it needs to."""
    return ContractViolation(
        f"it declares no autoreset mode, and {sign}. If it resets within the step that ends an episode, declare "
        f"{_DECLARE % 'SAME_STEP'}; if in the step after, NEXT_STEP."
    )


def _read_info(info: Any) -> Mapping[str, Any]:
    if not isinstance(info, Mapping | None):
        raise ContractViolation(f"info is {brief(info)}; it must be one dict, with an array for each key.")
    return info or {}


def _in_float32(action: ActionLayout) -> ActionLayout:
    """`action` with its float64 fields as float32.

    EnvPool's MuJoCo envs take float64. Gymnasium's, in which the same policy is evaluated, take float32.
    """
    fields = dict(action.fields)
    for key, field in action.fields.items():
        if field.dtype == "float64":
            low, high = np.array([field.low, field.high], np.float32).tolist()
            fields[key] = replace(field, dtype="float32", low=tuple(low), high=tuple(high))
    return replace(action, fields=fields)
