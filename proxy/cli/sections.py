"""The parts that a report of several tables is made of."""

import textwrap
from collections.abc import Sequence

import click

from ..wire.values import Json
from .output import Column, Printer, cell

_WIDTH = 116


def print_paragraph(text: str, indent: str = "  ") -> None:
    click.echo(textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def print_section(heading: str, columns: Sequence[Column], rows: list[Json]) -> None:
    if rows:
        click.secho(f"\n{heading}", bold=True)
        Printer("table", (), columns).print(rows)


def print_advice(findings: list[Json]) -> None:
    if findings:
        click.secho("\nWhat to do", bold=True)
    for cause, finding in {each["cause"]: each for each in findings}.items():
        print_paragraph(cell(cause))
        print_paragraph(f"{finding['what']} {finding['next']}", indent="    ")
