"""What `.flow` text means, and what is refused."""

import re
from typing import Literal, TypedDict

import pytest
from pygments import token
from support.cli import ROOT

import perdure
from perdure import CompileError, Engine, Retry, UsageError, component, effect
from perdure_compiler.flow.build import FlowFile
from perdure_compiler.flow.parser import build_parser
from perdure_core.ir.nodes import FIELDS, walk
from perdure_grammar import DECLARING, LINKING, RESERVED
from perdure_grammar.highlight import FlowLexer


def test_the_grammar_has_no_conflict_and_its_words_are_all_listed():
    terminals = build_parser(strict=True).terminals
    words = {each.pattern.value for each in terminals if each.pattern.value.isalpha()}
    assert words == RESERVED | DECLARING | LINKING


def test_the_highlighter_knows_every_token(tour):
    tokens = list(FlowLexer().get_tokens(tour.read_text()))
    assert [text for kind, text in tokens if kind is token.Error] == []
    assert {(token.Keyword, "effect"), (token.Number, "2d")} <= set(tokens)


class Reading(TypedDict):
    value: float
    unit: Literal["kg"]


async def test_the_tour_runs(tour, tmp_path):
    world = []

    @component
    async def weigh(parcel, *, precise: bool = False) -> Reading:
        return {"value": 2.0 if precise else 1.0, "unit": "kg"}

    @effect(retry=Retry(2), idempotent=True)
    async def reserve(id: str) -> str:
        return f"slot for {id}"

    @reserve.undo
    async def release(id: str) -> None:
        world.append(f"released {id}")

    @effect(retry=Retry(2), irreversible=True)
    async def notify(text: str) -> None:
        world.append(text)

    @component(name="audit.write")
    async def audit(reason: str) -> None: ...

    plan = perdure.load(tour)
    async with Engine(tmp_path / "db", [plan], steps=[weigh, reserve, notify, audit]) as engine:
        run = await engine.start(plan, {"parcel": {"id": "p", "speed": "express"}})
        with pytest.raises(perdure.ContractError, match="/unit"):
            await run.signal("weight", {"value": 1, "unit": "stone"})
        await run.signal("weight", {"value": 1.5})
        assert await run.result() == [
            *("p/express", 5.0, "slot for p", "gone", "nothing", "the limit", "1 and 2 more"),
            *("kg", "on the axis at 4", "  1.5", [3], "some", {"value": 1.5}, "006f6b"),
            '${as is} $5 "quoted"',
        ]
    assert world == ["released p", "sent at the end"]
    assert len({node["op"] for node in walk(*plan.ir["definitions"].values())}) > len(FIELDS) * 0.7


STEPS = "component read(key: Text)\neffect send(key: Text) with irreversible\nconst ALL = [1]\n"
DOUBLING = "const T0 = Text\n" + "".join(f"const T{n + 1} = Tuple[T{n}, T{n}]\n" for n in range(40))


def in_flow(body):
    return f"{STEPS}flow main(x) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("text", "code", "marked", "said"),
    [
        (in_flow("y = "), "syntax", "", "expected a value, found the end of the line"),
        (in_flow("if x:"), "syntax", ":", "between `{` and `}`"),
        (in_flow("y = 'a'"), "syntax", "'", "double quotes"),
        (in_flow("y = “a”"), "syntax", "“", "LEFT DOUBLE QUOTATION MARK"),
        (in_flow('y = ("a\n")'), "syntax", "", 'expected `"`'),
        (in_flow('y = "\\d"'), "syntax", "\\d", "backslash"),
        (in_flow("y = max(x, key=1)"), "syntax", "=", "with a colon"),
        (in_flow("if x {\n}\nelse {\n}"), "syntax", "{", "same line"),
        (in_flow("y = (1,\nz = 2"), "syntax", "=", "`(` on line 5 is still open"),
        (in_flow("y = x index"), "syntax", "index", "an operator, found `index`"),
        (in_flow("call = 1"), "syntax", "=", "backticks"),
        (in_flow("wait for 2days"), "syntax", "ays", "1h30m"),
        (in_flow("1 = x"), "syntax", "1", "expected a name"),
        (in_flow('y = "${x:.2f}"'), "syntax", ".2f", "format goes in quotes"),
        (in_flow("y = 1 if x else 2"), "syntax", "if", "if test then a else b"),
        (in_flow("wait 2d"), "syntax", "2d", "wait for 2d"),
        (in_flow("y = datetime.now()"), "unknown-name", "now", "DateTime.now"),
        ("flow main(a: Text?) {}", "syntax", "?", "Type | none"),
        ("type T { a }", "syntax", "a", "name: Text"),
        ("component c() with retry: 3", "declaration", "c", "on the Python step"),
        ("flow main() {\n", "syntax", "{", "expected `}` to close"),
        ("flwo main() {}", "syntax", "flwo", "expected a declaration"),
        ("flow main(a, a) {}", "syntax", "a", "two parameters"),
        (in_flow("call reed(x)"), "unknown-name", "reed", "did you mean read?"),
        (in_flow("return True"), "unknown-name", "True", "did you mean true?"),
        (in_flow("return floor(x)"), "unknown-name", "floor", "math.floor"),
        (in_flow("time.sleep(1)"), "outside-call", "sleep", "cannot be used"),
        (in_flow("call send(x)"), "wrong-word", "call", "write `effect send(...)`"),
        (in_flow("await send(x)"), "wrong-word", "await", "write `effect send(...)`"),
        (in_flow("effect read(x)"), "wrong-word", "effect", "write `call read(...)`"),
        (in_flow("stage len(x)"), "wrong-word", "stage", "declared step"),
        (in_flow("send(x)"), "missing-await", "send", "`effect`"),
        (in_flow("call read()"), "arguments", "read", "key"),
        (in_flow("ALL.append(2)"), "module-state", "append", "all Runs share"),
        (in_flow("y = perdure.wait.signal"), "wait-type", "main", "directly"),
        (in_flow("return x.__globals__"), "internals", "__globals__", "insides"),
        (in_flow("break"), "syntax", "break", "loop"),
        (in_flow("outer x"), "syntax", "x", "around it"),
        ("const A = time.time()\nflow main() { return A }", "not-constant", "time", "each time"),
        ("const A = 1 / 0\nflow main() { return A }", "not-loadable", None, "ZeroDivision"),
        ("const A = A\nflow main(a: A) {}", "too-large", "A", "defined by itself"),
        (DOUBLING + "flow main(a: T40) {}", "too-large", "T40", "over 10,000 parts"),
        ("flow main(a: Integer = Field(gt: 0)) {}", "contract", "main", "Annotated"),
        ("flow main(a: math.pi) {}", "contract", "pi", "not a type"),
        ('flow main(a: Annotated[Text, Field(pattern: "(")]) {}', "contract", None, "is broken"),
        (in_flow("function f() { call read(x) }"), "syntax", "call", "`async function`"),
        ("flow main(a: 3) {}", "contract", "3", "not a type"),
        ("flow main(a: Text[Text]) {}", "contract", "Text", "takes nothing in brackets"),
        ("flow main(a: Map[Text]) {}", "contract", "Map", "two types"),
        ('flow main(a: JsonSchema({"type": 3})) {}', "not-loadable", "main", "JSON Schema"),
        ("flow main() {}\nflow main() {}", "duplicate-name", "main", "line 1"),
        ("effect e() with undoo", "declaration", "e", "choose from"),
        ("effect e() with undo, irreversible", "declaration", "e", "cannot have an undo"),
        (in_flow("return " + "-" * 20_000 + "x"), "too-large", "main", "deeply"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_marked_and_explained(text, code, marked, said, tmp_path):
    (tmp_path / "bad.flow").write_text(text, encoding="utf-8")
    with pytest.raises(CompileError) as raised:
        perdure.load(tmp_path / "bad.flow")
    (found,) = raised.value.diagnostics
    assert found.code == code
    assert said in f"{found.message} {found.help}"
    assert marked in (None, found.source[found.column : found.column + found.width])


def test_members_may_have_commas_and_an_enum_needs_no_values():
    def plan_id(types):
        return FlowFile("a.flow", types + "\nflow main(a: T) {}").plan("main").id

    long = 'enum K {\nlow = "low"\nhigh = 2\n}\ntype T {\nk: K\nn: Integer = 1\n}'
    assert plan_id("enum K { low, high = 2 }\ntype T {\nk: K,\nn: Integer = 1,\n}") == plan_id(long)


def test_the_advice_on_a_missing_undo_is_in_flow_syntax():
    text = "effect a()\ncomponent b()\nflow main() {\neffect a()\ncall b()\n}"
    (warning,) = FlowFile("a.flow", text).warnings
    assert "`stage a(...)`" in warning.help


def test_warnings_speak_of_flow_syntax_and_can_be_silenced():
    (warning,) = FlowFile("a.flow", in_flow('wait signal "go"')).warnings
    assert (warning.code, warning.line) == ("no-deadline", 5) and "`forever`" in warning.help
    for quiet in ('wait signal "go" forever', 'wait signal "go"  # perdure: ignore[no-deadline]'):
        assert FlowFile("a.flow", in_flow(quiet)).warnings == []
    (warning,) = FlowFile("a.flow", in_flow("match x { case ALL {} }")).warnings
    assert warning.code == "matches-anything"


def test_a_plan_holds_only_what_its_flow_reaches(tmp_path):
    path = tmp_path / "two.flow"
    path.write_text(STEPS + 'flow inner() { call read("a") }\nflow top() { call inner() }\n')
    assert perdure.load(path).entry == "top"
    inner = perdure.load(path, "inner")
    assert (list(inner.ir["definitions"]), list(inner.ir["steps"])) == (["inner"], ["read"])
    path.write_text(path.read_text() + "flow other() {}")
    assert perdure.load(path, "inner").id == inner.id
    with pytest.raises(UsageError, match="several flows; choose from .*two.flow:other"):
        perdure.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_how_a_file_was_saved_does_not_change_its_id(tour, tmp_path, encoding, newline):
    path = tmp_path / "TOUR.FLOW"
    path.write_text(tour.read_text().replace("    ", "\t").rstrip(), encoding, newline=newline)
    assert perdure.load(path).id == perdure.load(tour).id


def test_the_manual_compiles():
    (text,) = re.findall(r"```flow\n(.*?)```", (ROOT / "docs/flow-files.md").read_text(), re.S)
    assert FlowFile("manual.flow", text).plan("checkout").ir["steps"]["charge"]["effect"]["undo"]
