"""Which revisions a flow gets, and when it gets none."""

import hashlib

import pytest
import rfc8785
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support.modules import import_source

from perdure import AsyncClient, CompileError, Engine, LinkError, Plan, PlanError, UsageError, use
from perdure.compiling import compiled
from perdure.linking import linked
from perdure.testing import TestEngine
from perdure_compiler.flow.build import FlowFile
from perdure_compiler.flow.layout import formatted
from perdure_compiler.printers import mermaid, module_stub, python
from perdure_compiler.printers.flow import FlowPrinter
from perdure_core.ir.plan import id_of
from perdure_core.link.linker import revisions_in, unlinked


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
async def engine(db):
    async with TestEngine(db) as engine:
        yield engine


@pytest.fixture
def chained(program):
    """A flow that adds its `text` to the texts of the modules that it uses."""

    def make(name, text, **pins):
        stubs = [
            f"@use({used!r}, revision={pin or 'latest_compatible'!r})\n"
            f"async def use_{used}() -> str: ...\n"
            for used, pin in pins.items()
        ]
        total = "".join(f" + await use_{used}()" for used in pins)
        body = f"@flow\nasync def {name}() -> str:\n    return {text!r}{total}\n"
        return getattr(program(*stubs, body), name)

    return make


async def test_the_whole_closure_is_sealed_into_the_plan(engine, chained, db):
    flows = [chained("c", "c"), chained("a", "a", c=None), chained("b", "b", c=None)]
    published = {each.name: (await engine.publish(each)).revision for each in flows}
    main = chained("main", "main", a=None, b=None)
    run = await engine.start(main())
    assert await run.result() == "mainacbc"
    plan = linked(compiled(main).plan, db)
    assert plan.id == (await run.status()).plan_id
    assert revisions_in(plan) == published == {each.name: compiled(each).plan.id for each in flows}
    assert Plan.from_json(plan.to_json()).id == plan.id
    assert unlinked(plan).to_json() == compiled(main).plan.to_json()
    async with TestEngine() as elsewhere:
        assert await elsewhere.run(plan) == "mainacbc"


async def test_code_in_hand_follows_the_newest_revision_unless_it_pins_one(engine, chained):
    first = await engine.publish(chained("a", "1"))
    free, pinned = chained("free", "", a=None), chained("pinned", "", a=first.revision[:19])
    assert await engine.run(free()) == "1"
    await engine.publish(chained("a", "2"))
    assert await engine.run("free") == "2"
    assert (await engine.run(free()), await engine.run(pinned())) == ("2", "1")
    assert (await engine.publish(chained("a", "1"))).revision == first.revision
    assert await engine.run(free()) == "1"


async def test_a_pin_anywhere_in_the_closure_decides_for_all(engine, chained):
    old = await engine.publish(chained("a", "1"))
    await engine.publish(chained("a", "2"))
    await engine.publish(chained("b", "b", a=old.revision))
    assert await engine.run(chained("main", "", a=None, b=None)()) == "1b1"


async def test_two_pins_conflict_and_both_chains_are_named(engine, chained):
    old, new = [(await engine.publish(chained("c", text))).revision for text in "12"]
    await engine.publish(chained("a", "a", c=old))
    await engine.publish(chained("b", "b", c=new))
    with pytest.raises(LinkError) as refusal:
        await engine.start(chained("main", "", a=None, b=None)())
    assert f"main -> a -> c pins {old[:19]}" in str(refusal.value)
    assert f"main -> b -> c pins {new[:19]}" in str(refusal.value)
    assert await engine.list() == []


async def test_a_revision_that_would_close_a_cycle_is_not_published(engine, chained):
    await engine.publish(chained("a", "a"))
    await engine.publish(chained("b", "b", a=None))
    with pytest.raises(LinkError, match="cycle: a -> b -> a"):
        await engine.publish(chained("a", "again", b=None))
    assert await engine.run(chained("main", "", b=None)()) == "ba"


async def test_what_is_missing_is_named(engine, chained, tmp_path):
    await engine.publish(chained("taxes", ""))
    with pytest.raises(
        LinkError, match="one -> taxs: .* has no module 'taxs'; did you mean 'taxes'"
    ):
        await engine.start(chained("one", "", taxs=None)())
    with pytest.raises(LinkError, match="pins sha256:000000000000, which is no revision of taxes"):
        await engine.start(chained("two", "", taxes="sha256:" + "0" * 64)())
    with pytest.raises(LinkError, match="there is no store at"):
        await AsyncClient(tmp_path / "none.db").start(chained("three", "", taxes=None)())
    assert not (tmp_path / "none.db").exists()


async def test_a_worker_starts_before_its_modules_are_published(db, chained, caplog):
    main = chained("main", "", a=None)
    async with Engine(db, flows=[main]) as engine:
        assert "has no module 'a'" in caplog.text
        await engine.publish(chained("a", "late"))
        assert await engine.run(main()) == "late"


async def test_two_declarations_of_one_step_conflict(engine, program):
    step = "\n@component\nasync def fetch() -> {}: ...\n"
    module = program(step.format("int"), "\n@flow\nasync def a():\n    await fetch()")
    app = program(
        step.format("str"),
        "\n@use('a')\nasync def a(): ...\n@flow\nasync def main():\n    await fetch(), await a()",
    )
    await engine.publish(module.a)
    with pytest.raises(LinkError, match="main and main -> a declare the step 'fetch' differently"):
        await engine.start(app.main())


RECORD = "\nclass R(BaseModel):\n    {}\n"
ENUM = "\nclass R(enum.Enum):\n    {}\n"


@pytest.mark.parametrize(
    ("stub", "revision", "problem"),
    [
        ("(x: int) -> int | None", "(x: int | str, y: int = 0) -> int", None),
        ("(x: int)", "(x: int, y: int)", "/y is now required"),
        ("(x: int = ...)", "(x: int)", "/x is now required"),
        ("(x: int = 3)", "(x: int)", None),
        ("(x: int, y: int)", "(x: int)", "/y is no longer accepted"),
        ("(x)", "(x: int)", "the type of /x changed"),
        ("() -> int", "() -> int | None", "its result does not fit"),
        ("() -> int", "()", "its result does not fit"),
        (("() -> R", RECORD, "a: int"), ("() -> R", RECORD, "a: int; b: int"), None),
        (("() -> R", RECORD, "a: int; b: int = 0"), ("() -> R", RECORD, "a: int"), "/b is gone"),
        (("(r: R)", RECORD, "a: int"), ("(r: R)", RECORD, "a: int; b: int"), "/r/b is now req"),
        (("(r: R)", RECORD, "a: int"), ("(r: R)", RECORD, "a: int = Field(gt=0)"), "/r/a has"),
        (("(r: R)", ENUM, "A = 1"), ("(r: R)", ENUM, "A = 1; B = 2"), None),
        (("() -> R", ENUM, "A = 1"), ("() -> R", ENUM, "A = 1; B = 2"), "allows fewer values"),
        (("(r: R)", ENUM, "A = 1"), ("(r: R)", ENUM, "B = 1"), "R.A is known to one side only"),
        (("(r: R)", "\nclass R: {}\n", "..."), ("(r: R)", "\nclass R: {}\n", "..."), "no fields"),
    ],
)  # fmt: skip
async def test_a_revision_may_accept_more_and_promise_more(
    engine, program, db, stub, revision, problem
):
    def declared(decorator, side):
        signature, kind, members = (side, "", "") if isinstance(side, str) else side
        return (
            f"{kind.format(members)}\n@{decorator}\nasync def a{signature}:\n    raise ValueError\n"
        )

    await engine.publish(program(declared("flow", revision)).a)
    app = program(declared("use('a')", stub), "@flow\nasync def main(given):\n    await a(*given)")
    if problem is None:
        assert "a" in revisions_in(linked(compiled(app.main).plan, db))
    else:
        with pytest.raises(LinkError, match=problem):
            linked(compiled(app.main).plan, db)


async def test_the_newest_revision_that_fits_is_chosen(engine, chained, program):
    await engine.publish(chained("a", "fits"))
    await engine.publish(program("@flow\nasync def a(needed: int) -> str:\n    return ''").a)
    assert await engine.run(chained("main", "", a=None)()) == "fits"


def test_mistakes_in_a_stub_or_its_call_are_refused_early(program):
    for args, options in [(("no spaces",), {}), (("a",), {"revision": "v2"}), ((len,), {})]:
        with pytest.raises(UsageError):
            use(*args, **options)
    app = program("""
        @use("a")
        async def a(x: int) -> int: ...

        @flow
        async def main():
            a(1)
            await a(y=2)
    """)
    with pytest.raises(CompileError) as refusal:
        compiled(app.main)
    assert [each.code for each in refusal.value.diagnostics] == ["missing-await", "arguments"]


TAX = """
class Region(enum.Enum):
    EU = "eu"

class Order(BaseModel):
    net: int
    region: Region = Region.EU

class Exempt(Rejected):
    pass

@component
async def rate(order: Order) -> int:
    return 2

def scaled(amount, factor):
    return amount * factor

@flow
async def sales_tax(order: Order, *, extra: int = 1) -> int:
    if not order.net:
        raise Exempt
    return scaled(order.net, await rate(order)) + extra
"""
MAIN = "\n@flow\nasync def main(order: Order) -> int:\n    return await sales_tax(order)\n"
MAIN_FLOW = "\nflow main(order: Order) -> Integer {\n    return call sales_tax(order)\n}\n"


@pytest.mark.parametrize("pinned", [False, True])
async def test_generated_stubs_in_both_syntaxes_give_one_plan(
    engine, program, db, tmp_path, pinned
):

    module = program(TAX).sales_tax
    revision = (await engine.publish(module, name="pricing.tax")).revision
    described = "pricing.tax", compiled(module).plan, revision if pinned else None
    stub, text = module_stub.as_python(*described), module_stub.as_flow(*described)
    assert "class Exempt" in stub and "rate" not in stub and (revision in stub) == pinned
    app = import_source(tmp_path, stub + "from perdure import flow" + MAIN)
    from_flow = FlowFile("main.flow", text + MAIN_FLOW).plan("main")
    assert from_flow.id == compiled(app.main).plan.id
    assert await engine.run(from_flow, {"order": {"net": 10}}) == 21
    for plan in (from_flow, linked(from_flow, db)):
        printed = FlowPrinter(plan.ir).plan()
        assert FlowFile("again.flow", printed).plan("main").id == plan.id
        assert formatted("again.flow", printed) == printed
        assert '@use("pricing.tax"' in python.as_python(plan.ir).replace("(\n    ", "(")
        assert "sales_tax" in mermaid.as_mermaid(plan.ir)


@pytest.mark.parametrize(
    "declaration",
    ['use a() from "no spaces"', 'use a() from "a" with revision: "v2"',
     'use a() from "a" with undo', 'use a() from "a" with revision',
     'use a() from "${1}"', "use a()"],
)  # fmt: skip
def test_a_bad_use_in_a_flow_file_gets_a_diagnostic(declaration):
    with pytest.raises(CompileError) as refusal:
        FlowFile("bad.flow", declaration + "\nflow main() { call a() }\n")
    assert refusal.value.diagnostics[0].line == 1


def test_a_plan_whose_stub_leads_nowhere_is_refused(chained):
    document = compiled(chained("main", "", a=None)).plan.to_json()
    stub = document["definitions"]["use_a"] | {"revision": "sha256:" + "0" * 64}
    with pytest.raises(PlanError, match="use_a is not linked to a flow of its module"):
        Plan.from_json(document | {"definitions": document["definitions"] | {"use_a": stub}})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)  # fmt: skip


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(JSON)
@example([1.0])
@example([1e21, 1e-7])
@example({"\uffff": 1, "\U00010000": "\x00\x7f\u2028"})
def test_the_linkers_quick_id_is_the_canonical_one(value):
    canonical = b"perdure.plan/1\x00" + rfc8785.dumps({"value": value})
    assert id_of({"value": value}) == "sha256:" + hashlib.sha256(canonical).hexdigest()
