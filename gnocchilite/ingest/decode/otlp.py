"""OpenTelemetry's metrics (OTLP) as Prometheus series. Import it on first use: protobuf is large."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import msgspec

from gnocchilite.ingest.decode import otlp_names
from gnocchilite.ingest.decode.columns import Refusal
from gnocchilite.ingest.decode.gathering import Decoded, SampleBuffer
from gnocchilite.ingest.decode.otlp_protobuf import CUMULATIVE, NO_VALUE, attribute, attribute_key
from gnocchilite.ingest.decode.timestamps import END_NS
from gnocchilite.model.errors import Invalid
from gnocchilite.model.labelled import NAME
from gnocchilite.model.text import shown
from gnocchilite.model.time import SECOND_NS
from gnocchilite.series.prometheus import STALE, format_decimal

# Which of a data point's series: a suffix to the name, and perhaps a further label with its value.
_Part: TypeAlias = tuple[str, tuple[str, float] | None]
_Values: TypeAlias = list[tuple[_Part, float]]

_WHOLE, _SUM, _COUNT = ("", None), ("_sum", None), ("_count", None)
_IDENTITY = b"service.namespace", b"service.name", b"service.instance.id"
_INFO = "target_info", "", "info"
_INFO_SPACING_NS = 150 * SECOND_NS  # half the usual look-back
_END_S = END_NS // SECOND_NS


class _Series(NamedTuple):
    """In the request's own words, which are translated only for a series that is not cached."""

    identity: tuple[bytes, ...]  # attributes of its resource
    metric: tuple[str, str, str]  # name, unit and kind
    attributes: tuple[bytes, ...]
    part: _Part


_spell = msgspec.msgpack.Encoder().encode  # takes a plain tuple too, which is quicker to make
_read = msgspec.msgpack.Decoder(_Series).decode


def decode(request: Any) -> Decoded[bytes]:
    """`request` comes from `otlp_protobuf` or `otlp_json`."""
    samples = SampleBuffer[bytes]()
    for resource in request.resource_metrics:
        target, first_sample = _Target(resource.resource.attributes, samples), len(samples.times_ns)
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                target.add_metric(metric)
        target.add_info(samples.times_ns[first_sample:])
    return samples.decoded()


def labels_of(spelling: bytes) -> Iterable[tuple[str, str]]:
    """Raises `Invalid`."""
    identity, (name, unit, kind), attributes, (suffix, further) = _read(spelling)
    labels = otlp_names.labels(map(attribute, attributes)) | otlp_names.target(map(attribute, identity))
    if further:
        labels[further[0]] = format_decimal(further[1])
    labels[NAME] = otlp_names.metric_name(name, unit, kind) + suffix
    return labels.items()


def count_data_points(spellings: list[bytes], refusals: Iterable[Refusal]) -> int:
    """A histogram's or a summary's data point is several samples, and `target_info` is none."""
    unspelt, by_point = 0, dict[object, int]()
    for refusal in refusals:
        if refusal.run is None:
            unspelt += refusal.measures
        elif (series := _read(spellings[refusal.run])).metric != _INFO:
            point = series._replace(part=_WHOLE)
            by_point[point] = max(by_point.get(point, 0), refusal.measures)
    return unspelt + sum(by_point.values())


class _Target:
    """Adds the samples of one OpenTelemetry resource."""

    def __init__(self, attributes: Iterable[bytes], samples: SampleBuffer[bytes]) -> None:
        self._samples = samples
        self._identity: list[bytes] = []
        self._others: list[bytes] = []
        for each in attributes:
            (self._identity if attribute_key(each) in _IDENTITY else self._others).append(each)

    def add_metric(self, metric: Any) -> None:
        samples, name = self._samples, _text(metric.name)
        if (type_name := metric.WhichOneof("data")) is None:
            samples.skipped.add(shown(name), None, "The metric is of no known type")
            return
        data = getattr(metric, type_name)
        if cause := _why_skipped(type_name, data):
            for point in data.data_points:
                samples.skipped.add(shown(name), _time_ns(point), cause)
            return
        kind = "counter" if type_name == "sum" and data.is_monotonic else type_name
        named, values_of = (name, _text(metric.unit), kind), _VALUES[type_name]
        for point in data.data_points:
            time_ns = _time_ns(point)
            try:
                if time_ns is None:
                    raise Invalid("The data point has no time between 1970 and the year 2200")
                values = values_of(point)
            except Invalid as error:
                samples.refused.add(shown(name), time_ns, str(error))
                continue
            attributes, is_stale = point.attributes[:], point.flags & NO_VALUE
            for part, value in values:
                spelling = _spell((self._identity, named, attributes, part))
                samples.add(spelling, time_ns, STALE if is_stale else value)

    def add_info(self, times_ns: list[int]) -> None:
        """`target_info` has the resource's other attributes, for a join on `job` and `instance`."""
        if self._identity and self._others and times_ns:
            spelling = _spell((self._identity, _INFO, self._others, _WHOLE))
            due_ns, latest_ns = 0, max(times_ns)
            for time_ns in sorted(set(times_ns)):
                if time_ns >= due_ns or time_ns == latest_ns:
                    self._samples.add(spelling, time_ns, 1.0)
                    due_ns = time_ns + _INFO_SPACING_NS


def _text(sent: bytes | str) -> str:
    return sent if isinstance(sent, str) else sent.decode(errors="replace")


def _why_skipped(type_name: str, data: Any) -> str | None:
    if type_name not in _VALUES:
        return "Exponential histograms are not stored: send explicit buckets"
    if type_name in ("sum", "histogram") and data.aggregation_temporality not in CUMULATIVE:
        return "Deltas are not stored: send cumulative values"
    return None


def _time_ns(point: Any) -> int | None:
    time_ns: int = point.time_unix_nano
    # Ceilometer sends seconds here. Nothing real was measured in the first seven seconds of 1970.
    if time_ns < _END_S:
        time_ns *= SECOND_NS
    return time_ns if 0 < time_ns < END_NS else None


def _number(point: Any) -> _Values:
    if (field := point.WhichOneof("value")) is None and not point.flags & NO_VALUE:
        raise Invalid("The data point has no value")
    return [(_WHOLE, getattr(point, field) if field else STALE)]


def _histogram(point: Any) -> _Values:
    bounds, counts = point.explicit_bounds[:], point.bucket_counts[:]
    if len(counts) != len(bounds) + 1 and (bounds or counts):
        raise Invalid(f"The histogram has {len(counts)} counts for {len(bounds)} bounds")
    buckets = [*zip(bounds, accumulate(counts), strict=False), (math.inf, point.count)]
    values: _Values = [(("_bucket", ("le", bound)), count) for bound, count in buckets]
    values.append((_COUNT, point.count))
    if point.HasField("sum"):
        values.append((_SUM, point.sum))
    return values


def _summary(point: Any) -> _Values:
    values: _Values = [(("", ("quantile", each.quantile)), each.value) for each in point.quantile_values]
    return [*values, (_COUNT, point.count), (_SUM, point.sum or 0.0)]


_VALUES: dict[str, Callable[[Any], _Values]] = {
    "gauge": _number,
    "sum": _number,
    "histogram": _histogram,
    "summary": _summary,
}
