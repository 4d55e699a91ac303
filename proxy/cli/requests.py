"""`thinkledger requests`."""

import contextlib
import sys
import time
from typing import Any

import click
from sqlalchemy import Connection

from ..exchange import Outcome
from ..ledger.requests import FIELDS, Filter, blocks_sent, latest_seq, list_requests, written_between
from ..settings import Settings
from ..wire.routes import Kind
from ..wire.values import Json, mappings
from . import options
from .amounts import rounded
from .output import Column, Printer, note
from .progress import Progress
from .reading import ledger_if_any, open_ledger

_TABLE_ROWS = 50
_POLL_SECONDS = 0.25


def _model(row: Json) -> object:
    if row["kind"] == Kind.OTHER:
        return f"({row['method']} {row['path'][:40]})"
    served = row["served_model"]
    if row["model"] and served and not served.startswith(f"{row['model']}-2"):
        return row["model"] if served == row["model"] else f"{row['model']} > {served}"
    return f"{row['model']} (count)" if row["kind"] == Kind.COUNT_TOKENS else row["model"] or served


def _status(row: Json) -> str:
    plain = row["outcome"] in (Outcome.COMPLETED, Outcome.UPSTREAM_ERROR)
    parts = dict.fromkeys((row["status"], None if plain else row["outcome"], row["action"]))
    return " ".join(str(part) for part in parts if part)


def _output(row: Json) -> object:
    return (
        row["output_tokens"] if row["usage_is_final"] or row["output_tokens"] is None else f">={row['output_tokens']:,}"
    )


def _prompt(row: Json) -> int | None:
    counts = [row[name] for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens")]
    return None if counts[0] is None else sum(count or 0 for count in counts)


def _blocks(row: Json) -> str:
    if row["predicted"] is None:
        return f"not judged: {row['not_analysed']}"
    sent = blocks_sent(row)
    reported = [each.get("path") for each in mappings(row["reported"])]
    counts = ((row["lost_blocks"], "lost"), (sum(path not in reported for path in row["undecided"]), "undecided"))
    summary = ", ".join(f"{count} {what}" for count, what in counts if count) or (f"{sent} sent" if sent else "")
    findings = [
        f"{each['cause']} at {each['at']}" + (f" ({each['fate']})" if each["fate"] else "") for each in row["findings"]
    ]
    return ": ".join(filter(None, (summary, ", ".join(findings))))


COLUMNS = (
    Column("TIME (UTC)", "started_at"),
    Column("ID", "id"),
    Column("SERVICE", "service"),
    Column("MODEL", _model),
    Column("STATUS", _status),
    Column("PROMPT", _prompt, right=True),
    Column("OUTPUT", _output, right=True),
    Column("THINKING", "thinking_tokens", right=True),
    Column("USD", lambda row: rounded(row["cost_usd"]), right=True),
    Column("THINKING BLOCKS", _blocks),
)


@click.command()
@options.service
@click.option("--model", type=options.name, metavar="ID", help="Only this model, asked for or serving.")
@click.option("--kind", type=options.one_of(Kind), help="Only this kind of call.")
@click.option("--outcome", type=options.one_of(Outcome), metavar="OUTCOME", help=f"One of {', '.join(Outcome)}.")
@click.option("--status", type=click.IntRange(100, 999), metavar="CODE", help="Only this HTTP status.")
@click.option("--conversation", type=options.name, metavar="ID", help="Only this conversation.")
@click.option("--lost", is_flag=True, help="Only requests that lost thinking blocks, or were rejected for them.")
@options.period
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 2**31),
    metavar="N",
    help=f"Only the newest N.  [default: {_TABLE_ROWS} in a table]",
)
@click.option("--follow", "-f", is_flag=True, help="Go on printing requests as they are recorded.")
@options.output_format
@options.with_settings()
def requests(settings: Settings, limit: int | None, follow: bool, form: str, **filters: Any) -> None:
    """List recorded requests, oldest first."""
    if follow and form == "json":
        raise click.BadParameter("one JSON document cannot be followed; use jsonl", param_hint="--format")
    wanted, printer = Filter(**filters), Printer(form, FIELDS, COLUMNS)
    last = _TABLE_ROWS if limit is None and form == "table" else limit
    # With no limit, rows are printed as they are found, and on a terminal the two would run together.
    progress = None if last is None and sys.stdout.isatty() else Progress("Searching", "days")
    with open_ledger(settings) if follow else ledger_if_any(settings) as connection:
        seq = latest_seq(connection) if connection else 0
        rows = list_requests(connection, wanted, last=last, through=seq, progress=progress) if connection else ()
        count = printer.print(rows)
        if connection and follow:
            with contextlib.suppress(KeyboardInterrupt):
                _follow(connection, wanted, printer, seq)
        elif connection and form == "table" and not count:
            note("No requests match." if seq else "No requests yet. Point a client's base_url at `thinkledger serve`.")
        elif limit is None and count == last:
            note(f"These are the newest {last}. Use --limit or --since for more.")


def _follow(connection: Connection, wanted: Filter, printer: Printer, seq: int) -> None:
    while True:
        connection.rollback()  # an open transaction would hold back PostgreSQL's vacuum, and its migrations
        time.sleep(_POLL_SECONDS)
        if (latest := latest_seq(connection)) > seq:
            printer.print(written_between(connection, wanted, seq, latest))
            seq = latest
