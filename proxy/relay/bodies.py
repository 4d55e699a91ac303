"""Receiving a request body: held whole where it is to be analysed and there is room, else streamed through."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import StreamReader, web

LARGEST_MESSAGE = 160 << 20
"""Above the API's 128 MB, however it counts a megabyte."""
SLICE_BYTES = 1 << 20
_JOIN_ON_LOOP = 8 << 20


class StalledError(Exception):
    """The client stopped in the middle of its body."""


class Budget:
    """The memory that all held bodies share."""

    def __init__(self, size: int) -> None:
        self.free = size


class Body:
    def __init__(self, request: web.BaseRequest, budget: Budget, limit: int, idle_seconds: float) -> None:
        self._request, self._budget, self._limit, self._idle_seconds = request, budget, limit, idle_seconds
        self.stalled = False
        self._reserved = 0
        self._chunks: list[bytes] = []
        self.held: bytes | None = None
        self.encoding = request.headers.get("content-encoding", "")
        self.too_large = (request.content_length or 0) > limit
        """A chunked body shows this only as it arrives."""

    async def hold(self, most: int) -> None:
        """Read the whole body into `held`. If it does not fit, what was read so far waits for `stream`."""
        content = self._request.content
        if content.is_eof() and content.total_bytes <= min(most, self._limit, self._budget.free):  # as most bodies are
            self.held = take_buffered(content)
            self._reserved = len(self.held)
            self._budget.free -= self._reserved
            return
        if not self._fits(self._request.content_length or 0, most):
            return
        # Bytes are charged as they arrive. Otherwise a few stalled uploads would leave no room for anybody.
        while not content.at_eof():
            self._chunks.append(chunk := await self._read())
            if self.too_large or not self._fits(len(chunk), most):
                return
            self._budget.free -= len(chunk)
            self._reserved += len(chunk)
        chunks, self._chunks = self._chunks, []
        self.held = b"".join(chunks) if self._reserved < _JOIN_ON_LOOP else await asyncio.to_thread(b"".join, chunks)

    def stream(self) -> AsyncIterator[bytes] | None:
        return self._stream() if self._request.body_exists else None

    def release(self) -> None:
        self._budget.free += self._reserved
        self._reserved, self.held = 0, None

    def _fits(self, size: int, most: int) -> bool:
        return size <= self._budget.free and self._reserved + size <= most

    async def _read(self) -> bytes:
        content = self._request.content
        chunk = take_buffered(content) if content.is_eof() else content.read_nowait()
        if not chunk and not content.at_eof():
            chunk = await self._wait()
        self.too_large = content.total_bytes > self._limit
        return chunk

    async def _wait(self) -> bytes:
        try:
            async with asyncio.timeout(self._idle_seconds):
                return await self._request.content.readany()
        except TimeoutError:
            self.stalled = True
            raise StalledError from None

    async def _stream(self) -> AsyncIterator[bytes]:
        while self._chunks:
            yield self._chunks.pop(0)
            await asyncio.sleep(0)  # other streams get a turn, however fast upstream takes these
        self.release()
        while chunk := await self._read():
            if self.too_large:
                raise ValueError("the body is over the limit")  # upstream never sees its end
            yield chunk


async def slices(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), SLICE_BYTES):
        yield body[start : start + SLICE_BYTES]
        await asyncio.sleep(0)  # a write that is taken whole gives no other stream a turn


def take_buffered(content: StreamReader) -> bytes:
    """All that has arrived, while reading is not paused. aiohttp would run its parser again, or raise ahead of it."""
    if not (buffer := getattr(content, "_buffer", None)):  # the reader of an empty body has none
        return b""
    rest = b"".join(buffer) if len(buffer) > 1 else buffer.pop()
    if buffer:  # clearing a deque adds half a kilobyte to it for good
        buffer.clear()
    content._size, content._cursor = 0, content.total_bytes
    if content._http_chunk_splits:
        content._http_chunk_splits.clear()
    return rest
