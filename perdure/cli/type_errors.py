"""`check --types`: mypy's errors, as diagnostics."""

from __future__ import annotations

import dataclasses
import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from perdure.cli.problems import programs_of
from perdure_compiler.diagnostics import Diagnostic
from perdure_core.errors import UsageError


def type_errors(files: list[str]) -> list[Diagnostic]:
    if find_spec("mypy") is None:
        raise UsageError(f"--types needs mypy: {sys.executable} -m pip install mypy")
    found: dict[Diagnostic, None] = {}
    by_folder: dict[Path, list[str]] = {}
    for program in programs_of(files):  # mypy refuses two modules of one name in one go
        by_folder.setdefault(Path(program[0]).parent, []).extend(program)
    for together in by_folder.values():
        found |= dict.fromkeys(_mypy(together))
    return list(found)


def _mypy(files: list[str]) -> Iterator[Diagnostic]:
    options = ["--output=json", "--check-untyped-defs"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "--", *files], capture_output=True, text=True
    )
    entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode > 1 and not entries:
        raise UsageError(f"mypy could not run: {(done.stderr or done.stdout).strip()}")
    for entry in (entry for entry in entries if entry["severity"] == "error"):
        help = entry["hint"] or f"see mypy's [{entry['code']}]"
        whole = Diagnostic.on_line("types", entry["message"], help, entry["file"], entry["line"])
        yield dataclasses.replace(whole, column=max(entry["column"], 0), width=1)
