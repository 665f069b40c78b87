"""Tools for testing flows.

`engine` has `TestEngine`, whose clock skips ahead; `script` is what a test does to its steps.
"""

from __future__ import annotations

from perdure.testing.engine import RunStuck, TestEngine
from perdure.testing.script import Call, Hold, ReplyLost

__all__ = ["Call", "Hold", "ReplyLost", "RunStuck", "TestEngine"]
