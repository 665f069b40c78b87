"""The codec for data that crosses a boundary: arguments, results and messages.

A class is stored by its name in the Plan, so the same bytes give the Plan's class inside a flow
and the user's own class outside. A class that the Plan does not know travels with its outline.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

from perdure_core.errors import UnstorableValue
from perdure_core.ir.allowlist import ALLOWED, name_of_native, native
from perdure_core.ir.plan import Plan
from perdure_core.link.names import class_path, namespace_of
from perdure_core.values import instances, kinds
from perdure_core.values.classes import Outline, outline_of, stand_in, unparametrized
from perdure_core.values.graph import Codec, Kind, Reader


def _split_class(cls: type, codec: Any) -> tuple[Any, ...]:
    cls = unparametrized(cls)
    if (name := codec.plan_name(cls)) is not None:
        return "plan", name
    if (name := codec.std_name(cls)) is not None:
        return "std", name
    home = vars(cls).get("__home__") or (cls.__module__, cls.__qualname__)
    codec.remember(home, cls)
    return "outline", home, tuple(outline_of(cls))


def _make_class(reader: Reader, parts: list[Any]) -> Any:
    how, key = parts[0], reader.made(parts[1])
    if how == "plan":
        return reader.codec.plan_class(key)
    if how == "std" and key in ALLOWED:
        return reader.codec.std(key)
    return reader.codec.outlined_class(key, Outline(*reader.finished(parts[2])))


CLASS = Kind("class", _split_class, _make_class)

_DATA_KINDS = {
    kind.name: kind
    for kind in (
        CLASS,
        instances.VALIDATION_ERROR,
        *instances.BY_FAMILY.values(),
        *kinds.BY_TYPE.values(),
        *kinds.BY_NAME.values(),
    )
}


class DataCodec(Codec):
    in_flow = False

    def __init__(self) -> None:
        self.by_type = dict(kinds.BY_TYPE)
        self.by_name = dict(_DATA_KINDS)
        self._stand_ins: dict[Any, type] = {}
        self._trying: set[int] = set()

    def plan_name(self, cls: type) -> str | None:
        return None

    def plan_class(self, name: str) -> type:
        raise UnstorableValue(f"the class {name} is not known here")

    def std_name(self, thing: Any) -> str | None:
        return name_of_native(thing)

    def std(self, name: str) -> Any:
        return native(name)

    def is_data(self, cls: type) -> bool:
        """Whether a flow would see this class without its code."""
        return self.std_name(cls) is None

    def remember(self, home: tuple[str, str], cls: type) -> None:
        pass

    def refuse(self, message: str) -> NoReturn:
        raise AttributeError(message)

    def outlined_class(self, home: tuple[str, str], outline: Outline) -> type:
        key = (home, *outline[:4], outline.absent)
        if key not in self._stand_ins:
            self._stand_ins[key] = stand_in(outline, self.refuse)
            self._stand_ins[key].__home__ = home  # type: ignore[attr-defined]
        return self._stand_ins[key]

    def kind_of(self, value: Any) -> Kind:
        cls = type(value)
        kind = self.by_type.get(cls)
        if kind is None:
            kind = self.by_type[cls] = CLASS if isinstance(value, type) else self.kind_for(cls)
        return kind

    def kind_for(self, cls: type) -> Kind:
        kind = kinds.BY_NAME.get((cls.__module__.partition(".")[0], cls.__name__))
        kind = kind or instances.kind_for_instances(cls)
        if kind is None:
            raise self.unstorable(cls)
        return kind

    def unstorable(self, cls: type) -> UnstorableValue:
        return UnstorableValue(
            f"a {cls.__name__} cannot be stored; pass plain data, a dataclass or a pydantic model"
        )

    def kind_named(self, name: str) -> Kind:
        if name not in self.by_name:
            raise UnstorableValue(
                f"a stored value holds a {name!r}, which this Perdure cannot read"
            )
        return self.by_name[name]

    def can_store(self, value: Any) -> bool:
        if id(value) in self._trying:
            return True
        self._trying.add(id(value))
        try:
            self.encode(value)
        except (UnstorableValue, RecursionError):
            return False
        finally:
            self._trying.discard(id(value))
        return True


#: Classes seen in this process, so that one defined inside a function can be found again.
_seen: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()


def loaded_class(module: str, qualname: str) -> type | None:
    """A class from a module that is already imported. Stored data never causes an import."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found if isinstance(found, type) else _seen.get((module, qualname))


class HostCodec(DataCodec):
    """Values as steps and callers see them: with the user's own classes.

    `at_hand` are the classes that the user's code names. `rebuilt` gives the Plan's own copy of
    a class, for a process that does not have the source.
    """

    def __init__(self, plan: Plan, at_hand: Iterable[type], rebuilt: DataCodec) -> None:
        super().__init__()
        self._rebuilt = rebuilt
        self._definitions = plan.ir["definitions"]
        self._homes = {
            origin.name: (origin.module, origin.qualname)
            for origin in plan.source.origins
            if self._definitions.get(origin.name, {}).get("op") in ("class", "data")
        }
        #: For the flow and for each of its modules, the classes that go by each name.
        self._by_own_name: dict[str, dict[str, list[str]]] = {"": {}}
        for name, node in self._definitions.items():
            if node["op"] in ("class", "data"):
                own = self._by_own_name.setdefault(namespace_of(name), {})
                own.setdefault(node["name"], []).append(name)
        self._classes: dict[str, type] = {}
        self._names: dict[type, str | None] = {}
        matched = [(cls, self._matches(cls, trusted=True)) for cls in at_hand]
        # A class that is one namespace's own stands for another's only if nothing else does.
        for is_last_resort in (False, True):
            for cls, names in matched:
                for name in names[1:] if is_last_resort else names[:1]:
                    self._classes.setdefault(name, cls)
                    self._names[cls] = names[0]

    def _matches(self, cls: type, trusted: bool) -> list[str]:
        """One from each namespace at most, and first those that were made from this class."""
        found = (
            self._match(cls, own.get(cls.__name__, []), trusted)
            for own in self._by_own_name.values()
        )
        home = cls.__module__, cls.__qualname__
        return sorted(filter(None, found), key=lambda name: self._homes.get(name) != home)

    def _match(self, cls: type, candidates: list[str], trusted: bool) -> str | None:
        """A class matches by name, unless the class that the Plan was made from is also here."""
        for name in candidates:
            if self._homes.get(name) == (cls.__module__, cls.__qualname__):
                return name
        if len(candidates) != 1 or name_of_native(cls):
            return None
        original = loaded_class(*self._homes.get(candidates[0], ("", "")))
        moved = original in (None, cls) or "__main__" in (cls.__module__, original.__module__)
        return (
            candidates[0]
            if moved and (trusted or candidates[0] not in self._classes or original)
            else None
        )

    def plan_name(self, cls: type) -> str | None:
        if cls not in self._names:
            matches = iter(self._matches(cls, trusted=False))
            self._names[cls] = self._rebuilt.plan_name(cls) or next(matches, None)
            owner = cls.__qualname__.rpartition(".")[0]
            outer = loaded_class(cls.__module__, owner) if owner else None
            if self._names[cls] is None and outer and (name := self.plan_name(outer)):
                if self._definitions[class_path(name)[0]]["op"] == "class":
                    self._names[cls] = f"{name}.{cls.__name__}"
        return self._names[cls]

    def plan_class(self, name: str) -> type:
        if name not in self._classes:
            outer, _, inner = name.rpartition(".")
            is_nested = len(class_path(name)) > 1
            found = getattr(self.plan_class(outer), inner, None) if is_nested else None
            found = found or loaded_class(*self._homes.get(name, ("", "")))
            if found is None:
                return self._rebuilt.plan_class(name)
            self._classes[name], self._names[found] = found, name
        return self._classes[name]

    def is_data(self, cls: type) -> bool:
        name = self.plan_name(cls)
        if name is None:
            return super().is_data(cls)
        return bool(self._definitions[class_path(name)[0]]["op"] == "data")

    def remember(self, home: tuple[str, str], cls: type) -> None:
        if "__outline__" not in vars(cls):
            _seen[home] = cls

    def outlined_class(self, home: tuple[str, str], outline: Outline) -> type:
        return loaded_class(*home) or super().outlined_class(home, outline)
