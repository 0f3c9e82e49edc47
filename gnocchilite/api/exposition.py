"""An installation's figures in Prometheus' text format. docs/reference/status.md lists them."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gnocchilite.incoming import Backlog
from gnocchilite.ingest.quotas import Usage
from gnocchilite.model.sacks import Member, SackHealth
from gnocchilite.operations.health import backlog_age_s, workers_among
from gnocchilite.telemetry import LATENCY_BOUNDS_S, Figures

_PREFIX = "gnocchilite_"
# Each process has series of its own, since a sum over processes would fall whenever one ends.
_PROCESS = ("role", "process")
_BOUNDS = (*map(str, LATENCY_BOUNDS_S), "+Inf")

ByProcess = Mapping[tuple[str, str], Figures]


class Exposition(Collector):
    def __init__(
        self,
        members: list[Member],
        sacks: Mapping[int, SackHealth],
        backlog: Mapping[int, Backlog] | None,
        usage: list[Usage],
        series: int,
    ) -> None:
        self._members, self._sacks, self._backlog, self._usage = members, sacks, backlog, usage
        self._series = series

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield _gauge("incoming_up", "Whether the backlog could be read.", self._backlog is not None)
        if self._backlog is not None:
            yield from _backlog(self._backlog)
        yield from _sacks(self._sacks)
        yield from _members(self._members)
        yield _gauge("series", "Metrics of all tenants, without labelled series.", self._series)
        yield _quotas(self._usage)


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, about, value)


def _counter(name: str, about: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(_PREFIX + name, about, labels=(*_PROCESS, *labels))


def _backlog(backlog: Mapping[int, Backlog]) -> Iterator[Metric]:
    measures = sum(each.measures for each in backlog.values())
    yield _gauge("backlog_measures", "Measures that wait for metricd.", measures)
    yield _gauge("backlog_age_seconds", "How long the oldest of them has waited.", backlog_age_s(backlog))


def _sacks(sacks: Mapping[int, SackHealth]) -> Iterator[Metric]:
    failing = sum(bool(each.failure) for each in sacks.values())
    late = sum(each.late_measures for each in sacks.values())
    set_aside = sum(each.set_aside_batches for each in sacks.values())
    yield _gauge("sacks", "Sacks in all.", len(sacks))
    yield _gauge("sacks_failing", "Sacks whose last pass or upkeep failed.", failing)
    yield CounterMetricFamily(f"{_PREFIX}measures_late", "Measures refused as too old.", late)
    yield CounterMetricFamily(f"{_PREFIX}batches_set_aside", "Batches that could not be archived.", set_aside)


def _quotas(usage: list[Usage]) -> Metric:
    family = GaugeMetricFamily(
        f"{_PREFIX}quota_used_ratio", "The share of its quota that a tenant uses.", labels=["tenant"]
    )
    for each in usage:
        if each.quota.most:
            family.add_metric([each.quota.tenant], each.total / each.quota.most)
    return family


def _members(members: list[Member]) -> Iterator[Metric]:
    yield _gauge("workers_alive", "Running metricd workers.", len(workers_among(members)))
    figures = {(member.role, member.id): member.report["telemetry"] for member in members}
    yield from _measures(figures)
    yield from _requests(figures)
    yield from _timings(figures)


def _measures(by_process: ByProcess) -> Iterator[Metric]:
    for outcome, about in (
        ("accepted", "Measures that were queued."),
        ("refused", "Measures turned away by a full backlog or an outage, or skipped or refused in a batch."),
        ("rejected", "Measures that were too old, or refused within a request: see /v1/rejected."),
        ("dropped", "Samples that a drop rule has discarded, or taken a label from."),
    ):
        family = _counter(f"measures_{outcome}", about)
        for process, figures in by_process.items():
            family.add_metric(process, figures["measures"].get(outcome, 0))
        yield family


def _requests(by_process: ByProcess) -> Iterator[Metric]:
    replies = _counter("replies", "Replies of the API, by HTTP status.", "code")
    latency = HistogramMetricFamily(
        f"{_PREFIX}request_duration_seconds",
        "Time to prepare a reply, by route.",
        labels=(*_PROCESS, "method", "route"),
    )
    for process, figures in by_process.items():
        for code, count in figures["replies"].items():
            replies.add_metric((*process, code), count)
        for operation, (*counts, sum_s) in figures["latency"].items():
            buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
            latency.add_metric((*process, *operation.split()), buckets, sum_s)
    yield from (replies, latency)


def _timings(by_process: ByProcess) -> Iterator[Metric]:
    for family, about in (("stage", "stage of the archive's work"), ("backend", "back end")):
        seconds = _counter(f"{family}_seconds", f"Time spent in each {about}.", family)
        calls = _counter(f"{family}_calls", f"Calls to each {about}.", family)
        for process, figures in by_process.items():
            for name, (count, sum_s) in figures["stage" if family == "stage" else "backend"].items():
                seconds.add_metric((*process, name), sum_s)
                calls.add_metric((*process, name), count)
        yield from (seconds, calls)
