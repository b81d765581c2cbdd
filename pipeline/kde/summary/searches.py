"""Searches that look at a group's rows several times, at resolutions of their own choosing.

A search is a generator: it yields what it wants to see and is sent the cells. All groups' searches
advance together, so they share their scans.
"""

from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.summary.reductions.binning import EVEN, Cells, CountCells
from pipeline.kde.summary.reductions.subsample import TakeRows

Answer = TypeVar("Answer")

_VALUES_AT_A_TIME = 1 << 23  # Of rows that are taken whole.


class Binned(NamedTuple):
    """All rows, in cells this wide. None is sent back if they occupy too many."""

    width: Floats
    digits: int = EVEN


class Whole(NamedTuple):
    """About so many rows as they are, or all if there are no more."""

    rows: int


Search = Generator[Binned | Whole, Cells | None, Answer]


class SearchRounds(NamedTuple):
    scanner: Scanner
    label: str
    origin: Floats  # Per group and column.
    rows: Ints  # Per group.
    weights_are_counts: bool

    def answer(self, searches: Mapping[int, Search[Answer]]) -> dict[int, Answer]:
        answers: dict[int, Answer] = {}
        seen: Iterator[tuple[int, Cells | None]] = ((group, None) for group in searches)
        while len(answers) < len(searches):
            wishes = {}
            for group, cells in seen:
                try:
                    wishes[group] = searches[group].send(cells)
                except StopIteration as finished:
                    answers[group] = finished.value
            seen = self._look(wishes)
        return answers

    def _look(self, wishes: Mapping[int, Binned | Whole]) -> Iterator[tuple[int, Cells | None]]:
        yield from self._bin([(g, wish) for g, wish in wishes.items() if isinstance(wish, Binned)])
        rates = np.zeros(len(self.rows))
        for group, wish in wishes.items():
            rates[group] = wish.rows / self.rows[group] if isinstance(wish, Whole) else 0.0
        values = np.minimum(rates, 1) * self.rows * (self.origin.shape[1] + 2)
        waves = values.cumsum() // _VALUES_AT_A_TIME
        for wave in np.unique(waves[rates > 0]):
            taking = TakeRows(self.origin, rates * (waves == wave), self.weights_are_counts)
            yield from taking.read(self.scanner.scan(self.label, taking)).items()

    def _bin(self, wishes: list[tuple[int, Binned]]) -> Iterator[tuple[int, Cells | None]]:
        """Groups that together occupy too many cells are taken in halves."""
        if not wishes:
            return
        width, digits = np.full(self.origin.shape, np.nan), np.full(len(self.rows), EVEN)
        for group, wish in wishes:
            width[group], digits[group] = wish
        counting = CountCells(self.origin, width, digits, self.weights_are_counts)
        if (found := counting.read(self.scanner.scan(self.label, counting))) is not None:
            yield from found.items()
        elif len(wishes) == 1:
            yield wishes[0][0], None
        else:
            yield from self._bin(wishes[: len(wishes) // 2])
            yield from self._bin(wishes[len(wishes) // 2 :])
