"""As much of InfluxDB's HTTP API as an agent needs to write: with tags as labels, or as Gnocchi maps them."""

import re
import time
from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import Any

import falcon

from gnocchilite import __version__
from gnocchilite.api.context import App, Context
from gnocchilite.api.http.errors import error_document, error_message
from gnocchilite.api.http.replies import send_json
from gnocchilite.api.http.requests import read_body
from gnocchilite.ingest.decode import line_protocol
from gnocchilite.ingest.decode.columns import Refusal
from gnocchilite.ingest.decode.gathering import Decoded
from gnocchilite.ingest.sources import InfluxSources
from gnocchilite.model.errors import Error, Invalid, OverQuota
from gnocchilite.model.resource_type_parsing import parse_resource_type
from gnocchilite.model.text import quoted, shown

_VERSION = f"gnocchilite {__version__}"
_CREATE_DATABASE = re.compile(
    r'\s*+create\s++database\s++(?:"([^"]++)"|(\w++))(?:\s++with\s.*+|[\s;]*+)', re.IGNORECASE
)
_SHOW_DATABASES = re.compile(r"\s*+show\s++databases[\s;]*+", re.IGNORECASE)
_READ_ELSEWHERE = "read with PromQL, under /prometheus"
_SYNTAX = "line protocol"
# InfluxDB 2's words for a status.
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "not found",
    405: "method not allowed",
    409: "conflict",
    413: "request too large",
    415: "unsupported media type",
    429: "too many requests",
    500: "internal error",
    503: "unavailable",
}


def _render_error(req: falcon.Request, resp: falcon.Response, description: str | dict[str, Any]) -> None:
    """InfluxDB 1's clients read `error`, and those of InfluxDB 2 the other fields."""
    status, message = resp.status_code, error_message(description)
    send_json(resp, {"error": message, "code": _CODES.get(status, "invalid"), "message": message}, status)


class Probe:
    public = True
    any_accept = True
    render_error = staticmethod(_render_error)

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        resp.set_header("X-Influxdb-Version", _VERSION)
        resp.status = falcon.HTTP_204

    on_head = on_get

    def on_get_health(self, req: falcon.Request, resp: falcon.Response) -> None:
        health = {"name": "gnocchilite", "status": "pass", "message": "ready for writes", "checks": []}
        send_json(resp, {**health, "version": __version__})


class _LineProtocol(ABC):
    """Errors are JSON whatever Accept says, or Telegraf would send the request again for ever."""

    any_accept = True

    def __init__(self, context: Context) -> None:
        self._writer = context.writer

    @abstractmethod
    def _store(self, req: falcon.Request, lines: Decoded[str]) -> list[Refusal]: ...

    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        precision, caller = req.get_param("precision") or "ns", req.context.caller
        if (precision_ns := line_protocol.PRECISIONS_NS.get(precision)) is None:
            reason = f"The precision is none of ns, u, ms, s, m and h: {quoted(precision)}"
            raise _value_error("precision", reason)
        lines = line_protocol.decode(read_body(req), precision_ns, time.time_ns())
        refusals = self._store(req, lines)
        self._writer.report(caller, "refused", lines.refused)
        self._writer.report(caller, "skipped", lines.skipped)
        if lines.skipped:
            resp.set_header("X-Skipped-Samples", f"{_count(lines.skipped)} (string fields)")
        if lines.refused or refusals:
            raise _partial_write(lines, refusals)
        resp.status = falcon.HTTP_204


class LabelledLines(_LineProtocol):
    """There are no databases or buckets: each caller has one set of series."""

    def _store(self, req: falcon.Request, lines: Decoded[str]) -> list[Refusal]:
        caller, labels_of = req.context.caller, line_protocol.labels_of
        return self._writer.labelled_spellings(
            caller, _SYNTAX, lines.spellings, labels_of, lines.in_milliseconds()
        )

    def on_post_query(self, req: falcon.Request, resp: falcon.Response) -> None:
        query = _query(req)
        result: dict[str, Any] = {"statement_id": 0}
        if _SHOW_DATABASES.fullmatch(query):
            result["series"] = [{"name": "databases", "columns": ["name"], "values": []}]
        elif not _CREATE_DATABASE.fullmatch(query):
            raise Invalid(f"Only CREATE DATABASE and SHOW DATABASES are answered: {_READ_ELSEWHERE}")
        send_json(resp, {"results": [result]}, compact=True)

    on_get_query = on_post_query

    render_error = staticmethod(_render_error)


class GnocchiLines(_LineProtocol):
    """A database is a resource type."""

    def _store(self, req: falcon.Request, lines: Decoded[str]) -> list[Refusal]:
        tag = req.get_header("X-Gnocchi-InfluxDB-Tag-Resource-ID") or "host"
        return self._writer.by_source(
            req.context.caller,
            f"{_SYNTAX} by {tag}",
            lines.spellings,
            InfluxSources(lines.spellings, tag),
            lines.columns,
            req.get_param("db") or "influxdb",
        )

    def on_post_query(self, req: falcon.Request, resp: falcon.Response) -> None:
        if not (create := _CREATE_DATABASE.fullmatch(_query(req))):
            description = {"cause": "Not implemented error", "detail": "q", "reason": "Query not implemented"}
            raise falcon.HTTPNotImplemented(description=description)  # type: ignore[arg-type]
        self._writer.create_type(req.context.caller, parse_resource_type({"name": create[1] or create[2]}))
        resp.status = falcon.HTTP_204

    def render_error(
        self, req: falcon.Request, resp: falcon.Response, description: str | dict[str, Any]
    ) -> None:
        """InfluxDB's field beside Gnocchi's. At "database not found", Telegraf creates it."""
        status = HTTPStatus(resp.status_code)
        message = ("database not found: " if status == 404 else "") + error_message(description)
        send_json(resp, {"error": message, **error_document(status, description)}, status.value)


def _query(req: falcon.Request) -> str:
    form = falcon.uri.parse_query_string(read_body(req).decode(errors="replace"))
    if not isinstance(query := req.get_param("q") or form.get("q"), str):
        raise _value_error("q", "The parameter q must be given once")
    return query


def _partial_write(lines: Decoded[str], refusals: list[Refusal]) -> Error:
    lost = lines.refused + refusals
    first = min(lost, key=lambda refusal: not isinstance(refusal.error, OverQuota))
    error, cause = first.error, f"{first.series}: {first.cause}" if first.run is not None else first.cause
    message = f"partial write: {cause} dropped={_count(lost)}"
    # Clients repeat a request after a 403, which must not hold up the lines that were stored.
    if isinstance(error, Invalid) or not (isinstance(error, OverQuota) or lines.is_all_lost(refusals)):
        return _value_error("line", message)
    details = error.description
    return type(error)(details | {"reason": message} if isinstance(details, dict) else message)


def _no_route(req: falcon.Request, resp: falcon.Response, **_: Any) -> None:
    resp.status = falcon.HTTP_404
    _render_error(
        req, resp, f"There is no route {shown(req.path)}. Only writes are served here: {_READ_ELSEWHERE}"
    )


def _count(refusals: list[Refusal]) -> int:
    return sum(each.measures for each in refusals)


def _value_error(detail: str, reason: str) -> Invalid:
    return Invalid({"cause": "Value error", "detail": detail, "reason": reason})


def add_routes(app: App, context: Context) -> None:
    labelled = LabelledLines(context)
    for prefix, lines in (("/influxdb", labelled), ("/v1/influxdb", GnocchiLines(context))):
        app.add_route(f"{prefix}/ping", Probe())
        app.add_route(f"{prefix}/query", lines, suffix="query")
        app.add_route(f"{prefix}/write", lines)
    app.add_route("/influxdb/api/v2/write", labelled)
    app.add_route("/influxdb/health", Probe(), suffix="health")
    app.add_sink(_no_route, "/influxdb/")
