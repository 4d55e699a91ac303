"""`thinkledger reconcile`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import TypeVar

import click
from sqlalchemy import Connection

from ..billing import reconciliation
from ..billing.admin_reports import MAX_FILE_BYTES, Report, ReportError, read_cost_report, read_usage_report
from ..billing.book import PriceBook
from ..billing.charge import Label
from ..billing.comparison import LedgerLine, Reconciliation, UnsettledBatch
from ..billing.tally import Tally
from ..ledger import batches
from ..ledger.costs import overnight_batches
from ..ledger.requests import dollars
from ..ledger.rows import BILLED_CALL_COLUMNS, billed_call
from ..ledger.scan import scan
from ..problems import SetupError
from ..settings import Settings
from ..wire.values import Json
from ..words import counted
from . import gaps, options
from .admin_api import KEY_VARIABLE, fetch_reports
from .amounts import rounded
from .months import period_or_month
from .output import Printer, cell, note, print_document
from .progress import Progress
from .reading import open_ledger
from .report import print_unsettled

Line = TypeVar("Line")
_DAY = timedelta(days=1)
_FILE = click.Path(path_type=Path)
_READ = ("organization", "workspace", "batch_id", "cost_label", "cost_nano_usd", *BILLED_CALL_COLUMNS)


@click.command()
@click.option("--usage", "usage_files", multiple=True, type=_FILE, help="A saved usage report. Repeat for more files.")
@click.option("--cost", "cost_files", multiple=True, type=_FILE, help="A saved cost report. Repeat for more files.")
@click.option("--fetch", is_flag=True, help=f"Fetch both reports from upstream, with the key in {KEY_VARIABLE}.")
@click.option("--admin-key-file", type=_FILE, help="With --fetch, read the admin key from this file instead.")
@click.option("--upstream", metavar="URL", help="With --fetch, where the Admin API is.")
@click.option("--organization", type=options.name, metavar="ID", help="Leave out other organizations' requests.")
@period_or_month
@options.output_format
@options.with_settings("upstream")
def reconcile(
    settings: Settings,
    usage_files: Sequence[Path],
    cost_files: Sequence[Path],
    fetch: bool,
    admin_key_file: Path | None,
    organization: str | None,
    since: datetime | None,
    until: datetime | None,
    form: str,
) -> None:
    """Compare the ledger with the Admin API's reports. Each difference in tokens or cost gets a cause."""
    if bool(usage_files) == fetch or (fetch and cost_files):
        raise SetupError("give either saved reports with --usage (and --cost), or --fetch")
    first, end = _day(since, "--since") or date.min, _day(until, "--until") or date.max
    if fetch and not (since and first < (end := min(end, datetime.now(UTC).date()))):
        raise SetupError("--fetch needs --month or --since, for a period with a UTC day that has ended")
    prices = PriceBook(settings.prices)
    try:
        with open_ledger(settings) as connection:
            connection.rollback()  # fetching may take a while
            usage_pages, cost_pages = (
                fetch_reports(settings, admin_key_file, first, end) if fetch else map(_read, (usage_files, cost_files))
            )
            usage = _within(read_usage_report(usage_pages), first, end)
            costs = _within(read_cost_report(cost_pages), first, end) if fetch or cost_files else None
            if not usage.days:
                raise ReportError("; ".join(["the usage report covers no whole UTC day of the period", *usage.notes]))
            usage = replace(usage, notes=(*usage.notes, *_days_lacking(usage.days, since, until)))
            # From the day before, since a batch may run into the next day.
            days = (min(usage.days) - _DAY, max(usage.days) + _DAY)
            start, stop = (datetime.combine(day, time.min, UTC) for day in days)
            lines = _ledger_lines(connection, prices, start, stop, organization)
            unsettled = batches.unsettled(connection, start, stop)
        waiting = [UnsettledBatch(batch["created_at"].date(), batch["workspace"]) for batch in unsettled]
        result = reconciliation.reconcile(prices, lines, waiting, usage, costs)
    except ReportError as error:
        raise SetupError(cell(error)) from None
    _print(result, unsettled, form)


def _day(moment: datetime | None, flag: str) -> date | None:
    if moment and moment.time() != time.min:
        raise click.BadParameter("the reports are compared by UTC day; give a date such as 2027-01-31", param_hint=flag)
    return moment.date() if moment else None


def _read(paths: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        try:
            with path.open("rb") as file:
                yield str(path), file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ReportError(f"cannot read {path}: {error.strerror}") from None


def _within(report: Report[Line], first: date, end: date) -> Report[Line]:
    return replace(report, days={day: lines for day, lines in report.days.items() if first <= day < end})


def _days_lacking(days: Collection[date], since: datetime | None, until: datetime | None) -> Iterator[str]:
    """A file that was left out must not pass for a month that agrees. No report has a day that has not ended."""
    start = since.date() if since else min(days)
    end = min(until.date(), datetime.now(UTC).date()) if until else max(days)
    for day in [*sorted(each for each in days if each < end), end]:
        if start < day:
            dates = " to ".join(dict.fromkeys(map(str, (start, day - _DAY))))
            yield f"nothing is compared where the usage report lacks a day: {dates}"
        start = day + _DAY


def _ledger_lines(
    connection: Connection, prices: PriceBook, since: datetime, until: datetime, organization: str | None
) -> list[LedgerLine]:
    tally, overnight, organizations = Tally(prices), overnight_batches(connection, since, until), set()
    # Of the first day, only the batches that ran on into the period count.
    start = since if overnight else since + _DAY
    for rows in scan(connection, _READ, start, until, Progress("Reading the ledger")):
        for row in rows:
            organizations.add(row["organization"])
            # A request that was aborted before its response began names no organization.
            if not organization or row["organization"] in (organization, None):
                label, late = Label(row["cost_label"]), row["batch_id"] in overnight
                tally.add(billed_call(row), row["workspace"], label, row["cost_nano_usd"], late)
    if organization and (named := sorted(filter(None, organizations))) and organization not in named:
        cause = f"no request of the period belongs to it; the ledger has {', '.join(named[:10])}"
        raise click.BadParameter(cause, param_hint="--organization")
    return tally.lines()


def _print(result: Reconciliation, unsettled: list[Json], form: str) -> None:
    found, notional = list(gaps.gaps_of(result)), dollars(result.notional)
    if form == "json":
        document = {"days": result.days, "totals": gaps.totals_of(found), "lines": [gap.shown() for gap in found]}
        print_document(
            document | {"notional_usd": notional, "unsettled_batches": unsettled, "notes": result.notes}, form
        )
        return
    if form == "table":
        print(f"Compared {counted(len(result.days), 'UTC day')}, {result.days[0]} to {result.days[-1]}.")
        gaps.print_tables(found)
        print_unsettled(unsettled)
    else:
        Printer(form, gaps.FIELDS, ()).print(gap.shown() for gap in found)
    if result.notional:
        note(f"Note: ${rounded(notional)} in the ledger is notional, and left out.")
    for text in result.notes:
        note(f"Note: {cell(text)}.")
