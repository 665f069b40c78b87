"""`check`: every problem in some files' flows."""

from __future__ import annotations

from typing import Annotated

import typer

from perdure.cli import options
from perdure.cli.console import NO, verb

verbs = typer.Typer()


@verbs.command()
def check(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Python or .flow files, or folders of them."),
    ],
    types: Annotated[bool, typer.Option("--types", help="Run mypy on them too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Report every problem in the flows of these files. Exits 1 if any is an error."""
    with verb(as_json) as console:
        from perdure.cli.problems import files_under, problems_in
        from perdure.cli.type_errors import type_errors

        files = list(dict.fromkeys(file for path in paths for file in files_under(path)))
        python = [file for file in files if file.endswith(".py")]
        diagnostics = problems_in(files) + (type_errors(python) if types else [])
        errors = sum(each.severity == "error" for each in diagnostics)
        counts = {"file": len(files), "error": errors, "warning": len(diagnostics) - errors}
        summary = ", ".join(f"{count} {word}{'s' * (count != 1)}" for word, count in counts.items())
        console.answer(
            {"diagnostics": [d.to_json() for d in diagnostics]},
            "\n\n".join([*map(str, diagnostics), summary]),
        )
    raise typer.Exit(NO if errors else 0)
