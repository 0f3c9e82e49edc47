"""OpenTelemetry's OTLP/HTTP, for metrics, at the path that Prometheus gives it."""

from typing import Any

import falcon

from gnocchilite.api.context import App, Context
from gnocchilite.api.http.errors import error_message
from gnocchilite.api.http.replies import send_json
from gnocchilite.api.http.requests import read_body, read_json_bytes
from gnocchilite.api.routes.promql import PREFIX
from gnocchilite.ingest.writer import summary
from gnocchilite.model.errors import Invalid

_PROTOBUF = "application/x-protobuf"


class Otlp:
    """Replies in the request's own encoding."""

    any_accept = True

    def __init__(self, context: Context) -> None:
        self._writer = context.writer

    def on_post(self, req: falcon.Request, resp: falcon.Response) -> None:
        from gnocchilite.ingest.decode import otlp, otlp_json, otlp_protobuf

        if _is_protobuf(req):
            request = otlp_protobuf.read_request(read_body(req))
        else:
            request = otlp_json.read_request(read_json_bytes(req, (falcon.MEDIA_JSON, _PROTOBUF)))
        decoded, caller = otlp.decode(request), req.context.caller
        refusals = self._writer.labelled_spellings(
            caller, "otlp", decoded.spellings, otlp.labels_of, decoded.in_milliseconds()
        )
        self._writer.report(caller, "refused", decoded.refused)
        self._writer.report(caller, "skipped", decoded.skipped)
        if refusals and decoded.is_all_lost(refusals) and not isinstance(error := summary(refusals), Invalid):
            raise error
        lost = [*refusals, *decoded.refused, *decoded.skipped]
        count = otlp.count_data_points(decoded.spellings, lost)
        message = f"{lost[0].series}: {lost[0].cause}. See /v1/rejected" if lost else ""
        if _is_protobuf(req):
            resp.content_type, resp.data = _PROTOBUF, otlp_protobuf.encode_response(count, message)
        else:
            partial = {"rejectedDataPoints": str(count), "errorMessage": message}
            send_json(resp, {"partialSuccess": partial} if lost else {}, compact=True)

    def render_error(
        self, req: falcon.Request, resp: falcon.Response, description: str | dict[str, Any]
    ) -> None:
        message = error_message(description)
        if _is_protobuf(req):
            from gnocchilite.ingest.decode.otlp_protobuf import encode_status

            resp.content_type, resp.data = _PROTOBUF, encode_status(message)
        else:
            send_json(resp, {"message": message}, resp.status_code, compact=True)


def _is_protobuf(req: falcon.Request) -> bool:
    return (req.content_type or "").partition(";")[0].strip().lower() == _PROTOBUF


def add_routes(app: App, context: Context) -> None:
    app.add_route(f"{PREFIX}/otlp/v1/metrics", Otlp(context))
