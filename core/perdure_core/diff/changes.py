"""What a diff reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from perdure_core.diff.lines import Line

Verdict = Literal["identical", "compatible", "review", "breaking"]
#: From the mildest.
VERDICTS: tuple[Verdict, ...] = ("identical", "compatible", "review", "breaking")


@dataclass(frozen=True, eq=False)
class Change:
    #: `compatible` for an edit that matters only if another change says that it reaches something.
    verdict: Verdict
    #: `added`, `removed`, `moved`, `changed`, `guard`, `arguments`, `contract` or `safety`.
    kind: str
    #: The definition or step that it is in.
    name: str
    message: str
    old: Line | None = field(default=None, repr=False)
    new: Line | None = field(default=None, repr=False)
    #: For a change that is felt from afar, the edited line that it comes from.
    cause: Line | None = field(default=None, repr=False)
    #: For a contract, the field.
    pointer: str | None = None
