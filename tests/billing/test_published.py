"""The book against genai-prices' own arithmetic, and against generated usage."""

import random
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.billing.charge import Hop, Label
from proxy.billing.tally import Tally

from .builders import NOON, call, usage

MODELS = {provider.id: [model for model in provider.models if "claude" in model.id] for provider in providers}


def library_price(model, counts, at, provider="anthropic", context=None):
    uncached, output, read, short, long = counts
    used = genai_prices.Usage(
        input_tokens=uncached + read + short + long,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=short + long,
        cache_write_1h_tokens=long,
    )
    price = genai_prices.calc_price(
        used, model, provider_id=provider, genai_request_timestamp=at, price_context=context
    )
    return int((price.total_price * 10**9).to_integral_value(ROUND_HALF_UP))


@pytest.mark.parametrize(
    "model", [m for m in MODELS["anthropic"] if m.id[7].isalpha() and m.id != "claude-v1"], ids=lambda m: m.id
)
def test_the_library_reaches_the_same_amounts(book, model):
    rng = random.Random(model.id)
    autumn = datetime(2026, 11, 1, tzinfo=UTC)
    cases = [(datetime(2026, 1, 1, tzinfo=UTC), {}), (NOON, {})]
    cases += [(autumn, variant.when) for variant in model.price_variants or ()]
    for at, context in cases:
        for most in (50, 40_000, 300_000):
            counts = [rng.randrange(most) for _ in range(5)]
            kind = "batch_item" if "processing" in context else "message"
            ours = book.price(call(model.id, usage(*counts, speed=context.get("speed")), at, kind=kind))
            assert ours.nano_usd == library_price(model.id, counts, at, context=context)


def test_the_library_has_the_same_bedrock_prices(book):
    for model in MODELS["aws"]:
        scope, _, name = model.id.removesuffix("-v1:0").removesuffix("-v2:0").split(".")
        region = "global" if scope == "global" else "us"
        ours = book.price(call(name, usage(1000, 77), platform="bedrock", region=region))
        theirs = model.get_prices(NOON).calc_price(genai_prices.Usage(input_tokens=1000, output_tokens=77))
        assert ours.nano_usd == theirs["total_price"] * 10**9, model.id


NAMES = st.sampled_from(["claude-opus-5", "claude-haiku-5-5", "claude-mythos-5", "claude-fable-5-2"])
COUNTS = st.lists(st.integers(0, 300_000), min_size=5, max_size=5)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*usage(), "type"]), inner, max_size=3),
    max_leaves=5,
)
FIELDS = [*usage(), "iterations", "server_tool_use", "speed", "service_tier", "inference_geo", "output_tokens_details"]
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@SEEDED
@given(st.lists(st.tuples(NAMES, COUNTS), min_size=1, max_size=4))
def test_iterations_cost_what_they_would_as_separate_calls(book, entries):
    whole = call("claude-opus-5", {"iterations": [usage(*counts, model=name) for name, counts in entries]})
    apart = [book.price(call(name, usage(*counts))).nano_usd for name, counts in entries]
    assert book.price(whole)[:2] == (sum(apart), Label.EXACT)
    together, alone = Tally(book), Tally(book)
    together.add(whole, None, Label.EXACT, sum(apart), False)
    for (name, counts), amount in zip(entries, apart, strict=True):
        alone.add(call(name, usage(*counts)), None, Label.EXACT, amount, False)
    assert together.lines() == alone.lines()


@SEEDED
@given(
    COUNTS, st.dictionaries(st.sampled_from([*FIELDS, "type", "model"]), JUNK, max_size=2), st.booleans(), st.booleans()
)
def test_any_usage_gives_a_storable_amount_or_none(book, counts, damage, nested, refused):
    used = usage(*counts) | damage
    facts = {"stop_reason": "refusal", "hops": [Hop(None, None, None)]} if refused else {}
    charge = book.price(call("claude-opus-5", {"iterations": [used]} if nested else used, **facts))
    assert (charge.nano_usd is None) == (charge.label == Label.UNPRICED)
    assert 0 <= (charge.thinking_nano_usd or 0) <= (charge.nano_usd or 0) < 2**63
