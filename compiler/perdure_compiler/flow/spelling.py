"""How names, texts and durations are written, in both directions."""

from __future__ import annotations

import re
import unicodedata

from perdure_core.ir import make
from perdure_core.ir.allowlist import ALLOWED
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node
from perdure_core.link.names import local_name
from perdure_grammar import RESERVED

#: The names that types go by. They work anywhere, and the printer uses them in types.
TYPE_NAMES = {
    "Text": "builtins.str",
    "Integer": "builtins.int",
    "Number": "builtins.float",
    "Boolean": "builtins.bool",
    "Bytes": "builtins.bytes",
    "List": "builtins.list",
    "Map": "builtins.dict",
    "Set": "builtins.set",
    "Tuple": "builtins.tuple",
    "Date": "datetime.date",
    "Time": "datetime.time",
    "DateTime": "datetime.datetime",
    "Duration": "datetime.timedelta",
}
_UNPREFIXED = """
    decimal.Decimal uuid.UUID pydantic.Field typing.Annotated typing.Any typing.Literal
    typing.NotRequired
""".split()
#: What needs no module in front of it.
SHORT_NAMES = {
    name.rpartition(".")[2]: name
    for name in sorted(ALLOWED)
    if name.rpartition(".")[0] in ("builtins", "perdure") or name in _UNPREFIXED
}
PRELUDE = SHORT_NAMES | TYPE_NAMES
MODULES = frozenset(name[: dot.start()] for name in ALLOWED for dot in re.finditer(r"\.", name))

#: The classes that have a word of their own, by the one base that they have.
CLASS_WORDS = {"type": "pydantic.BaseModel", "enum": "enum.Enum"}
#: Each trait of an effect, with the part of its safety that it sets.
EFFECT_TRAITS: dict[str, tuple[str, bool | str]] = {
    "read_only": ("mutates", False),
    "idempotent": ("idempotent", True),
    "irreversible": ("irreversible", True),
    "reconcile": ("reconcile", True),
    "undo": ("undo", True),
    "explicit_release": ("release", "explicit"),
}
SCOPE_TRAITS = ("final", "speculative")
WAITS = {"perdure.wait.signal": "signal", "perdure.wait.request": "request"}
_ADVICE = {
    r"`async with scope\(final=True\):`": "`scope final { ... }`",
    r"within=timedelta\(\.\.\.\), or within=None": "`within 2d`, or `forever`",
    r"add @\S+\.undo": "declare it `with undo`",
    r"use (\S+)\.stage\(\.\.\.\)": r"write `stage \1(...)`",
    r"irreversible=True": "`with irreversible`",
    r"add `await`": "put `call`, `effect` or `await` before it",
}

_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_UNITS["ms"] = "milliseconds"
_LETTERS = {unit: letter for letter, unit in _UNITS.items()}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "$": "$"}
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U(?:000[0-9a-fA-F]|0010)[0-9a-fA-F]{4}|.)"
)
_WORD = re.compile(r"[^\W\d]\w*")


def read_name(written: str) -> str:
    return written[1:-1] if written[0] == "`" else unicodedata.normalize("NFKC", written)


def write_name(name: str, after_dot: bool = False) -> str:
    is_plain = _WORD.fullmatch(name) and read_name(name) == name
    return name if is_plain and (after_dot or name not in RESERVED) else f"`{name}`"


def own_name(definition: str) -> str:
    """`Config:2` is the second class that calls itself `Config`."""
    return local_name(definition).partition(":")[0]


def read_text(written: str) -> str:
    """Raises `ValueError` for an escape that means nothing."""

    def unescaped(found: re.Match[str]) -> str:
        if len(found[1]) > 1:
            return chr(int(found[1][1:], 16))
        if found[1] not in _ESCAPES:
            raise ValueError(found[0])
        return _ESCAPES[found[1]]

    return _ESCAPE.sub(unescaped, written)


def write_text(text: str) -> str:
    """What goes between the quotes."""
    shown = text.replace("\\", "\\\\").replace('"', '\\"').replace("${", "\\${")
    return shown if shown.isprintable() else "".join(map(_visible, shown))


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def write_bytes(content: bytes) -> str:
    shown = write_text(content.decode("latin-1"))
    return f'b"{shown.encode("ascii", "backslashreplace").decode()}"'


def read_duration(written: str) -> Node:
    """Raises `ValueError` if a unit comes twice."""
    parts = re.findall(r"(\d+)(ms|\w)", written)
    amounts = {_UNITS[letter]: literal(int(amount)) for amount, letter in parts}
    if len(amounts) < len(parts):
        raise ValueError(written)
    return make.call(make.std(TYPE_NAMES["Duration"]), **amounts)


def write_duration(call: Node) -> str | None:
    if call["function"] != make.std(TYPE_NAMES["Duration"]) or call["args"]:
        return None
    parts = []
    for keyword in call["keywords"]:
        amount = keyword["value"]
        is_whole = amount.get("type") == "int" and amount["value"].isdigit()
        if not is_whole or keyword["name"] not in _LETTERS:
            return None
        parts.append(amount["value"] + _LETTERS[keyword["name"]])
    return "".join(parts) or None


def in_flow_words(help: str) -> str:
    """The shared checks give their advice in Python."""
    for python, flow in _ADVICE.items():
        help = re.sub(python, flow, help)
    return help
