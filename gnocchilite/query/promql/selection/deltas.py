"""Series that are stored as OTLP's deltas, read as the totals since their beginning."""

from collections.abc import Callable, Iterator

import numpy as np

from gnocchilite import _core
from gnocchilite.model.time import HOUR_NS, MILLISECOND_NS
from gnocchilite.query.promql.grid import Grid
from gnocchilite.query.promql.samples import SampleRequest, Samples
from gnocchilite.query.promql.selection.planner import Part, Planner
from gnocchilite.query.promql.selection.rows import keep, series_of
from gnocchilite.query.promql.selection.stores import Keys, Period
from gnocchilite.series.points import Ints
from gnocchilite.series.prometheus import is_stale
from gnocchilite.series.runs import run_lengths, run_starts

_HOUR_MS = HOUR_NS // MILLISECOND_NS
_EACH = "running totals"  # in place of a function: no summary gives them, so every delta gets a row


def cumulative(
    planner_for: Callable[[SampleRequest], Planner], request: SampleRequest, keys: Keys, places: Ints
) -> Iterator[Part]:
    """Summaries give the total before the request's period, unless the deltas are histograms."""

    def read(function: str, after_ms: int, until_ms: int, chosen: Ints | slice) -> Iterator[Part]:
        wanted = SampleRequest(request.matchers, Grid(until_ms), until_ms - after_ms, function)
        if after_ms < until_ms and len(places[chosen]):
            for own, samples in planner_for(wanted).samples(keys[chosen], places[chosen]):
                yield own, _within(samples, after_ms, until_ms)

    since_ms, before = max(request.opening_ms // _HOUR_MS * _HOUR_MS, -1), np.zeros(places[-1] + 1)
    for own, samples in read("sum_over_time", -1, since_ms, slice(None)):
        before[own] += _core.series_totals(samples.counts, samples.values, samples.histograms)[0]
    # The total of histograms is a NaN here.
    is_float = ~np.isnan(before[places])
    for own, samples in read(_EACH, since_ms, request.grid.end_ms, is_float.nonzero()[0]):
        totals = _running(samples)
        values = totals.values
        added = np.where(np.isnan(values), values, values + before[own].repeat(totals.counts))
        yield own, totals._replace(values=added)
    for own, samples in read(_EACH, -1, request.grid.end_ms, (~is_float).nonzero()[0]):
        yield own, _running(_folded_until(samples, since_ms * MILLISECOND_NS))


def _running(deltas: Samples) -> Samples:
    totals = _core.running_totals(deltas.counts, deltas.values, deltas.histograms)
    return Samples(deltas.counts, deltas.times_ns, *totals)


def _folded_until(deltas: Samples, until_ns: int) -> Samples:
    """Each series' deltas up to a time become one, as every running total has all the buckets so far."""
    deltas = keep(deltas, (deltas.times_ns > until_ns) | ~is_stale(deltas.values))
    series, is_later = series_of(deltas), deltas.times_ns > until_ns
    firsts = run_starts(series, is_later.cumsum())
    lengths = run_lengths(firsts, len(series))
    values, histograms = _core.series_totals(lengths, deltas.values, deltas.histograms)
    values = np.where(is_stale(deltas.values[firsts]), deltas.values[firsts], values)
    counts = np.bincount(series[firsts], minlength=len(deltas.counts))
    return Samples(counts, deltas.times_ns[firsts + lengths - 1], values, histograms)


def _within(samples: Samples, after_ms: int, until_ms: int) -> Samples:
    """A planner may give more than it was asked for, which would be counted twice."""
    start_ns, stop_ns = Period.between(after_ms * MILLISECOND_NS + 1, until_ms * MILLISECOND_NS + 1)
    return keep(samples, (samples.times_ns >= start_ns) & (samples.times_ns < stop_ns))
