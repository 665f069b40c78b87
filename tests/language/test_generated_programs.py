"""The start of the long campaign, and proof that it can fail."""

import pytest

from language.generated import expressions, statements
from language.generated.programs import compare, generate
from perdure_runtime.machine import loop, stored_iterators
from perdure_runtime.machine.code import functions

SEEDS = range(200)


@pytest.mark.parametrize("first", SEEDS[::50])
def test_same_as_cpython(first, tmp_path):
    results = {seed: compare(generate(seed).source, tmp_path) for seed in SEEDS[first : first + 50]}
    assert {seed: each.difference for seed, each in results.items() if each.difference} == {}
    assert sum(each.steps for each in results.values()) > 250
    assert sum(each.outcome == "returned" for each in results.values()) > 30


def test_these_seeds_use_every_construct():
    tables = statements.SIMPLE, statements.JUMPS, statements.COMPOUND, statements.CONCURRENT
    known = set().union(*tables, *expressions.BRANCHES.values())
    assert known <= set().union(*(generate(seed).constructs for seed in SEEDS))


def rewind_iterators(patch):
    patch.setattr(stored_iterators, "_walked", lambda walk, source, position: iter(source))


def drop_live_variables(patch):
    patch.setattr(functions.Layout, "is_live", lambda self, name, at: name.startswith("."))
    patch.setattr("perdure_runtime.machine.codecs._SMALL", -1)


def ignore_cancels(patch):
    patch.setattr(loop.Task, "_forward_cancel", lambda self: None)


def suspend_on_handled_accidents(patch):
    patch.setattr(loop.Task, "would_catch", lambda *args, **kwargs: False)


@pytest.mark.parametrize(
    "plant", [rewind_iterators, drop_live_variables, ignore_cancels, suspend_on_handled_accidents]
)
def test_a_planted_fault_is_found(plant, monkeypatch, tmp_path):
    plant(monkeypatch)
    assert any(compare(generate(seed).source, tmp_path).difference for seed in SEEDS)
