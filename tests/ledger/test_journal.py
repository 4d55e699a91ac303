import os
import resource
import signal

import pytest

from proxy.ledger import journal as journal_module
from proxy.ledger.journal import Journal, waiting

LINES = [b'{"n":%d}\n' % number for number in range(5)]


def drain(journal):
    lines = []
    while batch := journal.next_batch():
        lines += batch.lines
        journal.confirm(batch.end)
    return lines


def written(folder, lines=LINES):
    folder.mkdir(exist_ok=True)
    journal = Journal(folder)
    for line in lines:
        journal.append(line)
    return journal


def test_a_batch_is_offered_again_until_it_is_confirmed(tmp_path):
    journal = written(tmp_path)
    assert journal.next_batch().lines == journal.next_batch().lines == LINES
    assert waiting(tmp_path) == 5
    assert drain(journal) == LINES
    assert waiting(tmp_path) == 0


def test_a_restart_goes_on_from_the_confirmed_position(tmp_path):
    first = written(tmp_path, LINES[:2])
    drain(first)
    first.append(LINES[2])
    assert drain(written(tmp_path, LINES[3:])) == LINES[2:]


@pytest.mark.parametrize("length", range(len(b"".join(LINES[:3])) + 1))
def test_a_journal_torn_at_any_byte_gives_each_whole_record_once(tmp_path, length):
    written(tmp_path, LINES[:3]).close()
    [segment] = tmp_path.glob("*.jsonl")
    os.truncate(segment, length)
    assert drain(written(tmp_path, LINES[3:])) == LINES[: length // len(LINES[0])] + LINES[3:]


def test_full_segments_are_drained_in_order_and_then_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "_SEGMENT_BYTES", 10)
    monkeypatch.setattr(journal_module.time, "time_ns", iter(range(1000, 0, -1)).__next__)  # a clock stepping back
    journal = written(tmp_path, LINES * 3)
    journal.close()
    assert len(list(tmp_path.glob("*.jsonl"))) > 3
    assert drain(journal) == LINES * 3
    assert not list(tmp_path.glob("*.jsonl"))


def test_a_record_that_the_disk_cuts_short_is_overwritten_by_the_next(tmp_path):
    journal = written(tmp_path, LINES[:1])
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="only part"):
            journal.append(b"x" * 200 + b"\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    journal.append(LINES[1])
    assert drain(journal) == LINES[:2]
    journal.close()
    assert drain(journal) == []


def test_a_long_record_keeps_its_place_among_the_others(tmp_path):
    journal = written(tmp_path, LINES[:2])
    journal.append_long(LINES[2].rstrip())
    journal.append(LINES[3])
    journal.append_long(LINES[4].rstrip())
    assert (waiting(tmp_path), drain(journal), waiting(tmp_path)) == (5, LINES, 0)
    assert [file.name for file in tmp_path.iterdir()] == ["position"]


def test_a_long_record_that_was_cut_off_leaves_nothing_behind(tmp_path, monkeypatch):
    def killed(*_, **__):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(journal_module.Path, "rename", killed)
        patch.setattr(journal_module.Path, "unlink", killed)
        written(tmp_path, []).append_long(LINES[0])
    [draft] = tmp_path.iterdir()
    assert draft.stat().st_mode & 0o777 == 0o600
    assert (drain(Journal(tmp_path)), list(tmp_path.iterdir())) == ([], [])
