"""What is kept of a prompt: keyed digests, block types and tool names. The journal and the ledger store these."""

import enum
from bisect import bisect
from typing import TypeVar

import msgspec

RULES = 1
"""Raise this with any change to what a digest covers. Content is not kept, so it cannot be digested again, and a
comparison across versions is undecided."""

DIGEST_SIZE = 16


class _Record(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored as an array, so fields may be added only at the end, with a default."""


class Source(enum.IntEnum):
    INLINE = 0
    URL = 1
    FILE = 2


class Media(_Record, frozen=True):
    source: Source
    digest: bytes


class Block(_Record, frozen=True):
    """A block that is part of the prefix of later thinking."""

    index: int
    """Its position as sent. Blank text and other ignored blocks are not recorded, but they count here."""
    type: str
    strict: bytes
    lenient: bytes | None = None
    """Without what the API may or may not compare, media included. None where that is the same as `strict`."""
    media: tuple[Media, ...] = ()
    references: tuple[str, ...] = ()
    """Tools that it names, which brings deferred ones into the prefix."""
    signed: bool = False
    """A compaction block made on demand, after which kept turns can stay valid."""

    def __post_init__(self) -> None:
        """A decoder keeps the GIL until it calls Python, and the event loop would wait out a whole long history."""


class Thought(_Record, frozen=True):
    """A `thinking` or `redacted_thinking` block."""

    index: int
    signature: bytes
    redacted: bool = False
    malformed: bool = False
    declined: bool = False
    """It stands ahead of a `fallback` block, so clients are told to leave it out."""


Part = TypeVar("Part", Block, Thought)


class Message(_Record, frozen=True):
    role: str
    blocks: tuple[Block, ...]
    thoughts: tuple[Thought, ...] = ()
    mark: bytes | None = None
    """Tells an assistant turn from others when its thinking is gone: its first tool call's id, or its first words."""
    calls_tools: bool = False


class System(_Record, frozen=True):
    blocks: tuple[Block, ...] = ()
    attribution: bytes | None = None
    """Claude Code's attribution block, on a platform that is not known to remove it."""


class Tool(_Record, frozen=True):
    name: str
    digest: bytes
    deferred: bool = False


class Tools(_Record, frozen=True):
    tools: tuple[Tool, ...] = ()


class HistoryRecord(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A request's history, less what earlier journal records already hold."""

    rules: int
    system_id: bytes
    tools_id: bytes
    base: bytes
    """The chain that `messages` extend."""
    messages: list[Message]
    system: System | None = None
    tools: Tools | None = None


class Turn(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The assistant turn in a response."""

    message: Message
    """Up to its last thinking block, or whole where a thread will hold on to it."""
    size: int
    """How many blocks other than thinking the whole turn has."""
    producers: tuple[str | None, ...] = ()
    """The model behind each of `message.thoughts`."""
    unfinished: tuple[int, ...] = ()
    """Positions of what a declined attempt left behind, which is no part of the conversation."""

    def echo(self) -> Message:
        """The turn as it goes on in the conversation."""
        if not self.unfinished:
            return self.message
        return msgspec.structs.replace(
            self.message, blocks=self._closed_up(self.message.blocks), thoughts=self._closed_up(self.message.thoughts)
        )

    def _closed_up(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(
            msgspec.structs.replace(part, index=part.index - bisect(self.unfinished, part.index))
            for part in parts
            if part.index not in self.unfinished
        )
