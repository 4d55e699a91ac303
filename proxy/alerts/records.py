"""The values that alerting passes around and stores. Add fields with a default: these outlive an upgrade."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from blake3 import blake3

from ..words import matches
from .settings import Severity

Status = Literal["firing", "resolved"]
Reason = Literal["new", "escalated", "changed", "repeat", "resolved", "test"]


def alert_id(*names: str) -> str:
    """The same on every replica, and safe in a command."""
    return "al_" + blake3("\n".join(names).encode()).hexdigest(6)


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """One fault as it stands."""

    id: str
    service: str | None
    kind: str
    cause: str
    severity: Severity
    since: datetime
    headline: str
    lines: dict[str, str]
    """The message, by label."""
    ending: str
    """What to say once it is over."""
    facts: dict[str, Any] = {}
    """The same for programs."""
    extent: int = 0
    """When this grows, there is news."""
    happened: bool = False
    """It tells of events, so it is sent even if it is over before the group wait is."""
    receivers: tuple[str, ...] = ()


class Told(msgspec.Struct, frozen=True):
    """What a receiver last heard of an alert."""

    at: datetime
    extent: int
    severities: tuple[Severity, ...]
    """Each that it has been sent, the latest last."""


class Alert(msgspec.Struct):
    report: Report
    opened_at: datetime
    state: Literal["pending", "firing", "silenced", "resolving"] = "pending"
    told: dict[str, Told] = {}


class Notice(msgspec.Struct, frozen=True):
    id: str
    receiver: str
    reason: Reason
    at: datetime
    report: Report
    severities: tuple[Severity, ...]

    @property
    def status(self) -> Status:
        return "resolved" if self.reason == "resolved" else "firing"


class Silence(NamedTuple):
    id: str
    alert: str
    service: str
    kind: str
    cause: str
    until: datetime
    reason: str | None

    def covers(self, report: Report, now: datetime) -> bool:
        names = (report.id, report.service or "", report.kind, report.cause)
        return now < self.until and all(map(matches, names, (self.alert, self.service, self.kind, self.cause)))


class Sample(msgspec.Struct, frozen=True):
    """The request in which a conversation was first affected."""

    id: str
    at: str | None = None
    request_id: str | None = None
    model: str | None = None
    client: str | None = None
    recovered: bool = False
    model_before: str | None = None
    client_before: str | None = None


class Slot(msgspec.Struct):
    """Events that were noticed at about the same time."""

    noticed_at: datetime
    first_at: datetime
    count: int = 0
    seq: int = 0
    """Where in the ledger the first of them is."""


class Tally(msgspec.Struct):
    """Recent events of one sort. They age from when they reached the ledger, so a late one is still news."""

    service: str
    kind: str
    cause: str
    fate: str
    slots: list[Slot] = []
    earlier: Slot | None = None
    """Those that have left the window while their alert has been open."""
    samples: list[Sample] = []

    @property
    def recent(self) -> int:
        return sum(slot.count for slot in self.slots)

    @property
    def total(self) -> int:
        return self.recent + (self.earlier.count if self.earlier else 0)

    @property
    def since(self) -> datetime:
        return min(slot.first_at for slot in (*self.slots, self.earlier) if slot and slot.count)

    def add(self, count: int, first_at: datetime, now: datetime, window_seconds: float, seq: int = 0) -> None:
        width = window_seconds / 60
        if not self.slots or self.slots[-1].noticed_at.timestamp() // width != now.timestamp() // width:
            self.slots.append(Slot(now, first_at, seq=seq))
        last = self.slots[-1]
        last.noticed_at, last.first_at, last.count = now, min(first_at, last.first_at), last.count + count

    def take_back(self, seq: int) -> bool:
        """Whether the event at this place in the ledger was still counted."""
        slot = next((each for each in (*self.slots[::-1], self.earlier) if each and each.seq <= seq), None)
        if not slot or not slot.count:
            return False
        slot.count -= 1
        return True

    def age(self, now: datetime, window_seconds: float) -> None:
        while self.slots and (now - self.slots[0].noticed_at).total_seconds() >= window_seconds:
            slot = self.slots.pop(0)
            if self.earlier:
                self.earlier.count += slot.count
                self.earlier.first_at = min(self.earlier.first_at, slot.first_at)
            else:
                self.earlier = slot
