"""Relaying upstream's response to the client: each chunk as it arrives, and a cut as a cut."""

from collections.abc import Callable, Sequence

from aiohttp import HttpVersion11, hdrs, web

from ..exchange import Action, Outcome
from ..wire.values import label
from . import headers
from .attempts import Answered
from .call import Call
from .recorder import Recorder
from .response_copy import ResponseCopy
from .upstream_response import UPSTREAM_BROKE, UpstreamResponse
from .whole_messages import send_soon

_ONE_WRITE_BYTES = 64 << 10


class _Relayed(web.StreamResponse):
    """aiohttp invents a `Server` and a `Content-Type` where upstream sent none."""

    invented: Sequence[str] = ()

    async def _write_headers(self) -> None:
        for name in self.invented:
            self.headers.pop(name, None)
        await super()._write_headers()


class _Sent(web.StreamResponse):
    """Tells aiohttp that the response has left already, and that its connection can take another request."""

    _eof_sent = _keep_alive = True


async def relay_response(
    request: web.BaseRequest, call: Call, answered: Answered, recorder: Recorder, *, closing: bool
) -> web.StreamResponse:
    upstream, opening = answered
    content, copy = upstream.content, call.copy
    if content.is_eof() and not content.exception() and (rest := upstream.unread()):
        opening += rest
        if copy:
            copy.feed(rest)
    relayed, reason = headers.for_downstream(upstream.headers), label(upstream.reason)
    if call.exchange.action is Action.RECOVERED:
        relayed[headers.ACTION_HEADER] = Action.RECOVERED.value
    stays_open = request.keep_alive and request.version >= HttpVersion11 and not closing
    is_whole = 0 < len(opening) <= _ONE_WRITE_BYTES and content.at_eof() and not _is_cut(call, upstream)
    if is_whole and stays_open and call.is_quick_to_record() and not request.protocol.writing_paused:
        _close(call, broke=False)
        recorder.record_soon(call)  # which the event loop does first
        relayed[hdrs.CONTENT_LENGTH] = str(len(opening))
        send_soon(request.transport, f"HTTP/1.1 {upstream.status} {reason or ''}", relayed, opening)
        request.writer.output_size = 1  # so that a later error is not answered with a second response
        return _Sent(status=upstream.status)

    response = _Relayed(status=upstream.status, reason=reason, headers=relayed)
    response.invented = [name for name in (hdrs.SERVER, hdrs.CONTENT_TYPE) if name not in relayed]
    if not stays_open:  # HTTP/1.0 has no other way to end a stream
        response.force_close()
    if not opening and content.at_eof():  # the head is the last of it
        await _record(call, recorder, _is_cut(call, upstream))
    await response.prepare(request)
    for written in (relayed, response.headers):  # a stream lasts long, and aiohttp keeps a connection's last response
        written.clear()
    chunk, broke, forward = opening, False, _forwarder(request, copy)
    while True:
        ended = broke or content.at_eof()
        broke = broke or (ended and _is_cut(call, upstream))
        if not call.recorded and (ended or (copy and (copy.reply.stopped or copy.reply.error is not None))):
            await _record(call, recorder, broke)
        if chunk:
            await response.write(chunk)
        if ended:
            break
        try:
            if forward and (chunk := await upstream.pass_on(forward)):
                continue
            chunk = await upstream.read()
        except UPSTREAM_BROKE:
            chunk, broke = upstream.unread(), True
        if copy:
            copy.feed(chunk)
    if broke and request.transport:
        # Returning would write the final chunk and make half an answer look whole. Unlike `abort`, this flushes.
        request.transport.close()
    return response


def _forwarder(request: web.BaseRequest, copy: ResponseCopy | None) -> Callable[[bytes], bool] | None:
    """It copies a stream's chunk and writes it, unless the record has to go first or the client is behind."""
    protocol, transport = request.protocol, request.transport
    if not (copy and transport and getattr(request.writer, "chunked", False)):
        return None
    reply = copy.reply

    def forward(chunk: bytes) -> bool:
        copy.feed(chunk)
        if reply.stopped or reply.error is not None or protocol.writing_paused or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return True

    return forward


async def flush(request: web.BaseRequest, response: web.StreamResponse) -> None:
    """Wait until the kernel has the whole response. What still waits for a slow client would end with the process."""
    if not response.prepared:  # a client that was promised keep-alive will send its next request on this connection
        response.force_close()
    if transport := request.transport:
        transport.set_write_buffer_limits(0)
    await response.prepare(request)
    await response.write_eof()
    await request.writer.drain()


async def _record(call: Call, recorder: Recorder, broke: bool) -> None:
    _close(call, broke)
    await recorder.record_first(call)


def _close(call: Call, broke: bool) -> None:
    if call.copy and not broke:
        call.copy.close()
    call.exchange.outcome = _outcome(call, broke)


def _outcome(call: Call, broke: bool) -> Outcome:
    if (call.exchange.status or 0) >= 400:
        return Outcome.UPSTREAM_ERROR
    copy = call.copy
    if copy and copy.is_stream and copy.readable:
        if copy.reply.error is not None:
            return Outcome.STREAM_ERROR
        return Outcome.COMPLETED if copy.reply.stopped else Outcome.TRUNCATED
    return Outcome.TRUNCATED if broke else Outcome.COMPLETED


def _is_cut(call: Call, upstream: UpstreamResponse) -> bool:
    """Where only the closing of its connection ends a body, a cut looks like an end. What the body holds can tell."""
    copy = call.copy
    if not copy or "content-length" in upstream.headers or "transfer-encoding" in upstream.headers:
        return False
    copy.close()
    if copy.is_stream:
        return _outcome(call, broke=False) is Outcome.TRUNCATED
    return copy.unfinished and upstream.status < 400 and "application/json" in upstream.headers.get("content-type", "")
