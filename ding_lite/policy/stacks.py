"""Equal batches that were gathered together, so that one native call can learn from several."""

from typing import Any, NamedTuple


class Stack(NamedTuple):
    """Where a batch lies in `whole`, which holds `batches` batches of `rows` rows end to end."""

    whole: Any
    rows: int
    batches: int
    place: int

    @property
    def left(self) -> int:
        """The number of batches from this one on."""
        return self.batches - self.place

    def next_batches(self, count: int) -> Any:
        """This batch and those after it, `count` in all, as one batch."""
        rows = slice(self.place * self.rows, (self.place + count) * self.rows)
        return type(self.whole)(**_rows_of(vars(self.whole), rows))


class Stackable:
    """The base of the batches that may have a `stack`. That is a slot, so it is not among a dataclass's fields."""

    __slots__ = ("stack",)
    stack: Stack


def _rows_of(columns: dict[str, Any], rows: slice) -> dict[str, Any]:
    return {
        key: None if column is None else _rows_of(column, rows) if type(column) is dict else column[rows]
        for key, column in columns.items()
    }
