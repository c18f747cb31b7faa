"""Means of named numbers between two lines of metrics."""

from collections.abc import Mapping

Sums = dict[str, tuple[float, int]]


class Means:
    def __init__(self) -> None:
        self._sums: Sums = {}

    def add(self, name: str, total: float, count: int = 1) -> None:
        if count:
            before = self._sums.get(name, (0.0, 0))
            self._sums[name] = before[0] + total, before[1] + count

    def add_sums(self, sums: Mapping[str, tuple[float, int]]) -> None:
        for name, (total, count) in sums.items():
            self.add(name, total, count)

    def take_sums(self) -> Sums:
        """Each name's sum and count, which another process can add to its own. It then starts afresh."""
        sums, self._sums = self._sums, {}
        return sums

    def take(self) -> dict[str, float]:
        return means_of(self.take_sums())


def means_of(sums: Mapping[str, tuple[float, int]]) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sums.items()}
