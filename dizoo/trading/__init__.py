"""Trading on real prices. See docs/trading.md.

`ecb_euro_rates.csv` holds the European Central Bank's daily euro reference rates. Source: ECB statistics.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from dizoo.trading.env import TradingEnv as TradingEnv
    from dizoo.trading.prices import load_prices as load_prices

# Lazy, since env workers import this package, and should not load pandas for it.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"env": ["TradingEnv"], "prices": ["load_prices"]}
)
