"""Compares a day's cost report with the ledger, and puts a price on each cause that the tokens showed."""

from collections import Counter, defaultdict
from datetime import date
from operator import mul

from .admin_reports import CostLine
from .book import PriceBook
from .charge import Label
from .comparison import Cell, Grain, LedgerLine, MoneyGap, TokenGap
from .gaps import Cause, apportion, split_money
from .rates import ATTO_PER_NANO
from .tokens import Tokens

# What each kind usually costs beside the others. It only shares out a billed amount where a model has no rates.
_USUAL_WEIGHTS = Tokens(input=20, output=100, cache_read=2, cache_write_5m=25, cache_write_1h=40, web_search=50_000)
# Each request is rounded on its own, so two ways to the same sum can differ by this little.
_ROUNDING_NANO = 10_000


def compare_money(
    book: PriceBook,
    day: date,
    ledger: list[LedgerLine],
    token_gaps: list[TokenGap],
    charges: list[CostLine],
    token_grain: Grain,
) -> list[MoneyGap]:
    grain = Grain(
        token_grain.by_model and all(line.model for line in charges if line.cost_type in (None, "tokens")),
        token_grain.workspaces & {line.workspace for line in charges},
    )
    gaps: dict[Cell, list[TokenGap]] = defaultdict(list)
    for gap in token_gaps:
        gaps[grain.cell(*gap.cell)].append(gap)
    ours: dict[Cell, list[LedgerLine]] = defaultdict(list)
    for line in ledger:
        if any(line.tokens):
            ours[grain.cell(line.day, line.model, line.workspace)].append(line)
    metered, unmetered = _billed_by_cell(day, charges, grain, gaps)

    money = []
    for cell in sorted({*gaps, *ours, *metered, *unmetered}, key=Cell.order):
        recorded = sum(line.nano_usd or 0 for line in ours[cell])
        parts, estimated = _split(book, metered[cell], recorded, ours[cell], gaps[cell])
        estimated = estimated or any(gap.estimated for gap in gaps[cell])
        if unmetered[cell]:
            parts[Cause.UNMETERED] = unmetered[cell]
        money.append(MoneyGap(cell, metered[cell] + unmetered[cell], recorded, parts, estimated))
    return money


def _billed_by_cell(
    day: date, charges: list[CostLine], grain: Grain, gaps: dict[Cell, list[TokenGap]]
) -> tuple[Counter[Cell], Counter[Cell]]:
    """The cost report's amounts for what `usage` counts, and for everything else."""
    # Searches are billed without a model, while the ledger has them in each model's amount.
    searches: dict[Cell, Counter[Cell]] = defaultdict(Counter)
    for cell, found in gaps.items():
        searches[cell._replace(model=None)][cell] = sum(gap.reported.web_search for gap in found)
    metered: Counter[Cell] = Counter()
    unmetered: Counter[Cell] = Counter()
    for line in charges:
        cell = grain.cell(day, line.model, line.workspace)
        if line.cost_type == "web_search" and searches[cell].total():
            metered.update(apportion(line.nano_usd, searches[cell]))
        elif line.cost_type in (None, "tokens", "web_search"):
            metered[cell] += line.nano_usd
        else:
            unmetered[cell] += line.nano_usd
    return metered, unmetered


def _split(
    book: PriceBook, billed: int, recorded: int, lines: list[LedgerLine], gaps: list[TokenGap]
) -> tuple[dict[Cause, int], bool]:
    """The parts of one difference, and whether it took an estimate to say what the tokens in its gaps were worth."""
    counted = [(gap, cause, tokens) for gap in gaps for cause, tokens in (*gap.parts.items(), (None, gap.recorded))]
    measured = [(gap.cell, bool(gap.batch) or cause == Cause.UNSETTLED, tokens) for gap, cause, tokens in counted]
    values = [_at_base_rate(book, *each) for each in measured]
    priced = None not in values and all(line.label != Label.UNPRICED for line in lines)
    if not priced:
        values = [sum(map(mul, tokens, _USUAL_WEIGHTS)) * (1 if batch else 2) for _, batch, tokens in measured]
    ours = 0
    worth: Counter[Cause] = Counter()
    for (_, cause, _), value in zip(counted, values, strict=True):
        if cause:
            worth[cause] += value or 0
        else:
            ours += value or 0
    alike = split_money(billed, recorded, ours, worth)
    if not priced:
        return alike, bool(worth)
    # The ledger's tokens may be above the base rate: fast mode, a region, a long prompt. Those in a gap are either like
    # them or plain. The reading that leaves less to be called a price difference is taken.
    plain = split_money(billed, recorded, recorded * ATTO_PER_NANO, worth)
    left_alike, left_plain = (abs(parts.get(Cause.PRICE, 0)) for parts in (alike, plain))
    return alike if left_alike <= left_plain else plain, abs(left_alike - left_plain) > _ROUNDING_NANO


def _at_base_rate(book: PriceBook, cell: Cell, batch: bool, tokens: Tokens) -> int | None:
    rates = book.base_rates(cell.model, cell.day, batch=batch) if cell.model else None
    return rates.atto_usd(tokens) if rates else None
