"""What a detector is given about one exchange, and what it gives back."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ..exchange import Exchange
from .answers import Answer, Fate
from .causes import Cause
from .history import History
from .judge import Verdict
from .models import Knowledge


class FindingKind(enum.StrEnum):
    HISTORY_CHANGED = "history_changed"
    MODEL_SWITCHED = "model_switched"
    SERVER_FALLBACK = "server_fallback"
    ACCOUNT_CHANGED = "account_changed"
    THINKING_NOT_RETURNED = "thinking_not_returned"
    BLOCK_DAMAGED = "block_damaged"
    MODE_SWITCHED = "mode_switched"
    CACHE_RESTARTED = "cache_restarted"
    NO_ANSWER = "no_answer"
    UNPREDICTED_DROP = "unpredicted_drop"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: FindingKind
    cause: str
    fate: Fate = Fate.NONE
    at: str | None = None
    paths: tuple[str, ...] = ()
    change: Cause | None = None


class Found(NamedTuple):
    finding: Finding
    signatures: Sequence[bytes] = ()


class Precedent(msgspec.Struct, gc=False):
    """The exchange that produced a request's latest assistant turn."""

    exchange: str
    conversation: str
    model: str
    thinking_mode: str | None
    thinking_budget: int | None
    effort: str | None
    used_cache: bool
    produced: tuple[bytes, ...]
    returns_thinking: bool
    """Some request of this conversation has carried thinking."""
    served_model: str | None = None
    """Of one that is read from the ledger, whose `model` is as the client named it."""
    by_fallback: bool = False


class Case(NamedTuple):
    exchange: Exchange
    model: str
    by_fallback: bool
    history: History
    verdict: Verdict
    answer: Answer
    precedent: Precedent | None
    knowledge: Knowledge
