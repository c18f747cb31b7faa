"""Stepping single envs one after another into rows of arrays. The same code runs in this process and in a worker."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.envs.contract.action_bounds import (
    IN_INFO,
    check_observed_bounds,
    final_bounds,
    read_bounds,
)
from ding_lite.envs.contract.adapter import Adapter, EnvSpec
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, MissingMethod, env_error
from ding_lite.envs.contract.layout import BOUNDS, MASK, Field
from ding_lite.envs.contract.masks import mask_field
from ding_lite.envs.contract.names import names_of
from ding_lite.envs.contract.sequences import padding_writer
from ding_lite.envs.contract.step_measures import DURATION, checked_measures
from ding_lite.envs.contract.validator import (
    FLOAT32_MAX,
    non_finite_rows,
    read_number,
    read_reward,
    surely_finite,
)
from ding_lite.envs.contract.wrapper_faults import step_joining_wrapper
from ding_lite.envs.contract.wrapping import (
    enforces_time_limit,
    layers_of,
    reward_wrapper_names,
    wrapper_names,
)
from ding_lite.envs.manager.infos import InfoPacker, Infos
from ding_lite.envs.manager.logs import EnvLogs
from ding_lite.envs.manager.protocol import (
    NOTHING,
    STATUS_CALL,
    STATUS_ENV,
    STATUS_NUMBER,
    Arguments,
    Description,
    Ending,
    Reply,
    Request,
    SliceOptions,
    StepArrays,
    StepReport,
    discarded_step,
)
from ding_lite.envs.manager.refusals import report_late_bounds, report_unstored_mask, review_wrappers, with_any_bounds
from ding_lite.utils.seeding import derive_seed, seed_shared_generators, shared_generators_preserved

_ABSENT: Any = object()
EnvFactory = Callable[[], Any]
"""A function of no arguments that returns a new env."""


class _Slot:
    """One env's place in a slice: the env, its own `np.random` stream, and the counts of its calls and episode."""

    adapter: Adapter  # set when the env is built

    def __init__(self, env_id: int, factory: EnvFactory) -> None:
        self.env_id = env_id
        self.factory = factory
        self.is_open = False  # the env is built, and not yet closed
        self.name = ""
        self.joining_wrapper = ""
        self.stream = MT19937(0)
        self.repeated_seed: int | None = None  # with `dynamic_seed=False`, the seed of every episode
        self.first_obs: Any = None  # kept from `build` until `attach`
        self.steps = 0
        self.resets = 0
        self.episode_start = 0  # the value of `steps` at the latest reset
        self.score = 0.0


class EnvSlice:
    """Serves a manager's requests for some single envs. Faults go into the reply, and the supervisor acts on them."""

    def __init__(
        self, factories: Sequence[EnvFactory], env_ids: range, status: memoryview, options: SliceOptions
    ) -> None:
        self._slots = {env_id: _Slot(env_id, factory) for env_id, factory in zip(env_ids, factories)}
        self._rows = slice(env_ids.start, env_ids.stop)
        self._status = status
        self._options = options
        self._packer = InfoPacker()
        self._logs = EnvLogs(status)
        self._faults: dict[int, EnvError] = {}  # of the current request, by env id
        self._unattached: list[int] = []  # envs that are built, but whose first observations are not yet written
        self._diagnostics: EnvDiagnostics | None = None
        self._hints_due = options.gives_hints and 0 in env_ids
        self._methods = {request: getattr(self, request.name.lower()) for request in Request}

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply:
        """Run the request's method, and then give the caller its `np.random` stream back."""
        callers_stream = get_bit_generator()
        self._logs.before_call(request is Request.STEP)
        try:
            value = self._methods[request](*arguments)
        finally:
            self._status[STATUS_CALL] = Call.NONE
            set_bit_generator(callers_stream)
        if not self._faults:
            return NOTHING if value is None else Reply(value)
        faults = tuple(self._faults.values())
        self._faults = {}
        return Reply(value, faults)

    def build(self, seeds: Mapping[int, int], dynamic: bool, describe: bool) -> Description | None:
        """Make and reset these envs. Their observations wait for `attach`, since the layout may not be known yet."""
        description = None
        for slot in self._until_a_fault(list(seeds)):
            if slot.is_open:
                self._close(slot)
                self._faults.pop(slot.env_id, None)  # an env that has failed may well fail to close
            with self._recording_faults(slot):
                slot.stream = MT19937(derive_seed(seeds[slot.env_id], 0))
                seed_shared_generators(derive_seed(seeds[slot.env_id], 0))
                self._announce(slot, Call.BUILD)
                self._adopt(slot, Adapter(slot.factory()))
                slot.first_obs = _snapshot(self._reset(slot, seeds[slot.env_id], dynamic))
                slot.adapter.find_mask_method()
                if describe and description is None:
                    description = self._describe(slot, seeds[slot.env_id], dynamic)
                self._unattached.append(slot.env_id)
        return description

    def attach(self, spec: EnvSpec, arrays: StepArrays) -> None:
        """Check the newly built envs against `spec`, and write their first observations."""
        self._bind(spec, arrays)
        env_ids = self._unattached
        self._unattached = []
        for slot in self._until_a_fault(env_ids):
            with self._recording_faults(slot):
                self._announce(slot, Call.RESET, slot.resets)
                if self._hints_due:
                    self._hints_due = False
                    self._diagnostics = EnvDiagnostics(spec, slot.name, slot.adapter.env, slot.adapter.reset_info)
                self._write_first(slot, slot.first_obs)
                action = slot.adapter.action_layout(spec.obs.agents)
                if action != spec.action:
                    raise ContractViolation(f"it takes {action}, but the first env takes {spec.action}.")
            slot.first_obs = None
        self._check_finite()

    def reset(self, seeds: Mapping[int, int | None], dynamic: bool) -> None:
        """Start new episodes in the envs of `seeds`. An env whose seed is None continues its random streams."""
        for slot in self._until_a_fault(list(seeds)):
            with self._recording_faults(slot):
                self._write_first(slot, self._reset(slot, seeds[slot.env_id], dynamic))
        self._check_finite()

    def step(self, env_ids: list[int] | None, columns: Mapping[str, Any]) -> StepReport | None:
        """Step these envs, or all, with a row of `columns` each. Returns None if the arrays hold all the results.

        This is the hot path, so what the loop reads is first put into local names.
        """
        slots = self._slots.values() if env_ids is None else [self._slots[env_id] for env_id in env_ids]
        status = self._status
        write = self._write
        rewards = self._rewards
        agents = self._agents
        info_keys, cost_names = self._options.info_keys, self._options.cost_names
        obs_array, obs_dtype, obs_shape = self._single_array
        ndarray = np.ndarray
        lowest, highest = -FLOAT32_MAX, FLOAT32_MAX
        has_extras = self._mask is not None or self._diagnostics is not None or self._spec.obs.bounds_keys
        if agents:
            self._arrays.has_agent_reward[self._rows] = False
        endings: list[Ending] = []
        infos: Infos = {}
        status[STATUS_CALL] = Call.STEP
        for slot, action in zip(slots, self._spec.action.per_env(columns)):
            status[STATUS_ENV] = env_id = slot.env_id
            status[STATUS_NUMBER] = slot.steps = slot.steps + 1
            set_bit_generator(slot.stream)
            try:
                obs, reward, terminated, truncated, info = slot.adapter.step(action)
                if info and info.get("abnormal"):
                    self._end(slot, discarded_step(env_id, self._packer.pack({env_id: info})), endings)
                    continue
                if info and (cost_names or DURATION in info):
                    info = info | checked_measures(info, cost_names, slot.joining_wrapper)
                if type(reward) is not float or not lowest <= reward <= highest:
                    reward, agent_rewards = read_reward(reward, agents)
                    if agent_rewards is not None:
                        self._arrays.agent_reward[env_id] = agent_rewards
                        self._arrays.has_agent_reward[env_id] = True
                rewards[env_id] = reward
                slot.score += reward
                if terminated or truncated:
                    self._end(slot, self._ending(slot, obs, terminated, truncated, info), endings)
                    continue
                # The usual case of `write`, without the cost of calling it.
                if type(obs) is ndarray and obs.dtype is obs_dtype and obs.shape == obs_shape:
                    obs_array[env_id] = obs
                else:
                    write(obs, env_id)
                if has_extras or (info and (MASK in info or BOUNDS in info)):
                    self._write_extras(slot, obs, info)
                if info and info_keys:
                    info = {key: info[key] for key in info_keys if key in info}
                if info:
                    infos[env_id] = dict(info)
            except BaseException as error:
                self._record_fault(slot, error)
                if not self._options.keep_going:
                    break
                status[STATUS_CALL] = Call.STEP
        self._check_finite()
        if infos:
            return endings, self._packer.pack(infos)
        return (endings, None) if endings else None

    def call(self, env_ids: list[int], name: str, arguments: Arguments) -> list[Any]:
        """Each env's attribute `name`, or with `arguments` the result of calling it."""
        results = []
        for slot in self._until_a_fault(env_ids):
            self._announce(slot, Call.METHOD)
            env = slot.adapter.env
            value = _ABSENT
            try:
                value = env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
                results.append(called_with(value, arguments))
            except (Exception, SystemExit) as error:
                label = f"{name}()" if arguments else f"attribute {name}"
                fault = env_error(slot.env_id, slot.name, Call.METHOD, error, label=label)
                if value is _ABSENT or isinstance(error, NotImplementedError):
                    fault = MissingMethod(str(fault), fault.env_id, fault.call, fault.raised)
                self._faults[slot.env_id] = fault
        return results

    def close(self) -> None:
        for slot in self._slots.values():
            if slot.is_open:
                self._close(slot)
        self._logs.close()

    def _bind(self, spec: EnvSpec, arrays: StepArrays) -> None:
        """Prepare the writers and views through which `step` fills `arrays`."""
        self._spec = spec
        self._arrays = arrays
        self._write = padding_writer(spec.obs, arrays.obs)
        self._write_final = padding_writer(spec.obs, arrays.final_obs)
        self._rewards: Any = arrays.reward.data  # a memoryview takes one number faster than an array does
        self._agents = spec.obs.agents
        # If the observation is one array with no Discrete range to check: its rows, its dtype and one row's shape.
        self._single_array: tuple[Any, np.dtype | None, tuple[int, ...]] = (None, None, ())
        key = spec.obs.tree
        if type(key) is str and not spec.obs.fields[key].sizes:
            self._single_array = (arrays.obs[key], arrays.obs[key].dtype, spec.obs.fields[key].shape)
        self._mask = spec.obs.fields[MASK] if spec.obs.has_outside_mask else None
        self._may_miss_a_mask = bool(spec.action.choices) and not spec.has_mask
        self._floats = [array[self._rows].reshape(-1) for array in arrays.obs.values() if array.dtype.kind == "f"]
        self._final_floats = [array for array in arrays.final_obs.values() if array.dtype.kind == "f"]

    def _adopt(self, slot: _Slot, adapter: Adapter) -> None:
        """Put a newly made env into its slot."""
        for other in self._slots.values():
            if other.is_open and other.adapter.env is adapter.env:
                raise ContractViolation(
                    f"the factory returned the same object as env {other.env_id}'s; it must make a new env."
                )
        slot.adapter = adapter
        slot.is_open = True
        slot.name = adapter.name
        slot.joining_wrapper = step_joining_wrapper(layers_of(adapter.env))
        slot.steps = slot.resets = 0

    def _describe(self, slot: _Slot, seed: int, dynamic: bool) -> Description:
        adapter = slot.adapter
        spaces = {name: adapter.declared(name) for name in ("observation_space", "action_space")}
        adapter.mention_unseeded_generator()
        layout = adapter.layout(slot.first_obs)
        action = adapter.action_layout(layout.agents)
        layout = with_any_bounds(layout, action, adapter.reset_info, layers_of(adapter.env), slot.name, self._options)
        mask = self._find_mask(slot, EnvSpec(layout, action), seed, dynamic)
        spec = EnvSpec(layout.with_mask(mask), action)
        layers = layers_of(adapter.env)
        time_limit = adapter.time_limit()
        return Description(
            spec=spec,
            name=slot.name,
            time_limit=time_limit,
            frame_stack=adapter.frame_stack(),
            spaces=self._packer.pack({0: spaces}),
            wrappers=wrapper_names(layers),
            names=names_of(layers, spec),
            reward_wrappers=reward_wrapper_names(layers),
            refusal=review_wrappers(layers, adapter.action_change, spec, adapter.reset_info, self._options),
            enforces_time_limit=enforces_time_limit(layers, time_limit),
        )

    def _find_mask(self, slot: _Slot, spec: EnvSpec, seed: int, dynamic: bool) -> Field | None:
        """The field in which to store a mask that the env gives outside its observation, or None for no such mask."""
        search = self._options.mask_search
        if search == "never":
            return None
        field = slot.adapter.mask_field(spec, slot.first_obs, slot.adapter.reset_info)
        if spec.has_mask:
            return None  # the observation's own mask is obeyed, and `mask_field` has checked that the two agree
        if field or search == "reset" or not spec.action.choices:
            return field
        if slot.adapter.gives_mask(slot.adapter.reset_info, spec.action):
            return None  # the env has a method `action_masks`, which returned None
        if search == "always":
            return mask_field(spec.action, spec.obs.agents)
        return self._mask_from_trial_step(slot, spec, seed, dynamic)

    def _mask_from_trial_step(self, slot: _Slot, spec: EnvSpec, seed: int, dynamic: bool) -> Field | None:
        """Take one random step and look for a mask in its info. Then start the episode again from the same seed.

        A BaseEnv's reset has no info, and other envs often leave it empty, so only a step can show such a mask.
        """
        self._announce(slot, Call.RESET, slot.resets)
        obs = spec.obs.zeros(1)
        padding_writer(spec.obs, obs)(slot.first_obs, 0)
        legal = spec.legal(obs)
        if legal is not None and not legal.any():
            return None  # the first real step reports that no action is legal
        if spec.obs.has_outside_bounds:
            obs[BOUNDS][0] = read_bounds(slot.adapter.reset_info.get(BOUNDS), IN_INFO, spec.action)
        columns = spec.action.check(spec.sample(np.random.default_rng(0), obs), [slot.env_id])
        slot.steps += 1
        self._announce(slot, Call.STEP, slot.steps)
        try:
            *_, info = slot.adapter.step(spec.action.per_env(columns)[0])
        except Exception:
            if not spec.action.is_single_agents_space:
                raise
            info = {}  # the env may only look like a team, and take one action; a real fault recurs in the run
        field = slot.adapter.mask_field(spec, None, info)
        slot.first_obs = _snapshot(self._reset(slot, seed, dynamic))
        return field

    def _write_first(self, slot: _Slot, obs: Any) -> None:
        """Write an episode's first observation."""
        self._write(obs, slot.env_id)
        self._write_extras(slot, obs, slot.adapter.reset_info)

    def _write_extras(self, slot: _Slot, obs: Any, info: Mapping[Any, Any]) -> None:
        """Write a mask and bounds from outside the observation, or report late ones; and run the diagnostics."""
        layout = self._spec.obs
        if layout.has_outside_bounds:
            self._arrays.obs[BOUNDS][slot.env_id] = read_bounds(info.get(BOUNDS), IN_INFO, self._spec.action)
        elif layout.bounds_keys:
            check_observed_bounds(layout, self._spec.action, self._arrays.obs, slot.env_id)
        elif info.get(BOUNDS) is not None:
            report_late_bounds(slot.name, self._options)
        if self._mask is not None:
            self._arrays.obs[MASK][slot.env_id] = slot.adapter.mask(info, self._mask, self._spec.action)
        elif self._may_miss_a_mask and slot.adapter.gives_mask(info, self._spec.action):
            report_unstored_mask(slot.name, self._options)
            self._may_miss_a_mask = False
        if self._diagnostics:
            self._diagnose(self._diagnostics, obs, info)

    def _diagnose(self, diagnostics: EnvDiagnostics, obs: Any, info: Mapping[Any, Any]) -> None:
        diagnostics.see(obs, info)
        if not diagnostics.observations_left:
            self._diagnostics = None

    def _reset(self, slot: _Slot, seed: int | None, dynamic: bool) -> Any:
        """Seed the env if a seed is given or repeated, reset it, and return the first observation."""
        if seed is not None:
            slot.repeated_seed = None if dynamic else seed
        elif slot.repeated_seed is not None:
            seed, dynamic = slot.repeated_seed, False
        if seed is not None:
            slot.stream = MT19937(seed)
            seed_shared_generators(seed)
            self._announce(slot, Call.SEED)
            slot.adapter.seed(seed, dynamic)
        slot.resets += 1
        slot.score = 0.0
        slot.episode_start = slot.steps
        self._announce(slot, Call.RESET, slot.resets)
        return slot.adapter.reset()

    def _ending(self, slot: _Slot, obs: Any, terminated: bool, truncated: bool, info: dict[Any, Any]) -> Ending:
        """Check and write an episode's last observation, and return the episode's record."""
        env_id = slot.env_id
        self._write_final(obs, env_id)
        if self._spec.obs.has_outside_bounds:
            latest = self._arrays.obs[BOUNDS][env_id]
            self._arrays.final_obs[BOUNDS][env_id] = final_bounds(info, self._spec.action, latest)
        if self._mask is not None:
            self._arrays.final_obs[MASK][env_id] = slot.adapter.final_mask(
                info, self._mask, self._spec.action, terminated
            )
        elif self._diagnostics:
            self._diagnose(self._diagnostics, obs, info)
        if not all(surely_finite(array[env_id]) for array in self._final_floats):
            for _, violation in non_finite_rows(self._spec.obs, self._arrays.final_obs, slice(env_id, env_id + 1)):
                raise violation
        score = slot.score
        if "eval_episode_return" in info:
            score = read_number(info["eval_episode_return"], "info['eval_episode_return']")
        packed = self._packer.pack({env_id: info}) if info else None
        return env_id, terminated, truncated and not terminated, score, slot.steps - slot.episode_start, packed

    def _end(self, slot: _Slot, ending: Ending, endings: list[Ending]) -> None:
        """Add `ending` to `endings`, and reset the env. Without auto-reset it keeps showing its last observation."""
        endings.append(ending)
        _, _, _, score, _, _ = ending
        if self._options.auto_reset or score is None:
            if slot.repeated_seed is None:
                self._write_first(slot, self._reset(slot, None, True))
            else:  # the seed is the env's alone: others in this process must not replay their draws with it
                with shared_generators_preserved():
                    self._write_first(slot, self._reset(slot, None, True))
            self._status[STATUS_CALL] = Call.STEP
        else:
            for key, array in self._arrays.obs.items():
                array[slot.env_id] = self._arrays.final_obs[key][slot.env_id]

    def _close(self, slot: _Slot) -> None:
        with self._recording_faults(slot):
            self._announce(slot, Call.CLOSE)
            slot.adapter.close()
        slot.is_open = False
        del slot.adapter  # frees what the env holds before another is made in its place

    def _check_finite(self) -> None:
        """Record a fault for each env whose observation has NaN or infinity. One pass covers the whole slice."""
        if all(map(surely_finite, self._floats)):
            return
        for row, violation in non_finite_rows(self._spec.obs, self._arrays.obs, self._rows):
            slot = self._slots[self._rows.start + row]
            was_reset = slot.steps == slot.episode_start
            call, number = (Call.RESET, slot.resets) if was_reset else (Call.STEP, slot.steps)
            fault = env_error(slot.env_id, slot.name, call, violation, number=number)
            self._faults.setdefault(slot.env_id, fault)

    def _until_a_fault(self, env_ids: list[int]) -> Iterator[_Slot]:
        """These envs' slots in order. The first fault stops the iteration, unless failed envs are restarted."""
        for env_id in env_ids:
            if self._faults and not self._options.keep_going:
                return
            yield self._slots[env_id]

    def _announce(self, slot: _Slot, call: Call, number: int = 0) -> None:
        """Write the coming call into the status, and switch to the env's `np.random` stream."""
        self._status[STATUS_ENV] = slot.env_id
        self._status[STATUS_CALL] = call
        self._status[STATUS_NUMBER] = number
        set_bit_generator(slot.stream)

    @contextmanager
    def _recording_faults(self, slot: _Slot) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._record_fault(slot, error)

    def _record_fault(self, slot: _Slot, error: BaseException) -> None:
        """Keep `error` for the reply, as this env's fault in the call that the status names."""
        if isinstance(error, KeyboardInterrupt):
            raise error
        call, number = Call(self._status[STATUS_CALL]), self._status[STATUS_NUMBER]
        self._faults[slot.env_id] = env_error(slot.env_id, slot.name, call, error, number=number)


def called_with(attribute: Any, arguments: Arguments) -> Any:
    """The result of a CALL request: `attribute` itself, the result of one call, or a list of several calls' results."""
    if arguments is None:
        return attribute
    if isinstance(arguments, list):
        return [attribute(*args) for args in arguments]
    args, kwargs = arguments
    return attribute(*args, **kwargs)


def _snapshot(obs: Any) -> Any:
    """A copy of `obs`, since the next env may reuse its array. A value that cannot be copied goes to the validator."""
    try:
        return np.array(obs) if type(obs) is np.ndarray else copy.deepcopy(obs)
    except Exception:
        return obs
