"""/metrics, and the Prometheus rules and Grafana dashboard that read it."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from aiohttp.test_utils import unused_port
from prometheus_client.parser import text_string_to_metric_families

from proxy import metrics

from .conversation import Conversation
from .harness import eventually
from .simulator.chat import PREFIX, WEATHER, mode

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy" / "prometheus"
RARE_EVENTS = [f"{name}, per 15 minutes" for name in ("Newly affected conversations", "Lost blocks", "Policy actions")]
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="prometheus and promtool are not on PATH"
)


async def scrape(proxy):
    async with proxy.client.get(f"{proxy.admin_url}/metrics") as response:
        assert response.status == 200
        return await response.text()


async def samples(proxy, name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(await scrape(proxy))
        for sample in family.samples
        if sample.name == f"thinkledger_{name}" and labels.items() <= sample.labels.items()
    ]


async def total(proxy, name, **labels):
    return sum(sample.value for sample in await samples(proxy, name, **labels))


async def break_a_conversation(proxy, behavior, service="app"):
    talk = await Conversation(proxy, service, system="A.", thinking=mode(behavior)).turns(2)
    for _ in range(3):
        await talk.send(system="B.", tools=[WEATHER])
    await eventually(lambda: total(proxy, "affected_conversations_total"))


def panels():
    dashboard = json.loads((ROOT / "deploy" / "grafana" / "thinkledger.json").read_text())
    return {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}


def promtool(*arguments, text=None):
    result = subprocess.run(["promtool", *arguments], input=text, cwd=DEPLOY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def test_metrics_agree_with_the_ledger(proxy):
    await break_a_conversation(proxy, "drop_block")
    rows = await proxy.rows()
    await eventually(lambda: _written(proxy, len(rows)))
    assert await total(proxy, "requests_total", service="app", model="claude-opus-5-5", status="200") == 5
    assert await total(proxy, "request_duration_seconds_bucket", le="+Inf") == 5
    assert await total(proxy, "request_duration_seconds_sum") == sum(row["duration_ms"] for row in rows) / 1000
    for kind in ("input", "output"):
        assert await total(proxy, "tokens_total", kind=kind) == sum(row[f"{kind}_tokens"] for row in rows) > 0
    assert await total(proxy, "thinking_tokens_total") == sum(row["thinking_tokens"] for row in rows) > 0
    assert await total(proxy, "cost_usd_total") == pytest.approx(sum(float(row["cost_usd"]) for row in rows))
    assert await total(proxy, "lost_blocks_total", reason=PREFIX, fate="dropped") == 6
    assert await total(proxy, "predictions_total", result="hit") == 6
    assert await total(proxy, "affected_conversations_total", fate="dropped") == 1


async def _written(proxy, count):
    return await total(proxy, "rows_written_total") == count


async def test_policy_is_counted(start_proxy, simulator):
    proxy = await start_proxy(simulator, binding="recover")
    talk = await Conversation(proxy, system="A.", thinking={"type": "adaptive"}).turns(1)
    await talk.reply(system="B.")
    assert await total(proxy, "policy_actions_total", action="recovered") == 1
    assert await total(proxy, "policy_additions_total", behavior="drop_block") == 1


async def test_callers_cannot_grow_the_labels_or_crowd_out_a_configured_service(start_proxy, simulator, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_SERVICES", 2)
    proxy = await start_proxy(simulator, teams={"payments": ["checkout"]})
    for name in (*"abcde", "checkout"):
        await Conversation(proxy, name, model=f"made-up-{name}").ask().send()
    found = await samples(proxy, "requests_total")
    assert {each.labels["service"]: each.value for each in found} == {"a": 1, "b": 1, metrics.OTHER: 3, "checkout": 1}
    assert {each.labels["model"] for each in found} == {metrics.OTHER}


async def test_every_metric_that_is_named_exists_and_every_one_is_documented(proxy):
    exported = set(re.findall(r"^# TYPE (thinkledger_\w+)", await scrape(proxy), re.M))
    files = [*(ROOT / "docs").rglob("*.md"), *(each for each in (ROOT / "deploy").rglob("*") if each.is_file())]
    named = {file: set(re.findall(r"(?<![\w:/.-])thinkledger_[a-z_]+", file.read_text())) for file in files}
    assert named[ROOT / "docs" / "metrics.md"] >= exported
    assert named[DEPLOY / "rules.yml"]
    for file, names in named.items():
        assert {re.sub("_(bucket|sum|count)$", "", name) for name in names} <= exported, file


@pytest.mark.parametrize("title", RARE_EVENTS)
def test_the_dashboard_counts_a_new_series_as_the_rules_do(title):
    """It has its own copy, since that group of rules need not be loaded."""
    unfiltered = re.sub(r"^sum by \(.*?\)|\{.*?\}", "", panels()[title])
    unfiltered = re.sub(r"thinkledger_\w+", "thinkledger_affected_conversations_total", unfiltered)
    assert unfiltered in " ".join((DEPLOY / "rules.yml").read_text().split())


@needs_prometheus
async def test_promtool_passes_the_metrics(proxy):
    await break_a_conversation(proxy, "drop_block", service="odd%22name%5C")
    promtool("check", "metrics", text=await scrape(proxy))


@needs_prometheus
def test_promtool_passes_the_config_the_rules_and_their_tests():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "rules.test.yml")


@needs_prometheus
async def test_prometheus_scrapes_the_proxy_fires_a_rule_and_runs_the_dashboard(proxy, tmp_path):
    config = (DEPLOY / "prometheus.yml").read_text().replace("15s", "1s").replace("rules.yml", f"{DEPLOY}/rules.yml")
    (tmp_path / "prometheus.yml").write_text(config.replace("127.0.0.1:8788", proxy.admin_url.removeprefix("http://")))
    address, log = f"127.0.0.1:{unused_port()}", tmp_path / "prometheus.log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
    with log.open("w") as file:
        process = await asyncio.create_subprocess_exec("prometheus", *flags, cwd=tmp_path, stderr=file)

    async def query(text):
        async with proxy.client.get(f"http://{address}/api/v1/query", params={"query": text}) as response:
            assert response.status == 200, await response.text()
            return (await response.json())["data"]["result"]

    try:
        await break_a_conversation(proxy, "error", "checkout")
        await eventually(lambda: "Server is ready" in log.read_text())
        (alert,) = await eventually(lambda: query('ALERTS{alertstate="firing"}'))
        assert (alert["metric"]["alertname"], alert["metric"]["service"]) == ("ThinkledgerRequestsRejected", "checkout")
        await eventually(lambda: query("thinkledger_lost_blocks_total == 6"))
        shown = {
            title: await query(re.sub(r"\$__\w+", "5m", expression).replace("$service", ".*"))
            for title, expression in panels().items()
        }
        assert [[each["value"][1] for each in shown[title]] for title in RARE_EVENTS] == [["1"], ["6"], []]
    finally:
        process.kill()
        await process.wait()
