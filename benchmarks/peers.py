"""Perdure beside DBOS and LangGraph, each with every step on disk before the next starts.

    python benchmarks/peers.py [--repeats N] [--folder DIR]

The peers are installed in a virtual environment of their own. Contestants take turns, each in a
new process with a new store, and each checks its results.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import apsw

HERE = Path(__file__).parent
PEERS = ["dbos", "langgraph", "langgraph-checkpoint-sqlite"]
ROWS = {"one": "One 10-step Run at a time", "many": "10-step Runs, 100 in flight"}
#: The script, its form, and how many Runs keep it busy for a few seconds in each row.
CONTESTANTS = {
    "Perdure, components": ("with_perdure.py", "components", {"one": 1000, "many": 6000}),
    "Perdure, effects": ("with_perdure.py", "effects", {"one": 1000, "many": 6000}),
    "DBOS": ("with_dbos.py", "sync", {"one": 200, "many": 300}),
    "LangGraph, graph": ("with_langgraph.py", "graph", {"one": 200, "many": 300}),
    "LangGraph, functional": ("with_langgraph.py", "functional", {"one": 200, "many": 300}),
}


def peers_python():
    home = HERE / ".venv-peers"
    if not home.exists():
        venv.create(home, with_pip=True)
    python = home / "bin" / "python"
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", *PEERS], check=True)
    installed = subprocess.run([*pip, "freeze"], capture_output=True, text=True).stdout.split()
    return python, [line for line in installed if line.partition("==")[0] in PEERS]


def measure(python, name, row, folder):
    script, form, runs = CONTESTANTS[name]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [python, HERE / "contestants" / script, row, form, scratch, str(runs[row])]
        quiet = {"LANGSMITH_TRACING": "false"}
        output = subprocess.run(
            command, env=os.environ | quiet, stdout=subprocess.PIPE, check=True
        ).stdout
    return json.loads(output.splitlines()[-1])["steps_per_second"]


def disk_commits_per_second(folder, count=3000):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        db = apsw.Connection(f"{scratch}/limit.db")
        db.execute(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)"
        ).fetchall()
        began = time.perf_counter()
        for _ in range(count):
            db.execute("INSERT INTO t VALUES (zeroblob(80))")
        return count / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--folder", default=HERE, help="where the stores go; it must be a real disk"
    )
    options = parser.parse_args()
    peers, versions = peers_python()
    rates = {(row, name): [] for row in ROWS for name in CONTESTANTS}
    limits = []
    for _ in range(options.repeats):
        limits.append(disk_commits_per_second(options.folder))
        for (row, name), found in rates.items():
            python = sys.executable if name.startswith("Perdure") else peers
            found.append(measure(python, name, row, options.folder))

    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {', '.join(versions)}")
    print(f"The disk commits {statistics.median(limits):,.0f} one-row transactions a second.\n")
    print("| Steps a second: median (range) |", " | ".join(ROWS.values()), "|\n|---|---|---|")
    medians = {key: statistics.median(found) for key, found in rates.items()}
    for name in CONTESTANTS:
        cells = []
        for row in ROWS:
            best_peer = max(
                medians[row, each] for each in CONTESTANTS if not each.startswith("Perdure")
            )
            found, median = rates[row, name], medians[row, name]
            ratio = f", **{median / best_peer:.1f}x**" if name.startswith("Perdure") else ""
            cells.append(f"{median:,.0f} ({min(found):,.0f} to {max(found):,.0f}){ratio}")
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
