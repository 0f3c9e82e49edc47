"""Remove all that an installation holds of a tenant, now and not at the janitor's pace."""

import secrets
import time
from collections.abc import Callable, Iterator

import numpy as np

from gnocchilite.archive import SET_ASIDE_FOLDER, Inspector, is_backup_running
from gnocchilite.backends import Backends
from gnocchilite.incoming.batch import check_batch, decode_batches, split_into_batches
from gnocchilite.indexer.erasure import Erasure, Holdings, Tenant
from gnocchilite.ingest.quotas import Quotas
from gnocchilite.model.errors import Conflict, Damaged, Unavailable
from gnocchilite.operations.backup import archive_backlog
from gnocchilite.operations.copying import paced
from gnocchilite.series.points import Ints
from gnocchilite.storage import Range

_ATTEMPTS = 30  # at a sack whose upkeep keeps replacing the same objects


class Eraser:
    """Safe to interrupt: a deleted metric's tombstone tells the next run what is left to do."""

    def __init__(self, backends: Backends, tenant: Tenant, say: Callable[[str], None]) -> None:
        self._archive, self._indexer, self._quotas = backends.archive, backends.indexer, Quotas(backends)
        self._tenant, self._erasure, self._say = tenant, Erasure(backends.indexer, tenant), say
        self._sacks = range(self._archive.layout.sacks)
        self._archive.catch_up()

    def holdings(self) -> Holdings:
        return self._erasure.holdings()

    def count_set_aside(self) -> int:
        """The set-aside batches and objects that it would change or delete."""
        keys = np.union1d(np.array(self._erasure.keys(), np.int64), self._deleted_keys())
        return sum(1 for _ in self._set_aside_with(keys))

    def run(self) -> None:
        self._erasure.delete()
        if self._quotas.usage_of(self._tenant.name).is_own:
            self._quotas.set(self._tenant.name, None)
        # All of them, since the tenant may have deleted some of its own lately.
        keys = self._deleted_keys()
        self._empty_the_queue()
        self._clean_set_aside(keys)
        self._say("Rewriting the archives")
        progress = paced(self._say)
        for number in self._sacks:
            self._reclaim(number, keys[keys % len(self._sacks) == number])
            progress(f"{number + 1} of {len(self._sacks)} sacks rewritten")
        self._sweep()
        self._erasure.remove_traces()
        self._require_nothing_left(keys)

    def _deleted_keys(self) -> Ints:
        return np.array(sorted(self._indexer.tombstones.all()), np.int64)

    def _empty_the_queue(self) -> None:
        self._archive.incoming.discard_removed()  # so that newer batches do not keep the older ones' files
        archive_backlog(self._archive, self._say)
        self._archive.incoming.discard_removed()

    def _set_aside_with(self, keys: Ints) -> Iterator[tuple[str, bytes]]:
        """A damaged object cannot be searched, so any may hold them."""
        store = self._archive.store
        for name, size in list(store.listing(SET_ASIDE_FOLDER)) if len(keys) else ():
            [data] = store.read([Range(name, 0, size)])
            is_object = name.startswith(f"{SET_ASIDE_FOLDER}/sack-")
            if is_object or np.isin(np.frombuffer(data, "<i8", len(data) // 8), keys).any():
                yield name, data

    def _clean_set_aside(self, keys: Ints) -> None:
        """A batch that is whole keeps the measures of other metrics."""
        store = self._archive.store
        for name, data in self._set_aside_with(keys):
            for payload in _without(data, keys):
                store.put(f"{SET_ASIDE_FOLDER}/{secrets.token_hex(16)}", payload)
            store.delete([name])
        store.discard_partial(SET_ASIDE_FOLDER)

    def _reclaim(self, number: int, keys: Ints) -> None:
        attempts = (self._archive.reclaim(number, keys, thorough=True) for _ in range(_ATTEMPTS))
        if len(keys) and not any(attempts):
            raise Unavailable(f"sack {number} keeps changing; run this again")

    def _sweep(self) -> None:
        """Replaced objects too, which are kept while a backup runs."""
        while True:
            if is_backup_running(self._indexer):
                self._say("Waiting for a backup to end")
            while is_backup_running(self._indexer):
                time.sleep(1)
            for number in self._sacks:
                self._archive.sweep(number)
            if not is_backup_running(self._indexer):
                return

    def _require_nothing_left(self, keys: Ints) -> None:
        inspector = Inspector(self._archive)
        for number in self._sacks:
            own = keys[keys % len(self._sacks) == number]
            if len(own) and (names := [loss.name for loss in inspector.losses(number) if loss.name]):
                raise Damaged(
                    f"the damaged object {min(names)} is kept, and may hold some of it; "
                    "run `gnocchilite check --accept-loss`, then this again"
                )
        if any(self.holdings()):
            raise Conflict(
                f"something is still writing for {self._tenant.kind} {self._tenant.name}; "
                "take its access away, then run this again"
            )


def _without(payload: bytes, keys: Ints) -> list[bytes]:
    """What is left of a set-aside batch: one batch or none."""
    try:
        check_batch(payload)
    except Damaged:
        return []
    measures = decode_batches([payload])
    others = measures.take(np.isin(measures.keys, keys, invert=True).nonzero()[0])
    return [batch.payload for batch in split_into_batches(others, 1).values()]
