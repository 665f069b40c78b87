import re
import shutil
import subprocess
import sys

import pytest
from support.cli import ROOT, perdure, perdure_json

EXAMPLE = ROOT / "examples" / "tax_module"
PUBLISH = "module", "publish", "--name", "pricing.tax"


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)


def test_the_tax_example():
    shown = subprocess.run(
        [sys.executable, EXAMPLE / "demo.py"], capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r"charged ([\d.]+)", shown) == ["121.00", "119.00", "121.00"]
    assert re.findall(r"^(relinked|blocked) checkout", shown, re.M) == ["relinked", "blocked"]
    assert "new effect file_return is reachable" in shown and "filed" not in shown


def test_a_blocked_revision_is_released_by_an_approved_deploy(shop):
    first = perdure_json(*PUBLISH, "tax.py", cwd=shop)
    deployed = perdure_json("deploy", "shop.py:checkout", cwd=shop)["plan_id"]
    assert perdure_json("compile", "shop.py:checkout", cwd=shop)["plan_id"] == deployed
    second = perdure_json(*PUBLISH, "tax_with_filing.py", cwd=shop)
    assert (second["relinked"], second["blocked"][0]["flow"]) == ([], "checkout")
    (listed,) = perdure_json("module", "list", cwd=shop)
    assert (listed["revision"], listed["revisions"]) == (second["revision"], 2)
    revisions = perdure_json("module", "show", "pricing.tax", cwd=shop)["revisions"]
    assert [(each["revision"], each["used_by"]) for each in revisions] == [
        (second["revision"], []),
        (first["revision"], ["checkout"]),
    ]
    compared = perdure_json("diff", "checkout", "shop.py:checkout", cwd=shop, expect=1)
    assert compared["verdict"] == "review"
    approved = perdure_json("deploy", "shop.py:checkout", "--approve", cwd=shop)
    assert approved["plan_id"] != deployed and "file_return" in approved["warnings"][0]
    given = "--input", '{"sale": {"net": "10", "country": "FR"}}', "--app", "tax_with_filing.py"
    ran = perdure("run", "shop.py:checkout", *given, cwd=shop).stdout
    assert "filed 2.00 in FR" in ran and "charged 12.00" in ran


def test_without_a_store_the_message_says_what_to_do_and_nothing_is_made(shop):
    for verb in ("compile", "run", "deploy"):
        said = perdure(verb, "shop.py:checkout", cwd=shop, expect=2).stderr
        assert "checkout uses modules (pricing.tax), and there is no store at perdure.db" in said
    assert (
        "cannot name a module" in perdure(*PUBLISH[:3], "a b", "tax.py", cwd=shop, expect=2).stderr
    )
    printed = perdure("show", "shop.py:checkout", "--unlinked", cwd=shop).stdout
    assert 'use sales_tax(sale: Sale) -> Decimal from "pricing.tax"' in printed
    assert not list(shop.glob("*.db"))


def test_a_generated_stub_passes_mypy_and_types_its_calls(shop):
    perdure(*PUBLISH, "tax.py", cwd=shop)
    assert "did you mean" in perdure("module", "stub", "pricing.tx", cwd=shop, expect=2).stderr
    stub = perdure("module", "stub", "pricing.tax", cwd=shop).stdout
    wrong = "\n\nasync def caller() -> str:\n    return await sales_tax(1)\n"
    (shop / "stub.py").write_text(stub + wrong)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache"]
    found = subprocess.run([*command, shop / "stub.py"], cwd=ROOT, capture_output=True, text=True)
    assert sorted(re.findall(r"\[([a-z-]+)\]$", found.stdout, re.M)) == ["arg-type", "return-value"]
