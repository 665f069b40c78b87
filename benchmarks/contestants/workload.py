"""The work that every contestant does, and how each reports it."""

import json
import sys
import time

STEPS = 10
IN_FLIGHT = 100
NOTE = "x" * 40
EXPECTED = sum(range(STEPS))


def payload(i):
    return {"n": i, "note": NOTE}


def arguments():
    """The row (`one` or `many`), the form, a folder for the store, and how many Runs to time."""
    row, form, folder, runs = sys.argv[1:]
    return row, form, folder, int(runs)


def report(results, began, **more):
    elapsed = time.perf_counter() - began
    assert results and all(result == EXPECTED for result in results), results[:5]
    print(json.dumps({"steps_per_second": len(results) * STEPS / elapsed, **more}))
