"""Run searches that look at a group's rows several times, at resolutions that they choose.

A search is a generator: it yields a request and is sent the cells. All groups' searches advance
together, so they share their scans.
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
    """This requests all rows, in cells this wide. The reply is None if they occupy too many."""

    width: Floats
    digits: int = EVEN


class Unbinned(NamedTuple):
    """This requests about so many unbinned rows, or all if there are no more."""

    rows: int


Search = Generator[Binned | Unbinned, Cells | None, Answer]


class SearchRounds(NamedTuple):
    """Each round answers one request of every unfinished search."""

    scanner: Scanner
    label: str
    origin: Floats  # Per group and column.
    rows: Ints  # Per group.
    weights_are_counts: bool

    def answer(self, searches: Mapping[int, Search[Answer]]) -> dict[int, Answer]:
        answers: dict[int, Answer] = {}
        replies: Iterator[tuple[int, Cells | None]] = ((group, None) for group in searches)
        while len(answers) < len(searches):
            requests = {}
            for group, cells in replies:
                try:
                    requests[group] = searches[group].send(cells)
                except StopIteration as finished:
                    answers[group] = finished.value
            replies = self._reply(requests)
        return answers

    def _reply(
        self, requests: Mapping[int, Binned | Unbinned]
    ) -> Iterator[tuple[int, Cells | None]]:
        yield from self._bin([(g, r) for g, r in requests.items() if isinstance(r, Binned)])
        rates = np.zeros(len(self.rows))
        for group, request in requests.items():
            rates[group] = request.rows / self.rows[group] if isinstance(request, Unbinned) else 0.0
        values = np.minimum(rates, 1) * self.rows * (self.origin.shape[1] + 2)
        scans = values.cumsum() // _VALUES_AT_A_TIME
        for scan in np.unique(scans[rates > 0]):
            taking = TakeRows(self.origin, rates * (scans == scan), self.weights_are_counts)
            yield from taking.read(self.scanner.scan(self.label, taking)).items()

    def _bin(self, requests: list[tuple[int, Binned]]) -> Iterator[tuple[int, Cells | None]]:
        """Yield each group's cells. Groups that together occupy too many are taken in halves."""
        if not requests:
            return
        width, digits = np.full(self.origin.shape, np.nan), np.full(len(self.rows), EVEN)
        for group, request in requests:
            width[group], digits[group] = request
        counting = CountCells(self.origin, width, digits, self.weights_are_counts)
        if (cells := counting.read(self.scanner.scan(self.label, counting))) is not None:
            yield from cells.items()
        elif len(requests) == 1:
            yield requests[0][0], None
        else:
            yield from self._bin(requests[: len(requests) // 2])
            yield from self._bin(requests[len(requests) // 2 :])
