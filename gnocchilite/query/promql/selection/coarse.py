"""Samples made from a coarse archive, each standing for several, so that range functions need no change.

Summaries (see `series.summaries`) give the same answer as the samples where no window's edge cuts a bucket.
Other policies' buckets give an approximate one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnocchilite.model.policies import SUMMARY
from gnocchilite.model.time import MILLISECOND_NS
from gnocchilite.query.promql.index.naming import AGGREGATION
from gnocchilite.query.promql.selection.groups import INSTANT, RAW, Group, SampleRequest
from gnocchilite.query.promql.values import Samples
from gnocchilite.series.points import NO_INTS, Floats, Ints, Mask
from gnocchilite.series.prometheus import STALE
from gnocchilite.series.runs import floor_to
from gnocchilite.series.sets import SeriesSet, counts_left

COLUMNS = 8  # about as many as a function reads

_COUNTERS = ("rate", "increase", "delta")
_LATEST = (INSTANT, "last_over_time", "present_over_time")  # a window's left edge may cut a bucket
# The method that has each function's answer for a whole bucket.
_METHODS = {
    **dict.fromkeys((*_COUNTERS, *_LATEST), "last"),
    **{f"{method}_over_time": method for method in ("min", "max", "sum", "count", "first")},
    "avg_over_time": "sum",
}
# How many buckets an approximate window has at least, for functions that a wider one only smooths.
_LEAST_WINDOWS = {
    **dict.fromkeys((INSTANT, "rate", "irate", "deriv"), 2),
    **{f"{name}_over_time": 1 for name in ("min", "max", "avg", "quantile", "first", "last", "present")},
}
_LEAST_BUCKETS = 48  # over a shorter span the samples are as quick
_MOST_CUT_BUCKETS = 4  # each is read as samples, which costs a page of them
# Grafana's `$__rate_interval` is a step plus a scrape interval: it opens before a bucket's last sample.
_LONGEST_SCRAPE_MS = 300_000


def exact_granularity(group: Group) -> int | None:
    """Of a coarse archive that gives the samples' own answer sooner, if there is one."""
    request = group.request
    if request.function not in _METHODS:
        return None
    for step_ns in reversed(group.policy.granularities_ns[1:]):
        is_worth_it = request.span_ms * MILLISECOND_NS >= _LEAST_BUCKETS * step_ns
        if is_worth_it and _has_summaries(group, step_ns):
            cut_ms = _cut_buckets_ms(request, step_ns // MILLISECOND_NS)
            if len(cut_ms) <= _MOST_CUT_BUCKETS and _retains_enough(group, step_ns, cut_ms):
                return step_ns
    return None


def _has_summaries(group: Group, step_ns: int) -> bool:
    is_kept = group.policy.has_raw_view and group.policy.has_summaries(step_ns)
    return is_kept and group.method == "last" and not step_ns % MILLISECOND_NS


def _cut_buckets_ms(request: SampleRequest, step_ms: int) -> Ints:
    """The starts of the buckets whose summaries are of no use, as a window's edge lies inside them."""
    edges_ms = request.grid.times_ms
    if request.function not in _LATEST:
        openings_ms = edges_ms - request.window_ms
        if request.function in _COUNTERS:
            openings_ms = openings_ms[-openings_ms % step_ms > _LONGEST_SCRAPE_MS]
        edges_ms = np.append(edges_ms, openings_ms)
    return np.unique(floor_to(edges_ms[edges_ms % step_ms != 0], step_ms))


def _retains_enough(group: Group, step_ns: int, cut_ms: Ints) -> bool:
    """Whether the buckets reach back as far as the samples, and the samples as far as the cut buckets."""
    if group.outlasts(MILLISECOND_NS, step_ns):
        return bool(group.retained_from_ms(step_ns).max() <= group.request.opening_ms)
    if group.outlasts(step_ns, MILLISECOND_NS) and len(cut_ms):
        return bool(group.retained_from_ms(MILLISECOND_NS).max() <= cut_ms[0])
    return True


def exact(group: Group, step_ns: int) -> tuple[Samples, Mask]:
    """At the `exact_granularity`. Also says for which series the samples are of use."""
    request = group.request
    cut_ms = _cut_buckets_ms(request, step_ns // MILLISECOND_NS)
    buckets = _Summarised(group, step_ns, request.window_ms, cut_ms)
    usable = buckets.is_complete
    if request.function in _COUNTERS:
        usable = usable & ~buckets.has_opening_within(request.grid.times_ms - request.window_ms)
    return buckets.samples(), usable


class _Summarised:
    """The summaries that a function needs, and the samples of the buckets that start at `cut_ms`."""

    def __init__(self, group: Group, step_ns: int, window_ms: int, cut_ms: Ints) -> None:
        self._function, self._step_ms = group.request.function, step_ns // MILLISECOND_NS
        self._method = _METHODS.get(self._function, "last")
        names = {"count", "last_ms", "last", "ended_ms", self._method}
        if self._function in _COUNTERS:
            names |= {"first", "first_ms", "previous_ms", "lost"}
        methods = ["last", SUMMARY + "edge", *(SUMMARY + name for name in names)]
        selections = [group.selection(step_ns, method, window_ms) for method in methods]
        # From just after the start, as `edge` has that sample.
        selections += [
            group.samples_between(start_ms + 1, start_ms + self._step_ms) for start_ms in cut_ms.tolist()
        ]
        found = group.reads.read(selections)
        # Blocks that the first release wrote have no summaries until they are refitted.
        self.is_complete: Mask = np.all(
            [each.counts >= np.maximum(found[0].counts, found[2].counts) for each in found[2 : len(methods)]],
            axis=0,
        )
        self.is_complete &= np.all(
            [found[2].counts >= each.counts for each in found[3 : len(methods)]], axis=0
        )
        if not self.is_complete.all():
            found = [each.of(group.keys[self.is_complete]).of(group.keys) for each in found]
        self._lasts, self._singles = found[2 + list(names).index("last")], [found[1], *found[len(methods) :]]
        self._columns = {name: each.values for name, each in zip(names, found[2:], strict=False)}
        self._starts_ms = self._lasts.times_ns // MILLISECOND_NS
        self._is_uncut = ~np.isin(self._starts_ms, cut_ms)

    def has_opening_within(self, openings_ms: Ints) -> Mask:
        """For each series, whether a window opens inside an uncut bucket, and before its last two samples."""
        following_ms = np.append(openings_ms, np.inf)[openings_ms.searchsorted(self._starts_ms, "right")]
        is_within = self._is_uncut & (following_ms < self._starts_ms + self._columns["previous_ms"])
        return counts_left(self._lasts.counts, ~is_within) < self._lasts.counts

    def samples(self) -> Samples:
        column, counts = self._columns, self._columns["count"]
        if self._function in _COUNTERS:
            pieces = [
                self._one_per_bucket(column["first_ms"], column["first"], np.minimum(counts, 1)),
                self._one_per_bucket(column["last_ms"], column["last"], counts - 1, column["lost"]),
            ]
        elif self._function == INSTANT:
            ended = column["ended_ms"] > 0
            offsets_ms = np.where(ended, self._step_ms - 1, column["last_ms"])
            pieces = [
                self._one_per_bucket(offsets_ms, np.where(ended, STALE, self._lasts.values), counts + ended)
            ]
        else:
            pieces = [self._one_per_bucket(column["last_ms"], column[self._method], counts)]
        return _merged([*pieces, *map(Samples.of, self._singles)])

    def _one_per_bucket(
        self, offsets_ms: Floats, values: Floats, weights: Floats, lost: Floats | None = None
    ) -> Samples:
        times_ms = self._starts_ms + offsets_ms.astype(np.int64)
        return Samples(self._lasts.counts, times_ms, values, weights, lost).keep(
            self._is_uncut & (weights > 0)
        )


def _merged(pieces: Sequence[Samples]) -> Samples:
    """Of the same series, with no time twice."""
    owners = np.concatenate([np.arange(len(each.counts)).repeat(each.counts) for each in pieces])
    times_ms = np.concatenate([each.times_ms for each in pieces])
    # One key, whose sorted stretches a stable sort only has to merge. Stored times are below 2**44 ms.
    order = ((owners << 44) + times_ms).argsort(kind="stable")
    weights = [np.ones(len(each.values)) if each.weights is None else each.weights for each in pieces]
    lost = [np.full(len(each.values), np.nan) if each.lost is None else each.lost for each in pieces]
    columns = (np.concatenate(column)[order] for column in ([each.values for each in pieces], weights, lost))
    return Samples(np.sum([each.counts for each in pieces], axis=0), times_ms[order], *columns)


def approximate(group: Group, step_ns: int) -> tuple[Samples, int]:
    """The samples, and the window that suits them."""
    request = group.request
    window_ms = max(request.window_ms, _LEAST_WINDOWS.get(request.function, 0) * step_ns // MILLISECOND_NS)
    if _has_summaries(group, step_ns):
        buckets = _Summarised(group, step_ns, window_ms, NO_INTS)
        if buckets.is_complete.all():
            return buckets.samples(), window_ms
    methods = _fitting_methods(group)
    series: list[SeriesSet] = group.read(step_ns, methods, window_ms)
    samples = Samples.of(series[0])
    if methods[-1] == "count" != group.method and np.array_equal(series[-1].times_ns, series[0].times_ns):
        samples = replace(samples, weights=series[-1].values)
    if request.function not in (INSTANT, RAW):
        # At its last fine bucket, so that a window of whole buckets has those that it spans.
        late_ms = (step_ns - group.policy.granularities_ns[0]) // MILLISECOND_NS
        samples = replace(samples, times_ms=samples.times_ms + late_ms)
    return samples, window_ms


def _fitting_methods(group: Group) -> list[str]:
    """The method for the values, and then perhaps `count`. One that the selector names is never replaced."""
    function, kept = group.request.function, group.policy.methods
    if function == INSTANT or any(each.label == AGGREGATION for each in group.request.matchers):
        return [group.method]
    method = "last" if function in ("irate", "idelta", "resets") else _METHODS.get(function)
    methods = ["sum", "count"] if function == "avg_over_time" else [str(method)]
    return methods if kept.issuperset(methods) else [group.method]
