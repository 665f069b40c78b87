"""`perdure fmt`: one spacing and indentation. Line breaks and comments stay where they are."""

from __future__ import annotations

from lark import Token

from perdure_compiler.flow.parser import CLOSERS, OPENERS, parse

INDENT = "    "
_ENDS_A_VALUE = frozenset("""
    NAME NUMBER DURATION BYTES QUOTE TRUE FALSE NONE FOREVER RPAR RSQB RBRACE
""".split())
_PREFIXES = ("+", "-", "~", "*", "**", "@")


def formatted(file: str, text: str) -> str:
    """Raises `CompileError` if the text does not parse."""
    tokens: list[Token] = []
    parse(file, text, tokens.append)
    layout, end = _Layout(), 0
    for token in _with_whole_texts(tokens, text):
        if token.type == "_END":
            layout.end_line(comment=text[end : token.start_pos].strip())
        else:
            layout.add(token)
        end = token.end_pos or 0
    return "\n".join(layout.lines).strip("\n") + "\n" * any(layout.lines)


def _with_whole_texts(tokens: list[Token], text: str) -> list[Token]:
    """A text becomes one token, so that it is kept exactly as it is."""
    found, start = [], 0
    nesting: list[str] = []
    for token in tokens:
        if token.type == "QUOTE" and nesting[-1:] == ["QUOTE"]:
            nesting.pop()
            if not nesting:
                found.append(token.update(value=text[start : token.end_pos]))
        elif token.type == "QUOTE" or nesting and token.type in OPENERS:
            start = start if nesting else token.start_pos or 0
            nesting.append(token.type)
        elif not nesting:
            found.append(token)
        elif token.type in CLOSERS:
            nesting.pop()
    return found


def _ends_a_value(token: Token | None) -> bool:
    return token is not None and (token.type in _ENDS_A_VALUE or token == "...")


class _Layout:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._words: list[str] = []
        self._depth = 0
        #: Each open bracket, with the depth of the line that opened it.
        self._open: list[tuple[Token, int]] = []
        self._previous: Token | None = None
        self._after_prefix = False
        self._just_opened = False

    def _inner_depth(self) -> int:
        return self._open[-1][1] + 1 if self._open else 0

    def add(self, token: Token) -> None:
        closes = token.type in CLOSERS
        if not self._words:
            self._depth = self._inner_depth() - closes
            if closes and not self.lines[-1]:
                self.lines.pop()
        elif self._wants_space(token):
            self._words.append(" ")
        self._words.append(token)
        self._after_prefix = token in _PREFIXES and not _ends_a_value(self._previous)
        self._previous = token
        if closes:
            self._open.pop()
        elif token.type in OPENERS:
            self._open.append((token, self._depth))

    def end_line(self, comment: str) -> None:
        if self._words:
            code = INDENT * self._depth + "".join(self._words)
            self.lines.append(f"{code}  {comment}" if comment else code)
        elif comment:
            self.lines.append(INDENT * self._inner_depth() + comment)
        elif self.lines and self.lines[-1] and not self._just_opened:
            self.lines.append("")
        if self._words or comment:
            self._just_opened = bool(self._words) and getattr(self._previous, "type", "") in OPENERS
        if not self._open or self._open[-1][0].type == "_OPEN":
            self._previous = None
        self._words = []

    def _wants_space(self, token: Token) -> bool:
        previous = self._previous
        assert previous is not None
        if token.type == "_CLOSE" or previous.type == "_OPEN":
            return (previous.type, token.type) != ("_OPEN", "_CLOSE")
        if self._after_prefix or previous.type in OPENERS or token.type in CLOSERS:
            return False
        if previous == ",":
            return True
        if token in (",", ":", ".") or previous == ".":
            return False
        if previous == ":":
            return not self._open or self._open[-1][0] != "["
        if token in ("(", "["):
            return not _ends_a_value(previous) and previous.type != "FUNCTION"
        return True
