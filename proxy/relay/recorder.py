"""The end of every request: one record in the journal, and one line in the log."""

import asyncio
from collections.abc import Callable
from itertools import starmap

import msgspec

from ..binding.digests import Digester
from ..binding.reading import RequestReader
from ..binding.replies import reply_facts
from ..exchange import Exchange, ReplyFacts, encoded_in_steps
from ..health import Health, Trouble
from ..ledger.captures import scrubbed
from ..ledger.journal import Journal
from ..logs import frequent_log
from ..wire.errors import classify
from ..wire.routes import Kind
from ..wire.usage import Tokens, tokens
from ..wire.values import mappings, word
from . import headers
from .call import Call
from .steering import Steering

_encode_lines = msgspec.json.Encoder().encode_lines
_NO_TOKENS = Tokens()


class _Line(msgspec.Struct, omit_defaults=True):
    """An exchange in the log, where what is unknown is left out."""

    id: str
    service: str
    path: str | None = None
    model: str | None = None
    status: int | None = None
    outcome: str | None = None
    error: str | None = None
    cause: str | None = None
    action: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    thinking_tokens: int | None = None
    reported_blocks: int | None = None
    not_analysed: str | None = None
    ms: int | None = None
    request_id: str | None = None


class Recorder:
    def __init__(
        self,
        journal: Journal,
        reader: RequestReader,
        key: bytes,
        steering: Steering,
        health: Health,
        observer: Callable[[Exchange, Tokens], None],
    ) -> None:
        self._journal, self._reader, self._key = journal, reader, key
        self._steering, self._health, self._observer = steering, health, observer
        self._waiting: set[asyncio.Task[None]] = set()
        self._due: list[tuple[Call, str | None]] = []
        self._log = frequent_log("exchange")

    def record(self, call: Call, cause: str | None = None) -> asyncio.Task[None] | None:
        """Record a call, once. This never waits, so it is safe in a handler that is being cancelled.

        `cause` tells the log why upstream could not be reached. Returns the task that goes on, if it is not done yet.
        """
        if call.recorded:
            return None
        call.end()
        if call.is_quick_to_record():
            self._write([(call, cause)])
            return None
        self._waiting.add(task := asyncio.create_task(self._write_beside(call, cause)))
        task.add_done_callback(self._waiting.discard)
        return task

    async def record_first(self, call: Call, cause: str | None = None) -> None:
        """This comes before the last of a response leaves, so whoever has read it has a row."""
        if writing := self.record(call, cause):
            await asyncio.shield(writing)

    def record_soon(self, call: Call) -> None:
        """Record a quick call on the event loop's next turn, in one write with the others that end in this one."""
        call.end()
        if not self._due:
            asyncio.get_running_loop().call_soon(self._write_due)
        self._due.append((call, None))

    def append(self, *exchanges: Exchange) -> bool:
        """Returns whether the journal took them all."""
        try:
            self._journal.append(_encode_lines(exchanges))
        except Exception as error:
            if len(exchanges) > 1:  # one bad record must not take the others with it
                return False not in [*map(self.append, exchanges)]
            self._note_unwritten(error)
            return False
        return True

    async def settle(self) -> None:
        """Wait for the records of clients that left while their bodies were being digested or their records written."""
        self._write_due()
        if self._waiting:
            await asyncio.wait(self._waiting)

    def _write_due(self) -> None:
        due, self._due = self._due, []
        if due:
            self._write(due)

    def _write(self, ended: list[tuple[Call, str | None]]) -> None:
        if self.append(*starmap(self._complete, ended)):
            for call, _ in ended:
                if call.reading:
                    self._reader.remember(call.reading)

    async def _write_beside(self, call: Call, cause: str | None) -> None:
        await call.analysed()
        if call.is_quick_to_record():
            self._write([(call, cause)])
            return
        exchange = self._complete(call, cause)
        try:
            await asyncio.to_thread(lambda: self._journal.append_long(encoded_in_steps(exchange)))
        except Exception as error:
            self._note_unwritten(error)
        else:
            if call.reading:
                self._reader.remember(call.reading)

    def _note_unwritten(self, error: Exception) -> None:
        if isinstance(error, OSError):
            self._health.report(Trouble.JOURNAL_UNWRITABLE, cause=error.strerror or str(error))
        else:
            self._health.report_bug(Trouble.JOURNAL_UNWRITABLE, error)

    def _complete(self, call: Call, cause: str | None) -> Exchange:
        call.body.release()
        exchange, used = call.exchange, _NO_TOKENS
        try:
            try:
                self._read_reply(call)
            finally:
                used = tokens(exchange.reply.usage)
                call.destination.settle(exchange, call.endpoint)
            self._steering.observe(call)
            self._observer(exchange, used)
        except Exception as error:
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
        try:
            self._log(msgspec.to_builtins(_line(exchange, used, cause)))
        except Exception:  # an embedding program's logger, which must not cost the rows of a whole group
            self._health.count(Trouble.LOG_LINE_DROPPED)
        return exchange

    def _read_reply(self, call: Call) -> None:
        exchange = call.exchange
        if not call.copy:
            return
        reply = call.copy.reply
        if exchange.kind is not Kind.MESSAGE and reply.error is None:
            return
        # The tokens are worth having even if digesting the content fails.
        error = None if reply.error is None else classify(reply.error)
        exchange.reply = ReplyFacts(usage=reply.usage, usage_is_final=reply.usage_is_final, error=error)
        if reply.off_list_price:
            exchange.request = msgspec.structs.replace(exchange.request, billed_elsewhere=True)
        if not call.endpoint.is_judged:
            exchange.reply = msgspec.structs.replace(exchange.reply, stop_reason=word(reply.message.get("stop_reason")))
            return
        digester = Digester(self._key, capture=bool(call.capture_scope))
        exchange.reply = reply_facts(reply, digester, in_thread=exchange.request.thread is not None)
        if digester.captured:
            exchange.captured = (exchange.captured or {}) | scrubbed(
                digester.captured, headers.credential(call.headers)
            )


def _line(exchange: Exchange, used: Tokens, cause: str | None) -> _Line:
    reply = exchange.reply
    return _Line(
        exchange.id,
        exchange.caller.service,
        None if exchange.kind is Kind.MESSAGE else exchange.path,
        exchange.request.model,
        exchange.status,
        exchange.outcome,
        reply.error,
        cause,
        exchange.action,
        used.input,
        used.output,
        used.thinking,
        (len(mappings(reply.reported)) or None) if reply.reported else None,
        exchange.not_analysed,
        exchange.duration_ms,
        exchange.request_id,
    )
