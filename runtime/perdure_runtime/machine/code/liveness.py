"""Which variables a flattened body may still read after each `await`.

A set of variables is an integer with one bit for each. In doubt, a variable is live.
"""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from perdure_runtime.machine.code.names import bound_names, needed_names
from perdure_runtime.machine.code.syntax import Catch, Finally, Suspend


class _Exits(NamedTuple):
    """What is live where each way out of a block leads."""

    raised: int = 0
    returned: int = 0
    broke: int = 0
    continued: int = 0


def mark_live(body: list[ast.stmt], bits: dict[str, int]) -> None:
    """Sets `live` on each `Suspend`."""
    _Liveness(bits).block(body, 0, _Exits())


class _Liveness:
    """Works backwards: each method takes what is live after a node, and gives that before it."""

    def __init__(self, bits: dict[str, int]) -> None:
        self._bits = bits
        self._is_trial = False

    def _set(self, names: set[str]) -> int:
        return sum(self._bits.get(name, 0) for name in names)

    def _needed(self, *nodes: ast.AST | None) -> int:
        return self._set(needed_names(*filter(None, nodes)))

    def _assigned(self, targets: list[Any], after: int) -> int:
        for target in reversed(targets):
            if isinstance(target, ast.Name):
                after &= ~self._set({target.id})
            elif isinstance(target, ast.Tuple):
                after = self._assigned(target.elts, after)
            elif isinstance(target, ast.Starred):
                after = self._assigned([target.value], after)
            else:
                after |= self._needed(target)
        return after

    def block(self, statements: list[ast.stmt], live: int, exits: _Exits) -> int:
        for statement in reversed(statements):
            live = self._statement(statement, live, exits) | exits.raised
        return live

    def _statement(self, node: ast.stmt, after: int, exits: _Exits) -> int:
        match node:
            case Suspend():
                node.live = after | exits.raised
                return after | self._needed(node.value, *node.catches)
            case ast.Assign():
                return self._assigned(node.targets, after) | self._needed(node.value)
            case ast.FunctionDef():
                return after & ~self._set({node.name}) | self._needed(node)
            case ast.Return():
                return exits.returned | self._needed(node.value)
            case ast.Raise():
                return self._needed(node)
            case ast.Break():
                return exits.broke
            case ast.Continue():
                return exits.continued
            case ast.If():
                arms = self.block(node.body, after, exits) | self.block(node.orelse, after, exits)
                return self._after_test(node.test, arms)
            case ast.While() | ast.For():
                return self._loop(node, after, exits)
            case ast.Try() | ast.TryStar() | Catch() | Finally():
                return self._try(node, after, exits)
            case ast.With():  # its manager may swallow an error
                inside = self.block(node.body, after, exits._replace(raised=exits.raised | after))
                return inside | self._needed(*node.items)
            case ast.Match():
                live = after | self._needed(node.subject)
                for case in node.cases:
                    inside = self.block(case.body, after, exits) | self._needed(case.guard)
                    live |= inside & ~self._set(bound_names(case.pattern))
                    live |= self._needed(case.pattern)
                return live
        return after | self._needed(node)

    def _after_test(self, test: ast.expr, after: int) -> int:
        targets = [test.target] if isinstance(test, ast.NamedExpr) else []
        return self._assigned(targets, after) | self._needed(test)

    def _loop(self, node: ast.While | ast.For, after: int, exits: _Exits) -> int:
        ended = self.block(node.orelse, after, exits)

        def turn(next_turn: int) -> int:
            inside = self.block(
                node.body, next_turn, exits._replace(broke=after, continued=next_turn)
            )
            if isinstance(node, ast.For):
                return self._assigned([node.target], inside) | ended
            return self._after_test(node.test, inside | ended)

        # A trial finds all that is live at the top. The second turn carries that to the sites.
        was_trial, self._is_trial = self._is_trial, True
        top = turn(0)
        self._is_trial = was_trial
        if not was_trial:
            turn(top)
        return top | self._needed(getattr(node, "iter", None))

    def _try(self, node: Any, after: int, exits: _Exits) -> int:
        if cleanup := getattr(node, "finalbody", None):
            anywhere = after | exits.raised | exits.returned | exits.broke | exits.continued
            after = self.block(cleanup, anywhere, exits)
            after |= self._needed(*getattr(node, "catches", ()))
            exits = _Exits(after, after, after, after)
        caught = self.block(node.handler, after, exits) if isinstance(node, Catch) else 0
        for handler in reversed(getattr(node, "handlers", ())):
            # After one `except*` handler, however it ends, the next may run.
            later = caught | exits.raised if isinstance(node, ast.TryStar) else 0
            inside = self.block(
                handler.body, after | later, exits._replace(raised=exits.raised | later)
            )
            caught |= inside & ~self._set({handler.name}) | self._needed(handler.type)
        otherwise = self.block(getattr(node, "orelse", []), after, exits)
        return self.block(node.body, otherwise, exits._replace(raised=exits.raised | caught))
