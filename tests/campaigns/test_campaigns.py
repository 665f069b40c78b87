"""The campaigns in short, and the proof that they can fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(sys.platform == "win32", reason="they fork, and send POSIX signals"),
]


def campaign(script, *options):
    command = [sys.executable, Path(__file__).with_name(script), *map(str, options)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["violations"])
    return report


def test_a_fault_at_each_commit_of_the_checkout():
    report = campaign("commits.py", "checkout")
    assert report["violations"] == [] and min(report["faults"].values()) >= 20


def test_kills_a_freeze_and_a_full_disk():
    report = campaign("kills.py", "--kills", 8, "--freezes", 1, "--full-disks", 1)
    assert report["violations"] == []
    assert report["completed"] and report["full_disk_warnings"]


@pytest.mark.parametrize(
    ("safeguard", "kills", "freezes"), [("fence", 0, 3), ("intent", 8, 0), ("settle", 16, 0)]
)
def test_a_missing_safeguard_is_caught(safeguard, kills, freezes):
    """A fault can strike at a harmless moment, so a miss is given further rounds."""
    options = "--kills", kills, "--freezes", freezes, "--full-disks", 0, "--patience", 10
    rounds = (campaign("kills.py", "--without", safeguard, *options, "--seed", n) for n in range(6))
    assert any("doubled" in found for report in rounds for found in report["violations"])
