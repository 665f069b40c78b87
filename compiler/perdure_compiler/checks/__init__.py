"""Checks on resolved IR, the same for every front end.

`calls` and `intrinsics` find errors: code that cannot mean what it seems to. `effects` finds
warnings: code that runs, but is likely to hurt. `# perdure: ignore[code]` in a statement silences a
warning.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from perdure_compiler.checks import intrinsics
from perdure_compiler.checks.calls import Calls
from perdure_compiler.checks.effects import Effects
from perdure_compiler.diagnostics import Diagnostic
from perdure_core.ir.nodes import Node

#: A definition's name, a node in it, then the code, message, help and severity.
Finding = tuple[str, Node, str, str, str, str]

_IGNORE = re.compile(r"#\s*perdure:\s*ignore\[([\w\s,-]+)\]")


def check(definitions: dict[str, Node], steps: dict[str, Node]) -> Iterator[Finding]:
    calls, effects = Calls(definitions, steps), Effects(definitions, steps)
    for name, definition in definitions.items():
        for problem in [*calls.problems(definition), *intrinsics.problems(definition)]:
            yield name, *problem, "error"
        for problem in effects.problems(definition):
            yield name, *problem, "warning"


def unsilenced(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    for diagnostic in diagnostics:
        listed = ",".join(_IGNORE.findall(diagnostic.source + diagnostic.comments))
        if diagnostic.severity == "error" or diagnostic.code not in re.split(r"[\s,]+", listed):
            yield diagnostic
