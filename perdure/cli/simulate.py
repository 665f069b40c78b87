"""`simulate`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from perdure.cli import options
from perdure.cli.console import NO, verb
from perdure_core.errors import UsageError

verbs = typer.Typer()


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@verbs.command()
def simulate(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="A flow, a Plan, or file.py:name for a Simulation of your own."
        ),
    ],
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="How many Runs to try.")] = 1000,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The first seed.")] = 0,
    input: options.Input = None,
    app: Annotated[str | None, _option("FILE", "The file that declares a Plan's steps.")] = None,
    may_stay: Annotated[
        list[str] | None, _option("STEP", "An effect that need not be undone. Repeatable.")
    ] = None,
    without: Annotated[
        list[str] | None, _option("FAULT", "A kind of fault to leave out. Repeatable.")
    ] = None,
    workers: Annotated[int | None, _option("N", "Workers at a time.  [default: 2]")] = None,
    together: Annotated[int | None, _option("N", "Runs at a time.  [default: 1]")] = None,
    max_commits: Annotated[
        int | None, _option("N", "Cancel a Run after this many commits.  [default: 500]")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run a flow many times under crashes and lost replies. No real step is called.

    Example: perdure simulate shop.py:checkout
    """
    with verb(as_json) as console:
        from perdure.targets import read_json
        from perdure.testing.simulator.simulation import Simulation

        chosen = {
            "input": None if input is None else read_json(input, "--input"),
            "steps": app,
            "may_stay": may_stay or None,
            "without": without or None,
            "workers": workers,
            "together": together,
            "max_commits": max_commits,
        }
        given = {name: value for name, value in chosen.items() if value is not None}
        simulation = Simulation.load(target)
        if simulation is not None and given:
            raise UsageError(f"{target} has options of its own; set {min(given)}= there")
        report = (simulation or Simulation(target, **given)).run(runs, seed)
        console.answer(report.to_json(), str(report))
    raise typer.Exit(NO if report.failure else 0)
