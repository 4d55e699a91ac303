"""Sending a request upstream: once, or again after a 400 that policy has an answer to."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
from multidict import CIMultiDict

from ..exchange import Additions
from ..health import Health, Trouble
from ..policy.splice import with_additions
from ..wire.endpoints import request_id
from ..wire.errors import BINDING_BETA, classify
from ..wire.values import label
from . import headers
from .analysis import ON_LOOP_BYTES
from .call import Call, OwnAnswer
from .child import ON_THREAD_BYTES, Children
from .compression import TooLargeError, decompressed
from .destinations import Destinations
from .response_copy import ResponseCopy
from .steering import AS_SENT, Plan, Steering
from .upstream_response import Payload, UpstreamResponse

_LONGEST_ERROR = 1 << 20


class Answered(NamedTuple):
    response: UpstreamResponse
    opening: bytes
    """The part of its body that was read, and copied, to decide on another attempt."""


class Attempts:
    def __init__(self, destinations: Destinations, steering: Steering, children: Children, health: Health) -> None:
        self.destinations, self._steering, self._health = destinations, steering, health
        self._children = children

    async def answer(self, call: Call, target: str) -> Answered:
        # A body that was streamed through cannot be sent twice, so nothing is added that upstream might refuse.
        plan = await self._first_plan(call) if call.observed and call.body.held is not None else AS_SENT
        while True:
            response = await self._send(call, target, plan)
            try:
                may_retry = call.observed and response.status == 400
                opening = await _read_error(call, response) if may_retry else b""
                following = await self._following(call, plan) if may_retry or plan.refused else None
            except BaseException:
                response.close()
                raise
            if not following:
                return Answered(response, opening)
            response.close()
            plan = following

    async def _following(self, call: Call, plan: Plan) -> Plan | None:
        """Tell policy how an attempt went. It may ask for another."""
        assert call.copy and call.exchange.status
        try:
            if call.exchange.status < 300:
                await self._steering.accepted(call, plan)
            elif (error := call.copy.reply.error) is not None:
                return self._steering.next_plan(call, plan, classify(error))
        except OwnAnswer:
            raise
        except Exception as error:
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
        return None

    async def _first_plan(self, call: Call) -> Plan:
        try:
            return await self._steering.first_plan(call)
        except OwnAnswer:
            raise
        except Exception as error:
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
            return AS_SENT

    async def _send(self, call: Call, target: str, plan: Plan) -> UpstreamResponse:
        exchange = call.exchange
        forwarded = headers.for_upstream(call.headers, observed=call.observed or call.batch is not None)
        payload: Payload = call.body.stream() if call.body.held is None else call.body.held
        betas, in_body = call.betas(), call.endpoint.beta_in_body
        exchange.added, exchange.action = plan.additions, plan.action
        if plan.additions.beta:
            if BINDING_BETA in betas:
                exchange.added = msgspec.structs.replace(plan.additions, beta=False)
            if not in_body:
                forwarded[headers.BETA_HEADER] = headers.with_binding_beta(betas)
        if (exchange.added.behavior or (in_body and exchange.added.beta)) and isinstance(payload, bytes):
            payload = await self._spliced(call, payload, forwarded)

        exchange.attempts += 1
        exchange.status = exchange.request_id = call.copy = None
        response = await call.destination.send(exchange.method, target, forwarded, payload)
        received = response.headers
        exchange.status, exchange.first_byte_ms = response.status, call.elapsed_ms()
        exchange.request_id = request_id(received)
        exchange.organization = label(received.get("anthropic-organization-id"))
        exchange.workspace = label(received.get("anthropic-workspace-id"))
        exchange.diagnosis = label(received.get("anthropic-thinking-prefix-mismatch"), 500) or exchange.diagnosis
        if call.observed or response.status >= 400:
            call.copy = ResponseCopy(
                response.status, received, self._health, call.endpoint.reader(response.status, received)
            )
        return response

    async def _spliced(self, call: Call, body: bytes, forwarded: CIMultiDict[str]) -> bytes:
        """The body with the additions in it. One that came compressed goes on uncompressed."""
        exchange, encoding = call.exchange, call.body.encoding
        splice = partial(with_additions, additions=exchange.added, dialect=call.endpoint.dialect)
        try:
            is_brief = not encoding and len(body) <= ON_LOOP_BYTES
            spliced = splice(body) if is_brief else await self._off_loop(splice, body, encoding)
        except Exception as error:
            self._health.report_bug(Trouble.ANALYSIS_FAILED, error)
            exchange.added, exchange.action = Additions(exchange.added.beta and not call.endpoint.beta_in_body), None
            return body
        forwarded.popall("content-encoding", None)
        return spliced

    async def _off_loop(self, splice: Callable[[bytes], bytes], body: bytes, encoding: str) -> bytes:
        try:
            return await asyncio.to_thread(lambda: splice(decompressed(body, encoding, ON_THREAD_BYTES)))
        except TooLargeError:
            return await self._children.run(splice, body, encoding)


async def _read_error(call: Call, response: UpstreamResponse) -> bytes:
    assert call.copy
    call.copy.feed(opening := await response.read_up_to(_LONGEST_ERROR))
    if response.content.at_eof():
        call.copy.close()
    return opening
