"""The cores and the memory that this process may use, under any limits that Docker, SLURM or `ulimit` set."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ding_lite.utils.errors import ConfigError, DingLiteError, byte_size

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_ALWAYS_FITS = 1 << 24  # bytes, for which the limits are not worth reading


def allowed_cpus() -> list[int]:
    """The numbers of the CPUs in this process's affinity mask, or of all CPUs on a system that has no such mask."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The number of CPUs that this process may run on, or its tightest cgroup's quota in whole cores if less."""
    cores = len(allowed_cpus())
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit is spelt "max", or -1
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    cores = min(cores, max(1, quota // period))
    return cores


def available_memory() -> int:
    """Bytes that can still be claimed. Cached files count as free, since the system gives them up."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        for limit, usage in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            with suppress(OSError, ValueError):
                free.append(int((folder / limit).read_text()) - _held(folder, usage))
    if hasattr(psutil, "RLIMIT_AS"):  # `ulimit -v`
        process = psutil.Process()
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit >= 0:
            free.append(soft_limit - process.memory_info().vms)
    return max(0, min(free))


def require_memory(size: int, what: str, advice: str) -> None:
    """Raise a `ConfigError` with `advice` if `what` needs `size` bytes and less memory than that is available.

    Otherwise the system would kill the process.
    """
    if size <= _ALWAYS_FITS:
        return
    available = available_memory()
    if size > available:
        raise ConfigError(
            f"{what} needs {byte_size(size)}, but {byte_size(available)} of memory is available. {advice}"
        )


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turn a failed allocation in the block into a `ConfigError` that names the options to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, torch raises a bare RuntimeError, which only its text tells from any other.
        is_out_of_memory = isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
        if isinstance(error, DingLiteError) or not is_out_of_memory:
            raise
        raise ConfigError(
            f"The memory ran out ({str(error) or 'MemoryError'}). Lower policy.learn.batch_size, "
            "policy.collect.n_sample, the sizes under policy.model, or the number of envs."
        ) from error


def _held(folder: Path, usage: str) -> int:
    """The bytes that a cgroup uses according to its file `usage`, not counting cached files."""
    try:
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        prefix = "total_" if "total_active_file" in counts else ""  # version 1 counts a group's children apart
        cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
        return max(0, int((folder / usage).read_text()) - cached)
    except (OSError, ValueError):
        return 0


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in version 1 or 2. Any of them may hold the limit."""
    with suppress(OSError):
        for line in _PROCESS_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT  # version 2 names no controllers
                group = Path(path.lstrip("/"))
                yield from (root / level for level in (group, *group.parents))
