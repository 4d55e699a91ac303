"""Putting the price of lost thinking on the row that lost it. `billing/lost_thinking.py` has the method.

A conversation reports its stale blocks again on every request, so only the first request to lose a block pays for it.
First is by when it began, so a row that is written late takes its blocks back from one that came after it.
The row keeps the basis of its estimate, so that it can be priced again.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from ..billing.book import PriceBook
from ..billing.lost_thinking import Origin, price_lost_thinking
from ..binding.answers import Fate
from ..binding.findings import Finding, FindingKind, Found
from ..cache import Cache
from . import totals
from .lookups import fetch_by_keys
from .rows import BILLED_CALL_COLUMNS, Row, billed_call
from .schema import exchanges, lost_signatures
from .store import Store

_column = exchanges.c
_SOURCES = select(
    _column.id,
    _column.thinking_nano_usd,
    (func.coalesce(_column.thinking_received, 0) + func.coalesce(_column.redacted_received, 0)).label("blocks"),
    (_column.cache_read_tokens + _column.cache_write_tokens).label("cached"),
).where(_column.id.in_(bindparam("keys")))
_CLAIMS = select(lost_signatures).where(lost_signatures.c.signature.in_(bindparam("keys")))
_ROW = select(*_column["seq", "parent", "loss_basis", *BILLED_CALL_COLUMNS])
_NO_LOSS = dict.fromkeys(str(column.name) for column in _column if column.name.startswith("loss_"))


class Losses:
    def __init__(self, store: Store, prices: PriceBook) -> None:
        self._store, self._prices = store, prices
        self._waiting: list[tuple[Row, dict[bytes, Finding]]] = []
        self._lost_by: Cache[bytes, datetime] = Cache(200_000)
        self.caches = [self._lost_by]

    def add(self, row: Row, found: list[Found]) -> None:
        lost: dict[bytes, Finding] = {}
        started_at = row["started_at"]
        for finding, signatures in found:
            unreturned = finding.kind is FindingKind.THINKING_NOT_RETURNED
            # A request that failed lost nothing yet: its retry may bring the blocks back.
            if finding.fate is Fate.DROPPED or (unreturned and row["status"] == 200):
                for signature in signatures:
                    if not (known := self._lost_by.get(signature)) or started_at < known:
                        self._lost_by.put(signature, started_at)
                        lost[signature] = finding
        if lost:
            self._waiting.append((row, lost))

    def flush(self) -> None:
        """Once the rows are in `totals`. It takes a few statements, however many of them lost thinking."""
        if not self._waiting:
            return
        connection, waiting, self._waiting = self._store.flushed(), self._waiting, []
        signatures = {each for _, lost in waiting for each in lost}
        claims = {claim.signature: claim._asdict() for claim in fetch_by_keys(connection, _CLAIMS, signatures)}
        rows, overtaken = [], []
        for row, lost in sorted(waiting, key=lambda each: each[0]["started_at"]):
            won: list[Row] = []
            for signature, finding in lost.items():
                if (other := claims.get(signature)) and not (other["lost_at"] and row["started_at"] < other["lost_at"]):
                    continue
                overtaken += [other] if other else []
                claim = {"signature": signature, "seq": row["seq"], "lost_at": row["started_at"]}
                claims[signature] = claim | {"cause": finding.cause, "place": len(won)}
                won.append(claims[signature])
                self._store.hold(lost_signatures, won[-1])
            if won:
                rows.append((row, won, lost[won[0]["signature"]].fate is Fate.DROPPED))
        if overtaken:
            rows += self._give_up(connection, overtaken)
        if rows:
            self._price(rows)

    def _give_up(self, connection: Connection, claims: list[Row]) -> list[tuple[Row, list[Row], bool]]:
        """Delete claims that an earlier row has overtaken, and return what each of their rows is left with."""
        column = lost_signatures.c
        connection.execute(lost_signatures.delete().where(column.signature == bindparam("signature")), claims)
        left = []
        for row in connection.execute(_ROW.where(_column.seq.in_({each["seq"] for each in claims}))).all():
            rest = connection.execute(select(lost_signatures).where(column.seq == row.seq))
            won = sorted((each._asdict() for each in rest), key=itemgetter("place"))
            left.append((row._asdict(), won, row.loss_basis["dropped"]))
        return left

    def _price(self, rows: list[tuple[Row, list[Row], bool]]) -> None:
        for row, won, dropped in rows:
            row |= _NO_LOSS
            if won:
                origins = self._store.origins([claim["signature"] for claim in won])
                made_by = Counter(origin and origin.exchange for origin in origins)
                basis = {"origins": list(made_by.items()), "dropped": dropped}
                row |= {"loss_cause": won[0]["cause"], "loss_basis": basis}
        connection, losing = self._store.flushed(), [row for row, won, _ in rows if won]
        sources = load_sources(connection, losing)
        for row in losing:
            row |= loss_columns(self._prices, row, sources)
        changes = {row["seq"]: {name: row[name] for name in _NO_LOSS} for row, _, _ in rows}
        with totals.changing(connection, "seq IN :rows", rows=list(changes)):
            update_rows(connection, changes)


def sources_of(row: Mapping[str, Any]) -> list[str]:
    """The rows that an estimate rests on: those that made the blocks, and the conversation's previous request."""
    return [each for each in (row["parent"], *(origin for origin, _ in row["loss_basis"]["origins"])) if each]


def load_sources(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> dict[str, Row]:
    ids = {each for row in rows for each in sources_of(row)}
    return {source.id: source._asdict() for source in fetch_by_keys(connection, _SOURCES, ids)}


def loss_columns(prices: PriceBook, row: Mapping[str, Any], sources: Mapping[str, Row]) -> Row:
    origins = []
    for exchange, blocks in row["loss_basis"]["origins"]:
        if (source := sources.get(exchange)) and source["blocks"]:
            origins.append(Origin(source["thinking_nano_usd"], source["blocks"], min(blocks, source["blocks"])))
        else:
            origins.append(Origin(None, blocks, blocks))
    # Thinking that was never sent back was never cached, so its absence rewrites nothing.
    cached_before = sources.get(row["parent"], {}).get("cached") if row["loss_basis"]["dropped"] else 0
    lost = price_lost_thinking(prices, billed_call(row), origins, cached_before)
    return {
        "loss_blocks": sum(origin.blocks_dropped for origin in origins),
        "loss_unpriced_blocks": lost.unpriced_blocks,
        "loss_reasoning_nano_usd": lost.reasoning_nano_usd,
        "loss_cache_nano_usd": lost.cache_nano_usd,
    }


def update_rows(connection: Connection, changes: Mapping[int, Row]) -> None:
    """Set the same columns on each of these rows, which are given by `seq`."""
    if changes:
        update = exchanges.update().where(_column.seq == bindparam("row"))
        connection.execute(update, [columns | {"row": seq} for seq, columns in changes.items()])
