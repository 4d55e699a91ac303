"""The values that go into a reconciliation and come out of it."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from .charge import Label
from .gaps import Cause
from .model_ids import canonical_model
from .tokens import Tokens


class LedgerLine(NamedTuple):
    """The ledger's totals for one UTC day, model, workspace and label, with batch items apart."""

    day: date
    model: str | None
    workspace: str | None
    label: Label
    tokens: Tokens
    nano_usd: int | None
    batch: bool = False
    aborted: int = 0  # requests whose response was aborted or cut
    unseen_prompt: int = 0  # a bound on the prompt tokens of those among them that have no usage
    overnight: bool = False  # items of batches that may have ended on the next day


class UnsettledBatch(NamedTuple):
    """A batch whose results the proxy has not read. Until it does, the batch's models are unknown."""

    created: date
    workspace: str | None = None


class Cell(NamedTuple):
    """What one comparison covers. None stands for every model, or for every workspace that is not listed apart."""

    day: date
    model: str | None
    workspace: str | None

    def order(self) -> tuple[date, str, str]:
        return self.day, self.model or "", self.workspace or ""


@dataclass(frozen=True, slots=True)
class TokenGap:
    cell: Cell
    batch: bool | None  # None when the report does not tell batches apart
    reported: Tokens
    recorded: Tokens
    parts: dict[Cause, Tokens]  # sum to reported minus recorded
    estimated: bool  # more than one cause fits, and the split between them is an estimate


@dataclass(frozen=True, slots=True)
class MoneyGap:
    cell: Cell
    billed: int
    recorded: int
    parts: dict[Cause, int]  # sum to billed minus recorded
    estimated: bool


@dataclass(frozen=True, slots=True)
class Reconciliation:
    """Every cell that either side has, those that agree included. Amounts are nano-dollars."""

    days: list[date]
    tokens: list[TokenGap]
    money: list[MoneyGap]
    notional: int  # in the ledger on those days, and left out because no cost report holds it
    notes: list[str]


class Grain(NamedTuple):
    """How finely two sides can be joined."""

    by_model: bool
    workspaces: frozenset[str]

    def cell(self, day: date, model: str | None, workspace: str | None) -> Cell:
        # The reports give the default workspace no id, so every id that they never name falls in with it.
        name = canonical_model(model) if model and self.by_model else None
        return Cell(day, name, workspace if workspace in self.workspaces else None)
