"""Give SQLite fewer and smaller indexes."""

from alembic import op
from sqlalchemy import text

revision = "0007"
down_revision = "0006"

_PARTIAL = {
    "original_resource_id": "length(original_resource_id) != 64",
    "user_id": "user_id IS NOT NULL",
    "project_id": "project_id IS NOT NULL",
    "ended_ns": "ended_ns IS NOT NULL",
}


def upgrade() -> None:
    if op.get_bind().dialect.name != "sqlite":
        return
    for name in ("id", "name"):
        op.drop_index(f"ix_metrics_{name}")
    for name in (*_PARTIAL, "type", "revision_start_ns"):
        op.drop_index(f"ix_resources_{name}")
    for name, condition in _PARTIAL.items():
        op.create_index(f"ix_resources_{name}", "resources", [name], sqlite_where=text(condition))
    op.create_index(
        "ix_resources_type",
        "resources",
        ["type", "revision_start_ns", "started_ns", "id"],
        sqlite_where=text("type != 'prometheus_labels'"),
    )
    op.create_index("ix_resources_revision", "resources", ["revision_start_ns"])
