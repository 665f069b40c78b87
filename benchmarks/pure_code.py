"""Times pure code inside a flow against the same text under CPython.

    python benchmarks/pure_code.py [--rounds 7]

Each figure is the least CPU time of the rounds. The flow runs on the machine alone, with no store.
"""

import argparse
import asyncio
import hashlib
import heapq
import json
import platform
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from perdure import flow
from perdure.compiling import compiled
from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.program import load_program


@dataclass
class Line:
    price: int
    count: int

    def total(self):
        return self.price * self.count


@dataclass
class Order:
    items: list[Line]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def total_of(amounts):
    return sum(amounts)


async def clamp(number):
    return min(number, 100)


@flow
async def arithmetic():
    total = 0
    for n in range(300_000):
        total = (total + n * n) % 1_000_003
    return total


@flow
async def dicts():
    groups = defaultdict(list)
    for n in range(100_000):
        groups[n % 1000].append(n)
    sizes = {key: len(group) for key, group in groups.items()}
    return sum(size for key, size in sizes.items() if key in groups.keys())


@flow
async def set_membership():
    seen = set()
    for n in range(200_000):
        if n * 7 % 5003 not in seen:
            seen.add(n * 7 % 5003)
    return len(seen)


@flow
async def set_algebra():
    evens, thirds, total = set(range(0, 600, 2)), set(range(0, 600, 3)), 0
    for _ in range(1500):
        total += len(evens & thirds) + len(evens - thirds)
    return total


@flow
async def small_sets():
    return sum(len({n, n % 7, 3} | {n % 5}) for n in range(50_000))


@flow
async def set_iteration():
    names, total = {f"name {n}" for n in range(1000)}, 0
    for _ in range(200):
        for name in names:
            total += len(name)
    return total


@flow
async def strings():
    text = " ".join(f"word{n % 97}".title() for n in range(50_000))
    return Counter(re.findall(r"\d+", text)).most_common(1)[0][1] + len(text.lower().split())


@flow
async def classes():
    total = 0
    for n in range(20_000):
        order = Order([Line(n, 2), Line(3, n)])
        for line in order.items:
            total += line.total()
    return total


@flow
async def comprehensions():
    rows = [[x * y for x in range(400)] for y in range(400)]
    return len([cell for row in rows for cell in row if cell % 3])


@flow
async def sum_of_integers():
    return sum(sum(n * k for k in range(50)) for n in range(5000))


@flow
async def sum_of_floats():
    return round(sum(n * 0.37 for n in range(300_000)))


@flow
async def lazy_generators():
    return total_of(n * 2 for n in range(300_000) if n % 3)


@flow
async def helpers():
    return fibonacci(26)


@flow
async def async_helpers():
    total = 0
    for n in range(50_000):
        total += await clamp(n)
    return total


@flow
async def json_and_hashes():
    texts = [json.dumps({"id": n, "tags": ["a", "b"]}) for n in range(8000)]
    return max(hashlib.sha256(text.encode()).hexdigest() for text in texts)


@flow
async def heaps():
    heap = []
    for n in range(30_000):
        heapq.heappush(heap, (n * 7919 % 10_007, n))
    return [heapq.heappop(heap) for _ in range(30_000)][-1]


WORKLOADS = [
    *(arithmetic, dicts, strings, classes, comprehensions, helpers, json_and_hashes),
    *(lazy_generators, sum_of_integers, sum_of_floats, set_membership, set_algebra),
    *(heaps, small_sets, set_iteration, async_helpers),
]


def under_cpython(workload):
    return asyncio.run(workload.function())


def under_perdure(workload):
    program = load_program(compiled(workload).plan)
    machine = Machine(program)
    machine.apply(events.Started(0, "run", workload.name, program.codec.encode({}), b"seed", ""))
    machine.apply(events.Claimed(0, "build", False))
    return program.codec.decode(machine.ending().value)


def cpu_time(run, workload):
    start = time.process_time()
    run(workload)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description="Time pure code in a flow against CPython.")
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print(f"| Workload | CPython {platform.python_version()} | In a flow | Ratio |")
    print("|---|---|---|---|")
    for workload in WORKLOADS:
        assert under_perdure(workload) == under_cpython(workload), workload.name
        pairs = [
            (cpu_time(under_cpython, workload), cpu_time(under_perdure, workload))
            for _ in range(rounds)
        ]
        plain, durable = (min(times) * 1000 for times in zip(*pairs))
        print(f"| {workload.name} | {plain:.1f} ms | {durable:.1f} ms | {durable / plain:.2f} |")


if __name__ == "__main__":
    main()
