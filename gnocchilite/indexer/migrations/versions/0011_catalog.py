"""Keep what agents say beside their samples, and which of their series feeds a metric."""

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey

from gnocchilite.indexer.sql.schema import Exact, RowKey

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "catalog",
        Column("tenant", Exact(255), primary_key=True),
        Column("kind", Exact(15), primary_key=True),
        Column("name", Exact(255), primary_key=True),
        Column("creator", Exact(255), nullable=False),
        Column("document", Exact(), nullable=False),
        Column("seen_ns", BigInteger, nullable=False),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )
    metric = ForeignKey("metrics.metric_key", name="fk_feeders_metric_key", ondelete="CASCADE")
    op.create_table(
        "feeders",
        Column("metric_key", RowKey, metric, primary_key=True, autoincrement=False),
        Column("digest", BigInteger, nullable=False),
        if_not_exists=True,
        mysql_engine="InnoDB",
    )
