"""An error that the flow neither meant nor catches suspends the Run before any cleanup."""

import pytest
from support.differential import under_perdure

ABOVE = """
    import contextlib

    class Swallowing:
        def __enter__(self): pass
        def __exit__(self, *details): return True

    LIMITS = [1]

    def halt():
        [alias] = [LIMITS]
        alias.append(2)
"""


def test_cleanup_that_waits_does_not_start(flow_of):
    body = "try:\n    {}[await echo('key')]\nfinally:\n    await echo('cleanup')"
    seen = under_perdure(flow_of(body))
    assert (seen.outcome, len(seen.calls)) == ("suspended", 1)
    assert "KeyError" in seen.value


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    halt()\nfinally:\n    return 1",
        "try:\n    halt()\nfinally:\n    raise ValueError",
        "try:\n    halt()\nexcept:\n    pass",
        "try:\n    halt()\nexcept* BaseException:\n    pass",
        "try:\n    halt()\nexcept* BaseException:\n    await echo(1)",
        "with Swallowing():\n    halt()",
        "with contextlib.suppress(BaseException):\n    halt()",
    ],
)
def test_no_flow_can_catch_a_halt(flow_of, body):
    seen = under_perdure(flow_of(body, ABOVE))
    assert (seen.outcome, "all Runs share" in seen.value, seen.calls) == ("suspended", True, [])


def test_what_is_left_of_a_raised_group_fails_the_run(flow_of):
    body = """
        try:
            raise ExceptionGroup("both", [KeyError(), ValueError()])
        except* ValueError:
            pass
    """
    assert under_perdure(flow_of(body)).outcome == "raised"


def test_tasks_that_wait_for_each_other_are_a_deadlock(flow_of):
    assert under_perdure(flow_of("await asyncio.Event().wait()"))[:2] == ("suspended", "deadlock")
