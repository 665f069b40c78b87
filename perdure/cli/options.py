"""The arguments that several verbs share."""

from __future__ import annotations

from typing import Annotated

import typer

Target = Annotated[
    str,
    typer.Argument(metavar="TARGET", help="file.py:flow, package.module:flow or a Plan's .json."),
]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The Run's id.")]
Db = Annotated[str, typer.Option("--db", envvar="PERDURE_DB", metavar="PATH", help="The store.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON value on stdout, and nothing else.")
]
Input = Annotated[
    str | None,
    typer.Option(
        "--input",
        metavar="JSON",
        help="An object keyed by the flow's parameters; @file or - for stdin.",
    ),
]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="The same id and input give the same Run.")
]
Key = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="With the same key, a repeat changes nothing."),
]
State = Annotated[
    str | None, typer.Option("--state", metavar="STATE", help="Only Runs in this state.")
]
FlowName = Annotated[
    str | None, typer.Option("--flow", metavar="NAME", help="Only Runs of this flow.")
]

DEFAULT_DB = "perdure.db"
