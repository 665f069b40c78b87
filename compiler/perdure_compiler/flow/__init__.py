"""The `.flow` front end.

1. `parser` reads a file with `flow.lark`, and `tree` turns each rule into nodes as it is matched:
   the IR's operations, with names not yet resolved. `mistakes` explains a syntax error.
2. `resolve` turns names into references, and `contracts` turns types into schemas.
3. `build` gathers what one flow reaches, then checks and seals it as the Python front end does.

`spelling` has the words and literals that the printer shares, and `layout` is `perdure fmt`.
"""
