"""A document that claims to be a Plan is loaded, or refused with `PlanError`."""

import json
import os
import random
from pathlib import Path

import jsonschema
import pytest
from support.cases import project, read_cases
from support.cli import ROOT

import perdure_core.ir
from perdure.compiling import compiled
from perdure_core.errors import PlanError
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import FIELDS, walk
from perdure_core.ir.plan import Plan, SourceMap, seal
from perdure_core.ir.schema import ir_schema
from perdure_runtime.machine.program import load_program

PUBLISHED = Path(perdure_core.ir.__file__).with_name("schema.json")
ONE = literal(1)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    found = []
    for case in read_cases(ROOT / "tests/compiler/cases/golden.txt"):
        with project(tmp_path_factory.mktemp("plan"), case.files) as app:
            found.append(compiled(app.main).plan)
    return found


def copy_of(value):
    return json.loads(json.dumps(value))


def test_the_published_schema_is_current(plans):
    if os.environ.get("UPDATE_GOLDEN"):
        PUBLISHED.write_text(json.dumps(ir_schema(), indent=1) + "\n", encoding="utf-8")
    published = json.loads(PUBLISHED.read_bytes())
    assert published == ir_schema()
    jsonschema.Draft202012Validator.check_schema(published)
    jsonschema.Draft202012Validator(published).validate(plans[0].ir)


def test_a_plan_survives_json_with_its_keys_in_any_order(plans):
    for plan in plans:
        found = Plan.from_json(json.loads(json.dumps(plan.to_json(), sort_keys=True)))
        assert (found.id, found.ir, found.source) == (plan.id, plan.ir, plan.source)


def test_a_changed_plan_is_refused_but_its_source_map_may_go(plans):
    document = copy_of(plans[0].to_json())
    del document["source"]
    assert Plan.from_json(document).id == plans[0].id
    document["steps"]["charge"]["effect"]["undo"] = False
    with pytest.raises(PlanError, match="changed after it was sealed"):
        Plan.from_json(document)


@pytest.mark.parametrize("document", [None, [], {}, {"plan_id": 1}, {"plan_id": "", "source": 1}])
def test_what_is_no_plan_is_refused(document):
    with pytest.raises(PlanError):
        Plan.from_json(document)


def nested(depth):
    node = ONE
    for _ in range(depth):
        node = {"op": "unary", "operator": "-", "value": node}
    return node


def message(contract):
    return {"op": "message", "kind": "signal", "name": "a", "contract": contract}


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ({"op": "exec", "value": ONE}, "malformed at /definitions/main/body/0/value"),
        (ONE | {"extra": 1}, "malformed at"),
        ({"op": "std", "name": "os.system"}, "not on the allow-list"),
        ({"op": "ref", "name": "nothing"}, "not defined"),
        ({"op": "step", "name": "nothing"}, "not declared"),
        ({"op": "name", "name": "print"}, "nothing binds"),
        ({"op": "name", "name": ".module"}, "cannot be a name"),
        ({"op": "attr", "value": ONE, "name": "__globals__"}, "refused"),
        ({"op": "const", "type": "int", "value": "one"}, "broken int literal"),
        ({"op": "const", "type": "str", "value": "\ud800"}, "UTF-8"),
        ({"op": "logic", "operator": "or", "values": []}, "too few values"),
        ({"op": "compare", "left": ONE, "links": []}, "too few links"),
        (message({"$ref": "https://schemas.invalid/a.json"}), "outside its own"),
        (message({"items": {"$ref": "#/$defs/missing"}}), "outside its own"),
        (message({"$dynamicRef": "#a"}), "could lead outside"),
        (message({"type": "int"}), "not a valid JSON Schema"),
        (message({"x-class": "Order"}), "malformed"),
        (message({"type": "string", "pattern": "("}), "malformed|not a valid"),
        (message({"enum": [2**60]}), "no canonical form"),
        (nested(20_000), "nests deeper"),
    ],
    ids=lambda each: each if isinstance(each, str) else each["op"],
)
def test_a_malformed_plan_is_refused(plans, expression, said):
    ir = copy_of(plans[0].ir)
    ir["definitions"]["main"]["body"] = [{"op": "return", "value": expression}]
    with pytest.raises(PlanError, match=said):
        seal(ir, SourceMap())


def slots(value):
    """Each container in a document, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutate(ir, donors, rng):
    holder, key = rng.choice(list(slots(ir)))
    old = holder[key]
    if isinstance(old, dict) and old.get("op") in tuple(FIELDS) and rng.random() < 0.9:
        holder[key] = copy_of(rng.choice(donors))
    elif isinstance(old, list) and old:
        holder[key] = copy_of(rng.choice([[], old[1:], old * 2, old[::-1]]))
    elif isinstance(old, str) and rng.random() < 0.9:
        holder[key] = rng.choice([d[key] for d in donors if isinstance(d.get(key), str)] or [""])
    else:
        holder[key] = rng.choice([None, not old, 0, "", "None", [], {}, copy_of(ONE)])


def test_fuzzed_plans_load_or_are_refused(plans):
    donors = [node for plan in plans for node in walk(*plan.ir["definitions"].values())]
    loaded = refused = 0
    for seed in range(int(os.environ.get("PERDURE_FUZZ_PLANS", 2000))):
        rng = random.Random(seed)
        ir = copy_of(rng.choice(plans).ir)
        for _ in range(rng.choice([1, 1, 2])):
            mutate(ir, donors, rng)
        try:
            load_program(seal(ir, SourceMap()))
            loaded += 1
        except PlanError:
            refused += 1
    assert loaded > 100 and refused > 100
