"""A history of thousands of new messages, whose record is encoded and written off the event loop."""

import asyncio
import threading

import msgspec
import pytest

from proxy.ledger.journal import Journal
from proxy.relay import recorder

from ..harness import eventually
from ..wire.samples import EVENTS, REQUEST
from .upstreams import Fixed

MESSAGES = [{"role": ("user", "assistant")[number % 2], "content": f"{number}"} for number in range(2_001)]
LONG = REQUEST | {"messages": MESSAGES}


@pytest.mark.parametrize("answer", [Fixed(), Fixed(EVENTS), None], ids=["json", "stream", "unreachable"])
async def test_the_response_ends_after_its_record_and_others_do_not_wait(start_proxy, monkeypatch, answer):
    began, may_end, encode = threading.Event(), threading.Event(), recorder.encoded_in_steps

    def held(exchange):
        began.set()
        record = encode(exchange)
        assert may_end.wait(30) and record == msgspec.json.encode(exchange)
        return record

    async def hang_up(request):
        request.transport.abort()
        await asyncio.sleep(30)

    monkeypatch.setattr(recorder, "encoded_in_steps", held)
    proxy = await start_proxy(answer.handle if answer else hang_up)
    long = asyncio.create_task(proxy.post(LONG))
    await eventually(began.is_set)
    await proxy.post(REQUEST)
    assert (len(await proxy.rows()), long.done()) == (1, False)
    may_end.set()
    assert (await long).status == (200 if answer else 502)
    assert [row["not_analysed"] for row in await proxy.rows()] == [None, None]


async def test_the_next_turn_builds_on_a_long_record(start_proxy, monkeypatch):
    written, append = [], Journal.append_long
    monkeypatch.setattr(Journal, "append_long", lambda self, record: written.append(append(self, record)))
    proxy = await start_proxy(Fixed().handle)
    await proxy.post(LONG)
    await proxy.post(LONG | {"messages": [*MESSAGES, *MESSAGES[1:3]]})
    assert (len(written), [row["not_analysed"] for row in await proxy.rows()]) == (1, [None, None])


async def test_a_long_record_that_the_disk_refuses_is_counted_and_not_built_on(start_proxy, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    proxy = await start_proxy(Fixed().handle)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append_long", full)
        assert (await proxy.post(LONG)).status == 200
    await proxy.post(LONG)
    assert [row["not_analysed"] for row in await proxy.rows()] == [None]
    assert (await proxy.status())["troubles"]["journal_unwritable"] == 1
