"""`check`: every problem in some files' flows."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import options
from perdure.cli.console import NO, verb
from perdure_core.errors import UsageError

if TYPE_CHECKING:
    from perdure_compiler.diagnostics import Diagnostic


verbs = typer.Typer()


@verbs.command()
def check(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Python files, or folders of them.")
    ],
    types: Annotated[bool, typer.Option("--types", help="Run mypy on them too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Report every problem in the flows of these files. Exits 1 if any is an error."""
    with verb(as_json) as console:
        files = [file for path in paths for file in _files(path)]
        found = {
            (d.file, d.line, d.column, d.code, d.message): d
            for file in files
            for d in _problems(file)
        }
        diagnostics = [found[key] for key in sorted(found)] + (_type_errors(files) if types else [])
        errors = sum(each.severity == "error" for each in diagnostics)
        counts = {"file": len(files), "error": errors, "warning": len(diagnostics) - errors}
        summary = ", ".join(f"{count} {word}{'s' * (count != 1)}" for word, count in counts.items())
        console.answer(
            {"diagnostics": [d.to_json() for d in diagnostics]},
            "\n\n".join([*map(str, diagnostics), summary]),
        )
    raise typer.Exit(NO if errors else 0)


def _files(path: str) -> list[str]:
    """In a folder, only files that seem to declare a flow are imported."""
    if not os.path.isdir(path):
        if not os.path.isfile(path) or not path.endswith(".py"):
            raise UsageError(f"{path} is not a Python file or a folder")
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(
            f for f in folders if f[0] != "." and not Path(folder, f, "pyvenv.cfg").exists()
        )
        for file in (Path(folder, name) for name in sorted(names) if name.endswith(".py")):
            if file.is_file() and re.search(rb"@(\w+\.)?flow\b|\bflow as \w", file.read_bytes()):
                found.append(str(file))
    return found


def _problems(file: str) -> list[Diagnostic]:
    from perdure.cli.targets import load_module, members
    from perdure.compiling import compiled
    from perdure_compiler.diagnostics import CompileError
    from perdure_core.flows import Flow

    try:
        flows = members(load_module(file), Flow)
    except CompileError as error:
        return error.diagnostics
    found: list[Diagnostic] = []
    for flow in flows:
        try:
            found += compiled(flow).warnings
        except CompileError as error:
            found += error.diagnostics
    return found


def _type_errors(files: list[str]) -> list[Diagnostic]:
    import linecache

    from perdure_compiler.diagnostics import Diagnostic

    try:
        from mypy import api
    except ImportError:
        raise UsageError(f"--types needs mypy: {sys.executable} -m pip install mypy") from None
    report, complaint, status = (
        api.run(["--output=json", "--check-untyped-defs", "--", *files]) if files else ("", "", 0)
    )
    entries = [json.loads(line) for line in report.splitlines() if line.startswith("{")]
    if status > 1 and not entries:
        raise UsageError(f"mypy could not run: {(complaint or report).strip()}")
    return [
        Diagnostic(
            "types",
            entry["message"],
            entry["hint"] or f"see mypy's [{entry['code']}]",
            entry["file"],
            entry["line"],
            max(entry["column"], 0),
            source=linecache.getline(entry["file"], entry["line"]).rstrip(),
        )
        for entry in entries
        if entry["severity"] == "error"
    ]
