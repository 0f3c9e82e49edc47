"""What the indexer records about sacks and the processes that work them."""

from dataclasses import dataclass
from typing import Any

MAX_SACKS = 4096
FORMAT = 3  # all that this release stores differently from the one before; see docs/internals/formats.md

# The roles of members that others act on.
WORKER = "metricd"
RESHARDER = "change-sack-size"
BACKUP = "backup"
UPGRADE = "upgrade"


@dataclass(frozen=True, slots=True)
class Layout:
    """A metric's sack is its key modulo `sacks`. Changing their number starts a new generation."""

    generation: int
    sacks: int


@dataclass(frozen=True, slots=True)
class Pointer:
    """A sack's row: where its current manifest lies."""

    epoch: int  # raised by each sweep, to fence off writers that began before it
    version: int  # raised by each commit
    name: str  # empty at version 0
    offset: int
    length: int


@dataclass(frozen=True, slots=True)
class SackHealth:
    late_measures: int
    set_aside_batches: int
    failure: str | None  # why its last pass or upkeep failed, until one succeeds


@dataclass(frozen=True, slots=True)
class Member:
    """A process whose lease has not run out."""

    id: str
    role: str  # "metricd", "api", ...
    report: dict[str, Any]  # whatever it published with its last heartbeat
