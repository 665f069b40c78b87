"""DBOS on SQLite in WAL mode, through its sync API."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS
from workload import IN_FLIGHT, STEPS, arguments, payload, report

row, _, folder, runs = arguments()
with sqlite3.connect(f"{folder}/dbos.db") as connection:
    connection.execute("PRAGMA journal_mode = WAL")
DBOS(
    config={
        "name": "benchmark",
        "system_database_url": f"sqlite:///{folder}/dbos.db",
        "run_admin_server": False,
        "enable_otlp": False,
        "log_level": "ERROR",
    }
)


@DBOS.step()
def compute(i):
    return payload(i)


@DBOS.workflow()
def workflow(steps):
    return sum(compute(i)["n"] for i in range(steps))


DBOS.launch()
for _ in range(5):
    workflow(STEPS)
began = time.perf_counter()
if row == "one":
    report([workflow(STEPS) for _ in range(runs)], began)
else:
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        report(list(pool.map(workflow, [STEPS] * runs)), began)
DBOS.destroy()
