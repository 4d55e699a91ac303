"""The traffic handler. Every request, whatever becomes of it, leaves through the one `finally` that records it."""

import asyncio
from datetime import UTC, datetime
from functools import lru_cache

from aiohttp import HttpVersion11, hdrs, web

from ..binding.digests import Digester
from ..exchange import NO_RESPONSE, Action, Exchange, Outcome, ReplyFacts, exchange_id
from ..health import Health, Trouble
from ..logs import hide_malformed_requests
from ..settings import Settings
from ..wire.endpoints import NOT_JUDGED
from ..wire.request import RequestFacts
from ..wire.routes import Route, route
from ..wire.values import label
from . import headers
from .analysis import Analyst
from .attempts import Attempts
from .batches import Batches
from .bodies import LARGEST_MESSAGE, Body, Budget, StalledError
from .call import Call, OwnAnswer
from .downstream import flush, relay_response
from .recorder import Recorder
from .steering import Steering

_CACHED_TARGETS = 128


class Relay:
    def __init__(
        self,
        settings: Settings,
        digester: Digester,
        analyst: Analyst,
        steering: Steering,
        attempts: Attempts,
        recorder: Recorder,
        health: Health,
    ) -> None:
        self._settings, self._digester, self._health = settings, digester, health
        self._analyst, self._steering, self._attempts, self._recorder = analyst, steering, attempts, recorder
        self._batches = Batches(settings, digester, analyst, recorder, health)
        self._budget = Budget(settings.held_body_mb << 20)
        self._route = lru_cache(_CACHED_TARGETS)(route)
        self.in_flight = 0
        self.draining = False
        self.cutting_off = False
        """The time to drain is over, so a request that is cancelled now was cut by the proxy."""
        self._drained = asyncio.Event()
        hide_malformed_requests()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        way = self._route(request.method, request.rel_url.raw_path_qs)
        call = self._open(request, way)
        self.in_flight += 1
        try:
            response = await self._relay(request, way, call)
        except OwnAnswer as raised:
            # Where a body is streamed through, its own fault first shows as a broken upstream call.
            answer = self._too_large() if call.body.too_large else _stalled() if call.body.stalled else raised
            response = _own_response(call, answer)
            if not request.content.is_eof():  # the next request could be taken for the rest of this body
                response.force_close()
            cause = answer.message if answer.outcome is Outcome.UNREACHABLE else None
            await self._recorder.record_first(call, cause)
        except ConnectionError:
            response = web.Response(status=499)  # the client has left, and nobody will see this
        finally:
            if self.cutting_off and call.exchange.outcome is Outcome.CLIENT_ABORTED:
                call.exchange.outcome = Outcome.TRUNCATED
            self._recorder.record(call)
            self.in_flight -= 1
            if self.draining and not self.in_flight:
                self._drained.set()
        if self.draining and not response.prepared:
            response.force_close()
        return response

    async def drain(self) -> None:
        """Wait until no request is open."""
        self.draining = True
        if self.in_flight:
            await self._drained.wait()

    async def _relay(self, request: web.BaseRequest, way: Route, call: Call) -> web.StreamResponse:
        try:
            self._admit(call, way)
            if call.destination.takes_signatures:
                call.destination.admit(call, way.path, same_target=way.target == request.rel_url.raw_path_qs)
            if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.version >= HttpVersion11:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0  # no response has begun
            if call.observed:
                await self._receive(call)
            elif call.batch:
                await self._batches.receive(call)
            answered = await self._attempts.answer(call, way.target)
            if call.analysis:
                call.analysis.add_done_callback(lambda _: call.body.release())
            else:
                call.body.release()
            try:
                if call.batch and answered.response.status == 200:
                    answered = await self._batches.follow(request, call, answered.response)
                response = await relay_response(request, call, answered, self._recorder, closing=self.draining)
            finally:
                answered.response.close()
        except (OwnAnswer, ConnectionError):
            raise
        except StalledError:
            raise _stalled() from None
        except Exception as error:
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
            if request.writer.output_size:
                call.exchange.outcome = Outcome.TRUNCATED
                raise  # aiohttp closes the connection
            raise OwnAnswer(500, "api_error", "internal error", NO_RESPONSE, Outcome.UNREACHABLE) from None
        if self.draining:
            await flush(request, response)
        return response

    def _open(self, request: web.BaseRequest, way: Route) -> Call:
        now = datetime.now(UTC)
        caller = headers.caller(request.headers, way.service, self._steering.services, self._digester)
        destination, holder = self._attempts.destinations.choose(caller, request.headers)
        endpoint = destination.endpoint(request.method, way.path, way.kind)
        exchange = Exchange(
            exchange_id(now), now, endpoint.kind, request.method, label(way.path) or "/", holder or caller
        )
        exchange.platform = str(endpoint.platform)
        if endpoint.model:
            exchange.request = RequestFacts(endpoint.model, endpoint.stream)
        body = Body(request, self._budget, self._settings.max_body_mb << 20, self._settings.idle_timeout_seconds)
        call = Call(exchange, request.headers, body, way.batch, destination, endpoint)
        call.has_token = holder is not None
        return call

    def _admit(self, call: Call, way: Route) -> None:
        if way.fault:
            raise OwnAnswer(400, "invalid_request_error", way.fault)
        if call.body.too_large:
            raise self._too_large()
        if self.in_flight > self._settings.max_in_flight:
            message = f"{self._settings.max_in_flight} requests are open, which is the limit"
            raise OwnAnswer(503, "overloaded_error", message)

    def _too_large(self) -> OwnAnswer:
        return OwnAnswer(413, "request_too_large", f"the body is over the limit of {self._settings.max_body_mb} MB")

    async def _receive(self, call: Call) -> None:
        await call.body.hold(LARGEST_MESSAGE)
        if call.body.too_large:
            raise self._too_large()
        if not call.endpoint.is_judged:
            call.exchange.not_analysed = NOT_JUDGED
        elif call.body.held is None:
            call.exchange.not_analysed = Trouble.BODY_NOT_HELD.value
            self._health.report(Trouble.BODY_NOT_HELD)
        else:
            self._analyst.start(call, call.body.held)


def _stalled() -> OwnAnswer:
    return OwnAnswer(408, "timeout_error", "the request's body stopped arriving for `idle_timeout_seconds`")


def _own_response(call: Call, answer: OwnAnswer) -> web.Response:
    exchange, (named, body) = call.exchange, call.endpoint.own_error(answer.error, answer.body)
    response = web.Response(status=answer.status, headers=named, body=body, content_type="application/json")
    exchange.status, exchange.outcome, exchange.reply = response.status, answer.outcome, ReplyFacts(error=answer.error)
    call.copy = None
    if answer.outcome is Outcome.REFUSED:
        exchange.action = exchange.action if exchange.action is Action.THREAD_RESET else Action.REFUSED
        response.headers[headers.ACTION_HEADER] = exchange.action.value
    return response
