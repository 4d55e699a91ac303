"""Where a request body is digested: on the event loop if that is brief, else on a thread or in a child process."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable
from functools import partial

from ..binding.reading import Reading, RequestReader, pickled_reading
from ..health import Health, Trouble
from ..ledger.captures import scrubbed
from ..wire.endpoints import NOT_JUDGED
from ..wire.token_counts import ConverseCountError
from ..words import matches
from . import child, headers
from .call import Call
from .compression import TooLargeError, decompressed

ON_LOOP_BYTES = 1 << 20


class Analyst:
    def __init__(self, reader: RequestReader, key: bytes, captured_services: tuple[str, ...], health: Health) -> None:
        self._reader, self._key, self._health = reader, key, health
        self._captured_services = captured_services
        self.children = child.Children()

    def start(self, call: Call, body: bytes) -> None:
        """Fill `call.reading`, now or by the time `call.analysis` ends. If that fails, the row says why."""
        exchange = call.exchange
        if self._captured_services and any(matches(exchange.caller.service, it) for it in self._captured_services):
            # A new scope each hour captures a long conversation afresh, so that it expires from when it was last sent.
            call.capture_scope = f"{exchange.started_at:%F %H} {exchange.caller.service}".encode()
        try:
            self._digest(call, body, ON_LOOP_BYTES)
        except TooLargeError:
            call.analysis = asyncio.create_task(self._beside(call, self._digest_large(call, body)))
        except Exception as error:
            self._note_failure(call, error)

    def start_beside(self, call: Call, digest: Callable[[], None]) -> None:
        """Run some other digesting of the body on a thread, as `call.analysis`."""
        call.analysis = asyncio.create_task(self._beside(call, asyncio.to_thread(digest)))

    async def _beside(self, call: Call, digesting: Awaitable[None]) -> None:
        try:
            await digesting
        except Exception as error:
            self._note_failure(call, error)
        call.analysis = None

    async def _digest_large(self, call: Call, body: bytes) -> None:
        try:
            await asyncio.to_thread(self._digest, call, body, child.ON_THREAD_BYTES)
        except TooLargeError:
            work = partial(pickled_reading, self._key, call.capture_scope, call.endpoint)
            output = await self.children.run(work, body, call.body.encoding)
            await asyncio.to_thread(lambda: self._adopt(call, pickle.loads(output)))

    def _digest(self, call: Call, body: bytes, limit: int) -> None:
        if len(body) > limit:
            raise TooLargeError
        if call.body.encoding:
            body = decompressed(body, call.body.encoding, limit)
        self._adopt(call, self._reader.read(body, call.capture_scope, call.endpoint))

    def _adopt(self, call: Call, reading: Reading) -> None:
        if call.analysis:
            reading.histories()  # here, and not later on the event loop
        exchange = call.exchange
        if reading.captured:
            exchange.captured = scrubbed(reading.captured, headers.credential(call.headers))
            reading.captured = None
        exchange.request, exchange.history, exchange.continues = reading.facts, reading.record, reading.continues
        call.reading = reading

    def _note_failure(self, call: Call, error: Exception) -> None:
        if isinstance(error, ConverseCountError):
            call.exchange.not_analysed = NOT_JUDGED
        elif isinstance(error, child.UNREADABLE):
            call.exchange.not_analysed = Trouble.BODY_UNREADABLE.value
            self._health.count(Trouble.BODY_UNREADABLE)
        else:
            call.exchange.not_analysed = Trouble.ANALYSIS_FAILED.value
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
