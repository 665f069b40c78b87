"""A command imports a file to find its flows. That must not set the file's own program going."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from perdure_core.errors import UsageError

#: Not a context variable, since a sync client works on a thread of its own.
_imports: list[None] = []


class RanOnImport(UsageError):
    pass


@contextlib.contextmanager
def only_to_look() -> Iterator[None]:
    _imports.append(None)
    try:
        yield
    finally:
        _imports.pop()


def refuse_during_import(act: str) -> None:
    if _imports:
        raise RanOnImport(f"this {act} whenever the file is imported")
