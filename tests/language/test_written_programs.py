"""Each written program must do exactly what CPython does with it."""

import pytest
from support.differential import assert_same, under_perdure

from language.written import FLOWS


@pytest.mark.parametrize("flow", FLOWS.values(), ids=FLOWS)
def test_same_as_cpython(flow):
    seen = assert_same(flow)
    assert seen.calls, "a program without a step is never restored"
    assert seen.outcome == "returned" or flow.name.startswith("raises_")
    assert under_perdure(flow, restoring=False) == seen
