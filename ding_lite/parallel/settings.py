"""The options under `parallel`, and every size that follows from them."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from ding_lite.config.schema import Natural, NonNegative, Positive, Processes, Schema, Steps
from ding_lite.policy.data_plan import Rollouts
from ding_lite.policy.settings import PolicyConfig
from ding_lite.utils.errors import ConfigError, check_divides
from ding_lite.utils.resources import usable_cores

_MOST_BY_DEFAULT = 4


class Resources(Schema):
    cpus: NonNegative = 1.0
    """`ray`: the CPUs that each such role reserves."""
    gpus: NonNegative | None = None
    """Its GPUs. If the policy is on a GPU, so is a role that has some. By default 1 for such a learner, else 0."""
    resources: dict[str, Positive] = {}
    """`ray`: custom resources, which choose its kind of node."""


class ParallelConfig(Schema):
    collectors: Processes | None = None
    """Collector processes. By default one for each spare core, up to 4, or fewer if the sizes do not divide."""
    learners: Processes = 1
    """Learners that share each batch. The first is the calling process."""
    launcher: Literal["local", "ray"] = "local"
    """Where the other roles run: in processes on this machine, or as Ray actors."""
    address: str | None = None
    """`ray`: the cluster, as `ray.init` takes it. By default the one that this machine belongs to."""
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
    """Roles that may be replaced over a run. The next loss ends it."""
    collector: Resources = Resources()
    evaluator: Resources = Resources()
    learner: Resources = Resources()

    @field_validator("host")
    @classmethod
    def _without_brackets(cls, host: str | None) -> str | None:
        return host and host.removeprefix("[").removesuffix("]")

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
    envs: list[slice]  # each collector's
    rows: int  # asked of a collector at a time
    episodes: int | None  # or as many rows as it takes to end this many
    queue_len: int
    oldest: int | None  # on-policy: the collections after which a rollout is no longer learnt from
    env_workers: int  # for each collector, unless the config says

    @property
    def starts_late(self) -> bool:
        """Whether a rollout is asked for only just in time, rather than as soon as there is room for it."""
        return self.oldest is not None and self.queue_len == 1


def plan_for(cfg: ParallelConfig, policy: PolicyConfig, env_num: int) -> Plan:
    data = policy.data_plan()
    if data.collection is None:
        raise ConfigError(f"{policy.type} has nothing to collect, so run it in the serial mode.")
    key, total, group = data.collection.key, data.collection.count, data.collection.group_size
    most = min(env_num, max(1, usable_cores() - 1), _MOST_BY_DEFAULT)
    collectors = cfg.collectors or max(count for count in range(1, most + 1) if total // (group or 1) % count == 0)
    if collectors > env_num and not group:
        raise ConfigError(
            f"parallel.collectors is {collectors}, but env.collector_env_num, the total over them all, is {env_num}. "
            f"Use at most {env_num} collectors, or at least {collectors} envs."
        )
    check_divides(f"policy.collect.{key}", total, "parallel.collectors", collectors, env_num)
    if group > 1:
        check_divides("policy.collect.n_sample / group_size", total // group, "parallel.collectors", collectors)
    check_divides("policy.learn.batch_size", data.batch_size, "parallel.learners", cfg.learners)
    edges = accumulate(
        (env_num // collectors + (index < env_num % collectors) for index in range(collectors)), initial=0
    )
    replays = not isinstance(data.source, Rollouts)
    queue_len = cfg.queue_len or 1 + replays
    return Plan(
        [slice(*pair) for pair in pairwise(edges)],
        data.collection.steps // collectors,
        total // collectors if key == "n_episode" else None,
        queue_len,
        None if replays else queue_len + 1,
        max(1, usable_cores() // (collectors + cfg.learners)),
    )
