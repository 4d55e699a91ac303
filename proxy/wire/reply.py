"""A response put back together from a JSON body or a stream of events."""

from typing import Protocol

import orjson

from .sse import EventScanner, events
from .values import Json, mapping, mappings, string

LARGEST_BODY = 64 << 20
THINKING_TYPES = ("thinking", "redacted_thinking")
# Past either, held deltas are parsed: their text takes a small part of the room that the events do.
_UNREAD_BYTES = 32 << 10
_UNREAD_CHUNKS = 16


class ReplyBlock:
    """A content block whose deltas are parsed only if somebody asks for its content."""

    __slots__ = ("_pieces", "_unread", "_unread_size", "start", "type")

    def __init__(self, start: Json) -> None:
        self.type = start.get("type")
        self.start = start
        self._unread: list[bytes] = []
        self._unread_size = 0
        self._pieces: list[str] = []

    def hold(self, run: bytes) -> None:
        self._unread.append(run)
        self._unread_size += len(run)
        if self._unread_size > _UNREAD_BYTES or len(self._unread) > _UNREAD_CHUNKS:
            self._read()

    def whole(self) -> Json:
        if self._unread:
            self._read()
        streamed = "".join(self._pieces)
        if not streamed:
            return self.start
        if "input" not in self.start:
            return self.start | {"text": string(self.start.get("text")) + streamed}
        try:
            return self.start | {"input": orjson.loads(streamed)}
        except orjson.JSONDecodeError:
            return self.start  # a tool call that `max_tokens` cut short

    def opening(self, length: int) -> Json:
        """The block with at least `length` characters of its text, if it has that many."""
        if self.type != "text":
            return self.start
        text = string(self.start.get("text")) + "".join(self._pieces)
        for run in self._unread:
            for event in events(run):
                text += string(mapping(event.get("delta")).get("text"))
                if len(text.lstrip()) >= length:
                    return {"type": "text", "text": text}
        return {"type": "text", "text": text}

    def _read(self) -> None:
        pieces = []
        for run in self._unread:
            for event in events(run):
                delta = mapping(event.get("delta"))
                match delta.pop("type", None):
                    case "text_delta":
                        pieces.append(string(delta.get("text")))
                    case "input_json_delta":
                        pieces.append(string(delta.get("partial_json")))
                    case "citations_delta" if "citation" in delta:
                        self.start["citations"] = [*mappings(self.start.get("citations")), delta["citation"]]
                    case "compaction_delta":
                        self.start |= delta
        self._pieces.append("".join(pieces))
        self._unread, self._unread_size = [], 0


class Reply:
    """What has been read of a response so far."""

    def __init__(self) -> None:
        self.message: Json = {}
        """Top-level fields of the message, as the latest event left them."""
        self.usage: Json | None = None
        self.usage_is_final = False
        self.blocks: list[ReplyBlock] = []
        self.error: Json | None = None
        self.stopped = False
        """The stream said `message_stop`."""
        self.off_list_price = False
        """A cloud served it from reserved capacity, or on a tier with a price of its own."""

    def take(self, document: Json) -> None:
        """Fill in a response that came whole."""
        self.message = document
        self.blocks = [*map(ReplyBlock, mappings(document.get("content")))]
        self.usage = mapping(document.get("usage")) or None
        self.usage_is_final = self.usage is not None
        if "error" in document:
            self.error = mapping(document["error"]) or None


class ReplyReader(Protocol):
    reply: Reply

    def feed(self, chunk: bytes) -> None: ...

    def close(self) -> None: ...


class JsonReader:
    def __init__(self) -> None:
        self.reply = Reply()
        self._body = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._body += chunk
        if len(self._body) > LARGEST_BODY:
            raise ValueError("the response is over the size limit")

    def close(self) -> None:
        self.reply.take(mapping(orjson.loads(self._body)))


class StreamReader:
    def __init__(self) -> None:
        self.reply = Reply()
        self._scanner = EventScanner()
        self._open: ReplyBlock | None = None

    def feed(self, chunk: bytes) -> None:
        for piece in self._scanner.feed(chunk):
            if isinstance(piece, dict):
                self._apply(piece)
            elif self._open and self._open.type != "thinking":
                self._open.hold(piece)

    def close(self) -> None:
        """A stream has told all it will by the time it ends."""

    def _apply(self, event: Json) -> None:
        reply = self.reply
        match event.get("type"):
            case "message_start":
                reply.message = mapping(event.get("message"))
                reply.usage = mapping(reply.message.get("usage")) or None
                reply.blocks = [ReplyBlock(block) for block in mappings(reply.message.get("content"))]
                self._open = None
            case "content_block_start":
                self._open = ReplyBlock(mapping(event.get("content_block")))
                reply.blocks.append(self._open)
            case "content_block_delta" if self._open:
                self._open.start |= {key: value for key, value in event["delta"].items() if key != "type"}
            case "content_block_stop":
                if event.get("incomplete") and self._open:
                    reply.blocks.pop()
                self._open = None
            case "message_delta":
                reply.message |= mapping(event.get("delta"))
                if event.get("input_transformations") is not None:
                    reply.message["input_transformations"] = event["input_transformations"]
                # Counts are running totals: a later one replaces an earlier one, and null replaces nothing.
                if totals := {key: value for key, value in mapping(event.get("usage")).items() if value is not None}:
                    reply.usage = (reply.usage or {}) | totals
                    reply.usage_is_final = True
            case "message_stop":
                reply.stopped = True
            case "error":
                reply.error = mapping(event.get("error"))
