"""The table within a JSON document, in the shapes that pandas and the price APIs write."""

import json
import re
from typing import Any

import pandas as pd

from ding_lite.config import ConfigError
from dizoo.trading.prices.times import looks_like_time

STARTS_AS_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')


def frame_in(text: str) -> pd.DataFrame:
    is_one_to_a_line = re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text[:100_000])
    try:
        return _table([json.loads(x) for x in text.split("\n") if x.strip()] if is_one_to_a_line else json.loads(text))
    except json.JSONDecodeError as error:
        raise ConfigError(f"it is damaged JSON: {error}.") from None
    except (ValueError, TypeError, RecursionError):
        raise ConfigError("it is JSON with no single table of bars. Give a list of records, or save a CSV.") from None


def _table(node: Any) -> pd.DataFrame:
    """Rows, records, or columns by name. Beside single values and metadata, it is the one child that is a table."""
    if isinstance(node, list) and len(node) > 1:
        return pd.json_normalize(node) if isinstance(node[0], dict) else pd.DataFrame(node)
    if isinstance(node, dict) and {"columns", "data"} <= node.keys():
        return pd.DataFrame(node["data"], node.get("index"), node["columns"])
    children = [x for x in (node.values() if isinstance(node, dict) else node) if isinstance(x, list | dict)]
    nested = [x for x in children if any(isinstance(y, list | dict) for y in (x.values() if type(x) is dict else x))]
    if nested:
        (only,) = nested
        return _table(only)
    if (frame := pd.DataFrame(node)).empty:
        raise ValueError
    return frame.T if looks_like_time(str(frame.columns[0])) else frame
