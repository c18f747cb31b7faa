import json
from pathlib import Path

import numpy as np
import pandas as pd

from ding_lite import serial_pipeline
from tests.running import config

BRIEFLY = 120
"""Env steps that are just enough for DQN's first gradient steps."""


def frame(close, **columns):
    return pd.DataFrame({"date": pd.bdate_range("2000-01-03", periods=len(close)), "close": close, **columns})


def walk(bars=500, seed=0):
    return 100 * np.exp(np.random.default_rng(seed).normal(0, 0.01, bars).cumsum())


def universe(count=4, bars=500):
    """S1 lists late, S2 halts in the test period, and S3 delists in it. Opens differ from closes."""
    frames = [frame(close := walk(bars, seed), open=close * 1.001, symbol=f"S{seed}") for seed in range(count)]
    frames[1], frames[3] = frames[1][int(0.3 * bars) :], frames[3][: int(0.9 * bars)]
    frames[2] = frames[2].drop(range(int(0.84 * bars), int(0.87 * bars)))
    return pd.concat(frames, ignore_index=True)


def train(data, steps=BRIEFLY, policy="dqn", kind="trading", more=None, **env):
    keys = dict(type=kind, data=data, evaluator_env_num=1, n_evaluator_episode=1, **env)
    return serial_pipeline(config(None, policy, steps, log_level="info", env_keys=keys, **more or {}))


def load(path):
    return json.loads(Path(path).read_text())
