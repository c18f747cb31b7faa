import numpy as np
import pandas as pd


def frame(close, **columns):
    return pd.DataFrame({"date": pd.bdate_range("2000-01-03", periods=len(close)), "close": close, **columns})


def walk(bars=500, seed=0):
    return 100 * np.exp(np.random.default_rng(seed).normal(0, 0.01, bars).cumsum())
