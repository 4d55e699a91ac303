"""Everything the ledger knows about why one request lost thinking."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, func, select

from ..binding.advice import load_glossary
from ..binding.causes import Cause
from ..binding.findings import Finding, FindingKind
from ..binding.history import history_of
from ..wire.routes import Kind
from ..wire.values import Json
from . import verdicts
from .captures import load_capture
from .differences import difference
from .findings import CONFIRMED
from .lookups import KEYS_PER_QUERY, load_messages, load_origins
from .requests import blocks_sent, find_request, shown
from .retries import rejected_before, retry_of
from .schema import exchanges, incident_blocks, incidents

_BRIEF = ("id", "request_id", "started_at", "served_model", "client", "client_version")
_NOT_CAPTURED = "Not captured, or expired. With this service in `capture.services`, the next one is shown here."
_NOT_VISIBLE = "It lies in a credential, or past the length that capture keeps."


def explain(connection: Connection, either_id: str, capture_retention: timedelta) -> Json | None:
    if not (row := find_request(connection, either_id)):
        return None
    own = _Explainer(connection, row, capture_retention)
    rejected, retry = rejected_before(connection, row), retry_of(connection, row)
    return {
        "summary": own.summary(),
        "request": shown(row),
        "findings": own.findings(),
        "undecided": own.undecided(),
        "false_alarms": own.false_alarms(),
        "retry_of": rejected
        and {"request": shown(rejected), "findings": _Explainer(connection, rejected, capture_retention).findings()},
        "retried_as": retry and shown(retry),
    }


class _Explainer:
    def __init__(self, connection: Connection, row: Mapping[Any, Any], capture_retention: timedelta) -> None:
        self._connection, self._row, self._retention = connection, row, capture_retention
        self._glossary = load_glossary()
        self._verdict = verdicts.load(row["verdict"]) or verdicts.NOTHING_TO_SAY
        messages = load_messages(connection, row["history_id"]) if row["history_id"] else None
        self._signatures = {block.path: block.signature for block in history_of(messages or []).replayed()}

    def summary(self) -> str:
        """The answer in a sentence. It calls a request sound only on the API's word."""
        row, verdict = self._row, self._verdict
        if row["kind"] == Kind.OTHER:
            return "This is not a Messages request, so it has no thinking to judge."
        if row["kind"] == Kind.BATCH_ITEM and row["not_analysed"]:
            return "The ledger lacks this batch item's request, so the thinking that it carried is not judged."
        if why := row["not_analysed"]:
            return f"This request was not judged. {self._glossary.not_analysed.get(why, f'The reason is {why}.')}"
        if verdict.findings:
            return " ".join(dict.fromkeys(self._glossary.advice(f.cause, f.kind).what for f in verdict.findings))
        if self.false_alarms():
            return "The API kept thinking that the proxy expected it to remove."
        if not blocks_sent(row) and not self._signatures:
            return "This request carried no thinking blocks."
        if isinstance(row["reported"], list):
            return "No thinking was lost: the API's report lists no dropped block."
        if verdict.undecided:
            return "It is not known whether thinking was lost: some blocks are undecided, and no report came back."
        return "No loss is predicted, and no report came back to confirm that."

    def false_alarms(self) -> list[Json]:
        """Blocks that were predicted to go, and that the API's report leaves out."""
        if not self._row["false_alarms"]:
            return []
        found = {path for finding in self._verdict.findings for path in finding.paths}
        return [each for each in self._verdict.predicted() if each["path"] not in found]

    def findings(self) -> list[Json]:
        return [self._finding(finding) for finding in self._verdict.findings]

    def undecided(self) -> list[Json]:
        """Blocks whose fate the API's answer left open, or whose drop only the doubt accounts for."""
        suspected = [{"cause": cause.name, "at": cause.at} for cause in self._verdict.suspected]
        settled = {
            path
            for finding in self._verdict.findings
            if finding.fate in CONFIRMED and finding.kind is not FindingKind.UNPREDICTED_DROP
            for path in finding.paths
        }
        return [
            {
                "why": why,
                "meaning": self._glossary.doubts.get(why, why),
                "paths": still_open,
                "suspected": suspected if why not in ("never_seen", "thread_unknown") else [],
            }
            for why, paths in self._verdict.undecided.items()
            if (still_open := [path for path in paths if path not in settled])
        ]

    def _finding(self, finding: Finding) -> Json:
        advice, change = self._glossary.advice(finding.cause, finding.kind), finding.change
        signatures = [self._signatures[path] for path in finding.paths if path in self._signatures][-KEYS_PER_QUERY:]
        origins = load_origins(self._connection, signatures)
        first_lost = self._first_lost(finding, signatures)
        first = min(first_lost.values(), default=None) or self._first_in_conversation(finding)
        absent = self._row["parent"] if finding.kind is FindingKind.THINKING_NOT_RETURNED else None
        absent = absent or (change.made_by if change else None)
        briefs = self._briefs([first, absent, *(origin.exchange for origin in origins.values())])
        blocks = []
        for path in finding.paths:
            signature = self._signatures.get(path, b"")
            origin = origins.get(signature)
            made = {"model": origin.setting.model, "made_by": briefs.get(origin.exchange)} if origin else {}
            blocks.append({"path": path, "model": None, "made_by": None, "first_hit": first_lost.get(signature)} | made)
        return {
            "kind": finding.kind,
            "cause": finding.cause,
            "at": finding.at,
            "what": advice.what,
            "fate": finding.fate or None,
            "confirmed": finding.fate in CONFIRMED,
            "confirmation": self._glossary.fates.get(finding.fate),
            "blocks": blocks,
            "absent_thinking_made_by": briefs.get(absent),
            "first_carried_by": briefs.get(first),
            **self._difference(change),
            "next_step": advice.next,
        }

    def _same_fault(self, finding: Finding) -> list[Any]:
        column = incidents.c
        return [
            column.conversation == self._row["conversation"],
            column.kind == finding.kind,
            column.cause == finding.cause,
        ]

    def _first_lost(self, finding: Finding, signatures: list[bytes]) -> dict[bytes, str]:
        block = incident_blocks.c
        query = (
            select(block.signature, func.min(block.first_exchange))
            .join(incidents, incidents.c.id == block.incident)
            .where(block.signature.in_(signatures), *self._same_fault(finding))
        )
        return dict(self._connection.execute(query.group_by(block.signature)).all())

    def _first_in_conversation(self, finding: Finding) -> str | None:
        query = select(func.min(incidents.c.first_exchange)).where(*self._same_fault(finding))
        first: str | None = self._connection.scalar(query)
        return first

    def _briefs(self, ids: Iterable[str | None]) -> dict[str | None, Json]:
        query = select(*exchanges.c[_BRIEF]).where(exchanges.c.id.in_({each for each in ids if each}))
        return {row["id"]: {name: row[name] for name in _BRIEF} for row in self._connection.execute(query).mappings()}

    def _difference(self, change: Cause | None) -> Json:
        """The diff, where content capture holds both sides, or else why there is none."""
        if not change or not (change.before or change.after):
            return {"difference": None, "no_difference": None}
        sides = []
        for digest in (change.before, change.after):
            content = load_capture(self._connection, self._row["service"], digest, self._retention) if digest else None
            if digest and content is None:
                return {"difference": None, "no_difference": _NOT_CAPTURED}
            sides.append(content)
        lines = difference(*sides)
        return {"difference": lines or None, "no_difference": None if lines else _NOT_VISIBLE}
