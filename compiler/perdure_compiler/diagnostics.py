"""What the compiler has to say about a program, and how it is shown."""

from __future__ import annotations

import linecache
import unicodedata
from dataclasses import dataclass
from typing import Any

from perdure_core.declared import Declared
from perdure_core.errors import PerdureError

#: Each has an entry in docs/diagnostics.md.
CODES = """
    arguments contract declaration duplicate-name import-failed internals missing-await
    module-state no-source not-constant not-loadable outside-call syntax too-large types
    unknown-name unstorable unsupported wait-type wrong-word
    matches-anything no-deadline no-undo piles-up undone-handler
""".split()
INTO_A_STEP = "move this into a @component, or into an @effect if it changes the world"


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    help: str
    file: str
    line: int
    column: int = 0
    width: int = 1
    source: str = ""
    severity: str = "error"
    #: The flow, then each helper on the way to this line.
    via: tuple[str, ...] = ()
    #: The comments of the whole statement, if it has more lines than `source`.
    comments: str = ""

    @staticmethod
    def on_line(code: str, message: str, help: str, file: str, line: int) -> Diagnostic:
        """One that points at a whole line of a file."""
        linecache.checkcache(file)
        source = linecache.getline(file, line).rstrip()
        indent = len(source) - len(source.lstrip())
        return Diagnostic(code, message, help, file, line, indent, len(source) - indent, source)

    def to_json(self) -> dict[str, Any]:
        keys = ("code", "severity", "file", "line", "column", "message", "help", "via")
        return {key: getattr(self, key) for key in keys} | {"column": self.column + 1}

    def __str__(self) -> str:
        lines = [f"{self.file}:{self.line}: {self.severity}[{self.code}]: {self.message}"]
        if self.source.strip():
            indent = len(self.source) - len(self.source.lstrip())
            start = max(indent, self.column - 100)
            before = self.source[start : self.column].expandtabs(1)
            marked = self.source[self.column : self.column + min(self.width, 100)]
            lines.append("    " + self.source[start : self.column + 140].expandtabs(1).rstrip())
            lines.append("    " + " " * _cells(before) + "^" * max(1, _cells(marked)))
        if len(self.via) > 1:
            lines.append("  reached by: " + " -> ".join(self.via))
        return "\n".join([*lines, f"  help: {self.help}"])


def _cells(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


class CompileError(PerdureError):
    """A flow cannot be compiled. `diagnostics` has every reason."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class Refusal(Exception):
    """Abandons one node, so that the rest of the program is still checked."""

    def __init__(self, code: str, message: str, help: str = INTO_A_STEP) -> None:
        self.code = code
        self.message = message
        self.help = help


def same_name(sort: str, one: Declared, other: Declared) -> Refusal:
    homes = " and ".join(
        f"{each.__module__}.{getattr(each, '__qualname__', each.name)}" for each in (other, one)
    )
    problem = f"two {sort} are named {one.name!r}: {homes}"
    return Refusal("duplicate-name", problem, "give one of them name=...")
