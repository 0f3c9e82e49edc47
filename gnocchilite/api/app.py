"""Put the WSGI application together."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any
from wsgiref.types import StartResponse

from gnocchilite import memory
from gnocchilite.api.auth import Authenticator, open_authenticator
from gnocchilite.api.auth.policy_file import load_access_rules
from gnocchilite.api.auth.tokens import TokenAuth
from gnocchilite.api.context import App, Context
from gnocchilite.api.http.addressing import Addressing
from gnocchilite.api.http.cors import Cors
from gnocchilite.api.http.errors import add_error_handlers
from gnocchilite.api.http.middleware import STREAM_END_KEY, Admission
from gnocchilite.api.routes import (
    aggregates,
    exports,
    find,
    freshness,
    imports,
    influxdb,
    ingest,
    measures,
    metrics,
    monitoring,
    otlp,
    policies,
    prometheus_write,
    promql,
    queries,
    rejected,
    resource_types,
    resources,
    root,
    search,
    search_metrics,
    tokens,
    ui,
)
from gnocchilite.backends import Backends
from gnocchilite.config import Config
from gnocchilite.config.api import ApiOptions, AuthOptions, CorsOptions
from gnocchilite.config.query import QueryOptions
from gnocchilite.ingest.writer import Writer
from gnocchilite.query.tenant_limits import TenantLimits
from gnocchilite.query.watch import Watch

_ROUTES = (
    *(root, monitoring, freshness, queries, tokens, ui),
    *(policies, resource_types, resources, search, metrics),
    *(ingest, influxdb, prometheus_write, otlp, imports, rejected),
    *(measures, search_metrics, aggregates),
)


class Application(App):
    def __init__(
        self, config: Config, backends: Backends, authenticator: Authenticator | None = None
    ) -> None:
        options, cors = config.get(ApiOptions), Cors(config.get(CorsOptions))
        authenticator = TokenAuth(
            backends.indexer.tokens,
            authenticator or open_authenticator(config),
            config.get(AuthOptions).token_lifetime_ns,
        )
        self.limits = TenantLimits(backends.indexer.settings)
        self.watch = Watch(self.limits.of, config.get(QueryOptions).slow_after)
        super().__init__(middleware=[Admission(config, cors, authenticator.identify, self.watch)])
        if config.get(CorsOptions).allowed_origin:
            self.add_middleware(cors)
        self.req_options.strip_url_path_trailing_slash = True
        self._addressing = Addressing(options)
        add_error_handlers(self, authenticator.challenge)
        access = load_access_rules(config)
        context = Context(config, backends, access, Writer(backends, access), self.watch)
        for module in _ROUTES:
            module.add_routes(self, context)
        services = promql.Services(context)
        promql.add_routes(self, services)
        exports.add_routes(self, services)
        find.add_routes(self, context, services)

    def __call__(self, env: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        self._addressing.normalise(env)
        with contextlib.ExitStack() as ending:
            ending.callback(memory.close_account)
            body = super().__call__(env, start_response)
            if STREAM_END_KEY not in env:
                return body
            ending.callback(env[STREAM_END_KEY])
            next(stream := _ended_by(ending.pop_all(), body))
            return stream


def _ended_by(ending: contextlib.ExitStack, body: Iterable[bytes]) -> Iterator[bytes]:
    """Once its first, empty piece is taken, even a server that reads no further runs the ending."""
    with ending:
        yield b""
        yield from body
