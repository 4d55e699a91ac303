"""One batch of journal records into the database, in one transaction, each exactly once."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, Table, bindparam, select
from sqlalchemy.exc import SQLAlchemyError

from ..billing.book import PriceBook
from ..binding.findings import Found
from ..binding.models import Knowledge, ModelTable, Question
from ..cache import Ageing
from ..exchange import Exchange
from ..health import Health, Trouble
from ..problems import SetupError
from ..wire.usage import tokens
from . import batches, revisions, schema, tombstones, totals, verdicts
from .batch_requests import keep_requests, rejoin_requests
from .conclusions import HISTORY_MISSING, Concluder, Conclusions
from .incidents import Incidents, incident_id
from .inserts import already_stored, upsert
from .lookups import fetch_by_keys, load_lessons
from .losses import Losses, update_rows
from .provisional import Judgment, Provisional, is_certain, signatures_made
from .rows import Row, billed_call, exchange_row, price_columns
from .store import Store, split_digests

_FILED = select(*schema.exchanges.c["seq", "id", "service", "conversation", "verdict"]).where(
    schema.exchanges.c.seq.in_(bindparam("keys"))
)
_CONCLUDED = (
    *("thinking_sent", "redacted_sent", "details", "not_analysed", "conversation", "parent", "verdict", "lost_blocks"),
    *("hits", "kept", "misses", "false_alarms", "history_id", "system_id", "tools_id", "turn_key", "produced"),
)
"""The columns that judging a row again can change. `totals` sums none of them."""


class Stored(NamedTuple):
    row: Row
    conclusions: Conclusions


class IngestSetup(NamedTuple):
    key_check: str
    models: ModelTable
    prices: PriceBook
    health: Health
    on_gap: Callable[[], None]
    """Called when a record builds on history that the ledger lacks, and when history is deleted."""


class Ingest:
    """Holds caches that run ahead of the commit. After a failed transaction, make a new one."""

    def __init__(self, setup: IngestSetup) -> None:
        self._setup = setup
        self._knowledge = Knowledge(setup.models, {})
        self._last_seq: int | None = None
        self._seq = 0
        self._erased: dict[bytes, datetime] = {}
        self._ageing = Ageing()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._store = Store()
        self._concluder = Concluder(self._store, self._knowledge)
        self._incidents = Incidents(self._store)
        self._losses = Losses(self._store, self._setup.prices)
        self._provisional = Provisional()

    def write(self, connection: Connection, exchanges: list[Exchange]) -> list[Stored]:
        seq = self._seq = self._begin(connection)
        new = {exchange.id: exchange for exchange in exchanges}
        for done in already_stored(connection, schema.exchanges.c.id, tuple(new)):
            del new[done]
        admitted = self._admit(connection, [*new.values()])
        keep_requests(self._store, admitted)
        rejoin_requests(self._store, admitted)
        judgments = [self._add(exchange) for exchange in admitted]
        totals.add_written(self._store.flushed(), seq, self._seq)
        waiting = self._provisional.keep(judgments)
        for each in judgments:
            if each.conclusions.found:
                self._incidents.add(each.row, ((found, each.row["seq"]) for found in self._settle(each, waiting)))

        arrivals = judgments + self._judge_again(self._provisional.take_overdue())
        while woken := self._provisional.take_woken(arrivals):
            arrivals = self._judge_again(woken)
        self._incidents.flush()
        self._losses.flush()
        connection = self._store.flushed()
        if self._seq != seq:
            connection.execute(schema.ledger.update().values(last_seq=self._seq))
        self._last_seq = self._seq
        caches = [*self._store.caches, *self._concluder.caches, *self._incidents.caches, *self._losses.caches]
        self._ageing.tick(caches, time.monotonic())
        return [Stored(row, conclusions) for _, row, conclusions in judgments]

    def _begin(self, connection: Connection) -> int:
        key_check, seq = connection.execute(select(schema.ledger)).first() or (None, 0)
        if key_check is None:
            connection.execute(schema.ledger.insert().values(key_check=self._setup.key_check, last_seq=0))
        elif key_check != self._setup.key_check:
            raise SetupError(
                "this ledger was written under another secret, so nothing is written to it; "
                "set THINKLEDGER_SECRET to that secret, or restore the data directory's `secret` file"
            )
        others_wrote = seq != self._last_seq
        revised = revisions.since(connection, self._last_seq) if others_wrote else None
        if revised and revised.deleted:
            self._start_afresh()
            self._setup.on_gap()
            self._erased = tombstones.load_erasures(connection)
        self._store.begin(connection, others_wrote=others_wrote)
        self._provisional.begin(connection, others_wrote=others_wrote)
        if revised and revised.signatures:
            self._store.refresh(split_digests(b"".join(revised.signatures)))
            self._concluder.forget_edits()
            self._incidents.forget()
        if others_wrote:
            self._knowledge.learnt = load_lessons(connection)
        return int(seq)

    def _admit(self, connection: Connection, records: list[Exchange]) -> list[Exchange]:
        records = tombstones.without_erased(records, self._erased)
        return batches.admit(connection, tombstones.without_closed_batches(connection, records))

    def _add(self, exchange: Exchange) -> Judgment:
        self._seq += 1
        judgment = self._judge(self._seq, exchange)
        self._store.hold(schema.exchanges, judgment.row)
        if judgment.conclusions.lessons:
            self._store_lessons(exchange, judgment.conclusions.lessons)
        if exchange.captured:
            self._store_captures(exchange, exchange.captured)
        return judgment

    def _judge(self, seq: int, exchange: Exchange) -> Judgment:
        health = self._setup.health
        try:
            result = self._concluder.conclude(exchange)
        except SQLAlchemyError:
            raise
        except Exception as error:
            health.report_bug(Trouble.ANALYSIS_FAILED, error)
            result = Conclusions(tokens(exchange.reply.usage), not_analysed=Trouble.ANALYSIS_FAILED.value)
        if result.not_analysed == HISTORY_MISSING:
            health.report(Trouble.HISTORY_MISSING)
            self._setup.on_gap()
        row = exchange_row(seq, exchange, result)
        row |= price_columns(self._setup.prices.price(billed_call(row)))
        return Judgment(exchange, row, result)

    def _settle(self, judgment: Judgment, waiting: set[int]) -> list[Found]:
        """Price a row's losses unless it is waiting, and return the findings that can be filed by now."""
        _, row, result = judgment
        if row["seq"] in waiting and result.verdict:
            return [each for each in result.found if is_certain(each.finding, result.verdict)]
        self._losses.add(row, result.found)
        return result.found

    def _judge_again(self, records: dict[int, Exchange]) -> list[Judgment]:
        if not records:
            return []
        connection = self._store.flushed()
        before = {row.seq: row._asdict() for row in fetch_by_keys(connection, _FILED, records)}
        first_seq = self._incidents.withdraw({pair for row in before.values() for pair in _filed(row)})
        self._concluder.forget_edits()
        self._store.forget_precedents()
        judgments = [self._judge_as_then(seq, exchange) for seq, exchange in records.items()]
        self._store.forget_precedents()
        self._knowledge.learnt = load_lessons(connection)

        waiting = self._provisional.keep(judgments)
        for each in judgments:
            self._seq += 1
            revision = {"seq": self._seq, "made_at": datetime.now(UTC), "exchange": each.exchange.id}
            self._store.hold(schema.revisions, revision | {"signatures": b"".join(signatures_made(each.exchange))})
            # Alerting must meet a finding that is new, and not meet again one that only moves to another conversation.
            old, found = before[each.row["seq"]], self._settle(each, waiting)
            self._incidents.add(
                each.row, ((it, first_seq.get(incident_id(old, it.finding), self._seq)) for it in found)
            )
        return judgments

    def _judge_as_then(self, seq: int, exchange: Exchange) -> Judgment:
        """Without what its own report, or a later one, has taught since."""
        self._store.make_way(exchange.id, signatures_made(exchange))
        self._knowledge.learnt = load_lessons(self._store.flushed(), exchange.started_at)
        judgment = self._judge(seq, exchange)
        connection = self._store.flushed()
        update_rows(connection, {seq: {name: judgment.row[name] for name in _CONCLUDED}})
        if lessons := judgment.conclusions.lessons:
            latest = load_lessons(connection)
            if unreversed := {question: it for question, it in lessons.items() if latest.get(question, it) == it}:
                self._store_lessons(exchange, unreversed)
        return judgment

    def _store_lessons(self, exchange: Exchange, lessons: dict[Question, bool]) -> None:
        source = {"exchange": exchange.id, "learnt_at": exchange.started_at}
        rows = [question._asdict() | {"value": value} | source for question, value in lessons.items()]
        self._replace(schema.lessons, rows, ["value", *source])

    def _store_captures(self, exchange: Exchange, captured: dict[bytes, str]) -> None:
        source = {"service": exchange.caller.service, "seen_at": exchange.started_at}
        rows = [source | {"digest": digest, "content": content} for digest, content in captured.items()]
        self._replace(schema.captures, rows, ["seen_at"])

    def _replace(self, table: Table, rows: list[Row], columns: list[str]) -> None:
        connection = self._store.flushed()
        insert = upsert(connection.dialect.name, table)
        changes = {name: insert.excluded[name] for name in columns}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)


def _filed(row: Row) -> set[tuple[bytes, str]]:
    """The incidents that a waiting row counts in, each with the row's id."""
    verdict = verdicts.load(row["verdict"]) or verdicts.NOTHING_TO_SAY
    return {(incident_id(row, finding), row["id"]) for finding in verdict.findings if is_certain(finding, verdict)}
