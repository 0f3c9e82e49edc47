"""Keep which series has a key that several want, after a rule has dropped a label."""

from alembic import op
from sqlalchemy import BigInteger, Column, inspect

from gnocchilite.indexer.sql.schema import RowKey

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "claims",
        Column("series_key", RowKey, primary_key=True, autoincrement=False),
        Column("origin", BigInteger, nullable=False),
        Column("renewed_ns", BigInteger, nullable=False),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )
    if not inspect(op.get_bind()).has_index("claims", "ix_claims_renewed_ns"):
        op.create_index("ix_claims_renewed_ns", "claims", ["renewed_ns"])
