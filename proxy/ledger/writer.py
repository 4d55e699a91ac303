"""The thread that drains the journal into the database. Traffic never waits for it."""

import threading
import time
from collections.abc import Callable, Sequence

import msgspec
import structlog
from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from ..exchange import Exchange
from ..health import Trouble
from ..problems import SetupError
from .database import Database, describe
from .ingest import Ingest, IngestSetup, Stored
from .journal import Journal
from .set_aside import without_content

# A transaction costs as much as twenty rows, so the busier the proxy, the longer a batch is left to grow.
_SHORTEST_PAUSE_SECONDS = 0.02
_PAUSE_PER_RECORD_SECONDS = 0.025
_BUSY_PAUSE_SECONDS = 0.25
# Past a thousand records a second, a still longer batch changes each page of the indexes once, and not several times.
_FLOOD_PAUSE_PER_RECORD_SECONDS = 0.001
_FLOOD_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 5.0
_CHORE_SECONDS = 60.0
_VALUE_OF_WRONG_TYPE = "42804"  # PostgreSQL classes it with faults of the statement
_DECODER = msgspec.json.Decoder(Exchange)

Observer = Callable[[list[Stored]], None]
"""Told of each batch after it commits, on the writer's thread."""
Chore = Callable[[Connection], bool]
"""Upkeep in a short transaction of its own: at start, every minute, and between batches while it says there is more."""


class Writer:
    def __init__(
        self,
        journal: Journal,
        database: Database,
        setup: IngestSetup,
        observers: Sequence[Observer] = (),
        chores: Sequence[Chore] = (),
    ) -> None:
        self.fault: str | None = None
        """Why the database cannot be written, while that is so."""
        self.has_tried = threading.Event()
        self.journal, self._database, self._setup = journal, database, setup
        self._observers, self._chores = observers, chores
        self._ingest: Ingest | None = None
        self._chores_due = 0.0
        self._unfinished: Sequence[Chore] = ()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="thinkledger-writer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, seconds: float) -> None:
        """Write what is waiting. Whatever the database does not take in time stays in the journal."""
        self._stopping.set()
        self.journal.grown.set()
        self._thread.join(seconds)

    def _run(self) -> None:
        pause = _BUSY_PAUSE_SECONDS
        while True:
            self.journal.grown.clear()
            last_round = self._stopping.is_set()
            try:
                written = self.drain()
                self._do_chores()
            except Exception as error:
                self._ingest = None
                self.fault = describe(error) if _is_outage(error) else type(error).__name__
                self._setup.health.report(Trouble.DATABASE_FAILED, database=self._database.name, cause=self.fault)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            else:
                if self.fault:
                    structlog.get_logger().info("database_recovered", database=self._database.name)
                self.fault = None
                pause = _pause_after(written)
            self.has_tried.set()
            if last_round:
                self._database.close()
                return
            if not self._stopping.wait(pause) and not self.fault and not self._unfinished:
                self.journal.grown.wait(_LONGEST_PAUSE_SECONDS)

    def drain(self, progress: Callable[[int], None] = lambda _: None) -> int:
        """Write what is waiting, and return how many records that was. A command calls this instead of `start`."""
        written = 0
        if self._ingest is None:
            self._database.migrate()
            self._write([])
        while batch := self.journal.next_batch():
            try:
                self._write(batch.lines)
            except Exception as error:
                if _is_outage(error):
                    raise
                self._write_one_by_one(batch.lines)
            self.journal.confirm(batch.end)
            progress(written := written + len(batch.lines))
            if batch.is_last and not self._stopping.is_set():
                break
        return written

    def _do_chores(self) -> None:
        if time.monotonic() >= self._chores_due:
            self._chores_due, self._unfinished = time.monotonic() + _CHORE_SECONDS, self._chores
        elif not self._unfinished:
            return
        self._unfinished = [chore for chore in self._unfinished if self._do(chore)]
        self._write([])  # an idle server too must hear of deletions, and settle rows that have waited long enough

    def _do(self, chore: Chore) -> bool:
        try:
            with self._database.writing() as connection:
                return chore(connection)
        except Exception as error:
            if isinstance(error, DBAPIError) and _is_outage(error):
                raise
            self._setup.health.report_bug(Trouble.UPKEEP_FAILED, error)
            return False

    def _write_one_by_one(self, lines: list[bytes]) -> None:
        """One bad record must not take its batch with it, or block those behind it."""
        for line in lines:
            try:
                self._write([line])
            except Exception as error:
                if _is_outage(error):
                    raise
                self.journal.set_aside(without_content(line))
                self._setup.health.report_bug(Trouble.RECORD_SET_ASIDE, error)

    def _write(self, lines: list[bytes]) -> None:
        exchanges = [_DECODER.decode(line) for line in lines]
        ingest, self._ingest = self._ingest or Ingest(self._setup), None
        with self._database.writing() as connection:
            stored = ingest.write(connection, exchanges)
        self._ingest = ingest
        for observer in self._observers:
            try:
                observer(stored)
            except Exception as error:
                self._setup.health.report_bug(Trouble.ANALYSIS_FAILED, error)


def _pause_after(records: int) -> float:
    busy = min(_SHORTEST_PAUSE_SECONDS + records * _PAUSE_PER_RECORD_SECONDS, _BUSY_PAUSE_SECONDS)
    return max(busy, min(records * _FLOOD_PAUSE_PER_RECORD_SECONDS, _FLOOD_PAUSE_SECONDS))


def _is_outage(error: Exception) -> bool:
    """Whether any record would have failed, in which case all of them wait."""
    if isinstance(error, DataError | IntegrityError):
        return False
    if isinstance(error, DBAPIError) and getattr(error.orig, "sqlstate", None) == _VALUE_OF_WRONG_TYPE:
        return False
    return isinstance(error, DBAPIError | OSError | SetupError)
