import json
import shutil
import signal
import subprocess
import sys

import pytest
from support.cli import ROOT, perdure, perdure_json

EXAMPLE = ROOT / "examples" / "checkout"


@pytest.fixture
def shop(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    return tmp_path


def order(item):
    return (
        "run",
        "shop.py:checkout",
        "--id",
        "o",
        "--input",
        json.dumps({"order": {"id": "1", "item": item}}),
    )


def ledger(folder):
    lines = (folder / "ledger.jsonl").read_text().splitlines()
    return [(entry["kind"], entry["amount"]) for entry in map(json.loads, lines)]


def test_a_kill_between_the_charge_and_its_reply_charges_once(shop):
    perdure(*order("kettle"), cwd=shop, env={"BANK_KILLS_CALLER": "1"}, expect=-signal.SIGKILL)
    assert ledger(shop) == [("charge", "39.90")]

    assert perdure_json(*order("kettle"), cwd=shop)["result"] == "parcel-1, paid 39.90 in tx-1"
    assert ledger(shop) == [("charge", "39.90")]
    history = perdure_json("runs", "history", "o", cwd=shop)
    charge = [
        (entry["kind"], entry.get("outcome")) for entry in history if entry["step"] == "charge"
    ]
    assert charge == [("intent", None), ("failed", "unknown"), ("result", None)]


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_parked_run_finishes_on_its_own_plan(shop, change):
    parked = perdure_json(*order("espresso-machine"), cwd=shop)
    assert parked["state"] == "waiting"

    source = (shop / "shop.py").read_text()
    if change == "edited":
        (shop / "shop.py").write_text(source.replace("if not approved:", "if approved:"))
        assert perdure_json("compile", "shop.py", cwd=shop)["plan_id"] != parked["plan_id"]
    else:
        (shop / "shop.py").write_text(source.partition("@flow")[0])
    perdure("runs", "signal", "o", "approved", "true", cwd=shop)
    perdure("worker", "shop.py", "--until-idle", cwd=shop)

    ended = perdure_json("runs", "show", "o", cwd=shop)
    assert (ended["plan_id"], ended["result"]) == (
        parked["plan_id"],
        "parcel-1, paid 649.00 in tx-1",
    )
    assert ledger(shop) == [("charge", "649.00")]


def test_a_refusal_refunds_and_names_its_line(shop):
    perdure(*order("espresso-machine"), cwd=shop)
    perdure("runs", "signal", "o", "approved", "false", cwd=shop)
    ended = perdure_json(*order("espresso-machine"), cwd=shop, expect=1)
    assert (ended["state"], ended["reason"]) == ("failed", "Rejected: not approved")
    assert (
        'raise Rejected("not approved")'
        in (shop / "shop.py").read_text().split("\n")[ended["line"] - 1]
    )
    assert ledger(shop) == [("charge", "649.00"), ("refund", "649.00")]


def test_the_demo():
    shown = subprocess.run(
        [sys.executable, EXAMPLE / "demo.py"], capture_output=True, text=True, check=True
    ).stdout
    assert "killed by signal 9" in shown
    assert "parcel-order-3, paid 649.00 in tx-3" in shown
    assert shown.count('"kind": "charge"') == 3 and "refund" not in shown
