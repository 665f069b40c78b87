"""Neither the hash seed nor the version of Python changes a Plan, a result or a checkpoint.

Other interpreters come from `PERDURE_TEST_PYTHONS` (paths, joined like PATH) and from PATH.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from language import portable

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def here():
    return portable.report()


def assert_interchangeable(here, python, hash_seed):
    done = subprocess.run(
        [python, "-m", "language.portable"],
        input=json.dumps(here),
        env=os.environ | {"PYTHONHASHSEED": hash_seed, "TZ": "Pacific/Chatham"},
        cwd=TESTS,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    there = json.loads(done.stdout)
    assert there["ids"] == here["ids"]
    assert there["seen"] == here["seen"]
    assert portable.report(there)["seen"] == here["seen"]


def test_plan_ids_are_those_on_record():
    recorded = json.loads(portable.PLAN_IDS.read_text())
    assert portable.plan_ids() == recorded, "in tests/, run: python -m language.portable --update"


@pytest.mark.parametrize("hash_seed", ["0", "4242"])
def test_another_hash_seed(here, hash_seed):
    assert_interchangeable(here, sys.executable, hash_seed)


def other_pythons():
    named = filter(None, os.environ.get("PERDURE_TEST_PYTHONS", "").split(os.pathsep))
    minors = {11, 12, 13} - {sys.version_info.minor}
    on_path = filter(None, (shutil.which(f"python3.{minor}") for minor in sorted(minors)))
    return [*named, *filter(has_perdure, on_path)]


def has_perdure(python):
    probe = [python, "-c", "import perdure.compiling"]
    return subprocess.run(probe, cwd=TESTS, capture_output=True).returncode == 0


@pytest.mark.parametrize("python", other_pythons())
def test_another_python(here, python):
    assert_interchangeable(here, python, "7")
