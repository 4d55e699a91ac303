"""A reconciliation as rows: one for each day, model, workspace and measure, with the difference split by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ..billing.comparison import Cell, Reconciliation
from ..billing.gaps import Cause
from ..billing.tokens import Tokens
from ..ledger.requests import dollars
from ..wire.values import Json
from .amounts import rounded
from .output import Column
from .sections import print_section

USD = "usd"
_FIGURES = ["reported", "recorded", "difference", *(cause.value for cause in Cause)]
FIELDS = ["day", "model", "workspace", "batch", "measure", *_FIGURES, "estimated"]
_MEASURES = [name if name == "web_search" else f"{name}_tokens" for name in Tokens._fields]
_MEANINGS = {
    Cause.PRICE: "the same tokens at another price; add the contract to the settings, then reprice",
    Cause.ABORTED: "what aborted or cut requests went on to use",
    Cause.UNSETTLED: "batches whose results have not passed through the proxy",
    Cause.OVERNIGHT: "batches that the ledger has on the day they were created, and the report on the next",
    Cause.BYPASSED: "traffic that did not pass through the proxy",
    Cause.LEDGER_ONLY: "not in the report: another organization's key, or requests across midnight",
    Cause.UNMETERED: "charges that usage does not count, such as code execution",
}


class Gap(NamedTuple):
    cell: Cell
    batch: bool | None
    measure: str
    figures: Counter[str]
    estimated: bool

    def shown(self) -> Json:
        place = self.cell._asdict() | {"batch": self.batch, "measure": self.measure}
        return place | _shown(self.measure, self.figures) | {"estimated": self.estimated}


def gaps_of(result: Reconciliation) -> Iterator[Gap]:
    """Tokens first, then money."""
    for gap in result.tokens:
        for number, measure in enumerate(_MEASURES):
            if gap.reported[number] or gap.recorded[number]:
                parts = {cause: tokens[number] for cause, tokens in gap.parts.items()}
                figures = _figures(gap.reported[number], gap.recorded[number], parts)
                yield Gap(gap.cell, gap.batch, measure, figures, gap.estimated)
    for money in result.money:
        yield Gap(money.cell, None, USD, _figures(money.billed, money.recorded, money.parts), money.estimated)


def _figures(reported: int, recorded: int, parts: Mapping[Cause, int]) -> Counter[str]:
    sides = {"reported": reported, "recorded": recorded, "difference": reported - recorded}
    return Counter(sides | {cause.value: part for cause, part in parts.items()})


def _shown(measure: str, figures: Counter[str]) -> Json:
    return {name: dollars(figures[name]) if measure == USD else figures[name] for name in _FIGURES}


def _summed(gaps: Iterable[Gap]) -> Json:
    figures: Counter[str] = Counter()
    estimated, measure = False, ""
    for gap in gaps:
        figures.update(gap.figures)
        estimated, measure = estimated or gap.estimated, gap.measure
    return _shown(measure, figures) | {"estimated": estimated}


def totals_of(gaps: list[Gap]) -> dict[str, Json]:
    """The whole period, by measure."""
    found = {measure: [gap for gap in gaps if gap.measure == measure] for measure in (*_MEASURES, USD)}
    return {measure: _summed(some) for measure, some in found.items() if some}


def print_tables(gaps: list[Gap]) -> None:
    """The whole period by model, with a column for each cause that has a part in it."""
    grouped: defaultdict[tuple[str, str], list[Gap]] = defaultdict(list)
    for gap in sorted(gaps, key=lambda gap: (gap.cell.model or "", [*_MEASURES, USD].index(gap.measure))):
        grouped[gap.cell.model or "(any)", gap.measure].append(gap)
    rows = [{"model": model, "measure": measure} | _summed(some) for (model, measure), some in grouped.items()]
    if money := totals_of(gaps).get(USD):
        rows.append({"model": "TOTAL", "measure": USD} | money)
    causes = [cause for cause in Cause if any(gap.figures[cause] for gap in gaps)]

    for title, is_money in (("Tokens", False), ("US dollars", True)):
        names = [name for name in _FIGURES if name not in list(Cause) or name in causes]
        if not is_money:
            names = [name for name in names if name not in (Cause.PRICE, Cause.UNMETERED)]
        columns = [Column("MODEL", "model"), *[Column("KIND", "measure")] * (not is_money)]
        columns += [Column(name.upper().replace("_", " "), partial(_cell, name), right=True) for name in names]
        columns.append(Column("", lambda row: "split is an estimate" * row["estimated"]))
        print_section(title, columns, [row for row in rows if (row["measure"] == USD) == is_money])
    print()
    print("\n".join(f"{cause.replace('_', ' ')}: {_MEANINGS[cause]}" for cause in causes) or "No differences.")


def _cell(name: str, row: Json) -> object:
    return rounded(row[name]) if row["measure"] == USD else row[name]
