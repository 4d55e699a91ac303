"""Delivering one receiver's notices from one outbox. Each receiver has its own courier, so none waits for another."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import partial
from typing import Protocol

import structlog
from sqlalchemy import Connection

from ..health import Health, Trouble
from ..ledger import alert_outbox as outbox
from ..threads import in_own_thread
from .senders import TIMEOUT_SECONDS, Failure, Sender, attempt
from .settings import Receiver

Clock = Callable[[], datetime]

_LEASE = timedelta(seconds=TIMEOUT_SECONDS + 5)
_LONGEST_BACKOFF_SECONDS = 300
_SLACK_SPACING_SECONDS = 1  # its limit for a webhook; it may accept a burst and not show it
_STORE_RETRY_SECONDS = 2


class Store(Protocol):
    def reading(self) -> AbstractContextManager[Connection]: ...

    def writing(self) -> AbstractContextManager[Connection]: ...


class Courier:
    def __init__(self, receiver: Receiver, sender: Sender, store: Store, clock: Clock, health: Health) -> None:
        self.name = receiver.name
        self.results: Counter[str] = Counter(sent=0, retried=0, failed=0)
        self.has_mail = asyncio.Event()
        self.timeout_seconds = TIMEOUT_SECONDS
        self._sender, self._store, self._clock, self._health = sender, store, clock, health
        self._spacing = _SLACK_SPACING_SECONDS if receiver.kind == "slack" else 0
        self._rests_until = clock()
        self._unrecorded: Callable[[], None] | None = None

    async def run(self) -> None:
        seconds: float | None = None
        while True:
            await wait_for(self.has_mail, seconds)
            try:
                due = await self.deliver()
                seconds = (due - self._clock()).total_seconds() if due else None
            except Exception as error:
                self._health.report_bug(Trouble.ALERTING_FAILED, error)
                seconds = _STORE_RETRY_SECONDS

    async def deliver(self) -> datetime | None:
        """Send all that is due. Returns when to look again, or None if nothing waits."""
        while True:
            # An outcome that the database did not take is kept, or the notice would be sent twice.
            if self._unrecorded:
                await in_own_thread(self._unrecorded)
                self._unrecorded = None
            if self._clock() < self._rests_until:
                return self._rests_until
            claim = await in_own_thread(self._claim)
            if not isinstance(claim, outbox.Claim):
                return claim
            failure = await attempt(self._sender, claim.notice, self._clock(), self.timeout_seconds)
            now = self._clock()
            self._rests_until = now + timedelta(seconds=max(self._spacing, failure.wait_seconds if failure else 0))
            self._unrecorded = partial(self._record, claim, failure, now)
            self._note(claim, failure)

    def _claim(self) -> outbox.Claim | datetime | None:
        with self._store.writing() as connection:
            now = self._clock()
            return outbox.claim(connection, self.name, now, now + _LEASE) or outbox.next_due(connection, self.name)

    def _record(self, claim: outbox.Claim, failure: Failure | None, now: datetime) -> None:
        with self._store.writing() as connection:
            if not failure:
                outbox.mark_sent(connection, claim.seq, now)
                return
            seconds = max(min(2**claim.attempt, _LONGEST_BACKOFF_SECONDS), failure.wait_seconds)
            retry_at = None if failure.final else now + timedelta(seconds=seconds)
            outbox.mark_failed(connection, claim.seq, failure.why, retry_at)

    def _note(self, claim: outbox.Claim, failure: Failure | None) -> None:
        self.results["sent" if not failure else "failed" if failure.final else "retried"] += 1
        names = {"receiver": self.name, "alert": claim.notice.report.id, "reason": claim.notice.reason}
        if failure:
            structlog.get_logger().warning("alert_not_delivered", **names, cause=failure.why, attempt=claim.attempt)
        else:
            structlog.get_logger().info("alert_sent", **names)


async def wait_for(event: asyncio.Event, seconds: float | None) -> None:
    """Until the event or the time, whichever is first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
