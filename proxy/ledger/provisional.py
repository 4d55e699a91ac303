"""Rows that were judged without something that another replica may still have in its journal.

Such a row is stored at once, as it was judged. Its record is kept beside it, and is judged again when the origin,
thread or turn that it missed arrives, or for the last time when the wait is over. The later rows of its conversation
build on it, so they wait with it. Nothing here knows which replicas there are: one that has never reached the database
is waited for like any other.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from ..binding.answers import Fate
from ..binding.findings import Finding, FindingKind
from ..cache import Cache
from ..exchange import Exchange, encoded_in_steps
from .conclusions import Conclusions
from .inserts import insert_new
from .lookups import fetch_by_keys
from .rows import Row
from .schema import awaited, provisional, revisions
from .verdicts import StoredVerdict

PATIENCE = timedelta(minutes=15)
SHARED_DIALECTS = ("postgresql",)
# For this long, what was waited for in vain is not waited for again.
_REMEMBERED = timedelta(days=1)
_TRIM_EVERY = timedelta(minutes=1)
_OVERDUE_AT_ONCE = 200
_FROM_ABSENCE = (FindingKind.UNPREDICTED_DROP, FindingKind.THINKING_NOT_RETURNED)

_OF_KEYS = awaited.c.key.in_(bindparam("keys"))
_AWAITED = select(awaited).where(_OF_KEYS)
_DUE = select(awaited.c.key, func.min(awaited.c.due)).where(_OF_KEYS).group_by(awaited.c.key)
_WAITS = (
    select(provisional.c.conversation, func.min(provisional.c.started_at), func.max(provisional.c.due))
    .where(provisional.c.conversation.in_(bindparam("keys")))
    .group_by(provisional.c.conversation)
)


class Judgment(NamedTuple):
    exchange: Exchange
    row: Row
    conclusions: Conclusions


def is_certain(finding: Finding, verdict: StoredVerdict) -> bool:
    """Whether a provisional row's finding is filed now: it stands whatever arrives, or users are failing."""
    if finding.kind is FindingKind.BLOCK_DAMAGED or finding.fate is Fate.REJECTED:
        return True
    return finding.kind not in _FROM_ABSENCE and set(finding.paths).isdisjoint(verdict.undecided_paths())


def signatures_made(exchange: Exchange) -> list[bytes]:
    if not (turn := exchange.reply.turn):
        return []
    summaries = (block.strict for block in turn.message.blocks if block.signed)
    return [*(thought.signature for thought in turn.message.thoughts), *summaries]


class Provisional:
    def __init__(self) -> None:
        self._connection: Connection
        self._now = self._trimmed_at = datetime.min.replace(tzinfo=UTC)
        self._is_shared = self._any = False
        self._given_up: Cache[bytes, bool] = Cache(100_000)

    def begin(self, connection: Connection, *, others_wrote: bool) -> None:
        self._connection, self._now = connection, datetime.now(UTC)
        self._is_shared = connection.dialect.name in SHARED_DIALECTS
        if self._is_shared and (others_wrote or self._any):
            self._any = connection.scalar(select(provisional.c.seq).limit(1)) is not None

    def keep(self, judgments: Sequence[Judgment]) -> set[int]:
        """Keep the records of those that may change, and return the `seq` of each."""
        if not self._is_shared:
            return set()
        missed = {key for each in judgments for key in each.conclusions.missed if not self._given_up.get(key)}
        if not (missed or self._any):
            return set()
        due_of = self._due_times(missed)
        conversations = {each.row["conversation"] for each in judgments} - {None}
        waits = {name: (since, due) for name, since, due in fetch_by_keys(self._connection, _WAITS, conversations)}
        kept = []
        wanted: dict[tuple[bytes, str], Row] = {}
        for exchange, row, conclusions in judgments:
            name, started_at = row["conversation"], exchange.started_at
            since, others_due = waits.get(name, (started_at, self._now))
            keys = conclusions.missed & due_of.keys()
            due = max([others_due if since <= started_at else self._now, *(due_of[key] for key in keys)])
            if due > self._now:
                waits[name] = (min(since, started_at), max(due, others_due))
                wanted |= {(key, name): {"key": key, "conversation": name, "due": due_of[key]} for key in keys}
                record = encoded_in_steps(msgspec.structs.replace(exchange, captured=None))
                kept.append(
                    {"seq": row["seq"], "conversation": name, "started_at": started_at, "due": due, "record": record}
                )
        insert_new(self._connection, provisional, kept)
        insert_new(self._connection, awaited, list(wanted.values()))
        self._any |= bool(kept)
        return {each["seq"] for each in kept}

    def take_woken(self, arrivals: Iterable[Judgment]) -> dict[int, Exchange]:
        """Records to judge again, oldest first: from each arrival on, those of the conversations that missed it."""
        if not self._any:
            return {}
        made_at = {
            key: exchange.started_at
            for exchange, _, conclusions in arrivals
            for key in (*signatures_made(exchange), *exchange.reply.handles, conclusions.turn_key)
            if key
        }
        since: dict[str, datetime] = {}
        found = list(fetch_by_keys(self._connection, _AWAITED, made_at))
        for key, name, _ in found:
            since[name] = min(made_at[key], since.get(name, made_at[key]))
        if not found:
            return {}
        arrived = [{"arrived": key} for key in {each.key for each in found}]
        self._connection.execute(awaited.delete().where(awaited.c.key == bindparam("arrived")), arrived)
        column = provisional.c
        return self._take((column.conversation == name) & (column.started_at > time) for name, time in since.items())

    def take_overdue(self) -> dict[int, Exchange]:
        if not self._any:
            return {}
        if self._now - self._trimmed_at > _TRIM_EVERY:
            self._trimmed_at, long_ago = self._now, self._now - _REMEMBERED
            self._connection.execute(awaited.delete().where(awaited.c.due < long_ago))
            of_rows = revisions.c.exchange.is_not(None)
            self._connection.execute(revisions.delete().where(of_rows, revisions.c.made_at < long_ago))
        column = provisional.c
        overdue = select(column.seq).where(column.due <= self._now).order_by(column.due, column.started_at)
        return self._take([column.seq.in_(overdue.limit(_OVERDUE_AT_ONCE))])

    def _take(self, conditions: Iterable[ColumnElement[bool]]) -> dict[int, Exchange]:
        taking = provisional.delete().returning(provisional.c.seq, provisional.c.record)
        rows = [row for condition in conditions for row in self._connection.execute(taking.where(condition))]
        taken = [(seq, msgspec.json.decode(record, type=Exchange)) for seq, record in rows]
        return dict(sorted(taken, key=lambda each: (each[1].started_at, each[0])))

    def _due_times(self, keys: set[bytes]) -> dict[bytes, datetime]:
        """The wait for a key runs from when any row first missed it. Keys whose wait is over are left out."""
        due_of = dict.fromkeys(keys, self._now + PATIENCE)
        for key, due in fetch_by_keys(self._connection, _DUE, keys):
            due_of[key] = due
            if due <= self._now:
                self._given_up.put(key, True)
                del due_of[key]
        return due_of
