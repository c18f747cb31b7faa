"""Playing one env at random, to report every way in which it breaks the contract."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import MT19937
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from ding_lite.envs.contract.action_bounds import (
    IN_INFO,
    LATE_BOUNDS,
    bounds_in,
    check_observed_bounds,
    gives_bounds,
    read_bounds,
    with_bounds,
)
from ding_lite.envs.contract.actions import ActionLayout
from ding_lite.envs.contract.adapter import Adapter, EnvSpec, malformed
from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.contract.diagnostics import EnvDiagnostics
from ding_lite.envs.contract.errors import Call, ContractViolation, EnvError, explain
from ding_lite.envs.contract.factories import ClassFactory
from ding_lite.envs.contract.hidden_masks import mask_refusal
from ding_lite.envs.contract.layout import BOUNDS, MASK, Arrays, Field, ObsLayout, Tree, leaf_names
from ding_lite.envs.contract.masks import LATE_MASK
from ding_lite.envs.contract.sequences import padded
from ding_lite.envs.contract.step_measures import checked_measures
from ding_lite.envs.contract.validator import (
    check_structure,
    conform,
    non_finite_rows,
    numeric_array,
    read_flag,
    read_info,
    read_number,
    read_reward,
)
from ding_lite.envs.contract.wrapper_faults import hidden_by_a_wrapper, step_joining_wrapper
from ding_lite.envs.contract.wrapping import harmful_wrapper, layers_of
from ding_lite.utils.notices import notify, without_numbers
from ding_lite.utils.seeding import seed_shared_generators, shared_generators_preserved

_REPLAYED_STEPS = 20  # played twice from one seed, to see whether the env repeats
_PATIENCE = 20  # if no episode has ended, play up to this many times the steps asked for


def check_single_env(env: Any, steps: int) -> None:
    """Raise one `EnvError` that lists every problem. `env` is an env, its class, or a function that returns one."""
    check = _Check()
    callers_stream = get_bit_generator()
    try:
        with shared_generators_preserved():
            check.run(env, steps)
    finally:
        set_bit_generator(callers_stream)
    if check.problems:
        count = len(check.problems)
        heading = f"{check.name} has 1 problem:" if count == 1 else f"{check.name} has {count} problems:"
        lines = [f"{number}. {text}" for number, text in enumerate(check.problems.values(), 1)]
        raise EnvError("\n".join([heading, *lines]), 0)


def _takes_a_config(source: Any) -> bool:
    """Whether `source` is a `BaseEnv` class whose constructor has a parameter."""
    if not (isinstance(source, type) and issubclass(source, BaseEnv)):
        return False
    return bool(inspect.signature(source.__init__).parameters.keys() - {"self"})


class _Check:
    """Plays one env, and collects its problems where a manager would stop at the first."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}  # the first message of each kind, by its first line without numbers
        self.name = "The env"
        self._call = Call.BUILD.phrase()
        self._layout: ObsLayout | None = None
        self._action: ActionLayout | None = None
        self._mask: Field | None = None
        self._bounded: ObsLayout | None = None  # the layout with its action bounds, if the env gives any
        self._bounds: tuple[np.ndarray, np.ndarray] | None = None  # for the next action
        self._diagnostics: EnvDiagnostics | None = None
        self._steps = self._resets = self._endings = 0

    def run(self, source: Any, steps: int) -> None:
        is_factory = isinstance(source, type) or (callable(source) and not hasattr(source, "step"))
        with self._noted():
            if _takes_a_config(source):
                source = ClassFactory(source, getattr(source, "default_config", dict)())
            self._adapter = Adapter(source() if is_factory else source)
            self.name = self._adapter.name
        if self.problems:
            return
        harm = harmful_wrapper(layers_of(self._adapter.env))
        if harm:
            self._note(ContractViolation(harm))
        first = self._play(0, min(steps, _REPLAYED_STEPS))
        again = self._play(0, min(steps, _REPLAYED_STEPS))
        self._play(1, 1)  # so that the next reset comes in mid-episode, however long the episodes are
        self._reset()  # and as in a run, where an evaluation resets an env that has only just been reset
        self._play(1, steps)
        if hidden := hidden_by_a_wrapper(layers_of(self._adapter.env), self._bounded is not None):
            self._note(ContractViolation(hidden))
        if not (self.problems or self._endings):  # an episode's last steps are where indices run out
            self._play(2, _PATIENCE * steps, until_an_ending=True)
        if not self.problems and first != again:
            notify(
                f"{self.name} plays differently twice from one seed, so runs cannot be repeated. Seed its generators."
            )
        if not self.problems and not self._endings:
            notify(f"No episode of {self.name} ended within {_PATIENCE * steps:,} steps. Evaluation will cut them off.")
        if is_factory:
            self._call = Call.CLOSE.phrase()
            with self._noted():
                self._adapter.close()

    def _play(self, seed: int, steps: int, until_an_ending: bool = False) -> list[dict[str, bytes]]:
        """Take random legal actions. Returns the first observations, for comparison with another play."""
        set_bit_generator(MT19937(seed))
        seed_shared_generators(seed)
        self._call = Call.SEED.phrase()
        with self._noted():
            self._adapter.seed(seed, True)
        rng = np.random.default_rng(seed)
        seen: list[dict[str, bytes]] = []
        obs = None
        for _ in range(steps):
            if obs is None:
                obs = self._reset()
            if obs is None or self._action is None:
                break
            try:
                legal = self._legal_choices(obs, self._action)
            except ContractViolation as violation:
                self._note(violation)
                break
            if len(seen) < _REPLAYED_STEPS:
                seen.append({key: array.tobytes() for key, array in obs.items() if key != MASK})
            actions = self._action.check(self._action.sample(rng, 1, legal, self._bounds), [0])
            obs = self._step(self._action.per_env(actions)[0])
            if until_an_ending and obs is None:
                break
        return seen

    def _legal_choices(self, obs: Arrays, action: ActionLayout) -> np.ndarray | None:
        """The mask under which to sample an action, or None. Raises if no action can be chosen."""
        layout = self._layout
        legal = obs.get(MASK)
        if layout and obs.keys() >= layout.fields.keys():
            spec = EnvSpec(layout, action)
            spec.check_mask()
            legal = spec.legal(obs)
        if legal is not None and not legal.any() and layout and layout.picked:
            raise ContractViolation(f"{layout.picked.label} leaves nothing to pick, though the episode goes on.")
        return legal

    def _reset(self) -> Arrays | None:
        """The first observation of a new episode, or None if the reset failed."""
        self._resets += 1
        self._call = Call.RESET.phrase(self._resets)
        arrays = None
        with self._noted():
            obs = self._adapter.reset()
            with self._noted():
                self._layout = self._layout or self._adapter.layout(obs)
            arrays = self._read(obs)
        if self._action is None:
            with self._noted():
                self._action = self._adapter.action_layout(self._layout.agents if self._layout else 0)
        if arrays is not None:
            with self._noted():
                self._adapter.find_mask_method()
                self._read_extras(arrays, obs, self._adapter.reset_info)
        return arrays

    def _step(self, action: Any) -> Arrays | None:
        """The next observation, or None if the episode cannot go on."""
        self._steps += 1
        self._call = Call.STEP.phrase(self._steps)
        with self._noted():
            result = self._adapter.env.step(action)
            flag_labels = ("terminated", "truncated") if self._adapter.five_values else ("done",)
            if not isinstance(result, tuple) or len(result) != (5 if self._adapter.five_values else 4):
                raise malformed(result, self._adapter.five_values)
            obs, reward, *flags, info = result
            done = self._adapter.reaches_step_limit()
            with self._noted():
                info = read_info(info)
                if info.get("abnormal"):
                    return None
                checked_measures(info, (), step_joining_wrapper(layers_of(self._adapter.env)))
            with self._noted():
                read_reward(reward, self._layout.agents if self._layout else 0)
            for flag, label in zip(flags, flag_labels):
                with self._noted():
                    done |= read_flag(flag, label)
            if done and isinstance(info, dict):
                with self._noted():
                    read_number(info.get("eval_episode_return", 0), "info['eval_episode_return']")
                with self._noted():
                    read_flag(info.get("TimeLimit.truncated", False), "info['TimeLimit.truncated']")
            arrays = self._read(obs, final=done)
            if done:
                self._endings += 1
                return None
            if isinstance(info, dict):
                self._read_extras(arrays, obs, info)
            return arrays
        return None

    def _read(self, obs: Any, final: bool = False) -> Arrays:
        """The good fields of `obs`, as a batch of one. Each is checked apart, so that one bad field hides no other."""
        layout = self._layout
        arrays: Arrays = {}

        def visit(tree: Tree, value: Any, path: tuple[Any, ...]) -> None:
            assert layout is not None
            with self._noted(layout.caveat):
                if type(tree) is str:
                    with np.errstate(over="ignore"):
                        arrays[tree] = conform(value, layout.fields[tree]).astype(layout.fields[tree].dtype)[None]
                else:
                    check_structure(value, tree, leaf_names("obs", path)[1])
            if type(tree) is dict and isinstance(value, Mapping):
                for name in tree.keys() & value.keys():
                    visit(tree[name], value[name], (*path, name))
            elif type(tree) is tuple and isinstance(value, tuple | list):
                for index, (branch, item) in enumerate(zip(tree, value)):
                    visit(branch, item, (*path, index))

        if layout is None:
            self._read_without_layout(obs, ())
            return arrays
        with self._noted(layout.caveat):
            visit(layout.tree, padded(layout, obs), ())
        for _, violation in non_finite_rows(layout, arrays):
            self._note(violation, layout.caveat)
        if MASK in arrays and not (final or arrays[MASK].any()):
            self._note(ContractViolation("obs['action_mask'] allows no action, though the episode goes on."))
        return arrays

    def _read_extras(self, arrays: Arrays, obs: Any, info: Mapping[Any, Any]) -> None:
        """Add a mask from outside the observation to `arrays`, and run the diagnostics that warn of likely mistakes."""
        if self._layout is None or self._action is None or arrays.keys() != self._layout.fields.keys():
            return
        spec = EnvSpec(self._layout, self._action)
        self._read_bounds(spec, arrays, info)
        if self._mask is None and self._steps <= 1:  # as in a run, which looks at one reset and one step
            self._mask = self._adapter.mask_field(spec, obs, info)
        if self._mask is not None:
            arrays[MASK] = self._adapter.mask(info, self._mask, self._action)[None]
            if not arrays[MASK].any():
                raise ContractViolation("the action mask allows no action, though the episode goes on.")
        elif spec.action.choices and not spec.has_mask and self._adapter.gives_mask_in(info, spec.action):
            raise ContractViolation(LATE_MASK)
        if self._steps == 1 and spec.action.choices:
            has_mask = spec.has_mask or self._mask is not None
            refusal = mask_refusal(layers_of(self._adapter.env), self._adapter.action_change, has_mask)
            if refusal:
                raise ContractViolation(refusal)
        if self._diagnostics is None and self._steps:  # by now a mask that only steps give has been seen
            self._diagnostics = EnvDiagnostics(
                EnvSpec(spec.obs.with_mask(self._mask), spec.action),
                self.name,
                self._adapter.env,
                self._adapter.reset_info,
            )
        if self._diagnostics and self._diagnostics.observations_left:
            self._diagnostics.see(obs, info)

    def _read_bounds(self, spec: EnvSpec, arrays: Arrays, info: Mapping[Any, Any]) -> None:
        self._bounds = None
        if self._bounded is None:
            if not gives_bounds(spec.obs, info):
                return
            self._bounded = with_bounds(spec.obs, spec.action, layers_of(self._adapter.env))
            if self._steps:
                raise ContractViolation(LATE_BOUNDS)
        if self._bounded.has_outside_bounds:
            arrays = {BOUNDS: read_bounds(info.get(BOUNDS), IN_INFO, spec.action)[None]}
        else:
            check_observed_bounds(self._bounded, spec.action, arrays)
        self._bounds = bounds_in(self._bounded, arrays)

    def _read_without_layout(self, value: Any, path: tuple[Any, ...]) -> None:
        """Check that an observation holds only finite numbers, when no layout could be inferred from it."""
        if isinstance(value, Mapping):
            for name, item in value.items():
                self._read_without_layout(item, (*path, name))
        elif not isinstance(value, tuple):
            with self._noted():
                label = leaf_names("obs", path)[1]
                if not np.isfinite(numeric_array(value, label)).all():
                    raise ContractViolation(f"{label} has NaN or infinity.")

    @contextmanager
    def _noted(self, caveat: str = "") -> Iterator[None]:
        """Record an exception from the block as a problem, and go on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self._note(error, caveat)

    def _note(self, error: BaseException, caveat: str = "") -> None:
        """Record a problem, unless one that differs only in its numbers is known. `caveat` follows a violation."""
        text = explain(error)
        if caveat and isinstance(error, ContractViolation):
            text = f"{text} {caveat}"
        self.problems.setdefault(without_numbers(text.partition("\n")[0]), f"{self._call}: {text}")
