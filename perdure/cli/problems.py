"""Finding the flows in files and folders, and what is wrong with them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from perdure import loading
from perdure.compiling import compiled
from perdure.targets import load_module, members
from perdure_compiler.diagnostics import CompileError, Diagnostic, same_name
from perdure_core.declared import Declared
from perdure_core.errors import UsageError
from perdure_core.flows import Flow
from perdure_core.uses import Use

_MENTIONS_FLOW = re.compile(rb"@(\w+\.)?flow\b|\bflow\(|\bflow as \w")
_NOT_THE_PROJECT = ("__pycache__", "node_modules", "site-packages")


def files_under(path: str) -> list[str]:
    """In a folder, only files that seem to declare a flow, since each one will be imported."""
    if not os.path.isdir(path):
        if not os.path.isfile(path) or not _is_source(path):
            raise UsageError(f"{path} is not a Python file, a .flow file or a folder")
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if _is_source_folder(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if _is_source(name))
        found += [str(file) for file in files if file.is_file() and _declares_a_flow(file)]
    return found


def _is_source(path: str) -> bool:
    return path.endswith(".py") or loading.is_flow_file(path)


def _is_source_folder(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") or folder.name in _NOT_THE_PROJECT
    return not is_hidden and not (folder / "pyvenv.cfg").exists()


def _declares_a_flow(file: Path) -> bool:
    if loading.is_flow_file(file.name):
        return True
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    return b"import" in content and bool(_MENTIONS_FLOW.search(content))


def programs_of(files: list[str]) -> Iterable[list[str]]:
    """The files of a package belong together. Any other file stands alone."""
    grouped: dict[Path, list[str]] = {}
    for file in files:
        top = Path(file).resolve()
        while (top.parent / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        grouped.setdefault(top, []).append(file)
    return grouped.values()


def problems_in(files: list[str]) -> list[Diagnostic]:
    found = {}
    for program in programs_of(files):
        with _forgetting_imports():
            for each in _problems(program):
                found[each.file, each.line, each.column, each.code, each.message] = each
    return [_shortened(found[key]) for key in sorted(found)]


def _shortened(diagnostic: Diagnostic) -> Diagnostic:
    file = Path(diagnostic.file)
    if file.is_relative_to(Path.cwd()):
        return dataclasses.replace(diagnostic, file=str(file.relative_to(Path.cwd())))
    return diagnostic


@contextlib.contextmanager
def _forgetting_imports() -> Iterator[None]:
    """Two programs may each have a module called `steps` beside them."""
    path, modules = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        added = [Path(entry) for entry in sys.path[: len(sys.path) - len(path)]]
        for name in sys.modules.keys() - modules:
            top = name.partition(".")[0]
            if top not in modules and any(_holds(folder, top) for folder in added):
                del sys.modules[name]
        sys.path[:] = path


def _holds(folder: Path, module: str) -> bool:
    return (folder / module).is_dir() or (folder / f"{module}.py").is_file()


def _problems(files: list[str]) -> Iterator[Diagnostic]:
    declared: dict[Declared, None] = {}
    for file in files:
        if loading.is_flow_file(file):
            yield from loading.problems_in(file)
            continue
        try:
            declared |= dict.fromkeys(members(load_module(file), Declared))
        except CompileError as error:
            yield from error.diagnostics
    for flow in [each for each in declared if isinstance(each, Flow)]:
        try:
            found = compiled(flow)
        except CompileError as error:
            yield from error.diagnostics
        else:
            yield from found.warnings
            declared |= dict.fromkeys([*found.flows.values(), *found.steps.values()])
    yield from _duplicates(declared)


def _duplicates(declared: Iterable[Declared]) -> Iterator[Diagnostic]:
    first: dict[tuple[str, str], Declared] = {}
    for each in declared:
        if isinstance(each, Use):  # a stub's name is only a name in its own file
            continue
        sort = "flows" if isinstance(each, Flow) else "steps"
        if (other := first.setdefault((sort, each.name), each)) is not each:
            code = getattr(inspect.unwrap(each.function), "__code__", None)
            where = (code.co_filename, code.co_firstlineno) if code else ("", 1)
            refusal = same_name(sort, each, other)
            yield Diagnostic.on_line(refusal.code, refusal.message, refusal.help, *where)
