"""What the campaigns share: forked processes, ledgers on disk, and safeguards to take away."""

import json
import os
import sys
import traceback
from pathlib import Path

from perdure.compiling import compiled
from perdure_runtime.machine.code import resumable
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.program import load_program
from perdure_runtime.store import work
from perdure_runtime.worker import policy
from perdure_runtime.worker.lease import Lease
from perdure_runtime.worker.worker import Worker

_programs = []


def warm(flow):
    """Compile and load it once, before any fork. The parent itself never opens a store."""
    _programs.append(load_program(compiled(flow).plan))
    for lower in resumable._lowered.values():
        lower()


def forked(function, *args):
    """The child's id. It exits with 0 if `function` returns."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    try:
        function(*args)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Ledger:
    """The outside world's own record. Perdure knows nothing of it, and it never deduplicates."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, **entry):
        with self.path.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def entries(self):
        text = self.path.read_text() if self.path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]


def _without_fence():
    """A worker that has lost its lease goes on committing and dispatching."""
    work._fenced = lambda commits, epochs: set()
    Lease.is_valid = True
    Worker._lease_lost = lambda worker, lease: None


def _without_intent():
    Operation.needs_intent = False


def _without_settle():
    policy.left_to_settle = lambda rules, quiet: 0.0


SAFEGUARDS = {"fence": _without_fence, "intent": _without_intent, "settle": _without_settle}


def finish(report):
    print(json.dumps(report, indent=1))
    sys.exit(1 if report["violations"] else 0)
