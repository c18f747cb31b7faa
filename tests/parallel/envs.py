"""Envs that misbehave in one role. Marker files in `folder` tell which processes there are, and what has happened."""

import os
import random
import time
from pathlib import Path

from tests.toy_envs import Guess


class Marked(Guess):
    """The first env of any process to reach step `at`, or every such env if `always`, meets `fate`."""

    def __init__(self, folder, fate=None, at=300, always=False):
        super().__init__()
        self.folder, self.fate, self.at, self.always, self.steps = Path(folder), fate, at, always, 0
        (self.folder / f"pid{os.getpid()}").touch()
        self.slow_steps = 10  # two episodes
        if fate == "no start" and len(list(self.folder.glob("pid*"))) > 1:
            raise OSError("no licence for a second process")

    def step(self, action):
        self.steps += 1
        if self.steps == 7:
            (self.folder / f"drew {os.getpid()} {random.random()}").touch()
        if self.fate == "slow evaluation":
            if self.slow_steps and (self.folder / "stopped").exists():
                self.slow_steps -= 1
                time.sleep(0.5)
            return super().step(action)
        if self.steps == self.at and self.fate:
            try:
                (self.folder / "happened").touch(exist_ok=self.always)
            except FileExistsError:
                return super().step(action)
            if self.fate == "raise":
                raise ValueError("the market is closed")
            os.kill(os.getpid(), 9) if self.fate == "die" else time.sleep(600)
        return super().step(action)


def pids(folder="."):
    return {int(path.name[3:]) for path in Path(folder).glob("pid*")} - {os.getpid()}
