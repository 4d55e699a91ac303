"""Reports on newly affected conversations and on unpriced models, from the rows written since the last round."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import Connection

from ..binding.answers import Fate
from ..binding.findings import FindingKind
from ..binding.turn_findings import NEVER_RETURNED
from ..ledger import alert_queries as queries
from ..ledger import alert_state
from ..ledger.alert_queries import Affected
from ..ledger.alert_schema import alert_tallies
from ..ledger.findings import Filter, latest_conversations
from ..ledger.revisions import last_seq
from ..words import counted
from .records import Report, Sample, Tally, alert_id
from .rules import Route, finding_route, own_rule
from .settings import Alerts, Severity
from .wording import CLEARED, EXPLAINED, SAMPLES, Wording, moment, rejected_in, span

MOST_TALLIES = 500
OVERFLOW = "(other services)"
_UNPRICED = "unpriced"
_UNPRICED_SECONDS = 3600
_ROWS_PER_ROUND = 20_000


class FindingSource:
    def __init__(self, settings: Alerts, wording: Wording, volume: Callable[[str, float], int]) -> None:
        """`volume` says how many of a service's conversations replayed thinking in a window."""
        self._settings, self._wording, self._volume = settings, wording, volume
        self.seen: list[Affected] = []
        """What the latest round read, quiet or not."""
        self.cleared: dict[str, str] = {}
        """The alerts from which the latest round took a conversation back, each with the reason."""

    def reports(self, connection: Connection, now: datetime, open_ids: Collection[str]) -> list[Report]:
        records = alert_state.Records(connection, alert_tallies, Tally)
        tallies, self.seen, self.cleared = records.loaded, [], {}
        after = alert_state.cursor(connection)
        if (through := min(last_seq(connection), after + _ROWS_PER_ROUND)) > after:
            if any(tally.cause == NEVER_RETURNED or tally.fate == Fate.UNCONFIRMED for tally in tallies.values()):
                self._take_back(connection, tallies, queries.newly_cleared(connection, after, through))
            self.seen = queries.newly_affected(connection, after, through)
            self.seen += queries.rejected_again(connection, after, through)
            self.seen.sort(key=lambda each: each.seq)
            self._add_findings(connection, tallies, now)
            self._drop_explained(connection, tallies.values())
            for each in queries.newly_unpriced(connection, after, through):
                model = each.model if _has_room(tallies, "", _UNPRICED, each.model, "") else "(other models)"
                tally = _tally(tallies, "", _UNPRICED, model, "")
                tally.add(each.requests, each.first_at, now, _UNPRICED_SECONDS)
            alert_state.move_cursor(connection, through)

        reports = [*self._unpriced(tallies.values(), now), *self._findings(connection, tallies.values(), now, open_ids)]
        records.save({name: tally for name, tally in tallies.items() if tally.total})
        return reports

    def _route_if_news(self, each: Affected) -> Route | None:
        """A retry that confirms a prediction, or a rejection that turns into a drop, is the same conversation."""
        route = finding_route(self._settings, *each[:4])
        if not route or each.fate == Fate.REJECTED:
            return route
        earlier = (finding_route(self._settings, *each[:3], fate) for fate in each.earlier)
        return None if any(old and old.severity.rank >= route.severity.rank for old in earlier) else route

    def _add_findings(self, connection: Connection, tallies: dict[str, Tally], now: datetime) -> None:
        latest: dict[str, list[Affected]] = defaultdict(list)
        for each in self.seen:
            service, kind, cause, fate = each[:4]
            if not (route := self._route_if_news(each)):
                continue
            # Tallies of one route are added up, and a conversation that goes on to be rejected is still one.
            same = [old for old in each.earlier if finding_route(self._settings, service, kind, cause, old) == route]
            if same and (before := tallies.get(alert_id(service, kind, cause, same[0]))):
                before.take_back(each.earlier[same[0]])
            if not _has_room(tallies, service, kind, cause, fate):
                service = OVERFLOW
            _tally(tallies, service, kind, cause, fate).add(1, each.first_at, now, route.window_seconds, each.seq)
            latest[alert_id(service, kind, cause, fate)].append(each)
        for name, affected in latest.items():
            new = _samples(connection, {each.exchange: each.at for each in affected[-SAMPLES:]})
            tallies[name].samples = [*tallies[name].samples, *new][-SAMPLES:]

    def _take_back(self, connection: Connection, tallies: dict[str, Tally], cleared: list[Affected]) -> None:
        for each in filter(self._route_if_news, cleared):
            if not (tally := tallies.get(alert_id(*each[:4]))) or not tally.take_back(each.seq):
                continue
            self.cleared[alert_id(*each[:3])] = CLEARED
            tally.samples = [sample for sample in tally.samples if sample.id != each.exchange]
            if tally.total and not tally.samples:
                standing = latest_conversations(connection, Filter(*each[:4]), 1)
                tally.samples = _samples(connection, {line["first_id"]: line["at"] for line in standing})

    def _drop_explained(self, connection: Connection, tallies: Collection[Tally]) -> None:
        """A rejection is filed at once, and under its cause when another replica brings the blocks' origins."""
        for tally in tallies:
            names = (tally.service, tally.kind, tally.cause, tally.fate)
            unexplained = tally.kind == FindingKind.UNPREDICTED_DROP and tally.total and tally.service != OVERFLOW
            if unexplained and not latest_conversations(connection, Filter(*names, since=tally.since), 1):
                tally.slots, tally.earlier = [], None
                self.cleared[alert_id(*names[:3])] = EXPLAINED

    def _findings(
        self, connection: Connection, tallies: Collection[Tally], now: datetime, open_ids: Collection[str]
    ) -> Iterator[Report]:
        faults: dict[str, dict[Route, list[Tally]]] = defaultdict(lambda: defaultdict(list))
        for tally in tallies:
            if tally.kind == _UNPRICED:
                continue
            if tally.total and (
                route := finding_route(self._settings, tally.service, tally.kind, tally.cause, tally.fate)
            ):
                tally.age(now, route.window_seconds)
                faults[alert_id(tally.service, tally.kind, tally.cause)][route].append(tally)
            else:
                tally.slots, tally.earlier = [], None  # all were taken back, or the rules have changed

        for name, routes in faults.items():
            met = []
            for route, group in routes.items():
                if self._meets(route, group) or (name in open_ids and _still_failing(connection, route, group, now)):
                    met.append(route)
                else:
                    for tally in group:
                        tally.earlier = None
            if met:
                yield self._report(met, routes)

    def _report(self, met: list[Route], routes: dict[Route, list[Tally]]) -> Report:
        route = max(met, key=lambda each: (each.severity.rank, rejected_in(routes[each])))
        group = routes[route]
        others = [tally for each in routes if each != route for tally in routes[each] if tally.total]
        volume = self._volume_for(route, group) if route.rule.share else None
        return self._wording.finding(group, others, route, volume)

    def _meets(self, route: Route, group: list[Tally]) -> bool:
        rule, recent = route.rule, sum(tally.recent for tally in group)
        if recent < rule.count or not rule.share:
            return recent >= rule.count
        volume = self._volume_for(route, group)
        return volume >= rule.min_volume and recent / volume >= rule.share

    def _volume_for(self, route: Route, group: list[Tally]) -> int:
        # The volume is measured less often, and by when requests began, so it can lack the affected themselves.
        return max(self._volume(group[0].service, route.window_seconds), sum(tally.recent for tally in group))

    def _unpriced(self, tallies: Collection[Tally], now: datetime) -> Iterator[Report]:
        for tally in tallies:
            if tally.kind != _UNPRICED:
                continue
            model, rule = tally.cause, own_rule(self._settings, _UNPRICED, tally.cause)
            tally.age(now, _UNPRICED_SECONDS)
            if not tally.recent or rule.severity is Severity.OFF:
                tally.earlier = None
                continue
            yield Report(
                id=alert_id(_UNPRICED, model),
                service=None,
                kind=_UNPRICED,
                cause=model,
                severity=rule.severity or Severity.WARNING,
                since=tally.since,
                headline=f"no price for {model}, so its cost is unknown",
                lines={
                    "Impact": "Users are not affected, so this can wait. Cost reports and spend alerts leave out "
                    "these requests. Their tokens are recorded.",
                    "Affected": f"{counted(tally.total, 'request')} since {moment(tally.since)}.",
                    "To fix it": "Give the model's rates under [prices], or upgrade thinkledger. Restart it, and run "
                    "`thinkledger reprice`.",
                    "Details": f"thinkledger report --by service,model --since {tally.since:%Y-%m-%dT%H:%M}",
                },
                ending=f"No request for this model has gone unpriced for {span(_UNPRICED_SECONDS)}. "
                "`thinkledger reprice` prices the earlier ones.",
                facts={"model": model, "requests": tally.total},
                happened=True,
                receivers=rule.receivers,
            )


def _samples(connection: Connection, places: dict[str, str | None]) -> list[Sample]:
    found = queries.samples(connection, places)
    return [msgspec.structs.replace(found[each], at=at) for each, at in places.items() if each in found]


def _has_room(tallies: dict[str, Tally], *names: str) -> bool:
    """Callers choose their service's name, and must not be able to open alerts without end."""
    return len(tallies) < MOST_TALLIES or alert_id(*names) in tallies


def _tally(tallies: dict[str, Tally], service: str, kind: str, cause: str, fate: str) -> Tally:
    return tallies.setdefault(alert_id(service, kind, cause, fate), Tally(service, kind, cause, fate))


def _still_failing(connection: Connection, route: Route, group: list[Tally], now: datetime) -> bool:
    """More failures in the same conversations are no news, but neither is the fault resolved."""
    if not rejected_in(group) or route.rule.count > 1 or route.rule.share:
        return False
    since = now - timedelta(seconds=route.window_seconds)
    return queries.has_rejected(connection, group[0].service, group[0].kind, group[0].cause, since)
