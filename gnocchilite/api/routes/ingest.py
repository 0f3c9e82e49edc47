"""Batches of measures in JSON."""

import falcon

from gnocchilite.api.context import App, Context
from gnocchilite.api.http.query_params import range_param
from gnocchilite.api.http.requests import bool_param, read_json_bytes
from gnocchilite.ingest.decode.json_measures import decode_by_metric, decode_by_resource


class Batches:
    def __init__(self, context: Context) -> None:
        self._writer, self._replacer = context.writer, context.replacer

    def on_post_by_id(self, req: falcon.Request, resp: falcon.Response) -> None:
        self._writer.by_id(req.context.caller, decode_by_metric(read_json_bytes(req)))
        resp.status = falcon.HTTP_202

    def on_post_by_name(self, req: falcon.Request, resp: falcon.Response) -> None:
        create_metrics = bool_param(req, "create_metrics", False)
        batch = decode_by_resource(read_json_bytes(req))
        self._writer.by_name(req.context.caller, batch, create_metrics=create_metrics)
        resp.status = falcon.HTTP_202

    def on_put_by_id(self, req: falcon.Request, resp: falcon.Response) -> None:
        self._replacer.by_id(req.context.caller, range_param(req), decode_by_metric(read_json_bytes(req)))
        resp.status = falcon.HTTP_204

    def on_put_by_name(self, req: falcon.Request, resp: falcon.Response) -> None:
        range_ns, create_metrics = range_param(req), bool_param(req, "create_metrics", False)
        batch = decode_by_resource(read_json_bytes(req))
        self._replacer.by_name(req.context.caller, range_ns, batch, create_metrics=create_metrics)
        resp.status = falcon.HTTP_204


def add_routes(app: App, context: Context) -> None:
    batches = Batches(context)
    app.add_route("/v1/batch/metrics/measures", batches, suffix="by_id")
    app.add_route("/v1/batch/resources/metrics/measures", batches, suffix="by_name")
