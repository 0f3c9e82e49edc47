"""The bytes of a batch: one request's measures for one sack. See docs/formats.md."""

import contextlib
import os
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from gnocchilite.incoming.base import Batch, Incoming
from gnocchilite.model.errors import Damaged, TooNew
from gnocchilite.series.points import Floats, Ints
from gnocchilite.series.runs import run_rows

_MAGIC = b"GLB"
_VERSION = 1
_HEADER = struct.Struct("<3sBIII")  # magic, version, CRC-32 of the body, runs, measures
_RUN, _ROW = struct.Struct("<qqq"), struct.Struct("<qq")
_FEW_MEASURES = 24
# Over all sacks, so that `count_waiting` is cheap however large the backlog.
_COUNTED_BATCHES, _COUNTED_BYTES, _COUNTED_METRICS = 1024, 2**20, 10_000


class Measures(NamedTuple):
    """Runs of measures in the order sent. A key may have several runs, and times need not be sorted."""

    keys: Ints  # per run
    policy_ids: Ints  # per run
    counts: Ints  # per run
    times_ns: Ints
    values: Floats

    @staticmethod
    def concatenate(pieces: Sequence["Measures"]) -> "Measures":
        return Measures._make(np.concatenate(column) for column in zip(*pieces, strict=True))

    def take(self, runs: Ints) -> "Measures":
        """These runs, in this order."""
        counts = self.counts[runs]
        # As agents mostly send them: one measure a run.
        is_flat = len(self.times_ns) == len(self.keys) and self.counts.all()
        rows = runs if is_flat else run_rows((self.counts.cumsum() - self.counts)[runs], counts)
        return Measures(
            self.keys[runs], self.policy_ids[runs], counts, self.times_ns[rows], self.values[rows]
        )


def with_tokens(batches: Sequence[tuple[int, int, int, bytes]]) -> dict[int, Batch]:
    """Each is given as its sack, its runs, its measures and its bytes."""
    tokens = os.urandom(16 * len(batches)).hex()
    return {each[0]: Batch(tokens[32 * at : 32 * at + 32], *each[1:]) for at, each in enumerate(batches)}


def is_labelled(payload: bytes) -> bool:
    """The core writes and reads the batches of labelled series."""
    return payload[:3] == b"GLS"


def split_into_batches(measures: Measures, sacks: int) -> dict[int, Batch]:
    """One batch for each sack that gets a measure."""
    if len(measures.times_ns) <= _FEW_MEASURES:
        bodies = _split_few(measures, sacks)
    else:
        bodies = _split_many(measures, sacks)
    tokens, batches = os.urandom(16 * len(bodies)).hex(), {}
    for at, (sack, (run_bytes, row_bytes)) in enumerate(bodies.items()):
        runs, rows = len(run_bytes) // _RUN.size, len(row_bytes) // _ROW.size
        header = _HEADER.pack(_MAGIC, _VERSION, zlib.crc32(row_bytes, zlib.crc32(run_bytes)), runs, rows)
        batches[sack] = Batch(
            tokens[32 * at : 32 * at + 32], runs, rows, b"".join([header, run_bytes, row_bytes])
        )
    return batches


def _split_few(measures: Measures, sacks: int) -> dict[int, tuple[bytes, bytes]]:
    """For so few, numpy's calls would cost more than a loop."""
    bodies: dict[int, tuple[bytes, bytes]] = {}
    rows = map(_ROW.pack, measures.times_ns.tolist(), measures.values.view(np.int64).tolist())
    for run in zip(
        measures.keys.tolist(), measures.policy_ids.tolist(), measures.counts.tolist(), strict=True
    ):
        if run[2]:
            run_bytes, row_bytes = bodies.get(run[0] % sacks, (b"", b""))
            bodies[run[0] % sacks] = run_bytes + _RUN.pack(*run), row_bytes + b"".join(islice(rows, run[2]))
    return bodies


def _split_many(measures: Measures, sacks: int) -> dict[int, tuple[bytes, bytes]]:
    owners = (measures.keys % sacks).astype(np.uint16)  # which numpy sorts by radix
    owners[measures.counts == 0] = sacks
    sizes = np.bincount(owners, minlength=sacks)[:sacks]
    run_ends = sizes.cumsum()
    keys, policy_ids, counts, times_ns, values = measures.take(owners.argsort(kind="stable")[: run_ends[-1]])
    # Interleaved, so that a sack's share is two slices of bytes however many columns there are.
    runs, rows = np.empty((len(keys), 3), "<i8"), np.empty((len(times_ns), 2), "<i8")
    runs[:, 0], runs[:, 1], runs[:, 2] = keys, policy_ids, counts
    rows[:, 0], rows[:, 1] = times_ns, values.view(np.int64)
    filled = sizes.nonzero()[0]
    run_ends = run_ends[filled]
    run_edges, row_edges = (
        pairwise([0, *run_ends.tolist()]),
        pairwise([0, *counts.cumsum()[run_ends - 1].tolist()]),
    )
    return {
        sack: (runs[run:run_end].tobytes(), rows[row:row_end].tobytes())
        for sack, (run, run_end), (row, row_end) in zip(filled.tolist(), run_edges, row_edges, strict=True)
    }


def requeue(incoming: Incoming, queue: int, sack: int) -> bool:
    """Move the oldest batches of a queue that is no sack any more to one that is. False if it was empty."""
    queued = incoming.read(queue, max_batches=256, max_bytes=2**24)
    for (_, token), payload in queued:
        *_, runs, rows = _HEADER.unpack_from(payload.ljust(_HEADER.size, b"\0"))
        incoming.append({sack: Batch(token, runs, rows, payload)})
    incoming.remove(queue, [each.receipt for each in queued])
    return bool(queued)


def check_batch(payload: bytes) -> None:
    """Raise `Damaged` unless `decode_batches` can read this, or `TooNew` if a later release can."""
    if payload[:3] == _MAGIC and payload[3:4] > bytes([_VERSION]):
        raise TooNew(f"a batch has version {payload[3]}")
    if len(payload) < _HEADER.size:
        raise Damaged(f"a batch of {len(payload)} bytes has no header")
    magic, version, checksum, runs, rows = _HEADER.unpack_from(payload)
    if magic != _MAGIC or not version:
        raise Damaged(f"a batch has the unknown format {payload[:4]!r}")
    body = memoryview(payload)[_HEADER.size :]
    if len(body) != _RUN.size * runs + _ROW.size * rows or zlib.crc32(body) != checksum:
        raise Damaged("a batch fails its checksum")


def decode_batches(payloads: Sequence[bytes]) -> Measures:
    """The measures of checked batches, in their order."""
    cuts = [_HEADER.size + _RUN.size * _HEADER.unpack_from(payload)[3] for payload in payloads]
    pairs = list(zip(payloads, cuts, strict=True))
    runs = np.frombuffer(b"".join(payload[_HEADER.size : cut] for payload, cut in pairs), "<i8").reshape(
        -1, 3
    )
    rows = np.frombuffer(b"".join(payload[cut:] for payload, cut in pairs), "<i8").reshape(-1, 2)
    keys, policy_ids, counts = runs.T.astype(np.int64, order="C")
    times_ns, bits = rows.T.astype(np.int64, order="C")
    return Measures(keys, policy_ids, counts, times_ns, bits.view(np.float64))


def count_waiting(incoming: Incoming, sacks: Collection[int]) -> dict[int, int]:
    """Measures by key, in the oldest batches of these sacks."""
    waiting: Counter[int] = Counter()
    for sack in sacks:
        for batch in incoming.read(
            sack, 1 + _COUNTED_BATCHES // len(sacks), 1 + _COUNTED_BYTES // len(sacks)
        ):
            room = _COUNTED_METRICS - len(waiting)
            with contextlib.suppress(Damaged, TooNew):  # the pass that meets it reports it
                check_batch(batch.payload)
                runs = decode_batches([batch.payload])
                for key, count in zip(runs.keys[:room].tolist(), runs.counts[:room].tolist(), strict=True):
                    waiting[key] += count
    return waiting
