"""`thinkledger reprice`."""

from datetime import timedelta

from proxy.billing.book import PriceBook
from proxy.billing.contract import Discount, Prices
from proxy.ledger import repricing
from tests.billing import records
from tests.billing.builders import NOON, M, usage
from tests.billing.records import message, thought

ledger = records.ledger
CONTRACT = """
[[prices.rates]]
model = "claude-new"
input = 2
output = 10

[[prices.discounts]]
model = "claude-opus-*"
percent = 10
first_day = 2027-01-01
"""
DECEMBER = NOON - timedelta(days=1)


def test_a_late_price_and_discount_are_applied_once_and_leave_a_trail(ledger):
    used = usage(M, M, **thought(M // 2))
    ledger.write(message(used, at=DECEMBER), message(used), message(used, "claude-new"))
    ledger.configure(CONTRACT)
    expected = {"requests": 3, "changed": 2, "unpriced": 0, "old_usd": "60.000000000", "new_usd": "69.000000000"}

    assert ledger.json("reprice", "--dry-run") == expected | {"dry_run": True}
    assert ledger.json("report")["total"]["cost_usd"] == "60.000000000"
    assert ledger.json("reprice") == expected | {"dry_run": False}

    after = rows, report, trail = [ledger.json(*each) for each in (["requests"], ["report"], ["reprice", "--history"])]
    assert [row["cost_usd"] for row in rows] == ["30.000000000", "27.000000000", "12.000000000"]
    total = report["total"]
    assert (total["exact_usd"], total["thinking_cost_usd"]) == ("69.000000000", "28.750000000")
    assert (total["requests"], total["unpriced_requests"]) == (3, 0)
    assert [(each["id"], each["old_usd"], each["new_usd"], each["old_label"]) for each in trail] == [
        (rows[1]["id"], "30.000000000", "27.000000000", "exact"),
        (rows[2]["id"], None, "12.000000000", "unpriced"),
    ]
    assert "Changed 0 of 3 requests." in ledger.run("reprice").stdout
    assert [ledger.json(*each) for each in (["requests"], ["report"], ["reprice", "--history"])] == after


def test_a_closed_month_can_be_left_alone(ledger):
    ledger.write(message(usage(M)), message(usage(M), at=DECEMBER), message(usage(M)))
    ledger.configure("[[prices.discounts]]\npercent = 20")
    assert ledger.json("reprice", "--month", "2027-01")["requests"] == 2
    lines = ledger.json("report", "--by", "month")["lines"]
    assert [line["cost_usd"] for line in lines] == ["5.000000000", "8.000000000"]


def test_a_long_run_shows_progress_and_a_short_one_does_not(ledger, monkeypatch):
    ledger.write(*(message(usage(M)) for _ in range(40)))
    assert ledger.run("reprice").stderr == ""
    monkeypatch.setattr("proxy.ledger.scan.ROWS_PER_STEP", 2)
    lines = ledger.run("reprice").stderr.splitlines()
    assert lines == [f"Repricing: {4 * tenth} of 40 requests ({tenth}0%)" for tenth in range(1, 11)]


def test_the_writer_and_another_run_get_in_between_steps(ledger, monkeypatch):
    monkeypatch.setattr("proxy.ledger.scan.ROWS_PER_STEP", 2)
    ledger.write(*(message(usage(M)) for _ in range(6)))
    ledger.configure("[[prices.discounts]]\npercent = 20")

    def between_steps(done, _total):
        ledger.write(message(usage(M), service="live"))
        if done == 4:
            ledger.json("reprice")

    book = PriceBook(Prices(discounts=[Discount(percent=20)]))
    with ledger.database.reading() as reader:
        summary = repricing.reprice(reader, ledger.database, book, None, None, between_steps)
    assert (summary.requests, summary.changed) == (6, 4)
    assert [line["cost_usd"] for line in ledger.json("report")["lines"]] == ["24.000000000", "13.000000000"]
    assert len(ledger.json("reprice", "--history")) == 8


def test_an_empty_ledger_has_nothing_to_reprice(ledger):
    assert "Changed 0 of 0 requests." in ledger.run("reprice").stdout


def test_a_term_that_fits_no_model_is_pointed_out(ledger):
    ledger.write(message(usage(M), "claude-new"))
    misspelt = (
        '[[prices.rates]]\nmodel = "claude-opus-5.5"\ninput = 3\n[[prices.discounts]]\nmodel = "opus-*"\npercent = 5'
    )
    ledger.configure(CONTRACT + misspelt)
    notes = ledger.run("reprice", "--dry-run").stderr.splitlines()
    assert [line.split()[1] for line in notes] == ["'claude-opus-5.5'", "'opus-*'"]


def test_an_empty_history_speaks_only_of_its_period(ledger):
    assert ledger.run("reprice", "--history").stderr == "No request has been repriced.\n"
    assert "No request of the period" in ledger.run("reprice", "--history", "--month", "2026-01").stderr
