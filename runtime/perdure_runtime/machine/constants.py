"""A Plan's constants are shared by all its Runs, so they are frozen.

The compiler refuses a change that it can see. This catches one made through another name.
"""

from __future__ import annotations

import collections
import dis
import enum
import types
from collections.abc import Callable
from typing import Any, NoReturn

from perdure_core.errors import PlanError
from perdure_core.values.instances import attributes_of, set_attributes
from perdure_core.values.sets import OrderedFrozenSet, OrderedSet, in_order
from perdure_runtime.machine.frames import Frame, Halt
from perdure_runtime.machine.loop import running_loop

_MUTATORS = """
    __delitem__ __iadd__ __iand__ __imul__ __ior__ __isub__ __ixor__ __setitem__ add append
    appendleft clear difference_update discard extend extendleft insert intersection_update
    move_to_end pop popitem popleft remove reverse rotate setdefault sort subtract
    symmetric_difference_update update
""".split()
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
_IMMUTABLE = (str, bytes, int, float, complex, type(None), enum.Enum)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise Halt(
        "the flow changed a module-level constant, a class attribute or a default argument, "
        "which all Runs share; change a copy instead"
    )


def _frozen_class(base: type) -> type:
    members: dict[str, Any] = {name: _refuse for name in _MUTATORS if hasattr(base, name)}
    # Copying calls the class, and a copy is the flow's own to change.
    members["__new__"] = lambda cls, *args, **kwargs: base(*args, **kwargs)
    return type(base.__name__, (base,), members)


FROZEN = {
    base: _frozen_class(base)
    for base in (list, OrderedSet, collections.deque, bytearray, *_MAPPINGS)
}
THAWED: dict[type, type] = {frozen: base for base, frozen in FROZEN.items()}


def type_of(value: Any) -> type:
    return THAWED.get(type(value), type(value))


def changeable(target: Any) -> Any:
    """The target of an assignment to an attribute. A class cannot guard its own."""
    if isinstance(target, type) and running_loop.get(None) is not None:
        _refuse()
    return target


def set_attribute(target: Any, name: str, value: Any, /) -> None:
    setattr(changeable(target), name, value)


def sparing_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `heapq`, which changes a list without calling its methods."""
    frozen = FROZEN[list]

    def guarded(heap: Any, /, *args: Any) -> Any:
        return _refuse() if type(heap) is frozen else function(heap, *args)

    return guarded


class Freezer:
    """`parts` names everything that it met, so that a checkpoint can refer to it."""

    def __init__(self, module: str) -> None:
        self.parts: dict[str, Any] = {}
        self._module = module
        self._frozen: dict[int, tuple[Any, Any]] = {}
        self._instances: set[int] = set()
        self._guarded: set[type] = set()

    def freeze(self, value: Any, name: str) -> Any:
        if isinstance(value, _IMMUTABLE):
            return value
        if id(value) not in self._frozen:
            self._frozen[id(value)] = value, value
            self.parts[name] = self._freeze(value, name)
            self._frozen[id(value)] = value, self.parts[name]
        return self._frozen[id(value)][1]

    def _freeze(self, value: Any, name: str) -> Any:
        cls: Any = type(value)
        if cls in FROZEN:
            return self._container(value, name)
        if isinstance(value, tuple):
            items = [self.freeze(item, f"{name}/{index}") for index, item in enumerate(value)]
            return value if all(a is b for a, b in zip(items, value)) else tuple.__new__(cls, items)
        if cls is OrderedFrozenSet:
            self._items(in_order(value), name)
        elif cls is types.MappingProxyType:
            return cls(self._container(dict(value), f"{name}/proxied"))
        elif isinstance(value, type):
            self._class(value, name)
        elif cls is types.FunctionType:
            self._function(value, name)
        elif cls in (staticmethod, classmethod):
            self.freeze(value.__func__, f"{name}/function")
        elif isinstance(value, Frame) or hasattr(cls, "__next__"):
            raise PlanError(
                "it holds an iterator, which all Runs would share and use up; "
                "make it a tuple, or create it inside the flow"
            )
        elif cls.__module__ == self._module or cls is types.SimpleNamespace:
            self._instance(value, name)
        return value

    def _items(self, items: Any, name: str) -> list[Any]:
        return [self.freeze(item, f"{name}/{index}") for index, item in enumerate(items)]

    def _container(self, value: Any, name: str) -> Any:
        base: Any = type(value)
        frozen = base.__new__(FROZEN[base])
        self._frozen[id(value)] = value, frozen
        if base in _MAPPINGS:
            store = (
                collections.OrderedDict.__setitem__
                if base is collections.OrderedDict
                else dict.__setitem__
            )
            for key, item in zip(
                self._items(value, f"{name}/key"), self._items(value.values(), name)
            ):
                store(frozen, key, item)
            if base is collections.defaultdict:
                frozen.default_factory = value.default_factory
        else:
            base.__init__(
                frozen,
                self._items(value, name),
                *[value.maxlen] if base is collections.deque else [],
            )
        return frozen

    def _class(self, cls: type, name: str) -> None:
        if cls.__module__ != self._module:
            return
        for table in ("__dataclass_fields__", "__pydantic_fields__"):
            for key, field in vars(cls).get(table, {}).items():
                self.parts[f"{name}/field/{key}"] = field
        for key, member in list(vars(cls).items()):
            is_machinery = (
                key.startswith("_")
                and key.endswith("_")
                or key in ("model_config", "_field_defaults")
            )
            if not is_machinery or type(member) is types.FunctionType:
                if (frozen := self.freeze(member, f"{name}.{key}")) is not member:
                    type.__setattr__(cls, key, frozen)

    def _function(self, function: types.FunctionType, name: str) -> None:
        if function.__globals__.get("__name__") != self._module:
            return
        function.__defaults__ = self.freeze(function.__defaults__, f"{name}/defaults")
        if function.__kwdefaults__:
            function.__kwdefaults__ = dict(self.freeze(function.__kwdefaults__, f"{name}/keywords"))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        if cells and (rebound := _rebinds(function.__code__, set(cells))):
            raise PlanError(
                f"it keeps state in {rebound}, which all Runs would share; "
                "create the function inside the flow"
            )
        for variable, cell in cells.items():
            if cell != types.CellType():
                cell.cell_contents = self.freeze(cell.cell_contents, f"{name}/{variable}")

    def _instance(self, value: Any, name: str) -> None:
        attributes = {
            k: v for k, v in attributes_of(value).items() if not k.startswith("__pydantic")
        }
        set_attributes(
            value, {key: self.freeze(item, f"{name}.{key}") for key, item in attributes.items()}
        )
        self._instances.add(id(value))
        cls = type(value)
        is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        if cls not in self._guarded and cls is not types.SimpleNamespace and not is_frozen:
            self._guarded.add(cls)
            for method in ("__setattr__", "__delattr__"):
                type.__setattr__(cls, method, self._guarding(getattr(cls, method)))

    def _guarding(self, method: Any) -> Any:
        def guarded(instance: Any, *args: Any) -> None:
            if id(instance) in self._instances:
                _refuse()
            method(instance, *args)

        return guarded


def _rebinds(code: types.CodeType, shared: set[str]) -> str | None:
    shared = shared.intersection(code.co_freevars)
    for instruction in dis.get_instructions(code) if shared else ():
        if instruction.opname == "STORE_DEREF" and instruction.argval in shared:
            return str(instruction.argval)
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return next(filter(None, (_rebinds(each, shared) for each in inner)), None)
