"""`thinkledger reprice`."""

from datetime import datetime

import click

from ..billing.book import PriceBook
from ..billing.model_ids import canonical_model
from ..ledger import repricing
from ..ledger.requests import dollars
from ..settings import Settings
from ..words import counted
from . import options
from .amounts import rounded
from .months import period_or_month
from .output import Column, Printer, note, print_document
from .progress import Progress
from .reading import open_database, open_ledger

_HISTORY_COLUMNS = (
    Column("REPRICED (UTC)", "repriced_at"),
    Column("ID", "id"),
    Column("SERVICE", "service"),
    Column("MODEL", "model"),
    Column("OLD USD", "old_usd", right=True),
    Column("NEW USD", "new_usd", right=True),
    Column("OLD LABEL", "old_label"),
    Column("NEW LABEL", "new_label"),
)


@click.command()
@period_or_month
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--history", is_flag=True, help="List the old and new amounts of earlier runs, and change nothing.")
@options.output_format
@options.with_settings()
def reprice(
    settings: Settings, since: datetime | None, until: datetime | None, dry_run: bool, history: bool, form: str
) -> None:
    """Price recorded requests again. It uses their raw usage, and the prices and contract now configured."""
    with open_ledger(settings) as reader:
        if history:
            changes = repricing.history(reader, since, until)
            if not Printer(form, repricing.HISTORY_FIELDS, _HISTORY_COLUMNS).print(changes) and form == "table":
                note(f"No request {'of the period ' * bool(since or until)}has been repriced.")
            return
        with open_database(settings, "reprice", ". What is done stays done; run the command again to finish") as ledger:
            target, prices = None if dry_run else ledger, PriceBook(settings.prices)
            summary = repricing.reprice(reader, target, prices, since, until, Progress("Repricing"))

    known = {*PriceBook().models(), *map(canonical_model, filter(None, summary.models))}
    for name in settings.prices.matching_none_of(known):
        note(f"Note: {name!r} under [prices] fits no published model and no request of the period. Is it misspelt?")
    old, new = dollars(summary.old_nano_usd), dollars(summary.new_nano_usd)
    if form != "table":
        counts = {"requests": summary.requests, "changed": summary.changed, "unpriced": summary.unpriced}
        print_document(counts | {"old_usd": old, "new_usd": new, "dry_run": dry_run}, form)
        return
    print(f"{'Would change' if dry_run else 'Changed'} {summary.changed:,} of {counted(summary.requests, 'request')}.")
    print(f"Total: ${rounded(old)} before, ${rounded(new)} after. Still unpriced: {summary.unpriced:,}.")
    if summary.changed and not dry_run:
        note("For the old amounts: thinkledger reprice --history")
