"""Notices on their way out, and the log of those that went. Call what writes inside `writing()`, one at a time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, func, select

from ..alerts.records import Notice
from ..wire.values import Json
from .alert_schema import alert_notices as notices

_GIVE_UP_AFTER = timedelta(days=1)
_KEEP_FOR = timedelta(days=30)
_OTHER_NOTICES = notices.alias()
_WAITING = notices.c.delivery == "waiting"


class Claim(NamedTuple):
    seq: int
    notice: Notice
    attempt: int


def add(connection: Connection, new: Sequence[Notice]) -> None:
    for notice in new:
        names = {"alert": notice.report.id, "receiver": notice.receiver, "status": notice.status}
        if notice.status == "firing":
            # Each notice tells the whole story, so a receiver that comes back needs only the latest.
            same = (notices.c[name] == value for name, value in names.items())
            connection.execute(notices.update().where(_WAITING, *same).values(delivery="superseded"))
        row = {
            "seq": (connection.scalar(select(func.max(notices.c.seq))) or 0) + 1,
            "urgency": notice.report.severity.rank if notice.status == "firing" else 0,
            "record": notice,
            "created_at": notice.at,
            "due_at": notice.at,
        }
        connection.execute(notices.insert().values(delivery="waiting", attempts=0, **names, **row))


def claim(connection: Connection, receiver: str, now: datetime, until: datetime) -> Claim | None:
    """Take the most urgent notice that is due. No other replica takes it before `until`."""
    query = select(notices).where(*_next_for(receiver), notices.c.due_at <= now)
    if not (row := connection.execute(query.order_by(notices.c.urgency.desc(), notices.c.seq).limit(1)).first()):
        return None
    connection.execute(notices.update().where(notices.c.seq == row.seq).values(attempts=row.attempts + 1, due_at=until))
    return Claim(row.seq, msgspec.convert(row.record, Notice), row.attempts + 1)


def next_due(connection: Connection, receiver: str) -> datetime | None:
    due: datetime | None = connection.scalar(select(func.min(notices.c.due_at)).where(*_next_for(receiver)))
    return due


def mark_sent(connection: Connection, seq: int, now: datetime) -> None:
    connection.execute(notices.update().where(notices.c.seq == seq).values(delivery="sent", sent_at=now, error=None))


def mark_failed(connection: Connection, seq: int, error: str, retry_at: datetime | None) -> None:
    change = {"due_at": retry_at} if retry_at else {"delivery": "failed"}
    connection.execute(notices.update().where(notices.c.seq == seq, _WAITING).values(error=error, **change))


def expire(connection: Connection, now: datetime) -> None:
    too_old = notices.c.created_at < now - _GIVE_UP_AFTER
    connection.execute(notices.update().where(_WAITING, too_old).values(delivery="failed"))
    connection.execute(notices.delete().where(notices.c.created_at < now - _KEEP_FOR))


def waiting(connection: Connection) -> dict[str, int]:
    query = select(notices.c.receiver, func.count()).where(_WAITING).group_by(notices.c.receiver)
    return dict(connection.execute(query).all())


def latest(connection: Connection, limit: int) -> list[Json]:
    return [
        {
            "created_at": row.created_at,
            "alert": row.alert,
            "receiver": row.receiver,
            "status": row.status,
            "reason": row.record["reason"],
            "severity": row.record["report"]["severity"],
            "headline": row.record["report"]["headline"],
            "delivery": row.delivery,
            "attempts": row.attempts,
            "sent_at": row.sent_at,
            "error": row.error,
        }
        for row in connection.execute(select(notices).order_by(notices.c.seq.desc()).limit(limit))
    ]


def _next_for(receiver: str) -> list[ColumnElement[bool]]:
    """Notices of one alert go in order, or a late page would reopen what was resolved."""
    ahead = _OTHER_NOTICES.c
    behind_another = exists().where(
        ahead.delivery == "waiting",
        ahead.receiver == receiver,
        ahead.alert == notices.c.alert,
        ahead.seq < notices.c.seq,
    )
    return [_WAITING, notices.c.receiver == receiver, ~behind_another]
