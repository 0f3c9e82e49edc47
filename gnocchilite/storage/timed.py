"""Count the time spent waiting for an object store."""

from collections.abc import Iterator, Sequence

from gnocchilite.storage.base import Listed, ObjectStore, Range
from gnocchilite.telemetry import timed


class TimedStore(ObjectStore):
    def __init__(self, store: ObjectStore) -> None:
        self._store, self.is_remote = store, store.is_remote

    def prepare(self) -> None:
        self._store.prepare()

    def require_durable(self) -> None:
        self._store.require_durable()

    def put(self, name: str, data: bytes) -> None:
        with timed("backend", "storage"):
            self._store.put(name, data)

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        with timed("backend", "storage"):
            return self._store.read(ranges)

    def listing(self, folder: str) -> Iterator[Listed]:
        with timed("backend", "storage"):
            return iter(list(self._store.listing(folder)))

    def delete(self, names: Sequence[str]) -> None:
        with timed("backend", "storage"):
            self._store.delete(names)

    def discard_partial(self, folder: str) -> None:
        self._store.discard_partial(folder)

    def close(self) -> None:
        self._store.close()
