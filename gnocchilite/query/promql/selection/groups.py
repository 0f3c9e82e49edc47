"""A selector's series that share a policy and a method, and reading their archives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnocchilite.archive import Archive, Selection
from gnocchilite.model.matchers import Matcher
from gnocchilite.model.policies import ArchivePolicy
from gnocchilite.model.time import MILLISECOND_NS
from gnocchilite.query.limits import QueryBudget
from gnocchilite.query.promql.values import Grid, Samples
from gnocchilite.series.points import Ints, Mask, Selector
from gnocchilite.series.sets import SeriesSet

# In place of a function: for an instant selector, and for a query whose result is the samples themselves.
INSTANT, RAW = "", "samples"


class SampleRequest(NamedTuple):
    """A selector looks at the samples in (t - window_ms, t] for each time t of the grid."""

    matchers: tuple[Matcher, ...]
    grid: Grid
    window_ms: int  # for an instant selector, only the least look-back
    function: str

    @property
    def is_range(self) -> bool:
        return self.function != INSTANT

    @property
    def opening_ms(self) -> int:
        """Of the first window."""
        return self.grid.start_ms - self.window_ms

    @property
    def span_ms(self) -> int:
        return self.grid.end_ms - self.opening_ms


class SamplePart(NamedTuple):
    """The samples of some series. Where two parts have the same series and step, the later counts."""

    rows: Ints  # among the selector's series
    samples: Samples  # with staleness markers; may reach beyond the windows
    window_ms: int  # the one that suits its archive
    until_ms: Ints | None = None  # for each series: it counts only at steps before this


class Reads:
    """All of a query's reads, which share `max_points`."""

    def __init__(self, archive: Archive, budget: QueryBudget) -> None:
        self.archive, self._budget = archive, budget
        self._buckets = self.values = 0  # read so far

    @property
    def room(self) -> int:
        return self._budget.options.max_points - self._buckets

    def read(self, selections: Sequence[Selection]) -> list[SeriesSet]:
        """Methods of the same buckets. A bucket counts as one point, however many are read."""
        self._budget.check_time()
        found = self.archive.read_series(selections, self._budget.options.max_points * len(selections))
        self._budget.count_samples(max(map(len, found)))
        self._buckets += max(map(len, found))
        self.values += sum(map(len, found))
        self._budget.allow_cells(self._buckets)
        return found


class Group(NamedTuple):
    reads: Reads
    request: SampleRequest
    policy: ArchivePolicy
    method: str
    keys: Ints  # sorted
    rows: Ints  # ascending: the keys' places in the whole group

    def only(self, chosen: Selector) -> Group:
        return Group(*self[:4], self.keys[chosen], self.rows[chosen])

    def selection(self, step_ns: int, method: str, window_ms: int) -> Selection:
        """The buckets that overlap a window of any step."""
        grid = self.request.grid
        return self._between(step_ns, method, grid.start_ms - window_ms + 1, grid.end_ms + 1)

    def samples_between(self, start_ms: int, stop_ms: int) -> Selection:
        return self._between(MILLISECOND_NS, "last", start_ms, stop_ms)

    def _between(self, step_ns: int, method: str, start_ms: int, stop_ms: int) -> Selection:
        if self.policy.is_raw(step_ns):
            return Selection.raw(self.policy, self.keys, start_ms * MILLISECOND_NS, stop_ms * MILLISECOND_NS)
        return Selection(
            self.policy, step_ns, method, self.keys, start_ms * MILLISECOND_NS, stop_ms * MILLISECOND_NS
        )

    def read(self, step_ns: int, methods: Sequence[str], window_ms: int) -> list[SeriesSet]:
        return self.reads.read([self.selection(step_ns, method, window_ms) for method in methods])

    def outlasts(self, step_ns: int, other_ns: int) -> bool:
        """Whether the first granularity is kept for longer."""
        kept_ns, other_kept_ns = (self.policy.retention_ns(each) or np.inf for each in (step_ns, other_ns))
        return kept_ns > other_kept_ns

    def retained_from_ms(self, step_ns: int) -> Ints:
        """Where each series' retention begins; 0 if all that the request needs is surely retained."""
        selection = self.selection(step_ns, self.method, self.request.window_ms)
        return self.reads.archive.retained_from(selection) // MILLISECOND_NS

    def earliest_ms(self, step_ns: int) -> Ints:
        """Of the buckets that a window could use, which a coarse archive widens to two buckets."""
        window_ms = max(self.request.window_ms, 2 * step_ns // MILLISECOND_NS)
        return Samples.of(*self.read(step_ns, [self.method], window_ms)).first_times_ms()

    def has_data_before(self, step_ns: int, since_ms: int) -> Mask:
        """Between that time and the first window."""
        [series] = self.reads.read(
            [self._between(step_ns, self.method, since_ms, self.request.opening_ms + 1)]
        )
        return series.counts > 0
