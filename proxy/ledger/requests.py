"""Reading rows of `exchanges`, as the fields that users see."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, func, or_, select

from ..binding.answers import Score
from ..binding.block_findings import DAMAGE
from ..wire.values import Json
from . import verdicts
from .schema import exchanges, totals
from .totals import SPANS

_ROWS_PER_FETCH = 1000
_QUIET_SECONDS = 1
_ORDER = (exchanges.c.started_at, exchanges.c.seq)
_INTERNAL = ("seq", "verdict", "history_id", "system_id", "tools_id", "turn_key", "produced", "loss_basis")
_MONEY = {
    "cost_nano_usd": "cost_usd",
    "thinking_nano_usd": "thinking_cost_usd",
    "loss_reasoning_nano_usd": "loss_reasoning_usd",
    "loss_cache_nano_usd": "loss_cache_usd",
}
_SHOWN = [str(column.name) for column in exchanges.columns if column.name not in _INTERNAL + Score._fields]
FIELDS = [*(_MONEY.get(name, name) for name in _SHOWN), "predicted", "undecided", "causes", "findings"]
Progress = Callable[[int, int], None]
"""Told how much is done, and of how much."""


class Filter(NamedTuple):
    service: str | None = None
    model: str | None = None
    kind: str | None = None
    outcome: str | None = None
    status: int | None = None
    conversation: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    lost: bool = False

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        column = exchanges.c
        for name in ("service", "kind", "outcome", "status", "conversation"):
            if (value := getattr(self, name)) is not None:
                yield column[name] == value
        if self.model:
            yield or_(column.model == self.model, column.served_model == self.model)
        if self.since:
            yield column.started_at >= self.since
        if self.until:
            yield column.started_at < self.until
        if self.lost:
            # Thinking that the client left out is counted only in the estimate of loss.
            yield or_(column.lost_blocks > 0, column.loss_blocks > 0, column.error.in_(list(DAMAGE)))


def list_requests(
    connection: Connection,
    wanted: Filter,
    *,
    last: int | None = None,
    through: int | None = None,
    progress: Progress | None = None,
) -> Iterator[Json]:
    """Matching rows, oldest first. `through` leaves out those stored after a `latest_seq`."""
    query = select(exchanges)
    if through is not None:
        query = query.where(exchanges.c.seq + 0 <= through)  # `+ 0`: the index on time is the one to use
    if last is None:
        for part in _parts(connection, wanted, progress):
            yield from _streamed(connection, query.where(*part.conditions()))
        return
    newest: list[RowMapping] = []
    for part in _parts(connection, wanted, progress, newest_first=True):
        newest += _newest(connection, query.where(*part.conditions()), last - len(newest))
        if len(newest) == last:
            break
    yield from map(shown, reversed(newest))


def _newest(connection: Connection, query: Select[Any], count: int) -> Sequence[RowMapping]:
    """Newest first. The kernel reads ahead only forwards, so just a part with rows to spare is searched backwards."""
    rows = connection.execute(query.order_by(*_ORDER).limit(count)).mappings().all()
    if len(rows) < count:
        return rows[::-1]
    return connection.execute(query.order_by(*(each.desc() for each in _ORDER)).limit(count)).mappings().all()


def written_between(connection: Connection, wanted: Filter, after: int, through: int) -> Iterator[Json]:
    """Matching rows that were stored after one `latest_seq` and up to another."""
    stored = (exchanges.c.seq > after, exchanges.c.seq + 0 <= through)
    return _streamed(connection, select(exchanges).where(*stored, *wanted.conditions()))


def _streamed(connection: Connection, query: Select[Any]) -> Iterator[Json]:
    rows = connection.execute(query.order_by(*_ORDER), execution_options={"yield_per": _ROWS_PER_FETCH})
    return map(shown, rows.mappings())


def _parts(
    connection: Connection, wanted: Filter, progress: Progress | None, *, newest_first: bool = False
) -> Iterator[Filter]:
    """A search cut into days, or a service's into hours, less those in which the totals know of no request."""
    if wanted.conversation is not None:
        yield wanted  # it has an index of its own
        return
    days = _active(connection, wanted, "day", newest_first)
    began, is_long = time.monotonic(), False
    try:
        for done, day in enumerate(days):
            if progress and (is_long := time.monotonic() - began >= _QUIET_SECONDS):
                progress(done, len(days))
            yield from [day] if wanted.service is None else _active(connection, day, "hour", newest_first)
    finally:
        if progress and is_long:
            progress(len(days), len(days))


def _active(connection: Connection, wanted: Filter, span: str, newest_first: bool) -> list[Filter]:
    column, length, since, until = totals.c, SPANS[span], wanted.since, wanted.until
    query = select(column.start).where(column.span == span).distinct()
    if wanted.service is not None:
        query = query.where(column.service == wanted.service)
    if since:
        query = query.where(column.start >= since.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0))
    if until:
        query = query.where(column.start < until)
    return [
        wanted._replace(since=max(start, since or start), until=min(start + length, until or start + length))
        for start in sorted(connection.scalars(query), reverse=newest_first)
        if not since or since < start + length
    ]


def latest_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(exchanges.c.seq))) or 0


def service_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(totals.c.service).where(totals.c.span == "day").distinct()))


def find_request(connection: Connection, either_id: str) -> Mapping[Any, Any] | None:
    """The stored row with our id, or upstream's request id."""
    query = select(exchanges).where(or_(exchanges.c.id == either_id, exchanges.c.request_id == either_id))
    return connection.execute(query.order_by(exchanges.c.seq.desc()).limit(1)).mappings().first()


def shown(row: Mapping[Any, Any]) -> Json:
    fields = {_MONEY.get(name, name): row[name] for name in _SHOWN}
    for name in _MONEY.values():
        fields[name] = dollars(fields[name])
    if (verdict := verdicts.load(row["verdict"])) is None:
        return fields | dict.fromkeys(("predicted", "undecided", "causes", "findings"))
    fields["predicted"], fields["undecided"] = verdict.predicted(), verdict.undecided_paths()
    fields["causes"] = verdict.named_causes()
    fields["findings"] = [
        {"kind": each.kind, "cause": each.cause, "fate": each.fate or None, "at": each.at} for each in verdict.findings
    ]
    return fields


def blocks_sent(row: Mapping[Any, Any]) -> int:
    return int((row["thinking_sent"] or 0) + (row["redacted_sent"] or 0))


def dollars(nano: int | None) -> str | None:
    if nano is None:
        return None
    whole, billionths = divmod(abs(nano), 10**9)
    return f"{'-' * (nano < 0)}{whole}.{billionths:09d}"


def scores(connection: Connection, wanted: Filter, progress: Progress) -> list[Json]:
    """How predictions compared with the API's reports, by model."""
    sums = [func.sum(exchanges.c[name]).label(name) for name in Score._fields]
    scored = or_(*(exchanges.c[name] > 0 for name in Score._fields))
    query = select(exchanges.c.model, func.count().label("requests"), *sums).where(scored).group_by(exchanges.c.model)
    models: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for part in _parts(connection, wanted, progress):
        for model, *counts in connection.execute(query.where(*part.conditions())):
            models[model].update(dict(zip(("requests", *Score._fields), map(int, counts), strict=True)))
    return [{"model": model, **models[model]} for model in sorted(models, key=lambda name: name or "")]
