"""Series that are stored as OTLP's deltas, read as the totals since their beginning."""

from collections.abc import Callable, Iterator

import numpy as np

from gnocchilite import _core
from gnocchilite.model.time import HOUR_NS, MILLISECOND_NS
from gnocchilite.query.promql.grid import Grid
from gnocchilite.query.promql.samples import SampleRequest, Samples
from gnocchilite.query.promql.selection.planner import Part, Planner
from gnocchilite.query.promql.selection.rows import keep
from gnocchilite.query.promql.selection.stores import Keys, Period
from gnocchilite.series.points import Ints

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
    for after_ms, chosen in ((since_ms, is_float), (-1, ~is_float)):
        for own, samples in read(_EACH, after_ms, request.grid.end_ms, chosen.nonzero()[0]):
            totals, histograms = _core.running_totals(samples.counts, samples.values, samples.histograms)
            totals = np.where(
                np.isnan(totals), totals, totals + np.nan_to_num(before[own]).repeat(samples.counts)
            )
            yield own, Samples(samples.counts, samples.times_ns, totals, histograms)


def _within(samples: Samples, after_ms: int, until_ms: int) -> Samples:
    """A planner may give more than it was asked for, which would be counted twice."""
    start_ns, stop_ns = Period.between(after_ms * MILLISECOND_NS + 1, until_ms * MILLISECOND_NS + 1)
    return keep(samples, (samples.times_ns >= start_ns) & (samples.times_ns < stop_ns))
