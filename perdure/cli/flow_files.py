"""The files that `fmt` reads and writes."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from perdure.loading import is_flow_file, read_file
from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_compiler.flow.layout import formatted
from perdure_compiler.flow.parser import decode
from perdure_core.errors import UsageError


def _files(path: str) -> list[str]:
    if not os.path.isdir(path):
        if path != "-" and not is_flow_file(path):
            raise UsageError(f"{path} is not a .flow file or a folder")
        return [path]
    return [
        str(file)
        for file in sorted(Path(path).rglob("*"))
        if is_flow_file(file.name) and file.is_file()
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def format_all(paths: list[str]) -> dict[str, tuple[str, bool]]:
    """Each file's new text, and whether it differs. One syntax error stops them all."""
    if "-" in paths and len(paths) > 1:
        raise UsageError("give either - or files, not both")
    results = {}
    problems: list[Diagnostic] = []
    for file in (file for path in paths for file in _files(path)):
        content = read_file(file, "the file")
        try:
            text = formatted(file, decode(file, content))
        except CompileError as error:
            problems += error.diagnostics
            continue
        # A checkout on Windows has these, and would otherwise never pass --check.
        text = text.replace("\n", "\r\n") if content.partition(b"\n")[0].endswith(b"\r") else text
        results[file] = text, text.encode() != content
    if problems:
        raise CompileError(problems)
    return results


def write(file: str, text: str) -> None:
    """All at once, so that a full disk cannot cost the file its text."""
    if file == "-":
        sys.stdout.buffer.write(text.encode())
        return
    real = Path(file).resolve()
    partial = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode())
        shutil.copymode(real, partial)
        partial.replace(real)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UsageError(f"{file} cannot be written: {error.strerror}") from None
