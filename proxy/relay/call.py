"""The state of one request on its way through the proxy, and the proxy's own refusal of one."""

import asyncio
import time
from typing import TYPE_CHECKING

from ..binding.reading import Reading
from ..exchange import Exchange, Outcome, is_long
from ..wire.batches import BatchCall
from ..wire.endpoints import Endpoint
from ..wire.errors import error_body
from ..wire.routes import Kind
from .bodies import Body
from .headers import Headers, betas
from .response_copy import ResponseCopy

if TYPE_CHECKING:
    from .destinations import Destination


class Call:
    def __init__(
        self,
        exchange: Exchange,
        headers: Headers,
        body: Body,
        batch: BatchCall | None,
        destination: "Destination",
        endpoint: Endpoint,
    ) -> None:
        self.exchange, self.headers, self.body = exchange, headers, body
        self.observed = exchange.kind is not Kind.OTHER
        self.batch, self.destination, self.endpoint = batch, destination, endpoint
        self.has_token = False
        """The caller holds a token for which the proxy signs."""
        self.sealed = False
        """The caller's own signature covers the request, so nothing can be added."""
        self.started = time.monotonic()
        self.capture_scope = b""
        self.reading: Reading | None = None
        self.analysis: asyncio.Task[None] | None = None
        """Set while a large body is being digested beside the upstream call."""
        self.copy: ResponseCopy | None = None
        self.recorded = False

    def betas(self) -> list[str]:
        if self.endpoint.beta_in_body:
            return self.reading.betas if self.reading else []
        return betas(self.headers)

    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self.started) * 1000)

    def end(self) -> None:
        self.recorded, self.exchange.duration_ms = True, self.elapsed_ms()

    def is_quick_to_record(self) -> bool:
        return not (self.analysis or is_long(self.exchange))

    async def analysed(self) -> None:
        if self.analysis:
            await asyncio.shield(self.analysis)  # a client that leaves still gets its row


class OwnAnswer(Exception):
    """Raised to answer in the proxy's own name, in the API's shape."""

    def __init__(
        self, status: int, error_type: str, message: str, code: str | None = None, outcome: Outcome = Outcome.REFUSED
    ) -> None:
        self.outcome, self.error, self.message = outcome, code or error_type, message
        self.status, self.body = status, error_body(error_type, message, code)
