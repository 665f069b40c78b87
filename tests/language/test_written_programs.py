"""Each flow in `programs/` that takes no argument must do exactly what CPython does with it."""

from pathlib import Path

import pytest
from support.differential import assert_same
from support.modules import import_file

from perdure import Flow

FLOWS = [
    pytest.param(flow, id=f"{path.stem}.{flow.name}")
    for path in sorted((Path(__file__).parent / "programs").glob("*.py"))
    for flow in vars(import_file(path)).values()
    if isinstance(flow, Flow) and not flow.signature.parameters
]


@pytest.mark.parametrize("flow", FLOWS)
def test_same_as_cpython(flow):
    seen = assert_same(flow)
    assert seen.calls, "a program without a step is never restored"
    assert seen.outcome == "returned" or flow.name.startswith("raises_")
