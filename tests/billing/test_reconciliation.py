import random
from collections import Counter
from datetime import timedelta

import pytest

from proxy.billing.admin_reports import read_cost_report, read_usage_report
from proxy.billing.charge import Label
from proxy.billing.comparison import LedgerLine, UnsettledBatch
from proxy.billing.gaps import Cause
from proxy.billing.reconciliation import reconcile
from proxy.billing.tokens import Tokens, sum_tokens

from .builders import DAY, MIDNIGHT, M, bucket, cost, page, usd, used

OPUS, SONNET, HAIKU, FABLE = "claude-opus-5", "claude-sonnet-5", "claude-haiku-4-5", "claude-fable-5-2"


def line(tokens, dollars, model=OPUS, label=Label.EXACT, space="wrkspc_default", **more):
    return LedgerLine(DAY, model, space, label, tokens, dollars and usd(dollars), **more)


def compare(book, ledger, usage, costs=None, unsettled=()):
    costs = None if costs is None else read_cost_report([("cost.json", page(bucket(*costs)))])
    return reconcile(book, ledger, unsettled, read_usage_report([("usage.json", page(bucket(*usage)))]), costs)


def money(result):
    totals = Counter()
    for gap in result.money:
        totals.update(gap.parts)
    return dict(totals)


def test_four_planted_gaps_land_in_their_classes(book):
    ledger = [
        line(Tokens(M, M), "30"),
        line(Tokens(M, M), "12", SONNET),
        line(Tokens(100_000, 2), "0.20002", SONNET, Label.LOWER_BOUND, aborted=2),
        line(Tokens(M, M), "6", f"{HAIKU}-20251001"),
        line(Tokens(M, M), "48", FABLE),
    ]
    usage = [
        used(M, M),
        used(1_100_000, 1_050_002, model=SONNET),  # the aborted requests went on for 50,000 tokens
        used(M, M, model=HAIKU),
        used(2 * M, M, model=HAIKU, tier="batch"),  # a batch that nobody downloaded
        used(1_500_000, 1_100_000, model=FABLE),  # a service that calls the API directly
    ]
    costs = [cost("2700"), cost("1270.002", SONNET), cost("600", HAIKU), cost("350", HAIKU), cost("5600", FABLE)]
    result = compare(book, ledger, usage, costs, [UnsettledBatch(DAY)])

    assert {gap.cell.model: gap.parts for gap in result.tokens if gap.parts} == {
        SONNET: {Cause.ABORTED: Tokens(0, 50_000)},
        HAIKU: {Cause.UNSETTLED: Tokens(2 * M, M)},
        FABLE: {Cause.BYPASSED: Tokens(500_000, 100_000)},
    }
    assert {gap.cell.model: gap.parts for gap in result.money} == {
        OPUS: {Cause.PRICE: usd("-3")},  # a discount of 10% that the ledger was not told of
        SONNET: {Cause.ABORTED: usd("0.5")},
        HAIKU: {Cause.UNSETTLED: usd("3.5")},
        FABLE: {Cause.BYPASSED: usd("8")},
    }
    assert not result.notes
    assert not any(gap.estimated for gap in result.money)


def test_four_gaps_on_one_model_are_told_apart(book):
    ledger = [line(Tokens(M, 100_000), "7.5"), line(Tokens(200_000), "1", label=Label.LOWER_BOUND, aborted=1)]
    usage = [used(3_200_000, 340_000), used(4 * M, tier="batch")]
    # At list prices: 8.50 recorded, 1 aborted, 15 bypassed and 10 in a batch. Billed at 10% off.
    result = compare(book, ledger, usage, [cost("3105")], [UnsettledBatch(DAY - timedelta(days=1))])
    assert money(result) == {
        Cause.PRICE: usd("-0.85"),
        Cause.ABORTED: usd("0.9"),
        Cause.BYPASSED: usd("13.5"),
        Cause.UNSETTLED: usd("9"),
    }
    assert result.money[0].estimated


def test_aborts_explain_no_more_than_they_could_have_used(book):
    ledger = [line(Tokens(10), "0.00005", label=Label.LOWER_BOUND, aborted=1)]
    (gap,) = compare(book, ledger, [used(10, 200_000)]).tokens
    assert gap.parts == {Cause.ABORTED: Tokens(0, 128_000), Cause.BYPASSED: Tokens(0, 72_000)}


def test_an_abort_before_any_response_explains_a_prompt_in_any_workspace(book):
    ledger = [
        line(Tokens(M), "5", space="wrkspc_a"),
        line(Tokens(), None, label=Label.LOWER_BOUND, space=None, aborted=1, unseen_prompt=9000),
    ]
    (gap,) = compare(book, ledger, [used(M + 2000, 500, space="wrkspc_a")]).tokens
    assert (gap.cell.workspace, gap.parts, gap.estimated) == ("wrkspc_a", {Cause.ABORTED: Tokens(2000, 500)}, True)


@pytest.mark.parametrize("batch", [UnsettledBatch(DAY - timedelta(days=2)), UnsettledBatch(DAY, "wrkspc_b")])
def test_an_unrelated_batch_excuses_nothing(book, batch):
    (gap,) = compare(book, [], [used(M, tier="batch", space="wrkspc_a")], unsettled=[batch]).tokens
    assert gap.parts == {Cause.BYPASSED: Tokens(M)}


def test_workspaces_join_by_id_and_the_default_has_none(book):
    ledger = [line(Tokens(M), "5"), line(Tokens(M), "5", space="wrkspc_a")]
    usage = [used(M), used(2 * M, space="wrkspc_a")]
    result = compare(book, ledger, usage, [cost("500"), cost("1000", space="wrkspc_a")])
    assert {gap.cell.workspace: gap.parts for gap in result.money} == {None: {}, "wrkspc_a": {Cause.BYPASSED: usd("5")}}


def test_a_ledger_without_workspaces_is_compared_as_one(book):
    result = compare(book, [line(Tokens(M), "5", space=None)], [used(M, space="a")], [cost("500", space="a")])
    assert [gap.parts for gap in (*result.tokens, *result.money)] == [{}, {}]
    assert "workspaces are compared as one" in result.notes[0]


@pytest.mark.parametrize("usage", [[used(2 * M), used(M, model=SONNET)], [used(3 * M, model=None, tier=None)]])
def test_ungrouped_reports_are_compared_in_total(book, usage):
    ledger = [line(Tokens(2 * M), "10"), line(Tokens(M), "2", SONNET)]
    result = compare(book, ledger, usage, [cost("1100", None, None)])
    assert money(result) == {Cause.PRICE: usd("-1")}
    assert "not grouped by description" in result.notes[-1]


def test_searches_go_to_their_models_and_code_execution_stands_apart(book):
    ledger = [line(Tokens(M, web_search=100), "6"), line(Tokens(M, web_search=300), "5", SONNET)]
    usage = [used(M, searches=100), used(M, searches=300, model=SONNET)]
    costs = [cost("500"), cost("200", SONNET), cost("400", None, "web_search"), cost("35", None, "code_execution")]
    assert money(compare(book, ledger, usage, costs)) == {Cause.UNMETERED: usd("0.35")}


def test_notional_amounts_are_left_out_of_both_sides(book):
    ledger = [line(Tokens(M), "5"), line(Tokens(2 * M), "10", label=Label.NOTIONAL)]
    result = compare(book, ledger, [used(M), used(2 * M, tier="priority")], [cost("500")])
    assert (money(result), result.notional) == ({}, usd("10"))


def test_an_unpriced_model_is_a_price_difference(book):
    ledger = [line(Tokens(M), None, "claude-next", Label.UNPRICED)]
    result = compare(book, ledger, [used(4 * M, model="claude-next")], [cost("2800", "claude-next")])
    assert money(result) == {Cause.PRICE: usd("7"), Cause.BYPASSED: usd("21")}


def test_traffic_that_the_report_lacks_is_not_called_a_price_difference(book):
    ledger = [line(Tokens(2 * M), "10"), line(Tokens(M), "2", SONNET)]
    assert money(compare(book, ledger, [used(M)], [cost("500")])) == {Cause.LEDGER_ONLY: usd("-7")}


@pytest.mark.parametrize(
    ("reported", "cents", "parts"),
    [
        ([used(2 * M)], "1100", {Cause.BYPASSED: "5.5"}),
        ([used(2 * M)], "1050", {Cause.BYPASSED: "5"}),
        ([], "0", {Cause.LEDGER_ONLY: "-5.5"}),
    ],
)
def test_a_regional_premium_is_not_called_a_price_difference(book, reported, cents, parts):
    result = compare(book, [line(Tokens(M), "5.5")], reported, [cost(cents)])
    assert money(result) == {cause: usd(amount) for cause, amount in parts.items()}
    assert result.money[0].estimated


@pytest.mark.parametrize(
    ("recorded", "reported", "overnight", "parts"),
    [
        # Millions of tokens by day. The ledger starts a day before the report.
        ((0, 4, 0), (0, 4), True, [{Cause.OVERNIGHT: -4}, {Cause.OVERNIGHT: 4}]),
        ((0, 4, 0), (1, 5), True, [{Cause.OVERNIGHT: -3}, {Cause.OVERNIGHT: 3, Cause.BYPASSED: 2}]),
        ((0, 4, 0), (0, 1), True, [{Cause.OVERNIGHT: -1, Cause.LEDGER_ONLY: -3}, {Cause.OVERNIGHT: 1}]),
        ((0, 4, 0), (4, 2), True, [{}, {Cause.BYPASSED: 2}]),
        ((2, 4, 3), (2, 4), True, [{Cause.OVERNIGHT: -2}, {Cause.OVERNIGHT: 1}]),
        ((2, 4, 3), (4, 3), True, [{}, {}]),
        ((0, 4, 0), (0, 4), False, [{Cause.LEDGER_ONLY: -4}, {Cause.BYPASSED: 4}]),
    ],
)
def test_a_batch_that_ran_past_midnight_did_not_bypass_the_proxy(book, recorded, reported, overnight, parts):
    ledger = [
        line(Tokens(count * M), str(count * 2.5), space="a", batch=True, overnight=overnight)._replace(
            day=DAY + timedelta(days=number)
        )
        for number, count in enumerate(recorded, -1)
    ]

    def saved(result):
        days = ((MIDNIGHT + timedelta(days=number), count) for number, count in enumerate(reported))
        return [("saved", page(*(bucket(*[result(count)] * bool(count), start=day) for day, count in days)))]

    usage = read_usage_report(saved(lambda count: used(count * M, tier="batch", space="a")))
    costs = read_cost_report(saved(lambda count: cost(str(count * 250), space="a")))
    result = reconcile(book, ledger, [], usage, costs)
    for gaps, unit in (
        (result.tokens, lambda count: Tokens(count * M)),
        (result.money, lambda count: count * usd("2.5")),
    ):
        assert [gap.parts for gap in gaps] == [{cause: unit(count) for cause, count in day.items()} for day in parts]


def test_only_days_in_the_reports_are_compared(book):
    tomorrow = MIDNIGHT + timedelta(days=1)
    usage = read_usage_report([("u", page(bucket(used(M))))])
    costs = read_cost_report([("c", page(bucket(cost("1"), start=tomorrow)))])
    result = reconcile(book, [line(Tokens(M), "5")._replace(day=tomorrow.date())], [], usage, costs)
    assert ([gap.cell.day for gap in result.tokens], result.money) == ([DAY], [])
    assert [note[-10:] for note in result.notes] == ["2027-01-01", "2027-01-02"]


def test_parts_always_sum_to_the_gap_and_nothing_is_lost(book):
    rng = random.Random(5)

    def counts():
        return [rng.choice((0, rng.randrange(M))) for _ in Tokens._fields]

    def some(make):
        return [
            make(rng.choice((OPUS, OPUS, SONNET, "claude-next", None)), rng.choice(("a", "b", None)))
            for _ in range(rng.randrange(5))
        ]

    for _ in range(400):
        ledger = some(
            lambda model, space: LedgerLine(
                DAY, model, space, Label.EXACT, Tokens(*counts())._replace(input=7), rng.randrange(10**11),
                batch := rng.random() < 0.3, rng.randrange(3), rng.randrange(M), batch and rng.random() < 0.5,
            )
        )  # fmt: skip
        usage = some(lambda model, space: used(*counts(), model, rng.choice(("standard", "batch", None)), space))
        kinds = ("tokens", "tokens", "web_search", "code_execution", None)
        costs = some(lambda model, space, kinds=kinds: cost(str(rng.randrange(-9, M)), model, rng.choice(kinds), space))
        result = compare(book, ledger, usage, costs, some(lambda _, space: UnsettledBatch(DAY, space)))

        for gap in result.tokens:
            assert sum_tokens(gap.parts.values()) == gap.reported.minus(gap.recorded)
            signed = (Cause.LEDGER_ONLY, Cause.OVERNIGHT)
            assert all(min(part) >= 0 for cause, part in gap.parts.items() if cause not in signed)
        for gap in result.money:
            assert sum(gap.parts.values()) == gap.billed - gap.recorded
        assert sum_tokens(gap.recorded for gap in result.tokens) == sum_tokens(entry.tokens for entry in ledger)
        assert sum(gap.reported.output for gap in result.tokens) == sum(entry["output_tokens"] for entry in usage)
        assert sum(gap.recorded for gap in result.money) == sum(entry.nano_usd for entry in ledger)
        assert sum(gap.billed for gap in result.money) == sum(int(entry["amount"]) for entry in costs) * 10**7
