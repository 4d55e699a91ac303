"""One page of requests, newest first, at a cost that does not grow with the ledger.

Only time is indexed, since every index slows the writer. So a page looks at a bounded stretch of rows, and where a rare
filter leaves it short, it says how far back it looked.
"""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from ..wire.values import Json
from .requests import Filter, shown
from .schema import exchanges, totals
from .totals import SPANS

PAGE_ROWS = 50
SEARCHED_ROWS = 20_000


class Cursor(NamedTuple):
    """Stands for the rows that sort before this time and `seq`."""

    started_at: datetime
    seq: int = 0


class Page(NamedTuple):
    rows: list[Json]
    older: Cursor | None
    cut_short: bool = False
    """The search stopped at `older` without filling the page."""


def page_of_requests(connection: Connection, wanted: Filter, before: Cursor | None) -> Page:
    column = exchanges.c
    # One bound at each end: given two, SQLite may walk the index from the looser.
    bounds = [each for each in (before, wanted.until and Cursor(wanted.until)) if each]
    if wanted.service is not None:
        if not (end := _last_active(connection, wanted.service, min(bounds, default=None))):
            return Page([], None)
        bounds.append(Cursor(end))
    below, ties = [], []
    if top := min(bounds, default=None):
        below = [column.started_at <= top.started_at if top.seq else column.started_at < top.started_at]
        ties = [(column.started_at < top.started_at) | (column.seq + 0 < top.seq)]
    times = select(column.started_at).where(*below).order_by(column.started_at.desc())
    floor = connection.scalar(times.offset(SEARCHED_ROWS).limit(1))
    if floor and wanted.since and floor <= wanted.since:
        floor = None

    conditions = wanted._replace(since=floor or wanted.since, until=None).conditions()
    query = select(exchanges).where(*below, *ties, *conditions).order_by(column.started_at.desc(), column.seq.desc())
    found = connection.execute(query.limit(PAGE_ROWS + 1)).mappings().all()
    rows = [shown(row) for row in found[:PAGE_ROWS]]
    if len(found) > PAGE_ROWS:
        return Page(rows, Cursor(found[-2]["started_at"], found[-2]["seq"]))
    return Page(rows, floor and Cursor(floor), cut_short=bool(floor))


def _last_active(connection: Connection, service: str, before: Cursor | None) -> datetime | None:
    """A time after which the service has no rows to show. The totals tell, so a quiet stretch need not be searched."""
    column, end = totals.c, None
    for span, length in SPANS.items():
        query = select(column.start).where(column.span == span, column.service == service, column.requests > 0)
        if limits := [each for each in (end, before and before.started_at) if each]:
            query = query.where(column.start <= min(limits))
        if not (start := connection.scalar(query.order_by(column.start.desc()).limit(1))):
            return None
        end = start + length
    return end
