"""The made-up alert that tests a receiver. It goes straight out, and needs no ledger."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime

from ..binding.answers import Fate
from ..binding.causes import CauseName
from ..binding.findings import FindingKind
from ..settings import Settings
from .lifecycle import notice_id
from .records import Notice, Sample, Tally
from .rules import Route
from .senders import attempt, sender_for
from .settings import Rule, Severity
from .wording import Wording


async def send_samples(settings: Settings, names: Collection[str]) -> dict[str, str | None]:
    """Why each receiver failed, or None."""
    now = datetime.now(UTC)
    route = Route(Rule(), Severity.INFO, settings.alerts.window_seconds)
    tally = Tally("example-service", FindingKind.HISTORY_CHANGED, CauseName.SYSTEM_RERENDERED, Fate.REJECTED)
    tally.samples = [Sample("tl_example", "system.0", "req_example", "claude-opus-5-5", "example-client 1.0")]
    tally.add(1, now, now, route.window_seconds)
    report = Wording(settings.teams).finding([tally], [], route, None)

    senders = {each.name: sender_for(each, settings) for each in settings.alerts.receivers if each.name in names}
    failures = await asyncio.gather(
        *(
            attempt(sender, Notice(notice_id(), name, "test", now, report, (route.severity,)), now)
            for name, sender in senders.items()
        )
    )
    return {name: failure.why if failure else None for name, failure in zip(senders, failures, strict=True)}
