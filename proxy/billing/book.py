"""The price book: finds the rates of a model on a day, and turns a call into a labelled charge."""

from collections.abc import Mapping
from datetime import UTC, date
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .attempts import Attempt, billed_attempts
from .charge import Call, Charge, Label
from .contract import Prices
from .model_ids import canonical_model
from .published import Published
from .rates import Rates, to_nano, version_of
from .tokens import UnreadableUsage

_CACHED_CARDS = 4096
# Callers choose model names, and each becomes a key in that cache.
_LONGEST_MODEL_ID = 256
_LARGEST_AMOUNT = 2**63 - 1

_PRICED_BY_REGION = ("bedrock", "bedrock_mantle", "vertex")

_FREE = Charge(0, Label.EXACT, None, None)
_UNPRICED = Charge(None, Label.UNPRICED, None, None)


class PriceBook:
    """List prices with the operator's contract laid over them. It never changes: a new contract takes a new book."""

    def __init__(self, contract: Prices | None = None) -> None:
        self._contract = contract or Prices()
        self._published = Published()
        self._card = lru_cache(_CACHED_CARDS)(self._resolve)

    def models(self) -> list[str]:
        """Every model that has a rate on some day."""
        return sorted(self._published.models() | {rate.model for rate in self._contract.rates})

    def base_rates(self, model: str, day: date, *, batch: bool) -> Rates | None:
        """A model's rates on a UTC day on the Claude API, for a short prompt at standard speed, in no region."""
        return next(iter(self._card(model, day, "anthropic", False, batch, False)), None)

    def price(self, call: Call) -> Charge:
        """What the call cost. Nothing that upstream put in `usage` makes this raise."""
        if not call.may_be_billed():
            return _FREE
        cut = call.outcome != "completed"
        usage = call.usage
        if not usage or not isinstance(usage, dict):
            return Charge(None, _label(call, {}, whole=False), None, None) if cut else _UNPRICED
        try:
            attempts, whole = billed_attempts(call, usage)
        except UnreadableUsage:
            return _UNPRICED

        total, answer_output, answer_rates = 0, 0, None
        versions: dict[str, None] = {}
        for attempt in attempts:
            rates = self.rates_for(call, attempt)
            if rates is None or (amount := rates.atto_usd(attempt.tokens)) is None:
                return _UNPRICED
            total += amount
            versions[rates.version] = None
            if attempt.answers:
                answer_output += attempt.tokens.output
                answer_rates = rates
        if (nano := to_nano(total)) > _LARGEST_AMOUNT:
            return _UNPRICED
        # An endpoint of unknown region is priced as a global one, the cheapest.
        whole = whole and not cut and (call.region is not None or call.platform not in _PRICED_BY_REGION)
        version = version_of(versions) if len(versions) > 1 else next(iter(versions), None)
        return Charge(nano, _label(call, usage, whole), _thinking(usage, answer_output, answer_rates, nano), version)

    def rates_for(self, call: Call, attempt: Attempt) -> Rates | None:
        """The rates at which one attempt of a call is billed."""
        if attempt.model is None or len(attempt.model) > _LONGEST_MODEL_ID:
            return None
        usage, started = call.usage or {}, call.started_at
        card = self._card(
            attempt.model,
            (started.astimezone(UTC) if started.tzinfo else started).date(),
            call.platform,
            # Speed is a setting of the model that answers, which an advisor does not share.
            usage.get("speed") == "fast" and attempt.type != "advisor_message",
            call.kind == "batch_item" or usage.get("service_tier") == "batch",
            usage.get("inference_geo") == "us"
            or (call.platform in _PRICED_BY_REGION and call.region not in (None, "global")),
        )
        for rates in reversed(card):
            if not rates.prompt_over or attempt.tokens.prompt > rates.prompt_over:
                return rates
        return None

    def _resolve(
        self, model: str, day: date, platform: str, fast: bool, batch: bool, regional: bool
    ) -> tuple[Rates, ...]:
        """One for each prompt tier, shortest prompts first. Empty if unknown."""
        model = canonical_model(model)
        tiers: dict[int, dict[str, Decimal]] = {}
        search: dict[str, Decimal] = {}
        for source in (self._published, self._contract):
            for rate in source.rates_for(model, day, platform):
                if rate.speed == ("fast" if fast else "standard"):
                    tiers.setdefault(rate.prompt_over, {}).update(rate.prices())
                # A search costs the same at every speed and prompt length.
                if rate.web_search is not None:
                    search["web_search"] = rate.web_search

        rules = self._published.supplement
        discount = token_factor = 1 - self._contract.percent_off(model, day, platform) / 100
        if batch:
            token_factor *= rules.batch_factor
        if regional and model not in rules.no_regional_premium:
            token_factor *= rules.regional_factor
        return tuple(
            Rates.from_usd(
                prompt_over,
                {
                    kind: price * (discount if kind == "web_search" else token_factor)
                    for kind, price in (prices | search).items()
                },
            )
            for prompt_over, prices in sorted(tiers.items())
        )


def _label(call: Call, usage: Mapping[str, Any], whole: bool) -> Label:
    # Notional comes first, so that such an amount never joins a total that is compared with the invoice.
    if call.subscription or call.billed_elsewhere or usage.get("service_tier") == "priority":
        return Label.NOTIONAL
    return Label.EXACT if whole else Label.LOWER_BOUND


def _thinking(usage: Mapping[str, Any], output: int, rates: Rates | None, amount: int) -> int | None:
    """Iterations carry no thinking count, so all thinking is priced as output of the last model that answered."""
    details = usage.get("output_tokens_details")
    count = details.get("thinking_tokens") if isinstance(details, dict) else None
    if type(count) is not int or not 0 <= count <= output:
        return None
    return min(to_nano(count * rates.output_atto_usd), amount) if rates else 0
