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


def hinted(bars=800, size=1.0, seed=0, shape=lambda hint: hint):
    """A walk with a slow column, `hint`. An order made on it earns `size` deviations of the noise for each of its."""
    noise, shocks = np.random.default_rng(seed).standard_normal((2, bars))
    hint = pd.Series(shocks).ewm(alpha=0.2, adjust=False).mean() * 3
    return frame(100 * np.exp(0.01 * (noise + size * shape(hint).shift(2, fill_value=0)).cumsum()), hint=hint)


def universe(count=4, bars=500):
    """S1 lists late, S2 halts in the test period, and S3 delists in it. Opens differ from closes."""
    frames = [frame(close := walk(bars, seed), open=close * 1.001, symbol=f"S{seed}") for seed in range(count)]
    frames[1], frames[3] = frames[1][int(0.3 * bars) :], frames[3][: int(0.9 * bars)]
    frames[2] = frames[2].drop(range(int(0.84 * bars), int(0.87 * bars)))
    return pd.concat(frames, ignore_index=True)


def train(data, steps=BRIEFLY, policy="dqn", kind="trading", more=None, **env):
    """A short run whose agent is its learner, with no refit, unless `env` says otherwise."""
    keys = dict(type=kind, data=data, evaluator_env_num=1, n_evaluator_episode=1, holding_competes=False, refit=False)
    keys |= env
    return serial_pipeline(config(None, policy, steps, log_level="info", env_keys=keys, **more or {}))


def load(path):
    return json.loads(Path(path).read_text())
