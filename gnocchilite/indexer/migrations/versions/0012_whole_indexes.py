"""Give SQLite whole indexes in the place of those that left label sets out."""

from alembic import op

revision = "0012"
down_revision = "0011"

_COLUMNS = {
    "original_resource_id": ["original_resource_id"],
    "type": ["type", "revision_start_ns", "started_ns", "id"],
}


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        for name, columns in _COLUMNS.items():
            op.drop_index(f"ix_resources_{name}")
            op.create_index(f"ix_resources_{name}", "resources", columns)
