"""What the planner reads: one interface, which both kinds of series have."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gnocchilite.archive import Archive, Selection
from gnocchilite.model.policies import ArchivePolicy
from gnocchilite.query.promql.samples import Samples
from gnocchilite.series.points import MAX_TIME_NS, Ints
from gnocchilite.series.sets import SeriesSet

Keys: TypeAlias = NDArray[Any]  # a row for each series, which only its store understands

_LATEST_NS = MAX_TIME_NS - 2**59  # leaves room to round up to any granularity


def storable(time_ns: int) -> int:
    return min(max(time_ns, 0), _LATEST_NS)


class Period(NamedTuple):
    """It includes its start, but not its stop."""

    start_ns: int = 0
    stop_ns: int = _LATEST_NS

    @staticmethod
    def between(start_ns: int, stop_ns: int) -> "Period":
        return Period(storable(start_ns), storable(stop_ns))

    def widened(self, margin_ns: int) -> "Period":
        return Period.between(self.start_ns - margin_ns, self.stop_ns + margin_ns)

    def rounded(self, step_ns: int) -> "Period":
        """Outwards, to whole buckets."""
        return Period.between(self.start_ns // step_ns * step_ns, -(-self.stop_ns // step_ns) * step_ns)


class Store(Protocol):
    """A read of more than `max_points` raises `Invalid`."""

    def samples(self, keys: Keys, period: Period, max_points: int) -> Samples: ...

    def buckets(
        self, keys: Keys, step_ns: int, methods: Sequence[str], period: Period, max_points: int
    ) -> list[SeriesSet]:
        """For each method, the buckets that have it. The period is one of whole buckets."""

    def samples_from(self, keys: Keys, period: Period) -> Ints:
        """For each series, the time before which only buckets are left. It may be 0 if that is no later."""

    def buckets_from(self, keys: Keys, step_ns: int, period: Period) -> Ints:
        """As `samples_from`, the time before which the buckets of one granularity have expired."""

    def policies(self, keys: Keys) -> Iterator[tuple[ArchivePolicy, Ints]]:
        """Each policy, with the places of the keys that have it."""


class MetricStore(NamedTuple):
    """Gnocchi's metrics of one policy. Their keys are sorted."""

    archive: Archive
    policy: ArchivePolicy

    def samples(self, keys: Keys, period: Period, max_points: int) -> Samples:
        [found] = self.archive.read_series([Selection.raw(self.policy, keys, *period)], max_points)
        return Samples(found.counts, found.times_ns, found.values)

    def buckets(
        self, keys: Keys, step_ns: int, methods: Sequence[str], period: Period, max_points: int
    ) -> list[SeriesSet]:
        selections = [Selection(self.policy, step_ns, method, keys, *period) for method in methods]
        return self.archive.read_series(selections, max_points * len(methods))

    def samples_from(self, keys: Keys, period: Period) -> Ints:
        return self.archive.retained_from(Selection.raw(self.policy, keys, *period))

    def buckets_from(self, keys: Keys, step_ns: int, period: Period) -> Ints:
        return self.archive.retained_from(Selection(self.policy, step_ns, "", keys, *period))

    def policies(self, keys: Keys) -> Iterator[tuple[ArchivePolicy, Ints]]:
        yield self.policy, np.arange(len(keys))
