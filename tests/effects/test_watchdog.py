import subprocess
import sys

PROGRAM = """
import sys
from perdure_runtime.worker.watchdog import Overdue, Watchdog

def spin():
    while True:
        pass

try:
    Watchdog(0.1).call(spin)
except Overdue:
    sys.settrace(lambda *event: None)
    (lambda: print("traced"))()
"""


def test_a_process_can_be_traced_after_a_flow_was_stopped():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "traced\n", done.stderr
