"""Findings, folded into one incident for each service, kind, cause, fate and conversation."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from blake3 import blake3
from sqlalchemy import Insert, bindparam, case, select

from ..binding.findings import Finding, Found
from ..binding.records import DIGEST_SIZE
from ..cache import Cache
from . import schema
from .inserts import upsert
from .lookups import fetch_by_keys
from .store import Store

Row = dict[str, Any]
_column = schema.incidents.c
_FIRST_SEQ = select(_column.id, _column.first_seq).where(_column.id.in_(bindparam("keys")))


def _names(row: Mapping[Any, Any], finding: Finding) -> Row:
    fault = {"kind": finding.kind.value, "cause": finding.cause, "fate": finding.fate.value}
    return {"service": row["service"]} | fault | {"conversation": row["conversation"]}


def incident_id(row: Mapping[Any, Any], finding: Finding) -> bytes:
    return blake3("\n".join(_names(row, finding).values()).encode()).digest(DIGEST_SIZE)


class Incidents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._changed: dict[bytes, Row] = {}
        # Stale blocks come back on every request. Knowing them spares the database a no-op insert for each.
        self._known: Cache[bytes, bool] = Cache(200_000)
        self.caches = [self._known]

    def add(self, row: Row, found: Iterable[tuple[Found, int]]) -> None:
        """Each finding comes with the `seq` at which alerting will meet its incident, should that be new."""
        seen, started_at = set(), row["started_at"]
        for (finding, signatures), seq in found:
            key = incident_id(row, finding)
            incident = self._changed.setdefault(
                key, {"id": key, "requests": 0, "first_seq": seq} | _names(row, finding)
            )
            if key not in seen:
                seen.add(key)
                incident["requests"] += 1
                if "first_at" not in incident or started_at < incident["first_at"]:
                    incident |= {"first_exchange": row["id"], "first_at": started_at}
                if started_at >= incident.get("last_at", started_at):
                    incident |= {"last_exchange": row["id"], "last_at": started_at, "at": finding.at}
            for signature in signatures:
                if not self._known.get(key + signature):
                    self._known.put(key + signature, True)
                    block = {"signature": signature, "incident": key, "first_exchange": row["id"]}
                    self._store.hold(schema.incident_blocks, block)

    def withdraw(self, filed: set[tuple[bytes, str]]) -> dict[bytes, int]:
        """Take exchanges out of incidents, before they are judged again. Returns each incident's `first_seq`."""
        if not filed:
            return {}
        self.flush()
        self.forget()
        connection, block = self._store.flushed(), schema.incident_blocks.c
        counts = [{"key": key, "count": count} for key, count in Counter(key for key, _ in filed).items()]
        first_seq = dict(fetch_by_keys(connection, _FIRST_SEQ, {key for key, _ in filed}))
        named = _column.id == bindparam("key")
        fewer = schema.incidents.update().where(named).values(requests=_column.requests - bindparam("count"))
        connection.execute(fewer, counts)
        connection.execute(schema.incidents.delete().where(named, _column.requests <= 0), counts)
        brought = (block.incident == bindparam("key")) & (block.first_exchange == bindparam("row"))
        connection.execute(schema.incident_blocks.delete().where(brought), [{"key": k, "row": r} for k, r in filed])
        return first_seq

    def forget(self) -> None:
        self._known.clear()

    def flush(self) -> None:
        if not self._changed:
            return
        connection = self._store.flushed()
        connection.execute(_folding_in(connection.dialect.name), [*self._changed.values()])
        self._changed = {}


@cache
def _folding_in(dialect: str) -> Insert:
    insert = upsert(dialect, schema.incidents)
    old, new = _column, insert.excluded
    ends = {
        name: case((is_further, new[name]), else_=old[name])
        for is_further, names in (
            (new["first_at"] < old["first_at"], ("first_exchange", "first_at")),
            (new["last_at"] >= old["last_at"], ("last_exchange", "last_at", "at")),
        )
        for name in names
    }
    changes = ends | {"requests": old["requests"] + new["requests"]}
    return insert.on_conflict_do_update(index_elements=["id"], set_=changes)
