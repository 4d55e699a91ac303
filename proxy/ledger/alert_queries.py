"""What alerting asks of the exchanges and incidents."""

from collections.abc import Collection
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    and_,
    bindparam,
    case,
    distinct,
    exists,
    func,
    select,
)

from ..alerts.records import Sample
from ..billing.charge import Label
from ..binding.answers import Fate
from ..binding.turn_findings import NEVER_RETURNED
from ..exchange import Action
from ..wire.routes import Kind
from .schema import carries_thinking, exchanges, incidents

_Query = Select[*tuple[Any, ...]]
# A round can come twice a second. Building its queries would be most of its work, and each alias a cycle to collect.
_AFTER = bindparam("after", type_=exchanges.c.seq.type)
_THROUGH = bindparam("through", type_=exchanges.c.seq.type)
_PARENTS = exchanges.alias()


class Affected(NamedTuple):
    """A conversation that has just shown a fault, or an old fault with a new fate."""

    service: str
    kind: str
    cause: str
    fate: str
    exchange: str
    first_at: datetime
    at: str | None
    seq: int
    earlier: dict[str, int]
    """The `seq` of each fate that this fault had in this conversation before, in order."""


class Unpriced(NamedTuple):
    model: str
    requests: int
    first_at: datetime


def newly_affected(connection: Connection, after: int, through: int) -> list[Affected]:
    return _affected(connection, _newly_affected(), after, through)


@cache
def _newly_affected() -> _Query:
    return _with_earlier_fates(_is_new(incidents.c.first_seq), ~_is_cleared(_THROUGH))


def rejected_again(connection: Connection, after: int, through: int) -> list[Affected]:
    """Conversations that were rejected, went on with their blocks dropped, and are rejected once more in these rows."""
    rows = connection.execute(_rejected_again(), {"after": after, "through": through})
    return [Affected._make((*fields, {Fate.REJECTED: before or 0})) for *fields, before in rows]


@cache
def _rejected_again() -> _Query:
    fault, row, dropped, new = incidents.c, exchanges.c, incidents.alias(), exchanges.alias()
    active = select(new.c.conversation).where(_is_new(new.c.seq), _is_refused(new))
    went_on_at, names = dropped.c.last_at, fault["service", "kind", "cause", "fate"]
    first_id, first_at, seq = (
        func.min(case((row.started_at > went_on_at, each))) for each in row["id", "started_at", "seq"]
    )
    return (
        select(*names, first_id, first_at, fault.at, seq, func.max(case((row.started_at <= went_on_at, row.seq))))
        .join_from(incidents, dropped, _same_fault(dropped) & (dropped.c.fate == Fate.DROPPED))
        .join(exchanges, (row.conversation == fault.conversation) & _is_refused(exchanges))
        .where(fault.conversation.in_(active), fault.fate == Fate.REJECTED)
        .where(fault.first_at <= went_on_at, fault.last_at > went_on_at)
        .group_by(fault.id)
        .having(_is_new(seq))
    )


def _is_new(seq: ColumnElement[int]) -> ColumnElement[bool]:
    return (seq > _AFTER) & (seq <= _THROUGH)


def _is_refused(rows: FromClause) -> ColumnElement[bool]:
    return (rows.c.status == 400) & (rows.c.kind == Kind.MESSAGE)


def newly_cleared(connection: Connection, after: int, through: int) -> list[Affected]:
    """Those that `newly_affected` gave before, and that these rows show to have lost nothing."""
    return _affected(connection, _newly_cleared(), after, through)


@cache
def _newly_cleared() -> _Query:
    active = select(exchanges.c.conversation).where(_is_new(exchanges.c.seq))
    known = (incidents.c.conversation.in_(active), incidents.c.first_seq <= _AFTER)
    return _with_earlier_fates(*known, _is_cleared(_THROUGH), ~_is_cleared(_AFTER))


def _is_cleared(seq: ColumnElement[int]) -> ColumnElement[bool]:
    """By this row, the client had sent thinking back after all, or the API had let through what was feared lost."""
    own, other = incidents.c, incidents.alias()
    returned = exists().where(exchanges.c.conversation == own.conversation, exchanges.c.seq <= seq, carries_thinking())
    allowed = exists().where(_same_fault(other), other.c.fate == Fate.ALLOWED, other.c.first_seq <= seq)
    return ((own.cause == NEVER_RETURNED) & returned) | ((own.fate == Fate.UNCONFIRMED) & allowed)


def _same_fault(other: FromClause) -> ColumnElement[bool]:
    return and_(*(other.c[name] == incidents.c[name] for name in ("conversation", "service", "kind", "cause")))


def _with_earlier_fates(*conditions: ColumnElement[bool]) -> _Query:
    new, old = incidents.c, (before := incidents.alias()).c
    clears_it = (new.fate == Fate.ALLOWED) & (old.fate == Fate.UNCONFIRMED)
    return (
        select(*new["id", "service", "kind", "cause", "fate", "first_exchange", "first_at", "at", "first_seq"])
        .add_columns(old.fate, old.first_seq)
        .outerjoin_from(incidents, before, and_(old.first_seq < new.first_seq, _same_fault(before), ~clears_it))
        .where(*conditions)
        .order_by(new.first_seq, old.first_seq)
    )


def _affected(connection: Connection, query: _Query, after: int, through: int) -> list[Affected]:
    found: dict[bytes, Affected] = {}
    for key, *fields, old_fate, old_seq in connection.execute(query, {"after": after, "through": through}):
        affected = found.setdefault(key, Affected._make((*fields, {})))
        if old_fate is not None:
            affected.earlier[old_fate] = old_seq
    return list(found.values())


def newly_unpriced(connection: Connection, after: int, through: int) -> list[Unpriced]:
    """Only rows with usage: without it, no price would help."""
    return [Unpriced(*each) for each in connection.execute(_newly_unpriced(), {"after": after, "through": through})]


@cache
def _newly_unpriced() -> _Query:
    row = exchanges.c
    model = func.coalesce(row.served_model, row.model)
    unpriced = (row.cost_label == Label.UNPRICED, row.usage.is_not(None), model.is_not(None))
    return select(model, func.count(), func.min(row.started_at)).where(_is_new(row.seq), *unpriced).group_by(model)


def samples(connection: Connection, ids: Collection[str]) -> dict[str, Sample]:
    """Each request beside the one before it in its conversation, which shows a new client or model."""
    row, before = exchanges.c, _PARENTS.c
    query = (
        select(row.id, row.request_id, row.model, row.client, row.client_version, row.action)
        .add_columns(before.model.label("old_model"), before.client.label("old"))
        .add_columns(before.client_version.label("old_version"))
        .outerjoin_from(exchanges, _PARENTS, before.id == row.parent)
        .where(row.id.in_(ids))
    )
    return {
        each.id: Sample(
            each.id,
            request_id=each.request_id,
            model=each.model,
            client=_client(each.client, each.client_version),
            recovered=each.action == Action.RECOVERED,
            model_before=each.old_model,
            client_before=_client(each.old, each.old_version),
        )
        for each in connection.execute(query)
    }


def has_rejected(connection: Connection, service: str, kind: str, cause: str, since: datetime) -> bool:
    query = select(incidents.c.id).filter_by(service=service, kind=kind, cause=cause, fate=Fate.REJECTED.value)
    return connection.scalar(query.where(incidents.c.last_at > since).limit(1)) is not None


def replaying_conversations(connection: Connection, since: datetime) -> dict[str, int]:
    row = exchanges.c
    query = select(row.service, func.count(distinct(row.conversation))).group_by(row.service)
    rows = connection.execute(query.where(row.started_at > since, carries_thinking()))
    return dict(rows.all())


def totals(connection: Connection, column: str, since: datetime) -> dict[str, int]:
    row = exchanges.c
    query = select(row.service, func.sum(row[column])).where(row.started_at > since).group_by(row.service)
    return {service: int(total) for service, total in connection.execute(query) if total}


def _client(name: str | None, version: str | None) -> str | None:
    return " ".join(filter(None, (name, version))) or None
