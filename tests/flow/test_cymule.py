"""Cymule's Plans keep their id, their meaning and their refusals."""

import hashlib
import json

import pytest
import rfc8785
from support.cli import perdure, perdure_json

from perdure import ContractError, Engine, Plan, PlanError, Retry, component, effect, load
from perdure_core.cymule.lowering import seal_cymule

INPUT = {"kind": "input"}
ODD = {"$ref": "#/$defs/n", "$defs": {"n": {"type": "integer", "not": {"multipleOf": 2}}}}


def binding(name):
    return {"kind": "binding", "name": name}


def constant(value):
    return {"kind": "literal", "value": value}


def typed(id, input=True, output=True, **more):
    return {"id": id, "input_schema": input, "output_schema": output, **more}


def an_effect(id="log", mutation="mutating", dispatch="on_scope_commit"):
    profile = {"mutation": mutation, "dispatch": dispatch, "reconciliation": "human"}
    return typed(id, profile=profile)


def definition(id, *steps, result=INPUT, **schemas):
    return typed(id, body={"steps": list(steps), "result": result}, **schemas)


def step(op, id, **fields):
    return {"op": op, "id": id, **fields}


def call(id, input=INPUT, **more):
    return step("call", id, component="triple", input=input, **more)


def log(id, input=None, **more):
    return step("effect", id, effect="log", input=input or constant(id), occurrence="1", **more)


def invoke(id, name, input=INPUT, **more):
    return step("invoke", id, definition=name, input=input, **more)


def scope(id, *steps, result=INPUT, **more):
    return step("scope", id, mode="speculative", body={"steps": steps, "result": result}, **more)


def candidate(*definitions, **changes):
    declared = {"components": [typed("triple", ODD)], "effects": [an_effect()]}
    whole = {"ir_version": "cymule.ir/2", "name": "sample", "entry": "main"}
    declared["definitions"] = definitions
    return json.loads(json.dumps(whole | declared | changes))


def test_the_id_covers_the_candidate_with_its_defaults():
    short = candidate(typed("main", body={"result": constant(1.0)}), components=[])
    full = candidate(definition("main", result=constant(1)), components=[], metadata={})
    full["effects"][0]["requirements"] = {}
    full["effects"][0]["profile"] |= {"keyed_idempotency": False, "irreversible": False}
    expected = "sha256:" + hashlib.sha256(b"cymule.plan/1\0" + rfc8785.dumps(full)).hexdigest()
    plan = seal_cymule(short)
    assert plan.id == expected == seal_cymule({"plan_id": expected, "candidate": full}).id
    assert Plan.from_json(json.loads(json.dumps(plan.to_json()))).id == expected
    with pytest.raises(PlanError, match="changed after"):
        Plan.from_json(plan.to_json() | {"entry": "other"})
    with pytest.raises(PlanError, match="changed after"):
        seal_cymule({"plan_id": expected, "candidate": full | {"name": "other"}})


async def test_the_meaning_is_kept(tmp_path):
    world = []

    @component
    async def triple(input: int) -> int:
        world.append("triple")
        return input * 3

    @effect(retry=Retry(2), name="log")
    async def write(input):
        world.append(input)

    waits = {"kind": "input", "correlation": "extra", "schema": {"const": {"ok": True}}}
    fields = {"z": binding("from.scope"), "a": {"kind": "array", "items": [INPUT, binding("x")]}}
    main = definition(
        "main",
        invoke("i", "helper", bind="tripled"),
        scope(
            "s",
            log("nested"),
            call("c", binding("tripled"), bind="x"),
            result=binding("x"),
            bind="from.scope",
        ),
        step("wait", "w", wait=waits, bind="x"),
        step("wait", "t", wait={"kind": "timer", "timer_id": "tick"}),
        log("last"),
        result={"kind": "object", "fields": fields},
        input=ODD,
    )
    helper = definition(
        "helper", log("invoked"), call("h", bind="y"), result=binding("y"), output=ODD
    )
    (tmp_path / "plan.json").write_text(json.dumps(candidate(main, helper)))
    plan = load(tmp_path / "plan.json")
    async with Engine(tmp_path / "db", steps=[triple, write]) as engine:
        for refused in (2, "1", True, (1,)):
            with pytest.raises(ContractError):
                await engine.start(plan, refused)
        run = await engine.start(plan, 5)
        with pytest.raises(ContractError):
            await run.signal("extra", {"ok": 1})
        await run.signal("extra", {"ok": True})
        await run.signal("tick", None)
        assert await run.result() == {"a": [5, {"ok": True}], "z": 45}
    # An invoked definition is no scope, so its effect waits for the caller's.
    assert world == ["triple", "triple", "nested", "invoked", "last"]


def test_it_runs_from_the_store_in_another_process(tmp_path):
    main = definition("main", call("c", bind="y"), result=binding("y"))
    (tmp_path / "p.json").write_text(json.dumps(candidate(main, effects=[])))
    (tmp_path / "app.py").write_text(
        "import perdure\n@perdure.component\ndef triple(input): return input * 3\n"
    )
    started = perdure_json("start", "p.json", "--input", "7", "--id", "r", cwd=tmp_path)
    perdure("worker", "app.py", "--until-idle", cwd=tmp_path)
    shown = perdure_json("runs", "show", "r", cwd=tmp_path)
    assert (shown["result"], shown["plan_id"]) == (21, load(tmp_path / "p.json").id)
    assert started["plan_id"] == shown["plan_id"]
    printed = perdure("show", "p.json", "--as", "flow", cwd=tmp_path)
    assert "y = call triple(input)" in printed.stdout and "its plan_id" in printed.stderr


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (candidate(definition("main", call("c")), components=[]), "does not declare"),
        (candidate(definition("main", log("e")), effects=[]), "does not declare"),
        (candidate(definition("other")), "does not declare"),
        (candidate(definition("main"), definition("main")), "declared twice"),
        (candidate(definition("main", call("c")), definition("b", call("c"))), "used twice"),
        (candidate(definition("main", call("a", bind="x"), call("b", bind="x"))), "already bound"),
        (candidate(definition("main", call("a", binding("x"), bind="x"))), "before it is bound"),
        (
            candidate(definition("main", scope("s", call("a", bind="x")), result=binding("x"))),
            "before it is bound",
        ),
        (candidate(definition("main", log("e", bind="x"), result=binding("x"))), "is sent"),
        (
            candidate(definition("main", invoke("a", "b")), definition("b", invoke("c", "main"))),
            "cannot invoke itself",
        ),
        (candidate(definition("main"), effects=[an_effect(dispatch="eager")]), "cannot be eager"),
        (candidate(definition("main", input={"$ref": "other.json"})), "JSON Schema"),
        (candidate(definition("main", input={"type": "text"})), "JSON Schema"),
        (candidate(definition("main", result=constant(2**60))), "canonical"),
        (candidate(definition("main"), name="two words"), r"\$.name"),
        (candidate(definition("main"), extra=1), "unknown field"),
        (candidate(definition("main"), ir_version="cymule.ir/1"), "format"),
    ],
)
def test_refusals(document, said):
    with pytest.raises(PlanError, match=said):
        seal_cymule(document)


def test_a_key_given_twice_is_refused(tmp_path):
    text = json.dumps(candidate(definition("main")))
    (tmp_path / "p.json").write_text(text[:-1] + ', "name": "again"}')
    assert "twice" in perdure("compile", "p.json", cwd=tmp_path, expect=2).stderr
