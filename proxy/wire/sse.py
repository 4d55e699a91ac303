"""Server-sent events, read from a copy of the stream.

Nearly every event is a content delta that nobody will need. The scanner finds the few others with `bytes.find` and
hands back the rest unparsed. A marker that merely occurs in a delta's text costs one needless parse and nothing more.
"""

from collections.abc import Iterator

import orjson

from .values import Json, mapping

LARGEST_EVENT = 64 << 20
_END = b"\n\n"
_MARKERS = (b'"message_', b'"content_block_st', b"signature_delta", b'"error"')


class EventScanner:
    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Json | bytes]:
        """Return, in order, each event that matters and the runs of unparsed events between them."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_newlines(chunk)
        data = self._whole_events(chunk)
        for marker in _MARKERS:
            if data.find(marker) >= 0:
                return _pieces(data)
        return [data] if data else []

    def _with_newlines(self, chunk: bytes) -> bytes:
        """A line can end in CR or CRLF too, and a chunk can end between those two."""
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _whole_events(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(_END):
            return chunk
        searched = max(len(pending) - 1, 0)
        pending += chunk
        end = pending.rfind(_END, searched)
        if end < 0:
            if len(pending) > LARGEST_EVENT:
                raise ValueError("an event is over the size limit")
            return b""
        whole = bytes(pending[: end + len(_END)])
        del pending[: end + len(_END)]
        return whole


def _pieces(data: bytes) -> list[Json | bytes]:
    spans = set()
    for marker in _MARKERS:
        end = 0
        while (found := data.find(marker, end)) >= 0:
            end = data.find(_END, found) + len(_END)
            spans.add((data.rfind(_END, 0, found) + 1, end))
    pieces: list[Json | bytes] = []
    position = 0
    for start, end in sorted(spans):
        event = _parse(data[start:end])
        if event.get("type") != "content_block_delta" or "signature" in mapping(event.get("delta")):
            if start > position:
                pieces.append(data[position:start])
            pieces.append(event)
            position = end
    if position < len(data):
        pieces.append(data[position:])
    return pieces


def events(run: bytes) -> Iterator[Json]:
    """Parse a run of whole events, one at a time."""
    start = 0
    while start < len(run):
        end = run.find(_END, start)
        if end < 0:
            end = len(run)
        yield _parse(run[start:end])
        start = end + len(_END)


def _parse(event: bytes) -> Json:
    data = b"\n".join([line[5:] for line in event.split(b"\n") if line.startswith(b"data:")])
    try:
        return mapping(orjson.loads(data))
    except orjson.JSONDecodeError:
        return {}  # a comment, or an event that is not JSON: the usage after it still counts
