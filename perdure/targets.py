"""What a target such as `shop.py:checkout` points at: modules, flows, Plans and JSON."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from perdure.importing import RanOnImport, only_to_look
from perdure.loading import load_with_warnings, read_file
from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_core.errors import UsageError, describe
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_core.values.as_json import parse_json

T = TypeVar("T")


def read_json(argument: str, what: str) -> Any:
    """JSON itself, `@file`, or `-` for stdin."""
    if argument != "-" and not argument.startswith("@"):
        return parse_json(argument, what, keep_digits=True)
    path = argument.removeprefix("@")
    return parse_json(
        read_file(path, f"the file for {what},"), what if path == "-" else path, keep_digits=True
    )


class _FromSource(importlib.machinery.SourceFileLoader):
    """Bytecode is trusted by its file's size and second, which a quick edit can leave unchanged."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def load_module(name: str) -> ModuleType:
    is_file = name.endswith(".py") or os.sep in name
    if is_file and not os.path.isfile(name):
        raise UsageError(f"there is no file {name}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with only_to_look():
            return _load_file(Path(name).resolve()) if is_file else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if (
            isinstance(error, ModuleNotFoundError)
            and not is_file
            and f"{name}.".startswith(f"{error.name}.")
        ):
            raise UsageError(
                f"there is no module {name}; write file.py:flow or package.module:flow"
            ) from None
        raise CompileError([_import_failure(name, error)]) from None


def _load_file(path: Path) -> ModuleType:
    """Under the name that `import` would give it, so that its own imports work."""
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").is_file():
        parts.insert(0, root.name)
        root = root.parent
    sys.path.insert(0, str(root))
    if len(parts) > 1:
        importlib.import_module(".".join(parts[:-1]))
    name = ".".join(parts)
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"  # the file is named like a module that is already in use
    spec = importlib.util.spec_from_file_location(name, path, loader=_FromSource(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_failure(name: str, error: BaseException) -> Diagnostic:
    if isinstance(error, SyntaxError):
        where = error.filename or name, error.lineno or 1, max((error.offset or 1) - 1, 0)
        is_encoding = any(word in str(error.msg) for word in ("null bytes", "decode", "encoding"))
        help = "save the file as UTF-8" if is_encoding else "correct the syntax"
        return Diagnostic("syntax", error.msg, help, *where, source=(error.text or "").rstrip())
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
    file, line = (frames[-1].filename, frames[-1].lineno or 1) if frames else (name, 1)
    if isinstance(error, RanOnImport):
        help = 'put it under `if __name__ == "__main__":`'
        return Diagnostic("import-failed", str(error), help, file, line)
    if isinstance(error, UsageError):
        return Diagnostic("declaration", str(error), "correct the declaration", file, line)
    help = "save the file as UTF-8" if "null bytes" in str(error) else "make the module importable"
    return Diagnostic(
        "import-failed", f"importing {name} raised {describe(error)}", help, file, line
    )


def members(module: ModuleType, cls: type[T]) -> list[T]:
    return list(
        {id(each): each for each in vars(module).values() if isinstance(each, cls)}.values()
    )


def is_target(argument: str) -> bool:
    is_file = argument.lower().endswith((".py", ".json", ".flow"))
    return is_file or ":" in argument or os.sep in argument


def _split(target: str) -> tuple[str, str]:
    """The file or module, and the flow's name if there is one."""
    if found := re.fullmatch(r"(.*\.(?:py|flow|json))(?::(.*))?", target, re.I | re.S):
        return found[1], found[2] or ""
    source, colon, name = target.rpartition(":")
    return (source, name) if colon else (target, "")


def load_target(target: str, warn: Callable[[Diagnostic], object] = id) -> Flow[..., Any] | Plan:
    """`warn` is told the warnings of a `.flow` file."""
    source, name = _split(target)
    if source.lower().endswith((".flow", ".json")):
        plan, warnings = load_with_warnings(source, name or None)
        for warning in warnings:
            warn(warning)
        return plan
    module = load_module(source)
    flows = members(module, Flow)
    chosen = [
        each for each in flows if not name or name == each.name or vars(module).get(name) is each
    ]
    if not name:  # a file's own flows come before those that it imports
        own = [each for each in flows if each.function.__module__ == module.__name__]
        chosen = flows = own or flows
    if len(chosen) == 1:
        return chosen[0]
    if not flows:
        raise UsageError(f"{source} has no flow; decorate an `async def` with @flow")
    listed = ", ".join(f"{source}:{each.name}" for each in flows)
    if name and chosen:
        raise UsageError(f"{source} has two flows named {name!r}; give one of them name=...")
    raise UsageError(
        f"{source} has {f'no flow {name!r}' if name else 'several flows'}; choose from {listed}"
    )
