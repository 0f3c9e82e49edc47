"""Beside VictoriaMetrics and Prometheus, on 100 hosts of about 200 series.

All get the same remote writes: 23 hours of five hosts, then an hour of all hosts, scrape by scrape. A
dashboard's queries follow. A last scrape, hours later, makes each store bring the hour into its lasting form.
Small requests come last, which we get as Ceilometer's JSON and the others as remote writes.
"""

import math
import statistics
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

import msgspec
import numpy as np

from benchmarks.exporter import SCRAPE_S, Encoder, Host, host, instance, write_requests
from benchmarks.report import Compared, Report, Settings, expect, progress
from benchmarks.sites import Request
from benchmarks.stores import Gnocchilite, Prometheus, Store, VictoriaMetrics
from benchmarks.values import readings, stamps

FIGURES = {
    "steady": Compared("scraped samples per CPU second", True, 1.5),
    "new": Compared("series per CPU second", True, 2),
    "backfill": Compared("samples per CPU second, 60 to a series", True, 1.2),
    "post_50": Compared("CPU µs for a request of 50 measures", False, 0.35),
    "post_1": Compared("CPU µs for a request of one measure", False, 0.4),
    "stat": Compared("ms, one series now", False, 0.5),
    "labels": Compared("ms, a label's values", False, 0.8),
    "cpu_1h": Compared("ms, a host's CPU by mode, for an hour", False, 1),
    "cpu_24h": Compared("ms, the same for a day", False, 1),
    "sum": Compared("ms, rates of 20 series a host, by mode", False, 1.5),
    "topk": Compared("ms, the top 5 rates of 2 series a host", False, 1.3),
    "quantile": Compared("ms, of a histogram of 12 series a host", False, 1.5),
    "bytes": Compared("per sample of a day's series, with the index", False, 1),
    "churn": Compared("bytes per series of an hour, with the index", False, 1),
    "memory": Compared("MiB (PSS) after the queries", False, 0.8),
}
HOUR_S, DAY_S = 3600, 86400
HOUR = HOUR_S // SCRAPE_S  # in scrapes
HISTORY = 23 * HOUR
OLD_HOSTS = 5  # those with a history
SAMPLES_PER_REQUEST = 2000
METERS = 20
REPEATS = 21

Answer = dict[Any, float]  # values by labels and time


def run(settings: Settings, report: Report) -> None:
    progress("making the requests")
    work = _Work(settings.scaled(100, least=2 * OLD_HOSTS), 50 * settings.scaled(2))
    stores = {"gnocchilite": Gnocchilite(), "VictoriaMetrics": VictoriaMetrics(), "Prometheus": Prometheus()}
    trials = {name: _Trial(store, work) for name, store in stores.items()}
    for name, trial in trials.items():
        progress(name)
        trial.run()
    ours, victoria, prometheus = (trial.answers for trial in trials.values())
    for query, expected in prometheus.items():
        expect(bool(expected), f"Prometheus has no answer to {query}")
        expect(_are_equal(ours[query], expected), f"our answer to {query} is not Prometheus's")
        expect(_are_near(victoria[query], expected), f"VictoriaMetrics' answer to {query} is far off")
    report.comparison(FIGURES, {name: trial.figures for name, trial in trials.items()})


class _Work:
    """The requests, made once for all stores."""

    def __init__(self, hosts: int, resources: int) -> None:
        # Early yesterday, on an even hour: Prometheus cuts blocks there, and VictoriaMetrics indexes by day.
        self.start_s = (int(time.time()) // DAY_S - 1) * DAY_S + 2 * HOUR_S
        self.end_s, self.later_s = self.start_s + HOUR_S, self.start_s + 3 * HOUR_S + SCRAPE_S
        self.hosts = [host(number, HISTORY * (number < OLD_HOSTS) + HOUR + 1) for number in range(hosts)]
        self.per_host = len(self.hosts[0].labels)
        self.history = write_requests(list(self._history_entries()), self.per_host)
        times_s = [*range(self.start_s, self.end_s, SCRAPE_S), self.later_s]
        self.first, *self.scrapes, self.last = self._scrapes(self.hosts, times_s)
        self.resource_ids = [str(UUID(bytes=np.random.default_rng(n).bytes(16))) for n in range(resources)]

    def _history_entries(self) -> Iterator[bytes]:
        """Half an hour at a time."""
        old, half = self.hosts[:OLD_HOSTS], HOUR // 2
        encoders = [Encoder(each.labels, half) for each in old]
        for first in range(0, HISTORY, half):
            times_ms = 1000 * (self.start_s + SCRAPE_S * (np.arange(first, first + half) - HISTORY))
            for each, encoder in zip(old, encoders, strict=True):
                yield from encoder.entries(times_ms + each.offset_ms, each.values[:, first : first + half])

    def _scrapes(self, hosts: list[Host], times_s: list[int]) -> Iterator[list[bytes]]:
        encoder = Encoder([labels for each in hosts for labels in each.labels])
        offsets_ms = np.repeat([each.offset_ms for each in hosts], self.per_host)[:, None]
        values = np.concatenate([each.values[:, -len(times_s) :] for each in hosts])
        for column, time_s in enumerate(times_s):
            entries = encoder.entries(1000 * time_s + offsets_ms, values[:, [column]])
            yield write_requests(entries, SAMPLES_PER_REQUEST)

    def queries(self) -> dict[str, list[str]]:
        """Each figure's, which differ in host or time."""

        def graphs(query: str, span_s: int = HOUR_S - 360, step_s: int = 15) -> list[str]:
            """By default from when the new hosts' first windows are full."""
            return [
                _path(
                    "query_range",
                    query=query.replace("HOST", instance(n % OLD_HOSTS)),
                    step=step_s,
                    **span(n, span_s),
                )
                for n in range(REPEATS)
            ]

        def span(back_s: int, span_s: int) -> dict[str, int]:
            return {"start": self.end_s - back_s - span_s, "end": self.end_s - back_s}

        cpu = 'sum by (mode) (rate(node_cpu_seconds_total{instance="HOST"}[5m]))'
        loads = (f'node_load1{{instance="{instance(n % len(self.hosts))}"}}' for n in range(REPEATS))
        buckets = 'sum by (le) (rate(http_request_duration_seconds_bucket{handler="/api"}[5m]))'
        return {
            "stat": [_path("query", query=query, time=self.end_s) for query in loads],
            "labels": [
                _path("label/instance/values", **{"match[]": "node_uname_info"}, **span(n, HOUR_S))
                for n in range(REPEATS)
            ],
            "cpu_1h": graphs(cpu, HOUR_S),
            "cpu_24h": graphs(cpu, DAY_S - 360, 120),
            "sum": graphs('sum by (mode) (rate(node_cpu_seconds_total{mode!~"idle|irq|nice"}[5m]))'),
            "topk": graphs('topk(5, rate(node_network_receive_bytes_total{device!="lo"}[5m]))'),
            "quantile": graphs(f"histogram_quantile(0.99, {buckets})"),
        }

    def poll_time_s(self, step: int) -> int:
        return self.later_s + SCRAPE_S * (1 + step)

    def poll(self, store: Store, step: int, size: int) -> list[Request]:
        """A measure of each meter of each resource. A request has one meter of `size` resources."""
        metrics = [(f"meter_{meter}", id) for meter in range(METERS) for id in self.resource_ids]
        time_s, values = np.array([self.poll_time_s(step)]), readings(np.arange(len(metrics)), step)
        if not isinstance(store, Gnocchilite):
            encoder = Encoder([{"__name__": name, "resource_id": id} for name, id in metrics])
            return store.writes(write_requests(encoder.entries(1000 * time_s, values[:, None]), size))
        stamp = stamps(time_s)[0].decode()
        rows = [
            (*metric, [{"timestamp": stamp, "value": value}])
            for metric, value in zip(metrics, values.tolist(), strict=True)
        ]
        return [_json_request(rows[at : at + size]) for at in range(0, len(rows), size)]


class _Trial:
    """The work on one store."""

    def __init__(self, store: Store, work: _Work) -> None:
        self._store, self._work = store, work
        self.figures: dict[str, float] = {}
        self.answers: dict[str, Answer] = {}

    def run(self) -> None:
        with self._store as store:
            empty_bytes = store.stored_bytes()
            history_samples = OLD_HOSTS * self._work.per_host * HISTORY
            self.figures["backfill"] = history_samples / self._cpu_s(store.writes(self._work.history))
            history_bytes = store.stored_bytes()
            self.figures["bytes"] = (history_bytes - empty_bytes) / history_samples
            self._scrape_and_query(history_bytes)
            self._post_small_requests()

    def _scrape_and_query(self, history_bytes: int) -> None:
        store, work, figures = self._store, self._work, self.figures
        series = len(work.hosts) * work.per_host
        figures["new"] = (series - OLD_HOSTS * work.per_host) / self._cpu_s(store.writes(work.first))
        steady_s = self._cpu_s(store.writes(body for bodies in work.scrapes for body in bodies))
        for name, paths in work.queries().items():
            figures[name] = statistics.median(map(self._ask, paths))
        figures["memory"] = store.proportional_mib("server")
        figures["steady"] = series * HOUR / (steady_s + self._cpu_s(store.writes(work.last)))
        figures["churn"] = (store.stored_bytes() - history_bytes) / series
        for function in ("count_over_time", "sum_over_time"):
            query = f"sum by (zone) ({function}(node_cpu_seconds_total[2d]))"
            self._ask(_path("query", query=query, time=work.poll_time_s(0)))

    def _post_small_requests(self) -> None:
        store, work = self._store, self._work
        if isinstance(store, Gnocchilite):
            store.post(("/v1/resource/generic", msgspec.json.encode({"id": id})) for id in work.resource_ids)
        store.post(work.poll(store, 0, 50))  # creates the series
        # As many requests of each size. The last is alone in its five minutes, whose mean is what we serve.
        for size, steps in ((50, range(1, 51)), (1, [70])):
            requests = [request for step in steps for request in work.poll(store, step, size)]
            self.figures[f"post_{size}"] = 1e6 * self._cpu_s(requests) / len(requests)
        self._ask(_path("query", query="sum(last_over_time(meter_7[10m]))", time=work.poll_time_s(71)))

    def _cpu_s(self, requests: list[Request]) -> float:
        return self._store.archive(requests)[1].total()

    def _ask(self, path: str) -> float:
        took_ms, reply = self._store.timed("GET", self._store.api + path)
        self.answers[path] = _answer(reply["data"])
        return took_ms


def _path(route: str, **parameters: Any) -> str:
    return f"/{route}?{urlencode(parameters)}"


def _json_request(rows: list[tuple[str, str, Any]]) -> Request:
    if len(rows) == 1:
        [(name, id, measures)] = rows
        return f"/v1/resource/generic/{id}/metric/{name}/measures", msgspec.json.encode(measures)
    body = {
        id: {name: {"archive_policy_name": "low", "unit": "B", "measures": measures}}
        for name, id, measures in rows
    }
    return "/v1/batch/resources/metrics/measures?create_metrics=true", msgspec.json.encode(body)


def _answer(data: Any) -> Answer:
    if isinstance(data, list):
        return dict.fromkeys(data, 1.0)
    answer = {}
    for series in data["result"]:
        labels = frozenset(series["metric"].items())
        answer |= {
            (labels, time_s): float(value) for time_s, value in series.get("values") or [series["value"]]
        }
    return answer


def _are_equal(one: Answer, other: Answer) -> bool:
    return one.keys() == other.keys() and all(
        math.isclose(one[key], other[key], abs_tol=1e-12) for key in one
    )


def _are_near(one: Answer, other: Answer) -> bool:
    """VictoriaMetrics has a `rate` of its own."""
    sizes, totals = (len(one), len(other)), (sum(one.values()), sum(other.values()))
    return math.isclose(*sizes, rel_tol=0.02) and math.isclose(*totals, rel_tol=0.02)
