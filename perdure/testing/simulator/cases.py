"""A failure as the source of a pytest module."""

from __future__ import annotations

import inspect
import os
import re
from typing import TYPE_CHECKING, Any

from perdure.testing.simulator.faults import Fault
from perdure_core.flows import Flow

if TYPE_CHECKING:
    from perdure.testing.simulator.simulation import Simulation


def pytest_case(simulation: Simulation, flow: str, seed: int, faults: list[Fault]) -> str:
    made = _expression_for(simulation)
    imported = ["Fault"] * bool(faults) + ["Simulation"] * bool(made)
    lines = [f"from perdure.testing import {', '.join(imported)}", "", ""] if imported else []
    name = re.sub(r"\W", "_", f"test_{flow}_seed_{seed}")
    if made:
        lines += [f"def {name}():", f"    simulation = {made}"]
    else:
        lines += [f"def {name}(simulation):  # a fixture that returns your Simulation"]
    listed = "".join(f"        {fault!r},\n" for fault in faults)
    lines += [f"    faults = [\n{listed}    ]" if faults else "    faults = []"]
    return "\n".join([*lines, f"    simulation.replay({seed}, faults)", ""])


def _expression_for(simulation: Simulation) -> str | None:
    """None if it has fakes or invariants, and is no module's global."""
    source = simulation.source
    if isinstance(source, Flow):
        source = _target_of(source, inspect.unwrap(source.function).__globals__) or source
    if isinstance(source, str) and _is_literal(simulation.options):
        keywords = "".join(f", {name}={value!r}" for name, value in simulation.options.items())
        return f"Simulation({source!r}{keywords})"
    target = _target_of(simulation, simulation.home)
    return target and f"Simulation.load({target!r})"


def _target_of(thing: object, home: dict[str, Any]) -> str | None:
    names = [name for name, value in home.items() if value is thing]
    if not names or not os.path.isfile(home.get("__file__") or ""):
        return None
    return f"{os.path.relpath(home['__file__'])}:{names[0]}"


def _is_literal(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_literal, value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    if isinstance(value, float):
        return abs(value) < float("inf")
    return value is None or type(value) in (str, int, bool)
