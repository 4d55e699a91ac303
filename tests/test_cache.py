"""What the caches keep, and what they let go."""

import itertools
from datetime import timedelta

import orjson
import pytest

from proxy.binding.reading import RequestReader
from proxy.cache import Ageing, Cache, conversation_cache

from .ledger.fleet import START, Replica, new_ledger, table, traffic
from .simulator.chat import Chat


def test_light_entries_get_none_of_the_room_that_heavy_ones_have():
    cache = Cache(10, stretch=5)
    for key in range(11):
        cache.put(key, "value")
    assert (cache.get(4), cache.get(5)) == (None, "value")


def test_heavy_entries_are_bounded_by_their_weight():
    cache = Cache(10, stretch=5)
    for key in range(3):
        cache.put(key, "value", 25)
    assert (cache.get(0), cache.get(1)) == (None, "value")


def test_three_thousand_conversations_of_75_turns_can_take_turns():
    cache = conversation_cache(lambda blocks: blocks)
    for name in range(3000):
        cache.put((name, 70), 70, 71)
    for turn in range(70, 79):
        for name in range(3000):
            assert cache.get((name, turn)) == turn
            cache.put((name, turn, "reply"), turn + 1, 2)
            cache.put((name, turn + 1), turn + 1)


def test_a_checkpoint_is_not_charged_for_messages_that_it_does_not_keep():
    reader = RequestReader(bytes(32))
    reader._histories = Cache(100)
    bodies = [orjson.dumps({"messages": [{"role": "user", "content": name}] * 150}) for name in "abcde"]
    for body in bodies:
        reader.remember(reader.read(body))
    assert [reader.read(body).record.messages for body in bodies] == [[]] * 5


def held_after(seconds, per_second, gaps=()):
    """Each key is asked for once more, after one of `gaps`. Returns the keys still held, and the misses."""
    cache, ageing, misses = Cache(1_000_000), Ageing(), []
    for now in range(seconds):
        for number in range(per_second):
            cache.put((now, number), True)
        misses += [(now, gap) for number, gap in enumerate(gaps) if now >= gap and not cache.get((now - gap, number))]
        ageing.tick([cache], now)
    return sum(bool(cache.get(key)) for key in itertools.product(range(seconds), range(per_second))), misses


def test_what_is_never_asked_for_again_goes_within_two_minutes():
    held, misses = held_after(1000, 100, gaps=[1])
    assert (60 * 100 <= held <= 123 * 100, misses) == (True, [])


def test_slow_conversations_stretch_a_generation_to_five_minutes_and_no_further():
    held, misses = held_after(2000, 100, gaps=range(10, 300, 40))
    assert 300 * 100 <= held <= 610 * 100
    assert [now for now, _ in misses if now > 900] == []


def test_a_burst_goes_though_nothing_follows_it():
    cache, ageing = Cache(1_000_000), Ageing()
    for number in range(50_000):
        cache.put(number, True)
    for now in (0, 60):
        ageing.tick([cache], now)
    assert cache.held() == 0


def test_a_quiet_server_forgets_nothing():
    assert held_after(1900, 1, gaps=[1800]) == (1900, [])


@pytest.mark.parametrize("seed", [0, 4, 70])
def test_ageing_changes_no_conclusion(tmp_path, monkeypatch, seed):
    requests = traffic(seed, 12)

    def concluded(name):
        replica = Replica(ledger := new_ledger(None, tmp_path / name))
        for request in requests:
            replica.record(*request)
            replica.write()
        tables = [table(ledger, each) for each in ("exchanges", "origins", "incidents", "incident_blocks", "totals")]
        ledger.close()
        return tables, sum(cache._entries for cache in replica.ingest._store.caches)

    expected, entries = concluded("kept")
    monkeypatch.setattr("proxy.cache._FEW_ENTRIES", 5)
    monkeypatch.setattr("proxy.cache._QUIET_SECONDS", 0)
    aged, fewer = concluded("aged")
    assert aged == expected
    assert fewer < 10 < entries


@pytest.mark.parametrize("restarted", [False, True])
def test_a_gateways_name_for_the_model_hides_no_finding_once_the_turn_is_forgotten(tmp_path, restarted):
    replica, chat = Replica(ledger := new_ledger(None, tmp_path / "ledger")), Chat()
    for turn in range(2):
        answer = chat.ask().send()
        answer.body["model"] = "gateway-name"
        replica.record({**chat.fields, "messages": chat.messages}, answer, START + timedelta(seconds=turn))
        replica.write()
        chat.messages.append({"role": "assistant", "content": answer.body["content"][-1:]})
        replica = Replica(ledger) if restarted else replica
    assert [row["cause"] for row in table(ledger, "incidents")] == ["never_returned"]
    ledger.close()
