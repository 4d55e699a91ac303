import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from proxy.billing.charge import Charge, Hop, Label
from proxy.billing.rates import to_nano
from proxy.billing.tokens import Tokens

from .builders import DAY, M, call, usage, usd

# Input, output, cache read, five-minute write, one-hour write.
LIST_PRICES = {
    "fable-5-2 mythos-5-2": "8 40 0.20 10 16",
    "fable-5-1 mythos-5-1": "10 50 0.25 12.50 20",
    "fable-5 mythos-5": "10 50 1 12.50 20",
    "opus-5-6 opus-5-5": "4 20 0.20 5 8",
    "opus-5 opus-4-8 opus-4-7 opus-4-6 opus-4-5 opus-4-5-20251101 opus-4-5@20251101": "5 25 0.50 6.25 10",
    "opus-4-1 opus-4-0 opus-4-20250514": "15 75 1.50 18.75 30",
    "sonnet-5-6 sonnet-5-5": "2 10 0.10 2.50 4",
    "sonnet-5": "2 10 0.20 2.50 4",
    "sonnet-4-6 sonnet-4-5-20250929 sonnet-4-0 sonnet-4-20250514 3-7-sonnet-latest": "3 15 0.30 3.75 6",
    "haiku-5-5": "0.10 0.50 0.01 0.125 0.20",
    "haiku-4-5 haiku-4-5-20251001": "1 5 0.10 1.25 2",
}
OPUS, FABLE, SONNET = "claude-opus-4-8", "claude-fable-5-1", "claude-sonnet-5"
UNPRICED = Charge(None, Label.UNPRICED, None, None)


def priced(book, *args, **more):
    return book.price(call(*args, **more))[:2]


def exact(dollars):
    return usd(dollars), Label.EXACT


def at_least(dollars):
    return usd(dollars), Label.LOWER_BOUND


@pytest.mark.parametrize(("name", "prices"), [(n, p) for names, p in LIST_PRICES.items() for n in names.split()])
def test_each_kind_of_token_has_its_list_price(book, name, prices):
    for kind, price in zip(("uncached", "output", "read", "short", "long"), prices.split(), strict=True):
        assert priced(book, f"claude-{name}", usage(**{kind: 1000})) == (usd(price) // 1000, Label.EXACT)


def test_one_hour_writes_cost_more_than_five_minute_ones(book):
    assert priced(book, OPUS, usage(short=600_000, long=400_000)) == exact("7.75")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"cache_creation": None}, at_least("6.25")),
        ({"cache_creation_input_tokens": 2 * M}, at_least("14")),
        ({"cache_creation_input_tokens": 700_000}, at_least("4.75")),
        ({"cache_creation_input_tokens": 0}, exact("0")),
        ({"cache_creation_input_tokens": None}, exact("7.75")),
    ],
)
def test_writes_of_unstated_lifetime_take_the_cheaper_rate(book, change, expected):
    assert priced(book, OPUS, usage(short=600_000, long=400_000) | change) == expected


def test_the_long_prompt_tier_counts_cached_tokens_and_covers_the_whole_request(book):
    assert priced(book, "claude-haiku-5-5", usage(10_000, 1000, read=90_000)) == exact("0.0024")
    assert priced(book, "claude-haiku-5-5", usage(10_000, 1000, read=90_000, short=1)) == exact("0.012000625")


def test_rates_are_those_of_the_utc_day(book):
    change = datetime(2026, 3, 13, tzinfo=UTC)
    assert priced(book, "claude-opus-4-6", usage(M), at=change - timedelta(seconds=1)) == exact("10")
    assert priced(book, "claude-opus-4-6", usage(M), at=change.astimezone(timezone(timedelta(hours=-8)))) == exact("5")
    assert priced(book, "claude-opus-4-6", usage(M), at=change.replace(tzinfo=None)) == exact("5")


def test_batch_and_geography_stack_on_tokens_and_leave_searches_alone(book):
    used = usage(M, M, M, M, M, inference_geo="us", server_tool_use={"web_search_requests": 3})
    assert priced(book, OPUS, used, kind="batch_item") == exact("25.7425")  # 46.75 * 0.5 * 1.1 + 0.03
    assert priced(book, OPUS, usage(M, service_tier="batch"), at=datetime(2026, 6, 1, tzinfo=UTC)) == exact("2.5")


def test_fast_mode_raises_cache_rates_too(book):
    assert priced(book, "claude-opus-5-5", usage(M, M, M, M, M, speed="fast")) == exact("74.4")
    assert priced(book, "claude-fable-5-2", usage(M, speed="fast", inference_geo="us")) == exact("17.6")


def test_fast_mode_without_a_rate_is_unpriced(book):
    fast = usage(M, speed="fast")
    assert book.price(call("claude-opus-4-7", fast)) == UNPRICED
    assert priced(book, OPUS, fast, at=datetime(2026, 11, 30, tzinfo=UTC)) == exact("10")
    assert book.price(call(OPUS, fast, at=datetime(2026, 12, 1, tzinfo=UTC))) == UNPRICED


@pytest.mark.parametrize(
    ("model", "platform", "region", "expected"),
    [
        (OPUS, "bedrock", "us", exact("5.5")),
        (OPUS, "vertex", "europe-west1", exact("5.5")),
        (OPUS, "bedrock", "global", exact("5")),
        (OPUS, "bedrock", None, at_least("5")),
        (OPUS, "aws", "us-east-1", exact("5")),
        ("claude-opus-4-1", "bedrock", "us", exact("15")),
    ],
)
def test_regional_endpoints(book, model, platform, region, expected):
    assert priced(book, model, usage(M), platform=platform, region=region) == expected


def test_an_amount_is_rounded_once(book):
    # Each write costs 62.5 nano-dollars.
    entry = usage(short=1, type="message")
    twice = call("claude-haiku-5-5", {"iterations": [entry, entry]}, kind="batch_item")
    assert book.price(twice).nano_usd == 125


def test_iterations_replace_the_top_level_counts(book):
    entries = [usage(180_000, 3500, type="compaction"), usage(23_000, 1000, type="message")]
    assert priced(book, OPUS, usage(23_000, 1000, iterations=entries)) == exact("1.1275")
    assert priced(book, OPUS, usage(23_000, 1000, iterations=[])) == exact("0.14")


def test_an_advisor_is_billed_at_its_own_standard_rate_and_searches_once(book):
    entries = [usage(M, type="message"), usage(M, type="advisor_message", model=FABLE), usage(M, type="message")]
    used = usage(2 * M, iterations=entries, speed="fast", server_tool_use={"web_search_requests": 100})
    assert priced(book, "claude-opus-5-5", used) == exact("27")


def test_a_deployment_name_is_priced_as_the_model_that_answered(book):
    for used in (usage(M), {"iterations": [usage(M, type="message")]}):
        assert priced(book, "my-deployment", used, served_model=OPUS, platform="foundry") == exact("5")


def fallback(declined_output, hops, served_output=100_000, **more):
    entries = [usage(M, declined_output, type="message"), usage(M, served_output, type="fallback_message", model=OPUS)]
    return call(FABLE, usage(M, served_output, iterations=entries), served_model=OPUS, hops=hops, **more)


@pytest.mark.parametrize(
    ("category", "declined_output", "expected"),
    [
        ("cyber", 0, exact("7.5")),
        ("general_harms", 0, exact("7.5")),
        (None, 0, exact("7.5")),
        ("bio", 0, exact("17.5")),
        ("frontier_llm", 0, exact("17.5")),
        ("reasoning_extraction", 0, exact("17.5")),
        ("cryptanalysis", 0, at_least("7.5")),
        ("cyber", 1000, exact("17.55")),
    ],
)
def test_each_attempt_of_a_fallback_follows_the_refusal_rules(book, category, declined_output, expected):
    assert book.price(fallback(declined_output, [Hop(FABLE, OPUS, category)]))[:2] == expected


def test_a_declined_attempt_of_unseen_category_is_in_doubt(book):
    assert book.price(fallback(0, []))[:2] == at_least("7.5")


def test_the_fallback_model_can_refuse_too(book):
    refused = fallback(0, [Hop(FABLE, OPUS, "bio")], 0, stop_reason="refusal", refusal_category="cyber")
    assert book.price(refused)[:2] == exact("10")


def test_each_hop_has_its_own_category(book):
    entries = [
        usage(M, type="message", model=FABLE),
        usage(M, type="message", model=OPUS),
        usage(M, 1000, type="fallback_message", model=SONNET),
    ]
    hops = [Hop(FABLE, OPUS, "cyber"), Hop(OPUS, SONNET, "bio")]
    assert priced(book, FABLE, {"iterations": entries}, served_model=SONNET, hops=hops) == exact("7.01")


def test_sticky_routing_bills_only_the_fallback_model(book):
    assert priced(book, FABLE, {"iterations": [usage(M, type="fallback_message", model=OPUS)]}) == exact("5")


def test_a_fallback_without_iterations_hides_the_declined_attempt(book):
    assert priced(book, FABLE, usage(M), served_model=OPUS, hops=[Hop(FABLE, OPUS, "bio")]) == at_least("5")


@pytest.mark.parametrize(
    ("category", "output", "expected"),
    [("cyber", 0, exact("0")), ("bio", 0, exact("10")), ("new", 0, at_least("0")), ("cyber", 20, exact("10.001"))],
)
def test_plain_refusals(book, category, output, expected):
    assert priced(book, FABLE, usage(M, output), stop_reason="refusal", refusal_category=category) == expected


def test_a_refusal_late_in_a_tool_loop_is_billed(book):
    entries = [usage(M, 20, type="message"), usage(M, 0, type="message")]
    assert priced(book, FABLE, {"iterations": entries}, stop_reason="refusal") == exact("20.001")


@pytest.mark.parametrize(
    "model",
    [
        "claude-opus-4-8-pro",
        "claude-opus-4-80",
        "claude-haiku-4-5-turbo",
        "claude-opus-5-7",
        "claude-opus",
        "claude-opus-5-20260101-x",
        "claude-mythos-preview",
        "",
        None,
        pytest.param("x" * 10_000, id="long"),
    ],
)
def test_an_unknown_model_is_never_priced_by_part_of_its_name(book, model):
    assert book.price(call(model, usage(M))) == UNPRICED
    advised = [usage(M, type="message"), usage(M, type="advisor_message", model=model)]
    assert book.price(call(OPUS, {"iterations": advised})) == UNPRICED


def test_an_unknown_served_model_does_not_borrow_the_requested_price(book):
    assert book.price(call(OPUS, usage(M), served_model="claude-next")) == UNPRICED


@pytest.mark.parametrize(
    "facts",
    [
        {"kind": "count_tokens"},
        {"kind": "other"},
        {"outcome": "upstream_error", "status": 529},
        {"outcome": "unreachable", "status": None},
        {"outcome": "refused", "status": 400},
        {"status": 307},
    ],
)
def test_calls_that_are_never_billed_cost_zero(book, facts):
    assert priced(book, "claude-next", usage(M), **facts) == exact("0")


@pytest.mark.parametrize("outcome", ["client_aborted", "truncated", "stream_error"])
def test_a_cut_response_is_a_lower_bound(book, outcome):
    assert priced(book, OPUS, usage(M, 4), outcome=outcome) == at_least("5.0001")
    assert priced(book, OPUS, None, outcome=outcome, status=502) == (None, Label.LOWER_BOUND)


def test_amounts_that_are_on_no_invoice_are_notional(book):
    notional = (usd("5"), Label.NOTIONAL)
    assert priced(book, OPUS, usage(M, service_tier="priority")) == notional
    assert priced(book, OPUS, usage(M), billed_elsewhere=True) == notional
    assert priced(book, OPUS, usage(M), subscription=True, outcome="client_aborted") == notional


@pytest.mark.parametrize(
    "used",
    [
        None,
        {},
        [1],
        {"output_tokens": 5},
        *(usage(bad) for bad in (-1, 10**30, "12", 1.5, True, [])),
        usage(cache_creation=[]),
        usage(cache_creation_input_tokens="many"),
        usage(iterations="x"),
        usage(iterations=[None]),
        usage(iterations=[usage(model=["x"])]),
        usage(server_tool_use=3),
        usage(server_tool_use={"web_search_requests": -1}),
    ],
)
def test_unreadable_usage_is_unpriced(book, used):
    assert book.price(call(OPUS, used)) == UNPRICED


@pytest.mark.parametrize(
    ("count", "expected"), [(800, usd("0.02")), (0, 0), (None, None), (1001, None), (-1, None), ("8", None)]
)
def test_thinking_is_part_of_the_output(book, count, expected):
    charge = book.price(call(OPUS, usage(0, 1000, output_tokens_details={"thinking_tokens": count})))
    assert (charge.nano_usd, charge.thinking_nano_usd) == (usd("0.025"), expected)


def test_thinking_after_a_fallback_is_priced_on_the_model_that_answered(book):
    served = fallback(1000, [Hop(FABLE, OPUS, "bio")])
    served.usage["output_tokens_details"] = {"thinking_tokens": 40_000}
    assert book.price(served).thinking_nano_usd == usd("1")


def test_the_version_follows_the_rates_and_nothing_else(book):
    plain = book.price(call(OPUS, usage(1))).price_version
    assert book.price(call(OPUS, usage(5, 5), at=datetime(2026, 7, 1, tzinfo=UTC))).price_version == plain
    others = [call(SONNET, usage(1)), call(OPUS, usage(1), kind="batch_item"), fallback(9, [])]
    assert len({plain, *(book.price(other).price_version for other in others)}) == 4


def test_the_rates_of_a_model_on_a_day(book):
    assert to_nano(book.base_rates("claude-haiku-5-5", DAY, batch=True).atto_usd(Tokens(output=M))) == usd("0.25")
    assert book.base_rates("claude-next", DAY, batch=False) is None
    assert {"claude-mythos-5-1", OPUS} <= set(book.models())


def test_importing_loads_no_price_data_server_or_database():
    script = (
        "import sys, proxy.billing.reconciliation, proxy.billing.lost_thinking\n"
        "print([name for name in sys.modules if name in ('genai_prices', 'aiohttp', 'sqlalchemy')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
