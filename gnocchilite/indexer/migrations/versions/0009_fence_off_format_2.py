"""Stop any older process that was only frozen while its lease ran out, and name the installation.

Every statement may be repeated, since MySQL may have ended the transaction.
"""

import json
import secrets

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_DOCUMENTS = (
    ("resource_types", "name", "attributes"),
    ("policies", "id", "document"),
    ("settings", "name", "document"),
)


def upgrade() -> None:
    connection = op.get_bind()
    stored = connection.scalar(sa.text("SELECT document FROM settings WHERE name = 'storage'"))
    home = json.loads(_unmarked(stored or "{}"))
    home["installation"] = home.get("installation") or secrets.token_hex(16)
    if stored is None:
        op.execute("INSERT INTO settings (name, document) VALUES ('storage', '{}')")
    connection.execute(
        sa.text("UPDATE settings SET document = :home WHERE name = 'storage'"), {"home": json.dumps(home)}
    )
    # An older process reads one of these documents before each write, and refuses the new prefix.
    for table, key, column in _DOCUMENTS:
        for row, document in connection.execute(sa.text(f"SELECT {key}, {column} FROM {table}")).all():
            connection.execute(
                sa.text(f"UPDATE {table} SET {column} = :marked WHERE {key} = :row"),
                {"marked": "3:" + _unmarked(document), "row": row},
            )
    # These empty its caches, and make the commits fail that it has under way.
    op.execute("UPDATE policies SET revision = revision + 1")
    op.execute("DELETE FROM changes")
    highest = connection.scalar(sa.text("SELECT coalesce(max(epoch), 0) FROM sacks"))
    connection.execute(sa.text("UPDATE sacks SET epoch = epoch + :step"), {"step": highest + 1})


def _unmarked(document: str) -> str:
    return document.removeprefix("2:").removeprefix("3:")
