"""Writes planted.csv: 20 years of a random walk, with a column, `hint`, that foretells 10% of each day's variance."""

import numpy as np
import pandas as pd

DAYS = 5200
noise, shocks = np.random.default_rng(0).standard_normal((2, DAYS))
hint = pd.Series(shocks).ewm(alpha=0.2, adjust=False).mean()  # it lasts about a week, and has a deviation of 1/3
returns = 0.01 * (noise + hint.shift(fill_value=0))
prices = {"date": pd.bdate_range("2006-01-02", periods=DAYS), "close": 100 * np.exp(returns.cumsum()), "hint": hint}
pd.DataFrame(prices).to_csv("planted.csv", index=False)
