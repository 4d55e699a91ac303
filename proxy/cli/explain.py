"""`thinkledger explain`."""

import shutil
import textwrap

import click

from ..ledger import explanation
from ..ledger.requests import blocks_sent
from ..problems import SetupError
from ..settings import Settings
from ..wire.values import Json
from ..words import counted
from . import options
from .output import Printer, cell, print_document
from .reading import open_ledger

_BLOCKS_SHOWN = 10
_LABEL_WIDTH = 15
_CSV_REQUEST = ("id", "request_id", "started_at", "service")
_CSV_FIELDS = (
    *_CSV_REQUEST,
    *("kind", "cause", "at", "fate", "confirmed", "path", "model", "made_by", "first_carried_by", "what", "next_step"),
)
_COLOURS = {"-": "red", "+": "green", "@": "cyan"}
_ACTIONS = {
    "recovered": "The API rejected this conversation, so the proxy sent the request with drop_block.",
    "refused": "The proxy answered this request itself, and sent nothing upstream.",
    "resent": "Upstream refused what the proxy had added, so the request went again as the client sent it.",
    "withheld": "The proxy added nothing, since upstream had lately refused additions for this key and model.",
    "thread_reset": "The proxy answered thread_not_found, so that the client would replay its thread.",
}


@click.command()
@click.argument("either_id", metavar="ID", type=lambda text: options.name(text.strip()))
@options.output_format
@options.with_settings()
def explain(settings: Settings, either_id: str, form: str) -> None:
    """Say what one request lost, why, and what to do. ID is thinkledger's, or the API's request id."""
    with open_ledger(settings) as connection:
        result = explanation.explain(connection, either_id, settings.capture.retention)
    if result is None:
        listing = "thinkledger requests" + f" --conversation {either_id}" * either_id.startswith("conv_")
        raise SetupError(f"the ledger has no request with the id {either_id}; `{listing}` lists them")
    if form == "table":
        _print_story(result)
    elif form == "csv":
        Printer(form, _CSV_FIELDS, ()).print(_csv_rows(result))
    else:
        print_document(result, form)


def _csv_rows(result: Json) -> list[Json]:
    """A row for each block of each finding, and for each undecided block. A request with neither gets one row."""
    rows = [
        finding | block | {"made_by": _id(block.get("made_by")), "first_carried_by": _id(finding["first_carried_by"])}
        for finding in result["findings"]
        for block in finding["blocks"] or [{}]
    ]
    rows += [
        {"kind": "undecided", "cause": group["why"], "what": group["meaning"], "path": path}
        for group in result["undecided"]
        for path in group["paths"]
    ]
    request = {name: result["request"][name] for name in _CSV_REQUEST}
    return [dict.fromkeys(_CSV_FIELDS) | row | request for row in rows or [{"what": result["summary"]}]]


def _print_story(result: Json) -> None:
    request = result["request"]
    _print_request(request)
    if not result["findings"]:
        _heading(result["summary"])
    for finding in result["findings"]:
        _print_finding(finding)
    for group in result["undecided"]:
        _heading(f"{counted(len(group['paths']), 'block')} undecided")
        _field("Why", group["meaning"])
        _field("Blocks", _some(group["paths"]))
        _field("Suspected", _causes(group["suspected"]))
    if kept := result["false_alarms"]:
        _heading(f"{counted(len(kept), 'block')} kept against the prediction")
        _field("Blocks", _some([each["path"] for each in kept]))
        _field("Predicted for", _causes(request["causes"]))
        _field("What to do", "Nothing was lost here. `thinkledger models` shows any fact that this contradicts.")
    if retry := result["retried_as"]:
        _heading(f"The client tried again as {_ids(retry)}")
        _field("Retry", _retry(request, retry))
    if earlier := result["retry_of"]:
        _heading(f"This is a retry of {_ids(earlier['request'])}, which the API rejected")
        _field("Retry", _retry(earlier["request"], request))
        told = {(finding["cause"], finding["at"]) for finding in result["findings"]}
        for finding in earlier["findings"]:
            if (finding["cause"], finding["at"]) not in told:
                _print_finding(finding)


def _print_request(request: Json) -> None:
    click.secho(cell(_ids(request)), bold=True)
    _field("When", f"{cell(request['started_at'])} UTC")
    _field("Service", f"{request['service']}{_client(request)}")
    if request["kind"] != "message":
        _field("Call", f"{request['kind']}: {request['method']} {request['path']}")
    served = request["served_model"] not in (None, request["model"])
    _field("Model", request["model"] and request["model"] + f", served by {request['served_model']}" * served)
    _field("Result", _result(request))
    if request["output_tokens"] is not None:
        thinking = "an unknown number" if request["thinking_tokens"] is None else cell(request["thinking_tokens"])
        _field("Output", f"{counted(request['output_tokens'], 'token')}, {thinking} of them thinking")
    _field("Proxy added", ", ".join(request["added"]))
    _field("Proxy action", _ACTIONS.get(request["action"]))
    _field("API's hint", request["details"].get("diagnosis"))
    _field("Conversation", request["conversation"])


def _print_finding(finding: Json) -> None:
    blocks = finding["blocks"]
    outcome = f"{counted(len(blocks), 'block')} {finding['fate']}" if blocks else finding["fate"]
    name = ": ".join(dict.fromkeys((finding["kind"], finding["cause"])))
    _heading(name + f" at {finding['at']}" * bool(finding["at"]) + f" ({outcome})" * bool(outcome))
    _field("What", finding["what"])
    _field("Outcome", finding["confirmation"])
    if first := finding["first_carried_by"]:
        _field("First seen in", f"{_ids(first)} at {cell(first['started_at'])}{_client(first)}")
    if absent := finding["absent_thinking_made_by"]:
        _field("Absent block", f"made by {_ids(absent)}")
    for number, block in enumerate(blocks[:_BLOCKS_SHOWN]):
        made = (
            f"made by {block['model']} in {_id(block['made_by'])}" if block["made_by"] else "origin not in the ledger"
        )
        _field("" if number else "Blocks", f"{block['path']}  {made}")
    if len(blocks) > _BLOCKS_SHOWN:
        _field("", f"and {len(blocks) - _BLOCKS_SHOWN:,} more; --format json lists them all")
    _field("Difference", finding["no_difference"])
    for number, line in enumerate(finding["difference"] or ()):
        click.echo(_lead("" if number else "Difference") + click.style(line, fg=_COLOURS.get(line[0])))
    _field("What to do", finding["next_step"])


def _heading(text: str) -> None:
    click.secho(f"\n{cell(text)}", bold=True)


def _field(name: str, text: str | None) -> None:
    if text:
        lead = _lead(name)
        width = max(shutil.get_terminal_size((120, 24)).columns, 60)
        wrapper = textwrap.TextWrapper(width, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
        click.echo(wrapper.fill(cell(text)))


def _lead(name: str) -> str:
    return f"  {name:<{_LABEL_WIDTH}}"


def _ids(request: Json) -> str:
    return f"{request['id']} ({request['request_id']})" if request["request_id"] else str(request["id"])


def _client(request: Json) -> str:
    return f", from {request['client']} {request['client_version'] or ''}".rstrip() if request["client"] else ""


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:_BLOCKS_SHOWN]) + f" and {len(paths) - _BLOCKS_SHOWN:,} more" * (len(paths) > _BLOCKS_SHOWN)


def _id(request: Json | None) -> str | None:
    return request["id"] if request else None


def _causes(causes: list[Json]) -> str:
    return ", ".join(f"{each['cause']} at {each['at']}" for each in causes)


def _retry(rejected: Json, retry: Json) -> str:
    blocks = f"{blocks_sent(retry)} of the rejected request's {counted(blocks_sent(rejected), 'thinking block')}"
    return f"{_result(retry)}; it carried {blocks}"


def _result(request: Json) -> str:
    return ", ".join(str(request[name]) for name in ("status", "outcome", "error") if request[name])
