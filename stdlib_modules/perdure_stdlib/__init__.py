"""Reusable flows. Import one and await it: it is compiled into your Plan like your own code."""

from perdure_stdlib.approvals import Decision, Notice, Vote, approval
from perdure_stdlib.batching import batch, debounce
from perdure_stdlib.callbacks import Callback, callback
from perdure_stdlib.fallback import AllRefused, in_turn
from perdure_stdlib.parallel import parallel_map
from perdure_stdlib.polling import poll

__all__ = [
    "AllRefused",
    "Callback",
    "Decision",
    "Notice",
    "Vote",
    "approval",
    "batch",
    "callback",
    "debounce",
    "in_turn",
    "parallel_map",
    "poll",
]
