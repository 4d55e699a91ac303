"""`thinkledger db`: looking after the ledger."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
from sqlalchemy import Connection, func, select

from ..billing.book import PriceBook
from ..binding.digests import derive_key
from ..binding.models import ModelTable
from ..health import Health, Trouble
from ..ledger import captures, copying, journal, set_aside
from ..ledger.data_dir import DataDir, InUseError, key_check
from ..ledger.database import Database
from ..ledger.deletion import Deletion, cutoff
from ..ledger.ingest import IngestSetup
from ..ledger.schema import REVISION, exchanges
from ..ledger.writer import Writer
from ..problems import SetupError
from ..settings import Settings
from ..words import counted
from . import options
from .output import note
from .progress import Progress
from .reading import open_database

# Neither database's lock is fair, so a running server needs a gap in which to take it.
_GAP_SECONDS = 0.01


@click.group()
def db() -> None:
    """Upgrade, back up, move or trim the ledger."""


@db.command()
@options.with_settings()
def upgrade(settings: Settings) -> None:
    """Create the ledger's tables, or bring them up to this release. `serve` does the same when it starts."""
    with open_database(settings, "upgrade") as database:
        if not settings.database:
            DataDir(settings.data_dir).create()
        database.migrate()
    print(f"The ledger in {database.name} is at revision {REVISION}.")


@db.command()
@options.with_settings()
def flush(settings: Settings) -> None:
    """Write the records that a stopped or killed server left in its journal."""
    with open_database(settings, "write to") as database:
        print(f"Wrote {counted(_flush(settings, database), 'record')} from the journal to {database.name}.")


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.with_settings()
def backup(settings: Settings, file: Path) -> None:
    """Save the ledger as it stands to a new FILE. A server can go on running."""
    if file.exists():
        raise SetupError(f"{file} exists; name a new file")
    if not file.parent.is_dir():
        raise SetupError(f"there is no directory {file.parent}")
    with open_database(settings, "back up") as database:
        with database.reading() as connection:
            database.check_revision(connection, older_too=True)
        copying.back_up(database, file, Progress("Backing up", "pages"))
    print(f"Saved {database.name} to {file} ({file.stat().st_size:,} bytes).")
    if waiting := journal.waiting(DataDir(settings.data_dir).journal):
        note(f"Note: {counted(waiting, 'record')} still waiting in the journal, and not in the backup.")
    note(f"The backup does not hold the secret, without which it cannot be written to. Keep {_secret_place(settings)}.")


@db.command()
@click.argument("url", envvar="TARGET_DATABASE_URL")
@options.with_settings()
def copy(settings: Settings, url: str) -> None:
    """Copy a SQLite ledger to the empty PostgreSQL database at URL (or TARGET_DATABASE_URL). Stop serving first."""
    data_dir = DataDir(settings.data_dir)
    with open_database(settings, "copy") as source, contextlib.closing(Database(url, data_dir.sqlite)) as target:
        if not source.file or target.file:
            raise SetupError(f"`copy` goes from SQLite to PostgreSQL, and not from {source.name} to {target.name}")
        _flush(settings, source)
        with _checked(source), data_dir.claimed():
            counts = copying.copy_to_postgresql(source, target, Progress("Copying", "rows"))
    requests, rows = counted(counts[exchanges.name], "request"), counted(sum(counts.values()), "row")
    print(f"Copied {requests} ({rows} in all) to {target.name}, and read every row back. {source.name} is kept.")
    print(f"Give every replica that URL as THINKLEDGER_DATABASE, and as THINKLEDGER_SECRET {_secret_place(settings)}.")


@db.command()
@options.with_settings()
def prune(settings: Settings) -> None:
    """Delete now what has outlived `[retention]`. A server does so once a day. Give this the server's settings."""
    now, retention = datetime.now(UTC), settings.retention
    with open_database(settings, "prune") as database, _checked(database):
        run = _finish(database, Deletion(lambda new: new.expire(retention, now)), "Pruning")
    for what, days in (("Block records", retention.days_of_blocks), ("Requests", retention.cost_days)):
        print(f"{what} are kept {f'from {start:%Y-%m-%d}' if (start := cutoff(days, now)) else 'for ever'}.")
    print(f"Deleted {counted(run.rows, 'request')} and {counted(run.records, 'block record')}.")


@db.command()
@click.argument("service", type=options.name)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.with_settings()
def erase(settings: Settings, service: str, yes: bool) -> None:
    """Delete all that SERVICE has left so far: requests, costs, findings, alerts and captured content."""
    with open_database(settings, "erase from") as database:
        with _checked(database) as connection:
            count = connection.scalar(select(func.count()).where(exchanges.c.service == service)) or 0
        if not yes:
            question = f"Erase {service!r}, which has {counted(count, 'request')} in {database.name}, for good?"
            click.confirm(question, abort=True, err=True)
        now = datetime.now(UTC)
        run = _finish(database, Deletion(lambda new: new.erase(service, now)), "Erasing")
        try:
            _flush(settings, database)
        except InUseError:
            note("Note: the running server drops this service's earlier records from its journal as it reads them.")
        set_aside.erase_service(DataDir(settings.data_dir).journal, service)
        with database.writing() as connection:
            captures.empty_log(connection)
    print(f"Erased {counted(run.rows, 'request')} of {service!r}, and {counted(run.records, 'block record')}.")


@contextlib.contextmanager
def _checked(database: Database) -> Iterator[Connection]:
    with database.reading() as connection:
        database.check_revision(connection)
        connection.rollback()
        yield connection


def _finish(database: Database, run: Deletion, doing: str) -> Deletion:
    progress, more = Progress(doing), True
    while more:
        with database.writing() as connection:
            more = run.advance(connection)
        progress(*run.progress)
        time.sleep(_GAP_SECONDS)
    return run


def _flush(settings: Settings, database: Database) -> int:
    """Also removes the journal's files that were already written."""
    data_dir, health = DataDir(settings.data_dir), Health()
    if not any(data_dir.journal.glob("*.jsonl")):
        return 0
    with data_dir.claimed():
        if not settings.secret and not (database.file and data_dir.secret_file.exists()):
            raise SetupError("the journal can be written only with its server's secret; set THINKLEDGER_SECRET")
        key = derive_key(settings.secret.get_secret_value() if settings.secret else data_dir.secret())
        models, prices = ModelTable(settings.model_facts), PriceBook(settings.prices)
        setup = IngestSetup(key_check(key), models, prices, health, lambda: None)
        total, progress = journal.waiting(data_dir.journal), Progress("Writing", "records")
        writer = Writer(journal.Journal(data_dir.journal), database, setup)
        written = writer.drain(lambda done: progress(done, total))
    if bad := health.troubles[Trouble.RECORD_SET_ASIDE]:
        note(f"Note: {counted(bad, 'record')} could not be written; see {data_dir.journal / 'set-aside'}.")
    return written - bad


def _secret_place(settings: Settings) -> str:
    return "the secret that is set now" if settings.secret else f"the text in {DataDir(settings.data_dir).secret_file}"
