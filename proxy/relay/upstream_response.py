"""One request and its response on a pooled connection, in aiohttp's own HTTP reader and writer.

`ClientSession` is left out. It would follow redirects with the caller's key, keep cookies, invent headers and respell
the URL unless told not to, and it costs more CPU than all the rest of the relay.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import ClientError, ClientOSError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict

from .bodies import SLICE_BYTES, slices, take_buffered
from .headers import Headers
from .upstream_protocol import UpstreamProtocol, lone_chunk
from .whole_messages import send_soon

Payload = bytes | AsyncIterator[bytes] | None
UPSTREAM_BROKE = (ClientError, HttpProcessingError, TimeoutError)


class UpstreamResponse:
    __slots__ = ("_connection", "_upload", "content", "headers", "reason", "status")
    status: int
    reason: str
    headers: Headers
    content: StreamReader

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._upload: asyncio.Task[bool] | None = None

    async def fetch(self, method: str, target: str, headers: CIMultiDict[str], payload: Payload, idle: float) -> None:
        """Send the request, and wait for the head of its response. Upstream may be silent for `idle` seconds."""
        protocol = self._connection.protocol
        assert isinstance(protocol, UpstreamProtocol)
        protocol.expect(method, idle)
        first_line = f"{method} {target} HTTP/1.1"
        if isinstance(payload, bytes):
            headers["content-length"] = str(len(payload))
            if len(payload) > SLICE_BYTES:
                payload = slices(payload)
        if payload is None or isinstance(payload, bytes):
            send_soon(protocol.transport, first_line, headers, payload or b"")
            protocol.start_timeout()
        else:
            protocol._drop_timeout()  # until the upload ends
            writer = StreamWriter(protocol, asyncio.get_running_loop())
            if "content-length" not in headers:
                headers["transfer-encoding"] = "chunked"
                writer.enable_chunking()
            await writer.write_headers(first_line, headers)
            # Beside the reading, since upstream may answer a large body before it has taken all of it.
            self._upload = asyncio.create_task(_upload(protocol, writer, payload, idle))

        head, self.content = await protocol.read()
        while head.code < 200:
            if head.code == 101:
                raise HttpProcessingError(message="a switch of protocol that nobody asked for")
            if not len(protocol) and (self._upload is None or self._upload.done()):
                protocol.start_timeout()  # aiohttp takes an interim response for the end of the wait
            head, self.content = await protocol.read()
        self.status, self.reason, self.headers = head.code, head.reason, head.headers

    async def read(self) -> bytes:
        """All of the body that has arrived, waiting if that is nothing. Empty at its end."""
        _join_chunks(self.content)
        return await self.content.readany()

    async def pass_on(self, forward: Callable[[bytes], bool]) -> bytes:
        """Give `forward` each chunk straight from the parser, since waking this task would cost a third more.

        Returns the first chunk that it declines. Empty once the rest is for `read`: the end, a fault or a burst.
        """
        content, protocol, declined = self.content, self._connection.protocol, b""
        if content.is_eof() or content.exception() or content._buffer:
            return b""
        assert isinstance(protocol, UpstreamProtocol)

        def offer(chunk: bytes) -> None:
            nonlocal declined
            if not forward(chunk):
                declined, protocol.take_chunk = chunk, None
                if (waiter := content._eof_waiter) and not waiter.done():
                    waiter.set_result(None)

        def after_data(data: bytes) -> None:
            if not (waiter := content._eof_waiter) or waiter.done() or not content._buffer:
                _join_chunks(content)  # when many streams end at once, their small pieces would spread over the heap
            elif protocol._reading_paused:
                waiter.set_result(None)
            else:
                if (chunk := take_buffered(content)) == lone_chunk(data):
                    protocol.take_chunk = offer
                offer(chunk)

        protocol.after_data = after_data
        try:
            await content.wait_eof()
        finally:
            protocol.after_data = protocol.take_chunk = None
        return declined

    async def read_up_to(self, limit: int) -> bytes:
        """The whole body, unless it is longer or upstream breaks. Reading on then finds the rest, or the same fault."""
        body = bytearray()
        with contextlib.suppress(*UPSTREAM_BROKE):
            while len(body) < limit and (chunk := await self.read()):
                body += chunk
        return bytes(body)

    def unread(self) -> bytes:
        return take_buffered(self.content)

    def close(self) -> None:
        """Give the connection back. If either body is unfinished it is closed, which cancels the call upstream."""
        transport, upload = self._connection.transport, self._upload
        uploaded = upload is None or (not upload.cancel() and upload.result())
        if transport and (not uploaded or transport.get_write_buffer_size()):
            transport.abort()
            self._connection.close()
        else:
            self._connection.release()

    def abandon(self) -> None:
        """Close the connection, on which a response may yet come."""
        if (protocol := self._connection.protocol) is not None:  # it is a queue, and false while empty
            protocol.force_close()
        self.close()


def _join_chunks(content: StreamReader) -> None:
    """aiohttp runs its parser again for each HTTP chunk that it hands over, and a burst of events has hundreds."""
    buffer = getattr(content, "_buffer", None)  # the reader of an empty body has none
    if buffer and len(buffer) > 1:
        joined = b"".join(buffer)
        buffer.clear()
        buffer.append(joined)
        if content._http_chunk_splits:
            content._http_chunk_splits.clear()


async def _upload(protocol: ResponseHandler, writer: StreamWriter, chunks: AsyncIterator[bytes], idle: float) -> bool:
    """Returns whether it all went."""
    try:
        writer.send_headers()
        async for chunk in chunks:
            async with asyncio.timeout(idle):
                await writer.write(chunk)
        await writer.write_eof()
    except Exception as error:
        protocol.set_exception(error if isinstance(error, UPSTREAM_BROKE) else ClientOSError("the upload failed"))
        return False
    protocol.start_timeout()
    return True
