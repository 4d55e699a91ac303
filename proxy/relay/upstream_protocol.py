"""One connection to upstream, where aiohttp's own protocol is too slow or too trusting for a relay."""

from collections.abc import Callable

from aiohttp import ClientPayloadError
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from .headers import LONGEST_HEADER


class UpstreamProtocol(ResponseHandler):
    """One connection, which keeps its parser and its timer. aiohttp makes one for each request, and each chunk."""

    _heard_at: float | None = None
    """When upstream's silence began. None while nothing is expected of it."""
    after_data: Callable[[bytes], None] | None = None
    """Called with what arrived, each time that it has been parsed."""
    take_chunk: Callable[[bytes], None] | None = None
    """Set while the parser stands between two chunks. One more whole chunk would leave it there, so it can skip it."""

    def data_received(self, data: bytes) -> None:
        if self.take_chunk and (chunk := lone_chunk(data)):
            self._heard_at = self._loop.time()
            self.take_chunk(chunk)
            return
        self.take_chunk = None
        super().data_received(data)
        if self.after_data:
            self.after_data(data)

    def expect(self, method: str, idle: float) -> None:
        if self._parser is None or self._skip_payload != (method == "HEAD"):
            self.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_timeout=idle,
                max_line_size=LONGEST_HEADER,
                max_field_size=LONGEST_HEADER,
            )

    def is_connected(self) -> bool:
        """The pool asks before it lends. Whatever upstream has sent unasked would pass for the next caller's answer."""
        if self._should_close or self._buffer or not self.transport or self.transport.is_closing():
            return False
        try:
            return not (self._parser and self._parser.feed_eof())  # which returns a head that has only begun
        except HttpProcessingError:
            return False

    def connection_lost(self, exc: BaseException | None) -> None:
        # TLS reports its end even while reading is paused, and aiohttp would drop what the parser has put off.
        while self._reading_paused:
            self.resume_reading()
        super().connection_lost(exc)
        super()._drop_timeout()

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        """After a malformed chunk or a failed upload, aiohttp would leave the body's reader waiting."""
        super().set_exception(exc, *cause)
        self.take_chunk = None
        if (body := self._payload) is not None and not body.is_eof() and not body.exception():
            body.set_exception(ClientPayloadError("the response broke off"))

    def _reschedule_timeout(self) -> None:
        self._heard_at = self._loop.time()
        if not self._read_timeout_handle:
            self._check_silence()

    def _drop_timeout(self) -> None:
        self._heard_at = None

    def _check_silence(self) -> None:
        self._read_timeout_handle = None
        if self._heard_at is None or self._reading_paused or not self._read_timeout or not self.transport:
            return
        if (left := self._heard_at + self._read_timeout - self._loop.time()) > 0:
            self._read_timeout_handle = self._loop.call_later(left, self._check_silence)
        else:
            self._on_read_timeout()


def lone_chunk(data: bytes) -> bytes:
    """What `data` holds if it is exactly one HTTP chunk, as most reads of a stream are. Otherwise empty."""
    size, _, rest = data.partition(b"\r\n")
    return rest[:-2] if rest[-2:] == b"\r\n" and size.lower() == b"%x" % (len(rest) - 2) else b""
