"""The cores and the memory that this process may use, under any limits that Docker, SLURM or `ulimit` set."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ding_lite.utils.errors import ConfigError, DingLiteError, byte_size

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ALWAYS_FITS = 1 << 24  # bytes, for which the limits are not worth reading


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The CPUs that this process may run on, or its tightest cgroup's quota in whole cores if that is less."""
    cores = len(allowed_cpus())
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit is spelt "max", or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                cores = min(cores, max(1, quota // period)) if quota > 0 else cores
    return cores


def available_memory() -> int:
    """Bytes that can still be claimed. Cached files count as free, since the system gives them up."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        for limit, usage in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            with suppress(OSError, ValueError):
                free.append(int((folder / limit).read_text()) - _held(folder, usage))
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        free.append(most - psutil.Process().memory_info().vms)
    return max(0, min(free))


def require_memory(size: int, what: str, advice: str) -> None:
    """Refuse `what`, which needs `size` bytes, before the system kills the process for it."""
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        raise ConfigError(
            f"{what} needs {byte_size(size)}, but {byte_size(available)} of memory is available. {advice}"
        )


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """For sizes that are each within their limits, but too much together. On the CPU torch raises no MemoryError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, DingLiteError) or not (
            isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
        ):
            raise
        raise ConfigError(
            f"The memory ran out ({str(error) or 'MemoryError'}). Lower policy.learn.batch_size, "
            "policy.collect.n_sample, the sizes under policy.model, or the number of envs."
        ) from error


def _held(folder: Path, usage: str) -> int:
    try:
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        prefix = "total_" * ("total_active_file" in counts)  # version 1 counts a group's children apart
        cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
        return max(0, int((folder / usage).read_text()) - cached)
    except (OSError, ValueError):
        return 0


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and all those above it, any of which may hold the limit. Both versions are read."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, group = _CGROUP_ROOT / (controllers and controller), Path(path.lstrip("/"))
                yield from (root / level for level in (group, *group.parents))
