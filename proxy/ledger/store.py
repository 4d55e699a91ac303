"""The writer's view of the ledger: caches in front of the tables, and rows held back until they can go in together.

The caches run ahead of the commit, so a store is thrown away when one of its transactions fails.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Select, Table, bindparam, exists, select

from ..binding.findings import Precedent
from ..binding.history import History, history_of
from ..binding.origins import Origin
from ..binding.reading import RECENT
from ..binding.records import DIGEST_SIZE, HistoryRecord, Message, System, Tools
from ..cache import Cache, conversation_cache
from ..wire.usage import served_by_fallback
from . import schema
from .columns import UtcTime
from .inserts import insert_new
from .lookups import Handle, load_handle, load_messages, load_node, load_origins

Head = TypeVar("Head", System, Tools)
_encode = msgspec.msgpack.Encoder().encode


class Store:
    def __init__(self) -> None:
        self._connection: Connection
        self._held: defaultdict[Table, list[Mapping[str, Any]]] = defaultdict(list)
        self._histories: Cache[bytes, History] = conversation_cache(History.weight)
        self._heads: Cache[bytes, System | Tools] = Cache(2_000)
        self._origins: Cache[bytes, Origin] = Cache(100_000)
        self._precedents: Cache[bytes | str, Precedent] = Cache(40_000)
        self._handles: Cache[bytes, Handle] = Cache(10_000)
        self._absent: Cache[bytes | str, bool] = Cache(100_000)
        self._returning: Cache[str, bool] = Cache(40_000)
        # These age together, so that no precedent outlives what `_returning` says of its conversation.
        self.caches: list[Cache[Any, Any]] = [self._histories, self._origins, self._handles, self._absent]
        self.caches += [self._precedents, self._returning]
        self.missed: set[bytes] = set()
        """The origins, handles and turns that were asked for in vain. Whoever wants to know clears it first."""

    def begin(self, connection: Connection, *, others_wrote: bool) -> None:
        self._connection = connection
        if others_wrote:
            self.forget_precedents()

    def forget_precedents(self) -> None:
        """What one says of its conversation depends on which rows have been written, and on when it is asked."""
        self._precedents.clear()
        self._returning.clear()
        self._absent.clear()

    def refresh(self, signatures: Sequence[bytes]) -> None:
        """Another writer has judged again the exchanges that made these blocks."""
        self._handles.clear()
        cached = [signature for signature in signatures if self._origins.get(signature)]
        for signature, origin in load_origins(self._connection, cached).items():
            self._origins.put(signature, origin)

    def make_way(self, exchange: str, signatures: Sequence[bytes]) -> None:
        """Delete what an exchange left, before it is judged again."""
        connection = self.flushed()
        connection.execute(schema.origins.delete().where(schema.origins.c.signature.in_(signatures)))
        connection.execute(schema.handles.delete().where(schema.handles.c.exchange == exchange))

    def hold(self, table: Table, row: Mapping[str, Any]) -> None:
        self._held[table].append(row)

    def flushed(self) -> Connection:
        """The connection, once every held row is visible to it."""
        while self._held:
            insert_new(self._connection, *self._held.popitem())
        return self._connection

    def history(self, history_id: bytes) -> History | None:
        if not history_id:
            return History()
        if not (history := self._histories.get(history_id)) and (messages := self.messages(history_id)):
            history = history_of(messages)
            self._histories.put(history_id, history, history.weight() + 1)
        return history

    def place(self, record: HistoryRecord) -> History | None:
        """Store a request's history. None if it builds on something that the ledger lacks."""
        if record.system is not None:
            self._add_head(record.system_id, record.system)
        if record.tools is not None:
            self._add_head(record.tools_id, record.tools)
        base = self.history(record.base)
        return self.extend(base, record.messages) if base else None

    def extend(self, history: History, messages: Sequence[Message]) -> History:
        """Of a long run, only what may be asked for is cached: the last few, and each that a thinking block follows."""
        paid, recent = history.weight(), len(messages) - RECENT
        for count, message in enumerate(messages, 1):
            parent, history = history, history.extended(message)
            if known := self._histories.get(history.id):
                history, paid = known, known.weight()
                continue
            self.hold(schema.nodes, {"id": history.id, "parent": parent.id, "record": _encode(message)})
            if count > recent or messages[count].thoughts:
                weight = history.weight()
                self._histories.put(history.id, history, 1 + weight - paid)
                paid = weight
        return history

    def messages(self, history_id: bytes) -> list[Message] | None:
        return load_messages(self.flushed(), history_id)

    def _add_head(self, head_id: bytes, head: System | Tools) -> None:
        self._heads.put(head_id, head)
        self.hold(schema.nodes, {"id": head_id, "parent": b"", "record": _encode(head)})

    def system(self, system_id: bytes) -> System | None:
        return self._head(system_id, System)

    def tools(self, tools_id: bytes) -> Tools | None:
        return self._head(tools_id, Tools)

    def _head(self, head_id: bytes, shape: type[Head]) -> Head | None:
        if isinstance(cached := self._heads.get(head_id), shape):
            return cached
        if (head := load_node(self.flushed(), head_id, shape)) is not None:
            self._heads.put(head_id, head)
        return head

    def add_origin(self, signature: bytes, origin: Origin, *, cached: bool) -> bool:
        """Returns whether it replaces another. Should a cache upstream repeat a block, the latest request made it."""
        if replaces := bool(self._origins.get(signature)):
            self._origins.discard(signature)
        if cached:
            self._origins.put(signature, origin)
        else:
            self._absent.discard(signature)
        self.hold(schema.origins, {"signature": signature, "record": _encode(origin)})
        return replaces

    def origins(self, signatures: Sequence[bytes]) -> list[Origin | None]:
        found = list(map(self._origins.get, signatures))
        if all(found):
            return found
        pairs = list(zip(signatures, found, strict=True))
        wanted = [signature for signature, origin in pairs if not origin and not self._absent.get(signature)]
        loaded = load_origins(self.flushed(), wanted) if wanted else {}
        for signature in wanted:
            if origin := loaded.get(signature):
                self._origins.put(signature, origin)
            else:
                self._absent.put(signature, True)
        self.missed.update(signature for signature, origin in pairs if not origin and signature not in loaded)
        return [origin or loaded.get(signature) for signature, origin in pairs]

    def add_handle(self, digest: bytes, handle: Handle) -> None:
        self._handles.put(digest, handle)
        self.hold(schema.handles, {"handle": digest, "record": _encode(handle), "exchange": handle.exchange})

    def handle(self, digest: bytes) -> Handle | None:
        if not (handle := self._handles.get(digest) or load_handle(self.flushed(), digest)):
            self.missed.add(digest)
        return handle

    def add_precedent(self, precedent: Precedent, turn_key: bytes | None, *, cached: bool) -> None:
        for key in (precedent.exchange, turn_key) if turn_key else (precedent.exchange,):
            if cached:
                self._precedents.put(key, precedent)
            else:
                self._precedents.discard(key)
                self._absent.discard(key)

    def note_returned(self, conversation: str) -> None:
        """A request has carried thinking, which holds for every branch of its conversation."""
        self._returning.put(conversation, True)

    def precedent(self, key: str | bytes, as_of: datetime) -> Precedent | None:
        """Look up an earlier exchange by its id, or by the key of the turn that it produced."""
        if precedent := self._precedents.get(key):
            precedent.returns_thinking = precedent.returns_thinking or bool(self._returning.get(precedent.conversation))
            return precedent
        if not self._absent.get(key) and (precedent := self._load_precedent(key, as_of)):
            self._precedents.put(key, precedent)
            return precedent
        self._absent.put(key, True)
        if isinstance(key, bytes):
            self.missed.add(key)
        return None

    def _load_precedent(self, key: str | bytes, as_of: datetime) -> Precedent | None:
        query = _precedent_by("id" if isinstance(key, str) else "turn_key")
        row = self.flushed().execute(query, {"key": key, "as_of": as_of}).first()
        if not row or not row.conversation:
            return None
        return Precedent(
            row.id,
            row.conversation,
            row.model or "",
            row.thinking_mode,
            row.thinking_budget,
            row.effort,
            bool(row.cache_read_tokens or row.cache_write_tokens),
            split_digests(row.produced),
            row.returns_thinking,
            row.served_model,
            "fallbacks" in row.details or served_by_fallback(row.usage),
        )


@cache
def _precedent_by(column: str) -> Select[Any]:
    table, other, as_of = schema.exchanges, schema.exchanges.alias(), bindparam("as_of", type_=UtcTime())
    carried = schema.carries_thinking(other) & (other.c.started_at < as_of)
    returns_thinking = exists().where(other.c.conversation == table.c.conversation, carried)
    query = select(table, returns_thinking.label("returns_thinking")).order_by(table.c.seq.desc()).limit(1)
    return query.where(table.c[column] == bindparam("key"), table.c.started_at <= as_of)


def split_digests(joined: bytes | None) -> tuple[bytes, ...]:
    return tuple(joined[start : start + DIGEST_SIZE] for start in range(0, len(joined), DIGEST_SIZE)) if joined else ()
