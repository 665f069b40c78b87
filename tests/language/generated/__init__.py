"""Seeded random programs, each compared with CPython.

`prelude` is what they import. `expressions` and `statements` write their parts, and
`programs` joins and runs them. From `tests/`:

    python -m language.generated --count 10000
    python -m language.generated --show 17
"""
