import collections
import dataclasses
import datetime as dt
import enum
import hashlib
import json
import math
import re
import typing
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import jsonschema
import pydantic
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure_core.contracts.contract import Contract
from perdure_core.contracts.derive import contract_of
from perdure_core.errors import ContractError, UsageError
from perdure_core.values.as_json import as_json, parse_json

T = typing.TypeVar("T")
SECRET = "hunter2"


class Size(enum.IntEnum):
    NONE = 0
    LARGE = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Corner(enum.Enum):
    ORIGIN = (0, 0)


class Pair(typing.NamedTuple):
    left: int
    right: str = ""


class Row(typing.TypedDict):
    id: int
    note: "typing.NotRequired[str]"


@dataclasses.dataclass
class Tree:
    size: Size
    kids: "list[Tree]" = dataclasses.field(default_factory=list)


class Order(pydantic.BaseModel):
    """Docstrings are no part of a contract."""

    total: Decimal = pydantic.Field(gt=0, alias="totalDue")
    tree: Tree | None = None


class Page(pydantic.BaseModel, typing.Generic[T]):
    items: list[T]


class Ids(pydantic.RootModel[list[int]]):
    pass


Json = int | list["Json"]
Count = Annotated[int, pydantic.Field(ge=1)]


def contract(hint):
    schema = contract_of(hint, lambda cls: cls.__name__, globals())
    return Contract(schema, "the input")


def read(hint, text):
    return contract(hint).read(parse_json(text, "it", keep_digits=True), globals().get)


#: A type, a value that fits it, and the digest of its schema, which is part of Plan ids.
EXAMPLES = [
    (Any, {"a": [1.5]}, "44136fa3"),
    (None, None, "bcde375e"),
    (bool | int, True, "f4e3a7cb"),
    (float, 1.0, "cddf8275"),
    (bytes, b"\xff", "02647262"),
    (Decimal, Decimal("19.90"), "b3f8f30b"),
    (Fraction, Fraction(1, 3), "859cb1d5"),
    (uuid.UUID, uuid.UUID(int=1), "2cf5088c"),
    (dt.date | dt.datetime, dt.date(2030, 1, 31), "e2ff970c"),
    (dt.datetime, dt.datetime(2030, 1, 31, 9, tzinfo=dt.UTC), "2c24160f"),
    (dt.time, dt.time(9), "092fed82"),
    (dt.timedelta, dt.timedelta(days=-1, seconds=1), "c524708e"),
    (ZoneInfo, ZoneInfo("Europe/Paris"), "d042631c"),
    (Path, Path("a/b"), "b05220c8"),
    (re.Pattern, re.compile("a+"), "01e65905"),
    (IPv4Address, IPv4Address("192.0.2.1"), "73753493"),
    (Literal["b", 1, None], "b", "1503f237"),
    (Count, 1, "2a1379eb"),
    (typing.NewType("Id", str), "a", "00404e68"),
    (tuple[int, str], (1, "a"), "143601b5"),
    (tuple[()], (), "d4e740ee"),
    (tuple[int, ...], (1, 2), "e9e484be"),
    (frozenset[int], frozenset({1}), "075f1a21"),
    (collections.deque[int], collections.deque([1]), "b368d2da"),
    (Sequence[int], [1], "b71d5480"),
    (Mapping[Size, bool], {Size.NONE: True}, "8e3bb590"),
    (dict[tuple[int, int], None], {(1, 2): None}, "6708aeec"),
    (collections.Counter[str], collections.Counter("aab"), "0c0d550c"),
    (Access, Access.READ | Access.WRITE, "a4c88d70"),
    (Corner, Corner.ORIGIN, "f0d1f098"),
    (Pair, Pair(1), "59b1b883"),
    (Row, {"id": 1}, "0bf33762"),
    (Json, [1, [[2]]], "e7656938"),
    (Order, Order(totalDue=1, tree=Tree(Size.NONE, [Tree(Size.LARGE)])), "30a710d9"),
    (Page[Pair], Page[Pair](items=[Pair(1)]), "d8620fb8"),
    (Ids, Ids([1]), "ed3fa746"),
]


def fits_and_reads_back(hint, value):
    made = contract(hint)
    made.check(value)
    jsonschema.Draft202012Validator(made.schema).validate(as_json(value))
    return read(hint, json.dumps(as_json(value), allow_nan=False))


@pytest.mark.parametrize(("hint", "value", "digest"), EXAMPLES, ids=[e[2] for e in EXAMPLES])
def test_a_type(hint, value, digest):
    schema = contract(hint).schema
    jsonschema.Draft202012Validator.check_schema(schema)
    found = fits_and_reads_back(hint, value)
    assert found == value and repr(as_json(found)) == repr(as_json(value))
    assert hashlib.sha256(rfc8785.dumps(schema)).hexdigest()[:8] == digest


KEYS = {
    int: st.integers(),
    str: st.text(),
    bool: st.booleans(),
    bytes: st.binary(),
    dt.date: st.dates(),
    dt.datetime: st.datetimes(),
    dt.timedelta: st.timedeltas(),
    uuid.UUID: st.uuids(),
    Size: st.sampled_from(Size),
    Pair: st.builds(Pair, st.integers(), st.text()),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    float: st.floats(allow_nan=False, allow_infinity=False),
}
keys = st.sampled_from(list(KEYS.items()))
typed = st.recursive(
    keys,
    lambda inner: st.one_of(
        inner.map(lambda a: (list[a[0]], st.lists(a[1], max_size=3))),
        inner.map(lambda a: (a[0] | None, st.none() | a[1])),
        keys.map(lambda k: (set[k[0]], st.sets(k[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(
            lambda k, a: (dict[k[0], a[0]], st.dictionaries(k[1], a[1], max_size=3)), keys, inner
        ),
    ),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(typed, st.data())
def test_any_fitting_value_survives_json(pair, data):
    hint, values = pair
    value = data.draw(values)
    assert fits_and_reads_back(hint, value) == value


def test_floats_that_json_lacks_are_read_back():
    found = read(list[float], json.dumps(as_json([math.inf, -math.inf, math.nan])))
    assert repr(found) == "[inf, -inf, nan]"


def test_json_keeps_a_decimals_digits_and_may_use_an_alias():
    assert (
        str(read(Order, '{"totalDue": 0.10000000000000000001}').total) == "0.10000000000000000001"
    )


@pytest.mark.parametrize(
    ("hint", "value", "said"),
    [
        (int, SECRET, "the input: expected int, got str"),
        (int, True, "the input: expected int, got bool"),
        (Decimal, 1.5, "the input: expected Decimal, got float"),
        (list[int], (1,), "the input: expected list, got tuple"),
        (
            dict[str, list[int]],
            {"a/~": [1, SECRET]},
            "the input at /a~1~0/1: expected int, got str",
        ),
        (Literal["a"], SECRET, 'the input: expected one of "a"'),
        (Count | None, 0, "the input: must be at least 1"),
        (Annotated[Decimal, pydantic.Field(gt=0)], Decimal("NaN"), "the input: must be greater"),
        (Row, {"note": SECRET}, "the input at /id: this field is required (int)"),
        (Tree, Tree(Size.NONE, [Tree(SECRET)]), "the input at /kids/0/size: expected Size"),
        (Order, {"total": SECRET}, "the input: expected Order, got dict"),
        (Json, [[[SECRET]]], "the input at /0/0/0: expected list or int, got str"),
    ],
)
def test_a_violation_names_the_place_and_not_the_value(hint, value, said):
    with pytest.raises(ContractError) as raised:
        contract(hint).check(value)
    assert str(raised.value).startswith(said) and SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("hint", "data", "said"),
    [
        (Order, {"total": SECRET}, "the input at /total: not a valid Decimal"),
        (Order, {"total": -1}, "the input at /total: Input should be greater than 0"),
        (Order, {"totl": SECRET}, "the input at /totl: unknown field; did you mean 'total'?"),
        (list[Access], [SECRET], "the input at /0: not a value of Access"),
        (tuple[int, str], [SECRET], "the input: expected 2 items, found 1"),
        (dict[int, int], {"x": SECRET}, "the input at /x: expected int"),
        (int, 1.5, "the input: expected int, got float"),
    ],
)
def test_json_that_does_not_fit(hint, data, said):
    with pytest.raises(ContractError) as raised:
        read(hint, json.dumps(data))
    assert str(raised.value).startswith(said)
    assert SECRET not in str(raised.value)


def test_a_cyclic_value_is_checked_once_and_a_bottomless_one_is_refused():
    tree, items = Tree(Size.NONE), []
    tree.kids.append(tree)
    items.append(items)
    contract(Tree).check(tree)
    with pytest.raises(ContractError, match="nested too deeply"):
        contract(Json).check(items)


@pytest.mark.parametrize(
    ("text", "said"),
    [("{", "line 1, column 2"), ('{"a":1,"a":2}', "twice"), ("[" * 10**5, "nested too deeply")],
    ids=["broken", "duplicate", "deep"],
)
def test_bad_json(text, said):
    with pytest.raises(UsageError, match=said):
        parse_json(text, "the input")
