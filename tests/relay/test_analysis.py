"""Digesting a request: wherever it runs the result is the same, and whatever goes wrong the request crosses."""

import gzip
import io
import json
import threading

import pytest

from proxy.binding.reading import RequestReader
from proxy.relay import child, recorder
from proxy.relay.attempts import Attempts
from proxy.wire.reply import StreamReader

from ..conversation import Conversation
from ..harness import eventually
from ..wire.samples import BODY, EVENTS, MODEL, REQUEST, STREAM
from .sockets import connection, head, received, soon
from .upstreams import Fixed, Held, own_error

MB = 1 << 20
LARGE = json.dumps(REQUEST | {"system": "x" * MB}).encode()


def broken(*_arguments, **_named):
    raise RuntimeError("a bug")


def saying(content):
    return b'{"model":"m","messages":[{"role":"user","content":%s}]}' % content


@pytest.fixture
def places(monkeypatch):
    """Where in this process each body was parsed."""
    places, read = [], RequestReader.read

    def noting(*arguments):
        places.append("loop" if threading.current_thread() is threading.main_thread() else "thread")
        return read(*arguments)

    monkeypatch.setattr(RequestReader, "read", noting)
    return places


@pytest.fixture
def digest_may_end(monkeypatch):
    may_end, read = threading.Event(), RequestReader.read
    monkeypatch.setattr(RequestReader, "read", lambda *arguments: may_end.wait(30) and read(*arguments))
    yield may_end
    may_end.set()


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize(("padding", "parsed"), [(0, ["loop"]), (MB, ["thread"]), (16 * MB, [])], ids=str)
async def test_the_loop_a_thread_and_a_child_judge_alike(proxy, places, padding, parsed, compressed):
    chat = await Conversation(proxy, system="Monday.").turns(1)
    places.clear()
    body = json.dumps(chat.fields | {"system": "Tuesday.", "messages": chat.messages}).encode() + b" " * padding
    headers = {"content-encoding": "gzip"} if compressed else {}
    await proxy.post(gzip.compress(body, 1) if compressed else body, headers=headers)
    row = await proxy.last_row()
    assert (places, row["not_analysed"], row["thinking_sent"]) == (parsed, None, 1)
    assert row["causes"] == [{"cause": "system_rerendered", "at": "system.0"}]


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("padding", [0, MB, 16 * MB], ids=["loop", "thread", "child"])
async def test_the_loop_a_thread_and_a_child_add_alike(start_proxy, padding, compressed):
    proxy = await start_proxy((api := Fixed()).handle, binding="drop_block")
    template = b'{"model":"%s","thinking":{"type":"adaptive"%%s},"messages":[]%s}' % (MODEL.encode(), b" " * padding)
    body, headers = template % b"", {"content-encoding": "gzip"} if compressed else {}
    await proxy.post(gzip.compress(body, 1) if compressed else body, headers=headers)
    [seen] = api.seen
    is_exact = seen.body == template % b',"block_binding":{"prefix_mismatch_behavior":"drop_block"}'
    assert is_exact and "content-encoding" not in seen.headers


async def test_a_large_body_goes_upstream_while_it_is_digested_and_only_the_end_waits(start_proxy, digest_may_end):
    proxy = await start_proxy((api := Held()).handle)
    async with await soon(proxy.client.post(f"{proxy.url}/v1/messages", data=io.BytesIO(LARGE))) as response:
        assert await soon(response.content.readexactly(len(EVENTS[0]))) == EVENTS[0]
        api.release.set()
        digest_may_end.set()
        await response.read()
    assert [row["model"] for row in await proxy.rows()] == [MODEL]


async def test_a_client_that_leaves_during_the_digest_still_gets_its_row(start_proxy, digest_may_end):
    proxy = await start_proxy((api := Held()).handle)
    async with connection(proxy.url, head(b"POST /v1/messages", b"content-length: %d" % len(LARGE)) + LARGE):
        await eventually(lambda: api.waiting)
    await soon(api.cancelled.wait())
    digest_may_end.set()
    assert [(row["outcome"], row["model"]) for row in await proxy.rows(1)] == [("client_aborted", MODEL)]


async def test_a_digested_body_gives_its_budget_back_while_its_stream_runs(start_proxy, digest_may_end):
    proxy = await start_proxy((api := Held()).handle, held_body_mb=2)
    async with connection(proxy.url, head(b"POST /v1/messages", b"content-length: %d" % len(LARGE)) + LARGE) as (r, _):
        await soon(r.readuntil(EVENTS[0]))
        digest_may_end.set()
        await eventually(lambda: proxy.parts.relay._budget.free == 2 * MB)
        assert not api.release.is_set()


async def test_a_child_that_takes_too_long_costs_the_analysis_only(start_proxy, monkeypatch):
    monkeypatch.setattr(child, "_SECONDS", 0)
    monkeypatch.setattr(child, "ON_THREAD_BYTES", MB)
    proxy = await start_proxy(Fixed().handle)
    assert (await proxy.post(LARGE)).status == 200
    assert [(row["not_analysed"], row["thinking_tokens"]) for row in await proxy.rows()] == [("analysis_failed", 800)]


async def test_a_body_that_cannot_be_parsed_is_forwarded_and_its_response_recorded(start_proxy):
    bodies = [
        *(b"", b"not JSON", b"[]", b"null", BODY[:-1], BODY + b"x", b"\xef\xbb\xbf" + BODY, b'{"messages": 1}'),
        *map(saying, (b'"\\ud83d"', b'"\xff"', b"NaN", b"1e999", b"[" * 5000 + b"]" * 5000)),
        saying(b'[{"type":"tool_use","input":%s}]' % (b"[" * 300 + b"]" * 300)),
        *(b"x" * (2 * MB), b"x" * (17 * MB)),
    ]
    proxy = await start_proxy((api := Fixed()).handle)
    for body in bodies:
        assert (await proxy.post(body)).status == 200
    assert [seen.body for seen in api.seen] == bodies
    rows = [(row["not_analysed"], row["predicted"], row["thinking_tokens"]) for row in await proxy.rows()]
    assert rows == [("body_unreadable", None, 800)] * len(bodies)


async def test_a_lone_surrogate_gets_upstreams_own_400(proxy):
    response = await proxy.post(saying(b'"\\ud83d"'))
    assert response.status == 400 and b"thinkledger" not in response.data
    assert [(row["outcome"], row["attempts"]) for row in await proxy.rows()] == [("upstream_error", 1)]


async def test_a_number_that_is_spelt_anew_is_no_edit(proxy):
    def tools(number):
        return [{"name": "t", "input_schema": {"type": "object", "maxProperties": number}}]

    chat = await Conversation(proxy, tools=tools(1)).turns(1)
    row = await chat.row(tools=tools(1.0))
    assert (row["thinking_sent"], row["predicted"], row["undecided"]) == (1, [], [])


@pytest.mark.parametrize(
    ("owner", "name", "trouble"),
    [
        (RequestReader, "read", "analysis_failed"),
        (StreamReader, "feed", "response_unreadable"),
        (recorder, "reply_facts", "analysis_failed"),
    ],
)
async def test_a_bug_in_observation_is_counted_and_costs_no_response(start_proxy, monkeypatch, owner, name, trouble):
    monkeypatch.setattr(owner, name, broken)
    proxy = await start_proxy(Fixed(EVENTS).handle)
    assert await received(proxy.url, BODY) == (STREAM, True)
    assert [row["outcome"] for row in await proxy.rows()] == ["completed"]
    assert (await proxy.status())["troubles"][trouble] == 1


async def test_a_bug_in_the_relay_is_an_error_in_the_proxys_name(start_proxy, monkeypatch):
    monkeypatch.setattr(Attempts, "answer", broken)
    proxy = await start_proxy(Fixed().handle)
    response = await proxy.post(REQUEST)
    assert (response.status, own_error(response.data)["type"]) == (500, "api_error")
    assert [(row["outcome"], row["status"]) for row in await proxy.rows()] == [("unreachable", 500)]
