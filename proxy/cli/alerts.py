"""`thinkledger alerts`: what is firing and what was sent, silences, and a test of the receivers."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import click
from sqlalchemy import Connection

from ..alerts.records import Silence
from ..ledger import alert_outbox, alert_state
from ..ledger.alert_local import LocalStore
from ..problems import SetupError
from ..settings import Settings
from ..wire.values import Json
from . import options
from .output import Column, Printer, note, print_document
from .reading import ledger_if_any, open_database, open_ledger

_LONGEST_SILENCE = timedelta(days=31)
_SECTIONS = {
    "alerts": ("id", "state", "severity", "since", "headline"),
    "silences": ("id", "until", "alert", "service", "kind", "cause", "reason"),
    "notices": ("created_at", "alert", "receiver", "reason", "delivery", "attempts", "error"),
}
_FIELDS = ("id", "state", "severity", "service", "kind", "cause", "since", "headline", "told", "lines")
_HEADINGS = {"since": "SINCE (UTC)", "until": "UNTIL (UTC)", "created_at": "QUEUED (UTC)", "headline": "WHAT"}


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options may come before the command, as they do when it is left out. Each of them takes a value."""
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ctx.help_option_names:
            at += 1 if "=" in args[at] else 2
        if at >= len(args) or (at and args[at] in ctx.help_option_names):
            return super().parse_args(ctx, ["list", *args])
        return super().parse_args(ctx, [args[at], *args[:at], *args[at + 1 :]])


@click.group(cls=_ListByDefault)
def alerts() -> None:
    """List alerts, silence them, or test the receivers. With no command, list."""


@alerts.command("list")
@click.option("--limit", type=click.IntRange(0, 10**6), default=20, show_default=True, help="How many notices.")
@options.output_format
@options.with_settings()
def list_alerts(settings: Settings, limit: int, form: str) -> None:
    """Show open alerts, silences and the latest notices. CSV and JSON lines hold the alerts alone."""
    found: dict[str, list[Json]] = {name: [] for name in _SECTIONS}
    with contextlib.closing(LocalStore(settings.data_dir)) as store, store.reading() as own:
        _gather(own, limit, found)
    try:
        with ledger_if_any(settings) as connection:
            if connection:
                _gather(connection, limit, found)
                found["silences"] = [each._asdict() for each in alert_state.silences(connection, datetime.now(UTC))]
    except SetupError:
        if found["alerts"]:  # the proxy's own, which may be about this very fault
            _print(found, limit, form)
        raise
    _print(found, limit, form)
    if not settings.alerts.receivers:
        note("Note: these settings name no receiver. Add [[alerts.receivers]] to have alerts sent.")


def _gather(connection: Connection, limit: int, found: dict[str, list[Json]]) -> None:
    found["notices"] += alert_outbox.latest(connection, limit)
    for alert in alert_state.open_alerts(connection).loaded.values():
        own = {"state": alert.state, "told": list(alert.told)}
        found["alerts"].append({name: own[name] if name in own else getattr(alert.report, name) for name in _FIELDS})


def _print(found: dict[str, list[Json]], limit: int, form: str) -> None:
    found["alerts"].sort(key=lambda alert: (-alert["severity"].rank, alert["since"]))
    found["notices"] = sorted(found["notices"], key=lambda notice: notice["created_at"], reverse=True)[:limit]
    if form == "json":
        print_document(found, form)
    elif form != "table":
        Printer(form, _FIELDS, ()).print(found["alerts"])
    else:
        if not found["alerts"]:
            click.echo("No alert is open.")
        for name, fields in _SECTIONS.items():
            if found[name]:
                click.echo(f"\n{name.capitalize()}" if name != "alerts" else "Open alerts")
                columns = [Column(_HEADINGS.get(field, field.upper()), field) for field in fields]
                Printer(form, fields, columns).print(found[name])


def _duration(_ctx: click.Context, _param: click.Parameter, text: str) -> timedelta:
    if (duration := options.duration(text)) is None:
        raise click.BadParameter(f"{text!r} is not a duration such as 90m, 2h or 7d")
    if not timedelta(0) < duration <= _LONGEST_SILENCE:
        raise click.BadParameter(f"a silence lasts from 1s to {_LONGEST_SILENCE.days}d")
    return duration


@alerts.command()
@click.argument("alert", required=False, type=options.name)
@click.option("--service", type=options.name, metavar="GLOB", help="Alerts of these services.")
@click.option("--kind", type=options.name, metavar="GLOB", help="Alerts of these kinds.")
@click.option("--cause", type=options.name, metavar="GLOB", help="Alerts with these causes.")
@click.option(
    "--for", "duration", default="2h", show_default=True, metavar="TIME", callback=_duration, help="How long."
)
@click.option("--reason", type=options.name, metavar="TEXT", help="Why, for whoever lists it.")
@options.with_settings()
def silence(settings: Settings, duration: timedelta, reason: str | None, **given: Any) -> None:
    """Send nothing for a while about one ALERT, or about all that match."""
    if not any(given.values()):
        raise click.UsageError("name an alert's id, or give --service, --kind or --cause")
    if given["alert"] and not re.fullmatch("al_[0-9a-f]{12}", given["alert"].strip().lower()):
        raise SetupError(f"{given['alert']!r} is not an alert's id; `thinkledger alerts` lists them")
    now = datetime.now(UTC)
    patterns = {name: (pattern or "*").strip() for name, pattern in given.items()}
    new = Silence(id=f"sil_{secrets.token_hex(4)}", until=now + duration, reason=reason or None, **patterns)
    with _changing(settings) as connection:
        alert_state.add_silence(connection, new, now)
        open_now = [*alert_state.open_alerts(connection).loaded.values()]
    with contextlib.closing(LocalStore(settings.data_dir)) as store, store.reading() as own:
        open_now += alert_state.open_alerts(own).loaded.values()
    covered = sum(new.covers(alert.report, now) for alert in open_now)
    click.echo(f"Silenced until {new.until:%Y-%m-%d %H:%M:%S} UTC. It covers {covered} of {len(open_now)} open alerts.")
    click.echo(f"To end it sooner: thinkledger alerts unsilence {new.id}")


@alerts.command()
@click.argument("silence_id", metavar="ID", type=options.name)
@options.with_settings()
def unsilence(settings: Settings, silence_id: str) -> None:
    """End a silence."""
    with _changing(settings) as connection:
        if not alert_state.end_silence(connection, silence_id.strip()):
            raise SetupError(f"there is no silence {silence_id!r}; `thinkledger alerts` lists them")
    click.echo(f"Ended {silence_id}.")


@contextlib.contextmanager
def _changing(settings: Settings) -> Iterator[Connection]:
    with open_ledger(settings):
        pass  # it names what is wrong with a ledger that is missing or of another release
    with open_database(settings, "write to") as database, database.writing() as connection:
        yield connection


@alerts.command("test")
@click.option("--receiver", "only", metavar="NAME", help="Only this receiver.")
@options.output_format
@options.with_settings()
def send_test(settings: Settings, only: str | None, form: str) -> None:
    """Send a sample to each receiver. PagerDuty gets an `info` event, which is resolved at once."""
    from ..alerts.sample import send_samples  # it loads the HTTP client, which no other command here needs

    names = [receiver.name for receiver in settings.alerts.receivers]
    if not names:
        raise SetupError("no receiver is configured; add [[alerts.receivers]] to the config file, and pass --config")
    if only and only not in names:
        raise SetupError(f"there is no receiver {only!r}; the receivers are: {', '.join(names)}")
    failures = asyncio.run(send_samples(settings, [only] if only else names))
    rows = [{"receiver": name, "delivered": not why, "error": why} for name, why in failures.items()]
    columns = [Column("RECEIVER", "receiver"), Column("RESULT", lambda row: row["error"] or "delivered")]
    Printer(form, ["receiver", "delivered", "error"], columns).print(rows)
    if any(failures.values()):
        raise click.exceptions.Exit(1)
