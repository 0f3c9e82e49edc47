"""The envelope of every stored piece: a checksum and the version of its kind. See docs/formats.md."""

import struct
import zlib
from typing import TypeVar

import msgspec

from gnocchilite.archive.format.codec import compress, decompress
from gnocchilite.model.errors import Damaged, TooNew

T = TypeVar("T", bound=msgspec.Struct)

# The version of each kind that is written. Readers take every version up to it.
VERSIONS = {"Page": 2, "IndexRecord": 2, "Manifest": 2, "Catalog": 2}
_CHECKSUM = struct.Struct("<I")
ENVELOPE_BYTES = _CHECKSUM.size + 1


def seal(body: bytes, kind: str) -> bytes:
    versioned = bytes([VERSIONS[kind]]) + body
    return _CHECKSUM.pack(zlib.crc32(versioned)) + versioned


def unseal(frame: bytes, what: str, kind: str = "Page") -> memoryview:
    versioned = memoryview(frame)[_CHECKSUM.size :]
    if not versioned or _CHECKSUM.unpack_from(frame)[0] != zlib.crc32(versioned):
        raise Damaged(f"{what} fails its checksum")
    if versioned[0] > VERSIONS[kind]:
        raise TooNew(f"{what} has version {versioned[0]}")
    return versioned[1:]


def version_of(frame: bytes | memoryview) -> int:
    return frame[_CHECKSUM.size]


def seal_record(record: msgspec.Struct) -> bytes:
    return seal(compress(msgspec.msgpack.encode(record)), type(record).__name__)


def unseal_record(frame: bytes, kind: type[T], what: str) -> T:
    return msgspec.msgpack.decode(decompress(unseal(frame, what, kind.__name__)), type=kind)
