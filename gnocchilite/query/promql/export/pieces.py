"""Cut any number of series, of any length, into pieces that fit in memory."""

from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from gnocchilite import memory
from gnocchilite._core import LabelSets
from gnocchilite.model.errors import Invalid, TooLarge
from gnocchilite.model.time import MILLISECOND_NS
from gnocchilite.query.limits import ExecutionFailed, QueryBudget
from gnocchilite.query.promql.selection.planner import Part
from gnocchilite.query.promql.selection.rows import points_in
from gnocchilite.query.promql.selection.stores import Period

MAX_POINTS = 2**19  # in a piece, which aims at half of them
_WRITTEN_POINT_BYTES = 100  # with its text, which is copied on the way
_FIRST_SERIES, _MOST_SERIES = 16, 2**14


class Piece(NamedTuple):
    """Whole series, or else one stretch of time of a long one."""

    labels: LabelSets
    parts: list[Part]
    long_series: int | None  # its number, which all of its pieces share


# Raises `Invalid` or `TooLarge` instead of giving more than `MAX_POINTS`.
Read = Callable[[slice, Period], tuple[LabelSets, list[Part]]]


class Cutter:
    """It learns the sizes from what it reads, since nothing tells them beforehand."""

    def __init__(self, read: Read, period: Period, budget: QueryBudget) -> None:
        self._read, self._period, self._budget = read, period, budget
        self._stops_ns = [period.stop_ns]  # of the stretches that suited the last series

    def pieces(self, count: int) -> Iterator[Piece]:
        """In the order of the series, then of time. Each is charged to the budget until the next is taken."""
        start, size = 0, _FIRST_SERIES
        while start < count:
            if len(self._stops_ns) > 1:
                yield from self._stretches(start)
                start += 1
                continue
            size = min(size, count - start)
            points = yield from self._piece(slice(start, start + size), self._period, None)
            if points is not None:
                start += size
                size = max(min(size * MAX_POINTS // max(2 * points, 1), 4 * size, _MOST_SERIES), 1)
            elif size > 1:
                size = max(size // 4, 1)
            else:
                self._stops_ns.insert(0, _middle_ns(self._period))

    def _stretches(self, series: int) -> Iterator[Piece]:
        waiting_ns, self._stops_ns = self._stops_ns[::-1], []
        start_ns, gathered = self._period.start_ns, 0
        while waiting_ns:
            period = Period(start_ns, waiting_ns[-1])
            points = yield from self._piece(slice(series, series + 1), period, series)
            if points is None:
                waiting_ns.append(_middle_ns(period))
                continue
            # The next series is probably alike, so it starts from these stretches, with small ones joined.
            if self._stops_ns and gathered + points <= MAX_POINTS * 3 // 4:
                self._stops_ns.pop()
            else:
                gathered = 0
            start_ns, gathered = waiting_ns.pop(), gathered + points
            self._stops_ns.append(start_ns)

    def _piece(self, series: slice, period: Period, number: int | None) -> Generator[Piece, None, int | None]:
        """Returns the number of points, or None if less must be asked for."""
        self._budget.check_time()
        with memory.scope():
            try:
                labels, parts = self._read(series, period)
                points = sum(points_in(samples) for _, samples in parts)
                self._budget.reserve(_WRITTEN_POINT_BYTES * points + 4 * labels.size_bytes)
            except (Invalid, TooLarge) as error:
                is_least = series.stop - series.start == 1 and _middle_ns(period) <= period.start_ns
                if is_least or isinstance(error, ExecutionFailed):
                    raise
                return None
            if points:
                self._budget.count_samples(sum(len(samples.values) for _, samples in parts))
                yield Piece(labels, parts, number)
        return points


def _middle_ns(period: Period) -> int:
    """No millisecond is cut in two, as remote read has one sample for each."""
    return sum(period) // 2 // MILLISECOND_NS * MILLISECOND_NS
