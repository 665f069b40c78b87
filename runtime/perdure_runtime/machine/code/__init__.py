"""IR to code objects. Operators stay Python's own; only what spans an `await` is rewritten.

    async def f(a):              def f(a):
        b = await g(a)               def body(frame):
        return a + b                     a, b = (whichever frame.saved holds)
                                         if not frame.at:
                                             frame.awaiting, frame.at = begin(g(a)), 1
                                         value = frame.awaiting.run(frame.awaiting)
                                         if value is PARKED:
                                             frame.saved = locals()
                                             return PARKED
                                         b = value
                                         return a + b
                                     return Coroutine(body, {"a": a})

`emit` makes Python syntax from the IR. `functions` finds what must be resumable. `flatten` gives
each `await` a statement of its own, and `reentry` adds the guards that lead back to it. `liveness`
says which variables each site still needs. The names of the temporaries are stored in checkpoints,
so they are part of the format.
"""
