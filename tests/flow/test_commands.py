"""`.flow` files on the command line."""

import json
import shutil

import pytest
from mypy import api as mypy
from support.cli import ROOT, perdure, perdure_json

from perdure_compiler.flow.layout import formatted

MESSY = """

# About.
flow   main( a:List [ Text ],*rest,b=- 1 )->Text{   # why


\t\tx=[ a[ 1 : - 1 ],
   # inside
{ "k" :b ** - 2 } ,
]
  if(x){return  "${ x }  # no comment"}else{ }

   # last

}"""
TIDY = """\
# About.
flow main(a: List[Text], *rest, b = -1) -> Text {  # why
    x = [a[1:-1],
        # inside
        {"k": b ** -2},
    ]
    if (x) { return "${ x }  # no comment" } else {}

    # last
}
"""


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(ROOT / "examples/checkout", tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_the_checkout_runs_with_the_steps_of_its_app(shop):
    order = json.dumps({"order": {"id": "7", "item": "espresso-machine"}})
    run = ("run", "checkout.flow", "--id", "o", "--input", order)
    assert "--app" in perdure(*run, cwd=shop, expect=2).stderr
    assert perdure_json(*run, "--app", "shop.py", cwd=shop)["state"] == "waiting"
    perdure("runs", "signal", "o", "approved", "true", cwd=shop)
    result = perdure_json(*run, "--app", "shop.py", cwd=shop)["result"]
    assert result.startswith("parcel-7, paid 649.00 in ")


def test_what_show_prints_compiles_to_the_same_id(shop):
    (shop / "shown.flow").write_text(perdure("show", "shop.py", "--as", "flow", cwd=shop).stdout)
    shown = perdure_json("show", "checkout.flow:checkout", "--as", "mermaid", cwd=shop)
    assert perdure_json("compile", "shown.flow", cwd=shop) == {"plan_id": shown["plan_id"]}
    assert shown["text"].startswith("flowchart")


def test_stubs_type_check_and_serve_the_flow(tour, tmp_path):
    perdure("stubs", tour, "-o", "steps.py", cwd=tmp_path)
    assert "exists" in perdure("stubs", tour, "-o", "steps.py", cwd=tmp_path, expect=2).stderr
    given = '{"parcel": {"id": "p"}}'
    run = perdure_json("run", tour, "--app", "steps.py", "--input", given, cwd=tmp_path, expect=1)
    assert run["state"] == "suspended" and "NotImplementedError" in run["reason"]
    perdure("stubs", ROOT / "examples/checkout/checkout.flow", "-o", "shop.py", cwd=tmp_path)
    report, _, status = mypy.run(["--strict", "--follow-imports=silent", str(tmp_path / "shop.py")])
    assert status == 0, report


def test_check_finds_flow_files_in_a_folder(tmp_path):
    (tmp_path / "a.flow").write_text("flow main() {\n    return nope\n}\n")
    (found,) = perdure_json("check", ".", cwd=tmp_path, expect=1)["diagnostics"]
    assert (found["code"], found["file"], found["line"]) == ("unknown-name", "a.flow", 2)


def test_the_layout(tour):
    assert formatted("a.flow", MESSY) == TIDY
    for text in (
        TIDY,
        tour.read_text(),
        (ROOT / "examples/checkout/checkout.flow").read_text(),
        "",
    ):
        assert formatted("a.flow", text) == text


def test_fmt_changes_all_files_or_none(tmp_path):
    messy, broken = tmp_path / "a.flow", tmp_path / "b.flow"
    messy.write_text(MESSY)
    broken.write_text("flow (")
    assert "b.flow:1: error[syntax]" in perdure("fmt", ".", cwd=tmp_path, expect=2).stderr
    broken.write_bytes(TIDY.replace("\n", "\r\n").encode())
    assert perdure_json("fmt", "--check", ".", cwd=tmp_path, expect=1)["changed"] == ["a.flow"]
    assert messy.read_text() == MESSY
    perdure("fmt", ".", cwd=tmp_path)
    assert messy.read_text() == TIDY == perdure("fmt", "-", cwd=tmp_path, stdin=MESSY).stdout


def test_stubs_have_the_errors_that_the_flow_catches(tmp_path):
    (tmp_path / "a.flow").write_text(
        "class Declined(Rejected) {}\nclass Odd(Odd) {}\ncomponent ask()\n"
        'flow main() { try { call ask() } catch Declined { return "caught" } }'
    )
    stubs = perdure("stubs", "a.flow", cwd=tmp_path).stdout
    (tmp_path / "steps.py").write_text(stubs.replace("NotImplementedError", "Declined"))
    assert perdure_json("run", "a.flow", "--app", "steps.py", cwd=tmp_path)["result"] == "caught"


def test_a_file_means_its_own_flow_and_not_one_that_it_imports(tmp_path):
    own = "from perdure import flow\n@flow\nasync def mine(): ..."
    (tmp_path / "a.py").write_text(f"from perdure_stdlib import poll\n{own}")
    assert perdure_json("show", "a.py", cwd=tmp_path)["entry"] == "mine"
    perdure("compile", "a.py", "-o", "-", cwd=tmp_path, expect=2)
    assert not (tmp_path / "-").exists()
