"""Opening the ledger for a command, whether or not a server is running."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ..ledger import journal
from ..ledger.data_dir import DataDir
from ..ledger.database import Database, NoLedgerError, describe
from ..problems import SetupError
from ..settings import Settings
from ..words import counted
from .output import note

# A running writer is at most a batch behind, so a short wait shows the request that was made a moment ago.
_CATCH_UP_SECONDS = 0.6


def _database(settings: Settings) -> contextlib.AbstractContextManager[Database]:
    return contextlib.closing(Database(settings.database_url, DataDir(settings.data_dir).sqlite))


@contextlib.contextmanager
def open_database(settings: Settings, verb: str, advice: str = "") -> Iterator[Database]:
    """For a command that writes. A failure is told as "cannot `verb` the ledger", with `advice` after its cause."""
    with _database(settings) as database:
        try:
            yield database
        except (DBAPIError, OSError, sqlite3.Error) as error:
            raise SetupError(f"cannot {verb} the ledger in {database.name}: {describe(error)}{advice}") from None


@contextlib.contextmanager
def open_ledger(settings: Settings) -> Iterator[Connection]:
    with _database(settings) as database:
        try:
            _mention_waiting(DataDir(settings.data_dir))
            with database.reading() as connection:
                database.check_revision(connection)
                yield connection
        except DBAPIError as error:
            raise SetupError(f"cannot read the ledger in {database.name}: {describe(error)}") from None
        except PermissionError as error:
            raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None


@contextlib.contextmanager
def ledger_if_any(settings: Settings) -> Iterator[Connection | None]:
    """For listings, where a ledger that no server has written yet is an empty one."""
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(open_ledger(settings))
        except NoLedgerError as error:
            note(f"Note: {error}.")
            connection = None
        yield connection


def _mention_waiting(data_dir: DataDir) -> None:
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while (waiting := journal.waiting(data_dir.journal)) and time.monotonic() < deadline:
        time.sleep(_CATCH_UP_SECONDS / 20)
    if waiting:
        note(
            f"Note: {counted(waiting, 'record')} still waiting in the journal, and not shown. "
            "`thinkledger serve` writes them when it runs and can reach the database."
        )
