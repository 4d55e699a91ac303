"""The tables. docs/ledger.md describes them, and a test holds the migrations to them."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    FromClause,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
    text,
)

from .columns import JsonText, PackedJson, UtcTime

REVISION = "0003"
"""The latest migration. Reading commands check it without loading Alembic, which is slow to import."""

metadata = MetaData(naming_convention={"ix": "ix_%(column_0_label)s", "pk": "pk_%(table_name)s"})

ledger = Table(
    "ledger",
    metadata,
    Column("key_check", Text, primary_key=True),
    Column("last_seq", BigInteger, nullable=False),
)

_items = Index("ix_exchanges_batch_id", "batch_id", "custom_id", unique=True)


@event.listens_for(_items, "before_create")
def _index_batch_items_only(index: Index, connection: Connection, **_: object) -> None:
    """Passing `postgresql_where` to the index would load that dialect, 2 MB, beside SQLite's."""
    index.dialect_options[connection.dialect.name]["where"] = text("batch_id IS NOT NULL")


exchanges = Table(
    "exchanges",
    metadata,
    # Only INTEGER makes SQLite use the key as its row id.
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, index=True, unique=True),
    Column("request_id", Text, index=True),
    Column("kind", Text, nullable=False),
    Column("started_at", UtcTime, nullable=False, index=True),
    Column("service", Text, nullable=False),
    Column("service_verified", Boolean, nullable=False),
    Column("model", Text),
    Column("served_model", Text),
    Column("status", Integer),
    Column("outcome", Text, nullable=False),
    Column("error", Text),
    Column("stop_reason", Text),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cache_read_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Column("thinking_tokens", BigInteger),
    Column("usage", JsonText),
    Column("usage_is_final", Boolean, nullable=False),
    Column("cost_nano_usd", BigInteger),
    Column("thinking_nano_usd", BigInteger),
    Column("cost_label", Text, nullable=False),
    Column("price_version", Text),
    Column("thinking_mode", Text),
    Column("thinking_display", Text),
    Column("thinking_budget", BigInteger),
    Column("effort", Text),
    Column("thinking_sent", Integer),
    Column("redacted_sent", Integer),
    Column("thinking_received", Integer),
    Column("redacted_received", Integer),
    Column("first_byte_ms", BigInteger),
    Column("duration_ms", BigInteger, nullable=False),
    Column("method", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("client", Text),
    Column("client_version", Text),
    Column("organization", Text),
    Column("workspace", Text),
    Column("key_fingerprint", Text),
    Column("added", JsonText, nullable=False),
    Column("action", Text),
    Column("attempts", Integer, nullable=False),
    Column("details", JsonText, nullable=False),
    Column("not_analysed", Text),
    Column("conversation", Text, index=True),
    Column("parent", Text),
    Column("reported", PackedJson),
    Column("verdict", PackedJson),
    Column("lost_blocks", Integer, nullable=False),
    Column("hits", Integer, nullable=False),
    Column("kept", Integer, nullable=False),
    Column("misses", Integer, nullable=False),
    Column("false_alarms", Integer, nullable=False),
    Column("history_id", LargeBinary),
    Column("system_id", LargeBinary),
    Column("tools_id", LargeBinary),
    Column("turn_key", LargeBinary, index=True),
    Column("produced", LargeBinary),
    Column("batch_id", Text),
    Column("custom_id", Text),
    Column("loss_cause", Text),
    Column("loss_blocks", Integer),
    Column("loss_unpriced_blocks", Integer),
    Column("loss_reasoning_nano_usd", BigInteger),
    Column("loss_cache_nano_usd", BigInteger),
    Column("loss_basis", JsonText),
    _items,
)


def carries_thinking(rows: FromClause = exchanges) -> ColumnElement[bool]:
    return rows.c.thinking_sent + rows.c.redacted_sent > 0


totals = Table(
    "totals",
    metadata,
    Column("span", Text, primary_key=True),
    Column("start", UtcTime, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("service", "model", "workspace", "key", "effort", "cause")),
    Column("requests", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cache_read_tokens", BigInteger, nullable=False),
    Column("cache_write_tokens", BigInteger, nullable=False),
    Column("thinking_tokens", BigInteger, nullable=False),
    Column("counted_output_tokens", BigInteger, nullable=False),
    Column("budget_set_tokens", BigInteger, nullable=False),
    Column("budget_used_tokens", BigInteger, nullable=False),
    Column("cost_nano_usd", BigInteger, nullable=False),
    Column("thinking_nano_usd", BigInteger, nullable=False),
    Column("counted_nano_usd", BigInteger, nullable=False),
    Column("lower_bound_requests", BigInteger, nullable=False),
    Column("lower_bound_nano_usd", BigInteger, nullable=False),
    Column("notional_requests", BigInteger, nullable=False),
    Column("notional_nano_usd", BigInteger, nullable=False),
    Column("unpriced_requests", BigInteger, nullable=False),
    Column("loss_blocks", BigInteger, nullable=False),
    Column("loss_unpriced_blocks", BigInteger, nullable=False),
    Column("loss_reasoning_nano_usd", BigInteger, nullable=False),
    Column("loss_cache_nano_usd", BigInteger, nullable=False),
    Column("loss_unpriced_rewrites", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("service", Text, nullable=False),
    Column("service_verified", Boolean, nullable=False),
    Column("key_fingerprint", Text),
    Column("workspace", Text),
    Column("created_at", UtcTime, nullable=False, index=True),
    Column("ended_at", UtcTime),
    Column("items", BigInteger),
    Column("succeeded", BigInteger),
    Column("items_read", BigInteger, nullable=False),
    Column("succeeded_read", BigInteger, nullable=False),
)

repricings = Table(
    "repricings",
    metadata,
    Column("seq", BigInteger, primary_key=True),
    Column("repriced_at", UtcTime, primary_key=True),
    Column("old_nano_usd", BigInteger),
    Column("new_nano_usd", BigInteger),
    Column("old_label", Text, nullable=False),
    Column("new_label", Text, nullable=False),
    Column("old_price_version", Text),
    Column("new_price_version", Text),
    sqlite_with_rowid=False,
)

lost_signatures = Table(
    "lost_signatures",
    metadata,
    Column("signature", LargeBinary, primary_key=True),
    Column("seq", BigInteger, nullable=False, index=True),
    Column("lost_at", UtcTime),
    Column("cause", Text),
    Column("place", Integer),
    sqlite_with_rowid=False,
)

# Nodes and origins keep their row ids on SQLite. Their keys are random, and a small index takes those more cheaply.
nodes = Table(
    "nodes",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("parent", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

origins = Table(
    "origins",
    metadata,
    Column("signature", LargeBinary, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

handles = Table(
    "handles",
    metadata,
    Column("handle", LargeBinary, primary_key=True),
    Column("record", LargeBinary, nullable=False),
    Column("exchange", Text, nullable=False, index=True),
    sqlite_with_rowid=False,
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("service", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("fate", Text, nullable=False),
    Column("conversation", Text, nullable=False, index=True),
    Column("first_seq", BigInteger, nullable=False, index=True),
    Column("first_exchange", Text, nullable=False),
    Column("first_at", UtcTime, nullable=False),
    Column("last_exchange", Text, nullable=False),
    Column("last_at", UtcTime, nullable=False, index=True),
    Column("at", Text),
    Column("requests", BigInteger, nullable=False),
)

incident_blocks = Table(
    "incident_blocks",
    metadata,
    Column("signature", LargeBinary, primary_key=True),
    Column("incident", LargeBinary, primary_key=True, index=True),
    Column("first_exchange", Text, nullable=False),
    sqlite_with_rowid=False,
)

lessons = Table(
    "lessons",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("other", Text, primary_key=True),
    Column("value", Boolean, nullable=False),
    Column("exchange", Text, nullable=False),
    Column("learnt_at", UtcTime, nullable=False),
)

captures = Table(
    "captures",
    metadata,
    Column("service", Text, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("content", Text, nullable=False),
    Column("seen_at", UtcTime, nullable=False, index=True),
)

provisional = Table(
    "provisional",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("conversation", Text, nullable=False, index=True),
    Column("started_at", UtcTime, nullable=False),
    Column("due", UtcTime, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

awaited = Table(
    "awaited",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("conversation", Text, primary_key=True),
    Column("due", UtcTime, nullable=False, index=True),
)

revisions = Table(
    "revisions",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("made_at", UtcTime, nullable=False, index=True),
    Column("exchange", Text, index=True),
    Column("signatures", LargeBinary),
)

erasures = Table(
    "erasures",
    metadata,
    Column("service", LargeBinary, primary_key=True),
    Column("until", UtcTime, nullable=False),
)

closed_batches = Table("closed_batches", metadata, Column("id", Text, primary_key=True))
