"""How a verb answers: text or JSON, and an exit code, never a traceback."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import typer

from perdure_core.errors import PerdureError, RunFinished

NO, BAD_INPUT, INTERRUPTED = 1, 2, 130
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(value: Any, width: int = 2000) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 3] + "..."


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class Console:
    def __init__(self, as_json: bool, out: TextIO) -> None:
        self.as_json = as_json
        self._out = out

    def answer(self, data: Any, text: str) -> None:
        shown = json.dumps(data) if self.as_json else printable(text)
        self._out.write(
            shown.encode(self._out.encoding or "utf-8", "backslashreplace").decode(
                self._out.encoding or "utf-8"
            )
            + "\n"
        )
        self._out.flush()

    def remark(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)


class _OneLine(logging.Formatter):
    """A step's failure is the user's own, so it is shown as its innermost line."""

    def format(self, record: logging.LogRecord) -> str:
        text = f"{record.levelname.lower()}: {record.getMessage()}"
        traceback = record.exc_info[2] if record.exc_info else None
        while traceback is not None and traceback.tb_next is not None:
            traceback = traceback.tb_next
        if traceback is not None and "perdure_" not in traceback.tb_frame.f_code.co_filename:
            text += f" ({traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno})"
        return printable(text)


@contextlib.contextmanager
def _stdout_for_us_alone() -> Iterator[TextIO]:
    """Whatever the user's code or its subprocesses print goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w") as ours, contextlib.redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        yield ours


@contextlib.contextmanager
def verb(as_json: bool, prints_a_file: bool = False) -> Iterator[Console]:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.getLogger("perdure").addHandler(handler)
    logging.getLogger("perdure").propagate = False
    with (
        _stdout_for_us_alone() if as_json or prints_a_file else contextlib.nullcontext(sys.stdout)
    ) as out:
        console = Console(as_json, out)
        try:
            yield console
        except PerdureError as error:
            diagnostics = getattr(error, "diagnostics", None)
            console.remark(str(error) if diagnostics else f"error: {error}")
            if as_json:
                more = (
                    {"diagnostics": [each.to_json() for each in diagnostics]} if diagnostics else {}
                )
                console.answer(
                    {"error": {"type": type(error).__name__, "message": str(error)}, **more}, ""
                )
            raise typer.Exit(NO if isinstance(error, RunFinished) else BAD_INPUT) from None
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
