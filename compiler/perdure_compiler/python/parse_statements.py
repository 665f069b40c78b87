"""libcst statements to source-tree nodes.

Beyond the IR's statements, a source tree has `import`, `global`, `field` (an annotated name),
`class`, `type_param` and `unsupported`.
Docstrings, `pass`, overloads and the annotations of functions leave no trace.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, PositionProvider

from perdure_compiler.python.parse_expressions import (
    OPERATORS,
    Expressions,
    identifier,
    unsupported,
)
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node


def parse_module(text: str) -> list[Node]:
    """Raises `SyntaxError`, so that callers need not import libcst."""
    try:
        module = cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise SyntaxError(error.message, (None, error.raw_line, error.raw_column, None)) from None
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    return _Statements(module, positions).block(module)


def _as_name(alias: cst.AsName | None) -> str | None:
    return identifier(alias.name) if alias and isinstance(alias.name, cst.Name) else None


def _capture(name: cst.Name | None) -> str | None:
    return None if name is None or name.value == "_" else identifier(name)


class _Statements(Expressions):
    def block(self, holder: cst.CSTNode | None) -> list[Node]:
        if holder is None:
            return []
        found: list[Node] = []
        body = holder.body  # type: ignore[attr-defined]
        if not isinstance(body, Sequence):
            return self.block(body)
        for line in body:
            for statement in line.body if isinstance(line, cst.SimpleStatementLine) else [line]:
                found += [self.placed(node, statement) for node in self._statement(statement)]
        return found

    def _statement(self, node: cst.CSTNode) -> Iterator[Node]:
        convert, optional = self.expression, self.optional
        match node:
            case cst.Expr():
                if (value := convert(node.value))["op"] != "const":
                    yield {"op": "do", "value": value}
            case cst.Assign():
                targets = [convert(target.target) for target in node.targets]
                value = convert(node.value)
                yield {"op": "assign", "targets": targets, "value": value, **self._as_type(node)}
            case cst.AnnAssign(target=cst.Name() as name):
                annotation = self.annotation(node.annotation.annotation)
                yield {
                    "op": "field",
                    "name": identifier(name),
                    "annotation": annotation,
                    "value": optional(node.value),
                    **self._as_type(node),
                }
            case cst.AnnAssign():
                if node.value is not None:
                    yield {
                        "op": "assign",
                        "targets": [convert(node.target)],
                        "value": convert(node.value),
                    }
            case cst.TypeAlias():
                value = self.annotation(node.value)
                generic = {"as_type": value, "type_params": self._type_params(node)}
                yield {"op": "assign", "targets": [convert(node.name)], "value": value, **generic}
            case cst.AugAssign():
                operator = OPERATORS[type(node.operator).__name__.removesuffix("Assign")]
                yield {
                    "op": "update",
                    "target": convert(node.target),
                    "operator": operator,
                    "value": convert(node.value),
                }
            case cst.Return():
                yield {"op": "return", "value": optional(node.value)}
            case cst.Raise():
                cause = optional(node.cause.item if node.cause else None)
                yield {"op": "raise", "value": optional(node.exc), "cause": cause}
            case cst.Assert():
                yield {"op": "assert", "test": convert(node.test), "message": optional(node.msg)}
            case cst.Del():
                yield from ({"op": "delete", "target": t} for t in _flattened(convert(node.target)))
            case cst.Break() | cst.Continue():
                yield {"op": type(node).__name__.lower()}
            case cst.Global() | cst.Nonlocal():
                op = type(node).__name__.lower()
                yield from ({"op": op, "name": identifier(item.name)} for item in node.names)
            case cst.Import() | cst.ImportFrom():
                yield from _imports(node)
            case cst.If():
                yield self._if(node)
            case cst.While():
                yield {"op": "while", "test": convert(node.test), **self._loop(node)}
            case cst.For():
                header = {"target": convert(node.target), "source": convert(node.iter)}
                yield {
                    "op": "for",
                    "site": "" if node.asynchronous else None,
                    **header,
                    **self._loop(node),
                }
            case cst.With():
                yield self._with(node)
            case cst.Try() | cst.TryStar():
                yield self._try(node)
            case cst.Match():
                cases = [
                    {
                        "op": "case",
                        "pattern": self._pattern(c.pattern),
                        "guard": optional(c.guard),
                        "body": self.block(c),
                    }
                    for c in node.cases
                ]
                yield {"op": "match", "subject": convert(node.subject), "cases": cases}
            case cst.FunctionDef():
                signature = {
                    "async": node.asynchronous is not None,
                    "params": self.parameters(node.params),
                }
                function = {"op": "def", **self._named_block(node), **signature}
                if not any(each.get("name") == "overload" for each in function["decorators"]):
                    yield function
            case cst.ClassDef():
                given = self.arguments([*node.bases, *node.keywords])
                yield {
                    "op": "class",
                    **self._named_block(node),
                    "bases": given["args"],
                    "keywords": given["keywords"],
                    "type_params": self._type_params(node),
                }
            case cst.Pass():
                pass
            case _:
                yield unsupported(
                    f"this statement ({type(node).__name__})", "write it as Python 3.11 would"
                )

    def _as_type(self, node: cst.Assign | cst.AnnAssign) -> Node:
        """How the value reads if it turns out to be a type alias, whose strings are names."""
        may_be_alias = isinstance(node.value, cst.Subscript | cst.BinaryOperation)
        return {"as_type": self.annotation(node.value)} if node.value and may_be_alias else {}

    def _type_params(self, node: cst.ClassDef | cst.TypeAlias) -> list[Node]:
        found = []
        for each in node.type_parameters.params if node.type_parameters else ():
            name, bound = identifier(each.param.name), getattr(each.param, "bound", None)
            param = {"op": "type_param", "name": name, "bound": bound and self.annotation(bound)}
            found.append(self.placed(param, each))
        return found

    def _named_block(self, node: cst.FunctionDef | cst.ClassDef) -> Node:
        decorators = [self.expression(decorator.decorator) for decorator in node.decorators]
        return {"name": identifier(node.name), "decorators": decorators, "body": self.block(node)}

    def _loop(self, node: cst.While | cst.For) -> Node:
        return {"body": self.block(node), "otherwise": self.block(node.orelse)}

    def _if(self, first: cst.If) -> Node:
        branches = []
        node: cst.If | cst.Else | None = first
        while isinstance(node, cst.If):
            branch: Node = {
                "op": "branch",
                "test": self.expression(node.test),
                "body": self.block(node),
            }
            if branch["test"].get("name") == "TYPE_CHECKING":  # its imports still bind names
                imports = [each for each in branch["body"] if each["op"] == "import"]
                branch |= {"test": literal(False), "body": imports}
            branches.append(self.placed(branch, node.test))
            node = node.orelse
        return {"op": "if", "branches": branches, "otherwise": self.block(node)}

    def _with(self, node: cst.With) -> Node:
        body = self.block(node)
        for item in reversed(node.items):
            nested = {
                "op": "with",
                "site": "" if node.asynchronous else None,
                "manager": self.expression(item.item),
                "target": self.optional(item.asname.name if item.asname else None),
                "body": body,
            }
            body = [self.placed(nested, item)]
        return body[0]

    def _try(self, node: cst.Try | cst.TryStar) -> Node:
        handlers = [
            self.placed(
                {
                    "op": "handler",
                    "type": self.optional(h.type),
                    "name": _as_name(h.name),
                    "body": self.block(h),
                },
                h,
            )
            for h in node.handlers
        ]
        return {
            "op": "try",
            "groups": isinstance(node, cst.TryStar),
            "body": self.block(node),
            "handlers": handlers,
            "otherwise": self.block(node.orelse),
            "finally": self.block(node.finalbody),
        }

    def _pattern(self, node: cst.CSTNode) -> Node:
        match node:
            case cst.MatchValue() | cst.MatchSingleton():
                return {"op": "equals", "value": self.expression(node.value)}
            case cst.MatchSequenceElement():
                return self._pattern(node.value)
            case cst.MatchList() | cst.MatchTuple():
                return {"op": "sequence", "patterns": list(map(self._pattern, node.patterns))}
            case cst.MatchStar():
                return {"op": "rest", "name": _capture(node.name)}
            case cst.MatchMapping():
                return {
                    "op": "mapping",
                    "keys": [self.expression(element.key) for element in node.elements],
                    "patterns": [self._pattern(element.pattern) for element in node.elements],
                    "name": _capture(node.rest),
                }
            case cst.MatchClass():
                return {
                    "op": "instance",
                    "type": self.expression(node.cls),
                    "patterns": list(map(self._pattern, node.patterns)),
                    "names": [identifier(keyword.key) for keyword in node.kwds],
                    "named": [self._pattern(keyword.pattern) for keyword in node.kwds],
                }
            case cst.MatchOr():
                options = [self._pattern(option.pattern) for option in node.patterns]
                return {"op": "alternatives", "patterns": options}
        assert isinstance(node, cst.MatchAs)
        inner = None if node.pattern is None else self._pattern(node.pattern)
        return {"op": "capture", "pattern": inner, "name": _capture(node.name)}


def _flattened(target: Node) -> list[Node]:
    if target["op"] in ("tuple", "list"):
        return [inner for item in target["items"] for inner in _flattened(item)]
    return [target]


def _imports(node: cst.Import | cst.ImportFrom) -> Iterator[Node]:
    """`load` is the module to import; `name` is then bound to `module`, or to its `attribute`."""
    if isinstance(node, cst.Import):
        for alias in node.names:
            full, renamed = alias.evaluated_name, _as_name(alias.asname)
            module = full if renamed else full.partition(".")[0]
            yield {
                "op": "import",
                "name": renamed or module,
                "load": full,
                "module": module,
                "attribute": None,
            }
        return
    module = "." * len(node.relative) + (node.module and get_full_name_for_node(node.module) or "")
    names: list[tuple[str, str | None]] = [("*", None)]
    if not isinstance(node.names, cst.ImportStar):
        names = [(alias.evaluated_name, _as_name(alias.asname)) for alias in node.names]
    for attribute, renamed in names:
        yield {
            "op": "import",
            "name": renamed or attribute,
            "load": module,
            "module": module,
            "attribute": attribute,
        }
