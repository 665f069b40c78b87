"""LangGraph on SQLite with `durability="sync"`, through its sync API, in both of its forms."""

import itertools
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from workload import IN_FLIGHT, STEPS, arguments, payload, report

row, form, folder, runs = arguments()
saver = SqliteSaver(sqlite3.connect(f"{folder}/langgraph.db", check_same_thread=False))
threads = itertools.count()


class State(TypedDict):
    i: int
    total: int
    last: dict


def node(state):
    result = payload(state["i"])
    return {"i": state["i"] + 1, "total": state["total"] + result["n"], "last": result}


builder = StateGraph(State)
names = [f"step{i}" for i in range(STEPS)]
for name in names:
    builder.add_node(name, node)
for edge in itertools.pairwise([START, *names, END]):
    builder.add_edge(*edge)
graph = builder.compile(checkpointer=saver)


@task
def compute(i):
    return payload(i)


@entrypoint(checkpointer=saver)
def functional(steps):
    return sum(compute(i).result()["n"] for i in range(steps))


def one_run(_):
    config = {"configurable": {"thread_id": str(next(threads))}}
    if form == "graph":
        return graph.invoke({"i": 0, "total": 0}, config, durability="sync")["total"]
    return functional.invoke(STEPS, config, durability="sync")


list(map(one_run, range(5)))
began = time.perf_counter()
if row == "one":
    report(list(map(one_run, range(runs))), began)
else:
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        report(list(pool.map(one_run, range(runs))), began)
