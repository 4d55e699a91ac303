"""The one record that a relayed request leaves: observations only. The writer draws the conclusions.

This is the journal's format. Add fields with a default; never rename one or change its meaning.
"""

import enum
import operator
import random
from datetime import datetime
from hashlib import blake2s
from typing import Any

import msgspec

from .binding.records import HistoryRecord, Turn
from .wire.request import RequestFacts
from .wire.routes import Kind
from .wire.values import Json

UNATTRIBUTED = "unattributed"
NO_RESPONSE = "no_response"
"""The error of a request that upstream may have received, and never answered."""
_LONG_RECORD_PARTS = 2_000


class Outcome(enum.StrEnum):
    COMPLETED = "completed"
    UPSTREAM_ERROR = "upstream_error"
    STREAM_ERROR = "stream_error"
    TRUNCATED = "truncated"
    CLIENT_ABORTED = "client_aborted"
    UNREACHABLE = "unreachable"
    REFUSED = "refused"


class Action(enum.StrEnum):
    """What the proxy did beyond relaying and adding what policy asks for."""

    RECOVERED = "recovered"
    """Added `drop_block` to a conversation that the API had rejected."""
    REFUSED = "refused"
    """Answered a downgrade itself."""
    RESENT = "resent"
    """Upstream refused an addition, so the request went again as the client sent it."""
    WITHHELD = "withheld"
    """Added nothing, because upstream refused additions a short while ago."""
    THREAD_RESET = "thread_reset"
    """Answered `thread_not_found`, so that the client replays its thread."""


class Additions(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What the proxy adds to a request."""

    beta: bool = False
    behavior: str | None = None
    """The value given to `thinking.block_binding.prefix_mismatch_behavior`."""
    adaptive: bool = False
    """The request had no `thinking`, so `{"type": "adaptive"}` came with the field."""

    def names(self) -> list[str]:
        return ["beta"] * self.beta + ["adaptive"] * self.adaptive + ([self.behavior] if self.behavior else [])

    @classmethod
    def named(cls, names: list[str]) -> "Additions":
        behaviors = [name for name in names if name not in ("beta", "adaptive")]
        return cls("beta" in names, behaviors[0] if behaviors else None, "adaptive" in names)


NOTHING = Additions()


class Caller(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    service: str = UNATTRIBUTED
    verified: bool = False
    """The service comes from the operator's map of keys, not from what the caller declared."""
    key: str | None = None
    subscription: bool = False
    client: str | None = None
    client_version: str | None = None


class Fallback(msgspec.Struct, frozen=True, gc=False):
    declined_by: str | None
    to: str | None
    category: str | None


class ReplyFacts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    model: str | None = None
    """The model that finished the turn."""
    usage: Json | None = None
    usage_is_final: bool = False
    stop_reason: str | None = None
    refusal_category: str | None = None
    fallbacks: tuple[Fallback, ...] = ()
    reported: Any = None
    error: str | None = None
    error_path: str | None = None
    thinking: int | None = None
    redacted: int | None = None
    turn: Turn | None = None
    handles: tuple[bytes, ...] = ()
    """Digests of the thread message id and the tokens that a later request can continue from."""


class BatchFacts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A batch object, in the response to the call that created, polled or cancelled it."""

    id: str
    created_here: bool = False
    """This call created the batch, so its caller pays for the items."""
    created_at: datetime | None = None
    ended_at: datetime | None = None
    items: int | None = None
    """The sum of `request_counts`."""
    succeeded: int | None = None


class BatchItem(msgspec.Struct, frozen=True, gc=False):
    """Names one line of a batch's results. The ledger bills it once, and sets its id, time, payer and workspace."""

    batch_id: str
    custom_id: str


class BatchRequest(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One request of a new batch."""

    custom_id: str
    request: RequestFacts
    history: HistoryRecord


class Exchange(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    started_at: datetime
    kind: Kind
    method: str
    path: str
    caller: Caller
    outcome: Outcome = Outcome.CLIENT_ABORTED
    status: int | None = None
    platform: str = "anthropic"
    region: str | None = None
    model_id: str | None = None
    """The Claude API's id for the model asked for, where the request has another name for it."""
    request_id: str | None = None
    organization: str | None = None
    workspace: str | None = None
    diagnosis: str | None = None
    """Upstream's `anthropic-thinking-prefix-mismatch` header."""
    first_byte_ms: int | None = None
    duration_ms: int = 0
    attempts: int = 0
    added: Additions = NOTHING
    action: Action | None = None
    not_analysed: str | None = None
    request: RequestFacts = RequestFacts()
    history: HistoryRecord | None = None
    continues: bytes | None = None
    reply: ReplyFacts = ReplyFacts()
    captured: dict[bytes, str] | None = None
    batch: BatchFacts | None = None
    batch_requests: list[BatchRequest] | None = None
    item: BatchItem | None = None
    """Set when the kind is `batch_item`. Such a record is `completed` if the item succeeded."""


def is_long(exchange: Exchange) -> bool:
    """Whether encoding it would take more than a millisecond or so."""
    if history := exchange.history:
        return len(history.messages) > _LONG_RECORD_PARTS or len(exchange.captured or ()) > _LONG_RECORD_PARTS
    return exchange.batch_requests is not None


def encoded_in_steps(exchange: Exchange) -> bytes:
    """For a thread. The encoder keeps the GIL until it calls Python, so it is made to call for each part."""

    def step(part: object) -> Any:
        return lambda: part

    replace, history, captured = msgspec.structs.replace, exchange.history, exchange.captured
    stepwise = replace(
        exchange,
        history=history and replace(history, messages=[*map(step, history.messages)]),
        batch_requests=exchange.batch_requests and [*map(step, exchange.batch_requests)],
        captured=captured and {digest: step(content) for digest, content in captured.items()},
    )
    return msgspec.json.encode(stepwise, enc_hook=operator.call)


def exchange_id(started_at: datetime) -> str:
    """Ids sort by time, which keeps their index cheap to append to. They name rows and guard nothing."""
    return f"tl_{int(started_at.timestamp() * 1000):011x}{random.getrandbits(60):015x}"


def item_id(created_at: datetime, item: BatchItem) -> str:
    """An id of the same form that is the same on every download."""
    digest = blake2s(f"{item.batch_id} {item.custom_id}".encode()).hexdigest()
    return exchange_id(created_at)[:-15] + digest[:15]
