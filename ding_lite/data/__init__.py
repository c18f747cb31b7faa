"""Rollouts and replay buffers, as batches of arrays; recorded datasets; and the reader of users' tables."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from ding_lite.data.table_files import DataStart as DataStart
    from ding_lite.data.table_files import RawTable as RawTable
    from ding_lite.data.table_files import TableKind as TableKind
    from ding_lite.data.table_files import read_table as read_table
    from ding_lite.data.table_numbers import is_missing as is_missing
    from ding_lite.data.table_numbers import looks_numeric as looks_numeric
    from ding_lite.data.table_numbers import number_digits as number_digits
    from ding_lite.data.table_numbers import parse_numbers as parse_numbers
    from ding_lite.data.table_numbers import proven_decimal_mark as proven_decimal_mark

# Lazy, since these modules load pandas, which training without a table never needs.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "table_files": ["DataStart", "RawTable", "TableKind", "read_table"],
        "table_numbers": ["is_missing", "looks_numeric", "number_digits", "parse_numbers", "proven_decimal_mark"],
    },
)
