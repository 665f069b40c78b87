"""Reports each written program's Plan id, behaviour and checkpoints on this interpreter.

From `tests/`, `python -m language.portable --update` rewrites `plan_ids.json`. With a report on
stdin, every Run is restored from that report's checkpoints in place of its own.
"""

import json
import sys
from pathlib import Path

from support.differential import under_perdure

from language.written import FLOWS
from perdure.compiling import compiled

PLAN_IDS = Path(__file__).with_name("plan_ids.json")


def plan_ids():
    return {name: compiled(flow).plan.id for name, flow in FLOWS.items()}


def _run(flow, theirs):
    own = []

    def exchange(checkpoint):
        own.append(checkpoint.hex())
        return bytes.fromhex(theirs[len(own) - 1]) if theirs else checkpoint

    return repr(under_perdure(flow, through=exchange)), own


def report(other=None):
    runs = {name: _run(flow, other and other["checkpoints"][name]) for name, flow in FLOWS.items()}
    return {
        "ids": plan_ids(),
        "seen": {name: seen for name, (seen, _) in runs.items()},
        "checkpoints": {name: checkpoints for name, (_, checkpoints) in runs.items()},
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["--update"]:
        PLAN_IDS.write_text(json.dumps(plan_ids(), indent=1) + "\n")
    else:
        json.dump(report(json.load(sys.stdin)), sys.stdout)
