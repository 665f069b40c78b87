"""The shape of a Cymule Plan, with its defaults, and its id."""

from __future__ import annotations

import hashlib
import json
from typing import Annotated, Any, Literal

import msgspec
import rfc8785
from msgspec import UNSET, UnsetType

from perdure_core.errors import PlanError
from perdure_core.ir.validation import check_size

VERSION = "cymule.ir/2"
_DOMAIN = b"cymule.plan/1\x00"

Id = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._/:-]{1,160}\Z")]
JsonSchema = bool | dict[str, Any]


class _Closed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Kind(_Closed, tag_field="kind", tag=str.lower):
    pass


class Input(_Kind):
    pass


class Constant(_Kind, tag="literal"):
    value: Any


class Binding(_Kind):
    name: Id


class Object(_Kind):
    fields: dict[str, Expression]


class Array(_Kind):
    items: list[Expression]


Expression = Input | Constant | Binding | Object | Array


class Signal(_Kind):
    key: Id
    consume_once: bool = False


class Timer(_Kind):
    timer_id: Id


class TypedInput(_Kind, tag="input"):
    correlation: Id
    schema: JsonSchema


class _Step(_Closed, tag_field="op", tag=str.lower, kw_only=True):
    id: Id
    bind: Id | UnsetType = UNSET


class Call(_Step):
    component: Id
    input: Expression


class Invoke(_Step):
    definition: Id
    input: Expression


class Wait(_Step):
    wait: Signal | Timer | TypedInput


class Effect(_Step):
    effect: Id
    input: Expression
    occurrence: Id


class Scope(_Step):
    mode: Literal["transactional", "speculative"]
    body: Region


Step = Call | Invoke | Wait | Effect | Scope


class Region(_Closed):
    result: Expression
    steps: list[Step] = []


class Typed(_Closed):
    id: Id
    input_schema: JsonSchema
    output_schema: JsonSchema


class Component(Typed):
    requirements: dict[str, str] = {}


class Profile(_Closed):
    mutation: Literal["observational", "mutating"]
    dispatch: Literal["eager", "on_scope_commit", "explicit"]
    reconciliation: Literal["queryable", "externally_attested", "human", "impossible"]
    keyed_idempotency: bool = False
    irreversible: bool = False


class EffectContract(Typed):
    profile: Profile
    requirements: dict[str, str] = {}


class Definition(Typed):
    body: Region


class Candidate(_Closed):
    ir_version: str
    name: Id
    entry: Id
    definitions: list[Definition]
    components: list[Component] = []
    effects: list[EffectContract] = []
    metadata: dict[str, str] = {}


def read_candidate(document: Any) -> tuple[str, Candidate]:
    """The id, and the candidate in its canonical form, so that one id has one meaning."""
    found = document.get("ir_version") if isinstance(document, dict) else None
    if found != VERSION:
        raise PlanError(f"the Plan's format is {found!r}, and this Perdure reads {VERSION!r}")
    check_size(document)
    try:
        canonical = rfc8785.dumps(msgspec.to_builtins(msgspec.convert(document, Candidate)))
    except msgspec.ValidationError as error:
        raise PlanError(f"the Cymule Plan is malformed: {error}") from None
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise PlanError(f"the Plan has no canonical form: {error}") from None
    candidate = msgspec.convert(json.loads(canonical, parse_int=_number), Candidate)
    return "sha256:" + hashlib.sha256(_DOMAIN + canonical).hexdigest(), candidate


def _number(digits: str) -> int | float:
    """RFC 8785 writes 1e20 without an exponent, and holds no integer that large."""
    return int(digits) if abs(int(digits)) < 2**53 else float(digits)
