import asyncio
import csv
import io
import json
import signal
from datetime import timedelta

import pytest
from click.testing import CliRunner

from proxy.cli import main

from ..billing import records
from ..billing.builders import NOON, usage
from ..conversation import Conversation
from ..harness import COMMAND, PATIENCE_SECONDS

ledger = records.ledger


@pytest.fixture
async def busy(start_proxy, simulator, database):
    """Two sound turns and an edit by `shop`, a 404 by `search`, and one call that is not a message."""
    proxy = await start_proxy(simulator, database=database)
    chat = await Conversation(proxy, "shop").turns(2)
    await chat.send(system="Edited.")
    await Conversation(proxy, "search", model="claude-none").ask().send()
    async with proxy.client.get(f"{proxy.url}/v1/models", headers={"x-api-key": "dummy"}):
        return proxy


async def test_filters_select_rows(busy):
    rows = await busy.rows(5)
    for flags, expected in (
        (["--service", "shop"], rows[:3]),
        (["--model", "claude-none"], rows[3:4]),
        (["--kind", "OTHER"], rows[4:]),
        (["--outcome", "upstream_error"], rows[3:4]),
        (["--status", "404"], rows[3:4]),
        (["--lost"], rows[2:3]),
        (["--conversation", rows[0]["conversation"]], rows[:3]),
        (["--since", rows[1]["started_at"], "--until", rows[3]["started_at"]], rows[1:3]),
        (["--since", "2 hours ago", "--limit", "2"], rows[3:]),
        (["--until", "2020-01-01"], []),
        (["--service", "' OR 1=1 --\0"], []),
    ):
        assert await busy.json("requests", *flags) == expected, flags


def test_a_limit_takes_the_newest_across_days(ledger):
    times = [NOON + timedelta(days=day, seconds=second) for day in (2, 0, 1) for second in (1, 0, 0)]
    ledger.write(*(records.message(usage(1), at=at) for at in times))
    rows = ledger.json("requests")
    assert len(rows) == 9
    for limit in range(11):
        assert ledger.json("requests", "--limit", limit) == rows[max(0, 9 - limit) :], limit


def test_the_table_rounds_an_amount_as_a_report_does(ledger):
    ledger.write(records.message(usage(19)))  # $0.000095
    assert [" 0.0001" in ledger.run(command).stdout for command in ("requests", "report")] == [True, True]


async def test_a_rejection_for_a_damaged_block_is_among_the_lost(proxy):
    chat = await Conversation(proxy).turns(1)
    chat.messages[1]["content"][0]["signature"] += "x"
    row = await chat.row()
    assert (row["status"], await proxy.json("requests", "--lost")) == (400, [row])


async def test_every_format_holds_the_same_rows(busy):
    rows = await busy.rows(5)
    lines = (await busy.run("requests", "--format", "jsonl")).stdout.splitlines()
    assert [json.loads(line) for line in lines] == rows
    sheet = list(csv.DictReader(io.StringIO((await busy.run("requests", "--format", "csv")).stdout)))
    assert [list(line) for line in sheet] == [list(row) for row in rows]
    assert [line["cost_usd"] for line in sheet] == [row["cost_usd"] for row in rows]
    assert json.loads(sheet[2]["predicted"]) == rows[2]["predicted"] != []
    heading, *table = (await busy.run("requests")).stdout.splitlines()
    assert [line[heading.index("ID") :].split()[0] for line in table] == [row["id"] for row in rows]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
async def test_a_name_stays_text_in_a_spreadsheet(proxy, name):
    await Conversation(proxy, model=name).ask().send()
    [line] = csv.DictReader(io.StringIO((await proxy.run("requests", "--format", "csv")).stdout))
    assert line["model"] == f"'{name}"


async def test_a_name_cannot_steer_the_terminal(proxy):
    await Conversation(proxy, "a%1B[2J%0Ab").ask().send()
    assert "a\ufffd[2J\ufffdb" in (await proxy.run("requests")).stdout


async def test_follow_prints_each_new_row_once(start_proxy, simulator, database):
    proxy = await start_proxy(simulator, database=database)
    chat = Conversation(proxy).ask()
    sent = [(await chat.send()).headers["request-id"]]
    command = [COMMAND, "requests", "--follow", "--format", "jsonl", *proxy.flags]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        for _ in range(3):
            line = await asyncio.wait_for(process.stdout.readline(), PATIENCE_SECONDS)
            assert json.loads(line)["request_id"] == sent[-1]
            sent.append((await chat.send()).headers["request-id"])
    finally:
        process.send_signal(signal.SIGINT)
    assert await process.wait() == 0


def test_a_ledger_that_is_not_there_yet_is_empty_and_is_named(tmp_path):
    result = CliRunner().invoke(main, ["requests", "--data-dir", str(tmp_path / "typo"), "--format", "json"])
    assert (result.exit_code, result.stdout) == (0, "[]\n")
    assert f"no ledger at {tmp_path}/typo" in result.stderr
    assert not (tmp_path / "typo").exists()


def test_records_still_in_the_journal_are_mentioned(tmp_path):
    (tmp_path / "journal").mkdir()
    (tmp_path / "journal" / f"{1:020d}.jsonl").write_text("{}\n{}\n{")
    assert "2 records still waiting" in CliRunner().invoke(main, ["requests", "--data-dir", str(tmp_path)]).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "01/02/2027"], "neither an age"),
        (["--follow", "--format", "json"], "use jsonl"),
        (["--database", "postgresql://me:hunter2@127.0.0.1:9/none"], "cannot read the ledger"),
    ],
)
def test_a_mistake_gets_one_line(flags, message):
    result = CliRunner().invoke(main, ["requests", *flags])
    [line] = result.stderr.splitlines()
    assert (result.exit_code != 0, message in line, "hunter2" in line) == (True, True, False)
