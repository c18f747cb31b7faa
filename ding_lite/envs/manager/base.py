"""`EnvManager`, the base class of all env managers. The subclasses in `kinds` only choose where the envs run."""

import operator
import secrets
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self

import numpy as np
from easydict import EasyDict

from ding_lite.config.describing import described
from ding_lite.config.schema import validate
from ding_lite.envs.contract.actions import FEW_ROWS
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.base_env import BaseEnvTimestep
from ding_lite.envs.contract.errors import ContractViolation, EnvError
from ding_lite.envs.contract.factories import BatchFactory
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.contract.masks import MaskSearch
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.envs.manager.batch import StepBatch, obs_of_row
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.host import Host
from ding_lite.envs.manager.infos import unpack_infos
from ding_lite.envs.manager.protocol import Arguments, Description, Ending, Request, SliceOptions, discarded_step
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.supervisor import Supervisor
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.notices import inform
from ding_lite.utils.seeding import derive_seed

Seeds = int | Sequence[int] | Mapping[int, int]


class EnvManager:
    """Steps many envs as one, and validates all that they return. Use it in a `with` block, or call `close`."""

    kind: ClassVar[str]
    # A pipeline sets these before the launch.
    reads_bounds = True  # obey the env's `action_bounds`
    cost_names: tuple[str, ...] = ()  # the keys of an info that `constraints` limits
    mask_search: MaskSearch = "reset"
    gives_hints = True  # warn of what is legal but probably a mistake
    for_a_policy = False  # refuse envs in which a policy's actions or scores would be wrong

    def __init__(
        self, env_fn: Sequence[EnvFactory], cfg: Mapping[str, Any] | ManagerConfig | None = None, *, reason: str = ""
    ) -> None:
        """`env_fn` holds one function for each env, which takes no arguments and returns a new env.

        `reason` says why this kind of manager was chosen, and is shown by `print(manager)`.
        """
        check_factories(env_fn)
        self._config = validate(ManagerConfig, cfg or {}, "env.manager", "an env manager")
        self._check_config()
        self._factories = list(env_fn)
        self._batch = self._factories[0] if isinstance(self._factories[0], BatchFactory) else None
        if self._batch:
            self._check_batch()
        self.env_num = len(env_fn)
        self._seeds: dict[int, int] = {}  # by env id, each for that env's next launch or reset
        self._dynamic_seed = True
        self._running: Supervisor | None = None
        self._failure: BaseException | None = None  # the error that closed the manager
        self._all_ids = list(range(self.env_num))  # the hot path recognises this very list with `is`
        self._id_array = np.arange(self.env_num)
        self._finished: set[int] = set()  # without auto-reset, the envs that wait for `reset`
        self._in_flight: dict[Host, list[int]] = {}  # the envs whose step was sent, and is not yet delivered
        self._spaces: dict[str, Any] | None = None
        self._reason = reason
        self.restarts = 0

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(dict(ManagerConfig()) | {"type": cls.kind})

    def seed(self, seed: Seeds, dynamic_seed: bool | None = None) -> None:
        """Seed the next `launch` or `reset`. One int gives each env a seed derived from it; a list or dict gives
        the seeds themselves. With `dynamic_seed=False` every episode of an env starts from the same seed."""
        if isinstance(seed, Mapping):
            seeds = dict(zip(self._checked_ids(seed), seed.values()))
        elif isinstance(seed, Sequence | np.ndarray):
            if len(seed) != self.env_num:
                raise ValueError(f"{len(seed)} seeds were given for {self.env_num} envs.")
            seeds = dict(enumerate(seed))
        else:
            seeds = {env_id: derive_seed(seed, env_id) for env_id in self._all_ids}
        self._seeds |= {env_id: operator.index(value) for env_id, value in seeds.items()}
        self._dynamic_seed = dynamic_seed is not False

    def read_envs_as(self, spec: EnvSpec) -> None:
        """Before the launch: read masks and bounds as in the training of a policy that was made for `spec`."""
        self.mask_search, self.reads_bounds, self.gives_hints = spec.mask_search, bool(spec.obs.bounds_keys), False

    def launch(self) -> None:
        """Make and reset every env."""
        if self._running:
            raise RuntimeError("This manager is already launched. Call reset() to start new episodes.")
        seeds = [self._seeds.pop(env_id, secrets.randbits(31)) for env_id in self._all_ids]
        self._running = supervisor = Supervisor(self._config, seeds, self._dynamic_seed, self._slice_options())
        self._failure = None
        self._finished = set()
        self._in_flight = {}
        self._spaces = None
        self._finalizer = weakref.finalize(self, supervisor.abandon)
        with self._closing_on_failure():
            self._add_hosts(supervisor)
            supervisor.launch()
            if self.for_a_policy:
                self._check_for_a_policy(supervisor.description)
        self.restarts = supervisor.restarts

    def reset(self, env_id: Iterable[int] | None = None) -> None:
        """Start new episodes in these envs, or in all. A manager that is not launched yet is launched."""
        if isinstance(env_id, Mapping) and any(isinstance(options, Mapping) and options for options in env_id.values()):
            raise ValueError("reset passes no arguments to the envs. Give them beforehand, with call().")
        if self._running is None and self._failure is None and env_id is None:
            return self.launch()
        supervisor = self._supervisor
        env_ids = self._all_ids if env_id is None else self._checked_ids(env_id)
        with self._closing_on_failure():
            shares = self._by_host(env_ids)
            for host in shares.keys() & self._in_flight.keys():
                supervisor.result(host)
                supervisor.interrupted |= set(self._in_flight.pop(host))  # their steps are dropped
            arguments = {}
            for host, share in shares.items():
                seeds = {i: self._seeds.pop(i, None) for i in share}
                arguments[host] = (seeds, self._dynamic_seed)
            supervisor.ask(Request.RESET, arguments)
        supervisor.interrupted -= set(env_ids)
        self._finished -= set(env_ids)
        self.restarts = supervisor.restarts

    def step_batch(self, actions: Any, env_id: Iterable[int] | None = None) -> StepBatch:
        """Step the envs `env_id`, by default all that are ready, with one row of `actions` each."""
        supervisor = self._running or self._supervisor  # the property costs a call, and is needed only for its error
        env_ids = self._ready() if env_id is None else self._steppable(env_id)
        try:
            columns = supervisor.description.spec.action.check(actions, env_ids) if env_ids else {}
        except ContractViolation as violation:
            raise ValueError(str(violation)) from None
        try:
            self._send_steps(supervisor, columns, env_ids)
            return self._gather(supervisor, self._awaited(supervisor), env_ids)
        except BaseException as error:
            self._close_after(error)
            raise

    def step(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        """`step_batch` for `{env_id: action}`. It returns `{env_id: BaseEnvTimestep}`."""
        if not isinstance(actions, Mapping):
            raise TypeError(f"step takes {{env_id: action}}, not {brief(actions)}. For an array, use step_batch.")
        return self.step_batch(list(actions.values()), actions).timesteps()

    @property
    def ready_obs_id(self) -> list[int]:
        """The envs that can be stepped now."""
        return list(self._ready())

    @property
    def ready_obs(self) -> dict[int, Any]:
        """`{env_id: observation}` of the envs that can be stepped now."""
        arrays = self.ready_arrays()
        layout = self.spec.obs
        return {env_id: obs_of_row(layout, arrays, row) for row, env_id in enumerate(self._ready())}

    def ready_arrays(self, env_ids: list[int] | None = None) -> Arrays:
        """`ready_obs` as a flat dict of arrays, with the rows of `env_ids` or else of `ready_obs_id`."""
        rows = self._ready() if env_ids is None else env_ids
        return {key: array[rows] for key, array in self._supervisor.arrays.obs.items()}

    def call(self, name: str, *args: Any, env_id: Iterable[int] | None = None, **kwargs: Any) -> list[Any]:
        """Call a method of each env, and return the results."""
        return self._call_envs(name, (args, kwargs), env_id)

    def call_with(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Call a method of every env, as `call` does, but with `kwargs` that may have any name, even `env_id`."""
        return self._call_envs(name, (tuple(args), dict(kwargs)), None)

    def call_for_each(self, name: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        """Call the first env's method once for each tuple of arguments, in one trip to its worker."""
        return self._call_envs(name, arguments, [0])[0]

    def get_attr(self, name: str, env_id: Iterable[int] | None = None) -> list[Any]:
        """An attribute of each env."""
        return self._call_envs(name, None, env_id)

    def close(self) -> None:
        """Close every env and end every worker. Calling it again does nothing."""
        supervisor = self._running
        self._running = None
        if supervisor:
            self.restarts = supervisor.restarts
            self._finalizer.detach()
            supervisor.close()

    @property
    def closed(self) -> bool:
        return self._running is None

    @property
    def description(self) -> Description:
        return self._supervisor.description

    @property
    def resets_late(self) -> bool:
        """Whether an ended env shows its last observation, and spends its next step on the reset."""
        return self.description.resets_late

    @property
    def spec(self) -> EnvSpec:
        return self._supervisor.description.spec

    @property
    def observation_space(self) -> Any:
        """The first env's declared space, or None."""
        return self._declared_spaces().get("observation_space")

    @property
    def action_space(self) -> Any:
        return self._declared_spaces().get("action_space")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        noun = "batched env" if self._batch else "env"
        text = f"{_counted(self.env_num, noun)}, {self.kind} manager"
        if self._worker_count():
            text += f" on {_counted(self._worker_count(), 'worker')}"
        if self._reason:
            text += f" ({self._reason})"
        return text

    def _check_config(self) -> None:
        """Refuse options that this kind of manager cannot honour."""

    def _check_batch(self) -> None:
        """Refuse options and factories that one batched env cannot honour."""
        if self._config.on_error == "restart" or not self._config.auto_reset:
            key = "on_error" if self._config.auto_reset else "auto_reset"
            raise ConfigError(
                f"env.manager.{key} does not work with a batched env, which is one object that resets itself."
            )
        distinct: Any = {id(factory): factory for factory in self._factories}.values()
        if len(distinct) > 1 and len({repr(described(factory.arguments)) for factory in distinct}) > 1:
            raise ConfigError("These envs are made as one batch, but their configs differ.")

    def _check_for_a_policy(self, description: Description) -> None:
        """Refuse envs in which a policy's results would be wrong, and mention wrappers that change its scores."""
        if description.refusal:
            raise ConfigError(f"{description.name} cannot be used: {description.refusal}")
        if self.gives_hints and description.reward_wrappers:
            inform(
                f"Scores are of the rewards as changed by {' and '.join(description.reward_wrappers)}, unless "
                "evaluation.env leaves that out."
            )

    def _slice_options(self) -> SliceOptions:
        config = self._config
        batch: Literal["vector", "pool"] | None = None
        if self._batch:
            batch = "pool" if self._batch.is_pool else "vector"
        return SliceOptions(
            auto_reset=config.auto_reset,
            keep_going=config.on_error == "restart",
            info_keys=None if config.info_keys is None else (*config.info_keys, *self.cost_names, DURATION),
            reads_bounds=self.reads_bounds,
            cost_names=self.cost_names,
            mask_search=self.mask_search,
            gives_hints=self.gives_hints,
            for_a_policy=self.for_a_policy,
            batch=batch,
        )

    def _add_hosts(self, supervisor: Supervisor) -> None:
        """Give the supervisor the places where the envs run: this process, or workers."""
        raise NotImplementedError

    def _worker_count(self) -> int:
        return 0

    def _awaited(self, supervisor: Supervisor) -> list[Host]:
        """The hosts whose steps go into the next batch: by default all that have been sent actions."""
        return list(self._in_flight)

    @property
    def _supervisor(self) -> Supervisor:
        """The running supervisor. If there is none, the error says why."""
        if self._running:
            return self._running
        if isinstance(self._failure, EnvError):
            raise self._failure.reworded(f"This manager was closed by an earlier error: {self._failure}")
        cause = f" It was closed by {self._failure!r}." if self._failure else ""
        raise RuntimeError(f"This manager is not running; call launch() first.{cause}")

    def _declared_spaces(self) -> dict[str, Any]:
        """The first env's spaces by name. They are unpickled once, since a space holds its sampler's state."""
        description = self.description
        if self._spaces is None:
            self._spaces = unpack_infos(description.spaces).get(0, {})
        return self._spaces

    def _ready(self) -> list[int]:
        """The envs that are neither in a busy worker nor waiting for `reset`."""
        if not (self._in_flight or self._finished):
            return self._all_ids
        free = (host for host in self._supervisor.hosts if host not in self._in_flight)
        return [env_id for host in free for env_id in host.env_ids if env_id not in self._finished]

    def _checked_ids(self, env_id: Iterable[int]) -> list[int]:
        env_ids = env_id.tolist() if isinstance(env_id, np.ndarray) else [operator.index(i) for i in env_id]
        if env_ids == self._all_ids:
            return self._all_ids
        if len(set(env_ids)) < len(env_ids) or not all(0 <= i < self.env_num for i in env_ids):
            raise ValueError(f"Env ids must be distinct and from 0 to {self.env_num - 1}, not {brief(env_ids)}.")
        return env_ids

    def _steppable(self, env_id: Iterable[int]) -> list[int]:
        """These ids as a list. Raises ValueError unless each of the envs is ready."""
        env_ids = self._checked_ids(env_id)
        ready = self._ready()
        if ready is self._all_ids:
            return env_ids
        unready = set(env_ids).difference(ready)
        if unready:
            why = "has finished its episode; reset it" if min(unready) in self._finished else "has a busy worker"
            raise ValueError(f"env {min(unready)} cannot be stepped: it {why}. See ready_obs_id.")
        return env_ids

    def _by_host(self, env_ids: Sequence[int]) -> dict[Host, list[int]]:
        """`env_ids` grouped by the host that runs them. A host with none of them is left out."""
        shares = {}
        for host in self._supervisor.hosts:
            share = [env_id for env_id in env_ids if env_id in host.env_ids]
            if share:
                shares[host] = share
        return shares

    def _send_steps(self, supervisor: Supervisor, columns: Arrays, env_ids: list[int]) -> None:
        """Send each host the actions of its envs. `columns` has one row for each of `env_ids`."""
        if env_ids is self._all_ids and not supervisor.interrupted:
            for host in supervisor.hosts:
                rows = host.rows
                self._in_flight[host] = env_ids[rows]
                host.send(Request.STEP, (None, _rows_of(columns, rows)))
            return
        row_by_env = {env_id: row for row, env_id in enumerate(env_ids)}
        for host, share in self._by_host(env_ids).items():
            self._in_flight[host] = share
            # An action for an env that was rebuilt meanwhile was chosen for an episode that no longer exists.
            stepped = [env_id for env_id in share if env_id not in supervisor.interrupted]
            host.send(Request.STEP, (stepped, _rows_of(columns, [row_by_env[env_id] for env_id in stepped])))

    def _gather(self, supervisor: Supervisor, hosts: list[Host], asked: list[int]) -> StepBatch:
        """Wait for these hosts' steps, and make one batch of them. `asked` are the envs just given actions."""
        env_ids: list[int] = []
        endings: list[Ending] = []
        infos: list[bytes] = []
        for host in hosts:
            report = supervisor.result(host)
            if report:
                host_endings, packed_infos = report
                endings += host_endings
                if packed_infos:
                    infos.append(packed_infos)
            env_ids += self._in_flight.pop(host)
        if supervisor.interrupted:
            rebuilt = supervisor.interrupted.intersection(env_ids)
            endings = [ending for ending in endings if ending[0] not in rebuilt]
            endings += [discarded_step(env_id) for env_id in sorted(rebuilt)]
            supervisor.interrupted -= rebuilt
        self.restarts = supervisor.restarts
        if not self._config.auto_reset:
            self._finished.update(env_id for env_id, _, _, score, _, _ in endings if score is not None)
        if env_ids != asked:
            env_ids = sorted(env_ids) if self.kind == "async_subprocess" else asked
        is_whole = env_ids == self._all_ids
        ids = self._id_array.copy() if is_whole else np.array(env_ids, np.int64)
        layout = supervisor.description.spec.obs
        return StepBatch(layout, supervisor.arrays, ids, is_whole, self._config.copy_on_get, endings, infos)

    def _call_envs(self, name: str, arguments: Arguments, env_id: Iterable[int] | None) -> list[Any]:
        """Read or call the attribute `name` of these envs, or of all. An exception in it leaves the manager open."""
        supervisor = self._supervisor
        env_ids = self._all_ids if env_id is None else self._checked_ids(env_id)
        results: dict[int, Any] = {}
        for host, share in self._by_host(env_ids).items():
            with self._closing_on_failure():
                step_reply = supervisor.take(host) if host in self._in_flight else None
                host.send(Request.CALL, (share, name, arguments))
                reply = supervisor.take(host)
                if reply.crashed:
                    if step_reply and step_reply.faults:
                        raise step_reply.faults[0]  # the earlier fault is the cause
                    raise reply.faults[0]
                if step_reply:  # put it back, for the next batch to deliver
                    host.request = Request.STEP
                    host.reply = step_reply
            if reply.faults:
                raise reply.faults[0]
            results |= zip(share, reply.value)
        return [results[env_id] for env_id in env_ids]

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._close_after(error)
            raise

    def _close_after(self, error: BaseException) -> None:
        """Close the manager after an error. Requests may be unanswered, so no later step could be trusted."""
        self._failure = error
        self.close()


def check_factories(env_fn: Sequence[EnvFactory]) -> None:
    if not isinstance(env_fn, Sequence) or not env_fn or not all(map(callable, env_fn)):
        raise ConfigError(f"A manager takes a list of functions that each return an env, not {brief(env_fn)}.")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _rows_of(columns: Arrays, rows: slice | list[int]) -> dict[str, Any]:
    """These rows of each action column. A few single integers go as a list, which pickles many times faster."""
    picked = {}
    for key, column in columns.items():
        part = column[rows]
        picked[key] = part.tolist() if part.ndim == 1 and part.dtype.kind == "i" and len(part) <= FEW_ROWS else part
    return picked
