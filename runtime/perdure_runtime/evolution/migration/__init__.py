"""Moves a Run in flight to another Plan, if that can be shown to be safe.

`outline` reads where a site stands in its function. `positions` proves that a frame means the same
at the matching site, and `ordering` that nothing has moved across it, even by a change to its
`causes` alone. `counterparts` pairs the functions, classes, constants and waits of two Plans.
`rewriting` applies all that to a checkpoint, and `fitting` checks the result against the new
contracts. Start at `moving`.
"""


class Blocked(Exception):
    """Why a Run cannot move. The text continues a sentence about the Run."""
