"""Recent measures that were late, skipped, refused or dropped."""

from typing import Any, get_args
from uuid import UUID

import falcon

from gnocchilite.api.context import App, Context
from gnocchilite.api.http.paging import limit_param
from gnocchilite.api.http.replies import send_json
from gnocchilite.api.http.requests import single_param
from gnocchilite.indexer.rejections import Rejection, RejectionKind
from gnocchilite.model.errors import Invalid
from gnocchilite.model.metrics import Metric, key_of
from gnocchilite.model.text import check_text, quoted, uuid_text
from gnocchilite.model.time import format_timestamp


class Rejected:
    def __init__(self, context: Context) -> None:
        self._access, self._indexer = context.access, context.backends.indexer

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        caller, limit = req.context.caller, limit_param(req, req.context.options.max_limit)
        readable = self._access.metric_filter(caller, "get measures")
        rows = self._indexer.rejections.search(caller.creator, readable, limit, **_narrowing(req))
        metrics = self._indexer.metrics.by_keys(
            [row.metric_key for row in rows if row.metric_key is not None]
        )
        send_json(resp, [_shape(row, metrics.get(row.metric_key or -1)) for row in rows])


def _narrowing(req: falcon.Request) -> dict[str, object]:
    equal: dict[str, object] = {}
    if creator := single_param(req, "creator"):
        check_text("creator", creator)
        equal["creator"] = creator
    if kind := single_param(req, "kind"):
        if kind not in get_args(RejectionKind):
            raise Invalid(f"kind must be one of {', '.join(get_args(RejectionKind))}, not {quoted(kind)}")
        equal["kind"] = kind
    if text := single_param(req, "metric_id"):
        if not (metric_id := uuid_text(text)):
            raise Invalid(f"metric_id must be a UUID, not {quoted(text)}")
        equal["metric_key"] = key_of(UUID(metric_id))
    return equal


def _shape(row: Rejection, metric: Metric | None) -> dict[str, Any]:
    times_ns = {"first": row.first_ns, "last": row.last_ns, "seen": row.seen_ns}
    return {
        "kind": row.kind,
        "series": row.series,
        "metric_id": metric and metric.id,
        "resource_id": metric and metric.resource_id,
        "creator": row.creator,
        "count": row.measures,
        "cause": row.cause,
        **{
            name: None if time_ns is None else format_timestamp(time_ns) for name, time_ns in times_ns.items()
        },
    }


def add_routes(app: App, context: Context) -> None:
    app.add_route("/v1/rejected", Rejected(context))
