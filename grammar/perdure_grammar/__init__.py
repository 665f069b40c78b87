"""The grammar of `.flow` files, in `flow.lark`, and a highlighter for them, in `highlight`."""

from pathlib import Path

GRAMMAR_FILE = Path(__file__).with_name("flow.lark")

#: These cannot be names, unless they are in backticks or follow a dot.
RESERVED = frozenset("""
    absent and as assert async await break call catch class continue declare delete effect else
    false finally for from function if in is match none not or outer raise return scope stage true
    try wait while with
""".split())
#: These start a declaration, and are ordinary names anywhere else.
DECLARING = frozenset("component const contract data enum flow keep type use".split())
#: These mean something only in the middle of a wait, a choice or a `match`.
LINKING = frozenset("case forever of request signal then until within".split())
