"""How many metrics each tenant has: counted once in each process, then kept up from the change feed."""

import threading
from collections import Counter
from collections.abc import Mapping

from sqlalchemy import func, select

from gnocchilite.indexer.changes import NEWEST, ChangeFeed, Position
from gnocchilite.indexer.sql.database import Database
from gnocchilite.indexer.sql.schema import metrics
from gnocchilite.model.metrics import tenant_of

# In one statement, so that the counts are those of that entry.
_COUNTS = select(
    metrics.c.creator,
    func.count(),
    *(NEWEST.with_only_columns(column).scalar_subquery() for column in NEWEST.selected_columns),
).group_by(metrics.c.creator)


class Census:
    def __init__(self, database: Database, feed: ChangeFeed) -> None:
        self._database, self._feed = database, feed
        self._counts: Counter[str] = Counter()
        self._position: Position | None = None
        self._lock = threading.Lock()

    def of_tenant(self, tenant: str) -> int:
        with self._lock:
            self._catch_up()
            return self._counts[tenant]

    def by_tenant(self) -> Counter[str]:
        with self._lock:
            self._catch_up()
            return +self._counts

    def _catch_up(self) -> None:
        if self._feed.newest() == self._position:
            return
        position, changed = self._feed.after(self._position)
        if changed.everything:
            rows = self._database.fetch(_COUNTS)
            if rows:
                position = Position(rows[0][2] or 0, rows[0][3] or 0)
            self._counts = Counter()
            self._add({creator: count for creator, count, _, _ in rows})
        self._add(changed.counts)
        self._position = position

    def _add(self, by_creator: Mapping[str, int]) -> None:
        for creator, count in by_creator.items():
            self._counts[tenant_of(creator)] += count
