"""`serve`: the two listeners, the signals, and a shutdown that lets open streams finish."""

import asyncio
import contextlib
import gc
import resource
import signal
from collections.abc import Callable

import structlog
from yarl import URL

from .admin import admin_app
from .admin_guard import admin_guard
from .app import SERVER_OPTIONS, Proxy
from .health import Health
from .heap import keep_trimmed
from .listener import Listener
from .logs import server_log
from .problems import SetupError
from .relay.handler import Relay
from .settings import Settings

_LATE_REQUEST_SECONDS = 0.2


async def serve(settings: Settings, announce: Callable[[Proxy, URL, URL], None]) -> None:
    """Run until SIGTERM or SIGINT. `announce` gets the traffic and admin addresses once both are listening."""
    health = Health()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(server_log(health))
        proxy = Proxy(settings, health)
        traffic, admin = Listener(stack, settings), Listener(stack, settings, "admin_")
        guarded = admin_app(proxy)
        guarded.middlewares.insert(0, admin_guard(settings, admin.ip))
        for upstream in (settings.upstream, *(each.url for each in settings.upstreams.values())):
            _refuse_loop(URL(upstream), traffic.url)
        _allow_connections(settings.max_in_flight)
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number, react in (
            (signal.SIGTERM, stop.set),
            (signal.SIGINT, stop.set),
            (signal.SIGHUP, proxy.reloader.ask),
        ):
            loop.add_signal_handler(number, react)

        await stack.enter_async_context(proxy.running())
        gc.collect()
        gc.freeze()  # what start-up built lives for ever, and the collector need not walk it again
        await traffic.start(proxy.relay.handle, **SERVER_OPTIONS)
        await admin.start(guarded)
        stack.callback(asyncio.create_task(keep_trimmed()).cancel)
        announce(proxy, traffic.url, admin.url)
        await stop.wait()
        stop.clear()
        await _drain(proxy, traffic, stop)


async def _drain(proxy: Proxy, traffic: Listener, stop_now: asyncio.Event) -> None:
    """`runner.cleanup` alone would drop a request that is still uploading, so wait for the relay first."""
    relay = proxy.relay
    relay.draining = True
    await traffic.refuse_new_connections()
    if relay.in_flight:
        structlog.get_logger().info("draining", open_requests=relay.in_flight, hint="signal again to stop at once")
    waits = [asyncio.create_task(_quiet(relay)), asyncio.create_task(stop_now.wait())]
    await asyncio.wait(waits, timeout=proxy.settings.drain_seconds, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
    relay.cutting_off = True


async def _quiet(relay: Relay) -> None:
    """Wait until no request is open, nor about to arrive on a connection that is."""
    while True:
        await relay.drain()
        await asyncio.sleep(_LATE_REQUEST_SECONDS)
        if not relay.in_flight:
            return


def _refuse_loop(upstream: URL, traffic: URL) -> None:
    """It is an easy slip, since clients call this address their base URL too. One request would fill the proxy."""
    if upstream.with_host("127.0.0.1" if upstream.host == "localhost" else str(upstream.host)).origin() == traffic:
        raise SetupError(f"the upstream {upstream} is this proxy's own address")


def _allow_connections(requests: int) -> None:
    """Each open request takes two sockets, and the usual limit of 1,024 files would be a cap that nobody set."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 3 * requests + 1024 if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
