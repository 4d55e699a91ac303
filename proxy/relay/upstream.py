"""Reaching upstream: the pool of connections, TLS, the outbound proxy, and what a failure is called."""

import asyncio
import contextlib
import socket
from functools import cached_property, partial
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp import AddrInfoType, hdrs
from aiohttp.client_reqrep import ConnectionKey
from multidict import CIMultiDict
from yarl import URL

from ..exchange import NO_RESPONSE, Outcome
from ..problems import SetupError
from ..settings import Settings
from ..tls import trusting
from .call import OwnAnswer
from .upstream_protocol import UpstreamProtocol
from .upstream_response import UPSTREAM_BROKE, Payload, UpstreamResponse

_KEEPALIVE_SECONDS = 30


class _Destination(aiohttp.ClientRequest):
    """The connector takes where to connect as a request. This one is never sent, and no caller has a say in it."""

    @cached_property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._url, self._proxy = URL(settings.upstream), _outbound_proxy(settings)
        self._tls = trusting(settings.ca_file)
        self._timeout = aiohttp.ClientTimeout(sock_connect=settings.connect_timeout_seconds)
        self._idle_seconds = settings.idle_timeout_seconds
        # Without a tunnel, an outbound proxy needs the whole URL.
        whole = self._proxy and self._url.scheme == "http"
        self._prefix = (str(self._url) if whole else self._url.raw_path).rstrip("/")
        self._connector: aiohttp.TCPConnector
        self._destination: aiohttp.ClientRequest

    def open(self) -> None:
        loop = asyncio.get_running_loop()
        # No limit: the default pool of 100 is a queue that nobody can see. The relay has a cap of its own.
        self._connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, socket_factory=_kept_alive_socket)
        self._connector._factory = partial(UpstreamProtocol, loop=loop)  # type: ignore[assignment]
        self._destination = _Destination("GET", self._url, proxy=self._proxy, loop=loop)

    async def close(self) -> None:
        await self._connector.close()

    async def send(self, method: str, target: str, headers: CIMultiDict[str], payload: Payload) -> UpstreamResponse:
        """Send once. A request that may have arrived may have been billed, so retrying is left to the client."""
        try:
            response = UpstreamResponse(await self._connector.connect(self._destination, [], self._timeout))
        except (*UPSTREAM_BROKE, OSError) as error:
            raise _failure(error, "could not connect to upstream", "connect_failed") from None
        own = self._destination.headers
        sent = CIMultiDict(Host=own[hdrs.HOST])
        sent.extend(headers)
        if hdrs.PROXY_AUTHORIZATION in own:
            sent[hdrs.PROXY_AUTHORIZATION] = own[hdrs.PROXY_AUTHORIZATION]
        try:
            await response.fetch(method, self._prefix + target, sent, payload, self._idle_seconds)
        except BaseException as error:
            response.abandon()
            if isinstance(error, UPSTREAM_BROKE):
                raise _failure(error, "upstream sent no response", NO_RESPONSE) from None
            raise
        return response


def _failure(error: Exception, what: str, code: str) -> OwnAnswer:
    # Only the kind of error: its text can hold the request's headers, or the outbound proxy's password.
    cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None) or error
    detail = getattr(cause, "verify_message", None) or type(cause).__name__
    if isinstance(error, aiohttp.ClientHttpProxyError):
        detail = f"the outbound proxy answered {error.status}"
    elif isinstance(error, aiohttp.ClientProxyConnectionError):
        detail += " from the outbound proxy"
    status, error_type = (504, "timeout_error") if isinstance(error, TimeoutError) else (502, "api_error")
    return OwnAnswer(status, error_type, f"{what} ({detail})", code, Outcome.UNREACHABLE)


def _outbound_proxy(settings: Settings) -> URL | None:
    if settings.outbound_proxy:
        return URL(settings.outbound_proxy)
    url, proxies = URL(settings.upstream), getproxies_environment()
    proxy = None if proxy_bypass_environment(url.authority, proxies) else proxies.get(url.scheme)
    if not proxy:
        return None
    with contextlib.suppress(ValueError):
        address = URL(proxy.strip() if "://" in proxy else f"http://{proxy.strip()}")
        if address.scheme in ("http", "https") and address.host:
            return address
    raise SetupError(f"{url.scheme.upper()}_PROXY: expected a URL that starts with http:// or https://")


def _kept_alive_socket(address: AddrInfoType) -> socket.socket:
    """A call that is not streamed is silent until it is done, which is long enough for a NAT to forget it."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # macOS spells the first as the second
        if option := getattr(socket, name, None):
            connection.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
    return connection
