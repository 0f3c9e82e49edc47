"""What every route is given."""

from dataclasses import dataclass
from typing import TypeAlias

import falcon

from gnocchilite.backends import Backends
from gnocchilite.config import Config
from gnocchilite.ingest.quotas import Quotas
from gnocchilite.ingest.replacer import Replacer
from gnocchilite.ingest.writer import Writer
from gnocchilite.model.access import AccessRules
from gnocchilite.query.watch import Watch

App: TypeAlias = falcon.App[falcon.Request, falcon.Response]


@dataclass(frozen=True, slots=True)
class Context:
    config: Config
    backends: Backends
    access: AccessRules
    writer: Writer
    watch: Watch

    @property
    def replacer(self) -> Replacer:
        return Replacer(self.backends, self.access, self.writer)

    @property
    def quotas(self) -> Quotas:
        return self.writer.quotas
