"""The result of a checked run: what it found, what it exercised, and the exit status that follows."""

import enum
from collections import Counter
from collections.abc import Iterator

from sqlalchemy import Connection, select

from ..billing.book import PriceBook
from ..binding.advice import load_glossary
from ..binding.answers import Fate
from ..binding.findings import FindingKind
from ..binding.models import ModelTable
from ..binding.turn_findings import NEVER_RETURNED
from ..exchange import Outcome
from ..ledger import findings, verdicts
from ..ledger.requests import Filter, blocks_sent
from ..ledger.schema import exchanges
from ..wire.routes import Kind
from ..wire.values import Json, mapping, mappings
from .outlook import forecast
from .throwaway import Ending

_LOSE_NOTHING = (FindingKind.CACHE_RESTARTED, FindingKind.NO_ANSWER)
_COUNTS = ("requests", "follow_ups", "replaying_thinking", "failed", "not_analysed")
FEATURES = ("tool_loops", "streaming", "threads", "compaction", "tool_changes", "model_switches")


class Result(enum.IntEnum):
    """The values are exit statuses. 2 is click's, for a check that was set up wrongly."""

    CLEAN = 0
    THINKING_LOST = 1
    INCONCLUSIVE = 3
    COMMAND_FAILED = 4


def assess(
    connection: Connection, table: ModelTable, target: str | None, accepted: set[tuple[str, str]], ending: Ending
) -> Json:
    exercised = _exercised(connection)
    foreseen: list[Json] = []
    conclusive, undecided = exercised["replaying_thinking"] > 0, 0
    if target:
        lines = forecast(connection, table, PriceBook(), target, Filter(), lambda _done, _total: None)
        foreseen = [each for line in lines for each in _foreseen(line)]
        conclusive = any(line["sound"] + line["rejected"] + _drops(line) for line in lines)
        undecided = sum(line["undecided"] for line in lines)
    found = [*_observed(connection, foreseen), *foreseen]
    for finding in found:
        finding["accepted"] = (finding["service"], finding["cause"]) in accepted

    if any(finding["fails"] and not finding["accepted"] for finding in found):
        result = Result.THINKING_LOST
    elif ending.failure:
        result = Result.COMMAND_FAILED
    else:
        result = Result.CLEAN if conclusive else Result.INCONCLUSIVE
    unseen = sorted(accepted - {(finding["service"], finding["cause"]) for finding in found})
    return {
        "result": result.name.lower(),
        "exit_status": result.value,
        "target": target,
        "command": {"status": ending.status, "failure": ending.failure},
        "findings": found,
        "baseline_not_seen": [{"service": service, "cause": cause} for service, cause in unseen],
        "exercised": exercised,
        "undecided_conversations": undecided,
    }


def _drops(line: Json) -> int:
    """Conversations that lose thinking which they did send back."""
    return sum(cause["conversations"] for cause in line["causes"] if cause["cause"] != NEVER_RETURNED)


def _finding(service: str, source: Json, effect: str, *, fails: bool = True) -> Json:
    shared = {name: source.get(name) for name in ("at", "conversations", "requests", "what", "next")}
    return {"service": service, "cause": source["cause"], "effect": effect, "fails": fails} | shared


def _observed(connection: Connection, foreseen: list[Json]) -> Iterator[Json]:
    """What happened in the run, other than what the forecast names. A real loss counts, whatever the target."""
    glossary, named = load_glossary(), {(each["service"], each["cause"]) for each in foreseen}
    for line in findings.list_findings(connection, findings.Filter()):
        if (line["service"], line["cause"]) not in named:
            advice = glossary.advice(line["cause"], line["kind"])
            fails = line["fate"] != Fate.LATENT and line["kind"] not in _LOSE_NOTHING
            words = {"what": advice.what, "next": advice.next}
            yield _finding(line["service"], line | words, line["fate"] or line["kind"], fails=fails)


def _foreseen(line: Json) -> Iterator[Json]:
    for cause in line["causes"]:
        effect = "would_be_rejected" if cause["effect"] == "rejected" else "would_lose_thinking"
        yield _finding(line["service"], cause, effect)
    for setting in line["refused_settings"]:
        yield _finding(line["service"], setting, "would_be_refused")


def _exercised(connection: Connection) -> dict[str, int]:
    """How many requests there were of each sort."""
    row, parent = exchanges.c, exchanges.alias()
    earlier = (parent.c[name].label(f"parent_{name}") for name in ("model", "tools_id", "stop_reason", "produced"))
    query = select(exchanges, *earlier).outerjoin(parent, parent.c.id == row.parent).where(row.kind == Kind.MESSAGE)
    counts = Counter(dict.fromkeys((*_COUNTS, *FEATURES), 0))
    for each in connection.execute(query, execution_options={"yield_per": 1000}):
        verdict = verdicts.load(each.verdict)
        sent = blocks_sent(each._mapping)
        # A thread's earlier blocks are held by the API, and not sent.
        held = each.details.get("thread") == "continue" and each.parent_produced
        steps = [part.get("type") for part in mappings(mapping(each.usage).get("iterations"))]
        sorts = {
            "requests": True,
            "follow_ups": each.parent or sent,
            "replaying_thinking": verdict and (held or sent > len(verdict.undecided_paths())),
            "failed": each.outcome != Outcome.COMPLETED,
            "not_analysed": each.not_analysed,
            "tool_loops": each.parent_stop_reason == "tool_use",
            "streaming": each.details.get("stream"),
            "threads": each.details.get("thread"),
            "compaction": "compaction" in (each.stop_reason, *steps),
            "tool_changes": each.parent and each.parent_tools_id != each.tools_id,
            "model_switches": each.parent and each.parent_model != each.model,
        }
        counts.update(name for name, applies in sorts.items() if applies)
    return dict(counts)
