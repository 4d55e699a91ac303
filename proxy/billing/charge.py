"""The values that go into pricing and come out of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

_BILLED_KINDS = ("message", "batch_item")
_NEVER_RAN = ("upstream_error", "unreachable", "refused")


class Label(StrEnum):
    """How far an amount can be trusted."""

    EXACT = "exact"
    # At least this much: the response was cut, or the API left out something that could only raise the price.
    LOWER_BOUND = "lower_bound"
    # What it would cost per token. It is on no per-token invoice of this organization.
    NOTIONAL = "notional"
    # There is no rate for it, or its usage cannot be read.
    UNPRICED = "unpriced"


class Hop(NamedTuple):
    """One server-side fallback: a model declined, and another took over."""

    from_model: str | None
    to_model: str | None
    category: str | None


class Call(NamedTuple):
    """What a ledger row keeps of a request, so that it can be priced again later."""

    started_at: datetime  # UTC if naive
    model: str | None
    served_model: str | None = None
    usage: Mapping[str, Any] | None = None  # as upstream sent it: nothing in it is trusted
    status: int | None = 200
    outcome: str = "completed"
    kind: str = "message"  # a batch item is "batch_item"
    stop_reason: str | None = None
    refusal_category: str | None = None
    hops: Sequence[Hop] = ()
    platform: str = "anthropic"
    # On Bedrock and Vertex: "global", or the region or geography that the request was tied to.
    region: str | None = None
    subscription: bool = False
    billed_elsewhere: bool = False

    def may_be_billed(self) -> bool:
        if self.kind not in _BILLED_KINDS or self.outcome in _NEVER_RAN:
            return False
        # A cut call's status may be the proxy's own, and then says nothing of what upstream ran.
        return self.outcome != "completed" or self.status is None or self.status < 300


class Charge(NamedTuple):
    """What a call cost."""

    nano_usd: int | None  # None when unpriced, and for a response cut before any usage
    label: Label
    thinking_nano_usd: int | None  # part of nano_usd; None when the API counted no thinking tokens
    price_version: str | None  # names the rates applied; None when there were none
