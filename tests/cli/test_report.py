"""`thinkledger report`. Amounts are worked out from the published price table."""

import csv
import io
import json
from datetime import timedelta
from decimal import Decimal

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy.cli import main
from proxy.exchange import Caller, Outcome
from proxy.simulator import Refusal, Reply
from tests.billing import records
from tests.billing.builders import MIDNIGHT, M, usage
from tests.billing.records import batch_seen, message, thought
from tests.conversation import Conversation

ledger = records.ledger


def picked(line, *names):
    return [line[name] for name in names]


@pytest.mark.parametrize("stream", [False, True])
async def test_one_hour_cache_writes_have_their_own_price(proxy, simulator, stream):
    simulator.script(Reply(["text"], usage=usage(short=600_000, long=400_000)))
    await Conversation(proxy, model="claude-opus-4-8", thinking=None).ask().send(stream=stream)
    total = (await proxy.json("report"))["total"]
    assert picked(total, "cache_write_tokens", "cost_usd", "exact_usd") == [M, "7.750000000", "7.750000000"]


@pytest.mark.parametrize(("category", "billed"), [("cyber", False), ("bio", True)])
async def test_each_attempt_of_a_fallback_is_priced_on_its_own_model(proxy, simulator, category, billed):
    simulator.script(Reply(refusal=Refusal(category)))
    beta = {"anthropic-beta": "server-side-fallback-2026-07-01"}
    chat = Conversation(proxy, headers=beta, model="claude-fable-5-2", thinking=None)
    reply = await chat.ask().reply(fallbacks=[{"model": "claude-opus-5"}])
    declined, served = reply["usage"]["iterations"]
    assert declined["input_tokens"] > declined["output_tokens"] == 0
    millionths = billed * declined["input_tokens"] * 8 + served["input_tokens"] * 5 + served["output_tokens"] * 25
    [line] = (await proxy.json("report", "--by", "model"))["lines"]
    assert (line["model"], Decimal(line["exact_usd"])) == ("claude-opus-5", Decimal(millionths) / M)


async def test_a_model_whose_name_extends_a_known_one_is_unpriced_in_every_total(start_proxy):
    async def answer(request):
        model = (await request.json())["model"]
        return web.json_response({"type": "message", "model": model, "content": [], "usage": usage(M, M)})

    proxy = await start_proxy(answer)
    for model in ("claude-opus-5", "claude-opus-5-9"):
        await Conversation(proxy, model=model).ask().send()
    report = await proxy.json("report", "--by", "model")
    assert [picked(line, "model", "cost_usd", "unpriced_requests") for line in report["lines"]] == [
        ["claude-opus-5", "30.000000000", 0],
        ["claude-opus-5-9", None, 1],
    ]
    assert picked(report["total"], "cost_usd", "unpriced_requests") == ["30.000000000", 1]
    assert (await proxy.run("report")).stdout.splitlines()[2].endswith("30.0000  1 unpriced")


def test_shares_use_only_rows_that_have_the_figure(ledger):
    ledger.write(
        message(usage(100, 1000, read=300, **thought(800)), budget=4000),
        message(usage(100, 1000, **thought(200))),
        message(usage(100, 6000, short=400), budget=9000),
        message(usage(100, 1000), service="uncounted"),
    )
    app, uncounted = ledger.json("report")["lines"]
    assert picked(app, "thinking_tokens", "thinking_share_of_output", "thinking_coverage") == [1000, 0.5, 0.25]
    assert picked(app, "thinking_cost_usd", "thinking_share_of_cost") == ["0.025000000", round(25_000 / 51_150, 4)]
    assert picked(app, "budget_used_tokens", "budget_set_tokens", "budget_used_share") == [800, 4000, 0.2]
    assert app["cache_hit_rate"] == 0.3
    unknown = ("thinking_tokens", "thinking_cost_usd", "thinking_share_of_output", "budget_used_share")
    assert picked(uncounted, *unknown, "thinking_coverage") == [None, None, None, None, 0]


def test_a_total_shows_the_share_of_each_label(ledger):
    ledger.write(
        message(usage(M)),
        message(usage(2 * M), outcome=Outcome.CLIENT_ABORTED),
        message(usage(4 * M), caller=Caller("app", subscription=True)),
        message(usage(M), "claude-unheard-of"),
        batch_seen("msgbatch_1", "app", 9, created_here=True),
    )
    table = ledger.run("report").stdout
    assert table.splitlines()[2].endswith("35.0000  1 lower bound, 1 notional, 1 unpriced, 1 unsettled")
    shares = table.partition("can be trusted\n")[2].splitlines()[1:6]
    assert [line.split() for line in shares] == [
        ["exact", "2", "5.0000"],
        ["lower_bound", "1", "10.0000"],
        ["notional", "1", "20.0000"],
        ["unpriced", "1", "-"],
        ["unsettled", "9", "-"],
    ]
    assert "msgbatch_1" in table


def test_teams_take_each_service_once(ledger):
    ledger.configure('[teams]\nshop = ["checkout", "cart-*"]\nplatform = ["c*"]')
    ledger.write(*(message(usage(M), service=name) for name in ("checkout", "cart-eu", "ci", "other")))
    ledger.write(batch_seen("one", "ci", 3, created_here=True))
    lines = ledger.json("report", "--by", "team")["lines"]
    assert [picked(line, "team", "cost_usd", "unsettled_items") for line in lines] == [
        ["shop", "10.000000000", 0],
        [None, "5.000000000", 0],
        ["platform", "5.000000000", 3],
    ]
    shop = ledger.json("report", "--team", "shop")
    assert ([line["service"] for line in shop["lines"]], shop["unsettled_batches"]) == (["cart-eu", "checkout"], [])
    assert "which has shop, platform" in ledger.run("report", "--team", "shopp").stderr


def test_a_month_by_every_key_with_snapshots_of_a_model_as_one(ledger):
    fields = {"key": "k" * 16, "effort": "high", "workspace": "wrkspc_a"}
    for model, at in (("claude-haiku-4-5", MIDNIGHT), ("claude-haiku-4-5-20251001", MIDNIGHT + timedelta(hours=5))):
        ledger.write(message(usage(M), model, at=at, **fields), message(usage(M), at=at))
    ledger.write(message(usage(M), "claude-haiku-4-5", at=MIDNIGHT - timedelta(microseconds=1)))
    by = ("--by", "Month, day", "--by", "service,model,workspace,key,effort")
    [line] = ledger.json("report", "--month", "2027-01", "--model", "claude-haiku-4-5-20251001", *by)["lines"]
    assert list(line.values())[:8] == [
        "2027-01",
        "2027-01-01",
        "app",
        "claude-haiku-4-5",
        "wrkspc_a",
        "k" * 16,
        "high",
        2,
    ]
    assert ledger.json("report", "--month", "2026-12")["total"]["cost_usd"] == "1.000000000"


def test_lines_sum_to_the_total_even_when_rounded(ledger):
    ledger.write(*(message(usage(13), service=f"s{number}") for number in range(30)))
    *lines, total = [Decimal(line.split()[-1]) for line in ledger.run("report").stdout.splitlines()[1:32]]
    assert sum(lines) == total == Decimal("0.0020")
    rows = list(csv.DictReader(io.StringIO(ledger.run("report", "--format", "csv").stdout)))
    assert sum(Decimal(row["cost_usd"]) for row in rows) == Decimal(ledger.json("report")["total"]["cost_usd"])


def test_names_stay_text_in_a_spreadsheet(ledger):
    names = ["=1+1", "+SUM(A1)", "@cmd", "-2+3", " =1", "\uff1d1+1", "0042", "3-1", "1e5", "-1.5"]
    ledger.write(*(message(usage(1), service=name) for name in [*names, 'a,"b"', "3d", 'a;=1;"@b;c']))
    rows = csv.DictReader(io.StringIO(ledger.run("report", "--format", "csv").stdout))
    assert {row["service"] for row in rows} == {f"'{name}" for name in names} | {'a,"b"', "3d", "a;'=1;'\"@b;c"}


def test_the_widest_period_is_everything(ledger):
    ledger.write(message(usage(1)))
    assert ledger.json("report", "--since", "0001-01-01", "--until", "9999-12-31T23:59")["total"]["requests"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--by colour", "'colour' is not one of service, team"),
        ("--month 2027-13", "not a month such as 2027-01"),
        ("--month 9999-12", "not a month such as 2027-01"),
        ("--month last --since 7d", "either it, or --since"),
        ("--since 2027-01-02 --until 2027-01-02", "must be later than --since"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    result = CliRunner().invoke(main, ["report", *arguments.split()])
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_without_a_ledger_the_report_is_empty_and_says_why():
    result = CliRunner().invoke(main, ["report", "--format", "json"])
    assert (json.loads(result.stdout)["lines"], "no ledger" in result.stderr) == ([], True)


def test_an_unsettled_batch_of_unknown_size_is_not_shown_as_none_unsettled(ledger):
    ledger.write(records.batch_item("msgbatch_never_seen", "a", usage(M)))
    assert ["unsettled", "-", "-"] in [line.split() for line in ledger.run("report").stdout.splitlines()]
