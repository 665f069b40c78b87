"""A `.flow` file's text to declarations, and to the tokens that `layout` lays out."""

from __future__ import annotations

import codecs
import functools
import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, UnexpectedInput

from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_compiler.flow.mistakes import Mistake, explain
from perdure_compiler.flow.tree import Tree
from perdure_compiler.python.sources import MAX_SOURCE_BYTES, Source
from perdure_grammar import GRAMMAR_FILE

OPENERS = ("LPAR", "LSQB", "LBRACE", "_OPEN", "_PLACEHOLDER")
CLOSERS = ("RPAR", "RSQB", "RBRACE", "_CLOSE")


class _Untouched(lark.lark.PostLex):
    """Has the lexer offer these everywhere. With NAME among them, `index` never reads as `in`."""

    always_accept = ("NAME", "LBRACE", "RBRACE", "COMMENT", "_END")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return stream


class _FlowSource(Source):
    #: A comment silences a warning on its own line only.
    _comments: dict[int, str] = {}


def build_parser(**options: Any) -> Lark:
    grammar = GRAMMAR_FILE.read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", postlex=_Untouched(), transformer=Tree(), **options)


def _cache_file() -> str | bool:
    """lark keeps its tables as a pickle, so they go where only this user writes, not in /tmp."""
    made_of = f"{lark.__version__} {sys.version_info[:2]}".encode() + GRAMMAR_FILE.read_bytes()
    name = f"flow.{hashlib.sha256(made_of).hexdigest()[:16]}.tables"
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for folder in (GRAMMAR_FILE.parent / "__pycache__", Path(users, "perdure")):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return str(folder / name)
    return False


@functools.cache
def _parser() -> Lark:
    return build_parser(cache=_cache_file())


def decode(file: str, content: bytes) -> str:
    if len(content) > MAX_SOURCE_BYTES:
        message = f"this file is over {MAX_SOURCE_BYTES // 2**20} MB"
        raise CompileError([Diagnostic("too-large", message, "move data into a step", file, 1)])
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-16" if is_wide else "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = Diagnostic("syntax", "this is not UTF-8", "save the file as UTF-8", file, line)
        raise CompileError([problem]) from None


def parse(file: str, text: str, on_token: Callable[[Token], object] = id) -> Source:
    """`on_token` sees each token but the comments, once its type is settled."""
    source = _FlowSource(file, text.split("\n"), [])
    reader = _Reader(text, on_token)
    try:
        source.statements.extend(reader.read())
    except UnexpectedInput as error:
        mistake = explain(error, reader.expected(), reader.brackets, source.lines)
    except Mistake as raised:
        mistake = raised
    else:
        return source
    raise CompileError([source.diagnostic({"at": mistake.at}, "syntax", *mistake.args)])


class _Reader:
    """Feeds the parser the tidied tokens that the top of the grammar describes."""

    def __init__(self, text: str, on_token: Callable[[Token], object]) -> None:
        self._parser = _parser().parse_interactive(text + "\n")
        self._on_token = on_token
        self._in_statement = False
        self.brackets: list[Token] = []

    def read(self) -> Any:
        token = None
        for token in self._parser.lexer_thread.lex(self._parser.parser_state):  # type: ignore[no-untyped-call]
            self._take(token)
            self._on_token(token)
        return self._parser.feed_eof(token)  # type: ignore[no-untyped-call]

    def expected(self) -> dict[str, str]:
        """The types of token that could come next, with the text of those that have one."""
        spelled = {each.name: each.pattern.value for each in _parser().terminals}
        return {name: spelled.get(name, "") for name in self._parser.accepts()}  # type: ignore[no-untyped-call]

    def _take(self, token: Token) -> None:
        in_block = not self.brackets or self.brackets[-1].type == "_OPEN"
        if token.type == "_END":
            if in_block or "TEXT" in self._parser.choices():  # type: ignore[no-untyped-call]
                self._end_statement(token)
            return
        if token.type == "LBRACE" and "_OPEN" in self._parser.choices():  # type: ignore[no-untyped-call]
            token.type = "_OPEN"
        elif token.type == "RBRACE" and self.brackets and in_block:
            self._end_statement(token)
            token.type = "_CLOSE"
        self._parser.feed_token(token)
        self._in_statement = token.type != "_OPEN"
        if token.type in OPENERS:
            self.brackets.append(token)
        elif token.type in CLOSERS:
            self.brackets.pop()

    def _end_statement(self, token: Token) -> None:
        if self._in_statement:
            self._parser.feed_token(Token.new_borrow_pos("_END", token, token))
            self._in_statement = False
