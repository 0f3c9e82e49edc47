"""Prometheus remote write: with every label, or as Gnocchi takes it, with a metric per name and target."""

import re
from abc import ABC, abstractmethod
from functools import cache

import falcon

from gnocchilite._core import Decoded, decode_remote_write
from gnocchilite.api.context import App, Context
from gnocchilite.api.http.requests import read_body
from gnocchilite.api.routes.promql import PREFIX, Enveloped
from gnocchilite.ingest.decode.columns import Columns, Refusal
from gnocchilite.ingest.sources import PROMETHEUS_TYPE, from_prometheus
from gnocchilite.model.access import Caller
from gnocchilite.model.errors import Invalid

_MESSAGES = "prometheus.WriteRequest", "io.prometheus.write.v2.Request"
_NAMED_MESSAGE = re.compile(r';\s*proto="?([^;"\s]*)')


class _Write(ABC):
    any_accept = True
    _success: str

    def __init__(self, context: Context) -> None:
        self._writer = context.writer

    @abstractmethod
    def _store(self, caller: Caller, decoded: Decoded) -> list[Refusal]: ...

    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        """The protocol wants a 4xx if any sample is refused, and its sender then drops the request."""
        named, caller = _NAMED_MESSAGE.search(req.content_type or ""), req.context.caller
        if named and named[1] not in _MESSAGES:
            raise falcon.HTTPUnsupportedMediaType(description=f"The proto must be {' or '.join(_MESSAGES)}")
        decoded = decode_remote_write(read_body(req), req.context.options.max_body_size)
        refusals = self._store(caller, decoded)
        receipt = self._writer.receipt(caller, decoded, refusals)
        if named:
            for kind, count in _written(decoded, refusals).items():
                resp.set_header(f"X-Prometheus-Remote-Write-{kind}-Written", str(count))
        if not receipt.is_success:
            raise receipt.error(receipt.summary())
        resp.status = self._success


class LabelledWrite(_Write, Enveloped):
    _success = falcon.HTTP_204

    def _store(self, caller: Caller, decoded: Decoded) -> list[Refusal]:
        return self._writer.labelled(caller, decoded)


class GnocchiWrite(_Write):
    _success = falcon.HTTP_202

    def _store(self, caller: Caller, decoded: Decoded) -> list[Refusal]:
        if decoded.histogram_count:
            raise Invalid(f"Native histograms are not stored here: write to {PREFIX}/write")
        spellings = decoded.spellings()
        runs = cache(lambda: {spelling: run for run, spelling in enumerate(spellings)})
        return self._writer.by_source(
            caller,
            "remote write",
            spellings,
            lambda spelling: from_prometheus(decoded.labels(runs()[spelling])),
            Columns(*decoded.columns()),
            PROMETHEUS_TYPE,
        )


def _written(decoded: Decoded, refusals: list[Refusal]) -> dict[str, int]:
    """What a series lost counts as histograms if it begins with one."""
    histograms, lost = decoded.histogram_count, sum(each.measures for each in refusals)
    floats, of_histograms = decoded.sample_count - histograms, 0
    if histograms and lost:
        begins = decoded.begins_with_histogram()
        of_histograms = sum(each.measures for each in refusals if each.run is not None and begins[each.run])
    lost_histograms = min(histograms, max(of_histograms, lost - floats))
    return {
        "Samples": floats - lost + lost_histograms,
        "Histograms": histograms - lost_histograms,
        "Exemplars": 0,
    }


def add_routes(app: App, context: Context) -> None:
    app.add_route(f"{PREFIX}/write", LabelledWrite(context))
    app.add_route("/v1/prometheus/write", GnocchiWrite(context))
