"""The command line. Each verb imports what it needs, so that `--help` stays quick."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import (
    check,
    migrating,
    modules,
    plans,
    releases,
    rollouts,
    runs,
    shadowing,
    simulate,
    working,
)

app = typer.Typer(
    help="Durable execution for Python.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (check, plans, working, simulate, releases, migrating):
    app.add_typer(_module.verbs)
runs.app.add_typer(migrating.run_verbs)
rollouts.app.add_typer(shadowing.verbs)
app.add_typer(runs.app, name="runs")
app.add_typer(releases.plans_app, name="plans")
app.add_typer(rollouts.app, name="rollout")
app.add_typer(modules.app, name="module")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"perdure {version('perdure')}")
        raise typer.Exit


@app.callback()
def _before_a_verb(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print Perdure's version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="perdure")
