"""Connections to SQLite or PostgreSQL, and the lock that lets one writer in at a time."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..problems import SetupError
from . import alert_schema  # noqa: F401 (it adds its tables to `metadata`)
from .schema import REVISION, metadata

_ADVISORY_LOCK = int.from_bytes(b"thinkled")
_BUSY_SECONDS = 5
_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",  # a record leaves the journal once its transaction commits
    "secure_delete=ON",  # erased and expired data is overwritten
    "cache_size=-500",  # the kernel has the pages too, and a batch reads few of the last one's
    "cache_spill=4000",  # it keeps those that it changes, up to this many
    "temp_store=MEMORY",  # or else each statement's undo log goes to a file, in twice as many writes as the data
    "wal_autocheckpoint=8000",  # keys are random, so a longer log copies the same pages fewer times
)
# libpq waits for minutes on a server that has vanished, and for ever on one that does not answer a connection.
_POSTGRES_OPTIONS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30"}


class NoLedgerError(SetupError):
    """No server has written here yet."""


class Database:
    def __init__(self, url: str | None, default_file: Path) -> None:
        self.url = _parse(url) if url else URL.create("sqlite", database=str(default_file))
        self.file = Path(self.url.database or "").absolute() if self.url.get_backend_name() == "sqlite" else None
        self.name = str(self.file or self.url.set(drivername="postgresql", query={}))
        """Safe to show: it has no password."""
        self._writer = self._engine(read_only=False)
        self._reader = self._engine(read_only=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, alone among all writers. That keeps `seq` in commit order, and migrations apart."""
        with self._file_lock(), self._writer.begin() as connection:
            # A SQLite transaction that starts by reading fails at once if it later cannot write.
            lock = "BEGIN IMMEDIATE" if self.file else f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"
            connection.exec_driver_sql(lock)
            yield connection

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        if self.file and not self.file.exists():
            raise NoLedgerError(f"there is no ledger at {self.name} yet; `thinkledger serve` makes one")
        with self._reader.connect() as connection:
            yield connection

    def check_revision(self, connection: Connection, *, older_too: bool = False) -> None:
        if (revision := _revision(connection)) is None:
            raise NoLedgerError(f"there is no ledger in {self.name} yet; `thinkledger serve` makes one")
        if revision < REVISION and not older_too:
            raise SetupError(f"the ledger in {self.name} is from an older release; run `thinkledger db upgrade`")
        self._refuse_newer(revision)

    def migrate(self) -> None:
        with self.writing() as connection:
            if (revision := _revision(connection)) is None:
                _create_tables(connection)
            elif revision != REVISION:
                self._refuse_newer(revision)
                run_migrations(connection)

    def close(self) -> None:
        self._reader.dispose()
        if isinstance(self._writer.pool, QueuePool) and self._writer.pool.checkedin():
            with self._file_lock():  # closing the last SQLite connection checkpoints
                self._writer.dispose()

    def _refuse_newer(self, revision: str | None) -> None:
        if revision and revision > REVISION:
            raise SetupError(f"the ledger in {self.name} is from a newer release of thinkledger; upgrade this one")

    @contextlib.contextmanager
    def _file_lock(self) -> Iterator[None]:
        """SQLite before 3.51.3 can corrupt its log when a checkpoint races another writer."""
        if not self.file:
            yield
            return
        with Path(f"{self.file}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _engine(self, *, read_only: bool) -> Engine:
        # `hide_parameters`: an error would otherwise print the values that it was given.
        if file := self.file:
            return create_engine(
                "sqlite://", creator=lambda: _open_sqlite(file, read_only), poolclass=QueuePool, hide_parameters=True
            )
        try:
            url = self.url.set(query=_POSTGRES_OPTIONS | dict(self.url.query))
            return create_engine(url, pool_pre_ping=True, hide_parameters=True)
        except ImportError:
            raise SetupError("PostgreSQL needs thinkledger's `postgres` extra, which is not installed") from None


def describe(error: Exception) -> str:
    """One line on why the database failed, without the statement."""
    return " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())[:300]


def run_migrations(connection: Connection, up_to: str = REVISION) -> None:
    from alembic import command, config  # 6 MB that only an older ledger needs

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(files("proxy.migrations")).replace("%", "%%"))
    command.upgrade(settings, up_to)


def _create_tables(connection: Connection) -> None:
    """A new ledger starts at the latest revision, marked as Alembic would mark it."""
    metadata.create_all(connection, checkfirst=False)
    connection.exec_driver_sql(
        "CREATE TABLE IF NOT EXISTS alembic_version "
        "(version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"
    )
    connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{REVISION}')")


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise SetupError("database: expected a URL such as postgresql://user@host/name or sqlite:///file") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SetupError("database: only PostgreSQL and SQLite files are supported")
    return url


def _open_sqlite(file: Path, read_only: bool) -> sqlite3.Connection:
    if not read_only and not file.exists():
        file.touch(0o600)  # SQLite would let every user read it, and its log takes the same mode
    uri = f"{file.as_uri()}?mode={'ro' if read_only else 'rw'}"
    connection = sqlite3.connect(uri, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False)
    if not read_only:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    return connection


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return revision and str(revision)
