"""Limits as Docker and SLURM lay them out, in made-up cgroup folders."""

from pathlib import Path

import pytest

from ding_lite import serial_pipeline
from ding_lite.envs import EnvError
from ding_lite.utils import CheckpointError, ConfigError, DingLiteError, TrainingError, resources
from tests.running import config


@pytest.fixture
def cgroups(monkeypatch):
    def lay_out(own, files):
        for name, text in files.items():
            Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
            Path("cgroup", name).write_text(f"{text}\n")
        Path("own").write_text(own)

    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", Path("own"))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(resources, "allowed_cpus", lambda: list(range(64)))
    return lay_out


@pytest.mark.parametrize(
    "own, files, cores",
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_cpu_quota_limits_the_usable_cores(cgroups, own, files, cores):
    cgroups(own, files)
    assert resources.usable_cores() == cores


@pytest.mark.parametrize(
    "own, folder, limit, usage, prefix",
    [
        ("0::/slurm/job/step", "slurm/job", "memory.max", "memory.current", ""),
        ("4:memory:/slurm/job/step", "memory/slurm/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_memory_limit_on_a_group_above_ours_refuses_a_buffer(cgroups, own, folder, limit, usage, prefix):
    stat = f"{prefix}active_file 10000000\n{prefix}inactive_file 40000000"
    cgroups(own, {f"{folder}/{limit}": 300_000_000, f"{folder}/{usage}": 150_000_000, f"{folder}/memory.stat": stat})
    assert resources.available_memory() == 200_000_000
    with pytest.raises(ConfigError, match="200 MB of memory is available"):
        serial_pipeline(config(policy_keys=dict(other=dict(replay_buffer=dict(replay_buffer_size=10**7)))))


def test_one_class_catches_all_our_errors():
    assert all(issubclass(own, DingLiteError) for own in (ConfigError, CheckpointError, TrainingError, EnvError))
