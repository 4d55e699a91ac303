"""Replicas record what one process would, in whatever order their journals reach the ledger."""

import asyncio
import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from proxy.ledger import provisional, schema
from proxy.ledger.alert_queries import newly_affected
from proxy.ledger.revisions import last_seq

from ..conversation import Conversation
from ..harness import SECRET, served
from ..simulator.chat import PREFIX
from .fleet import RecordedChat, Replica, new_ledger, table, traffic


@pytest.fixture
def ledger(database, tmp_path, monkeypatch):
    """SQLite stands in for PostgreSQL too, so that these tests need no server."""
    monkeypatch.setattr(provisional, "SHARED_DIALECTS", ("sqlite", "postgresql"))
    yield (ledger := new_ledger(database, tmp_path / "shared.sqlite3"))
    ledger.close()


def run_out_of_patience(replica):
    with replica.database.writing() as connection:
        for each in (schema.provisional, schema.awaited):
            connection.execute(each.update().values(due=datetime.now(UTC) - timedelta(hours=1)))
    replica.write()
    while table(replica.database, "provisional"):
        replica.write()


class Alerts:
    """Reads new incidents as alerting does: by a cursor, so that each is met once."""

    def __init__(self, database):
        self._database, self._cursor, self.met = database, 0, []

    def read(self):
        with self._database.reading() as connection:
            after, self._cursor = self._cursor, last_seq(connection)
            self.met += [each[1:4] for each in newly_affected(connection, after, self._cursor)]
        return self.met


def recorded(database):
    return {
        "exchanges": {row["id"]: row for row in table(database, "exchanges", "seq")},
        "incidents": table(database, "incidents", "first_seq"),
        "incident_blocks": table(database, "incident_blocks", "first_exchange"),
        "origins": table(database, "origins"),
        "totals": [row for row in table(database, "totals") if row["requests"]],
    }


@pytest.mark.parametrize(("seed", "one_is_late"), [(0, False), (1, True), (2, False), (3, True)])
def test_shuffled_replicas_record_what_one_process_does(ledger, tmp_path, monkeypatch, seed, one_is_late):
    requests, chance = traffic(seed, conversations=16), random.Random(seed)
    with monkeypatch.context() as patch:
        patch.setattr(provisional, "SHARED_DIALECTS", ())
        alone = Replica(new_ledger(None, tmp_path / "alone.sqlite3"))
        for request in requests:
            alone.record(*request)
        alone.write()

    replicas, alerts = [Replica(ledger) for _ in range(3)], Alerts(ledger)
    for request in requests:
        chance.choice(replicas).record(*request)
    while behind := [each for each in replicas[one_is_late:] if each.journal] or [r for r in replicas if r.journal]:
        chance.choice(behind).write(chance.randint(1, 6))
        alerts.read()
    assert len(table(ledger, "revisions")) > 10
    run_out_of_patience(replicas[0])

    ours, theirs = recorded(ledger), recorded(alone.database)
    for name, row in theirs["exchanges"].items():
        assert ours["exchanges"][name] == row
    for name, rows in theirs.items():
        assert ours[name] == rows, name
    # Read in one go, alerting passes over an incident that a later row has cleared.
    ever = {(row["kind"], row["cause"], row["fate"]) for row in theirs["incidents"]}
    assert set(Alerts(alone.database).read()) <= set(alerts.read()) <= ever | {("unpredicted_drop", PREFIX, "rejected")}
    assert any(row["loss_blocks"] for row in theirs["exchanges"].values())
    alone.database.close()


def test_a_drop_is_not_called_unpredicted_while_its_origin_may_be_on_its_way(ledger):
    late, prompt, alerts = Replica(ledger), Replica(ledger), Alerts(ledger)
    chat = RecordedChat(late, system="One").turns(1)
    chat.replica = prompt
    chat.send(system="Two")
    [row] = prompt.write()
    assert (row["verdict"].undecided_paths(), row["lost_blocks"], alerts.read()) == (["messages.1.content.0"], 1, [])
    late.write()
    assert alerts.read() == [("history_changed", "system_rerendered", "dropped")]
    assert table(ledger, "provisional") == table(ledger, "awaited") == []


def test_a_rejection_is_filed_at_once_and_under_its_cause_when_the_origin_comes(ledger):
    late, prompt, alerts = Replica(ledger), Replica(ledger), Alerts(ledger)
    chat = RecordedChat(late, system="One").turns(1)
    chat.replica = prompt
    chat.send(system="Two", thinking={"type": "adaptive"})
    prompt.write()
    assert alerts.read() == [("unpredicted_drop", PREFIX, "rejected")]
    late.write()
    assert alerts.read()[1:] == [("history_changed", "system_rerendered", "rejected")]
    assert [row["cause"] for row in table(ledger, "incidents")] == ["system_rerendered"]


def test_a_block_that_never_comes_is_waited_for_once_and_certain_findings_not_at_all(ledger):
    replica, alerts = Replica(ledger), Alerts(ledger)
    chat = RecordedChat(Replica(ledger), system="One").turns(1)
    chat.replica = replica
    chat.reply().ask().send(system="Two")
    replica.write()
    assert alerts.read() == [("history_changed", "system_rerendered", "dropped")]
    run_out_of_patience(replica)
    assert alerts.read()[1:] == [("unpredicted_drop", PREFIX, "dropped")]
    assert [row["loss_blocks"] for row in table(ledger, "exchanges")] == [None, 2]
    chat.send()
    replica.write()
    assert table(ledger, "provisional") == []


def test_a_finding_that_moves_to_its_true_conversation_is_alerted_on_once(ledger):
    late, prompt, alerts = Replica(ledger), Replica(ledger), Alerts(ledger)
    chat = RecordedChat(late, system="One").turns(1)
    chat.replica = prompt
    chat.reply().ask().send(system="Two")
    prompt.write()
    [before], met = table(ledger, "incidents"), list(alerts.read())
    [first] = late.write()
    [after] = table(ledger, "incidents")
    assert before["conversation"] != after["conversation"] == first["conversation"]
    assert alerts.read() == met == [("history_changed", "system_rerendered", "dropped")]


def test_of_two_tries_at_one_turn_the_earlier_pays_even_if_it_is_written_later(ledger):
    first, second = Replica(ledger), Replica(ledger)
    chat = RecordedChat(first, system="One").turns(2)
    first.write()
    chat.send(system="Two")
    chat.replica = second
    chat.send(system="Two")
    second.write(), first.write()
    assert [row["loss_blocks"] for row in table(ledger, "exchanges", "seq")] == [None, None, 2, None]
    assert sum(row["loss_blocks"] for row in table(ledger, "totals") if row["span"] == "day") == 2


def test_sound_traffic_on_one_server_asks_nothing_about_waiting(ledger):
    replica, statements = Replica(ledger), []
    replica.write()
    event.listen(ledger._writer, "before_cursor_execute", lambda *call: statements.append(call[2]))
    chat = RecordedChat(replica)
    for _ in range(3):
        chat.ask().reply()
        replica.write()
    assert statements
    assert not [each for each in statements if any(name in each for name in ("provisional", "awaited", "revisions"))]


async def test_two_servers_take_turns_without_a_pause(simulator, upstream, tmp_path, postgres_url, stack):
    url, env = await upstream(simulator), {"THINKLEDGER_SECRET": SECRET}
    servers = [
        await stack.enter_async_context(served(url, tmp_path / name, database=postgres_url, env=env)) for name in "ab"
    ]

    async def edited(number):
        chat = Conversation(servers[0], f"edited-{number}", system=f"Prompt {number}.")
        for turn in range(6):
            chat.proxy = servers[(number + turn) % 2]
            await chat.ask().reply(**{"system": "Edited."} if turn == 5 else {})

    async def threaded(number):
        chat = Conversation(servers[0], f"thread-{number}", headers={"anthropic-beta": "message-threads-2026-08-12"})
        thread = {"type": "create"}
        for turn in range(6):
            chat.proxy, chat.messages = servers[(number + turn) % 2], []
            response = await chat.ask(f"Question {number}.{turn}?").send(thread=thread)
            thread = {"type": "continue", "previous_message_id": json.loads(response.data)["id"]}

    await asyncio.gather(*(talk(number) for talk in (edited, threaded) for number in range(4)))
    await servers[1].written()
    rows = await servers[0].rows()
    assert {(row["not_analysed"], len(row["undecided"])) for row in rows} == {(None, 0)}
    for service in {row["service"] for row in rows}:
        turns = [row for row in rows if row["service"] == service]
        assert [row["parent"] for row in turns] == [None, *(row["id"] for row in turns[:5])]
        assert len({row["conversation"] for row in turns}) == 1
        lost = 5 if service.startswith("edited") else 0
        assert (len(turns[5]["predicted"]), turns[5]["loss_blocks"] or 0, turns[5]["loss_unpriced_blocks"] or 0) == (
            lost,
            lost,
            0,
        )
    findings = await servers[0].json("findings")
    assert [(each["cause"], each["conversations"], each["blocks"]) for each in findings] == [
        ("system_rerendered", 1, 5)
    ] * 4
    shared = new_ledger(postgres_url, tmp_path / "unused")
    assert table(shared, "revisions"), "no turn overtook the one before it"
    shared.close()
