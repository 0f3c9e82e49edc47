"""Save to the catalog what agents say beside their samples. They repeat it, and a repeat costs no SQL."""

import time
from collections.abc import Callable, Hashable, Iterable

from gnocchilite._core import Decoded
from gnocchilite.indexer.catalog import Catalog, Entry
from gnocchilite.model.access import AccessRules, Caller

# After this long, what agents still send is saved again, and so outlasts what they have stopped sending.
REMEMBERED_S = 3600
_MAX_REMEMBERED = 200_000


class Describer:
    """One for a process. A race between threads costs at most a second save."""

    def __init__(
        self, catalog: Catalog, access: AccessRules, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._catalog, self._access, self._clock = catalog, access, clock
        self._forget()

    def describe_metrics(self, caller: Caller, decoded: Decoded) -> None:
        if not (keys := decoded.description_keys()) or (saved := self._saved_by(caller)).issuperset(keys):
            return
        new = {key: place for place, key in enumerate(keys) if key not in saved}
        entries: dict[str, Entry] = {}
        for name, kind, help, unit in filter(None, map(decoded.description, new.values())):
            entries[name] = {"type": kind, "help": help, "unit": unit}
        self._access.enforce_on_any(caller, "post measures")
        self._catalog.put(caller.creator, "metric", entries)
        self._remember(saved, new)

    def note_database(self, caller: Caller, name: str) -> None:
        self._access.enforce_on_any(caller, "post measures")
        if name not in (saved := self._saved_by(caller)):
            self._catalog.put(caller.creator, "database", {name: {}})
            self._remember(saved, [name])

    def _saved_by(self, caller: Caller) -> set[Hashable]:
        if self._count > _MAX_REMEMBERED or self._clock() > self._forget_at_s:
            self._forget()
        return self._saved.setdefault(caller.creator, set())

    def _remember(self, saved: set[Hashable], keys: Iterable[Hashable]) -> None:
        before = len(saved)
        saved.update(keys)
        self._count += len(saved) - before

    def _forget(self) -> None:
        self._saved: dict[str, set[Hashable]] = {}
        self._count: int = 0
        self._forget_at_s: float = self._clock() + REMEMBERED_S
