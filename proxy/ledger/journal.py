"""The append-only files through which every exchange reaches the database.

A record is one line of JSON. It is written, not synced: that survives `kill -9`, and a database outage only makes the
journal longer. A line without its newline was torn by a crash, before its response could end, and is ignored.
"""

import contextlib
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SEGMENT_BYTES = 16 << 20
# A drained segment can hold captured content, so it does not stay open for long.
_SEGMENT_SECONDS = 60
_BATCH_BYTES = 3 << 20
_SUFFIX = ".jsonl"
_DRAFT_SUFFIX = ".draft"
# A segment's name is a time in nanoseconds. The leading zero leaves room for the names after it.
_POSITION = re.compile(rb"(0\d{19}\.jsonl) ([1-9]\d{0,11})")


class Position(NamedTuple):
    segment: str
    offset: int


class Batch(NamedTuple):
    lines: list[bytes]
    end: Position
    is_last: bool


class Journal:
    """The event loop appends; the writer thread takes batches and says when each is safely stored."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._file: int | None = None
        self._end = Position("", 0)
        self._opened_at = 0.0
        self._position = _saved_position(folder)
        self.grown = threading.Event()
        """Set by each append, for the writer to sleep on and clear."""
        for draft in folder.glob("*" + _DRAFT_SUFFIX):  # cut off by a crash, before its response could end
            draft.unlink()

    def append(self, lines: bytes) -> None:
        with self._lock:
            if self._file is None:
                self._open()
            assert self._file is not None
            segment, offset = self._end
            if os.pwrite(self._file, lines, offset) < len(lines):
                os.ftruncate(self._file, offset)
                raise OSError("the disk took only part of a record")
            self._end = Position(segment, offset + len(lines))
            if offset > _SEGMENT_BYTES:
                self._close()
        if not self.grown.is_set():
            self.grown.set()

    def append_long(self, record: bytes) -> None:
        """For a thread. The record gets a segment of its own, so that no other waits while it is written."""
        descriptor, draft = tempfile.mkstemp(_DRAFT_SUFFIX, dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([record, b"\n"])
            with self._lock:
                self._close()
                segment = Path(draft).rename(self._folder / self._next_name())
                self._end = Position(segment.name, len(record) + 1)
        finally:
            Path(draft).unlink(missing_ok=True)
        self.grown.set()

    def close(self) -> None:
        with self._lock:
            self._close()

    def next_batch(self) -> Batch | None:
        """The oldest records that are not stored yet. Confirm its `end` once they are."""
        with self._lock:
            if self._position == self._end and time.monotonic() - self._opened_at > _SEGMENT_SECONDS:
                self._close()
            active = self._end if self._file is not None else None
            segments = [] if active == self._position else _segments(self._folder)
        for segment in segments:
            start = self._position.offset if segment.name == self._position.segment else 0
            limit = active.offset if active and segment.name == active.segment else None
            if lines := _read(segment, start, limit):
                end = Position(segment.name, start + sum(map(len, lines)))
                return Batch(lines, end, end == active)
            if limit is None:
                segment.unlink()
        return None

    def confirm(self, position: Position) -> None:
        self._position = position
        draft = self._folder / "position.new"
        try:
            draft.write_text(f"{position.segment} {position.offset}")
            draft.replace(self._folder / "position")
        except OSError:
            pass  # a full disk must not stop the draining that frees it; records read twice are stored once

    def set_aside(self, line: bytes) -> None:
        with (self._folder / "set-aside").open("ab") as file:
            file.write(line)

    def _next_name(self) -> str:
        """Never one that was used or sorts before an older segment, even if the clock has stepped back."""
        known = [self._position.segment, self._end.segment, *(each.name for each in _segments(self._folder))]
        number = max(time.time_ns(), int(max(known).removesuffix(_SUFFIX) or 0) + 1)
        return f"{number:020d}{_SUFFIX}"

    def _open(self) -> None:
        name = self._next_name()
        self._file = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._end, self._opened_at = Position(name, 0), time.monotonic()

    def _close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def waiting(folder: Path) -> int:
    """How many records have not reached the database. Any process may ask."""
    position = _saved_position(folder)
    return sum(
        block.count(b"\n")
        for segment in _segments(folder)
        for block in _blocks(segment, position.offset if segment.name == position.segment else 0)
    )


def _blocks(segment: Path, start: int) -> Iterator[bytes]:
    try:
        with segment.open("rb") as file:
            file.seek(start)
            yield from iter(lambda: file.read(_BATCH_BYTES), b"")
    except FileNotFoundError:
        return  # drained since it was listed


def _segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 20 + _SUFFIX))


def _saved_position(folder: Path) -> Position:
    """A position that no batch could have ended at means the start: records read twice are stored once."""
    with contextlib.suppress(OSError):
        if saved := _POSITION.fullmatch((folder / "position").read_bytes()):
            segment, offset = saved[1].decode(), int(saved[2])
            follows_record = next(_blocks(folder / segment, offset - 1), b"").startswith(b"\n")
            return Position(segment, offset if follows_record else 0)
    return Position("", 0)


def _read(segment: Path, start: int, limit: int | None) -> list[bytes]:
    """Whole lines from `start`. Past `limit`, a segment that is still open may hold a record cut short."""
    if limit == start:
        return []
    with segment.open("rb") as file:
        file.seek(start)
        lines = file.readlines(_BATCH_BYTES if limit is None else min(_BATCH_BYTES, limit - start))
    while limit is not None and start + sum(map(len, lines)) > limit:
        lines.pop()
    return lines if not lines or lines[-1].endswith(b"\n") else lines[:-1]
