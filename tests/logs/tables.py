"""Small logs whose right answers are known."""

import numpy as np
import pandas as pd

from ding_lite.logs.reading import read_logs
from ding_lite.logs.settings import SpacesConfig
from ding_lite.policy.data_plan import Dataset


def offers(rows=1500, seed=0):
    """A call pays 2 from the old and an email 2 from the young, and 1 otherwise. `keen` adds 3, and gets the calls."""
    rng = np.random.default_rng(seed)
    age, keen = rng.uniform(20, 80, rows).round(1), rng.random(rows) < 0.5
    is_called = rng.random(rows) < np.where(keen, 0.8, 0.2)
    reward = 1 + (is_called == (age > 50)) + 3 * keen + rng.normal(0, 0.3, rows)
    p = np.where(is_called == keen, 0.8, 0.2)
    mood, action = np.where(keen, "keen", "cool"), np.where(is_called, "call", "email")
    return pd.DataFrame(dict(age=age, mood=mood, action=action, reward=reward.round(3), p=p))


def by_age(row):
    return "call" if row["age"] > 50 else "email"


def savings(episodes=900, steps=4, seed=0):
    """Saving costs 1 now, and pays 1 in each later step. The logs save half of the time."""
    rng = np.random.default_rng(seed)
    saves = rng.random((episodes, steps)) < 0.5
    saved = saves.cumsum(1) - saves
    columns = dict(saved=saved, action=np.where(saves, "save", "spend"), p=np.full(saves.shape, 0.5))
    columns["reward"] = saved - saves + rng.normal(0, 0.2, saves.shape)
    columns["episode"], columns["step"] = np.indices(saves.shape)
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


def logs_config(data, algorithm="iql", updates=20, obs=("age", "mood"), **columns):
    collect = dict(data_path=data, columns=dict(obs=list(obs), **columns))
    return dict(
        exp_name="run", log_level="warning", max_train_iter=updates, policy=dict(type=algorithm, collect=collect)
    )


def read(data, spaces=None, **columns):
    return read_logs(Dataset(data, columns), SpacesConfig(**spaces or {}))
