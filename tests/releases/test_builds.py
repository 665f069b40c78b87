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
