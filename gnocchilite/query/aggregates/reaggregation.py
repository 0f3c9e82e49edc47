"""The older /v1/aggregation routes: one method of several metrics, reduced to one series per group."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from gnocchilite.model.errors import Invalid
from gnocchilite.model.metrics import Metric
from gnocchilite.model.policies import BASE_METHODS, RATE
from gnocchilite.model.text import quoted
from gnocchilite.query.aggregates.alignment import Fill
from gnocchilite.query.aggregates.expressions import Aggregate, Node, Reference, References, Resample
from gnocchilite.query.aggregates.frames import AGGREGATED
from gnocchilite.query.aggregates.query import AggregatesQuery, AggregatesReading
from gnocchilite.query.aggregates.scope import GroupMember, Scope
from gnocchilite.query.encoding import json_list
from gnocchilite.query.measures import (
    MeasuresQuery,
    MeasuresReading,
    no_such_aggregation,
    require_granularities,
    require_method,
)
from gnocchilite.query.reader import MetricMethod, Reader

_ACROSS_SERIES = frozenset((*BASE_METHODS, "var")) - {"first", "last"}


@dataclass(frozen=True, slots=True)
class Reaggregation:
    measures: MeasuresQuery
    method: str | None  # None takes that of `measures`, without its `rate:`
    fill: Fill | None
    needed_overlap: float


def reaggregate(
    reader: Reader, groups: Sequence[Sequence[MetricMethod]], query: Reaggregation, *, refresh: bool
) -> list[msgspec.Raw]:
    """Each group's points as JSON. A group of one metric gets that metric's measures as they are."""
    for group in groups:
        _require_aggregation([series.metric for series in group], query.measures)
    singles = MeasuresReading(reader, [metrics[0] for metrics in groups if len(metrics) == 1], query.measures)
    larger = [metrics for metrics in groups if len(metrics) > 1]
    reduced = _reading(reader, larger, query) if larger else None
    if refresh:
        reader.refresh(series.metric for group in groups for series in group)
    single_rows, reduced_rows = iter(singles.rows()), iter(reduced.rows() if reduced else ())
    return [
        next(reduced_rows)[AGGREGATED]
        if len(metrics) > 1
        else next(single_rows)
        if metrics
        else json_list(())
        for metrics in groups
    ]


def _require_aggregation(metrics: Sequence[Metric], query: MeasuresQuery) -> None:
    for metric in metrics:
        require_granularities(metric, query)
    if len(metrics) == 1:
        require_method(metrics[0], query.method)
    for metric in metrics:
        if query.method not in metric.policy.methods:
            raise no_such_aggregation(metric, query.method, metric.policy.granularities_ns[0])


def _reading(
    reader: Reader, groups: Sequence[Sequence[MetricMethod]], query: Reaggregation
) -> AggregatesReading:
    measures = query.measures
    base_method = measures.method.removeprefix(RATE)
    across = query.method or base_method
    if across.removeprefix(RATE) not in _ACROSS_SERIES:
        raise Invalid(
            f"Several metrics cannot be reduced by {quoted(across)}: "
            "set reaggregation to mean, median, std, var, min, max, sum, count or a percentile"
        )
    every = Reference("*", measures.method)
    node: Node = References((every,))
    if measures.resample:
        node = Resample(base_method, measures.resample, node)
    scope = Scope([[GroupMember([(every, series) for series in group])] for group in groups], by_name=False)
    granularity_ns = next(iter(measures.granularities_ns), None)
    operations = Aggregate(across, (node,))
    aggregates = AggregatesQuery(
        operations, measures.period, granularity_ns, query.fill, query.needed_overlap
    )
    return AggregatesReading(reader, scope, aggregates)
