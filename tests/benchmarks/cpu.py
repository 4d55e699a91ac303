"""CPU per request and added latency of thinkledger, with everything on, beside a bare aiohttp relay and any peers.

    python -m tests.benchmarks.cpu [--peers DIR]

Each proxy has one core, and the mock and driver another. Rounds take turns between the proxies, and the median is
shown. Absolute times drift from run to run, so compare only within one.
"""

import argparse
import asyncio
import contextlib
import statistics
import sys
from itertools import islice
from pathlib import Path

import uvloop

from . import workloads
from .contenders import PEERS, PROXY_CORE, RIVALS, Contender, Direct, stage
from .tables import Samples, Target, judge, show

CONNECTIONS = 32
WORKLOADS = ("small", "stream", "agent")
# Turns 50 to 100 of a conversation average 151 messages and 379 KB.
AGENT_TURNS = range(50, 101)
_REQUESTS = {"small": 160, "stream": 64}
_SLOW_PEER_SHARE = {"mitmproxy": 4, "portkey": 4, "litellm": 16}


async def drive(contender, sources, count):
    """Send `count` requests from each source, each on a connection of its own. Returns their latencies."""

    async def one(source):
        async with contender.client() as client:
            return [await client.call(request) for request in islice(source, count)]

    contender.sent += len(sources) * count
    latencies = [seconds for each in await asyncio.gather(*map(one, sources)) for seconds in each]
    await contender.settled()
    return latencies


async def timed(contender, sources, count):
    """Milliseconds of CPU for each request that `drive` sends."""
    before = contender.cpu_seconds()
    await drive(contender, sources, count)
    return (contender.cpu_seconds() - before) * 1000 / (count * len(sources))


async def _agents(contender, name, connections):
    """Conversations that have come to `AGENT_TURNS`, and how many turns to send. A slow peer gets an even sample."""
    share = _SLOW_PEER_SHARE.get(contender.name, 1)
    sources = [workloads.agent_turns(f"{name}-{number}") for number in range(connections)]
    if contender.name == "thinkledger":
        await drive(contender, sources, AGENT_TURNS.start)  # so that it knows every block that is replayed
    else:
        sources = [islice(source, AGENT_TURNS.start + share // 2, None, share) for source in sources]
    return sources, len(AGENT_TURNS) // share


def rounds_of(workload, rounds):
    return rounds * (3 if workload == "small" else 1)  # its rounds are the shortest


async def cpu_ms(contender, mock, workload, name):
    mock.reply = "json" if workload == "small" else "stream"
    if workload == "agent":
        return await timed(contender, *await _agents(contender, name, CONNECTIONS))
    sources = [workloads.single_turns(f"{name}-{number}", mock.reply) for number in range(CONNECTIONS)]
    count = _REQUESTS[workload] // _SLOW_PEER_SHARE.get(contender.name, 1)
    await drive(contender, sources, min(4, count // 4))
    return await timed(contender, sources, count)


@contextlib.asynccontextmanager
async def arena(names, peers):
    """The mock and each named proxy, running."""
    async with stage() as (mock, home, stack):
        started = [Contender(name, home / name, mock.port, peers).running(PROXY_CORE) for name in names]
        yield mock, {each.name: each for each in [await stack.enter_async_context(each) for each in started]}


def confirm(*proxies):
    rows, replayed = map(sum, zip(*(proxy.check_ledger() for proxy in proxies), strict=True))
    print(f"All {rows:,} requests have a priced row, and all {replayed:,} replayed blocks were judged.\n")


def _against_rivals(measure, medians, column):
    fastest = min(medians[name][column] for name in RIVALS)
    return Target(f"{measure}, against the fastest peer", medians["thinkledger"][column] / fastest, 1 / 3, 1 / 5)


async def cpu(peers, rounds, chosen=WORKLOADS):
    samples = Samples()
    async with arena(["thinkledger", "bare", *(PEERS if peers else ())], peers) as (mock, contenders):
        for workload in chosen:
            for number in range(rounds_of(workload, rounds)):
                for name, contender in contenders.items():
                    samples.add(name, workload, await cpu_ms(contender, mock, workload, f"{workload}{number}"))
        show("CPU per request, ms", medians := samples.medians())
        confirm(contenders["thinkledger"])
    ours, bare = medians["thinkledger"], medians["bare"]
    return [
        *(_against_rivals(f"CPU on {each}", medians, each) for each in chosen if peers),
        *(Target(f"CPU on {each}, against the bare relay", ours[each] / bare[each], 2.5, 1.6) for each in chosen),
    ]


async def latency(peers, rounds):
    """One connection. A round's figure is the median of its turns, less that of the same turns sent direct."""

    async def median_ms(contender, name):
        return statistics.median(await drive(contender, *await _agents(contender, name, 1))) * 1000

    samples = Samples()
    async with arena(["thinkledger", "bare", *(PEERS if peers else ())], peers) as (mock, contenders):
        mock.reply = "stream"
        for contender in contenders.values():
            await median_ms(contender, "warm")
        for number in range(rounds):
            samples.add("direct", "whole", direct := await median_ms(Direct(mock), number))
            for name, contender in contenders.items():
                samples.add(name, "whole", whole := await median_ms(contender, number))
                samples.add(name, "added", whole - direct)
        show("Latency on agent, ms", medians := samples.medians())
        confirm(contenders["thinkledger"])
    return [_against_rivals("Added latency on agent", medians, "added")] if peers else []


def parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="how many samples each median has")
    return parser


def peers_option(parser):
    parser.add_argument("--peers", type=lambda text: Path(text).absolute(), help="the folder that `make peers` filled")
    return parser


if __name__ == "__main__":
    options = peers_option(parser(__doc__))
    options.add_argument("--workload", action="append", choices=WORKLOADS)
    given = options.parse_args()
    sys.exit(judge(uvloop.run(cpu(given.peers, given.rounds, given.workload or WORKLOADS))))
