"""Projects as people lay them out. A real Run must give what CPython gives."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from support.cases import each_case, project
from support.differential import under_cpython

from perdure import Engine
from perdure.compiling import compiled
from perdure_core.ir.plan import Plan

CASES = Path(__file__).parent / "cases"


async def run(flow):
    async with Engine(":memory:", flows=[flow]) as engine:
        return await engine.run(flow())


def agrees_with_cpython(folder, case, header):
    with project(folder, case.files, header) as app:
        plan = compiled(app.main).plan
        result = asyncio.run(run(app.main))
        assert ("returned", repr(result)) == under_cpython(app.main)[:2]
    assert Plan.from_json(json.loads(json.dumps(plan.to_json()))).id == plan.id
    return plan.id


@each_case(CASES / "modules.txt", CASES / "types.txt")
def test_project(tmp_path, case):
    eager = agrees_with_cpython(tmp_path / "eager", case, "")
    lazy = agrees_with_cpython(tmp_path / "lazy", case, "from __future__ import annotations; ")
    assert eager == lazy


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in 3.12")
@each_case(CASES / "python312.txt")
def test_newer_syntax(tmp_path, case):
    test_project(tmp_path, case)
