"""Small projects, many to a text file: `== title` starts one, and `-- path` starts a file in it.

Text before the first path is `app.py`. Every Python file may use the names of `PRELUDE`.
"""

import contextlib
import importlib
import re
import sys
from typing import NamedTuple

import pytest

PRELUDE = (
    "import asyncio, enum, functools, os, typing; "
    "from dataclasses import InitVar, dataclass, field, replace; "
    "from datetime import date, datetime, timedelta; from decimal import Decimal; "
    "from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar; "
    "from pydantic import BaseModel, ConfigDict, Field, field_validator; "
    "from perdure import NoRetry, Rejected, Retry, component, effect, flow, scope, wait\n"
)


class Case(NamedTuple):
    title: str
    files: dict[str, str]


def read_cases(path):
    parts = re.split(r"^== (.*)\n", path.read_text(encoding="utf-8"), flags=re.M)[1:]
    for title, text in zip(parts[::2], parts[1::2]):
        pieces = ["app.py", *re.split(r"^-- (.*)\n", text, flags=re.M)]
        yield Case(title, dict(zip(pieces[::2], pieces[1::2])))


def each_case(*paths):
    cases = [case for path in paths for case in read_cases(path)]
    return pytest.mark.parametrize("case", cases, ids=[case.title for case in cases])


@contextlib.contextmanager
def project(folder, files, header="", entry="app"):
    """Write the files, give the imported entry module, and forget the modules afterwards."""
    for name, text in files.items():
        if name.endswith(".py"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(header + PRELUDE + text, encoding="utf-8")
    roots = [str(folder), str(folder / "site-packages")]
    packages = {re.split(r"[/.]", name.removeprefix("site-packages/"))[0] for name in files}
    sys.path[:0] = roots
    importlib.invalidate_caches()
    try:
        yield importlib.import_module(entry)
    finally:
        sys.path[:] = [each for each in sys.path if each not in roots]
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
