"""The stored form of a value: a format byte, then MessagePack.

Format 1 is a tree of JSON values and bytes, as it stands. Format 2 is a flat table of nodes,
`[kind, *parts]`, where a part is a scalar or `[index]`. The table keeps shared objects shared,
holds cycles, and has no limit on depth. Reading runs none of the user's constructors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from perdure_core.errors import UnstorableValue, describe

MAX_VALUE_BYTES = 64 * 2**20

_TREE, _TABLE = b"\x01", b"\x02"
_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_TREE_DEPTH = 64
_LONG_TEXT = 64
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode
_UNMADE = object()


@dataclass(frozen=True, slots=True)
class Kind:
    """How one sort of object is taken apart and put together.

    A mutable object is made empty and filled later, which is what lets it be in a cycle.
    """

    name: str
    split: Callable[[Any, Codec], Iterable[Any]]
    make: Callable[[Reader, list[Any]], Any]
    fill: Callable[[Reader, Any, list[Any]], Any] | None = None
    #: Whether two references to one such object must stay one, even across a step's boundary.
    has_identity: bool = True


def atom(name: str, split: Callable[[Any], Iterable[Any]], make: Callable[..., Any]) -> Kind:
    """A kind that is made in one go from finished parts."""
    return Kind(
        name,
        lambda value, codec: split(value),
        lambda reader, parts: make(*map(reader.finished, parts)),
        has_identity=False,
    )


class Codec:
    """Subclasses say which kinds exist and what classes are called."""

    limit = MAX_VALUE_BYTES
    #: Off for data, so that its bytes depend on no accident of the interpreter's sharing.
    keeps_every_identity = False

    def kind_of(self, value: Any) -> Kind:
        raise NotImplementedError

    def kind_named(self, name: str) -> Kind:
        raise NotImplementedError

    def encode(self, value: Any) -> bytes:
        data = None
        if type(value) in _SCALARS or _tree_size(value, set(), _TREE_DEPTH) <= self.limit:
            try:
                data = _TREE + _pack(value)
            except (OverflowError, UnicodeEncodeError):
                pass  # a big integer or a lone surrogate, which the table can hold
        data = data or _TABLE + _pack(self._table(value))
        if len(data) > self.limit:
            raise self._too_large()
        return data

    def decode(self, data: bytes) -> Any:
        form = data[:1]
        try:
            if form == _TREE:
                return _unpack(data[1:])
            if form != _TABLE:
                raise UnstorableValue("a stored value has a format newer than this Perdure")
            return Reader(self, _unpack(data[1:])).read()
        except UnstorableValue:
            raise
        except Exception as error:
            raise UnstorableValue(f"a stored value cannot be rebuilt: {describe(error)}") from error

    def _too_large(self) -> UnstorableValue:
        return UnstorableValue(
            f"the value is over the limit of {self.limit // 2**20} MB; "
            "keep it elsewhere and pass a reference"
        )

    def _table(self, root: Any) -> list[list[Any]]:
        table: list[list[Any]] = []
        queue: list[tuple[Kind, Any]] = [(_ROOT, root)]  # also keeps each id() in use
        seen: dict[Any, list[int]] = {}
        keep_all, size = self.keeps_every_identity, 0
        for kind, value in queue:
            node: list[Any] = [kind.name]
            for part in kind.split(value, self):
                sort = type(part)
                if sort is str:
                    if kind is _TEXT or len(part) < _LONG_TEXT and part.isascii():
                        node.append(part)
                        continue
                    key: Any = part
                elif sort in _SCALARS and (sort is not int or -(2**63) <= part < 2**63):
                    node.append(part)
                    if sort is bytes:
                        size += len(part)
                    continue
                else:
                    key = id(part)
                reference = seen.get(key)
                if reference is None:
                    reference = [len(queue)]
                    part_kind = _TEXT if sort is str else self.kind_of(part)
                    queue.append((part_kind, part))
                    if keep_all or part_kind.has_identity:
                        seen[key] = reference
                node.append(reference)
            table.append(node)
            if size + len(queue) * 8 > self.limit:
                raise self._too_large()
        return table


class Reader:
    """Rebuilds a table. Kinds ask it for their parts as `made` or as `finished`."""

    def __init__(self, codec: Codec, table: list[list[Any]]) -> None:
        self.codec: Any = codec
        self._table = table
        own = {_ROOT.name: _ROOT, _TEXT.name: _TEXT}
        self._kinds = [own.get(node[0]) or codec.kind_named(node[0]) for node in table]
        self._objects = [_UNMADE] * len(table)
        self._filled = [False] * len(table)
        self._finished: set[int] = set()

    def read(self) -> Any:
        # Children come later in the table, so going backwards keeps recursion shallow.
        for index in range(len(self._table) - 1, -1, -1):
            self._fill(index)
        return self._objects[0]

    def made(self, part: Any) -> Any:
        """The object for a part. It may still be empty."""
        if type(part) is not list:
            return part
        index = part[0]
        found = self._objects[index]
        if found is _UNMADE:
            found = self._kinds[index].make(self, self._table[index][1:])
            if self._objects[index] is _UNMADE:
                self._objects[index] = found
            found = self._objects[index]
        return found

    def finished(self, part: Any) -> Any:
        """The object for a part, filled far enough to be iterated or hashed."""
        if type(part) is not list:
            return part
        index = part[0]
        found = self._fill(index)
        hashing: Any = type(found).__hash__
        if index not in self._finished and hashing not in (None, object.__hash__):
            self._finished.add(index)
            for inner in self._table[index][1:]:
                self.finished(inner)
        return found

    def _fill(self, index: int) -> Any:
        found = self.made([index])
        fill = self._kinds[index].fill
        if fill and not self._filled[index]:
            self._filled[index] = True
            fill(self, found, self._table[index][1:])
        return found


def _tree_size(value: Any, seen: set[int], depth: int) -> float:
    """The length of its text and bytes, as one long string may be in it a million times.

    Infinite if it is no plain tree.
    """
    size: float = 0
    if type(value) is dict:
        for key in value:
            if type(key) is not str:
                return math.inf
            size += len(key)
        items = value.values()
    elif type(value) is list:
        items = value  # type: ignore[assignment]
    else:
        return math.inf
    if not depth or id(value) in seen:
        return math.inf
    seen.add(id(value))
    for item in items:
        sort = type(item)
        if sort is str or sort is bytes:
            size += len(item)
        elif sort not in _SCALARS:
            size += _tree_size(item, seen, depth - 1)
            if size == math.inf:
                break
    return size


def _split_text(text: str, codec: Codec) -> list[str | bytes]:
    return [text if text.isascii() else text.encode("utf-8", "surrogatepass")]


def _make_text(reader: Reader, parts: list[Any]) -> Any:
    return parts[0] if type(parts[0]) is str else parts[0].decode("utf-8", "surrogatepass")


_ROOT = Kind("", lambda value, codec: (value,), lambda reader, parts: reader.made(parts[0]))
_TEXT = Kind("str", _split_text, _make_text)
