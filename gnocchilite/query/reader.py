"""Read any set of series with one call of the archive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from gnocchilite.archive import Archive, Selection
from gnocchilite.config.query import QueryOptions
from gnocchilite.model.metrics import Metric
from gnocchilite.query.limits import QueryBudget
from gnocchilite.series.points import MAX_TIME_NS, Floats, Ints
from gnocchilite.series.runs import run_rows
from gnocchilite.series.sets import POINT_BYTES, SeriesSet

Column = TypeVar("Column", Ints, Floats)

_LONG_RUN = 200  # from this many points a series, copying slices beats indexing by row


class MetricMethod(NamedTuple):
    metric: Metric
    method: str


@dataclass(frozen=True, slots=True)
class Period:
    """Buckets from the one that holds `start_ns`, up to those that start before `stop_ns`. None is open."""

    start_ns: int | None = None
    stop_ns: int | None = None

    @property
    def bounds_ns(self) -> tuple[int, int]:
        """Both ends, within the times that can be stored."""
        stop_ns = MAX_TIME_NS if self.stop_ns is None else self.stop_ns
        return min(max(self.start_ns or 0, 0), MAX_TIME_NS), min(max(stop_ns, 0), MAX_TIME_NS)


class Runs(NamedTuple):
    """The points of several series, one after the other, each in time order. Do not write to them."""

    times_ns: Ints
    values: Floats
    lengths: Ints


class Reader:
    """One query's access to the archive. The first `runs` reads all that is wanted by then, at once."""

    def __init__(self, archive: Archive, options: QueryOptions) -> None:
        self.budget = QueryBudget(options)
        self._archive = archive
        self._selections: list[Selection] = []
        self._parts: list[list[_Part]] = []

    def refresh(self, metrics: Iterable[Metric]) -> None:
        self._archive.refresh(np.unique(np.array([metric.key for metric in metrics], np.int64)))

    def want(self, series: Sequence[MetricMethod], granularity_ns: int, period: Period) -> int:
        """A ticket for `runs`. A series may be listed twice."""
        self.budget.allow_series(len(series))
        keys = np.array([each.metric.key for each in series], np.int64)
        alike = defaultdict(list)
        for row, (metric, method) in enumerate(series):
            alike[metric.policy.id, method].append(row)
        parts = []
        for (_, method), rows in alike.items():
            parts.append(_Part(len(self._selections), rows, keys[rows]))
            policy = series[rows[0]].metric.policy
            self._selections.append(Selection(policy, granularity_ns, method, keys[rows], *period.bounds_ns))
        self._parts.append(parts)
        return len(self._parts) - 1

    def runs(self, ticket: int) -> Runs:
        parts = self._parts[ticket]
        found = [self._found[part.selection] for part in parts]
        if len(parts) == 1 and np.array_equal(found[0].keys, parts[0].keys):
            return Runs(found[0].times_ns, found[0].values, found[0].counts)
        count = sum(len(part.rows) for part in parts)
        starts, lengths, offset = np.empty(count, np.int64), np.empty(count, np.int64), 0
        for part, series in zip(parts, found, strict=True):
            positions = series.keys.searchsorted(part.keys)
            starts[part.rows], lengths[part.rows] = (
                series.starts[positions] + offset,
                series.counts[positions],
            )
            offset += len(series)
        points = int(lengths.sum())
        self.budget.allow_cells(points)
        self.budget.reserve(POINT_BYTES * points)
        times_ns = _gathered([series.times_ns for series in found], starts, lengths)
        return Runs(times_ns, _gathered([series.values for series in found], starts, lengths), lengths)

    @cached_property
    def _found(self) -> list[SeriesSet]:
        found = self._archive.read_series(self._selections, self.budget.options.max_points)
        self.budget.count_samples(sum(map(len, found)))
        return found


class _Part(NamedTuple):
    """The series of a ticket that share a policy and a method."""

    selection: int
    rows: list[int]
    keys: Ints


def _gathered(pieces: Sequence[Column], starts: Ints, lengths: Ints) -> Column:
    """Some runs of the column that the pieces make up."""
    column = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    if lengths.mean() < _LONG_RUN:
        return column[run_rows(starts, lengths)]
    spans = map(slice, starts.tolist(), (starts + lengths).tolist())
    return np.concatenate([column[span] for span in spans])
