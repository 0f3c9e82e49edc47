"""The three stores of an installation, and the archive that is kept in them."""

from gnocchilite.archive import Archive, Tuning
from gnocchilite.config import Config
from gnocchilite.config.api import ArchivePolicyOptions
from gnocchilite.config.metricd import ArchiveOptions
from gnocchilite.incoming import open_incoming
from gnocchilite.incoming.base import TimedIncoming
from gnocchilite.indexer import open_indexer
from gnocchilite.storage import open_store
from gnocchilite.storage.timed import TimedStore

DEFAULT_SACKS = 8


class Backends:
    """Connects to nothing until it is used, so it may be built before a fork."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.indexer = open_indexer(config)
        self.incoming = TimedIncoming(open_incoming(config))
        self.store = TimedStore(open_store(config))
        tuning = Tuning(cache_bytes=config.get(ArchiveOptions).archive_cache_size * 2**20)
        self.archive = Archive(self.indexer, self.incoming, self.store, tuning)

    def prepare(self, sacks: int = DEFAULT_SACKS) -> None:
        """Create what the stores lack, and migrate the indexer's schema. `sacks` counts only the first time.

        That completes a new installation. An older one also needs `operations.upgrade`.
        """
        self.store.prepare()
        self.indexer.upgrade(sacks, self.config.get(ArchivePolicyOptions).default_aggregation_methods)
        self.incoming.prepare(self.indexer.sacks.layout().sacks)
        self.incoming.upgrade()

    def warnings(self) -> list[str]:
        """Ways in which the servers are set to lose what they confirmed."""
        return list(dict.fromkeys([*self.incoming.warnings(), *self.store.warnings()]))

    def close(self) -> None:
        self.incoming.close()
        self.store.close()
        self.archive.close()
        self.indexer.close()
