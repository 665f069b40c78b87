"""`misfit` against the checker: whatever is said to fit does, for every sample value."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest
from pydantic import Field

from perdure_core.contracts.contract import Contract
from perdure_core.contracts.derive import contract_of
from perdure_core.contracts.fit import misfit
from perdure_core.errors import ContractError


class Named(TypedDict):
    name: str


class MaybeNamed(TypedDict):
    name: NotRequired[str]


@dataclass
class Tree:
    branches: list["Tree"]


Positive, NotNegative = Annotated[int, Field(gt=0)], Annotated[int, Field(ge=0)]
Short = Annotated[str, Field(max_length=1)]
TYPES = [
    Any, None, bool, int, float, str, Positive, NotNegative, Short, int | None, int | str,
    Literal[1], Literal[True], Literal["a", 1], list[int], list[float], Sequence[int], set[int],
    tuple[()], tuple[int], tuple[int, str], tuple[int, ...], dict[str, int], dict[int, int],
    Named, MaybeNamed, Tree,
]  # fmt: skip
VALUES = [
    None, True, -1, 0, 1, 1.5, "a", "ab", [], [1], [1.5], {1}, (), (1,), (1, 2), (1, "a"), {},
    {1: 1}, {"name": 1}, {"name": "a"}, Tree([Tree([])]),
]  # fmt: skip


def schema(hint):
    return contract_of(hint, lambda cls: cls.__name__, {})


def accepted(hint):
    contract = Contract(schema(hint), "a value")
    for index, value in enumerate(VALUES):
        try:
            contract.check(value)
            yield index
        except ContractError:
            pass


def test_what_fits_has_no_counterexample():
    known = [(hint, schema(hint), set(accepted(hint))) for hint in TYPES]
    for (given, ours, held), (wanted, theirs, taken) in itertools.product(known, repeat=2):
        assert misfit(ours, theirs) or held <= taken, (given, wanted)
        assert given is not wanted or misfit(ours, theirs) is None


@pytest.mark.parametrize(
    "narrow, wide",
    [
        (int, float),
        (Positive, NotNegative),
        (Literal["a", 1], int | str),
        (list[int], Sequence[float]),
        (tuple[int], tuple[int, ...]),
        (Named, MaybeNamed),
    ],
)
def test_a_widening_fits_one_way(narrow, wide):
    assert misfit(schema(narrow), schema(wide)) is None
    assert misfit(schema(wide), schema(narrow))


def test_callers_are_held_to_more_than_steps_are():
    small = schema(make_dataclass("Order", [("id", str)]))
    large = schema(make_dataclass("Order", [("id", str), ("note", str, "")]))
    assert misfit(large, small) is misfit(small, large) is None
    assert misfit(large, small, "input") == "/note is no longer accepted"
    assert misfit(small, large, "result") == "/note is gone"
    assert misfit(small, large, "input") is misfit(large, small, "result") is None


def test_a_class_that_is_used_often_is_compared_once():
    cls = int
    for level in range(40):
        cls = make_dataclass(f"Level{level}", [("left", cls), ("right", cls)])
    assert misfit(schema(cls), schema(cls)) is None
