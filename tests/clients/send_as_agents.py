"""Runs in the agents' venv: writes with InfluxDB's two clients, OpenTelemetry's SDK and DogStatsD."""

import sys

import datadog
import influxdb
import influxdb_client
from influxdb_client.client.write_api import SYNCHRONOUS
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View


def refusal(write, kind):
    try:
        write()
    except kind as error:
        return error
    sys.exit("a bad line was not reported")


def with_influxdb_1(port):
    client = influxdb.InfluxDBClient("127.0.0.1", port, "ann", "", "plant", path="influxdb", gzip=True)
    assert client.ping().startswith("gnocchilite")
    assert client.get_list_database() == []
    client.create_database("plant")
    assert client.get_list_database() == [{"name": "plant"}]
    point = {"measurement": "boiler", "tags": {"room": "a b"}, "fields": {"heat": 61.5, "note": 'a "b"\n'}}
    assert client.write_points([point])
    lines, kind = ["boiler heat=", "pump on=true"], influxdb.exceptions.InfluxDBClientError
    assert "partial write" in refusal(lambda: client.write_points(lines, protocol="line"), kind).content


def with_influxdb_2(port):
    with influxdb_client.InfluxDBClient(f"http://127.0.0.1:{port}/influxdb", "ann:", org="any") as client:
        assert client.ping()
        assert client.health().status == "pass"
        write = client.write_api(SYNCHRONOUS).write
        write("plant", record=influxdb_client.Point("disk").tag("path", "C:\\ x").field("free", 7))
        error = refusal(lambda: write("plant", record="disk free="), influxdb_client.rest.ApiException)
        assert error.message.startswith("partial write")


def with_opentelemetry():
    """The environment says where to, and as whom."""
    provider = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(), float("inf"))])
    meter = provider.get_meter("shop")
    meter.create_counter("orders.placed", "{order}").add(3, {"http.route": "/cart"})
    meter.create_up_down_counter("queue.size", "By").add(-2)
    meter.create_gauge("cache.hits", "1").set(0.75)
    latency = meter.create_histogram("checkout", "ms", explicit_bucket_boundaries_advisory=[10, 100])
    for value in (5, 50, 70, 500):
        latency.record(value)
    assert provider.force_flush()


def with_opentelemetrys_deltas_and_exponential_histograms():
    """The same observations, in three exports, as deltas and as cumulative values."""
    for temporality in (AggregationTemporality.DELTA, AggregationTemporality.CUMULATIVE):
        exporter = OTLPMetricExporter(preferred_temporality=dict.fromkeys((Counter, Histogram), temporality))
        view = View(instrument_name="wait", aggregation=ExponentialBucketHistogramAggregation())
        provider = MeterProvider([PeriodicExportingMetricReader(exporter, float("inf"))], views=[view])
        meter, sent_as = provider.get_meter("till"), {"sent.as": temporality.name.lower()}
        paid, wait = (
            meter.create_counter("paid", description="Bills paid."),
            meter.create_histogram("wait", "s"),
        )
        size = meter.create_histogram("size", explicit_bucket_boundaries_advisory=[4])
        for values in ([3], [0, 5, 6], [7, 900]):
            for value in values:
                paid.add(1, sent_as)
                wait.record(value, sent_as)
                size.record(value, sent_as)
            assert provider.force_flush()


def with_dogstatsd(port):
    options = {"constant_tags": ["site:eu"], "container_id": "5e5e", "disable_telemetry": True}
    with datadog.DogStatsd("127.0.0.1", port, **options) as client:
        client.increment("orders", 2)
        client.distribution("basket", 31.5)
        client.gauge_with_timestamp("stock", 7, 1_700_000_000)
        client.service_check("till", client.CRITICAL, message="out of: paper")
        client.event("Opened", "at nine")


with_dogstatsd(int(sys.argv[2]))
with_influxdb_1(int(sys.argv[1]))
with_influxdb_2(int(sys.argv[1]))
with_opentelemetry()
with_opentelemetrys_deltas_and_exponential_histograms()
