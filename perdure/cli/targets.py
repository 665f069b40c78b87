"""What the command line's arguments point at: modules, flows, Plans and JSON."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_core.errors import PlanError, UsageError, describe
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_core.values.as_json import parse_json

T = TypeVar("T")

MAX_JSON_BYTES = 128 * 2**20


def read_file(path: str, what: str) -> bytes:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_JSON_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{what} {path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_JSON_BYTES:
        raise UsageError(
            f"{what} {path} is over {MAX_JSON_BYTES // 2**20} MB; pass a reference to the data"
        )
    return content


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
    return ":" in argument or os.sep in argument or argument.endswith((".py", ".json", ".flow"))


def load_target(target: str) -> Flow[..., Any] | Plan:
    if target.endswith(".json"):
        document = parse_json(read_file(target, "the Plan"), target)
        try:
            return Plan.from_json(document)
        except PlanError as error:
            raise PlanError(f"{target}: {error}") from None
    source, name = target, ""
    if ":" in target and not target.endswith(".py"):
        source, _, name = target.rpartition(":")
    if source.endswith(".flow"):
        raise UsageError(".flow files are not supported; write the flow in Python")
    module = load_module(source)
    flows = members(module, Flow)
    chosen = [
        each for each in flows if not name or name == each.name or vars(module).get(name) is each
    ]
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
