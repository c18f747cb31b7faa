"""Running means of metrics, from one logged line to the next."""

from collections.abc import Mapping

Sums = dict[str, tuple[float, int]]
"""Each metric's total and count, by name."""


class Means:
    """Accumulates metrics by name. Taking the sums or the means empties it."""

    def __init__(self) -> None:
        self._sums: Sums = {}

    def add(self, name: str, total: float, count: int = 1) -> None:
        if count:
            total_before, count_before = self._sums.get(name, (0.0, 0))
            self._sums[name] = total_before + total, count_before + count

    def add_sums(self, sums: Mapping[str, tuple[float, int]]) -> None:
        for name, (total, count) in sums.items():
            self.add(name, total, count)

    def take_sums(self) -> Sums:
        """Each metric's total and count, for another process's `add_sums`."""
        sums = self._sums
        self._sums = {}
        return sums

    def take(self) -> dict[str, float]:
        return means_of(self.take_sums())


def means_of(sums: Mapping[str, tuple[float, int]]) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sums.items()}
