"""The dashboard's way to the database: off the event loop, a few reads at a time, and never a long wait."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ..ledger.database import Database, describe
from ..problems import SetupError
from ..threads import start_in_own_thread
from .query import PageError

T = TypeVar("T")
THREADS = 2
MOST_WAITING = 32
PATIENCE_SECONDS = 10
_UNREADABLE = "The ledger cannot be read"


class Reader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._threads = asyncio.Semaphore(THREADS)
        self._waiting = 0

    async def read(self, work: Callable[[Connection], T]) -> T:
        if self._waiting >= MOST_WAITING:
            raise PageError(503, "The dashboard is busy", f"{MOST_WAITING} pages are waiting for the database already.")
        self._waiting += 1
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._threads.acquire()
                reading = start_in_own_thread(lambda: self._read(work))
                # A read that outlasts its page keeps its place, or a stuck database would collect threads.
                reading.add_done_callback(lambda _: self._threads.release())
                return await asyncio.shield(reading)
        except TimeoutError:
            raise PageError(503, _UNREADABLE, f"The database gave no answer in {PATIENCE_SECONDS} seconds.") from None
        finally:
            self._waiting -= 1

    def _read(self, work: Callable[[Connection], T]) -> T:
        try:
            with self._database.reading() as connection:
                self._database.check_revision(connection)
                if not self._database.file:
                    # PostgreSQL would spend half a second compiling a findings query that runs in a tenth.
                    connection.exec_driver_sql("SET LOCAL jit = off")
                return work(connection)
        except (DBAPIError, SetupError, OSError) as error:
            raise PageError(503, _UNREADABLE, describe(error)) from None
