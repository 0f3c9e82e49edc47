"""Coarse buckets from finer ones, held to the same buckets from the measures."""

import math
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gnocchilite.model.policies import SUMMARY_METHODS
from gnocchilite.series.aggregate import aggregate
from gnocchilite.series.derive import derive
from gnocchilite.series.points import Points, Table, is_absent
from gnocchilite.series.prometheus import STALE
from gnocchilite.series.summaries import combine, offsets_ns
from tests import reference

PLAIN = ["count", "sum", "mean", "std", "min", "max", "first", "last"]
finite = st.integers(-40, 40).map(lambda n: n / 8)


def series_of(values):
    return st.lists(st.dictionaries(st.integers(0, 40), values, min_size=1), min_size=1, max_size=3)


def points_of(series):
    rows = [(key, time, value) for key, points in enumerate(series) for time, value in sorted(points.items())]
    keys, times, values = zip(*rows, strict=True)
    return Points(np.array(keys), np.array(times), np.array(values, float))


def cells(table, method):
    points = table.points(method)
    return dict(
        zip(zip(points.keys.tolist(), points.times_ns.tolist(), strict=True), points.values, strict=True)
    )


def wanted(series, granularity, method):
    return {
        (key, start): value
        for key, points in enumerate(series)
        for start, value in reference.buckets(points, granularity, method).items()
    }


@given(
    series_of(st.one_of(finite, finite, st.sampled_from([math.nan, math.inf, -math.inf]))),
    st.sets(st.sampled_from([*PLAIN, "median", "rate:sum", "rate:count", "summaries"]), min_size=1),
    st.sampled_from([4, 12]),
)
def test_what_is_derived_is_exact(series, kept, coarse):
    stored = (kept - {"summaries"}) | (SUMMARY_METHODS if "summaries" in kept else set())
    methods = [*PLAIN, "median", "rate:sum", "rate:mean"]
    table = derive(aggregate(points_of(series), 4, stored), coarse, methods)
    for method in methods:
        exact = wanted(series, coarse, method)
        assert all(reference.same(value, exact[place]) for place, value in cells(table, method).items()), (
            method
        )


@given(series_of(finite), st.sampled_from([["count", "mean", "std", "min", "max", "first", "last"], None]))
def test_the_usual_methods_or_a_summary_give_every_bucket(series, stored):
    table = derive(aggregate(points_of(series), 4, stored or SUMMARY_METHODS), 12, PLAIN)
    for method in set(PLAIN) - (set() if stored else {"std"}):
        assert cells(table, method).keys() == wanted(series, 12, method).keys(), method


def summary_of(points, start):
    """Of one bucket's samples, by the words of docs/internals/formats.md."""
    inner = [(time - start, value) for time, value in points if time > start and not math.isnan(value)]
    values, offsets = [value for _, value in inner] or [0], [0, 0, *(offset for offset, _ in inner)]
    return {
        "count": len(inner),
        "first": values[0],
        "last": values[-1],
        "min": min(values),
        "max": max(values),
        "sum": sum(values),
        "lost": sum(before for before, after in pairwise(values) if after < before),
        "first_ms": offsets[2] if inner else 0,
        "previous_ms": offsets[-2],
        "last_ms": offsets[-1],
        "ended_ms": points[-1][0] - start if math.isnan(points[-1][1]) else 0,
    }


@given(series_of(st.one_of(finite, finite, st.just(STALE))), st.integers(0, 40))
def test_summaries_are_the_same_whole_from_finer_buckets_and_from_two_runs(series, cut):
    points = points_of(series)
    halves = [
        aggregate(points[is_own], 12, SUMMARY_METHODS)
        for is_own in (points.times_ns < cut, points.times_ns >= cut)
        if is_own.any()
    ]
    both = Table.concatenate(halves)
    for table in (
        aggregate(points, 12, SUMMARY_METHODS),
        combine(aggregate(points, 3, SUMMARY_METHODS), 12),
        combine(both[np.lexsort((both.times_ns, both.keys))], 12),
    ):
        places = {(key, time - time % 12) for key, each in enumerate(series) for time in each}
        assert list(zip(table.keys, table.times_ns, strict=True)) == sorted(places)
        for row, (key, start) in enumerate(sorted(places)):
            own = sorted((time, value) for time, value in series[key].items() if 0 <= time - start < 12)
            for name, value in summary_of(own, start).items():
                column = table.columns[f"summary:{name}"]
                assert (offsets_ns(column) if name.endswith("_ms") else column)[row] == value, name
            assert is_absent(table.columns["summary:edge"])[row] == (start not in series[key])
