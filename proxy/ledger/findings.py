"""Reading incidents as findings: one line for each standing fault, however often it repeats."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, RowMapping, distinct, exists, func, select, tuple_

from ..binding.answers import Fate
from ..binding.turn_findings import NEVER_RETURNED
from ..wire.values import Json
from .schema import carries_thinking, exchanges, incident_blocks, incidents

_GROUP = ("service", "kind", "cause", "fate")
CONFIRMED = (Fate.REJECTED, Fate.DROPPED, Fate.ALLOWED)
URGENCY = (Fate.REJECTED, Fate.DROPPED, Fate.UNCONFIRMED, Fate.NONE, Fate.ALLOWED, Fate.LATENT, Fate.COUNTED)
_OTHER_INCIDENTS = incidents.alias()
_PROVISIONAL = (Fate.UNCONFIRMED, Fate.COUNTED)
_GROUPS_PER_QUERY = 500
WIDE = 2000
"""Conversations in a finding, past which checking each of them takes longer than a page may."""
FIELDS = [*_GROUP, "at", "blocks", "conversations", "requests", "first_seen", "last_seen", "first_id", "latest_id"]


class Filter(NamedTuple):
    """A period selects the conversations that were affected in it. Their counts are not cut at its ends."""

    service: str | None = None
    kind: str | None = None
    cause: str | None = None
    fate: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def list_findings(connection: Connection, wanted: Filter) -> list[Json]:
    """The most urgent first, and among equals the widest."""
    conditions = _conditions(wanted)
    lines, counts = sorted(_lines(connection, conditions), key=_rank), _distinct_blocks(connection, conditions)
    for line in lines:
        line["blocks"] = counts.get(_names(line), 0)
    return [{name: line[name] for name in FIELDS} for line in lines]


def outline_findings(connection: Connection, wanted: Filter) -> list[Json]:
    """`list_findings` for a page that must be quick: it counts no blocks, and of a wide finding checks only that it
    stands. Its counts then include any conversations that later proved sound, and `upper_bound` is true.
    """
    lines, to_check = [], []
    for line in _lines(connection, _selection(wanted)):
        names = _names(line)
        if line["fate"] not in _PROVISIONAL and line["cause"] != NEVER_RETURNED:
            lines.append(line | {"upper_bound": False})
        elif line["conversations"] <= WIDE:
            to_check.append(names)
        elif latest_conversations(connection, wanted._replace(**dict(zip(_GROUP, names, strict=True))), 1):
            lines.append(line | {"upper_bound": True})
    for start in range(0, len(to_check), _GROUPS_PER_QUERY):
        chosen = tuple_(*incidents.c[_GROUP]).in_(to_check[start : start + _GROUPS_PER_QUERY])
        lines += [line | {"upper_bound": False} for line in _lines(connection, [chosen, *_conditions(wanted)])]
    return sorted(lines, key=_rank)


def _names(line: Json) -> tuple[Any, ...]:
    return tuple(line[name] or "" for name in _GROUP)


def _rank(line: Json) -> tuple[object, ...]:
    return URGENCY.index(line["fate"] or Fate.NONE), -line["conversations"], line["service"], line["cause"]


def _lines(connection: Connection, conditions: list[ColumnElement[bool]]) -> list[Json]:
    column = incidents.c
    totals = select(
        *column[_GROUP],
        func.count().label("conversations"),
        func.sum(column.requests).label("requests"),
        func.min(column.first_at).label("first_seen"),
        func.max(column.last_at).label("last_seen"),
        func.min(column.first_exchange).label("first_id"),
        # Ids sort by time, so this picks the latest request and brings its place along, with no window to sort.
        func.max(column.last_exchange + " " + func.coalesce(column.at, "")).label("latest"),
    )
    rows = connection.execute(totals.where(*conditions).group_by(*column[_GROUP])).mappings()
    lines = [_plain(row) for row in rows]
    for line in lines:
        latest_id, _, at = line.pop("latest").partition(" ")
        line |= {"latest_id": latest_id, "at": at or None, "fate": line["fate"] or None}
        line["requests"] = int(line["requests"])
    return lines


def latest_conversations(connection: Connection, wanted: Filter, count: int) -> list[Json]:
    column = incidents.c
    query = select(
        *column["conversation", "at", "requests"],
        column.first_exchange.label("first_id"),
        column.first_at.label("first_seen"),
        column.last_at.label("last_seen"),
    )
    rows = connection.execute(query.where(*_conditions(wanted)).order_by(column.last_at.desc()).limit(count))
    return [_plain(row) for row in rows.mappings()]


def _plain(row: RowMapping) -> Json:
    """A column's name is a subclass of `str`, which orjson refuses as a key."""
    return {str(name): value for name, value in row.items()}


def _distinct_blocks(connection: Connection, conditions: list[ColumnElement[bool]]) -> dict[tuple[str, ...], int]:
    group = [incidents.c[name] for name in _GROUP]
    query = select(*group, func.count(distinct(incident_blocks.c.signature))).join_from(
        incidents, incident_blocks, incident_blocks.c.incident == incidents.c.id
    )
    return {tuple(row[:-1]): row[-1] for row in connection.execute(query.where(*conditions).group_by(*group))}


def _selection(wanted: Filter) -> list[ColumnElement[bool]]:
    named = [incidents.c[name] == value for name in _GROUP if (value := getattr(wanted, name)) is not None]
    return [*named, *_in_period(incidents, wanted)]


def _conditions(wanted: Filter) -> list[ColumnElement[bool]]:
    """The selected incidents, less those that a later request of their conversation overtook."""
    column, other = incidents.c, _OTHER_INCIDENTS
    # A token count foresees a fault, a 529 leaves it unconfirmed, and the retry confirms it. That is one line.
    same_fault = [other.c[name] == column[name] for name in ("conversation", "service", "kind", "cause")]
    says_more = other.c.fate.in_(CONFIRMED) | ((column.fate == Fate.COUNTED) & (other.c.fate == Fate.UNCONFIRMED))
    superseded = exists().where(*same_fault, *_in_period(other, wanted), says_more)
    # A client that has since sent thinking back in this conversation was only trimming.
    returned = exists().where(exchanges.c.conversation == column.conversation, carries_thinking())
    # Where every request but the first was hit, none sent any back. The index alone tells that, and no row is read.
    length = select(func.count()).where(exchanges.c.conversation == column.conversation).scalar_subquery()
    return [
        *_selection(wanted),
        column.fate.not_in(_PROVISIONAL) | ~superseded,
        (column.cause != NEVER_RETURNED) | (length == column.requests + 1) | ~returned,
    ]


def _in_period(table: FromClause, wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.since:
        yield table.c.last_at >= wanted.since
    if wanted.until:
        yield table.c.first_at < wanted.until
