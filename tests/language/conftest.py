import ast
import textwrap

import pytest
from support.differential import under_perdure
from support.modules import import_source

HEAD = """\
import asyncio
from perdure import component, flow

@component
async def echo(value):
    return value
"""


@pytest.fixture
def flow_of(tmp_path):
    """Makes a flow from its body, and from what must stand above it."""

    def make(body, above=""):
        inside = textwrap.indent(textwrap.dedent(body), "    ")
        source = f"{HEAD}\n{textwrap.dedent(above)}\n@flow\nasync def main():\n{inside}\n"
        return import_source(tmp_path, source).main

    return make


@pytest.fixture
def result_of(flow_of):
    """What a flow returns, which must be the same whether or not it is ever restored."""

    def run(body, above="", **options):
        flow = flow_of(body, above)
        seen = under_perdure(flow, **options)
        assert seen.outcome == "returned", seen
        assert under_perdure(flow, restoring=False, **options) == seen
        return ast.literal_eval(seen.value)

    return run
