"""Lines the ledger up with the Admin API's reports: tokens first, then money. `gaps` splits each difference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

from .admin_reports import CostLine, Report, UsageLine
from .book import PriceBook
from .charge import Label
from .comparison import Cell, Grain, LedgerLine, MoneyGap, Reconciliation, TokenGap, UnsettledBatch
from .gaps import Cause, Seen, split_tokens
from .money_gaps import compare_money
from .overnight import moved_overnight
from .tokens import Tokens, sum_tokens


def reconcile(
    book: PriceBook,
    ledger: Iterable[LedgerLine],
    unsettled: Sequence[UnsettledBatch],
    usage: Report[UsageLine],
    costs: Report[CostLine] | None = None,
) -> Reconciliation:
    """Compare the days that the usage report covers.

    Pass only traffic that Anthropic bills itself. Lines of the day before show which batches ran into the period.
    """
    notes = [*usage.notes, *(costs.notes if costs else ())]
    recorded: dict[date, list[LedgerLine]] = defaultdict(list)
    notional = 0
    for line in ledger:
        if line.label != Label.NOTIONAL:
            recorded[line.day].append(line)
        elif line.day in usage.days:
            notional += line.nano_usd or 0

    in_batches = [line for lines in recorded.values() for line in lines if line.batch]
    results = [result for results in usage.days.values() for result in results]
    moved = moved_overnight(in_batches, usage.days, _grain_of(in_batches, results, []))

    tokens: list[TokenGap] = []
    money: list[MoneyGap] = []
    # Each day is joined as finely as it allows, since files may have been saved with different groupings.
    for day, reported in sorted(usage.days.items()):
        lines = [line for line in recorded[day] if any(line.tokens) or line.aborted]
        grain = _grain_of(lines, reported, notes)
        gaps = _compare_tokens(day, lines, unsettled, reported, grain, moved)
        tokens += gaps
        if costs and day in costs.days:
            money += compare_money(book, day, lines, gaps, costs.days[day], grain)

    if (unsettled or notional) and any(gap.batch is None for gap in tokens):
        notes.append(
            "the usage report is not grouped by service_tier, so batches, Priority Tier and traffic that bypassed "
            "the proxy cannot be told apart"
        )
    if costs:
        notes += _limits_of_costs(usage, costs)
    return Reconciliation(sorted(usage.days), tokens, money, notional, list(dict.fromkeys(notes)))


def _grain_of(ledger: list[LedgerLine], reported: list[UsageLine], notes: list[str]) -> Grain:
    by_model = all(line.model for line in reported)
    if not by_model:
        notes.append("the usage report is not grouped by model, so all models are compared as one")
    workspaces = frozenset(line.workspace for line in reported if line.workspace)
    # An abort before the response headers never learns its workspace, and should not blur all the others.
    if workspaces and any(line.workspace is None and any(line.tokens) for line in ledger):
        workspaces = frozenset()
        notes.append("workspaces are compared as one on days when some requests in the ledger name none")
    return Grain(by_model, workspaces)


def _limits_of_costs(usage: Report[UsageLine], costs: Report[CostLine]) -> Iterator[str]:
    for name, days in (("cost", usage.days.keys() - costs.days), ("usage", costs.days.keys() - usage.days)):
        if days:
            yield f"money is not compared where the {name} report lacks a day: {', '.join(map(str, sorted(days)))}"
    if any(line.cost_type is None for lines in costs.days.values() for line in lines):
        yield (
            "the cost report is not grouped by description, so all models are compared as one, and charges such as "
            "code execution look like price differences"
        )


def _compare_tokens(
    day: date,
    ledger: list[LedgerLine],
    unsettled: Sequence[UnsettledBatch],
    reported: list[UsageLine],
    grain: Grain,
    moved: Mapping[Cell, Tokens],
) -> list[TokenGap]:
    by_tier = all(result.service_tier for result in reported)
    theirs: dict[tuple[Cell, bool | None], list[Tokens]] = defaultdict(list)
    for result in reported:
        # Priority Tier is notional in the ledger, and absent from the cost report.
        if not (result.service_tier or "").startswith("priority"):
            batch = result.service_tier == "batch" if by_tier else None
            theirs[grain.cell(day, result.model, result.workspace), batch].append(result.tokens)
    ours: dict[tuple[Cell, bool | None], list[LedgerLine]] = defaultdict(list)
    aborts_anywhere: dict[str | None, list[LedgerLine]] = defaultdict(list)
    for line in ledger:
        cell = grain.cell(day, line.model, line.workspace)
        if line.workspace is None and grain.workspaces:
            aborts_anywhere[cell.model].append(line)
        else:
            ours[cell, line.batch if by_tier else None].append(line)
    overnight: dict[tuple[Cell, bool | None], list[Tokens]] = defaultdict(list)
    for cell, tokens in moved.items():
        if cell.day == day:
            overnight[grain.cell(*cell), True].append(tokens)

    gaps = []
    for cell, batch in sorted(theirs.keys() | ours.keys(), key=lambda key: (key[0].order(), bool(key[1]))):
        lines = ours[cell, batch] + ([] if batch else aborts_anywhere[cell.model])
        seen = Seen(
            tokens=sum_tokens(line.tokens for line in lines),
            completed=sum_tokens(line.tokens for line in lines if not line.aborted),
            aborted=sum(line.aborted for line in lines),
            unseen_prompt=sum(line.unseen_prompt for line in lines),
            unsettled=batch is not False and any(_may_hold(grain, cell, waiting) for waiting in unsettled),
            overnight=sum_tokens(overnight[cell, batch]),
        )
        total = sum_tokens(theirs[cell, batch])
        parts, estimated = split_tokens(total, seen)
        estimated = estimated or (batch is None and Cause.UNSETTLED in parts)
        gaps.append(TokenGap(cell, batch, total, seen.tokens, parts, estimated))
    return gaps


def _may_hold(grain: Grain, cell: Cell, batch: UnsettledBatch) -> bool:
    # A batch runs for up to 24 hours, so its items may be billed on the next day.
    if not 0 <= (cell.day - batch.created).days <= 1:
        return False
    return cell == grain.cell(cell.day, cell.model, batch.workspace or cell.workspace)
