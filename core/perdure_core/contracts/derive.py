"""Annotations to schemas.

The mapping is Perdure's own and feeds the Plan's id, so it ignores docstrings and does not use
pydantic's schemas, which change between its releases.
"""

from __future__ import annotations

import collections
import collections.abc as abc
import contextlib
import dataclasses
import enum
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from perdure_core.contracts.annotations import Vocabulary, type_parameters
from perdure_core.contracts.formats import format_of
from perdure_core.declared import Declared
from perdure_core.errors import UsageError, describe
from perdure_core.ir.allowlist import name_of_native
from perdure_core.ir.nodes import PARAMETER_KINDS
from perdure_core.steps import Effect, Step
from perdure_core.values.as_json import as_json
from perdure_core.values.classes import family_of, unparametrized

Schema = dict[str, Any]
NameClass = Callable[[type], str]

_SCALARS = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_COLLECTIONS: dict[Any, str] = {
    list: "list",
    set: "set",
    frozenset: "frozenset",
    collections.deque: "deque",
    abc.Set: "anyset",
    abc.MutableSet: "set",
    abc.Sequence: "sequence",
    abc.MutableSequence: "sequence",
    abc.Collection: "collection",
    abc.Iterable: "collection",
}
_MAPPINGS: dict[Any, str] = {
    dict: "dict",
    abc.Mapping: "dict",
    abc.MutableMapping: "dict",
    collections.defaultdict: "dict",
    collections.OrderedDict: "OrderedDict",
    collections.Counter: "Counter",
}
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_SIZED = {"string": "Length", "array": "Items", "object": "Properties"}
_WRAPPERS = (typing.Required, typing.NotRequired, typing.Final, typing.ClassVar)


def _is_json_scalar(value: Any) -> bool:
    """Whether RFC 8785 can hold it exactly."""
    return type(value) in _SCALARS and not (type(value) in (int, float) and not abs(value) < 2**53)


def _is_pattern(text: Any) -> bool:
    """pydantic's patterns are Rust's, and one that Python cannot read is left out."""
    try:
        return isinstance(text, str) and bool(re.compile(text))
    except re.error:
        return False


class Deriver:
    """Builds one self-contained schema. `name_class` gives a class its name in the Plan."""

    def __init__(
        self, name_class: NameClass, vocabulary: Vocabulary, surroundings: dict[str, Any]
    ) -> None:
        self._name_class = name_class
        self._vocabulary = vocabulary
        self._surroundings = surroundings
        self._definitions: dict[str, Schema] = {}
        self._keys: dict[Any, str] = {}
        #: The hints that are being worked on, outermost first.
        self._open: list[Any] = []

    def finish(self, schema: Schema) -> Schema:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def schema(self, hint: Any) -> Schema:
        if isinstance(hint, str | typing.ForwardRef):
            name, hint = getattr(hint, "__forward_arg__", hint), self._evaluated(hint)
            if typing.get_origin(hint) and any(hint is each for each in self._open):
                return self._defined(id(hint), str(name), lambda: self._schema(hint))
        self._open.append(hint)
        try:
            return self._schema(type(None) if hint is None else hint)
        finally:
            self._open.pop()

    def _evaluated(self, hint: Any) -> Any:
        """Text that cannot be read, in a class or inside an alias, promises nothing."""
        try:
            return self._vocabulary.evaluate(hint)
        except Exception:
            return Any

    @contextlib.contextmanager
    def _written_in(self, owner: Any) -> Iterator[None]:
        is_local = "<locals>" in getattr(owner, "__qualname__", "<locals>")
        nearer = {**(self._surroundings if is_local else {}), owner.__name__: owner}
        nearer |= type_parameters(owner)
        if isinstance(owner, type):
            nearer |= {name: item for name, item in vars(owner).items() if isinstance(item, type)}
        outer, self._vocabulary = self._vocabulary, Vocabulary.of_module(owner.__module__, nearer)
        try:
            yield
        finally:
            self._vocabulary = outer

    def _schema(self, hint: Any) -> Schema:
        origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Annotated:
            return self._constrained(self.schema(args[0]), args[1:])
        if origin in _WRAPPERS and args:
            return self.schema(args[0])
        if origin in (typing.Union, types.UnionType):
            return _any_of(map(self.schema, args))
        if origin is typing.Literal:
            plain = [arg for arg in args if _is_json_scalar(arg)]
            others = [self.schema(type(arg)) for arg in args if not _is_json_scalar(arg)]
            return _any_of([{"enum": sorted(plain, key=repr)}] * bool(plain) + others)
        if isinstance(hint, typing.NewType):
            return self.schema(hint.__supertype__)
        if type(origin).__name__ == "TypeAliasType":
            with self._written_in(origin):
                return self._defined(origin, origin.__name__, lambda: self.schema(origin.__value__))
        if not isinstance(origin, type) or origin in (Any, object):
            return {}
        return self._of_class(origin, args, bare=not hasattr(hint, "__args__"))

    def _of_class(self, cls: Any, args: tuple[Any, ...], bare: bool) -> Schema:
        if cls in _SCALARS:
            return {"type": _SCALARS[cls]}
        if found := format_of(cls):
            return {"type": list(found.json_types), "format": found.name}
        if cls is tuple and not bare and ... not in args:
            items = {"prefixItems": [self.schema(arg) for arg in args]} if args else {}
            return {
                "type": "array",
                "x-python": "tuple",
                **items,
                "items": False,
                "minItems": len(args),
            }
        if cls is tuple or cls in _COLLECTIONS:
            element = self.schema(args[0]) if args else {}
            return {"type": "array", "x-python": _COLLECTIONS.get(cls, "tuple"), "items": element}
        if cls in _MAPPINGS:
            key, value = (*args, Any, Any)[:2]
            return {
                "type": "object",
                "x-python": _MAPPINGS[cls],
                "x-keys": self.schema(key),
                "additionalProperties": self.schema(value),
            }
        if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
            return self._defined(cls, cls.__name__, lambda: self._typed_dict(cls))
        family = family_of(cls)
        is_any_model = (cls.__module__, cls.__name__) == ("pydantic.main", "BaseModel")
        if (
            is_any_model
            or family == "object"
            and (
                getattr(cls, "_is_protocol", False)
                or cls.__module__.partition(".")[0]
                in ("builtins", "collections", "numbers", "pydantic")
            )
        ):
            return {}
        name = name_of_native(cls) or self._name_class(unparametrized(cls))
        return self._defined(cls, name, lambda: {"x-class": name, **self._fields(cls, family)})

    def _defined(self, identity: Any, name: str, build: Callable[[], Schema]) -> Schema:
        if identity not in self._keys:
            key = name
            while key in self._definitions:
                key += "_"
            self._keys[identity], self._definitions[key] = key, {}
            self._definitions[key] = build()
        return {"$ref": f"#/$defs/{self._keys[identity]}"}

    def _field(self, cls: type, name: str, default: Any) -> Schema:
        for base in cls.__mro__:
            if name in (annotations := inspect.get_annotations(base)):
                with self._written_in(base):
                    return self.with_default(annotations[name], default)
        return {}

    def _typed_dict(self, cls: Any) -> Schema:
        with self._written_in(cls):
            hints = {n: self._evaluated(h) for n, h in inspect.get_annotations(cls).items()}
            properties = {name: self.schema(hint) for name, hint in hints.items()}
        # `__required_keys__` cannot see a mark that is written as text.
        required = set(cls.__required_keys__)
        required |= {n for n, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        required -= {
            n for n, hint in hints.items() if typing.get_origin(hint) is typing.NotRequired
        }
        return record(properties, required)

    def _fields(self, cls: Any, family: str) -> Schema:
        if family == "enum":
            values = [as_json(member.value) for member in cls]
            listed = values and all(map(_is_json_scalar, values)) and not issubclass(cls, enum.Flag)
            return {"x-family": family, **({"enum": values} if listed else {})}
        if family == "model":
            with self._written_in(unparametrized(cls)):
                return self._model(cls)
        if family == "tuple":
            defaults = dict.fromkeys(cls._fields, dataclasses.MISSING) | cls._field_defaults
        elif family == "dataclass":
            defaults = {
                f.name: f.default if f.default_factory is dataclasses.MISSING and f.init else ...
                for f in dataclasses.fields(cls)
            }
        else:
            return {"x-family": family}
        properties = {name: self._field(cls, name, default) for name, default in defaults.items()}
        required = [name for name, default in defaults.items() if default is dataclasses.MISSING]
        return {"x-family": family, **record(properties, required), "additionalProperties": False}

    def _model(self, cls: Any) -> Schema:
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False, _types_namespace=self._surroundings)
        properties = {}
        for name, field in cls.model_fields.items():
            schema = self.with_default(field.annotation, field.default, field.metadata)
            alias = field.validation_alias
            properties[name] = schema | ({"x-alias": alias} if isinstance(alias, str) else {})
        if cls.__pydantic_root_model__:
            return {"x-family": "root", "allOf": [properties["root"]]}
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        allows_extra = cls.model_config.get("extra") == "allow"
        return {
            "x-family": "model",
            **record(properties, required),
            "additionalProperties": allows_extra,
        }

    def with_default(self, hint: Any, default: Any, metadata: Iterable[Any] = ()) -> Schema:
        """`name: str = None` is common enough to mean `str | None`."""
        schema = self._constrained(self.schema(hint), metadata)
        return _any_of([schema, {"type": "null"}]) if default is None else schema

    def _constrained(self, schema: Schema, metadata: Iterable[Any]) -> Schema:
        if "anyOf" in schema:
            listed = list(metadata)
            return {"anyOf": [self._constrained(option, listed) for option in schema["anyOf"]]}
        numeric = schema.get("type") in ("integer", "number") or schema.get("format") == "decimal"
        sized = _SIZED.get(str(schema.get("type")))
        for item in metadata:
            schema = self._constrained(schema, getattr(item, "metadata", ()))
            for attribute, keyword in _BOUNDS.items() if numeric else ():
                bound = getattr(item, attribute, None)
                bound = float(bound) if isinstance(bound, Decimal) else bound
                if bound is not None and _is_json_scalar(bound):
                    schema = {**schema, keyword: bound}
            for end in ("min", "max") if sized else ():
                if (length := getattr(item, f"{end}_length", None)) is not None:
                    schema = {**schema, f"{end}{sized}": length}
            if sized == "Length" and _is_pattern(pattern := getattr(item, "pattern", None)):
                schema = {**schema, "pattern": pattern}
        return schema


def record(properties: dict[str, Schema], required: Iterable[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": sorted(required)}


def _any_of(options: Iterable[Schema]) -> Schema:
    flat: list[Schema] = []
    for option in options:
        flat += [inner for inner in option.get("anyOf", [option]) if inner not in flat]
    if {} in flat:
        return {}
    # typing's cache can reorder a union, depending on what was imported first.
    return flat[0] if len(flat) == 1 else {"anyOf": sorted(flat, key=repr)}


def contract_of(hint: Any, name_class: NameClass, surroundings: dict[str, Any]) -> Schema:
    deriver = Deriver(name_class, Vocabulary({}, surroundings), surroundings)
    return deriver.finish(deriver.schema(hint))


def _vocabulary_of(declared: Declared) -> Vocabulary:
    function: Any = inspect.unwrap(declared.function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    nearer = declared.surroundings | type_parameters(function)
    if hasattr(function, "__globals__"):
        return Vocabulary(function.__globals__, nearer)
    return Vocabulary.of_module(function.__module__, nearer)


def contracts_of(declared: Declared, name_class: NameClass) -> dict[str, Schema]:
    """A flow's or step's `input`, an object keyed by parameter name, and its `output`."""
    vocabulary = _vocabulary_of(declared)

    def hint(annotation: Any) -> Any:
        try:
            return Any if annotation is inspect.Signature.empty else vocabulary.evaluate(annotation)
        except Exception as error:
            raise UsageError(
                f"the annotations of {declared.name!r}, which are its contract, cannot be read "
                f"({describe(error)})"
            ) from None

    deriver, result = (Deriver(name_class, vocabulary, declared.surroundings) for _ in range(2))
    properties, required = {}, []
    for name, parameter in declared.signature.parameters.items():
        schema = deriver.with_default(hint(parameter.annotation), parameter.default)
        if parameter.kind == parameter.VAR_POSITIONAL:
            schema = {"type": "array", "x-python": "list", "items": schema}
        elif parameter.kind == parameter.VAR_KEYWORD:
            schema = {"type": "object", "additionalProperties": schema}
        elif parameter.default is parameter.empty:
            required.append(name)
        properties[name] = schema
    return {
        "input": deriver.finish({**record(properties, required), "additionalProperties": False}),
        "output": result.finish(result.schema(hint(declared.signature.return_annotation))),
    }


def declaration_of(step: Step[..., Any], name_class: NameClass) -> dict[str, Any]:
    """What a Plan says of a step."""
    safety = None
    if isinstance(step, Effect):
        companions = {"reconcile": step.reconciler is not None, "undo": step.undoer is not None}
        safety = dataclasses.asdict(step.safety) | companions
    params = [
        {"name": name, "kind": PARAMETER_KINDS[parameter.kind]}
        for name, parameter in step.signature.parameters.items()
    ]
    return {"params": params, **contracts_of(step, name_class), "effect": safety}
