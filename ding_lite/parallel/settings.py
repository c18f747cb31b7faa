"""The options under `parallel`, and how a run's envs and samples are shared among its collector processes."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from ding_lite.config.schema import Natural, NonNegative, Positive, Processes, Schema, Steps
from ding_lite.policy.data_plan import Rollouts
from ding_lite.policy.settings import PolicyConfig
from ding_lite.utils.errors import ConfigError, check_divides
from ding_lite.utils.resources import usable_cores

_MOST_DEFAULT_COLLECTORS = 4


class Resources(Schema):
    cpus: NonNegative = 1.0
    """`ray`: the CPUs that each process of this kind reserves."""
    gpus: NonNegative | None = None
    """The GPUs for each process of this kind. If the policy is on a GPU, a process with GPUs uses one too, and a
    learner has 1 by default. Otherwise the default is 0."""
    resources: dict[str, Positive] = {}
    """`ray`: custom Ray resources to reserve, which choose the kind of node."""


class ParallelConfig(Schema):
    collectors: Processes | None = None
    """Collector processes. By default one for each spare core, up to 4, or fewer if the sizes do not divide."""
    learners: Processes = 1
    """Learners that share each batch. The first is the calling process."""
    launcher: Literal["local", "ray"] = "local"
    """Where the roles (collectors, evaluator and further learners) run: on this machine, or as Ray actors."""
    address: str | None = None
    """`ray`: the cluster's address, as `ray.init` takes it. By default the cluster that this machine belongs to."""
    runtime_env: dict[str, Any] = {}
    """`ray`: a runtime environment for the roles. The code of your imported modules is added to it."""
    host: str | None = None
    """The IPv4 or IPv6 address at which the roles reach this process. By default a private IPC socket, or under
    `ray` this node's address."""
    queue_len: Steps | None = None
    """Rollouts that a collector may be ahead of the learner. By default 1, or 2 with a replay buffer."""
    timeout: Positive = 120.0
    """Seconds that a working role may go without progress, such as one step of its envs."""
    start_timeout: Positive = 300.0
    """Seconds that a role may take to start."""
    max_restarts: Natural = 10
    """How many crashed or stalled roles may be replaced during a run. One more failure ends the run."""
    collector: Resources = Resources()
    evaluator: Resources = Resources()
    learner: Resources = Resources()

    @field_validator("host")
    @classmethod
    def _without_brackets(cls, host: str | None) -> str | None:
        if host is None:
            return None
        return host.removeprefix("[").removesuffix("]")

    @model_validator(mode="after")
    def _options_suit_the_launcher(self) -> Self:
        if self.launcher == "local" and (self.address or self.runtime_env):
            raise ValueError("address and runtime_env are for launcher='ray'")
        address = _as_address(self.host or "127.0.0.1")
        if self.launcher == "local" and not (address and address.is_loopback):
            raise ValueError(f"a local run listens only on loopback, so host cannot be {self.host!r}")
        if address and address.is_unspecified:
            raise ValueError(f"host is where the other nodes find this one, so give its own address, not {self.host}")
        return self


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


@dataclass(frozen=True)
class Plan:
    """How collecting is shared among the collector processes."""

    envs: list[slice]  # for each collector, the indices of its envs
    rows: int  # the transitions in one collector's rollout
    episodes: int | None  # if set, a rollout lasts until this many episodes have ended
    queue_len: int  # the rollouts that a collector may be ahead of the learner
    oldest: int | None  # on-policy only: a rollout that is more collections old than this is discarded
    env_workers: int  # the env processes of each collector, unless the config sets their number
    evaluator_workers: int  # the same for the evaluator

    @property
    def starts_late(self) -> bool:
        """Whether each rollout is requested as late as possible, so that it is collected with the freshest weights."""
        return self.oldest is not None and self.queue_len == 1


def plan_for(cfg: ParallelConfig, policy: PolicyConfig, env_num: int) -> Plan:
    """Share `env_num` training envs and each collection among the collectors. Refuses sizes that do not divide."""
    data_plan = policy.data_plan()
    collection = data_plan.collection
    if collection is None:
        raise ConfigError(f"{policy.type} has nothing to collect, so run it in the serial mode.")
    groups = collection.count // (collection.group_size or 1)
    collectors = cfg.collectors or _default_collectors(groups, env_num)
    if collectors > env_num and not collection.group_size:
        raise ConfigError(
            f"parallel.collectors is {collectors}, but env.collector_env_num, the total over them all, is {env_num}. "
            f"Use at most {env_num} collectors, or at least {collectors} envs."
        )
    check_divides(f"policy.collect.{collection.key}", collection.count, "parallel.collectors", collectors, env_num)
    if collection.group_size > 1:
        check_divides("policy.collect.n_sample / group_size", groups, "parallel.collectors", collectors)
    check_divides("policy.learn.batch_size", data_plan.batch_size, "parallel.learners", cfg.learners)

    is_on_policy = isinstance(data_plan.source, Rollouts)
    queue_len = cfg.queue_len or (1 if is_on_policy else 2)
    env_workers = max(1, usable_cores() // (collectors + cfg.learners))
    return Plan(
        envs=_even_slices(env_num, collectors),
        rows=collection.steps // collectors,
        episodes=collection.count // collectors if collection.key == "n_episode" else None,
        queue_len=queue_len,
        oldest=queue_len + 1 if is_on_policy else None,
        env_workers=env_workers,
        # At the end of a run, all else waits for the evaluator. Under Ray it has only the CPUs that it reserves.
        evaluator_workers=usable_cores() if cfg.launcher == "local" else env_workers,
    )


def _default_collectors(groups: int, env_num: int) -> int:
    """The most collectors that the spare cores allow and that can share the `groups` of a collection equally."""
    spare_cores = max(1, usable_cores() - 1)
    most = min(env_num, spare_cores, _MOST_DEFAULT_COLLECTORS)
    return max(count for count in range(1, most + 1) if groups % count == 0)


def _even_slices(total: int, parts: int) -> list[slice]:
    """Split `range(total)` into consecutive slices, of which the first few may be longer by one."""
    size, remainder = divmod(total, parts)
    slices = []
    start = 0
    for index in range(parts):
        stop = start + (size + 1 if index < remainder else size)
        slices.append(slice(start, stop))
        start = stop
    return slices
