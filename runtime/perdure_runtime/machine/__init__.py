"""The pure machine: a Plan, a continuation and an event go in; commands come out.

`program` turns a Plan into Python functions whose frames can be stored (see `code`). `loop` is a
small asyncio that runs them, and `library` is what flows call. `machine` applies `events`,
with `mending` for an operator's commands and `late` for answers that come after their time.
Nothing here reads a clock, a file or a socket.
"""
