"""How thinkledger's CPU per request grows with the request, and with the ledger."""

import statistics

from . import workloads
from .contenders import PROXY_CORE, Contender, stage
from .cpu import AGENT_TURNS, CONNECTIONS, arena, confirm, cpu_ms, drive, rounds_of, timed
from .grown_ledger import grow
from .tables import Samples, Target, show

# The scale of each message, and the first turn that is timed. The same number of turns follows in each.
_SHAPES = {"agent": (1, AGENT_TURNS.start), "longer messages": (10, AGENT_TURNS.start), "more messages": (1, 783)}
_FEW_CONNECTIONS = 2
_LEDGER_ROWS = 50_000


def _noting_sizes(source, sizes):
    for request in source:
        sizes.append(len(request.body) / 1000)
        yield request


async def request_size(_peers, rounds):
    samples = Samples()
    async with arena(["thinkledger"], None) as (mock, proxies):
        proxy, mock.reply = proxies["thinkledger"], "stream"
        for number in range(rounds):
            for shape, (scale, first) in _SHAPES.items():
                names = [f"{scale}-{first}-{number}-{each}" for each in range(_FEW_CONNECTIONS)]
                sources, sizes = [workloads.agent_turns(name, scale) for name in names], []
                await drive(proxy, sources, first)
                spent = await timed(proxy, [_noting_sizes(each, sizes) for each in sources], len(AGENT_TURNS))
                samples.add(shape, "KB", statistics.mean(sizes))
                samples.add(shape, "CPU ms", spent)
        show("Request", medians := samples.medians())
        confirm(proxy)
    plain = medians.pop("agent")["CPU ms"]
    return [
        Target(f"CPU for a request ten times as large, with {shape}", row["CPU ms"] / plain, 12, 10)
        for shape, row in medians.items()
    ]


async def on_ledger(mock, home, rows, turns=(25,)):
    """A stopped proxy with at least `rows` rows, and for each of `turns`, conversations that it knows so far."""
    proxy, known, mock.reply = Contender("thinkledger", home, mock.port), [], "stream"
    async with proxy.running(PROXY_CORE):
        for count in turns:
            known.append([workloads.agent_turns(f"known{count}-{number}") for number in range(CONNECTIONS)])
            await drive(proxy, known[-1], count)
    grow(proxy, rows)
    return proxy, known


async def ledger_size(_peers, rounds):
    """The run adds the same rows to both ledgers, so the larger starts at more than ten times the smaller."""
    samples, chosen = Samples(), ("small", "agent")
    async with stage() as (mock, home, stack):
        proxies = [(await on_ledger(mock, home / str(rows), rows))[0] for rows in (_LEDGER_ROWS, 22 * _LEDGER_ROWS)]
        titles = [f"from {proxy.sent:,} rows" for proxy in proxies]
        for proxy in proxies:
            await stack.enter_async_context(proxy.running(PROXY_CORE))
        for workload in chosen:
            for number in range(rounds_of(workload, rounds)):
                for title, proxy in zip(titles, proxies, strict=True):
                    samples.add(title, workload, await cpu_ms(proxy, mock, workload, f"{workload}{number}"))
        rows = samples.medians()
        ends = {f"{title} to {proxy.sent:,}": rows[title] for title, proxy in zip(titles, proxies, strict=True)}
        show("CPU per request, ms", ends)
        confirm(*proxies)
    small, large = rows.values()
    return [
        Target(f"CPU on {each}, on a ledger ten times as large", large[each] / small[each], 1.2, 1) for each in chosen
    ]
