"""Trying providers in turn."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from perdure import NotApplied, Rejected, flow, scope


class AllRefused(Rejected):
    """`errors` has each provider's answer, in order."""

    def __init__(self, errors: list[Exception]) -> None:
        super().__init__("no provider took it: " + "; ".join(map(repr, errors)))
        self.errors = errors


@flow(name="std.in_turn")
async def in_turn(
    providers: Sequence[Callable[..., Awaitable[Any]]],
    *args: Any,
    on: tuple[type[Exception], ...] = (Rejected, NotApplied),
) -> Any:
    """The result of the first provider that does not raise one of `on`.

    What a provider did before it failed is undone first. An effect whose outcome is unknown
    raises nothing, so the next provider is never tried on a guess.
    """
    errors: list[Exception] = []
    for provider in providers:
        try:
            async with scope():
                return await provider(*args)
        except on as error:
            errors.append(error)
    raise AllRefused(errors)
