"""How long one very large request holds up other streams: `python -m tests.benchmarks.stall`.

A stream gets an event every 5 ms while the large request is received, analysed, relayed and stored. The figure is the
longest that any event took to cross the proxy. The same stream without the proxy shows the machine's own noise.
"""

import argparse
import asyncio
import contextlib
import gzip
import http.client
import json
import statistics
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from yarl import URL

from proxy.ledger import journal

from ..faults.postgres import own_postgres
from ..harness import KEY, SECRET, served
from ..wire.samples import BODY, MODEL, event, message, start
from .workloads import dumps, prose, signature

LIMIT_MS = 100
SIZE = 100_000_000
_TICK_SECONDS = 0.005


def request(messages):
    return dumps({"model": MODEL, "max_tokens": 4096, "messages": messages, "thinking": {"type": "adaptive"}})


def image(size):
    source = {"type": "base64", "media_type": "image/png", "data": "iVBO" * (size // 4)}
    return request([{"role": "user", "content": [{"type": "image", "source": source}]}])


def turns(size):
    """At 100 MB this is close to the API's most messages, 100,000, and every other one has a thinking block."""
    words, messages = prose(400), []
    for turn in range(size // 2030):
        thinking = {"type": "thinking", "thinking": "", "signature": signature(str(turn))}
        messages.append({"role": "user", "content": f"{turn} {words}"})
        messages.append({"role": "assistant", "content": [thinking, {"type": "text", "text": f"{turn} {words}"}]})
    return request([*messages, {"role": "user", "content": "Go on."}])


def dense(size):
    """One tool call whose input is a table, which is the slowest kind of JSON to scan."""
    table = [{"id": row, "at": [1.5, 2.5], "note": 'a "b"\n'} for row in range(size // 49)]
    call = {"type": "tool_use", "id": "toolu_1", "name": "plot", "input": {"rows": table}}
    return request([{"role": "user", "content": "Plot it."}, {"role": "assistant", "content": [call]}])


SHAPES = {
    "image": lambda: (image(SIZE), {}),
    "messages": lambda: (turns(SIZE), {}),
    "table": lambda: (dense(SIZE), {}),
    "gzip": lambda: (gzip.compress(image(SIZE), 1), {"content-encoding": "gzip"}),
    "messages-15mb": lambda: (turns(15_000_000), {}),  # near the most that is digested without a child process
}


class Upstream(BaseHTTPRequestHandler):
    """On threads that only wait for sockets, so that taking in 100 MB does not delay the ticks."""

    disable_nagle_algorithm = True

    def do_POST(self):
        left = int(self.headers["content-length"])
        while left:
            left -= len(self.rfile.read(min(left, 1 << 18)))
        ticks = "x-ticks" in self.headers
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if ticks else "application/json")
        self.end_headers()
        self.wfile.write(start() if ticks else dumps(message()))
        with contextlib.suppress(ConnectionError):
            while ticks:
                self.wfile.write(event("ping", sent=time.monotonic()))
                time.sleep(_TICK_SECONDS)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def posted(url, body, headers):
    with contextlib.closing(http.client.HTTPConnection(URL(url).host, URL(url).port, timeout=120)) as connection:
        connection.request("POST", "/v1/messages", body, {"x-api-key": KEY} | headers)
        with connection.getresponse() as response:
            assert response.status == 200
            yield response


def longest_delay_ms(url, done):
    longest = 0
    with posted(url, BODY, {"x-ticks": "1"}) as response:
        while not done.is_set():
            if b'"sent"' in (line := response.readline()):
                longest = max(longest, time.monotonic() - json.loads(line[5:])["sent"])
    return round(longest * 1000)


def send_and_store(proxy, body, headers):
    time.sleep(0.3)  # the ticks are flowing by then
    with posted(proxy.url, body, headers) as response:
        response.read()
    # Not `journal.waiting`, which would read the whole record again and again.
    position = proxy.data_dir / "journal" / "position"
    deadline = time.monotonic() + 120
    while not position.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not journal.waiting(position.parent)


async def measure(upstream, binding, body, headers, on_postgres):
    with tempfile.TemporaryDirectory() as folder, own_postgres() if on_postgres else contextlib.nullcontext() as server:
        ledger = {"database": server.url, "env": {"THINKLEDGER_SECRET": SECRET}} if server else {}
        async with served(upstream, Path(folder, "data"), "--binding", binding, **ledger) as proxy:
            done = threading.Event()
            delays = asyncio.gather(*(asyncio.to_thread(longest_delay_ms, url, done) for url in (proxy.url, upstream)))
            try:
                await asyncio.to_thread(send_and_store, proxy, body, headers)
            finally:
                done.set()
            through, direct = await delays
            _ticks, row = await proxy.rows(at_least=2)
    assert (row["outcome"], row["not_analysed"]) == ("completed", None), row
    assert ("drop_block" in str(row["added"])) == (binding == "drop_block"), row["added"]
    return through, direct


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server for the ledger")
    options, worst = parser.parse_args(), 0
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        print(f"{'shape':14} {'binding':11} {'sent MB':>8} {'median ms':>10} {'worst ms':>9} {'noise ms':>9}")
        for name in options.shape or SHAPES:
            body, headers = SHAPES[name]()
            for binding in ("report", "drop_block", "recover"):
                runs = [measure(url, binding, body, headers, options.postgres) for _ in range(options.rounds)]
                through, direct = zip(*map(asyncio.run, runs), strict=True)
                figures = f"{statistics.median(through):10.0f} {max(through):9} {max(direct):9}"
                print(f"{name:14} {binding:11} {len(body) / 1e6:8.1f} {figures}", flush=True)
                worst = max(worst, *through)
    if worst > LIMIT_MS:
        sys.exit(f"a stream stalled for more than {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
