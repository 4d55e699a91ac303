"""Sums calls into the lines that a reconciliation compares, filing each attempt as the Admin API does."""

from collections import Counter, defaultdict
from datetime import UTC, date
from operator import add

from .attempts import Attempt, billed_attempts
from .book import PriceBook
from .charge import Call, Label
from .comparison import LedgerLine
from .gaps import apportion
from .model_ids import canonical_model
from .tokens import Tokens, UnreadableUsage

_LARGEST_CONTEXT = 1_000_000

_Key = tuple[date, str | None, str | None, Label, bool, bool]


class Tally:
    def __init__(self, book: PriceBook) -> None:
        self._book = book
        self._tokens: defaultdict[_Key, tuple[int, ...]] = defaultdict(Tokens)
        self._amounts: Counter[_Key] = Counter()
        self._aborted: Counter[_Key] = Counter()
        self._unseen: Counter[_Key] = Counter()
        self._largest_prompt: Counter[tuple[date, str | None]] = Counter()

    def add(self, call: Call, workspace: str | None, label: Label, nano_usd: int | None, overnight: bool) -> None:
        """Count a call at the amount that the ledger holds for it, which is the figure to be explained."""
        if call.platform != "anthropic" or not call.may_be_billed():
            return
        day, batch = call.started_at.astimezone(UTC).date(), call.kind == "batch_item"

        def key_of(model: str | None) -> _Key:
            return day, model and canonical_model(model), workspace, label, batch, overnight

        parts = self._parts(call, nano_usd or 0)
        for model, tokens, amount in parts:
            key = key_of(model)
            self._tokens[key] = tuple(map(add, self._tokens[key], tokens))
            self._amounts[key] += amount
            self._largest_prompt[key[:2]] = max(self._largest_prompt[key[:2]], tokens.prompt)
        if call.outcome != "completed":
            key = key_of(call.served_model or call.model)
            self._aborted[key] += 1
            self._unseen[key] += not parts

    def _parts(self, call: Call, amount: int) -> list[tuple[str | None, Tokens, int]]:
        try:
            attempts = billed_attempts(call, call.usage)[0] if call.usage else []
        except UnreadableUsage:
            return []
        shares = {0: amount}
        if len(attempts) > 1:
            # These are the attempts' own amounts, unless prices have changed since the row was priced.
            weights = {number: self._worth(call, attempt) for number, attempt in enumerate(attempts)}
            shares = apportion(amount, weights) if any(weights.values()) else shares
        return [(attempt.model, attempt.tokens, shares.get(number, 0)) for number, attempt in enumerate(attempts)]

    def _worth(self, call: Call, attempt: Attempt) -> int:
        rates = self._book.rates_for(call, attempt)
        return (rates.atto_usd(attempt.tokens) if rates else None) or 0

    def lines(self) -> list[LedgerLine]:
        """A prompt that was never counted is taken to be at most the day's largest on that model."""
        lines = []
        for key in dict.fromkeys([*self._tokens, *self._aborted]):
            day, model, workspace, label, batch, overnight = key
            tokens, amount = Tokens(*self._tokens[key]), None if label == Label.UNPRICED else self._amounts[key]
            unseen = self._unseen[key] * (self._largest_prompt[day, model] or _LARGEST_CONTEXT)
            aborted = self._aborted[key]
            lines.append(LedgerLine(day, model, workspace, label, tokens, amount, batch, aborted, unseen, overnight))
        return lines
