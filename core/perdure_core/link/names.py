"""In a linked Plan, `Rate` of the module `tax` is `tax::Rate`. The flow's own namespace is ""."""

from __future__ import annotations

import re

from perdure_core.errors import UsageError

_SEPARATOR = "::"
MODULE_NAME = re.compile(r"\w[\w.-]{0,199}")
#: A whole revision, or as much of one as the command line prints.
REVISION = re.compile(r"sha256:[0-9a-f]{12,64}")


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}{_SEPARATOR}{name}" if namespace else name


def namespace_of(name: str) -> str:
    return name.rpartition(_SEPARATOR)[0]


def local_name(name: str) -> str:
    return name.rpartition(_SEPARATOR)[2]


def class_path(name: str) -> list[str]:
    """The definition that holds a class, then the attributes that lead to it."""
    outer, *inner = local_name(name).split(".")
    return [qualified(namespace_of(name), outer), *inner]


def check_module_name(name: object) -> None:
    if not isinstance(name, str) or not MODULE_NAME.fullmatch(name):
        raise UsageError(
            f"{ascii(name)[:80]} cannot name a module; use up to 200 letters, digits and _ . -"
        )


def check_revision(revision: object) -> None:
    if not isinstance(revision, str) or not REVISION.fullmatch(revision):
        raise UsageError(
            f"{ascii(revision)[:80]} is not a revision; copy one from `perdure module show`, as in "
            "sha256:0123456789ab"
        )
