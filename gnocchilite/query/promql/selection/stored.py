"""The samples of a selector's series. Each step gets the finest archive that still has its window."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from gnocchilite.archive import Archive
from gnocchilite.model.policies import ArchivePolicy, Definition
from gnocchilite.model.time import MILLISECOND_NS, SECOND_NS
from gnocchilite.query.limits import QueryBudget
from gnocchilite.query.promql.index.time_range import TimeRange
from gnocchilite.query.promql.selection import coarse
from gnocchilite.query.promql.selection.archives import AUTOMATIC
from gnocchilite.query.promql.selection.finder import Alike, SeriesFinder
from gnocchilite.query.promql.selection.groups import RAW, Group, Reads, SamplePart, SampleRequest
from gnocchilite.query.promql.selection.lifetimes import Lifetimes
from gnocchilite.query.promql.values import Labels, Samples
from gnocchilite.series.points import Ints

_CHUNK_POINTS = 2**20  # series are read a few at a time, so that memory does not grow with their number
_USUAL_SCRAPE_NS = 15 * SECOND_NS
_TRIAL_SHARE = 16  # this part of `max_points` is read before judging whether all the series will fit


class StoredSeries:
    """Serves one query. Afterwards `warnings` says which of its answers are approximate."""

    def __init__(self, finder: SeriesFinder, archive: Archive, budget: QueryBudget) -> None:
        self._archive, self._reads = archive, Reads(archive, budget)
        self._finder = finder
        self.warnings: set[str] = set()

    def select(self, request: SampleRequest) -> tuple[list[Labels], Iterator[SamplePart]]:
        """The series, no two with the same labels, and their parts, each read when it is asked for."""
        finder, grid = self._finder, request.grid
        labels: list[Labels] = []
        parts = []
        for alike in finder.find(request.matchers, TimeRange(request.opening_ms + 1, grid.end_ms)):
            lifetimes = Lifetimes(finder.table, alike, with_history=finder.with_history)
            parts.append(self._fitted_parts(alike, lifetimes, request, len(labels)))
            labels += lifetimes.labels
        return labels, chain.from_iterable(parts)

    def _fitted_parts(
        self, alike: Alike, lifetimes: Lifetimes, request: SampleRequest, first_row: int
    ) -> Iterator[SamplePart]:
        keys = lifetimes.keys
        group = Group(
            self._reads, request, _with_samples(alike.policy), alike.method, keys, np.arange(len(keys))
        )
        # A summary may span two revisions.
        for part in self._parts(group, alike.granularity_ns, may_summarise=not lifetimes.has_revisions):
            if len(part.rows):
                fitted = lifetimes.fit(part, request)
                yield fitted._replace(rows=fitted.rows + first_row) if first_row else fitted

    def _parts(self, group: Group, asked_ns: int, *, may_summarise: bool) -> Iterator[SamplePart]:
        if asked_ns != AUTOMATIC:
            yield from self._as_stored(group, asked_ns, may_give_up=False)
            return
        if may_summarise and (step_ns := coarse.exact_granularity(group)):
            lacking = []
            for chunk in self._chunks(group, step_ns // coarse.COLUMNS):
                samples, usable = coarse.exact(chunk, step_ns)
                yield SamplePart(chunk.rows, samples, group.request.window_ms)
                lacking.append(~usable)
            group = group.only(np.concatenate(lacking))
        if len(group.keys):
            yield from self._finest_first(group)

    def _finest_first(self, group: Group) -> Iterator[SamplePart]:
        request, granularities_ns = group.request, group.policy.granularities_ns
        # Rather than refuse a graph for its size, draw it from an archive that has a bucket for each step.
        reach_ms = 0 if request.function == RAW else max(request.grid.step_ms, request.window_ms)
        serving = [each_ns for each_ns in granularities_ns[1:] if each_ns <= reach_ms * MILLISECOND_NS]
        begins_ms = yield from self._as_stored(group, granularities_ns[0], may_give_up=bool(serving))
        if begins_ms is None:
            granularities_ns = granularities_ns[len(serving) :]
            begins_ms = yield from self._approximated(group, serving[-1])
        for finer_ns, step_ns in pairwise(granularities_ns):
            yield from self._where_finer_lacks(group, finer_ns, step_ns, begins_ms)

    def _approximated(self, group: Group, step_ns: int) -> Generator[SamplePart, None, Ints]:
        """At every step. Returns each series' first time."""
        self._warn(step_ns, "the finer samples are more than [query] max_points")
        firsts_ms = []
        for chunk in self._chunks(group, step_ns // coarse.COLUMNS):
            samples, window_ms = coarse.approximate(chunk, step_ns)
            yield SamplePart(chunk.rows, samples, window_ms)
            firsts_ms.append(samples.first_times_ms())
        return np.concatenate(firsts_ms)

    def _where_finer_lacks(
        self, group: Group, finer_ns: int, step_ns: int, begins_ms: Ints
    ) -> Iterator[SamplePart]:
        """For the steps whose windows open before the finer archives begin. It lowers `begins_ms`."""
        request, step_ms = group.request, max(step_ns // MILLISECOND_NS, 1)
        if group.policy.has_raw_view and not group.outlasts(step_ns, finer_ns):
            return
        # A window leaves out its left edge, so it does not miss the bucket there.
        reach_ms = request.window_ms - finer_ns // MILLISECOND_NS if request.is_range else 0
        retained_ms = group.retained_from_ms(finer_ns)
        may_have_expired = (retained_ms > 0) & (retained_ms + reach_ms > request.grid.start_ms)
        begins_late = begins_ms // step_ms > request.opening_ms // step_ms
        for chunk in self._chunks(group.only(may_have_expired | begins_late), step_ns // coarse.COLUMNS):
            at = group.rows.searchsorted(chunk.rows)
            edges_ms, earliest_ms = _lacking_until(chunk, finer_ns, step_ns, begins_ms[at], retained_ms[at])
            begins_ms[at] = np.minimum(begins_ms[at], earliest_ms)
            if (lacks := (edges_ms > 0) & (edges_ms + reach_ms > request.grid.start_ms)).any():
                self._warn(step_ns, "no finer data is left")
                chunk = chunk.only(lacks)
                yield SamplePart(chunk.rows, *coarse.approximate(chunk, step_ns), edges_ms[lacks] + reach_ms)

    def _as_stored(
        self, group: Group, step_ns: int, *, may_give_up: bool
    ) -> Generator[SamplePart, None, Ints | None]:
        """A bucket is a sample at its start. Returns each series' first time, or None if it read too many."""
        window_ms, room, done, firsts_ms = group.request.window_ms, self._reads.room, 0, []
        if not group.request.is_range:
            # The current bucket may have no measure yet.
            window_ms = max(window_ms, 2 * step_ns // MILLISECOND_NS)
        for chunk in self._chunks(group, step_ns if step_ns > MILLISECOND_NS else _USUAL_SCRAPE_NS):
            read = room - self._reads.room
            if may_give_up and _TRIAL_SHARE * read > room and read * len(group.keys) > room * done:
                return None
            samples = Samples.of(*chunk.read(step_ns, [group.method], window_ms))
            yield SamplePart(chunk.rows, samples, window_ms)
            firsts_ms.append(samples.first_times_ms())
            done += len(chunk.keys)
        return np.concatenate(firsts_ms)

    def _chunks(self, group: Group, spacing_ns: int) -> Iterator[Group]:
        """Sized first by a guess at the time between points, then by how many the last chunk had."""
        span_ns, start = group.request.span_ms * MILLISECOND_NS, 0
        size = max(_CHUNK_POINTS * spacing_ns // (span_ns + spacing_ns), 1)
        while start < len(group.keys):
            before = self._reads.values
            yield group.only(slice(start, start + size))
            start += size
            size = max(min(size * _CHUNK_POINTS // max(self._reads.values - before, 1), 4 * size), 1)

    def _warn(self, step_ns: int, reason: str) -> None:
        self.warnings.add(
            f"Some values are approximate: they come from {step_ns / SECOND_NS:g} s buckets, as {reason}"
        )


def _with_samples(policy: ArchivePolicy) -> ArchivePolicy:
    """A policy that is meant for samples has them as its finest archive."""
    if policy.has_raw_view or policy.stated_raw_ns is None or "last" not in policy.methods:
        return policy
    samples = Definition(MILLISECOND_NS, policy.raw_timespan_ns // MILLISECOND_NS)
    return replace(policy, has_raw_view=True).with_definitions([samples, *policy.definitions])


def _lacking_until(
    group: Group, finer_ns: int, step_ns: int, begins_ms: Ints, retained_ms: Ints
) -> tuple[Ints, Ints]:
    """For each series: until when only the coarser archive has data, or 0; and that archive's first time."""
    earliest_ms = group.earliest_ms(step_ns)
    # A series that is younger than the retention has lost nothing.
    edges_ms = np.where(earliest_ms < retained_ms, retained_ms, 0)
    # A coarse bucket with no finer one in it is from before the metric had the finer granularity.
    if (older := np.flatnonzero(earliest_ms + step_ns // MILLISECOND_NS <= begins_ms)).size:
        older = older[~group.only(older).has_data_before(finer_ns, int(earliest_ms[older].min()))]
        edges_ms[older] = begins_ms[older]
    return edges_ms, earliest_ms
