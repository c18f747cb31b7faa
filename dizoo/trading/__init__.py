"""Trading on real prices. See docs/trading.md.

`ecb_euro_rates.csv` holds the European Central Bank's daily euro reference rates. Source: ECB statistics.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dizoo.trading.env import TradingEnv
    from dizoo.trading.prices import load_prices

__all__ = ["TradingEnv", "load_prices"]
_HOMES = {"TradingEnv": "env", "load_prices": "prices"}


def __getattr__(name: str) -> Any:
    """Env workers import this package, and should not load pandas for it."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
