import collections
import dataclasses
import datetime as dt
import enum
import re
import threading
import typing
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cases import project

from perdure.compiling import compiled
from perdure_core.errors import UnstorableValue
from perdure_core.values.codec import DataCodec, HostCodec
from perdure_core.values.graph import MAX_VALUE_BYTES
from perdure_runtime.catalog import Catalog, OpenPlan

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


class Colour(enum.Enum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(typing.NamedTuple):
    left: typing.Any
    right: typing.Any


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: typing.Any


class Model(pydantic.BaseModel):
    value: typing.Any = None


class Ambient(HostCodec):
    """The codec of a process that has the classes, and a Plan that knows none of them."""

    def __init__(self):
        DataCodec.__init__(self)

    def plan_name(self, cls):
        return None


def again(value):
    return Ambient().decode(Ambient().encode(value))


zones = st.none() | st.timezones() | st.just(dt.timezone(dt.timedelta(hours=-3), "west"))
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(2**200), 2**200),
    st.text(st.characters()) | st.just("\ud800") | st.just("x" * 100),
    st.binary(),
    st.uuids(),
    st.dates(),
    st.sampled_from([Colour.RED, Access.READ | Access.WRITE, Access(0)]),
)
atoms = st.one_of(
    keys,
    st.floats(),
    st.decimals(),
    st.fractions(),
    st.complex_numbers(),
    st.timedeltas(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.ip_addresses(),
    st.sampled_from([range(1, 9, 2), re.compile("a+", re.I), bytearray(b"a"), ..., int]),
)
values = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(lambda items: collections.deque(items, 9)),
        st.dictionaries(keys | st.tuples(keys, keys) | st.builds(Frozen, keys), inner),
        st.dictionaries(keys, inner).map(collections.OrderedDict),
        st.dictionaries(keys, inner).map(lambda items: collections.defaultdict(list, items)),
        st.builds(Pair, inner, inner),
        st.builds(Frozen, inner),
        st.builds(Model, value=inner),
    ),
    max_leaves=12,
)


@seeded
@given(values)
def test_a_value_comes_back_with_its_types(value):
    assert repr(again(value)) == repr(value)


@seeded
@given(st.sets(keys | st.frozensets(keys) | st.tuples(keys, keys)))
def test_a_set_is_stored_alike_in_any_order(value):
    sorted_otherwise = sorted(value, key=repr, reverse=True)
    assert again(value) == value
    assert Ambient().encode(value) == Ambient().encode(set(sorted_otherwise))


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"a": [1, None]}, "0181a1619201c0"),
        ((1, Decimal("2.50")), "029392a0910193a57475706c6501910292a7646563696d616ca4322e3530"),
    ],
)
def test_the_stored_form_is_fixed(value, stored):
    assert DataCodec().encode(value).hex() == stored


@pytest.mark.parametrize("shared", [[], {}, set(), bytearray(), Model(), Frozen(1)])
def test_two_names_for_one_object_stay_one(shared):
    first, (second,), twin = again([shared, (shared,), again(shared)])
    assert first is second and first is not twin


def test_cycles():
    items, model = [], Model()
    items += [items, (items,), model]
    model.value = {"model": model, Frozen(1): Frozen(items)}
    found = again(items)
    assert found[0] is found[1][0] is found[2].value[Frozen(1)].value is found
    assert found[2].value["model"] is found[2]


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {0: v}])
def test_depth_has_no_limit(wrap):
    value = "core"
    for _ in range(100_000):
        value = wrap(value)
    found = again(value)
    for _ in range(100_000):
        found = found[0]
    assert found == "core"


@pytest.mark.parametrize(
    "make", [lambda: bytes(MAX_VALUE_BYTES), lambda: [{"a": b} for b in [bytes(2**20)] * 100_000]]
)
def test_a_value_over_the_limit_is_refused_before_it_is_built(make):
    with pytest.raises(UnstorableValue, match="limit of 64 MB"):
        DataCodec().encode(make())


def test_a_long_text_that_is_repeated_is_stored_once():
    assert len(DataCodec().encode(["x" * 2**20] * 10_000)) < 2 * 2**20


@pytest.mark.parametrize("value", [threading.Lock(), lambda: 1, iter([]), [(n for n in "a")]])
def test_what_is_not_data_is_refused(value):
    with pytest.raises(UnstorableValue, match="cannot be stored"):
        DataCodec().encode(value)


@pytest.mark.parametrize("stored", [b"", b"\x09", b"\x01\xc1", b"\x02\x91", b"\x02\x91\x91\xa1?"])
def test_damaged_bytes_are_refused(stored):
    with pytest.raises(UnstorableValue):
        DataCodec().decode(stored)


def test_an_exception_keeps_its_links_and_sheds_what_cannot_be_stored():
    error = OSError(2, "gone", "a.txt")
    error.__cause__, error.code, error.connection = KeyError("k"), 7, threading.Lock()
    found = again(error)
    assert (type(found), str(found), found.code) == (FileNotFoundError, str(error), 7)
    assert repr(found.__cause__) == "KeyError('k')" and not hasattr(found, "connection")


SHOP = """
class Price(BaseModel):
    cents: int
    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros): return euros * 100
@dataclass
class Line:
    count: int
    def __post_init__(self): self.count *= 2
@flow
async def main(price: Price, line: Line): pass
"""


@pytest.fixture
def old_release(tmp_path):
    """A Plan and a stored value, from code that is no longer imported."""
    with project(tmp_path / "old", {"app.py": SHOP}) as app:
        found = compiled(app.main)
        opened = OpenPlan(found.plan, Catalog(), found.classes)
        return found.plan, opened.codec.encode([app.Price(cents=5), app.Line(1)])


def read_by(folder, source, old_release, module="app"):
    plan, stored = old_release
    with project(folder, {f"{module}.py": source}, entry=module) as app:
        classes = compiled(app.main).classes
        found = OpenPlan(plan, Catalog(), classes).codec.decode(stored)
        return repr(found), [type(value) in classes for value in found]


def test_no_validator_or_constructor_runs_again(tmp_path, old_release):
    plan, stored = old_release
    in_flow = OpenPlan(plan, Catalog()).program.codec
    travelled = plan, in_flow.encode(in_flow.decode(stored))
    assert read_by(tmp_path, SHOP, travelled) == ("[Price(cents=500), Line(count=2)]", [True, True])


def test_a_class_may_move_to_another_module(tmp_path, old_release):
    assert read_by(tmp_path, SHOP, old_release, "moved")[1] == [True, True]


def test_a_renamed_class_is_read_as_the_plans_own(tmp_path, old_release):
    found = read_by(tmp_path, SHOP.replace("Line", "Row"), old_release)
    assert found == ("[Price(cents=500), Line(count=2)]", [True, False])


def test_a_new_field_takes_its_default(tmp_path, old_release):
    source = SHOP.replace(": int\n", ": int\n    note: str = 'new'\n")
    found, _ = read_by(tmp_path, source, old_release)
    assert found == "[Price(cents=500, note='new'), Line(count=2, note='new')]"


@pytest.mark.parametrize("field", ["cents", "count"])
def test_a_new_field_with_no_default_is_named(tmp_path, old_release, field):
    source = SHOP.replace(f"{field}: int\n", f"{field}: int\n    note: str\n")
    with pytest.raises(UnstorableValue, match="no 'note'.*give the field a default"):
        read_by(tmp_path, source, old_release)
