"""A few envs stepped one after another into rows of arrays: the same code in this process and in a worker."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.envs.contract.adapter import Adapter, EnvSpec
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, MissingMethod, env_error
from ding_lite.envs.contract.hidden_masks import mask_refusal, mention_inner_mask
from ding_lite.envs.contract.layout import MASK, Field
from ding_lite.envs.contract.masks import LATE_MASK, UNMASKED_RUN, mask_field
from ding_lite.envs.contract.sequences import padding_writer
from ding_lite.envs.contract.validator import (
    FLOAT32_MAX,
    non_finite_rows,
    read_number,
    read_reward,
    surely_finite,
)
from ding_lite.envs.contract.wrapping import (
    enforces_time_limit,
    harmful_wrapper,
    layers_of,
    reward_wrapper_names,
    wrapper_names,
)
from ding_lite.envs.manager.infos import InfoPacker, Infos
from ding_lite.envs.manager.logs import EnvLogs
from ding_lite.envs.manager.protocol import (
    NOTHING,
    Arguments,
    Description,
    Ending,
    Reply,
    Request,
    SliceOptions,
    StepArrays,
)
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import derive_seed, seed_shared_generators, shared_generators_preserved

_ABSENT: Any = object()
EnvFactory = Callable[[], Any]


class _Member:
    """One env, with its own `np.random` stream and the tally of its episode."""

    def __init__(self, env_id: int, factory: EnvFactory) -> None:
        self.env_id, self.factory = env_id, factory
        self.env: Any = None  # an Adapter, once built
        self.name = ""
        self.stream = MT19937(0)
        self.repeated_seed: int | None = None
        self.first_obs: Any = None
        self.steps = self.resets = self.episode_start = 0
        self.score = 0.0


class EnvSlice:
    """Serves a manager's requests. An env's fault is reported in the reply; what to do about it is not decided here."""

    def __init__(
        self, factories: Sequence[EnvFactory], env_ids: range, status: memoryview, options: SliceOptions
    ) -> None:
        self._members = {env_id: _Member(env_id, factory) for env_id, factory in zip(env_ids, factories)}
        self._rows = slice(env_ids.start, env_ids.stop)
        self._status, self._options = status, options
        self._packer, self._logs = InfoPacker(), EnvLogs(status)
        self._faults: dict[int, EnvError] = {}
        self._unwritten: list[_Member] = []
        self._diagnostics: EnvDiagnostics | None = None
        self._hints_due = options.gives_hints and 0 in env_ids
        self._methods = {request: getattr(self, request.name.lower()) for request in Request}

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply:
        callers_stream = get_bit_generator()
        self._logs.before_call(request is Request.STEP)
        try:
            value = self._methods[request](*arguments)
        finally:
            self._status[1] = Call.NONE
            set_bit_generator(callers_stream)
        if not self._faults:
            return NOTHING if value is None else Reply(value)
        faults, self._faults = self._faults, {}
        return Reply(value, tuple(faults.values()))

    def build(self, seeds: Mapping[int, int], dynamic: bool, describe: bool) -> Description | None:
        """Make and reset these envs. Their observations wait for `attach`, since the layout may not be known yet."""
        description = None
        for member in self._in_turn(list(seeds)):
            if member.env:
                self._close(member)
                self._faults.pop(member.env_id, None)  # an env that has failed may well fail to close
            with self._blamed(member):
                member.stream = MT19937(derive_seed(seeds[member.env_id], 0))
                seed_shared_generators(derive_seed(seeds[member.env_id], 0))
                self._announce(member, Call.BUILD)
                self._adopt(member, Adapter(member.factory()))
                member.first_obs = _snapshot(self._reset(member, seeds[member.env_id], dynamic))
                member.env.find_mask_method()
                if describe and description is None:
                    description = self._describe(member, seeds[member.env_id], dynamic)
                self._unwritten.append(member)
        return description

    def attach(self, spec: EnvSpec, arrays: StepArrays) -> None:
        """Check the newly built envs against `spec`, and write their first observations."""
        self._spec, self._arrays = spec, arrays
        self._write, self._write_final = (padding_writer(spec.obs, each) for each in (arrays.obs, arrays.final_obs))
        self._rewards: Any = arrays.reward.data  # a memoryview takes one number faster than an array does
        self._agents, plain = spec.obs.agents, arrays.obs[spec.obs.tree] if type(spec.obs.tree) is str else None
        is_plain = plain is not None and not spec.obs.fields[spec.obs.tree].sizes
        self._plain: Any = (plain, plain.dtype, plain.shape[1:]) if plain is not None and is_plain else (None,) * 3
        self._mask = spec.obs.fields[MASK] if spec.obs.has_outside_mask else None
        self._may_miss_a_mask = bool(spec.action.choices) and not spec.has_mask
        self._floats = [array[self._rows].reshape(-1) for array in arrays.obs.values() if array.dtype.kind == "f"]
        members, self._unwritten = self._unwritten, []
        for member in self._in_turn([member.env_id for member in members]):
            with self._blamed(member):
                self._announce(member, Call.RESET, member.resets)
                if self._hints_due:
                    self._hints_due, self._diagnostics = (
                        False,
                        EnvDiagnostics(spec, member.name, member.env.env, member.env.reset_info),
                    )
                self._write_first(member, member.first_obs)
                if (action := member.env.action_layout(spec.obs.agents)) != spec.action:
                    raise ContractViolation(f"it takes {action}, but the first env takes {spec.action}.")
            member.first_obs = None
        self._screen()

    def reset(self, seeds: Mapping[int, int | None], dynamic: bool) -> None:
        for member in self._in_turn(list(seeds)):
            with self._blamed(member):
                self._write_first(member, self._reset(member, seeds[member.env_id], dynamic))
        self._screen()

    def step(self, env_ids: list[int] | None, columns: Mapping[str, Any]) -> tuple[list[Ending], bytes | None] | None:
        """The hot path. Returns what did not fit in the arrays: the episodes that ended, and the other infos."""
        members = self._members.values() if env_ids is None else [self._members[env_id] for env_id in env_ids]
        status, write, rewards, agents = self._status, self._write, self._rewards, self._agents
        info_keys, lowest, highest = self._options.info_keys, -FLOAT32_MAX, FLOAT32_MAX
        (plain, dtype, shape), ndarray = self._plain, np.ndarray
        extras = self._mask is not None or self._diagnostics is not None
        if agents:
            own_rewards = self._arrays.has_agent_reward
            own_rewards[self._rows] = False
        endings: list[Ending] = []
        infos: Infos = {}
        status[1] = Call.STEP
        for member, action in zip(members, self._spec.action.per_env(columns)):
            status[0] = env_id = member.env_id
            status[2] = member.steps = member.steps + 1
            set_bit_generator(member.stream)
            try:
                obs, reward, terminated, truncated, info = member.env.step(action)
                if info and info.get("abnormal"):
                    self._end(member, (env_id, False, False, None, 0, self._packer.pack({env_id: info})), endings)
                    continue
                if type(reward) is not float or not lowest <= reward <= highest:
                    reward, each = read_reward(reward, agents)
                    if each is not None:
                        self._arrays.agent_reward[env_id], own_rewards[env_id] = each, True
                rewards[env_id] = reward
                member.score += reward
                if terminated or truncated:
                    self._end(member, self._ending(member, obs, terminated, truncated, info), endings)
                    continue
                # `write`'s own first test, without the cost of calling it.
                if type(obs) is ndarray and obs.dtype is dtype and obs.shape == shape:
                    plain[env_id] = obs
                else:
                    write(obs, env_id)
                if extras or (info and MASK in info):
                    self._write_extras(member, obs, info)
                if info_keys:
                    info = {key: info[key] for key in info_keys if key in info}
                if info and info_keys != ():
                    infos[env_id] = dict(info)
            except BaseException as error:
                self._blame(member, error)
                if not self._options.keep_going:
                    break
                status[1] = Call.STEP
        self._screen()
        return (endings, self._packer.pack(infos) if infos else None) if endings or infos else None

    def call(self, env_ids: list[int], name: str, arguments: Arguments) -> list[Any]:
        """Each env's attribute `name`, or with `arguments` the result of calling it."""
        results = []
        for member in self._in_turn(env_ids):
            self._announce(member, Call.METHOD)
            env, value = member.env.env, _ABSENT
            try:
                value = env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
                if isinstance(arguments, list):
                    results.append([value(*each) for each in arguments])
                else:
                    results.append(value(*arguments[0], **arguments[1]) if arguments else value)
            except (Exception, SystemExit) as error:
                label = f"{name}()" if arguments else f"attribute {name}"
                fault = env_error(member.env_id, member.name, Call.METHOD, error, label=label)
                if value is _ABSENT or isinstance(error, NotImplementedError):
                    fault = MissingMethod(str(fault), fault.env_id, fault.call, fault.raised)
                self._faults[member.env_id] = fault
        return results

    def close(self) -> None:
        for member in self._members.values():
            if member.env:
                self._close(member)
        self._logs.close()

    def _adopt(self, member: _Member, adapter: Adapter) -> None:
        for other in self._members.values():
            if other.env and other.env.env is adapter.env:
                raise ContractViolation(
                    f"the factory returned the same object as env {other.env_id}'s; it must make a new env."
                )
        member.env, member.name = adapter, adapter.name
        member.steps = member.resets = 0

    def _describe(self, member: _Member, seed: int, dynamic: bool) -> Description:
        spaces = {name: member.env.declared(name) for name in ("observation_space", "action_space")}
        member.env.mention_unseeded_generator()
        layout = member.env.layout(member.first_obs)
        spec = EnvSpec(layout, member.env.action_layout(layout.agents))
        spec = EnvSpec(layout.with_mask(self._find_mask(member, spec, seed, dynamic)), spec.action)
        layers = layers_of(member.env.env)
        refusal, change, limit = harmful_wrapper(layers), member.env.action_change, member.env.time_limit()
        if spec.action.choices and self._options.mask_search != "never":
            refusal = refusal or mask_refusal(layers, change, spec.has_mask)
            if self._options.gives_hints and not (spec.has_mask or refusal):
                mention_inner_mask(layers, change, member.env.reset_info)
        return Description(
            spec,
            member.name,
            limit,
            member.env.frame_stack(),
            self._packer.pack({0: spaces}),
            wrappers=wrapper_names(layers),
            reward_wrappers=reward_wrapper_names(layers),
            refusal=refusal,
            enforces_time_limit=enforces_time_limit(layers, limit),
        )

    def _find_mask(self, member: _Member, spec: EnvSpec, seed: int, dynamic: bool) -> Field | None:
        """The field in which to store a mask that the env gives outside its observation, or None for no such mask."""
        search = self._options.mask_search
        if search == "never":
            return None
        field = member.env.mask_field(spec, member.first_obs, member.env.reset_info)
        if spec.has_mask:
            return None
        if field or search == "reset" or not spec.action.choices:
            return field
        if member.env.gives_mask(member.env.reset_info, spec.action):
            return None
        if search == "always":
            return mask_field(spec.action, spec.obs.agents)
        return self._mask_from_trial_step(member, spec, seed, dynamic)

    def _mask_from_trial_step(self, member: _Member, spec: EnvSpec, seed: int, dynamic: bool) -> Field | None:
        """Take one random step and look for a mask in its info. Then start the episode again from the same seed.

        A BaseEnv's reset has no info, and other envs often leave it empty, so only a step can show such a mask.
        """
        self._announce(member, Call.RESET, member.resets)
        obs = spec.obs.zeros(1)
        padding_writer(spec.obs, obs)(member.first_obs, 0)
        legal = spec.legal(obs)
        if legal is not None and not legal.any():
            return None  # the first real step reports that no action is legal
        columns = spec.action.check(spec.action.sample(np.random.default_rng(0), 1, legal), [member.env_id])
        member.steps += 1
        self._announce(member, Call.STEP, member.steps)
        try:
            *_, info = member.env.step(spec.action.per_env(columns)[0])
        except Exception:
            if not spec.action.is_one_members:
                raise
            info = {}  # the env may only look like a team, and take one action; a real fault recurs in the run
        field = member.env.mask_field(spec, None, info)
        member.first_obs = _snapshot(self._reset(member, seed, dynamic))
        return field

    def _write_first(self, member: _Member, obs: Any) -> None:
        self._write(obs, member.env_id)
        self._write_extras(member, obs, member.env.reset_info)

    def _write_extras(self, member: _Member, obs: Any, info: Mapping[Any, Any]) -> None:
        """What few envs, or only the first steps, need beside the observation."""
        if self._mask is not None:
            self._arrays.obs[MASK][member.env_id] = member.env.mask(info, self._mask, self._spec.action)
        elif self._may_miss_a_mask and member.env.gives_mask(info, self._spec.action):
            report_unstored_mask(member.name, self._options)
            self._may_miss_a_mask = False
        if self._diagnostics:
            self._diagnose(self._diagnostics, obs, info)

    def _diagnose(self, diagnostics: EnvDiagnostics, obs: Any, info: Mapping[Any, Any]) -> None:
        diagnostics.see(obs, info)
        if not diagnostics.left:
            self._diagnostics = None

    def _reset(self, member: _Member, seed: int | None, dynamic: bool) -> Any:
        if seed is not None:
            member.repeated_seed = None if dynamic else seed
        elif member.repeated_seed is not None:
            seed, dynamic = member.repeated_seed, False
        if seed is not None:
            member.stream = MT19937(seed)
            seed_shared_generators(seed)
            self._announce(member, Call.SEED)
            member.env.seed(seed, dynamic)
        member.resets += 1
        member.score, member.episode_start = 0.0, member.steps
        self._announce(member, Call.RESET, member.resets)
        return member.env.reset()

    def _ending(self, member: _Member, obs: Any, terminated: bool, truncated: bool, info: dict[Any, Any]) -> Ending:
        env_id = member.env_id
        self._write_final(obs, env_id)
        if self._mask is not None:
            self._arrays.final_obs[MASK][env_id] = member.env.final_mask(
                info, self._mask, self._spec.action, terminated
            )
        elif self._diagnostics:
            self._diagnose(self._diagnostics, obs, info)
        for _, violation in non_finite_rows(self._spec.obs, self._arrays.final_obs, slice(env_id, env_id + 1)):
            raise violation
        score = member.score
        if "eval_episode_return" in info:
            score = read_number(info["eval_episode_return"], "info['eval_episode_return']")
        packed = self._packer.pack({env_id: info}) if info else None
        return env_id, terminated, truncated and not terminated, score, member.steps - member.episode_start, packed

    def _end(self, member: _Member, ending: Ending, endings: list[Ending]) -> None:
        endings.append(ending)
        if self._options.auto_reset or ending[3] is None:
            # A repeated seed is the env's alone: others in this process must not replay their draws with it.
            with nullcontext() if member.repeated_seed is None else shared_generators_preserved():
                self._write_first(member, self._reset(member, None, True))
            self._status[1] = Call.STEP
        else:
            for key, array in self._arrays.obs.items():
                array[member.env_id] = self._arrays.final_obs[key][member.env_id]

    def _close(self, member: _Member) -> None:
        with self._blamed(member):
            self._announce(member, Call.CLOSE)
            member.env.close()
        member.env = None

    def _screen(self) -> None:
        """One check for NaN and infinity over the whole slice."""
        if all(map(surely_finite, self._floats)):
            return
        for row, violation in non_finite_rows(self._spec.obs, self._arrays.obs, self._rows):
            member = self._members[self._rows.start + row]
            was_reset = member.steps == member.episode_start
            call, number = (Call.RESET, member.resets) if was_reset else (Call.STEP, member.steps)
            fault = env_error(member.env_id, member.name, call, violation, number=number)
            self._faults.setdefault(member.env_id, fault)

    def _in_turn(self, env_ids: list[int]) -> Iterator[_Member]:
        for env_id in env_ids:
            if self._faults and not self._options.keep_going:
                return
            yield self._members[env_id]

    def _announce(self, member: _Member, call: Call, number: int = 0) -> None:
        """Publish the coming call, so that the manager can name it even if this process dies or hangs in it."""
        self._status[0], self._status[1], self._status[2] = member.env_id, call, number
        set_bit_generator(member.stream)

    @contextmanager
    def _blamed(self, member: _Member) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._blame(member, error)

    def _blame(self, member: _Member, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        call, number = Call(self._status[1]), self._status[2]
        self._faults[member.env_id] = env_error(member.env_id, member.name, call, error, number=number)


def report_unstored_mask(env_name: str, options: SliceOptions) -> None:
    """For a mask that shows after the layout is fixed. Whoever steps a manager by hand still finds it in the info."""
    if options.mask_search == "never":
        notify(UNMASKED_RUN.format(env_name))
    elif options.for_a_policy:
        raise ContractViolation(LATE_MASK)
    elif options.gives_hints:
        notify(f"{env_name}'s {LATE_MASK}")


def _snapshot(obs: Any) -> Any:
    """A copy, since the next env may reuse the same array. What cannot be copied is left for the validator."""
    try:
        return np.array(obs) if type(obs) is np.ndarray else copy.deepcopy(obs)
    except Exception:
        return obs
