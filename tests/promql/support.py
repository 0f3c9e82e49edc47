"""Write series, ask questions, and compare answers."""

import json
import math
import struct
import urllib.error
import urllib.request
from dataclasses import replace
from urllib.parse import urlencode

import cramjam
import pytest

from tests.servers.process import Server, free_port
from tests.servers.programs import require_program

API = "/prometheus/api/v1"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PROTOBUF = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
STALE = struct.pack("<Q", 0x7FF0_0000_0000_0002)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _sample(time_s, value):
    bits = value if value is STALE else struct.pack("<d", value)
    return _field(2, b"\x09" + bits + b"\x10" + _varint(round(time_s * 1000)))


def write_request(series, extra=b""):
    """`series` is a list of (labels, [(seconds, value), ...])."""
    entries = (
        b"".join(
            _field(1, _field(1, name.encode()) + _field(2, text.encode())) for name, text in labels.items()
        )
        + b"".join(_sample(*sample) for sample in samples)
        + extra
        for labels, samples in series
    )
    return bytes(cramjam.snappy.compress_raw(b"".join(_field(1, entry) for entry in entries)))


def named(name, **labels):
    return {"__name__": name, **labels}


def write(api, series, user="admin"):
    api.ok("POST", f"{API}/write", write_request(series), user, PROTOBUF)
    api.drain()


def roll_everything(api):
    archive = api.backends.archive
    archive.stores.tuning = replace(archive.stores.tuning, roll_rows=1)
    for sack in range(archive.layout.sacks):
        while archive.compact(sack):
            pass


def add_policy(api, name, definitions, methods=("mean",), **more):
    definition = [{"granularity": seconds, "points": points} for seconds, points in definitions]
    body = {"name": name, "definition": definition, "aggregation_methods": list(methods), **more}
    api.ok("POST", "/v1/archive_policy", body)


def add_resource(api, resource_id, measures, policy="high", kind="generic", user="admin", **attributes):
    """`measures` maps a metric's name to [(seconds, value), ...]."""
    metrics = {name: {"archive_policy_name": policy} for name in measures}
    body = {"id": resource_id, "metrics": metrics, **attributes}
    resource = api.ok("POST", f"/v1/resource/{kind}", body, user)
    batch = {
        resource["metrics"][name]: [{"timestamp": time_s, "value": value} for time_s, value in points]
        for name, points in measures.items()
    }
    api.ok("POST", "/v1/batch/metrics/measures", batch, user)
    api.drain()
    return resource


def post(api, route, user="admin", **parameters):
    form = {"match[]" if name == "match" else name: value for name, value in parameters.items()}
    return api.call("POST", f"{API}/{route}", urlencode(form, doseq=True).encode(), user, FORM)


def data(api, route, user="admin", **parameters):
    reply = post(api, route, user, **parameters)
    assert (reply.status_code, reply.json["status"]) == (200, "success"), reply.text
    return reply.json["data"]


def instant(api, query, time, **parameters):
    """The values of an instant query, in the reply's order."""
    return [
        float(each["value"][1]) for each in data(api, "query", query=query, time=time, **parameters)["result"]
    ]


def graph(api, query, start, end, step):
    """The points of a range query that has one series."""
    [series] = data(api, "query_range", query=query, start=start, end=end, step=step)["result"]
    return {time_s: float(value) for time_s, value in series["values"]}


def assert_same_answer(ours, theirs, ordered=False):
    assert (ours["status"], ours.get("errorType")) == (theirs["status"], theirs.get("errorType")), (
        ours,
        theirs,
    )
    if theirs["status"] == "error":
        return
    kind = theirs["data"]["resultType"]
    assert ours["data"]["resultType"] == kind
    ours, theirs = ours["data"]["result"], theirs["data"]["result"]
    if kind == "string":
        assert ours == theirs
        return
    if kind == "scalar":
        ours, theirs = [{"metric": {}, "value": ours}], [{"metric": {}, "value": theirs}]
    if not ordered:
        ours, theirs = (
            sorted(each, key=lambda one: sorted(one["metric"].items())) for each in (ours, theirs)
        )
    assert [each["metric"] for each in ours] == [each["metric"] for each in theirs]
    for mine, expected in zip(ours, theirs, strict=True):
        (my_times, my_texts), (times, texts) = (
            zip(*each.get("values") or [each["value"]], strict=True) for each in (mine, expected)
        )
        assert my_times == times, expected["metric"]
        for my_text, text in zip(my_texts, texts, strict=True):
            if my_text != text:
                assert math.isfinite(float(text)), (expected["metric"], my_text, text)
                assert float(my_text) == pytest.approx(float(text), rel=1e-9, abs=1e-9), expected["metric"]


class Prometheus(Server):
    """`configure` gives the configuration for a port; `backfill` is OpenMetrics text."""

    def __init__(self, configure=lambda port: {}, backfill=None):
        self._configure, self._backfill = configure, backfill
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def start(self):
        program, self.port = require_program("prometheus"), free_port()
        (self.folder / "config.yml").write_text(json.dumps(self._configure(self.port)))
        if self._backfill:
            (self.folder / "samples").write_text(self._backfill)
            promtool = require_program("promtool", "prometheus")
            self.run(promtool, "tsdb", "create-blocks-from", "openmetrics", "samples", "data")
        flags = {
            "config.file": "config.yml",
            "storage.tsdb.path": "data",
            "storage.tsdb.retention.time": "100y",
            "web.listen-address": f"127.0.0.1:{self.port}",
        }
        process = self.spawn("prometheus", [program, *(f"--{name}={value}" for name, value in flags.items())])
        process.wait_for(lambda: self.ask("query", query="1")["status"] == "success", (OSError, ValueError))

    def ask(self, route, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{route}?{urlencode(parameters, doseq=True)}"
        try:
            with self._opener.open(url, timeout=30) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return json.load(refusal)
