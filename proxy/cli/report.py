"""`thinkledger report`."""

from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import click

from ..ledger.costs import GROUPS, Costs, Line, Scope, figures, lost_by_cause, summarise
from ..settings import Settings
from ..wire.values import Json
from . import options
from .amounts import rounded, rounded_to_sum
from .months import period_or_month
from .output import Column, Printer, note, print_document
from .reading import ledger_if_any
from .sections import print_section

_BATCHES_LISTED = 10
_LOSS_FIELDS = (
    "cause",
    "lost_blocks",
    "lost_blocks_unpriced",
    "lost_reasoning_estimate_usd",
    "lost_cache_estimate_usd",
)


def _percent(field: str) -> Callable[[Json], str | None]:
    return lambda line: None if line[field] is None else f"{line[field]:.0%}"


def _caveats(line: Json) -> str:
    counts = {name: line[f"{name}_requests"] for name in ("lower_bound", "notional", "unpriced")}
    said = [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count]
    return ", ".join(said + [f"{line['unsettled_batches']:,} unsettled"] * bool(line["unsettled_batches"]))


_FIGURES = (
    Column("REQUESTS", "requests", right=True),
    Column("INPUT", "input_tokens", right=True),
    Column("CACHE READ", "cache_read_tokens", right=True),
    Column("CACHE WRITE", "cache_write_tokens", right=True),
    Column("HIT", _percent("cache_hit_rate"), right=True),
    Column("OUTPUT", "output_tokens", right=True),
    Column("THINKING", "thinking_tokens", right=True),
    Column("OF OUTPUT", _percent("thinking_share_of_output"), right=True),
    Column("OF COST", _percent("thinking_share_of_cost"), right=True),
    Column("COVERAGE", _percent("thinking_coverage"), right=True),
    Column("OF BUDGET", _percent("budget_used_share"), right=True),
    Column("USD", "cost_usd", right=True),
    Column("NOT EXACT", _caveats),
)
_LOSS_COLUMNS = (
    Column("CAUSE", "cause"),
    Column("BLOCKS", "lost_blocks", right=True),
    Column("UNPRICED", "lost_blocks_unpriced", right=True),
    Column("REASONING USD", lambda line: rounded(line["lost_reasoning_estimate_usd"]), right=True),
    Column("CACHE REWRITE USD", lambda line: rounded(line["lost_cache_estimate_usd"]), right=True),
)
_BATCH_COLUMNS = (
    Column("BATCH", "id"),
    Column("SERVICE", "service"),
    Column("CREATED (UTC)", "created_at"),
    Column("ITEMS NOT READ", "unsettled_items", right=True),
)


def _groups(_context: click.Context, _parameter: click.Parameter, given: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(" ".join(given).lower().replace(",", " ").split()))
    if unknown := [name for name in names if name not in GROUPS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(GROUPS)}")
    return names or ["service"]


@click.command()
@click.option(
    "--by",
    multiple=True,
    callback=_groups,
    metavar="NAME,...",
    help=f"Group by any of {', '.join(GROUPS)}.  [default: service]",
)
@period_or_month
@options.service
@click.option("--team", metavar="NAME", help="Only this team's services.")
@click.option("--model", type=options.name, metavar="ID", help="Only what this model answered.")
@options.output_format
@options.with_settings()
def report(settings: Settings, by: list[str], form: str, **filters: Any) -> None:
    """Sum tokens and cost, and put a price on lost thinking."""
    scope = Scope(**filters)
    if scope.team is not None and scope.team not in settings.teams:
        known = ", ".join(settings.teams) or "none"
        raise click.BadParameter(f"{scope.team!r} is not under [teams], which has {known}", param_hint="--team")
    costs, lost = Costs([], Line({}, Counter()), []), []
    with ledger_if_any(settings) as connection:
        if connection:
            costs = summarise(connection, by, scope, settings.teams)
        if connection and costs.total.sums["loss_blocks"] and form in ("table", "json"):
            causes = map(Line.shown, lost_by_cause(connection, scope, settings.teams))
            lost = [{name: line[name] for name in _LOSS_FIELDS} for line in causes]
    if "team" in by and not settings.teams:
        note("Note: the settings have no [teams], so no service belongs to one.")

    lines, total = [line.shown() for line in costs.lines], costs.total.shown()
    if form == "json":
        parts = {"lines": lines, "total": total, "lost_thinking_estimate": lost, "unsettled_batches": costs.unsettled}
        print_document({"since": scope.since, "until": scope.until, "by": by} | parts, form)
    elif form != "table":
        Printer(form, [*by, *figures(Counter())], ()).print(lines)
    elif lines:
        _print_table(by, lines, total)
        print_section("Lost thinking (an estimate; already part of what was paid)", _LOSS_COLUMNS, lost)
        print_unsettled(costs.unsettled)
    elif connection:
        note("No requests match.")


def _print_table(by: list[str], lines: list[Json], total: Json) -> None:
    amounts = rounded_to_sum(line["cost_usd"] for line in lines)
    rows = [line | {"cost_usd": amount} for line, amount in zip(lines, amounts, strict=True)]
    rows.append(total | dict.fromkeys(by, "") | {by[0]: "TOTAL", "cost_usd": rounded(total["cost_usd"])})
    Printer("table", (), [*(Column(name.upper(), name) for name in by), *_FIGURES]).print(rows)

    labels = ("exact", "lower_bound", "notional")
    shares = zip(labels, rounded_to_sum(total[f"{label}_usd"] for label in labels), strict=True)
    rows = [{"label": label, "usd": usd, "count": total[f"{label}_requests"]} for label, usd in shares]
    rows.append({"label": "unpriced", "usd": None, "count": total["unpriced_requests"]})
    of_unknown_size = total["unsettled_batches"] and not total["unsettled_items"]
    rows.append({"label": "unsettled", "usd": None, "count": None if of_unknown_size else total["unsettled_items"]})
    columns = [Column("LABEL", "label"), Column("REQUESTS", "count", right=True), Column("USD", "usd", right=True)]
    print_section("How far the total can be trusted", columns, rows)
    if Decimal(total["notional_usd"]):
        print("Notional amounts are part of the total, and on no per-token invoice.")
    if total["unpriced_requests"]:
        print("For unpriced requests, see `report --by model`, add [[prices.rates]], and run `thinkledger reprice`.")


def print_unsettled(batches: list[Json]) -> None:
    title = "Unsettled batches (download their results through the proxy to bill them)"
    print_section(title, _BATCH_COLUMNS, batches[:_BATCHES_LISTED])
    if (more := len(batches) - _BATCHES_LISTED) > 0:
        print(f"... and {more:,} more. --format json lists them all.")
