"""A file's source tree, cached in `__pycache__` under a digest of its bytes."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import threading
import tokenize
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from perdure_compiler.diagnostics import CompileError, Diagnostic
from perdure_core.ir import literals, nodes
from perdure_core.ir.bindings import bindings_of, changes_in
from perdure_core.ir.nodes import Node, deep_recursion

MAX_SOURCE_BYTES = 5 * 2**20
MAX_SYNTAX_DEPTH = 1000


class Block:
    """What is known of a block's names, worked out once for all the flows of its file."""

    def __init__(self, body: list[Node], params: list[Node] | None) -> None:
        self.body = body
        self.bindings = bindings_of(body, params)

    @functools.cached_property
    def changes(self) -> dict[str, list[Node]]:
        return changes_in(self.body)


@dataclass(frozen=True, eq=False)
class Source:
    file: str
    lines: list[str]
    statements: list[Node]
    _blocks: dict[int, Block] = field(default_factory=dict)

    def block(self, node: Node | None) -> Block:
        """The body of a function or class, or of the module."""
        if id(node) not in self._blocks:
            body, params = (node["body"], node.get("params")) if node else (self.statements, None)
            self._blocks[id(node)] = Block(body, params)
        return self._blocks[id(node)]

    def diagnostic(
        self,
        node: Node,
        code: str,
        message: str,
        help: str,
        severity: str = "error",
        via: tuple[str, ...] = (),
    ) -> Diagnostic:
        line, column, width = node.get("at") or (1, 0, 1)
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        where = self.file, line, column, width, text
        return Diagnostic(code, message, help, *where, severity, via, self._comments.get(line, ""))

    @functools.cached_property
    def _comments(self) -> dict[int, str]:
        """For each line, the comments of the statement that it is part of."""
        found: dict[int, str] = {}
        text, first, comments = "\n".join(self.lines), None, ""
        for token in (
            tokenize.generate_tokens(io.StringIO(text).readline) if "perdure:" in text else ()
        ):
            if token.type == tokenize.COMMENT:
                comments += token.string if first else ""
            elif token.type == tokenize.NEWLINE:
                found |= dict.fromkeys(range(first or 1, token.end[0] + 1), comments)
                first, comments = None, ""
            elif token.string.strip():
                first = first or token.start[0]
        return found


@functools.cache
def _parser_digest() -> bytes:
    parsers = sorted(Path(__file__).parent.glob("parse_*.py"))
    parsers += [Path(module.__file__ or "") for module in (literals, nodes)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in parsers)).digest()


@functools.lru_cache(maxsize=64)
def load(file: str, content: bytes) -> Source:
    if len(content) > MAX_SOURCE_BYTES:
        message = f"this file is over {MAX_SOURCE_BYTES // 2**20} MB"
        raise CompileError([Diagnostic("too-large", message, "split it into modules", file, 1)])
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeError) as error:  # it was saved again after it was imported
        raise CompileError(
            [Diagnostic("syntax", str(error), "save it as UTF-8", file, 1)]
        ) from None
    digest = hashlib.sha256(_parser_digest() + content).digest()
    cache = Path(file).parent / "__pycache__" / f"{Path(file).stem}.perdure"
    statements = _cached(cache, digest)
    if statements is None:
        statements = _parse(file, text)
        if os.path.isfile(file):
            _store(cache, digest, statements)
    return Source(file, text.split("\n"), statements)


def _parse(file: str, text: str) -> list[Node]:
    from perdure_compiler.python.parse_statements import parse_module

    line = 1
    try:
        with deep_recursion():
            line, depth = _deepest(text)
            if depth <= MAX_SYNTAX_DEPTH:
                return parse_module(text)
    except SyntaxError as error:
        found = Diagnostic.on_line(
            "syntax", error.msg, "correct the syntax", file, error.lineno or 1
        )
        raise CompileError([found]) from None
    except (RecursionError, MemoryError):  # how the parsers say that their stacks are full
        pass
    help = "split the longest chain of operators or `elif`s"
    raise CompileError([Diagnostic.on_line("too-large", "this nests too deeply", help, file, line)])


def _deepest(text: str) -> tuple[int, int]:
    """The line and depth of the deepest node as libcst would nest it, which can crash on one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has already given them
        stack: list[tuple[ast.AST, int]] = [(ast.parse(text), 0)]
    line = deepest = 0
    while stack:
        node, depth = stack.pop()
        depth += len(node.values) if isinstance(node, ast.BoolOp) else 1
        if depth > deepest:
            line, deepest = getattr(node, "lineno", line), depth
        if not isinstance(node, ast.Name | ast.Constant):
            stack += [(child, depth) for child in ast.iter_child_nodes(node)]
    return line or 1, deepest


def _cached(cache: Path, digest: bytes) -> list[Node] | None:
    try:
        content = cache.read_bytes()
    except OSError:
        return None
    body = content[len(digest) :]
    # The header covers the body too, so that a damaged entry is a miss.
    if content[: len(digest)] != hashlib.sha256(digest + body).digest():
        return None
    with deep_recursion():
        return msgspec.msgpack.decode(body)  # type: ignore[no-any-return]


def _store(cache: Path, digest: bytes, statements: list[Node]) -> None:
    partial = cache.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    with contextlib.suppress(
        OSError, RecursionError
    ):  # a read-only install simply parses each time
        body = msgspec.msgpack.encode(statements)
        cache.parent.mkdir(exist_ok=True)
        partial.write_bytes(hashlib.sha256(digest + body).digest() + body)
        try:
            partial.replace(cache)
        finally:
            partial.unlink(missing_ok=True)
