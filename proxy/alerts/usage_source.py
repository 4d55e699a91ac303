"""Sums over the ledger: reports on spend and thinking tokens, and the volumes that a share is measured against.

They scan a whole window of rows, so they are taken seldom, and outside the lock that the writer needs.
"""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from ..ledger import alert_queries as queries
from ..words import matches
from .records import Report, alert_id
from .settings import Alerts, Rule, Severity
from .wording import Wording, moment, span

_VOLUMES_EVERY = timedelta(seconds=10)
_TOTALS_EVERY = timedelta(seconds=60)
_DEFAULT_WINDOW_SECONDS = 3600
# An open alert ends a little under its limit, so that a sum that hovers there is one alert.
_ENDS_AT = 0.9
_COLUMNS = {"spend": "cost_nano_usd", "thinking_tokens": "thinking_tokens"}


class UsageSource:
    def __init__(self, settings: Alerts, wording: Wording) -> None:
        self._wording = wording
        self._rules = [rule for rule in settings.rules if rule.on in _COLUMNS and rule.severity is not Severity.OFF]
        self._share_windows = {rule.window_seconds or settings.window_seconds for rule in settings.rules if rule.share}
        self._volumes: dict[float, dict[str, int]] = {}
        self._totals: dict[Rule, dict[str, int]] = {}
        self._volumes_at: datetime | None = None
        self._totals_at: datetime | None = None

    def measure_volumes(self, connection: Connection, now: datetime) -> None:
        if not self._volumes_at or abs(now - self._volumes_at) >= _VOLUMES_EVERY:
            for window in self._share_windows:
                self._volumes[window] = queries.replaying_conversations(connection, now - timedelta(seconds=window))
            self._volumes_at = now

    def measure_totals(self, connection: Connection, now: datetime) -> bool:
        """Whether there are new sums to judge."""
        if not self._rules or (self._totals_at and abs(now - self._totals_at) < _TOTALS_EVERY):
            return False
        for rule in self._rules:
            self._totals[rule] = queries.totals(connection, _COLUMNS[rule.on], now - timedelta(seconds=_window(rule)))
        self._totals_at = now
        return True

    def volume(self, service: str, window_seconds: float) -> int:
        return self._volumes[window_seconds].get(service, 0)

    def reports(self, open_ids: Collection[str]) -> Iterator[Report]:
        if not (now := self._totals_at):
            return
        for rule, totals in self._totals.items():
            sums = {service: total for service, total in totals.items() if matches(service, rule.service)}
            limit = rule.above or 0
            cause = f"above_{limit:.15g}_in_{span(_window(rule)).replace(' ', '_')}"
            # Rules may share a limit and differ in who is told, or how loudly.
            route = [each for each in (rule.severity, *rule.receivers) if each]
            for service, total in ({rule.service: sum(sums.values())} if rule.together else sums).items():
                amount = total / 1e9 if rule.on == "spend" else total
                name = alert_id(service, rule.on, cause, *route)
                if amount > limit * (_ENDS_AT if name in open_ids else 1):
                    yield self._report(rule, name, service, cause, amount, now)

    def _report(self, rule: Rule, name: str, service: str, cause: str, amount: float, now: datetime) -> Report:
        window, since, limit = span(_window(rule)), now - timedelta(seconds=_window(rule)), rule.above or 0
        dollars = "${:,.2f}" if (limit or amount) >= 1 else "${:,.4f}"
        figure = dollars if rule.on == "spend" else "{:,.0f} thinking tokens"
        owner = self._wording.owner(service)
        lines = {
            "Impact": "Requests are not failing. This costs money for as long as it goes on.",
            "Owner": owner,
            "Used": f"{figure.format(amount)} in {window}, up to {moment(now)}.",
            "To fix it": "Look for a loop, a jump in traffic, a dearer model, a higher effort or a cache that misses.",
            "Details": f"thinkledger report --since {since:%Y-%m-%dT%H:%M}",
        }
        who = "all services" if service == "*" and rule.together else service
        return Report(
            id=name,
            service=service,
            kind=rule.on,
            cause=cause,
            severity=rule.severity or Severity.WARNING,
            since=since,
            headline=f"{who}: {figure.format(amount)} in {window}, against a limit of {figure.format(limit)}",
            lines={label: text for label, text in lines.items() if text},
            ending=f"The sum over {window} is back under the limit.",
            facts={"owner": owner, "amount": amount, "limit": limit, "window_seconds": _window(rule)},
            receivers=rule.receivers,
        )


def _window(rule: Rule) -> float:
    return rule.window_seconds or _DEFAULT_WINDOW_SECONDS
