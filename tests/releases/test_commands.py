"""`diff`, `deploy`, `plans` and `rollout`, as real processes."""

import functools
import subprocess

import pytest
from support import cli

SHOP = """
from limits import LIMIT
from perdure import Retry, component, effect, flow, wait

@effect(retry=Retry(3))
def charge(amount: int) -> str:
    return "paid"

@charge.undo
def refund(amount: int) -> None: ...

@flow
async def checkout(amount: int) -> str:
    receipt = await charge(amount)
    if amount > LIMIT:
        await wait.signal("approved", bool, within=None)
    return receipt + "<script>alert(1)</script>"
"""
TARGET = "shop.py:checkout"


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.text = functools.partial(cli.perdure, cwd=folder, env={"PYTHONDONTWRITEBYTECODE": "1"})
        self.json = functools.partial(cli.perdure_json, **self.text.keywords)
        (folder / "shop.py").write_text(SHOP)
        (folder / "limits.py").write_text("LIMIT = 500\n")

    def edit(self, before, after, file="shop.py"):
        path = self.folder / file
        assert before in path.read_text()
        path.write_text(path.read_text().replace(before, after))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_diff_against_a_git_revision_uses_its_imports_too(project):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "First"]):
        subprocess.run(["git", *command], cwd=project.folder, check=True, capture_output=True)
    project.edit("500", "900", "limits.py")
    project.edit("Retry(3)", "Retry(5)")
    shown = project.text("diff", f"{TARGET}@HEAD", TARGET, "--html", "d.html", expect=1).stdout
    for part in ("LIMIT = 500", "LIMIT = 900", "through constant LIMIT", "is now Retry(5)"):
        assert part in shown and part in (project.folder / "d.html").read_text()
    assert "<script" not in (project.folder / "d.html").read_text()
    assert not (project.folder / "perdure.db").exists()
    assert project.json("diff", "shop.py@HEAD", "shop.py", expect=1)["verdict"] == "review"
    assert "LIMIT = 500" in project.text("show", "shop:checkout@HEAD").stdout
    assert "shop.py:checkout@main" in project.text("diff", TARGET, expect=2).stderr
    assert "no such revision" in project.text("diff", f"{TARGET}@nope", TARGET, expect=2).stderr


def test_deploy_needs_approval_and_warns_of_what_live_runs_need(project):
    first = project.json("deploy", TARGET)["plan_id"]
    assert project.json("run", TARGET, "--input", '{"amount": 600}')["state"] == "waiting"
    project.edit("@charge.undo\n", "")
    project.edit("within=None", "within=60")

    refused = project.json("deploy", TARGET, expect=1)
    assert refused["verdict"] == "review" and refused["needs_approval"]
    assert refused["impact"].items() >= {"live_runs": 1, "at_affected_sites": 1}.items()
    assert [each["line"] for each in refused["changes"] if each["live_runs"]] == [15]
    assert "may still need the undo of charge" in refused["warnings"][0]

    second = project.json("deploy", TARGET, "--approve")["plan_id"]
    log = project.json("plans", "log", "checkout")
    assert [(each["plan_id"], each["previous"]) for each in log] == [(second, first), (first, None)]
    listed = [(p["plan_id"], p["role"], p["live_runs"]) for p in project.json("plans", "list")]
    assert listed == [(second, "head", 0), (first, None, 1)]
    assert project.json("diff", first[:19], "checkout", expect=1)["new"] == second


def test_a_rollout_by_hand(project):
    project.json("deploy", TARGET)
    assert "nothing to compare" in project.text("rollout", "start", TARGET, expect=2).stderr
    project.edit('"paid"', '"settled"')
    started = project.json("rollout", "start", TARGET, "--stages", "10,50")
    assert (started["state"], started["percent"], started["verdict"]) == ("canary", 10, "identical")
    build = project.json("worker", "shop.py", "--until-idle")["build"]
    assert started["arms"]["candidate"]["build"] == build != started["arms"]["baseline"]["build"]

    assert project.json("rollout", "pause", "checkout")["paused"]
    assert project.json("rollout", "promote", "checkout", "--one-stage")["percent"] == 50
    assert project.json("rollout", "promote", "checkout")["state"] == "promoted"
    assert project.json("rollout", "rollback", "checkout", "--reason", "complaints")["percent"] == 0
    assert "complaints" in project.text("rollout", "watch", "checkout", expect=1).stdout
    assert "rolled back before" in project.text("deploy", TARGET, expect=1).stdout
    stranded = project.json("run", TARGET, "--input", '{"amount": 1}', expect=1)
    assert started["arms"]["baseline"]["build"] in stranded["reason"]


@pytest.mark.parametrize(
    "arguments, problem",
    [
        (["rollout", "start", TARGET, "--stages", "50,5"], "rising percentages"),
        (["rollout", "start", TARGET, "--metric", "score"], "'score>=0.8'"),
        (["rollout", "start", TARGET], "deploy` one first"),
        (["rollout", "status", "checkout"], "no such store"),
        (["diff", TARGET, TARGET, "--html", "shop.py"], "name a .html file"),
    ],
)
def test_bad_input_changes_nothing(project, arguments, problem):
    assert problem in project.text(*arguments, expect=2).stderr
    assert not list(project.folder.glob("*.db*"))
    assert (project.folder / "shop.py").read_text() == SHOP


def test_a_stored_plan_is_shown_and_a_run_without_its_build_is_listed_as_waiting(project):
    deployed = project.json("deploy", TARGET, "--build", "blue")["plan_id"]
    project.edit("500", "900", "limits.py")
    for name in ("checkout", deployed[:15]):
        assert project.json("show", name)["plan_id"] == deployed
    project.json("start", "checkout", "--input", '{"amount": 1}')
    assert [run["state"] for run in project.json("runs", "list", "--state", "waiting")] == [
        "waiting"
    ]
    assert project.json("runs", "list", "--state", "running") == []


def test_a_rollout_that_has_ended_says_why_it_is_not_promoted(project):
    project.json("deploy", TARGET)
    project.edit("alert(1)", "alert(2)")
    project.json("rollout", "start", TARGET)
    project.json("start", "checkout", "--input", '{"amount": 1}')
    assert "counts when it ended" in project.text("rollout", "rollback", "checkout").stdout
    assert "Not done" in project.text("rollout", "promote", "checkout", expect=1).stderr
