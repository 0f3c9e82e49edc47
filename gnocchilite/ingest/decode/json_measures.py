"""The three JSON bodies that carry measures. The core reads them, and these name what it found."""

import time
from collections.abc import Iterable

from gnocchilite._core import Decoded, decode_measures
from gnocchilite.ingest.decode.columns import Columns
from gnocchilite.ingest.finder import NamedMetric


def decode_list(body: bytes) -> Columns:
    """`[measure, ...]`"""
    return Columns(*decode_measures(body, 0, time.time_ns()).columns())


def decode_by_metric(body: bytes) -> Decoded:
    """`{metric id: [measure, ...]}`"""
    return decode_measures(body, 1, time.time_ns())


def decode_by_resource(body: bytes) -> Decoded:
    """`{resource id: {metric name: [measure, ...], or an object with them and the metric's details}}`"""
    return decode_measures(body, 2, time.time_ns())


def sent_ids(batch: Decoded, runs: Iterable[int]) -> list[str]:
    return [batch.labels(run)[0][1] for run in runs]


def named_metrics(batch: Decoded, runs: Iterable[int]) -> list[NamedMetric]:
    return [
        NamedMetric(each["resource"], each["metric"], each.get("archive_policy_name"), each.get("unit"))
        for each in map(dict[str, str], map(batch.labels, runs))
    ]


def metric_text(batch: Decoded, run: int) -> str:
    return "/".join(text for part, text in batch.labels(run) if part in ("resource", "metric"))
