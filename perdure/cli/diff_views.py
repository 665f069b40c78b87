"""A comparison for people: coloured text, or one self-contained page."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

import typer

from perdure.cli.comparison import MEANINGS, Cell, Comparison, grade_of
from perdure.cli.console import Console, printable
from perdure_core.ir.plan import short_id

_COLOURS = {"identical": "green", "compatible": "green", "review": "yellow", "breaking": "red"}
_LISTED = 200
#: A line of text and its colour.
Styled = tuple[str, str | None]


def answer(console: Console, data: dict[str, Any], lines: Iterator[Styled]) -> None:
    if console.as_json:
        console.answer(data, "")
    elif not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        console.answer(data, "\n".join(text for text, _ in lines))
    else:
        for text, colour in lines:
            typer.secho(printable(text), fg=colour)


def text_of(comparison: Comparison) -> Iterator[Styled]:
    for sign, version in (("---", comparison.old), ("+++", comparison.new)):
        yield f"{sign} {version.label}  {short_id(version.plan.id)}", "bright_black"
    for _, rows in comparison.definitions(context=2):
        yield "", None
        for row in rows:
            if row.mark == "fold":
                yield "       ...", "bright_black"
            elif row.new and row.mark in ("same", "affected"):
                is_same = row.mark == "same"
                yield _source(" " if is_same else "!", row.new), None if is_same else "yellow"
            else:
                signs = "<>" if row.mark == "moved" else "-+"
                for sign, cell, colour in zip(signs, (row.old, row.new), ("red", "green")):
                    if cell:
                        yield _source(sign, cell), "cyan" if row.mark == "moved" else colour
    changes = comparison.diff.changes
    if changes or comparison.step_changes:
        yield "", None
    for change in changes[:_LISTED]:
        where = comparison.where(change)
        text = f"{grade_of(change):<11}{change.message}{f'  ({where})' * bool(where)}"
        yield text, None if change.verdict == "compatible" else _COLOURS[change.verdict]
    if len(changes) > _LISTED:
        yield f"and {len(changes) - _LISTED} more, which --json lists", None
    for each in comparison.step_changes:
        yield f"{'step code':<11}{each.message}", "magenta"
    yield "", None
    if impact := comparison.impact():
        yield impact, None
    verdict = comparison.verdict
    yield f"Verdict: {verdict}. {MEANINGS[verdict]}", _COLOURS[verdict]


def _source(sign: str, cell: Cell) -> str:
    return f"{sign} {cell.number or '':>4} {'    ' * cell.depth}{cell.text}"


def page_of(comparison: Comparison) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perdure.cli"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    changes = comparison.diff.changes
    pinned = [each for each in changes if grade_of(each) != "edit" and (each.old or each.new)]
    return environment.get_template("diff.html.jinja").render(
        comparison=comparison,
        meaning=MEANINGS[comparison.verdict],
        definitions=list(comparison.definitions(context=40, entry=True)),
        short_id=short_id,
        grade_of=grade_of,
        numbers={change: number for number, change in enumerate(pinned, 1)},
    )
