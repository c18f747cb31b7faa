"""Writes offers.csv, a made-up log of which offer each customer got and what they then spent. See docs/logs.md.

An email works on the young and a call on the old. Staff do not know that, and call those who visit often.
"""

import numpy as np
import pandas as pd

rng, rows = np.random.default_rng(0), 10_000
age, visits = rng.integers(18, 80, rows), rng.poisson(4, rows)
is_called = rng.random(rows) < visits / (visits + 6)
offer = np.where(is_called, "call", rng.choice(["email", "nothing"], rows))
lift = (offer == "email") * np.where(age < 45, 0.15, -0.1) + is_called * np.where(age > 55, 0.2, -0.1)
buys = rng.random(rows) < 0.2 + 0.03 * visits + lift
table = dict(
    date=pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.integers(365, size=rows)), unit="D"),
    age=age,
    plan=rng.choice(["basic", "plus"], rows),
    visits=pd.Series(visits, dtype="Int64").mask(rng.random(rows) < 0.05),
    offer=offer,
    spent=(buys * rng.gamma(16, 5, rows)).round(2),
)
pd.DataFrame(table).to_csv("offers.csv", index=False)
print("Wrote offers.csv.")
