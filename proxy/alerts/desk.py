"""One round of alerting over one store: ask the sources, advance every alert, and queue the notices that are due.

A round is one transaction under the store's write lock. That is why replicas send one alert between them, and why a
restart at any moment neither loses a notice nor makes a second.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection

from ..ledger import alert_outbox as outbox
from ..ledger import alert_state
from ..ledger.alert_queries import Affected
from ..ledger.revisions import last_seq
from . import lifecycle
from .courier import Clock, Store
from .finding_source import FindingSource
from .recorder_source import RecorderSource
from .records import Alert, Report, Silence
from .settings import Alerts
from .usage_source import UsageSource
from .wording import Wording

_EXPIRE_EVERY = timedelta(minutes=10)


class Desk(ABC):
    def __init__(self, settings: Alerts, store: Store, clock: Clock) -> None:
        self.store = store
        self.alerts: Sequence[Alert] = ()
        """Those that were open after the latest round."""
        self.waiting: dict[str, int] = {}
        """Notices not yet delivered, by receiver."""
        self._settings, self._clock = settings, clock
        self._expired_at: datetime | None = None

    @abstractmethod
    def round(self) -> None:
        """Blocks on the store."""

    @abstractmethod
    def _reports(self, connection: Connection, now: datetime, open_now: Mapping[str, Alert]) -> list[Report]: ...

    def next_notice(self) -> datetime | None:
        """When a group wait ends. The other intervals are long, and need no such care."""
        pending = (alert for alert in self.alerts if alert.state == "pending")
        return min((lifecycle.wait_ends(alert, self._settings) for alert in pending), default=None)

    def _advance(self, silences: Sequence[Silence]) -> None:
        with self.store.writing() as connection:
            now = self._clock()
            records = alert_state.open_alerts(connection)
            reports = {report.id: report for report in self._reports(connection, now, records.loaded)}
            opened = {name: Alert(report, now) for name, report in reports.items()}
            alerts = {}
            for name, before in (opened | records.loaded).items():
                alert, notices = lifecycle.advance(before, reports.get(name), now, self._settings, silences)
                outbox.add(connection, notices)
                if alert:
                    alerts[name] = alert
            records.save(alerts)
            if not self._expired_at or now - self._expired_at >= _EXPIRE_EVERY:
                outbox.expire(connection, now)
                self._expired_at = now
            waiting = outbox.waiting(connection)
        self.alerts, self.waiting = list(alerts.values()), waiting


class LedgerDesk(Desk):
    """Alerts on what the ledger holds."""

    def __init__(
        self,
        settings: Alerts,
        store: Store,
        clock: Clock,
        wording: Wording,
        on_affected: Callable[[list[Affected]], None],
    ) -> None:
        super().__init__(settings, store, clock)
        self.silences: Sequence[Silence] = ()
        self._usage = UsageSource(settings, wording)
        self._findings = FindingSource(settings, wording, self._usage.volume)
        self._on_affected = on_affected

    def round(self) -> None:
        now = self._clock()
        with self.store.reading() as connection:
            self.silences = alert_state.silences(connection, now)
            if not (self._usage.measure_totals(connection, now) or _has_work(connection)):
                self.alerts, self.waiting = (), {}
                return
            self._usage.measure_volumes(connection, now)
        self._advance(self.silences)
        self._on_affected(self._findings.seen)

    def _reports(self, connection: Connection, now: datetime, open_now: Mapping[str, Alert]) -> list[Report]:
        reports = [*self._findings.reports(connection, now, open_now), *self._usage.reports(open_now)]
        # This stands only where no new report replaces it: then the alert is not sent, or ends with the reason.
        for name, ending in self._findings.cleared.items():
            if alert := open_now.get(name):
                alert.report = msgspec.structs.replace(alert.report, happened=False, ending=ending)
        return reports


class OwnDesk(Desk):
    """Alerts on this process. It goes by the silences that the ledger held when it was last read."""

    def __init__(
        self, settings: Alerts, store: Store, clock: Clock, source: RecorderSource, ledger: LedgerDesk
    ) -> None:
        super().__init__(settings, store, clock)
        self._source, self._ledger = source, ledger
        self._current: list[Report] = []

    def round(self) -> None:
        self._current = self._source.reports(self._clock())
        if self._current or self.alerts or self.waiting or not self._expired_at:
            self._advance(self._ledger.silences)

    def _reports(self, connection: Connection, now: datetime, open_now: Mapping[str, Alert]) -> list[Report]:
        return self._current


def _has_work(connection: Connection) -> bool:
    """Asked without the write lock, which an idle server then never takes."""
    return bool(
        last_seq(connection) > alert_state.cursor(connection)
        or alert_state.holds_any(connection)
        or outbox.waiting(connection)
    )
