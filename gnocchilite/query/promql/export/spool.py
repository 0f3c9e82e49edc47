"""Remote read's reply of samples, which is one block of Snappy around one protobuf message.

Both begin with their lengths, so the reply waits in a temporary file until it is whole.
"""

import contextlib
from collections.abc import Iterator
from typing import IO

from gnocchilite import _core
from gnocchilite.model.errors import TooLarge

MAX_BYTES = 2**30  # about 55 million samples, which the client must hold all at once
_FIRST_FIELD = b"\x0a"
_LENGTH_BYTES = 5
_LITERAL = bytes([_LENGTH_BYTES << 2])  # Snappy's tag for a field's number and length, left uncompressed
_READ_BYTES = 2**18


def _varint(number: int, size: int) -> bytes:
    return bytes((number >> 7 * place & 127) | 128 * (place < size - 1) for place in range(size))


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._plain_bytes = file, 0

    def write(self, plain: bytes) -> None:
        self._plain_bytes += len(plain)
        if self._plain_bytes > MAX_BYTES:
            raise TooLarge(
                f"A reply of samples is limited to {MAX_BYTES // 2**20} MiB. "
                "Ask for fewer series or less time, or accept streamed chunks."
            )
        self._file.write(_core.snappy_elements(plain))

    @contextlib.contextmanager
    def message(self) -> Iterator[None]:
        """What is written inside is field 1 of the message around. Its length is filled in afterwards."""
        self._file.write(_LITERAL + _FIRST_FIELD + bytes(_LENGTH_BYTES))
        self._plain_bytes += 1 + _LENGTH_BYTES
        at, before = self._file.tell() - _LENGTH_BYTES, self._plain_bytes
        yield
        self._file.seek(at)
        self._file.write(_varint(self._plain_bytes - before, _LENGTH_BYTES))
        self._file.seek(0, 2)

    def block(self) -> Iterator[bytes]:
        self._file.seek(0)
        yield _varint(self._plain_bytes, max(-(-self._plain_bytes.bit_length() // 7), 1))
        while piece := self._file.read(_READ_BYTES):
            yield piece
