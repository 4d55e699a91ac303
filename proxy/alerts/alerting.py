"""Alerting as it runs in a server: two desks, their couriers, and when each of them wakes."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from sqlalchemy.exc import DBAPIError

from ..billing.charge import Label
from ..health import Health, Trouble
from ..ledger.alert_local import LocalStore
from ..ledger.alert_queries import Affected
from ..ledger.database import Database, describe
from ..ledger.ingest import Stored
from ..ledger.writer import Writer
from ..settings import Settings
from ..threads import in_own_thread
from .backlog import Backlog
from .courier import Clock, Courier, wait_for
from .desk import Desk, LedgerDesk, OwnDesk
from .recorder_source import RecorderSource
from .senders import sender_for
from .wording import Wording

_POLL_SECONDS = 5.0
_REST_SECONDS = 0.5
_FIRST_ANSWER_SECONDS = 15


class Alerting:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        health: Health,
        backlog: Backlog,
        on_affected: Callable[[list[Affected]], None],
        clock: Clock = lambda: datetime.now(UTC),
    ) -> None:
        alerts = settings.alerts
        senders = [(receiver, sender_for(receiver, settings)) for receiver in alerts.receivers]
        self._health, self._clock = health, clock
        self._writer: Writer | None = None
        self._round_fault: str | None = None
        self._news = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._local = LocalStore(settings.data_dir)
        self.ledger = LedgerDesk(alerts, database, clock, Wording(settings.teams), on_affected)
        recorder = RecorderSource(alerts, health, backlog, self._fault, str(settings.data_dir))
        self.own = OwnDesk(alerts, self._local, clock, recorder, self.ledger)
        self.couriers: dict[Desk, list[Courier]] = {
            desk: [Courier(receiver, sender, desk.store, clock, health) for receiver, sender in senders]
            for desk in (self.ledger, self.own)
        }

    def observe(self, batch: list[Stored]) -> None:
        """On the writer's thread. Ordinary traffic wakes nothing."""
        if (loop := self._loop) and any(found.found or row["cost_label"] == Label.UNPRICED for row, found in batch):
            loop.call_soon_threadsafe(self._news.set)

    async def run(self, writer: Writer) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watch_ledger(writer))
                tasks.create_task(self._watch_self(writer))
                for couriers in self.couriers.values():
                    for courier in couriers:
                        tasks.create_task(courier.run())
        finally:
            self._loop = None
            self._local.close()

    def _fault(self) -> str | None:
        return (self._writer.fault if self._writer else None) or self._round_fault

    async def _watch_ledger(self, writer: Writer) -> None:
        while True:
            # The writer migrates the ledger and checks its key. Until it has, or while it cannot, keep out.
            if writer.has_tried.is_set() and not writer.fault:
                self._round_fault = await self._round(self.ledger)
                await self._rest(self.ledger, self._news)
            else:
                await asyncio.sleep(_REST_SECONDS)

    async def _watch_self(self, writer: Writer) -> None:
        # Before the database's first answer, an outage that spans a restart would look resolved.
        for _ in range(int(_FIRST_ANSWER_SECONDS / _REST_SECONDS)):
            if writer.has_tried.is_set():
                break
            await asyncio.sleep(_REST_SECONDS)
        never = asyncio.Event()
        while True:
            await self._round(self.own)
            await self._rest(self.own, never)

    async def _round(self, desk: Desk) -> str | None:
        """Returns why it failed, if it did."""
        try:
            await in_own_thread(desk.round)
        except Exception as error:
            self._health.report_bug(Trouble.ALERTING_FAILED, error)
            return describe(error) if isinstance(error, DBAPIError) else f"alerting failed with {type(error).__name__}"
        for courier in self.couriers[desk]:
            if courier.name in desk.waiting:
                courier.has_mail.set()
        return None

    async def _rest(self, desk: Desk, news: asyncio.Event) -> None:
        await asyncio.sleep(_REST_SECONDS)  # under a flood of findings, leave the write lock to the writer
        due = desk.next_notice()
        await wait_for(news, min((due - self._clock()).total_seconds(), _POLL_SECONDS) if due else _POLL_SECONDS)
