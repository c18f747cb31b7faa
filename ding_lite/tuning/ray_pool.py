"""A study's runs as Ray tasks (extra `ray`)."""

from collections.abc import Mapping
from types import ModuleType

from ding_lite.parallel.settings import Resources
from ding_lite.tuning.records import TrialOutcome
from ding_lite.tuning.trial import run_trial
from ding_lite.utils.errors import ConfigError


class RayTrialPool:
    """A `TrialPool` in which each run reserves `request` on the cluster. `ray` is the module, already connected."""

    shares_this_disk = False
    has_a_ready_worker = False  # Ray may start a new process for any task

    def __init__(self, ray: ModuleType, request: Resources, may_use_gpu: bool) -> None:
        gpus = float(may_use_gpu) if request.gpus is None else request.gpus
        needs = {"CPU": request.cpus, "GPU": gpus} | request.resources
        self.capacity = sum(_runs_that_fit(node["Resources"], needs) for node in ray.nodes() if node["Alive"])
        if not self.capacity:
            raise ConfigError("No node of the Ray cluster has what a trial needs, which is parallel.learner.")
        self._ray = ray
        self._remote_trial = ray.remote(run_trial).options(
            num_cpus=request.cpus, num_gpus=gpus, resources=request.resources, max_retries=1
        )
        self._tasks: dict[str, object] = {}  # by the run's name, Ray's reference to the task's result

    def submit(self, name: str, packed_job: bytes) -> None:
        self._tasks[name] = self._remote_trial.remote(packed_job)

    def next_outcome(self, timeout: float) -> tuple[str, TrialOutcome] | None:
        ready, _ = self._ray.wait(list(self._tasks.values()), timeout=timeout)
        if not ready:
            return None
        name = next(name for name, task in self._tasks.items() if task in ready)
        try:
            return name, self._ray.get(self._tasks.pop(name))
        except self._ray.exceptions.RayError as error:
            return name, TrialOutcome("failed", error=f"Its task was lost ({type(error).__name__}).")

    def stop(self, name: str) -> None:
        self._ray.cancel(self._tasks.pop(name), force=True)

    def close(self) -> None:
        for name in list(self._tasks):
            self.stop(name)


def _runs_that_fit(node: Mapping[str, float], needs: Mapping[str, float]) -> int:
    """How many runs a node's resources hold at once. A run that needs nothing gets one place on each node."""
    shares = [node.get(resource, 0) / amount for resource, amount in needs.items() if amount]
    return int(min(shares, default=1))
