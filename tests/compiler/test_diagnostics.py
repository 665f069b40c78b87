"""A line of a case that should be reported ends with a comment that lists the codes."""

import re
from pathlib import Path

import pytest
from support.cases import each_case, project
from support.cli import ROOT

from perdure.compiling import compiled
from perdure_compiler.diagnostics import CODES, CompileError

CASES = Path(__file__).parent / "cases"
STEPS = """
@component
async def lookup(): pass
@effect(retry=Retry(1))
async def bare(): pass
@effect(retry=Retry(1), irreversible=True)
async def final(): pass
@effect(retry=Retry(1))
async def undone(): pass
undone.undo(lambda: None)
"""


def diagnostics_of(folder, files):
    with project(folder, {"steps.py": STEPS, **files}) as app:
        try:
            return compiled(app.main).warnings
        except CompileError as error:
            return error.diagnostics


@each_case(CASES / "refusals.txt", CASES / "warnings.txt")
def test_exactly_the_marked_lines_are_reported(tmp_path, case):
    marked = [
        (Path(name).name, number, code)
        for name, text in case.files.items()
        for number, line in enumerate(text.splitlines(), 2)
        for code in "".join(re.findall(r"  # ([a-z -]+)$", line)).split()
    ]
    found = diagnostics_of(tmp_path, case.files)
    assert sorted((Path(d.file).name, d.line, d.code) for d in found) == sorted(marked)
    assert all(d.source and d.help for d in found)


def test_a_diagnostic_shows_the_line_the_caret_the_way_and_the_fix(tmp_path):
    source = 'def read():\n    return "日本", open("x")\n@flow\nasync def main(): read()\n'
    (found,) = diagnostics_of(tmp_path, {"app.py": source})
    assert str(found).splitlines() == [
        f"{tmp_path / 'app.py'}:3: error[outside-call]: "
        "open cannot be used in a flow: it is not known to be pure",
        '    return "日本", open("x")',
        "                   ^^^^",
        "  reached by: main -> read",
        "  help: move this into a @component, or into an @effect if it changes the world",
    ]


def test_a_secret_from_the_environment_is_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "hunter2")
    source = 'TOKEN = os.environ["BANK_TOKEN"]\n@flow\nasync def main(): return TOKEN\n'
    (found,) = diagnostics_of(tmp_path, {"app.py": source})
    assert found.code == "not-constant" and "hunter2" not in str(found)


def test_the_manual_has_an_entry_for_each_code():
    manual = (ROOT / "docs/diagnostics.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^### (.*)$", manual, re.M)) == sorted(CODES)


@pytest.mark.parametrize("package", ["compiler", "perdure"])
def test_each_code_in_the_source_is_listed(package):
    first_text = (
        r'\b(?:Refusal|Diagnostic|on_line|Problem|diagnostic)\(\s*(?:[\w.]+,\s*)?"([a-z-]+)"'
    )
    used = {
        code
        for path in (ROOT / package).rglob("*.py")
        for code in re.findall(first_text, path.read_text(encoding="utf-8"))
    }
    assert used and used <= set(CODES)
