"""`thinkledger reconcile`, from saved files and from a mock of the Admin API on loopback."""

import asyncio
import csv
import io
import json
from datetime import timedelta

import pytest
from aiohttp import web
from msgspec.structs import replace

from proxy.exchange import Caller, Outcome
from tests.billing import records
from tests.billing.builders import MIDNIGHT, M, bucket, cost, page, usage, used
from tests.billing.records import OPUS, Ledger, batch_item, batch_seen, message

ledger = records.ledger
SONNET, HAIKU, FABLE = "claude-sonnet-5", "claude-haiku-4-5", "claude-fable-5-2"
ADMIN_KEY = "dummy-admin-key"
CAUSES = ("price_difference", "aborted_requests", "unsettled_batches", "bypassed_proxy", "ledger_only")
EVE = MIDNIGHT - timedelta(days=1)


@pytest.fixture
def plain(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    yield ledger
    ledger.database.close()


@pytest.fixture
def saved(tmp_path):
    def save(usage_results, cost_results, encoding="utf-8"):
        for name, results in (("usage", usage_results), ("cost", cost_results)):
            (tmp_path / name).write_text(page(bucket(*results)).decode(), encoding)
        return "reconcile", "--usage", tmp_path / "usage", "--cost", tmp_path / "cost"

    return save


def differences(result, measure="usd"):
    lines = [line for line in result["lines"] if line["measure"] == measure]
    return {(line["model"], cause): line[cause] for line in lines for cause in CAUSES if float(line[cause])}


def test_four_planted_gaps_are_found_and_classed(ledger, saved):
    ledger.write(
        *(message(usage(M, M), model) for model in (OPUS, SONNET, f"{HAIKU}-20251001", FABLE)),
        message(usage(100_000, 2), SONNET, outcome=Outcome.CLIENT_ABORTED),
        batch_seen("msgbatch_unread", "app", 50, created_here=True),
        message(usage(M), caller=Caller("laptop", subscription=True)),
        message(None, status=529, outcome=Outcome.UPSTREAM_ERROR),
    )
    reported = [
        used(M, M),
        used(1_100_000, 1_050_002, model=SONNET),  # the aborted request went on for 50,000 tokens
        used(M, M, model=HAIKU),
        used(2 * M, M, model=HAIKU, tier="batch"),  # the batch that nobody downloaded
        used(1_500_000, 1_100_000, model=FABLE),  # a service that calls the API directly
    ]
    # Opus is billed at 10% off, which the settings do not say.
    command = saved(reported, [cost("2700"), cost("1270.002", SONNET), cost("950", HAIKU), cost("5600", FABLE)])

    result = ledger.json(*command)
    assert differences(result, "output_tokens") == {
        (SONNET, "aborted_requests"): 50_000,
        (HAIKU, "unsettled_batches"): M,
        (FABLE, "bypassed_proxy"): 100_000,
    }
    assert differences(result) == {
        (OPUS, "price_difference"): "-3.000000000",
        (SONNET, "aborted_requests"): "0.500000000",
        (HAIKU, "unsettled_batches"): "3.500000000",
        (FABLE, "bypassed_proxy"): "8.000000000",
    }
    assert (result["totals"]["usd"]["difference"], result["notional_usd"]) == ("9.000000000", "5.000000000")
    table = ledger.run(*command).stdout
    assert table.index("Tokens") < table.index("US dollars") < table.index("msgbatch_unread")
    [total] = [line.split()[1:] for line in table.splitlines() if line.startswith("TOTAL")]
    assert total == ["105.2000", "96.2000", "9.0000", "-3.0000", "0.5000", "3.5000", "8.0000"]
    rows = list(csv.DictReader(io.StringIO(ledger.run(*command, "--format", "csv").stdout)))
    assert [row["difference"] for row in rows] == [str(line["difference"]) for line in result["lines"]]

    ledger.configure(f'[[prices.discounts]]\nmodel = "{OPUS}"\npercent = 10')
    ledger.json("reprice")
    ledger.write(batch_item("msgbatch_unread", "a", usage(2 * M, M), model=HAIKU))
    assert {cause for _, cause in differences(ledger.json(*command))} == {"aborted_requests", "bypassed_proxy"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_advisors_searches_and_free_refusals_are_filed_as_the_api_files_them(plain, saved, encoding):
    steps = [usage(M, M, long=M, type="message"), usage(M, type="advisor_message", model=OPUS)]
    plain.write(
        message(usage(M, M, iterations=steps, server_tool_use={"web_search_requests": 100}), SONNET),
        message(usage(M), reply={"stop_reason": "refusal", "refusal_category": "cyber"}),
    )
    reported = [used(M, M, long=M, searches=100, model=SONNET), used(M)]
    command = saved(reported, [cost("1600", SONNET), cost("500"), cost("100", None, "web_search")], encoding)
    assert "No differences." in plain.run(*command).stdout
    assert plain.json(*command)["totals"]["usd"]["recorded"] == "22.000000000"


def test_an_unpriced_model_agrees_in_tokens_and_differs_in_price(plain, saved):
    plain.write(message(usage(M, M), "claude-new"))
    result = plain.json(*saved([used(M, M, model="claude-new")], [cost("1200", "claude-new")]))
    assert result["totals"]["input_tokens"]["difference"] == 0
    assert differences(result) == {("claude-new", "price_difference"): "12.000000000"}


def test_an_abort_without_usage_explains_no_more_than_the_largest_prompt(plain, saved):
    plain.write(message(usage(1000)), message(None, status=None, outcome=Outcome.CLIENT_ABORTED))
    result = plain.json(*saved([used(9000)], [cost("4.5")]))
    assert differences(result, "input_tokens") == {(OPUS, "aborted_requests"): 1000, (OPUS, "bypassed_proxy"): 7000}
    assert result["totals"]["usd"]["estimated"]


def test_another_organization_can_be_left_out(plain, saved):
    plain.write(message(usage(M), organization="ours"), message(usage(M), organization="theirs"))
    command = saved([used(M)], [cost("500")])
    assert differences(plain.json(*command)) == {(OPUS, "ledger_only"): "-5.000000000"}
    assert differences(plain.json(*command, "--organization", "ours")) == {}
    assert "the ledger has ours, theirs" in plain.run(*command, "--organization", "our").stderr


@pytest.mark.parametrize(("ended_at", "cause"), [(MIDNIGHT, "overnight_batches"), (EVE, "bypassed_proxy")])
def test_last_months_batch_can_be_billed_in_this_one(ledger, saved, ended_at, cause):
    created = batch_seen("msgbatch_late", "app", 1, 1, created_here=True, created_at=EVE)
    created.batch = replace(created.batch, ended_at=ended_at)
    ledger.write(created, batch_item("msgbatch_late", "a", usage(M)))
    totals = ledger.json(*saved([used(M, tier="batch")], [cost("250")]), "--month", "2027-01")["totals"]
    assert (totals["input_tokens"][cause], totals["usd"][cause]) == (M, "2.500000000")


@pytest.mark.parametrize(
    ("period", "lacking"),
    [
        ([], ["2026-12-04"]),
        (["--month", "2026-12"], ["2026-12-01 to 2026-12-02", "2026-12-04", "2026-12-07 to 2026-12-31"]),
        (["--since", "2026-12-05", "--until", "2026-12-07"], []),
    ],
)
def test_days_that_the_usage_report_lacks_are_named(plain, tmp_path, period, lacking):
    (tmp_path / "usage").write_bytes(page(*(bucket(start=EVE.replace(day=day)) for day in (3, 5, 6))))
    notes = plain.json("reconcile", "--usage", tmp_path / "usage", *period)["notes"]
    assert notes == [f"nothing is compared where the usage report lacks a day: {days}" for days in lacking]


def test_reading_a_large_ledger_shows_progress(plain, saved, monkeypatch):
    monkeypatch.setattr("proxy.ledger.scan.ROWS_PER_STEP", 1)
    plain.write(message(usage(M)), message(usage(M)))
    assert "Reading the ledger: 1 of 2 requests (50%)" in plain.run(*saved([], [])).stderr


def test_bad_input_names_its_cause(plain, saved, tmp_path):
    command = saved([used(M)], [cost("500")])
    for arguments, cause in [
        (["reconcile"], "give either saved reports"),
        ([*command, "--fetch"], "give either saved reports"),
        (["reconcile", "--usage", tmp_path / "absent"], "absent: No such file"),
        (["reconcile", "--usage", tmp_path], "Is a directory"),
        (["reconcile", "--usage", tmp_path / "cost"], "this is a cost report"),
        ([*command, "--month", "2026-11"], "covers no whole UTC day"),
        ([*command, "--since", "2027-01-01T06:00"], "compared by UTC day"),
    ]:
        result = plain.run(*arguments)
        assert result.exit_code and cause in result.stderr, result.stderr


async def fetch(ledger, url, *more, **env):
    arguments = ("reconcile", "--fetch", "--upstream", url, "--month", "2026-12", "--format", "json", *more)
    result = await asyncio.to_thread(ledger.run, *arguments, env={"ANTHROPIC_ADMIN_KEY": ADMIN_KEY} | env)
    assert ADMIN_KEY not in result.output
    return result


@pytest.fixture
async def watched(upstream):
    """A server that should hear nothing, and the list of what it heard."""
    heard = []

    async def listen(request):
        heard.append(request.path)
        return web.Response()

    return await upstream(listen), heard


@pytest.mark.parametrize("from_file", [False, True])
async def test_fetching_follows_pages(plain, upstream, tmp_path, from_file):
    asked = []

    async def admin_api(request):
        query = request.query
        assert (query["starting_at"], query["ending_at"]) == ("2026-12-01T00:00:00Z", "2027-01-01T00:00:00Z")
        asked.append((request.path, query.getall("group_by[]"), query.get("page"), request.headers["x-api-key"]))
        result = cost("500") if "cost" in request.path else used(M)
        first = "page" not in query
        return web.Response(body=page(bucket(result, start=EVE - timedelta(days=first)), more=first))

    plain.write(message(usage(M), at=EVE))
    (file := tmp_path / "key").write_bytes(f"\ufeff{ADMIN_KEY}\r\n".encode())
    more, env = (("--admin-key-file", file), {"ANTHROPIC_ADMIN_KEY": "other"}) if from_file else ((), {})
    result = await fetch(plain, await upstream(admin_api), *more, **env)

    assert asked == [
        (f"/v1/organizations/{path}", groups, token, ADMIN_KEY)
        for path, groups in (
            ("usage_report/messages", ["model", "workspace_id", "service_tier"]),
            ("cost_report", ["description", "workspace_id"]),
        )
        for token in (None, "page_2")
    ]
    assert differences(json.loads(result.stdout)) == {(OPUS, "bypassed_proxy"): "5.000000000"}
    assert "Fetching page 2 of the cost report" in result.stderr


async def test_the_key_follows_no_redirect(plain, upstream, watched):
    async def redirect(_request):
        raise web.HTTPTemporaryRedirect(watched[0])

    result = await fetch(plain, await upstream(redirect))
    assert (result.exit_code, "redirect is never followed" in result.stderr, watched[1]) == (1, True, [])


@pytest.mark.parametrize("variable", ["http_proxy", "THINKLEDGER_OUTBOUND_PROXY"])
async def test_the_key_never_crosses_an_outbound_proxy_in_the_clear(plain, watched, variable):
    result = await fetch(plain, watched[0], **{variable: watched[0]})
    assert ("only over https" in result.stderr, watched[1]) == (True, [])


async def test_a_missing_or_damaged_key_is_refused_and_never_shown(plain, watched):
    for more, key, cause in [
        ((), "", "needs an admin key"),
        ((), f"{ADMIN_KEY}\nx-other: 1", "expected one key"),
        (("--admin-key-file", ADMIN_KEY), "", "cannot read that file"),
    ]:
        assert cause in (await fetch(plain, watched[0], *more, ANTHROPIC_ADMIN_KEY=key)).stderr
    assert watched[1] == []


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, ADMIN_KEY.encode(), "did not accept the admin key"),
        (200, b"<html>", "not JSON as the Admin API sends it"),
        (200, page(more=True), "more pages of the usage report than the period has days"),
        (None, b"", "upstream sent no response"),
    ],
)
async def test_a_failed_fetch_names_its_cause(plain, upstream, status, body, cause):
    async def answer(request):
        if not status:
            request.transport.abort()
        return web.Response(status=status or 200, body=body)

    result = await fetch(plain, await upstream(answer))
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr
