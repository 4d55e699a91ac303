"""When an alert fires, stays quiet, repeats and resolves."""

import asyncio
from datetime import timedelta

import pytest

from proxy.alerts import finding_source
from proxy.health import Trouble
from proxy.ledger import schema

from .timeline import HOUR, MINUTE, START


async def test_one_fault_fires_once_grows_and_resolves(timeline, inbox, database):
    line = timeline(database)
    line.affect()
    assert await line.after(0) == []
    line.affect(count=2)
    assert await line.after(29) == []
    assert await line.after(1, "conversations") == [3]

    line.affect()
    assert await line.after(0) + await line.after(5 * MINUTE - 1) == []
    assert await line.after(1, "conversations") == [4]

    line.fail_again()
    assert await line.after(10 * MINUTE - 1) == []
    assert await line.after(1) == ["resolved"]
    assert await line.after(5 * HOUR) == []
    assert len({notice["alert"] for notice in inbox.accepted}) == 1

    line.affect()
    assert await line.settled("conversations") == [1]


async def test_rejections_keep_an_alert_open_and_it_repeats_every_four_hours(timeline, database):
    line = timeline(database)
    line.affect("rejected")
    assert await line.settled("severity") == ["critical"]
    heard = []
    for _ in range(24):
        line.fail_again()
        heard.append(await line.after(10 * MINUTE))
    assert heard == [[]] * 23 + [["repeat"]]
    assert await line.after(5 * MINUTE) == ["resolved"]


@pytest.mark.parametrize(
    ("kind", "fate", "severities"),
    [
        ("history_changed", "rejected", ["critical"]),
        ("block_damaged", "rejected", ["critical"]),
        ("model_switched", "dropped", ["warning"]),
        ("history_changed", "unconfirmed", ["warning"]),
        ("unpredicted_drop", "dropped", ["warning"]),
        ("history_changed", "latent", []),
        ("history_changed", "allowed", []),
        ("history_changed", "counted", []),
        ("server_fallback", "dropped", []),
        ("cache_restarted", "", []),
    ],
)
async def test_the_defaults(timeline, kind, fate, severities):
    line = timeline()
    line.affect(fate, kind=kind)
    assert await line.settled("severity") == severities


async def test_a_confirmed_prediction_is_no_news_and_a_rejection_does_not_wait(timeline, inbox):
    line = timeline()
    line.affect("unconfirmed", conversation="a")
    line.affect("dropped", conversation="a")
    assert await line.settled("conversations") == [1]
    line.affect("rejected", conversation="a")
    assert await line.after(1) == ["escalated"]
    assert inbox.accepted[0]["alert"] == inbox.accepted[1]["alert"]
    assert inbox.accepted[1]["title"].startswith("[NOW CRITICAL] checkout: requests failing in 1 conversation")


async def test_a_rejection_is_news_again_only_after_the_conversation_went_on(timeline, database):
    line = timeline(database)

    async def reject():
        line.now += timedelta(seconds=1)
        line.fail_again("rejected", conversation="a", status=400)
        return await line.settled("conversations")

    line.affect("rejected", conversation="a", status=400)
    assert await line.settled() + await line.after(HOUR) == ["new", "resolved"]
    assert await reject() == []
    line.affect("dropped", conversation="a")
    assert await line.after(HOUR) == []
    assert await reject() == [1]

    # While it is counted, going back and forth is no news.
    line.fail_again("dropped", conversation="a")
    assert await reject() + await line.after(10 * MINUTE) == []
    assert await line.after(HOUR, "conversations") == [1]
    assert await reject() == []


NEVER_RETURNED = {"fate": "", "kind": "thinking_not_returned", "cause": "never_returned", "thinking_sent": 0}
CLEARED_BY = pytest.mark.parametrize(
    ("finding", "clear"),
    [
        (NEVER_RETURNED, lambda line, name: line.request(conversation=name)),
        ({"fate": "unconfirmed"}, lambda line, name: line.affect("allowed", conversation=name)),
    ],
    ids=["thinking is returned", "the API allows it"],
)


@CLEARED_BY
async def test_a_conversation_that_is_cleared_in_the_group_wait_sends_nothing(timeline, database, finding, clear):
    line = timeline(database, rules=[{"cause": "never_returned"}])
    line.affect(conversation="slow", **finding)
    line.affect(conversation="quick", **finding)
    clear(line, "quick")
    assert await line.after(0) == []
    clear(line, "slow")
    line.restart()
    assert await line.settled() + await line.after(HOUR) == []


@CLEARED_BY
async def test_cleared_conversations_leave_the_count_and_the_samples(timeline, inbox, database, finding, clear):
    line = timeline(database, rules=[{"cause": "never_returned"}])
    for name in "abcd":
        line.request(conversation=name, thinking_sent=0)  # a first turn, which has no thinking to lose
        line.affect(conversation=name, **finding)
    await line.after(0)
    for name in "bcdd":
        clear(line, name)
        await line.after(1)
    assert await line.after(30, "conversations") == [1]
    assert inbox.accepted[0]["explain"] == "thinkledger explain tl_2"
    clear(line, "a")
    assert await line.after(1) + await line.after(5 * MINUTE) == ["resolved"]
    assert "lost nothing" in inbox.accepted[1]["text"]


@pytest.mark.parametrize(
    ("explained", "causes"), [(True, ["system_rerendered"]), (False, ["system_rerendered", "why"])]
)
async def test_a_rejection_that_another_replica_explains_in_the_group_wait_is_one_alert(timeline, explained, causes):
    line = timeline()
    line.affect("rejected", kind="unpredicted_drop", cause="why", conversation="a")
    await line.after(0)
    if explained:
        with line.database.writing() as connection:
            connection.execute(schema.incidents.delete())
    line.affect("rejected", conversation="a")
    assert sorted(await line.settled("cause")) == causes


async def test_clearing_a_conversation_that_was_not_counted_leaves_the_others(timeline):
    line = timeline()
    line.affect("unconfirmed", conversation="other")
    line.affect("dropped", conversation="a")
    line.affect("unconfirmed", conversation="a")
    await line.after(0)
    line.affect("allowed", conversation="a")
    assert await line.settled("conversations") == [2]


@pytest.mark.parametrize("rules", [[{"severity": "warning"}], [{"fates": "rejected", "severity": "warning"}]])
async def test_a_drop_that_turns_into_a_rejection_is_news_at_one_severity(timeline, rules):
    line = timeline(rules=rules)
    line.affect(conversation="a")
    await line.settled()
    line.affect("rejected", conversation="a")
    assert await line.after(5 * MINUTE, "title") == [
        "[WARNING, UPDATE] checkout: requests failing in 1 conversation (system_rerendered)"
    ]


async def test_a_message_counts_only_rejections_as_failing_and_never_hides_them(timeline):
    line = timeline(rules=[{"service": "a", "severity": "info"}, {"fates": "rejected", "count": 5}])
    for service in "ab":
        line.affect(count=3, service=service)
        line.affect("rejected", service=service)
    await line.settled()
    under_threshold, one_rule = line.inbox.accepted  # the more severe goes first
    assert one_rule["title"] == "[INFO] a: requests failing in 1 conversation (system_rerendered)"
    assert under_threshold["text"].startswith("Impact: Requests are failing in 1 conversation")


async def test_off_also_covers_what_a_later_rule_asks_for(timeline):
    line = timeline(rules=[{"service": "staging", "severity": "off"}, {"kind": "no_answer"}, {"fates": "allowed"}])
    for service in ("staging", "live"):
        line.affect("", kind="no_answer", cause="max_tokens", service=service)
        line.affect("allowed", service=service)
    assert await line.settled("service") == ["live", "live"]


async def test_a_small_limit_is_not_rounded_to_nothing(timeline):
    line = timeline(rules=[{"on": "spend", "above": 0.001}])
    line.request(cost_nano_usd=2_500_000)
    assert await line.settled("title") == ["[WARNING] checkout: $0.0025 in 1 hour, against a limit of $0.0010"]


async def test_a_restart_at_each_step_neither_loses_nor_doubles_a_notice(timeline, database):
    line, heard = timeline(database), []
    line.affect()
    for seconds in (0, 20, 10, 10, 15 * MINUTE, 1):
        line.restart()
        heard.append(await line.after(seconds))
    assert heard == [[], [], ["new"], [], ["resolved"], []]


async def test_what_came_late_or_was_pending_through_a_long_stop_is_still_sent(timeline):
    line = timeline()
    line.affect(started_at=START - timedelta(hours=3))
    assert await line.after(0) == []
    line.restart()
    assert await line.after(2 * HOUR, "since") == ["2027-01-02T00:00:00Z"]


async def test_replicas_send_one_alert_between_them(timeline, inbox, database):
    line = timeline(database, group_wait_seconds=0)
    replicas = [line.replica() for _ in range(3)]
    for number in range(4):
        line.affect(service=f"service-{number}")
        await asyncio.gather(*map(line.work, replicas))
    assert sorted(notice["service"] for notice in inbox.accepted) == [f"service-{number}" for number in range(4)]


async def test_a_silence_holds_back_what_it_matches_until_it_expires(timeline, database):
    line = timeline(database)
    line.silence(10 * MINUTE, service="Check*")
    line.affect()
    line.affect(service="search")
    assert await line.settled("service") == ["search"]
    assert await line.after(9 * MINUTE) == []
    assert await line.after(30, "service") == ["checkout"]


async def test_whoever_was_told_hears_the_end_even_under_a_silence(timeline, inbox):
    line = timeline()
    line.affect()
    await line.settled()
    line.silence(HOUR, alert=inbox.accepted[0]["alert"])
    line.affect("rejected")
    assert await line.after(6 * MINUTE) == []
    assert await line.after(15 * MINUTE) == ["resolved"]


async def test_a_count_has_to_be_reached_within_the_window(timeline):
    line = timeline(rules=[{"count": 3, "severity": "critical", "window_seconds": 600}])
    line.affect(count=2)
    assert await line.settled() + await line.after(10 * MINUTE) == []
    line.affect(count=2)
    assert await line.settled() == []
    line.affect("unconfirmed")
    assert await line.settled("title") == [
        "[CRITICAL] checkout: thinking dropped in 3 conversations (system_rerendered)"
    ]


async def test_a_share_needs_its_volume(timeline, inbox, database):
    line = timeline(database, rules=[{"share": 0.3, "min_volume": 8}])
    line.affect(count=2)
    assert await line.settled() == []
    for _ in range(6):
        line.request()
        line.request(thinking_sent=0)
    assert await line.after(10) + await line.after(30) == []
    line.affect()
    assert await line.after(10) + await line.after(30) == ["new"]
    assert "3 of the 9 that replayed thinking" in inbox.accepted[0]["text"]


async def test_rules_route_quieten_and_ask_for_more(timeline, inbox, new_inbox):
    pager = await new_inbox()
    line = timeline(
        receivers=[
            {"kind": "webhook", "url": inbox.url},
            {"kind": "webhook", "url": pager.url, "name": "pager", "min_severity": "critical"},
        ],
        rules=[
            {"service": "staging-*", "severity": "off"},
            {"service": "search", "receivers": "pager"},
            {"kind": "no_answer", "severity": "info"},
        ],
    )
    line.affect("rejected", service="staging-1")
    line.affect("rejected", service="search")
    line.affect("", kind="no_answer", cause="max_tokens")
    assert await line.settled("cause") == ["max_tokens"]
    assert [notice["service"] for notice in pager.accepted] == ["search"]


async def test_callers_cannot_open_alerts_without_end(timeline, monkeypatch):
    monkeypatch.setattr(finding_source, "MOST_TALLIES", 2)
    line = timeline()
    for name in "abcde":
        line.affect(service=name)
    assert await line.settled("service") == ["a", "b", finding_source.OVERFLOW]


async def test_spend_and_thinking_tokens(timeline, database):
    line = timeline(
        database, rules=[{"on": "spend", "above": 10}, {"on": "thinking_tokens", "above": 50, "together": True}]
    )
    line.request(cost_nano_usd=9 * 10**9, thinking_tokens=20)
    line.request("search", cost_nano_usd=9 * 10**9, thinking_tokens=20)
    assert await line.settled() == []
    line.request(cost_nano_usd=3 * 10**9, thinking_tokens=20)
    assert await line.after(MINUTE) + await line.after(30, "title") == [
        "[WARNING] checkout: $12.00 in 1 hour, against a limit of $10.00",
        "[WARNING] all services: 60 thinking tokens in 1 hour, against a limit of 50 thinking tokens",
    ]
    line.restart()
    assert await line.after(10 * MINUTE) == []
    assert await line.after(HOUR) == ["resolved"] * 2


async def test_rules_with_one_limit_each_reach_their_own_receiver(timeline, inbox, new_inbox):
    chat = await new_inbox()
    line = timeline(
        receivers=[{"kind": "webhook", "url": inbox.url}, {"kind": "webhook", "name": "chat", "url": chat.url}],
        rules=[
            {"on": "spend", "above": 10, "service": "checkout", "severity": "critical", "receivers": "webhook"},
            {"on": "spend", "above": 10, "receivers": "chat"},
        ],
    )
    line.request(cost_nano_usd=11 * 10**9)
    assert await line.settled("severity") == ["critical"]
    assert [notice["severity"] for notice in chat.accepted] == ["warning"]


async def test_a_model_without_a_price_is_one_alert(timeline, database):
    line = timeline(database)
    line.request(model="unread", cost_label="unpriced")
    for service in ("a", "b"):
        line.request(service, model="claude-new", cost_label="unpriced", usage={"input_tokens": 1})
    assert await line.settled("title") == ["[WARNING] no price for claude-new, so its cost is unknown"]
    assert await line.after(HOUR) == ["resolved"]


async def test_a_journal_that_does_not_drain_alerts_across_a_restart(timeline, tmp_path):
    line = timeline()
    (tmp_path / "journal").mkdir()
    (segment := tmp_path / "journal" / f"{1:020d}.jsonl").write_text("{}\n{}\n")
    assert await line.after(59) + await line.after(1) == []
    assert await line.after(30, "records_waiting") == [2]
    segment.unlink()
    line.restart()
    assert await line.after(5 * MINUTE) == ["resolved"]


async def test_lost_rows_are_critical_even_if_nothing_can_be_saved(timeline, tmp_path):
    (tmp_path / "own-alerts.sqlite3").write_text("torn by a power cut")
    (tmp_path / "own-alerts.new").mkdir()
    line = timeline()
    line.health.count(Trouble.JOURNAL_UNWRITABLE)
    assert await line.settled("severity") == ["critical"]
    assert await line.after(15 * MINUTE) == ["resolved"]
