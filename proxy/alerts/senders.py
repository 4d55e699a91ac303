"""One attempt to hand a notice to a receiver. A receiver's URL is a secret, so no failure quotes one."""

import asyncio
import contextlib
import os
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Protocol

import aiohttp
import orjson

from ..problems import SetupError
from ..settings import Settings
from ..threads import in_own_thread
from ..tls import trusting
from . import payloads, wording
from .records import Notice
from .settings import Receiver

TIMEOUT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 3600
_APPRISE_TYPES = {"critical": "failure", "warning": "warning", "info": "info"}
# Slack's documented answers. Any other body could echo the URL.
_SLACK_ERRORS = (
    b"action_prohibited",
    b"channel_is_archived",
    b"channel_not_found",
    b"invalid_blocks",
    b"invalid_payload",
    b"invalid_token",
    b"no_service",
    b"no_team",
    b"team_disabled",
)


class Failure(NamedTuple):
    why: str
    final: bool = False
    """A retry cannot help."""
    wait_seconds: float = 0
    """How long the receiver asked to be left alone."""


class Sender(Protocol):
    async def send(self, notice: Notice, now: datetime) -> Failure | None: ...


def sender_for(receiver: Receiver, settings: Settings) -> Sender:
    return _Apprise(receiver) if receiver.kind == "apprise" else _Http(receiver, settings)


async def attempt(sender: Sender, notice: Notice, now: datetime, seconds: float = TIMEOUT_SECONDS) -> Failure | None:
    try:
        async with asyncio.timeout(seconds):
            return await sender.send(notice, now)
    except TimeoutError:
        return Failure(f"no answer in {seconds:g} s")
    except aiohttp.ClientSSLError:
        return Failure("TLS failed; check the certificate and `ca_file`")
    except aiohttp.ClientConnectorDNSError:
        return Failure("no such host")
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        return Failure(os.strerror(number).lower() if number and number > 0 else type(error).__name__)


class _Http:
    def __init__(self, receiver: Receiver, settings: Settings) -> None:
        self._receiver, self._proxy = receiver, settings.outbound_proxy
        self._tls = trusting(settings.ca_file)

    async def send(self, notice: Notice, now: datetime) -> Failure | None:
        receiver = self._receiver
        if receiver.routing_key:
            documents = payloads.pagerduty(notice, receiver.routing_key.get_secret_value().strip())
        else:
            documents = [payloads.slack(notice) if receiver.kind == "slack" else payloads.webhook(notice)]
        # Notices are rare, so a connection that is kept would only go stale.
        async with aiohttp.ClientSession(trust_env=True, proxy=self._proxy) as session:
            for document in documents:
                body = orjson.dumps(document, option=orjson.OPT_UTC_Z)
                headers = {"content-type": "application/json", "user-agent": "thinkledger"}
                if receiver.kind == "webhook":
                    headers |= payloads.webhook_headers(notice, body, receiver.signing_key, now)
                async with session.post(
                    receiver.address, data=body, headers=headers, ssl=self._tls, allow_redirects=False
                ) as response:
                    if response.status // 100 != 2:
                        return await self._refusal(response, now)
        return None

    async def _refusal(self, response: aiohttp.ClientResponse, now: datetime) -> Failure:
        status, said = response.status, await response.content.read(64)
        why = f"HTTP {status} {said.decode()}" if said in _SLACK_ERRORS else f"HTTP {status}"
        # Slack and PagerDuty say not to repeat what they refuse. Somebody's own endpoint may be mid-deploy.
        refused = status // 100 == 4 and status not in (408, 429)
        final = status == 410 if self._receiver.kind == "webhook" else refused
        return Failure(why, final, _retry_after(response.headers.get("retry-after", ""), now))


def _retry_after(text: str, now: datetime) -> float:
    with contextlib.suppress(ValueError, TypeError):
        seconds = int(text) if text.isdecimal() else (parsedate_to_datetime(text) - now).total_seconds()
        return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
    return 0


class _Apprise:
    def __init__(self, receiver: Receiver) -> None:
        try:
            import apprise
        except ImportError:
            raise SetupError("an apprise receiver needs thinkledger's `notify` extra, which is not installed") from None
        self._apprise = apprise.Apprise()
        if not self._apprise.add(receiver.address):
            raise SetupError(f"alerts.receivers: apprise does not accept the `url` of {receiver.name}")

    async def send(self, notice: Notice, now: datetime) -> Failure | None:
        title, body = payloads.defused(wording.title(notice)), payloads.defused(wording.body(notice))
        kind = "success" if notice.status == "resolved" else _APPRISE_TYPES[notice.report.severity]
        sent = await in_own_thread(lambda: self._apprise.notify(body, title, kind, body_format="text"))
        return None if sent else Failure("apprise could not deliver it")
