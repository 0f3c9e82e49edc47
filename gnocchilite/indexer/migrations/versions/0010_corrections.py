"""Record who corrected a resource's past."""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, inspect

from gnocchilite.indexer.sql.schema import Exact, RowKey

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    resource = ForeignKey("resources.id", name="fk_corrections_resource_id", ondelete="CASCADE")
    op.create_table(
        "corrections",
        Column("id", RowKey, primary_key=True),
        Column("resource_id", Exact(36), resource, nullable=False),
        Column("attribute", Exact(255), nullable=False),
        Column("old_value", Exact(), nullable=False),
        Column("new_value", Exact(), nullable=False),
        Column("start_ns", BigInteger, nullable=False),
        Column("end_ns", BigInteger),
        Column("corrected_ns", BigInteger, nullable=False),
        Column("corrected_by", Exact(255)),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )
    if not inspect(op.get_bind()).has_index("corrections", "ix_corrections_resource_id"):
        op.create_index("ix_corrections_resource_id", "corrections", ["resource_id"])
