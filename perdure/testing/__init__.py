"""Tools for testing flows.

`engine` has `TestEngine`, whose clock skips ahead, and `script` is what a test does to its steps.
`simulator` runs a flow under faults. `direct` is for steps alone, and `plugin` for pytest.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perdure.testing.direct import step_context
    from perdure.testing.engine import RunStuck, TestEngine
    from perdure.testing.script import Call, Hold, ReplyLost
    from perdure.testing.simulator.faults import Fault
    from perdure.testing.simulator.records import Applied, Failure, Outcome, Report
    from perdure.testing.simulator.simulation import Simulation, SimulationFailed

__all__ = [
    "Applied", "Call", "Failure", "Fault", "Hold", "Outcome", "ReplyLost", "Report", "RunStuck",
    "Simulation", "SimulationFailed", "TestEngine", "step_context",
]  # fmt: skip

#: pytest imports this package whenever it starts, so nothing is loaded until it is asked for.
_HOMES = (
    "direct",
    "script",
    "engine",
    "simulator.faults",
    "simulator.records",
    "simulator.simulation",
)


def _find(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _find
