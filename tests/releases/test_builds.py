"""A build changes with whatever a step does, and with nothing else."""

import sys

import pytest
from support.modules import import_source

from perdure_runtime.builds import build_of, code_of
from perdure_runtime.evolution.deploying import step_changes

PROMPTS = "SYSTEM = 'be brief'\nTONE = 'warm'\nUNUSED = 1\n"
APP = """
import os
import prompts
from prompts import SYSTEM
from perdure import Retry, effect, flow

HOST = os.getpid()

def render(question):
    return f"{SYSTEM} {prompts.TONE}: {question}"

@effect(retry=Retry(3))
def ask(question: str) -> str:
    return render(question) + str(HOST)

@ask.undo
def retract(question: str) -> None:
    print("sorry")

@flow
async def question() -> str:
    return await ask("why")
"""


def code(folder, monkeypatch, before="", after=""):
    folder.mkdir()
    monkeypatch.setitem(sys.modules, "prompts", None)
    import_source(folder, PROMPTS.replace(before, after), "prompts")
    return code_of([import_source(folder, APP.replace(before, after)).ask])


@pytest.mark.parametrize(
    "before, after, expected",
    [
        ("be brief", "be thorough", ["the body of ask changed"]),
        ("warm", "cold", ["the body of ask changed"]),
        ("}: {", "} - {", ["the body of ask changed"]),
        ("sorry", "oops", ["the undo of ask changed"]),
        ("Retry(3)", "Retry(4)", ["the retry of ask was Retry(3), is now Retry(4)"]),
        ("UNUSED = 1", "UNUSED = 2", []),
        ('"why"', '"how"', []),
        ("    return render(question)", "    # a remark\n    return render( question )", []),
    ],
)
def test_an_edit(before, after, expected, tmp_path, monkeypatch):
    assert before in PROMPTS + APP
    old = code(tmp_path / "old", monkeypatch)
    new = code(tmp_path / "new", monkeypatch, before, after)
    assert [each.message for each in step_changes(old, new)] == expected
    assert (build_of(old) != build_of(new)) == bool(expected)


#: Above the step, its body, and the module `prompts`. One of them holds EDIT.
HIDDEN = {
    "the end of a slice": ("", "return 'abc'[EDIT]", "", "1:", ":1"),
    "a list that is added to": ("RULES = []\nRULES.append(EDIT)", "return RULES", "", "1", "2"),
    "a condition": ("N = 0\nif EDIT:\n    N = 1", "return N", "", "True", "False"),
    "a loop": ("T = {}\nfor k in EDIT:\n    T[k] = 1", "return T", "", "'a'", "'b'"),
    "a star import": ("from prompts import *", "return TEXT", "TEXT = EDIT", "1", "2"),
}  # fmt: skip


@pytest.mark.parametrize("case", HIDDEN)
def test_an_edit_that_is_easily_missed_changes_the_build(case, tmp_path, monkeypatch):
    top, body, prompts, *values = HIDDEN[case]
    app = f"from perdure import component\n{top}\n@component\ndef ask():\n    {body}\n"
    monkeypatch.setitem(sys.modules, "prompts", None)
    answers, builds = [], []
    for number, value in enumerate(values):
        (folder := tmp_path / str(number)).mkdir()
        import_source(folder, prompts.replace("EDIT", value), "prompts")
        step = import_source(folder, app.replace("EDIT", value)).ask
        answers.append(step.function())
        builds.append(build_of(code_of([step])))
    assert answers[0] != answers[1] and builds[0] != builds[1]
