"""Streams that come one read at a time, where a read that is one whole chunk skips the HTTP parser."""

import asyncio
import random
from itertools import pairwise

import pytest
from aiohttp.client_proto import ResponseHandler

from proxy.relay.upstream_protocol import UpstreamProtocol

from ..wire.samples import BODY, EVENTS, STREAM
from .sockets import CHUNKED_STREAM, chunk, read_request, received, soon

END = b"0\r\n\r\n"


@pytest.fixture
def pacing(start_proxy, talking, monkeypatch):
    """Starts a proxy whose upstream answers each request with the next of `responses`, each a list of reads."""
    was_read, receive = asyncio.Event(), UpstreamProtocol.data_received
    monkeypatch.setattr(UpstreamProtocol, "data_received", lambda *arguments: (receive(*arguments), was_read.set()))

    async def start(responses, **settings):
        async def talk(reader, writer):
            while await read_request(reader):
                for piece in responses.pop(0):
                    was_read.clear()
                    writer.write(piece)
                    await soon(was_read.wait())
                    await asyncio.sleep(0.001)

        return await start_proxy(await talking(talk), **settings)

    return start


async def test_only_the_first_event_and_the_end_go_through_the_parser(pacing, monkeypatch):
    parsed, parse = [], ResponseHandler.data_received
    proxy = await pacing([[CHUNKED_STREAM, *map(chunk, EVENTS), END]])
    monkeypatch.setattr(ResponseHandler, "data_received", lambda self, data: (parsed.append(data), parse(self, data)))
    assert await received(proxy.url, BODY) == (STREAM, True)
    assert [data for data in parsed if data] == [CHUNKED_STREAM, chunk(EVENTS[0]), END]
    assert [(row["outcome"], row["thinking_tokens"]) for row in await proxy.rows()] == [("completed", 800)]


async def test_text_that_looks_like_a_chunk_stays_text_however_the_reads_fall(pacing):
    """Each decoy is a comment in the stream, and may arrive as a read of its own in the middle of a real chunk."""
    chance, responses, bodies = random.Random(7), [], []
    for _ in range(25):
        reads, body = [CHUNKED_STREAM], b""
        for event in EVENTS:
            parts = [b":", chunk(b": decoy"), b"\n", event] if chance.random() < 0.4 else [event]
            whole, body = chunk(b"".join(parts)), body + b"".join(parts)
            in_framing = [1, 2, 3, 4, len(whole) - 2, len(whole) - 1]
            cuts = {0, len(whole), *chance.sample(in_framing, chance.choice([0, 0, 2]))}
            if len(parts) > 1:
                cuts |= {(at := whole.index(parts[1])), at + len(parts[1])}
            reads += [whole[start:end] for start, end in pairwise(sorted(cuts))]
        responses.append([*reads, END])
        bodies.append(body)
    proxy = await pacing(responses)
    assert [await received(proxy.url, BODY) for _ in bodies] == [(body, True) for body in bodies]
    assert [(row["outcome"], row["thinking_tokens"]) for row in await proxy.rows()] == [("completed", 800)] * 25


async def test_a_body_that_is_not_chunked_keeps_what_looks_like_framing(pacing):
    body = b"".join(reads := [*map(chunk, EVENTS)])
    proxy = await pacing([[b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(body), *reads]])
    assert await received(proxy.url, BODY) == (body, True)


async def test_a_stream_that_falls_silent_after_skipping_the_parser_is_cut(pacing):
    proxy = await pacing([[CHUNKED_STREAM, *map(chunk, EVENTS[:4])]], idle_timeout_seconds=0.5)
    assert await received(proxy.url, BODY) == (b"".join(EVENTS[:4]), False)
    assert [row["outcome"] for row in await proxy.rows()] == ["truncated"]
