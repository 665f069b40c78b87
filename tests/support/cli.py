"""The command line, as a real process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PERDURE = [sys.executable, "-m", "perdure"]


def _environment(env):
    return {name: value for name, value in os.environ.items() if name != "PERDURE_DB"} | (env or {})


def perdure(*args, cwd, env=None, stdin=None, expect=0):
    done = subprocess.run(
        [*PERDURE, *map(str, args)],
        cwd=cwd,
        env=_environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def perdure_json(*args, **options):
    return json.loads(perdure(*args, "--json", **options).stdout)


def spawn(*args, cwd, env=None):
    return subprocess.Popen([*PERDURE, *map(str, args)], cwd=cwd, env=_environment(env))


def eventually(condition, within=60):
    """For what another process does, which no virtual clock can hurry."""
    deadline = time.monotonic() + within
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found
