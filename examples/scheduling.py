"""Order the jobs of one machine: from the env, to a comparison on larger problems, to an ONNX file."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_lite import serial_pipeline

MOST_JOBS = 20


class Machine(gymnasium.Env):
    """Each waiting job is a row: its duration and its weight. The return is minus the weighted completion time."""

    max_sequence_length = MOST_JOBS
    action_picks_from = True  # action i runs the job in row i

    def __init__(self, jobs: int = 10) -> None:
        self.observation_space = spaces.Sequence(spaces.Box(0.1, 1.0, (2,)), stack=True)
        self.action_space = spaces.Discrete(MOST_JOBS)
        self._count = jobs

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._jobs = self.np_random.uniform(0.1, 1.0, (self._count, 2)).astype(np.float32)
        return self._jobs, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        cost = self._jobs[action, 0] * self._jobs[:, 1].sum()  # every waiting job waits for this one
        self._jobs = np.delete(self._jobs, action, 0)
        return self._jobs, -float(cost), len(self._jobs) == 0, False, {}


def weighted_shortest_first(jobs: np.ndarray) -> int:
    """The optimal rule (Smith 1956)."""
    return int((jobs[:, 0] / jobs[:, 1]).argmin())


def shortest_first(jobs: np.ndarray) -> int:
    return int(jobs[:, 0].argmin())


config = dict(
    exp_name="runs/scheduling",
    max_env_step=20_000,
    env=dict(type=Machine, jobs=10, n_evaluator_episode=50),
    evaluation=dict(
        env=dict(jobs=MOST_JOBS),  # twice as many as in training
        baselines={"optimal": weighted_shortest_first, "shortest first": shortest_first},
    ),
    policy=dict(type="ppo"),
)

if __name__ == "__main__":
    policy = serial_pipeline(config)
    assert policy.run_dir is not None
    model = policy.run_dir / "scheduler.onnx"
    print(policy.export(model))

    # The ONNX model takes the jobs padded to the limit, and which rows are real.
    jobs, _ = Machine(jobs=7).reset(seed=1)
    padded = np.pad(jobs, ((0, MOST_JOBS - len(jobs)), (0, 0)))
    inputs = {"obs/items": padded[None], "obs/present": (np.arange(MOST_JOBS) < len(jobs))[None]}
    import onnxruntime  # after ding_lite, which switches its telemetry off

    (action,) = onnxruntime.InferenceSession(model).run(None, inputs)
    print(f"ONNX starts job {action[0]}; the policy {policy.predict(jobs)}; the rule {weighted_shortest_first(jobs)}.")
