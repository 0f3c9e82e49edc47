"""JSON documents that say which format they belong to, in a way that the first release cannot read.

It reads one before every write, so they stop a process of it that wakes after an upgrade.
"""

from typing import Any

import msgspec
from sqlalchemy import Column, Connection, select

from gnocchilite.indexer.sql.dialects import to_json
from gnocchilite.indexer.sql.schema import settings
from gnocchilite.model.errors import TooNew

FORMAT_SETTING = "format"
STORAGE_SETTING = "storage"  # where the archives are, after a move
_MARK = "2:"
_FORMAT = select(settings.c.document).where(settings.c.name == FORMAT_SETTING)


def stored_format(connection: Connection) -> int:
    return int(from_document(connection.scalar(_FORMAT) or "1"))


def to_document(value: Any) -> str:
    return _MARK + to_json(value)


def from_document(document: str) -> Any:
    if document[0].isdigit() and document[1:2] == ":" and not document.startswith(_MARK):
        raise TooNew(f"The indexer has a document of format {document[0]}")
    return msgspec.json.decode(document.removeprefix(_MARK))


def mark_all(connection: Connection, column: Column[str], **changes: Any) -> None:
    [key] = column.table.primary_key
    for row, document in connection.execute(select(key, column).order_by(key).with_for_update()).all():
        marked = {column.name: _MARK + document.removeprefix(_MARK)}
        connection.execute(column.table.update().where(key == row).values(**marked, **changes))
