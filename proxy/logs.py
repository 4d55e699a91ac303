"""The server's log: text on a terminal, JSON lines otherwise, and never a wait for whoever reads it."""

import contextlib
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog
from aiohttp.http import HttpProcessingError
from structlog.typing import EventDict, Processor

from .health import Health, Trouble

_WAITING_LINES = 50_000
_FLUSH_SECONDS = 0.05


class _Lines:
    """A structlog logger that hands its lines to a thread, since a full pipe would otherwise stall every stream."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._lines: deque[str] = deque()
        self.closing = threading.Event()

    def info(self, line: str) -> None:
        if len(self._lines) < _WAITING_LINES:
            self._lines.append(line)
        else:
            self._health.count(Trouble.LOG_LINE_DROPPED)

    warning = error = info

    def write_until_closed(self) -> None:
        while not self.closing.wait(_FLUSH_SECONDS) or self._lines:
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            data = "\n".join([*lines, ""]).encode(errors="replace")
            try:
                while data:
                    # Not `sys.stderr`: a thread stuck inside it would hold its lock, and abort Python's exit.
                    data = data[os.write(sys.stderr.fileno(), data) :]
            except OSError:
                for _ in range(data.count(b"\n")):
                    self._health.count(Trouble.LOG_LINE_DROPPED)


class _LibraryLog(logging.Handler):
    """A library's message can quote a header or a query. Only the kind of fault is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[0] if record.exc_info else None
        details = {"error": error.__name__} if error else {}
        structlog.get_logger().warning("library_fault", source=record.name, at=record.funcName, **details)


def hide_malformed_requests() -> None:
    """aiohttp logs a malformed line with its value, which can be a key. This covers an embedding program's log too."""
    logging.getLogger("aiohttp.server").addFilter(_without_quoted_line)


def _without_quoted_line(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        blank = HttpProcessingError(code=error.code, message=type(error).__name__)
        record.exc_info = (type(error), blank, None)
    return True


def _json(_logger: Any, level: str, event: EventDict) -> str:
    event["level"], event["timestamp"] = level, datetime.now(UTC)
    return orjson.dumps(event, default=str, option=orjson.OPT_UTC_Z).decode()


def frequent_log(event: str) -> Callable[[EventDict], object]:
    """Logs one event's fields. In the server's own JSON log it goes round structlog, which costs more than the line."""
    log = structlog.get_logger().bind()
    if structlog.get_config()["processors"] != [_json]:
        return lambda fields: log.info(event, **fields)
    write = log._logger.info

    def write_json(fields: EventDict) -> None:
        fields["event"] = event
        write(_json(None, "info", fields))

    return write_json


@contextlib.contextmanager
def server_log(health: Health) -> Iterator[None]:
    lines = _Lines(health)
    for_people: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S"),
        structlog.dev.ConsoleRenderer(pad_event_to=0, sort_keys=False),
    ]
    structlog.configure(
        processors=for_people if sys.stderr.isatty() else [_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: lines,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLog()], level=logging.WARNING, force=True)
    thread = threading.Thread(target=lines.write_until_closed, name="thinkledger-log", daemon=True)
    thread.start()
    try:
        yield
    finally:
        lines.closing.set()
        thread.join(2)
