"""The codec inside a flow: for data that crosses a step, and for the whole continuation."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator
from typing import Any, NoReturn

from perdure_core.errors import UnstorableValue
from perdure_core.link.names import local_name
from perdure_core.values import instances
from perdure_core.values.codec import DataCodec
from perdure_core.values.graph import Kind, Reader
from perdure_core.values.sets import OrderedFrozenSet, OrderedSet, walk_set
from perdure_runtime.machine import stored_iterators, stored_library
from perdure_runtime.machine.code.resumable import LIBRARY_CODE, library_code
from perdure_runtime.machine.constants import THAWED
from perdure_runtime.machine.frames import Coroutine, Frame, GeneratorFrame, Halt
from perdure_runtime.machine.library import attributes, table

#: A variable that the flow will not read again is stored only if it has at most this many parts.
#: That keeps it for `run.variables()`, and for a later Plan that does read it.
_SMALL = 1000
_ORDERED = {OrderedSet: "builtins.set", OrderedFrozenSet: "builtins.frozenset"}


def _view(cls: type[attributes.View]) -> Kind:
    return Kind(
        cls._method,
        lambda view, codec: (view._mapping,),
        lambda reader, parts: cls(reader.made(parts[0])),
        has_identity=False,
    )


class FlowCodec(DataCodec):
    """Data, with the Plan's own classes."""

    in_flow = True

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.program = program
        self._class_names: dict[type, str] = {}
        for name, value in program.definitions.items():
            if isinstance(value, type) and local_name(name).partition(":")[0] == value.__name__:
                self._name_class(value, name)
        self.by_type |= {frozen: self.by_type[base] for frozen, base in THAWED.items()}
        self.add({cls: _view(cls) for cls in (attributes.dict_keys, attributes.dict_items)})

    def _name_class(self, cls: type, name: str) -> None:
        if self._class_names.setdefault(cls, name) == name:
            for key, member in vars(cls).items():
                if isinstance(member, type) and member.__qualname__ == f"{cls.__qualname__}.{key}":
                    self._name_class(member, f"{name}.{key}")

    def add(self, added: dict[type, Kind]) -> None:
        self.by_type |= added
        self.by_name |= {kind.name: kind for kind in added.values()}

    def plan_name(self, cls: type) -> str | None:
        return self._class_names.get(cls)

    def plan_class(self, name: str) -> type:
        try:
            return self.program.class_named(name)  # type: ignore[no-any-return]
        except (KeyError, AttributeError):
            raise UnstorableValue(f"the Plan has no class {name}") from None

    def std_name(self, thing: Any) -> str | None:
        return _ORDERED.get(thing) or super().std_name(THAWED.get(thing, thing))

    def std(self, name: str) -> Any:
        return table.std(name)

    def is_data(self, cls: type) -> bool:
        """Another module may see it as a stand-in, so an exception must take its text along."""
        return bool(self.program.has_modules)

    def remember(self, home: tuple[str, str], cls: type) -> None:
        if "__outline__" not in vars(cls):
            raise self.unstorable(cls)

    def refuse(self, message: str) -> NoReturn:
        raise Halt(message)


class StateCodec(FlowCodec):
    """Everything that a Run can hold: also functions, frames, iterators and tasks."""

    keeps_every_identity = True
    limit = 900 * 2**20

    def __init__(self, program: Any) -> None:
        super().__init__(program)
        self._stand_ins = program.codec._stand_ins
        self.shared = program.shared | {f"lib {name}": part for name, part in table.parts().items()}
        self.shared_names = {id(value): name for name, value in reversed(self.shared.items())}
        self.add(_STATE_KINDS)
        self.by_name |= {
            kind.name: kind
            for kind in (_SHARED, _PART, stored_iterators.REDUCIBLE, stored_library.CLASS)
        }

    def kind_of(self, value: Any) -> Kind:
        is_shared = id(value) in self.shared_names and type(value) not in (int, tuple)
        if is_shared:
            return _SHARED
        if isinstance(value, type) and stored_library.is_unlisted_class(value):
            return stored_library.CLASS
        return super().kind_of(value)

    def kind_for(self, cls: type) -> Kind:
        if self.shared_names.get(id(cls), "").startswith("lib ") or cls.__module__.startswith(
            "perdure_runtime"
        ):
            return super().kind_for(cls) if issubclass(cls, tuple) else _PART
        if stored_iterators.is_reducible(cls):
            return stored_iterators.REDUCIBLE
        return super().kind_for(cls)

    def is_restartable(self, code: types.CodeType) -> bool:
        own = self.program.code.by_identity.get(id(code))
        return own.is_restartable if own else code is walk_set.__code__

    def is_small_data(self, value: Any) -> bool:
        budget, pending = _SMALL, [value]
        try:
            while pending and budget >= 0:
                item = pending.pop()
                if type(item) in (str, bytes):
                    budget -= len(item) // 64
                elif type(item) not in (int, float, bool, type(None)):
                    kind = self.kind_of(item)
                    if kind is not _SHARED and kind.name not in self.program.codec.by_name:
                        return False
                    parts = list(itertools.islice(kind.split(item, self), budget + 1))
                    budget -= len(parts)
                    pending += parts
        except (UnstorableValue, Halt):
            return False
        return budget >= 0

    def code_named(self, name: str) -> Any:
        found = self.program.code.by_name.get(name[1:]) if name[0] == "@" else library_code(name)
        if found is None:
            raise UnstorableValue(f"the Plan has no function {name[1:]}")
        return found


def _shared(reader: Reader, parts: list[Any]) -> Any:
    name = reader.made(parts[0])
    return (
        reader.codec.shared[name]
        if name in reader.codec.shared
        else table.std(name.removeprefix("std "))
    )


def _split_part(value: Any, codec: Any) -> Iterator[Any]:
    yield type(value)
    transient = getattr(value, "TRANSIENT", ())
    for name, item in vars(value).items():
        if name not in transient:
            yield from (name, item)


def _split_function(function: types.FunctionType, codec: Any) -> tuple[Any, ...]:
    identity = id(function.__code__)
    if own := codec.program.code.by_identity.get(identity):
        name = "@" + own.name
    elif own := LIBRARY_CODE.by_identity.get(identity):
        name = own.name
    else:
        raise UnstorableValue(f"the function {function.__name__} cannot be stored")
    renamed = None if function.__name__ == function.__code__.co_name else function.__name__
    cells = itertools.chain.from_iterable(
        sorted(zip(function.__code__.co_freevars, function.__closure__ or ()))
    )
    return (
        name,
        renamed,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function) or None,
        *cells,
    )


def _make_function(reader: Reader, parts: list[Any]) -> Any:
    found = reader.codec.code_named(reader.made(parts[0]))
    cells = instances.read_attributes(reader, parts[5:])
    closure = tuple(cells.get(name) or types.CellType() for name in found.code.co_freevars)
    return types.FunctionType(found.code, found.namespace, reader.made(parts[1]), None, closure)


def _fill_function(reader: Reader, function: Any, parts: list[Any]) -> None:
    function.__defaults__, function.__kwdefaults__ = map(reader.made, parts[2:4])
    if parts[4] is not None:
        function.__dict__ = reader.made(parts[4])


def _fill_cell(reader: Reader, cell: types.CellType, parts: list[Any]) -> None:
    if parts:
        cell.cell_contents = reader.made(parts[0])


def _split_frame(frame: Frame, codec: Any) -> Iterator[Any]:
    """Its position is stored as a site id, which means the same in a Plan with other edits."""
    layout = codec.program.code_of(frame).layout
    is_live = frame.saved is not None
    yield from (frame.run, is_live, frame.started)
    if frame.saved is not None:
        yield from (
            layout.sites[frame.at - 1].id if frame.at else None,
            frame.awaiting,
            frame.catches,
        )
        for name, value in frame.saved.items():
            if name in layout.variables:
                if layout.is_live(name, frame.at) or codec.is_small_data(value):
                    yield from (name, value)


def _fill_frame(reader: Reader, frame: Frame, parts: list[Any]) -> None:
    Frame.__init__(frame, reader.made(parts[0]), None)
    frame.started = parts[2]
    if parts[1]:
        site, frame.awaiting, frame.catches = map(reader.made, parts[3:6])
        sites = reader.codec.program.code_of(frame).layout.sites
        frame.at = 0 if site is None else 1 + [each.id for each in sites].index(site)
        frame.saved = instances.read_attributes(reader, parts[6:])


def _split_method(method: Any, codec: Any) -> tuple[Any, ...]:
    owner = getattr(method, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType):
        if not hasattr(method, "__objclass__"):
            raise UnstorableValue(f"the function {method.__name__} cannot be stored")
        return method.__objclass__, method.__name__
    name = getattr(method, "__name__", "")
    # `super().method` is bound to an instance whose own attribute of that name is another.
    inherited = getattr(type(owner) if not isinstance(owner, type) else owner, name, None)
    function = getattr(method, "__func__", None)
    if function is None or function in (inherited, getattr(inherited, "__func__", None)):
        return owner, name
    return owner, function


def _make_method(reader: Reader, parts: list[Any]) -> Any:
    owner, member = map(reader.made, parts)
    return getattr(owner, member) if isinstance(member, str) else types.MethodType(member, owner)


def _frame(name: str, cls: type) -> Kind:
    return Kind(name, _split_frame, lambda reader, parts: object.__new__(cls), _fill_frame)


_SHARED = Kind("shared", lambda value, codec: (codec.shared_names[id(value)],), _shared)  # type: ignore[attr-defined]
_PART = Kind(
    "part",
    _split_part,
    lambda reader, parts: object.__new__(reader.made(parts[0])),
    lambda reader, value, parts: vars(value).update(instances.read_attributes(reader, parts[1:])),
)
_METHOD = Kind("method", _split_method, _make_method)

_STATE_KINDS: dict[type, Kind] = {
    types.FunctionType: Kind("function", _split_function, _make_function, _fill_function),
    types.CellType: Kind(
        "cell",
        lambda cell, codec: () if cell == types.CellType() else (cell.cell_contents,),
        lambda reader, parts: types.CellType(),
        _fill_cell,
    ),
    Coroutine: _frame("coroutine", Coroutine),
    GeneratorFrame: _frame("generator", GeneratorFrame),
    **dict.fromkeys(
        (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
        + (types.MethodDescriptorType, types.WrapperDescriptorType),
        _METHOD,
    ),
    **stored_iterators.BY_TYPE,
    **stored_library.BY_TYPE,
}
