"""What the archive must answer, worked out point by point in plain Python."""

import math
import statistics
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise


def reduce(method, values):
    """None where the bucket has no such aggregate. `values` are in time order."""
    ranked = sorted(values, key=lambda value: (math.isnan(value), value))
    match method:
        case "count":
            return len(values)
        case "sum":
            return sum(values)
        case "mean":
            return sum(values) / len(values)
        case "min" | "max":
            return ranked[0 if method == "min" else -1]
        case "first" | "last":
            return values[0 if method == "first" else -1]
        case "std" if len(values) == 1:
            return None
        case "std":
            return statistics.stdev(values) if all(map(math.isfinite, values)) else math.nan
    place = Fraction((len(values) - 1) * (50 if method == "median" else int(method[:-3])), 100)
    below, above, share = ranked[math.floor(place)], ranked[math.ceil(place)], float(place % 1)
    return below if below == above else below * (1 - share) + above * share


def buckets(points, granularity, method):
    """Label to value, from time to value."""
    ordered = sorted(points.items())
    if method.startswith("rate:"):
        ordered = [(time, value - before) for (_, before), (time, value) in pairwise(ordered)]
    grouped = defaultdict(list)
    for time, value in ordered:
        grouped[time - time % granularity].append(value)
    reduced = {label: reduce(method.removeprefix("rate:"), values) for label, values in grouped.items()}
    return {label: value for label, value in reduced.items() if value is not None}


def change(samples, start, end, *, is_counter):
    """The observed change, stretched to each edge unless the series seems to begin or end before it."""
    if len(samples) < 2:
        return None
    (first_time, first), (last_time, last) = samples[0], samples[-1]
    total = last - first + sum(a for (_, a), (_, b) in pairwise(samples) if is_counter and b < a)
    seen = last_time - first_time
    spacing = seen / (len(samples) - 1)
    before, after = (
        gap if gap < 1.1 * spacing else spacing / 2 for gap in (first_time - start, end - last_time)
    )
    if is_counter and total > 0 and first >= 0:
        before = min(before, seen * first / total)
    return total * (seen + before + after) / seen


def same(got, wanted):
    return (math.isnan(got) and math.isnan(wanted)) or math.isclose(got, wanted, rel_tol=1e-9, abs_tol=1e-9)


class Series:
    """One metric. It forgets nothing, so expiry and rolling cannot go wrong here."""

    def __init__(self):
        self.points = {}
        self.seen, self.awaited = 0, math.inf  # the newest point that passes know to have come, and the next

    def newest(self, now):
        return max((time for time in self.points if time <= now), default=None)

    def take(self, measures, now):
        """One pass."""
        if measures:
            self.points.update(measures)
            times = [self.awaited, *(time for time, _ in measures)]
            self.seen = max([self.seen, *(time for time in times if time <= now)])
            self.awaited = min((time for time in times if time > now), default=math.inf)

    def raw_edge(self, policy):
        """Measures before this have expired: `raw_timespan` back from the newest, in whole buckets."""
        edge = max(0, self.seen - policy.raw_timespan_ns) // policy.coarsest_ns * policy.coarsest_ns
        return min(edge - edge % step for step in policy.granularities_ns)

    def expired_until(self, definition, now):
        """Buckets with this label or an earlier one have expired."""
        newest, step = self.newest(now), definition.granularity_ns
        if newest is None or definition.points is None:
            return -1
        return newest - newest % step - definition.points * step
