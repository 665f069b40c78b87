import shutil
import subprocess
import sys

import pytest
from support.cli import ROOT, perdure, perdure_json

from perdure.testing import Fault


@pytest.fixture
def shop(tmp_path):
    for name in ("shop.py", "bank.py"):
        shutil.copy(ROOT / "examples" / "checkout" / name, tmp_path)
    return tmp_path


def run_case(folder, source):
    (folder / "test_case.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "test_case.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_checkout_holds_and_its_bank_is_never_called(shop):
    report = perdure_json("simulate", "shop.py:checkout", "--runs", 100, cwd=shop)
    assert (report["ok"], report["runs"], report["failure"]) == (True, 100, None)
    assert report["states"]["completed"] and report["faults"]["crash"]
    assert {path.name for path in shop.iterdir()} <= {"shop.py", "bank.py", "__pycache__"}


def test_a_missing_undo_is_found_and_shrunk_and_its_printed_case_fails_until_it_is_mended(shop):
    sound = (shop / "shop.py").read_text()
    (shop / "shop.py").write_text(sound.replace("@charge.undo\n", ""))
    small = '{"order": {"id": "17", "item": "kettle"}}'
    command = "simulate", "shop.py:checkout", "--input", small
    failure = perdure_json(*command, cwd=shop, expect=1)["failure"]
    assert failure["invariant"] == "not_undone" and "@charge.undo" in failure["message"]
    faults = [Fault(**fault) for fault in failure["faults"]]
    assert 0 < len(faults) <= 2 and len(faults) < failure["faults_before_shrinking"]
    for needed in faults:  # whichever failure is met first, it has no fault to spare
        spare = f"faults = {[each for each in faults if each != needed]!r}\n    simulation.replay("
        assert "1 passed" in run_case(shop, failure["test"].replace("simulation.replay(", spare))

    text = perdure(*command, "--seed", failure["seed"], "--runs", 1, cwd=shop, expect=1).stdout
    assert f"Seed {failure['seed']}" in text and failure["test"].strip() in text

    failed = run_case(shop, failure["test"])
    assert "1 failed" in failed and "charge stays applied" in failed
    (shop / "shop.py").write_text(sound)
    assert "1 passed" in run_case(shop, failure["test"])


def test_a_simulation_of_the_users_is_a_target(shop):
    (shop / "checks.py").write_text(
        "from perdure.testing import Simulation\n"
        "from shop import checkout\n"
        "def never_fails(outcome):\n"
        "    return outcome.state != 'failed'\n"
        "strict = Simulation(checkout, invariants=[never_fails])\n"
    )
    failure = perdure_json("simulate", "checks.py:strict", cwd=shop, expect=1)["failure"]
    assert failure["invariant"] == "never_fails"
    assert "FAILED (never_fails)" in run_case(shop, failure["test"])


def test_a_plan_needs_its_steps_declared(shop):
    perdure("compile", "shop.py:checkout", "-o", "plan.json", cwd=shop)
    assert "--app" in perdure("simulate", "plan.json", cwd=shop, expect=2).stderr
    assert perdure_json("simulate", "plan.json", "--app", "shop.py", "--runs", 20, cwd=shop)["ok"]


@pytest.mark.parametrize("bad", [("--input", '{"order": 5}'), ("--may-stay", "chrage")])
def test_bad_input_exits_2(shop, bad):
    assert "error" in perdure_json("simulate", "shop.py:checkout", *bad, cwd=shop, expect=2)
