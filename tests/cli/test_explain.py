import csv
import json

import pytest

from proxy.simulator import ApiError, Reply

from ..billing.builders import usage
from ..billing.records import Ledger, batch_item
from ..binding.test_findings import ADAPTIVE, edited, strip_thinking
from ..conversation import Conversation
from ..relay.test_batches import PARAMS, create, download, items


async def told(proxy, row):
    """The story, unwrapped, after checking that every other format holds the same request."""
    document = await proxy.json("explain", row["id"])
    assert document["request"] == row
    assert json.loads((await proxy.run("explain", row["id"], "--format", "jsonl")).stdout) == document
    lines = csv.DictReader((await proxy.run("explain", row["id"], "--format", "csv")).stdout.splitlines())
    assert {line["id"] for line in lines} == {row["id"]}
    return " ".join((await proxy.run("explain", row["id"])).stdout.split())


async def test_either_id_says_what_was_lost_why_since_when_and_what_to_do(start_proxy, simulator, database):
    proxy = await start_proxy(simulator, database=database)
    chat = await edited(proxy)
    await chat.reply()
    await chat.ask().send()
    *makers, first, row = await proxy.rows()

    story = await told(proxy, row)
    assert "history_changed: system_rerendered at system.0 (2 blocks dropped)" in story
    assert f"First seen in {first['id']} ({first['request_id']})" in story
    assert f"messages.3.content.0 made by claude-opus-5-5 in {makers[1]['id']}" in story
    assert "The API confirmed it" in story
    assert "What to do Keep `system` fixed" in story
    assert await proxy.json("explain", f" {row['request_id']}\r\n") == await proxy.json("explain", row["id"])
    lines = csv.DictReader((await proxy.run("explain", row["id"], "--format", "csv")).stdout.splitlines())
    assert [(line["path"], line["made_by"], line["first_carried_by"]) for line in lines] == [
        ("messages.1.content.0", makers[0]["id"], first["id"]),
        ("messages.3.content.0", makers[1]["id"], first["id"]),
    ]


async def test_a_request_is_called_sound_only_on_the_apis_word(proxy, simulator):
    chat = Conversation(proxy).ask()
    assert "carried no thinking blocks" in await told(proxy, await chat.row())
    await chat.reply()
    assert "No thinking was lost" in await told(proxy, await chat.ask().row())
    simulator.script(Reply(error=ApiError("Overloaded", 529)))
    assert "No loss is predicted, and no report came back" in await told(proxy, await chat.row())


async def test_rows_that_hold_no_verdict_say_why(proxy):
    await proxy.post(b"{not json")
    assert "not judged. Its body is not a Messages request" in await told(proxy, await proxy.last_row())
    await proxy.post({}, "/v1/files")
    assert "not a Messages request, so it has no thinking" in await told(proxy, await proxy.last_row())
    row = await Conversation(proxy).ask().row(thread={"type": "continue", "previous_message_id": "msg_unknown"})
    assert "did not see the start of its thread" in await told(proxy, row)


def test_a_batch_item_is_not_said_to_have_carried_no_thinking(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    [item] = ledger.write(batch_item("batch", "first", usage(10, 10)))
    ledger.database.close()
    assert "the thinking that it carried is not judged" in ledger.json("explain", item.row["id"])["summary"]


async def test_a_batch_item_whose_request_is_known_is_explained(proxy):
    chat = await Conversation(proxy).turns(1)
    params = PARAMS | {"model": "claude-opus-5", "messages": chat.ask().messages}
    await download(proxy, await create(proxy, params))
    [row] = (await items(proxy)).values()
    result = await proxy.json("explain", row["id"])
    assert result["summary"] == result["findings"][0]["what"]


async def test_a_plain_retry_tells_its_fault_once(proxy):
    chat = await edited(proxy, thinking=ADAPTIVE)
    first = await chat.row()
    story = await told(proxy, await chat.row())
    assert f"This is a retry of {first['id']}" in story
    assert story.count("What to do") == 1


async def test_a_token_count_says_that_nothing_was_lost(proxy):
    row = await (await edited(proxy)).row("/v1/messages/count_tokens", max_tokens=None)
    assert "This was a token count, so nothing was lost" in await told(proxy, row)


async def test_undecided_blocks_come_with_the_reason(start_proxy, simulator, tmp_path):
    chat = await Conversation(await start_proxy(simulator, data_dir=tmp_path / "earlier")).turns(12)
    chat.proxy = proxy = await start_proxy(simulator)
    story = await told(proxy, await chat.row())
    assert "12 blocks undecided Why The proxy did not see the response that made them." in story
    assert "and 2 more" in story


async def test_a_block_that_the_api_dropped_is_not_also_called_undecided(proxy):
    row = await (await Conversation(proxy).turns(1)).row(model="claude-opus-5-6")
    assert row["undecided"] == ["messages.1.content.0"]
    story, table = await told(proxy, row), (await proxy.run("requests")).stdout
    assert "(1 block dropped)" in story
    assert "1 lost: model_switched" in table
    assert "undecided" not in story + table


async def test_a_conversation_s_id_leads_to_its_requests(proxy):
    conversation = (await Conversation(proxy).ask().row())["conversation"]
    assert f"requests --conversation {conversation}`" in (await proxy.run("explain", conversation)).stderr


@pytest.mark.parametrize(
    ("rule", "fields", "words"),
    [
        ({"binding": "recover"}, {}, "sent the request with drop_block"),
        ({"downgrade": "reject"}, {"model": "claude-opus-5"}, "The proxy answered this request itself"),
    ],
)
async def test_what_the_proxy_did_is_part_of_the_story(start_proxy, simulator, rule, fields, words):
    proxy = await start_proxy(simulator, policy=[rule])
    story = await told(proxy, await (await edited(proxy, thinking=ADAPTIVE)).row(**fields))
    assert words in story
    assert "(2 blocks " in story


async def test_findings_about_no_replayed_block_are_told_too(proxy, simulator):
    chat = strip_thinking(await Conversation(proxy).turns(1))
    simulator.script(Reply(["thinking"], stop_reason="max_tokens"))
    story = await told(proxy, await chat.row())
    assert f"Absent block made by {(await proxy.rows())[0]['id']}" in story
    assert "no_answer: max_tokens" in story


async def test_another_conversation_is_not_taken_for_a_retry(proxy):
    rejected = await (await edited(proxy, thinking=ADAPTIVE)).row()
    other = await Conversation(proxy).ask().row()
    assert (await proxy.json("explain", rejected["id"]))["retried_as"] is None
    assert (await proxy.json("explain", other["id"]))["retry_of"] is None


async def test_an_unknown_id_is_one_line(proxy):
    result = await proxy.run("explain", "req_\x1b[2J")
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: the ledger has no request with the id req_\ufffd[2J;")
