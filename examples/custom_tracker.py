"""Feed a tracker of your own from a callback: here, a CSV file. For MLflow and Weights & Biases, set `trackers`."""

import csv

from ding_lite import Callback, serial_pipeline
from ding_lite.worker import Run


class Tracker(Callback):
    def after_evaluation(self, run: Run, metrics: dict[str, float]) -> None:
        with open(run.run_dir / "tracker.csv", "a", newline="") as file:
            csv.writer(file).writerow([run.env_step, metrics["eval/return_mean"]])
        if metrics["eval/return_mean"] >= 200:
            run.stop()


config = dict(exp_name="runs/tracked", env=dict(env_id="CartPole-v1"), policy=dict(type="ppo"))
serial_pipeline(config, callbacks=[Tracker()])
