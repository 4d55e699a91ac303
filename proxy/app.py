"""The one place that wires the program together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import structlog
from aiohttp import web

from .alerts.alerting import Alerting
from .alerts.backlog import Backlog
from .billing.book import PriceBook
from .binding.digests import Digester, derive_key
from .binding.models import ModelTable
from .binding.reading import RequestReader
from .health import Health
from .ledger import upkeep
from .ledger.data_dir import DataDir, key_check
from .ledger.database import Database
from .ledger.ingest import IngestSetup, Stored
from .ledger.journal import Journal
from .ledger.recall import Recall
from .ledger.writer import Writer
from .metrics import Metrics
from .problems import SetupError
from .relay.analysis import Analyst
from .relay.attempts import Attempts
from .relay.destinations import Destinations
from .relay.handler import Relay
from .relay.headers import LONGEST_HEADER
from .relay.recorder import Recorder
from .relay.reloading import Reloader
from .relay.steering import Steering
from .settings import Settings

_FIRST_WRITE_SECONDS = 3
_LAST_WRITE_SECONDS = 30
SERVER_OPTIONS: dict[str, Any] = {
    "auto_decompress": False,  # a compressed body crosses as it came
    "handler_cancellation": True,  # a client that leaves cancels the upstream call
    "max_line_size": LONGEST_HEADER,
    "max_field_size": LONGEST_HEADER,
    "access_log": None,  # it would hold query strings; the recorder logs a line of its own
}


class Proxy:
    """The running parts. Building one claims the data directory, and its application's clean-up gives it back."""

    def __init__(self, settings: Settings, health: Health) -> None:
        self.settings, self.health = settings, health
        self.data_dir = DataDir(settings.data_dir)
        self.database = Database(settings.database_url, self.data_dir.sqlite)
        if not self.database.file and not settings.secret:
            raise SetupError("PostgreSQL needs THINKLEDGER_SECRET, the same on every replica: 16 characters or more")
        self.models = ModelTable(settings.model_facts)
        self._destinations = Destinations(settings)
        named = [*settings.keys.values(), *(name for names in settings.teams.values() for name in names)]
        named += [name for each in settings.upstreams.values() if each.signing for name in each.signing.tokens]
        self.metrics = Metrics(self.models, named)
        self.backlog = Backlog(self.data_dir.journal, datetime.now(UTC))
        self.alerting = Alerting(settings, self.database, health, self.backlog, self.metrics.count_affected)

        self.data_dir.claim()
        key = derive_key(settings.secret.get_secret_value() if settings.secret else self.data_dir.secret())
        digester, reader = Digester(key), RequestReader(key)
        self._journal = Journal(self.data_dir.journal)
        self.writer = Writer(
            self._journal,
            self.database,
            IngestSetup(key_check(key), self.models, PriceBook(settings.prices), health, reader.forget),
            observers=[_log_lessons, self.backlog.observe, self.metrics.count_stored, self.alerting.observe],
            chores=upkeep.chores(settings.retention, settings.capture.retention),
        )
        self.steering = Steering(settings, self.models, Recall(self.database, health))
        self.reloader = Reloader(settings, self.steering, health)
        self._recorder = Recorder(self._journal, reader, key, self.steering, health, self.metrics.count_exchange)
        analyst = Analyst(reader, key, settings.capture.services, health)
        attempts = Attempts(self._destinations, self.steering, analyst.children, health)
        self.relay = Relay(settings, digester, analyst, self.steering, attempts, self._recorder, health)

    def traffic_app(self) -> web.Application:
        app = web.Application(handler_args=SERVER_OPTIONS)
        anything = r"/{path:[\s\S]*}"  # `.` would miss a path that holds %0A
        app.router.add_route("*", anything, self.relay.handle, expect_handler=_leave_to_the_relay)
        app.cleanup_ctx.append(lambda _: self.running())
        app[PROXY] = self
        return app

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._destinations.open()
        self.writer.start()
        tasks = [asyncio.create_task(self.reloader.watch()), asyncio.create_task(self.alerting.run(self.writer))]
        try:
            # Policy reads what the last run left in the journal, but a database that is down delays nothing for long.
            await asyncio.to_thread(self.writer.has_tried.wait, _FIRST_WRITE_SECONDS)
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._recorder.settle()
            await self._destinations.close()
            self._journal.close()
            await asyncio.to_thread(self.writer.stop, _LAST_WRITE_SECONDS)
            self.data_dir.release()


PROXY = web.AppKey("proxy", Proxy)


def create_app(settings: Settings) -> web.Application:
    """The traffic listener as an aiohttp application. It opens the ledger at start-up, and writes all at clean-up."""
    return Proxy(settings, Health()).traffic_app()


async def _leave_to_the_relay(_request: web.Request) -> None:
    """It answers `Expect` itself, once it has admitted the request."""


def _log_lessons(batch: list[Stored]) -> None:
    for row, conclusions in batch:
        for question, value in conclusions.lessons.items():
            structlog.get_logger().warning("model_fact_reported", **question._asdict(), value=value, id=row["id"])
