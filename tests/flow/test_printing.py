"""A Plan printed as `.flow` compiles to the same id. The other forms are sound too."""

import re
import warnings
from pathlib import Path

import pytest
from support.cli import ROOT
from support.modules import import_file, import_source

import perdure
from language.generated.programs import generate
from perdure.compiling import compiled
from perdure_compiler.flow.build import FlowFile
from perdure_compiler.flow.layout import formatted
from perdure_compiler.printers.flow import FlowPrinter
from perdure_compiler.printers.mermaid import as_mermaid
from perdure_compiler.printers.python import as_python
from perdure_core.ir.nodes import walk

PROGRAMS = [
    *sorted((ROOT / "examples").rglob("*.py")),
    *sorted((ROOT / "tests/language/programs").glob("*.py")),
    Path(__file__).with_name("awkward.py"),
]


def plans_in(module):
    return [compiled(each).plan for each in vars(module).values() if isinstance(each, perdure.Flow)]


def assert_round_trip(plan):
    text = FlowPrinter(plan.ir).plan()
    again = FlowFile("printed.flow", text).plan(plan.entry)
    assert again.ir == plan.ir and again.id == plan.id
    assert formatted("printed.flow", text) == text


@pytest.mark.parametrize(
    "path", [each for each in PROGRAMS if "@flow" in each.read_text()], ids=lambda path: path.stem
)
def test_written_programs(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    plans = plans_in(import_file(path))
    assert plans
    for plan in plans:
        assert_round_trip(plan)
        assert as_mermaid(plan.ir).startswith("flowchart TD")
    compile(as_python(plans[-1].ir), "printed.py", "exec")


@pytest.mark.parametrize("seed", range(25))
def test_generated_programs(seed, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        assert_round_trip(compiled(import_source(tmp_path, generate(seed).source).main).plan)


def test_the_tour_as_flow_and_as_python(tour, tmp_path):
    plan = perdure.load(tour)
    assert_round_trip(plan)
    (again,) = plans_in(import_source(tmp_path, as_python(plan.ir)))
    assert again.ir["steps"].keys() == plan.ir["steps"].keys()


def test_the_checkout_is_one_plan_in_every_syntax(tmp_path, monkeypatch):
    folder = ROOT / "examples/checkout"
    monkeypatch.syspath_prepend(folder)
    plan = compiled(import_file(folder / "shop.py").checkout).plan
    assert perdure.load(folder / "checkout.flow").id == plan.id
    assert [each.id for each in plans_in(import_source(tmp_path, as_python(plan.ir)))] == [plan.id]


def test_any_node_prints_alone(tour):
    plan = perdure.load(tour)
    printer = FlowPrinter(plan.ir)
    lines = {printer.headline(node) for node in walk(*plan.ir["definitions"].values())}
    assert {"effect reserve(parcel.id)", "catch Lost as error", "scope", "1m30s"} <= lines
    assert printer.step("reserve") == "effect reserve(id: Text) -> Text with idempotent, undo"


def test_text_stays_text_in_a_chart():
    hostile = r"\"] --> x[<script>`a` %% #35; $$ |\nclick n1 fa:fa-x"
    text = f'component s(a)\nflow f(a) {{ if a == "{hostile}" {{ call s("{hostile}") }} }}'
    chart = as_mermaid(FlowFile("f.flow", text).plan("f").ir).splitlines()
    label = r'"(?:[\w (),.=]|#\d+;)*"'
    line = rf"    n\d+([\[({{/]+{label}[\])}}/]+| -->(\|{label}\|)? n\d+)"
    assert len(chart) == 9 and all(re.fullmatch(line, each) for each in chart[1:])


def test_a_chart_follows_the_control_flow():
    text = """
        effect pay() with irreversible
        flow f(tries) {
            for n in tries {
                if n { continue }
                effect pay()
                break
            }
            return 1
        }"""
    chart = as_mermaid(FlowFile("f.flow", text).plan("f").ir)
    assert 'n4[["effect pay()"]]' in chart
    assert re.findall(r"n(\d) -->(?:\|\"(.*)\"\|)? n(\d)", chart) == [
        *(("1", "", "2"), ("2", "each turn", "3"), ("3", "yes", "2"), ("3", "no", "4")),
        *(("2", "done", "5"), ("4", "", "5")),
    ]
