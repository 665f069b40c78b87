"""Every allowed name exists on this Python, and a flow can hold it."""

import pytest

from perdure_core.ir.allowlist import ALLOWED, NEED_A_RUN, native
from perdure_runtime.machine.library import table


@pytest.mark.parametrize("name", sorted(NEED_A_RUN))
def test_what_needs_a_run_is_never_pythons_own(name):
    is_ours = name.startswith("perdure")
    assert is_ours or table.std(name) != native(name)


def test_every_name_resolves():
    assert not [name for name in sorted(ALLOWED) if table.std(name) is None]


def test_every_name_keeps_its_identity_across_a_step(result_of):
    left_out = {"builtins.hash", "builtins.super", "builtins.type", "math.nan"}
    names = sorted(name for name in ALLOWED - left_out if not name.startswith("perdure"))
    imports = "import " + ", ".join(sorted({name.rpartition(".")[0] for name in names}))
    listed = ", ".join(names)
    body = f"""
        held = [{listed}]
        await echo(0)
        return [n for n, (a, b) in enumerate(zip(held, [{listed}])) if a is not b and a != b]
    """
    assert [names[index] for index in result_of(body, imports)] == []
