"""The shipped trading configs on series whose right trading is known. It can be stopped and continued.

Each run gets 7,000 days. Its strategies then trade 60,000 fresh days, and are scored by those days' expected returns,
less their fees.
"""

import argparse
import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.known_series import KINDS, Series, best_possible, series, yearly
from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from ding_lite import load_policy, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from dizoo.trading.linear import Linear
from dizoo.trading.loading import load_market
from dizoo.trading.market import Market
from dizoo.trading.settings import REFIT, TradingConfig

CONFIGS = dict(trader=ROOT / "dizoo/trading/config.py", dqn=ROOT / "dizoo/trading/dqn_config.py")
FRESH_SEED, FRESH_DAYS = 1_000_000, 60_000


@cache
def fresh(kind: str) -> tuple[Series, Market]:
    days = series(KINDS[kind], FRESH_SEED, FRESH_DAYS)
    return days, load_market(TradingConfig(data=days.prices, extra_columns=days.columns))


def positions_of(predict: Callable[[np.ndarray], np.ndarray], features: np.ndarray) -> np.ndarray:
    """The positions of a policy that starts flat. It is asked once for each position that it might hold."""
    answers = {held: predict(np.column_stack([features, np.full(len(features), held)])) - 1 for held in (-1, 0, 1)}
    positions = [0]
    for day in range(len(features)):
        positions.append(answers[positions[-1]][day].item())
    return np.array(positions[1:])


def run(config: str, kind: str, draw: int, run_dir: Path) -> Result:
    """Each strategy's yearly return and turnover. `signal` is the refit, or the agent where there is none."""
    fee = KINDS[kind].fee
    days = series(KINDS[kind], 1000 * (1 + list(KINDS).index(kind)) + draw)
    env = dict(data=days.prices, extra_columns=days.columns, fee=fee)
    cfg = merged(load_config(CONFIGS[config]), dict(exp_name=run_dir, log_level="warning", env=env))
    agent = serial_pipeline(cfg, draw, resume=run_dir.exists())
    verdict = json.loads((run_dir / "verdict.json").read_text())

    later, market = fresh(kind)
    period = market.first, len(market.time) - 1
    policies = dict(
        learner=agent.learner, agent=agent, signal=load_policy(run_dir / REFIT) if verdict["refit"] else agent
    )
    positions = {
        name: positions_of(policy.predict, market.features[slice(*period)]) for name, policy in policies.items()
    }
    positions["linear"] = Linear(**verdict["linear"]).positions(market, period, TradingConfig(fee=fee))[:, 0]
    scores = {name: yearly(held, later.mean[slice(*period)], fee) for name, held in positions.items()}
    return scores | dict(chosen=verdict["chosen"], edge=verdict["edge"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "known_answers")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--configs", nargs="+", choices=list(CONFIGS), default=list(CONFIGS))
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS))
    args = parser.parse_args()
    for config in args.configs:
        for kind in args.kinds:
            jobs = {f"{config} {kind} {draw}": partial(run, config, kind, draw) for draw in range(args.draws)}
            measure_missing(args.folder, jobs)
            results = measured(args.folder, jobs)
            cells = [f"best {best_possible(fresh(kind)[0].mean, KINDS[kind].fee):.1%}"]
            for name in "agent", "learner", "signal", "linear":
                gain, turnover = np.mean([result[name] for result in results], 0)
                cells.append(f"{name} {gain:.2%} (turnover {turnover:.1f})")
            chosen = sum(result["chosen"] == "learner" for result in results)
            print(
                f"{config}, {kind}: {', '.join(cells)}; the learner is chosen in {chosen} of {len(results)}", flush=True
            )


if __name__ == "__main__":
    main()
