import asyncio
import socket
import threading
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from proxy.dashboard import reader
from proxy.dashboard.charts import bar_chart
from proxy.dashboard.query import PageError, Query
from proxy.dashboard.rendering import compact, usd
from proxy.ledger import findings
from proxy.simulator import Model, Reply, Simulator

from ..conversation import Conversation
from ..harness import PATIENCE_SECONDS, SECRET, eventually, served
from .visits import LISTS, data, get, late_tool


async def test_the_pages_give_the_figures_of_the_commands(start_proxy, simulator, database, tmp_path):
    (config := tmp_path / "thinkledger.toml").write_text('[teams]\ncore = ["app"]')
    proxy = await start_proxy(simulator, database=database, config=config)
    await Conversation(proxy, "other", model="claude-sonnet-5-5").turns(2)
    pages = await late_tool(proxy)
    for page in pages:
        response = await get(proxy, page)
        assert (response.status, response.content_type) == (200, "text/html"), page
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert ">None<" not in response.page, page

    [finding], rows = await proxy.json("findings"), await proxy.rows()
    overview, cost = await data(proxy, ""), await data(proxy, "cost")
    assert overview["total"] == cost["total"] == (await proxy.json("report"))["total"]
    assert sum(line["requests"] for line in overview["series"]) == len(rows) == 5
    for name in ("team", "service", "model"):
        assert cost["by"][name] == (await proxy.json("report", "--by", name))["lines"]
    assert [(line["cause"], line["lost_blocks"]) for line in cost["lost_thinking_estimate"]] == [
        ("tool_set_changed", 2)
    ]
    assert (await data(proxy, pages[5]))["finding"].items() >= finding.items()
    assert [line["latest_id"] for line in overview["findings"]] == [finding["latest_id"]]
    assert (await data(proxy, "requests"))["requests"] == rows[::-1]
    assert await data(proxy, "find", id=f" {rows[-1]['request_id']}\n") == await proxy.json("explain", rows[-1]["id"])
    assert await data(proxy, "health") == await proxy.status()


async def test_a_filter_reaches_each_page(proxy):
    await Conversation(proxy, "other").turns(1)
    await late_tool(proxy)
    assert (await data(proxy, "", service="other"))["total"]["requests"] == 1
    assert (await data(proxy, "cost", service="app"))["total"]["requests"] == 3
    assert (await data(proxy, "cost", period="2020-02"))["total"]["requests"] == 0
    assert len((await data(proxy, "findings", fate="Dropped", service=" app ", cause=""))["findings"]) == 1
    assert (await data(proxy, "findings", fate="rejected"))["findings"] == []
    assert len((await data(proxy, "requests", lost="yes", since="1h", status="200"))["requests"]) == 1


async def test_a_finding_with_no_fate_has_a_page(proxy):
    talk = await Conversation(proxy).turns(1)
    talk.messages[1]["content"].pop(0)
    await talk.send()
    result = await data(proxy, "finding", service="app", kind="thinking_not_returned", cause="never_returned")
    assert (result["finding"]["blocks"], len(result["conversations"])) == (1, 1)
    # The overview counts the block as lost, so its bar must lead to the request.
    assert (await data(proxy, ""))["total"]["lost_blocks"] == 1
    [request] = (await data(proxy, "requests", lost="yes"))["requests"]
    assert request["id"] == result["finding"]["latest_id"]


async def test_a_wide_finding_gets_an_upper_bound_and_only_if_it_stands(start_proxy, simulator, database, monkeypatch):
    proxy = await start_proxy(simulator, database=database)
    for service, relents in (("strips", False), ("strips", True), ("trims", True), ("trims", True), ("once", False)):
        talk = await Conversation(proxy, service).turns(1)
        talk.messages[1]["content"].pop(0)
        await talk.reply()
        if relents:
            await talk.ask().reply()

    async def listed():
        lines = (await data(proxy, "findings"))["findings"]
        return {line["service"]: (line["conversations"], line["upper_bound"]) for line in lines}

    assert await listed() == {"strips": (1, False), "once": (1, False)}
    monkeypatch.setattr(findings, "WIDE", 1)
    assert await listed() == {"strips": (2, True), "once": (1, False)}
    page = await get(proxy, "finding", service="strips", kind="thinking_not_returned", cause="never_returned")
    assert "Conversations, at most" in page.page and "too many to count here" in page.page


async def test_an_empty_page_says_what_to_do(proxy):
    for page in LISTS[:-1]:
        assert "export ANTHROPIC_BASE_URL=http://127.0.0.1:8787/s/" in (await get(proxy, page)).page
    await (await Conversation(proxy).turns(1)).row()
    for page in LISTS[:-1]:
        text = (await get(proxy, page, service="nobody")).page
        assert "Choose a longer" in text or "Clear the filters" in text


async def test_what_is_unknown_is_not_shown_as_zero(start_proxy):
    simulator = Simulator(models={"claude-new": Model("claude-new")})
    simulator.script(Reply(usage={"output_tokens_details": None}))
    proxy = await start_proxy(simulator)
    await Conversation(proxy, model="claude-new").turns(1)
    await proxy.written()
    overview, cost = (await get(proxy, "")).page, (await get(proxy, "cost")).page
    assert "No price is known for 1 request" in overview
    assert "<dt>Thinking tokens</dt><dd><b>\N{EN DASH}</b>" in overview
    assert all("<dt>Cost</dt><dd><b>\N{EN DASH}</b>" in page for page in (overview, cost))


async def test_bad_input_is_named(start_proxy, simulator, database):
    proxy = await start_proxy(simulator, database=database)
    await late_tool(proxy)
    for address, status, words in (
        ("?period=fortnight", 400, "period: 'fortnight' is not 24h"),
        ("cost?period=9999-12", 400, "period: "),
        ("findings?fate=lost", 400, "fate: 'lost' is not one of rejected"),
        ("requests?status=99999999999999999999", 400, "status: "),
        ("requests?since=yesterday", 400, "since: 'yesterday' is neither"),
        ("requests?before=12", 400, "before: "),
        ("request?id=%20", 400, "Look up"),
        ("request?id=req_%00", 404, "no request with the id req_"),
        ("conversation?id=conv_1&at=%00", 404, "no conversation"),
        ("finding?service=app", 404, "not seen"),
    ):
        html, json = await get(proxy, address), await get(proxy, address, format="json")
        assert (html.status, json.status) == (status, status), address
        assert words in (await json.json())["detail"]
    for address in ("?period=0001-01", "cost?period=9999-11", "requests?service=app&until=9999-12-31&since=0001-01-02"):
        assert (await get(proxy, address)).status == 200, address


async def test_a_database_that_is_down_gives_pages_that_say_so(start_proxy, simulator):
    pytest.importorskip("psycopg")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = await start_proxy(simulator, database=f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db")
        await Conversation(proxy).turns(1)
        for page in LISTS[:-1]:
            response = await get(proxy, page)
            assert response.status == 503
            assert "The ledger cannot be read" in response.page and "hunter2" not in response.page
        health = await get(proxy, "health")
        assert health.status == 200 and "hunter2" not in health.page
        assert "The ledger is not being written" in health.page and "1 record waiting" in health.page


async def test_a_stuck_database_holds_few_threads_and_few_pages(proxy, monkeypatch):
    monkeypatch.setattr(reader, "MOST_WAITING", 5)
    source, release, begun = reader.Reader(proxy.parts.database), threading.Event(), []

    def stuck(_connection):
        begun.append(threading.current_thread())
        return release.wait()

    reads = [asyncio.create_task(source.read(stuck)) for _ in range(5)]
    try:
        await eventually(lambda: len(begun) >= reader.THREADS)
        with pytest.raises(PageError, match="busy"):
            await source.read(stuck)
        monkeypatch.setattr(reader, "MOST_WAITING", 6)
        monkeypatch.setattr(reader, "PATIENCE_SECONDS", 0.01)
        with pytest.raises(PageError, match="gave no answer"):
            await source.read(stuck)
        reads.pop(0).cancel()  # its page has gone, and its thread has not
        assert (await Conversation(proxy).ask().send()).status == 200
        assert len(begun) == reader.THREADS
    finally:
        release.set()
    assert await asyncio.gather(*reads) == [True] * 4


async def test_a_page_that_is_stuck_on_the_database_does_not_hold_up_the_exit(postgres_url, tmp_path):
    stuck = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    env = {"THINKLEDGER_SECRET": SECRET}
    async with served("http://127.0.0.1:1", tmp_path / "data", database=postgres_url, env=env) as proxy:

        async def has_a_ledger():
            return (await get(proxy, "findings")).status == 200

        await eventually(has_a_ledger)
        with psycopg.connect(postgres_url) as holder, psycopg.connect(postgres_url, autocommit=True) as watcher:
            holder.execute("LOCK TABLE incidents")
            page = asyncio.create_task(get(proxy, "findings"))
            await eventually(lambda: watcher.execute(stuck).fetchone())
            page.cancel()
            proxy.process.terminate()
            assert await asyncio.wait_for(proxy.process.wait(), PATIENCE_SECONDS) == 0


@pytest.mark.parametrize(
    ("name", "since", "bars"),
    [
        ("24h", datetime(2028, 2, 29, 19, tzinfo=UTC), 24),
        ("7D", datetime(2028, 2, 24, tzinfo=UTC), 7),
        ("2028-02", datetime(2028, 2, 1, tzinfo=UTC), 29),
        ("2027-12-31", datetime(2027, 12, 31, tzinfo=UTC), 24),
    ],
)
def test_a_period_is_whole_hours_or_days(name, since, bars):
    starts = Query({"period": name}, datetime(2028, 3, 1, 18, tzinfo=UTC) + timedelta(minutes=5)).period().starts()
    assert (starts[0], len(starts)) == (since, bars)


@pytest.mark.parametrize(
    ("values", "top", "heights"),
    [([0, None], 0, [0, 0]), ([3, 1], 4, [75, 25]), (["0.5", "0.25"], 0.5, [100, 50]), ([8000, 1], 8000, [100, 1])],
)
def test_bars_are_to_scale_and_a_small_one_stays_visible(values, top, heights):
    chart = bar_chart([{"value": value} for value in values], ["value"])
    assert (chart.top, [bar.heights[0] for bar in chart.bars]) == (top, heights)


def test_short_numbers():
    assert [compact(each) for each in (0, 999, 1234, 999_999, 2.5e9)] == ["0", "999", "1.23k", "1M", "2.5B"]
    assert [usd(each) for each in ("0", "0.01234", "1234.567")] == ["$0.00", "$0.0123", "$1,234.57"]
