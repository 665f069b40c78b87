"""Plans, and parts of them, for people to read: as `flow`, as `python` and as `mermaid`.

`writer` has the syntax that the first two share.
"""
