"""What every request passes on the way to its route, and back."""

import time
from collections.abc import Callable
from typing import Any

import falcon

from gnocchilite import memory, telemetry
from gnocchilite.api.http.addressing import require_clean_path, require_clean_query
from gnocchilite.api.http.bodies import deliver
from gnocchilite.api.http.cors import Cors
from gnocchilite.api.http.csv import wants_csv
from gnocchilite.api.http.deletions import deletes, require_known_parameters
from gnocchilite.config.api import ApiOptions
from gnocchilite.model.access import Caller

_OTHER = "other"  # so that a client cannot make up new labels
_READING = ("GET", "HEAD")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"))


class Admission:
    def __init__(self, options: ApiOptions, cors: Cors, identify: Callable[[dict[str, Any]], Caller]) -> None:
        self._options, self._cors, self._identify = options, cors, identify
        self._budget = memory.Budget(options.memory_budget * memory.MIB, options.threads)

    def process_request(self, req: falcon.Request, resp: falcon.Response) -> None:
        req.context.began_s, req.context.options = time.perf_counter(), self._options
        require_clean_path(req)

    def process_resource(
        self, req: falcon.Request, resp: falcon.Response, resource: object, params: dict[str, Any]
    ) -> None:
        req.context.resource = resource
        require_clean_query(req)  # only now, so that the refusal has the route's own shape
        if req.method == "OPTIONS":  # a browser's preflight has no credentials
            return
        if not getattr(resource, "public", False):  # the public routes are cheap, and answer under any load
            reads = req.method in _READING or (req.method == "POST" and hasattr(resource, "post_reads"))
            if not reads:
                self._cors.refuse_foreign_page(req)
            memory.open_account(self._budget)
            req.context.caller = self._identify(req.env)
            if not reads and deletes(req.method, route := req.uri_template or ""):
                require_known_parameters(req, route)
        if getattr(resource, "any_accept", False) or req.client_accepts_json:
            return
        if not (getattr(resource, "offers_csv", False) and wants_csv(req)):
            raise falcon.HTTPNotAcceptable(
                description="Replies are application/json, which Accept leaves out"
            )

    def process_response(
        self, req: falcon.Request, resp: falcon.Response, resource: object, succeeded: bool
    ) -> None:
        elapsed_s = time.perf_counter() - req.context.began_s
        method, route, status = req.method, req.uri_template, resp.status_code
        if route is None or status == 405 or method not in _METHODS:
            method = route = _OTHER
        telemetry.count_request(method, route, status, elapsed_s)
        deliver(req, resp)
