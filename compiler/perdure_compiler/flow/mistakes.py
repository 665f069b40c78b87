"""Syntax errors, as what was expected and what came."""

from __future__ import annotations

import re
import unicodedata

from lark import Token, UnexpectedInput

from perdure_core.ir.nodes import Node
from perdure_grammar import RESERVED


class Mistake(Exception):
    """Its arguments are the message and the help. `at` is a line, a column and a width."""

    def __init__(self, where: Token | Node, message: str, help: str) -> None:
        super().__init__(message, help)
        self.at = position(where)


def position(where: Token | Node) -> list[int] | None:
    if isinstance(where, Token):
        return [where.line or 1, (where.column or 1) - 1, len(where)]
    return where.get("at")


_KINDS = {"NAME": "a name", "_END": "the end of the line", "_OPEN": "`{`", "_CLOSE": "`}`"}
_KINDS |= {"$END": "the end of the file", "HOME": "a name", "QUOTE": '`"`'}
#: If the first of these is expected, many tokens are, and the second names them all.
_FAMILIES = {"COMPONENT": "a declaration", "RETURN": "a statement", "NUMBER": "a value"}
_CONTINUES_A_VALUE = frozenset("""
    == != < <= > >= in not is | ^ & << >> + - * / // % @ ** . ( [ and or += -= *= /= //= %= **= @=
    <<= >>= &= |= ^= :=
""".split())
#: Habits from other languages, by what the line looks like.
_HABITS = {
    r"^\s*(else|catch|finally)\b": "put it on the same line as the `}` before it",
    r"\belif\b": "write `else if`",
    r"\bexcept\b": "write `catch`",
    r"^\s*(async\s+)?def\b": "write `flow`, `component`, `effect` or `function`",
    r"^\s*(import|from)\b": "nothing is imported: write a module's name in full, as in math.floor",
    r"^\s*(let|var|const)\s+\w+\s*=": "inside a flow, a variable starts with `name = value`",
    r"\blambda\b": "write `function(x) => ...`",
    r"^\s*(//|/\*)": "a comment starts with #",
    r":\s*$": "a block goes between `{` and `}`",
    r";": "put each statement on a line of its own",
    r"[(,]\s*\w+\s*=[^=]": "name an argument with a colon, as in f(limit: 3)",
    r"&&|\|\||![\w(]": "write `and`, `or` and `not`",
    r'\bf"': 'any text can hold a value: "paid ${amount}"',
    r"['‘’“”]": 'text goes between straight double quotes: "like this"',
    r'\$\{[^{}"]*:[^"]': 'a format goes in quotes: "${amount:".2f"}"',
    r"\w\?\s*([,)={:]|$)": "write `Type | none` for a value that may be missing",
    r"\S.*\bif\b[^{]*\belse\b| \? ": "choose a value with `if test then a else b`",
    r"^\s*wait\s+\d": "write `wait for 2d`",
    r"\b(within|for)\s+\d": "write a duration as 2d, 1h30m, 45s or 250ms",
}
_DECLARATIONS = "a file holds `type`, `component`, `effect`, `use`, `flow`, `const` and `function`"


def explain(
    error: UnexpectedInput, expected: dict[str, str], brackets: list[Token], lines: list[str]
) -> Mistake:
    token = getattr(error, "token", None)
    if token is None or token.type == "TEXT":  # which, outside quotes, is the rest of the line
        found = re.match(r"[\w.]+|[-+*/%<>=!&|:]+|.", token or getattr(error, "char", ""))
        token = Token("", found[0] if found else "", line=error.line, column=error.column)
    if "TEXT" in expected:
        return Mistake(token, 'expected `"` to close this text', "write a line break as \\n")
    if token.type == "$END" and brackets:
        closer = {"(": ")", "[": "]"}.get(brackets[-1], "}")
        message = f"expected `{closer}` to close this `{brackets[-1]}`, found the end of the file"
        return Mistake(brackets[-1], message, f"add the `{closer}`")
    line = lines[min(token.line or 1, len(lines)) - 1][:500]
    help = next((help for habit, help in _HABITS.items() if re.search(habit, line)), None)
    if help is None and brackets and brackets[-1].type != "_OPEN":
        if brackets[-1].line != token.line:
            help = f"the `{brackets[-1]}` on line {brackets[-1].line} is still open"
    if help is None and (word := _reserved_word(token, line)):
        help = f"{word} is a keyword; to use it as a name, put it in backticks"
    help = help or (_DECLARATIONS if "COMPONENT" in expected else "correct the syntax")
    return Mistake(token, f"expected {_listed(expected)}, found {_shown(token)}", help)


def _reserved_word(token: Token, line: str) -> str | None:
    before = line[: (token.column or 1) - 1].split()[-1:]
    is_assigned = token in ("=", ":", ".", ")", ",") and before and before[0] in RESERVED
    return before[0] if is_assigned else None


def _shown(token: Token) -> str:
    if token == "\n" or token.type == "$END":
        return _KINDS["$END" if token.type == "$END" else "_END"]
    if len(token) == 1 and not (token.isascii() and token.isprintable()):
        return f"the character U+{ord(token):04X} {unicodedata.name(token, '')}".strip()
    return f"`{token[:40]}`"


def _listed(expected: dict[str, str]) -> str:
    family = next((family for kind, family in _FAMILIES.items() if kind in expected), None)
    if family:
        closers = [kind for kind in ("_CLOSE", "RPAR", "RSQB", "RBRACE") if kind in expected]
        return " or ".join([family, *(f"`{expected[kind] or '}'}`" for kind in closers)])
    after_value = "PLUS" in expected
    options = sorted(
        {
            _KINDS.get(kind) or f"`{text}`"
            for kind, text in expected.items()
            if not (after_value and text in _CONTINUES_A_VALUE)
        }
    )
    options += ["an operator"] * after_value
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))
