"""An interpreter for a tree of jobs that run in sequence or in parallel. The tree is the input."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from perdure import Retry, component, flow


@dataclass
class Job:
    operation: str
    inputs: list[str]
    output: str


@dataclass
class Sequence:
    steps: list[Node]


@dataclass
class Parallel:
    branches: list[Node]


Node = Job | Sequence | Parallel


@component(retry=Retry(3))
def add(*numbers: int) -> int:
    return sum(numbers)


@component(retry=Retry(3))
def multiply(left: int, right: int) -> int:
    return left * right


OPERATIONS = {"add": add, "multiply": multiply}


async def execute(node: Node, values: dict[str, int]) -> None:
    match node:
        case Job(operation, inputs, output):
            values[output] = await OPERATIONS[operation](*(values[name] for name in inputs))
        case Sequence(steps):
            for step in steps:
                await execute(step, values)
        case Parallel(branches):
            await asyncio.gather(*(execute(branch, values) for branch in branches))


@flow
async def run_jobs(tree: Node, values: dict[str, int]) -> dict[str, int]:
    await execute(tree, values)
    return values
