"""A Plan as Python: all of it to read, or stubs of its steps to fill in."""

from __future__ import annotations

import ast
import contextlib
import graphlib
import keyword
import re
import sys
from pathlib import Path
from typing import Any

from perdure_compiler.flow.reach import is_exception, reached_from
from perdure_compiler.printers.types import Types, element_of, nearest_type, step_parameters
from perdure_compiler.printers.writer import LOOSE, OR, Clause, Lines, Writer, Written, indented
from perdure_core.ir import make
from perdure_core.ir.allowlist import ALLOWED
from perdure_core.ir.bindings import locals_of
from perdure_core.ir.literals import literal, value_of
from perdure_core.ir.nodes import Node, children, deep_recursion, walk
from perdure_core.link.names import namespace_of

_DATA_HEADS = {
    "dataclass": {"decorators": [make.std("dataclasses.dataclass")]},
    "tuple": {"bases": [make.std("typing.NamedTuple")]},
}
_USUAL_SAFETY = {"mutates": True, "idempotent": False, "irreversible": False, "release": "auto"}


def as_python(ir: Node) -> str:
    return PythonPrinter(ir).module(list(ir["definitions"]), "The Plan of a flow, as Python.")


def stubs_for(definitions: dict[str, Node], steps: dict[str, Node]) -> str:
    """The steps, the classes that they take and give, and the errors that they may raise."""
    roots = [make.node("step", name=name) for name in steps]
    roots += [
        make.node("ref", name=name)
        for name, node in definitions.items()
        if is_exception(node, definitions) and not namespace_of(name)
    ]
    names, _ = reached_from(roots, definitions, steps)
    ir = {"definitions": {name: definitions[name] for name in sorted(names)}, "steps": steps}
    return PythonPrinter(ir).module(sorted(names), "Steps for a flow. Fill in each body.")


class PythonPrinter(Writer):
    def __init__(self, ir: Node) -> None:
        self._ir = ir
        self._types = Types(ir)
        self._imports: set[str] = set()
        self._uses_this_module = False
        self._in_type = False
        self._expanding: set[str] = set()
        self._records: dict[str, str] = {}
        self._unnamed: dict[str, str] = {}
        nodes = list(walk(*ir["definitions"].values()))
        self._variables = {name for node in nodes for name in locals_of(node)}
        self._members = {node["name"] for node in nodes if node["op"] in ("field", "def")}
        self._names: dict[tuple[str, str], str] = {}
        self._taken = set(self._variables)
        for kind, table in (("ref", ir["definitions"]), ("step", ir["steps"])):
            for name in table:
                self._global(kind, name)

    def module(self, names: list[str], title: str) -> str:
        import black
        import jinja2

        with deep_recursion():
            before: Lines = []
            after: Lines = []
            for name in self._in_order(names):
                lines = self.block([self._ir["definitions"][name] | {"key": name}])
                (after if self._needs_steps(name) else before).append("\n".join(lines))
            steps = [self._stub(name, step) for name, step in self._ir["steps"].items()]
            template = Path(__file__).with_name("module.py.jinja").read_text(encoding="utf-8")
            text: str = jinja2.Template(template, trim_blocks=True, lstrip_blocks=True).render(
                title=title,
                before=[*self._records.values(), *before],
                after=after,
                steps=steps,
                uses_this_module=self._uses_this_module,
                imports=self._import_groups(),
            )
            try:
                return black.format_str(text, mode=black.Mode(line_length=100))
            except (ValueError, RecursionError):  # a hand-made Plan is still worth reading
                return text

    def _needs_steps(self, name: str) -> bool:
        definitions = self._ir["definitions"]
        reached = reached_from([make.node("ref", name=name)], definitions, self._ir["steps"])
        return definitions[name]["op"] == "flow" or bool(reached[1])

    def _in_order(self, names: list[str]) -> list[str]:
        """Each definition after those that it needs."""
        definitions = self._ir["definitions"]
        needs = {name: set(_needed(definitions[name])) - {name} for name in names}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            return names

    def _import_groups(self) -> list[list[str]]:
        by_module: dict[str, list[str]] = {}
        for std in sorted(self._imports):
            module, _, name = std.rpartition(".")
            local = self._names["std", std]
            by_module.setdefault(module, []).append(name + f" as {local}" * (local != name))
        groups: list[list[str]] = [[], []]
        for module, names in by_module.items():
            is_outside = module.partition(".")[0] not in sys.stdlib_module_names
            groups[is_outside].append(f"from {module} import {', '.join(names)}")
        return groups

    # Names

    def identifier(self, name: str) -> str:
        return name + "_" * keyword.iskeyword(name)

    def _global(self, kind: str, name: str, wanted: str | None = None) -> str:
        if (kind, name) not in self._names:
            chosen = "".join(c if f"_{c}".isidentifier() else "_" for c in wanted or name)
            chosen = self.identifier(chosen if chosen.isidentifier() else f"_{chosen}")
            while chosen in self._taken or kind == "std" and chosen in self._members:
                chosen += "_"
            self._taken.add(chosen)
            self._names[kind, name] = chosen
        return self._names[kind, name]

    def _ref(self, node: Node) -> str:
        return self._global(node["op"], node["name"])

    _step = _ref

    def _std(self, node: Node) -> str:
        std = node["name"]
        module, _, name = std.rpartition(".")
        if module == "perdure.wait":
            return f"{self._std(make.std(module))}.{name}"
        local = self._global("std", std, name)
        if module != "builtins" or local != name:
            self._imports.add(std)
        return local

    def _contract(self, node: Node) -> str:
        name: str = node["name"]
        outer, dot, inner = name.partition(".")
        if name in ALLOWED:
            return self._std(make.std(name))
        if outer in self._ir["definitions"]:
            return self._global("ref", outer) + dot + inner
        if name in self._expanding:  # an alias that contains itself
            return self._std(make.std("typing.Any"))
        named = nearest_type(self._types.named.get(name))
        if named["op"] == "dict":
            return self._record(name, named)
        self._expanding.add(name)
        written = self.expression(named)
        self._expanding.remove(name)
        return written

    def _record(self, name: str, fields: Node) -> str:
        """Python cannot write a record in place, so each becomes a TypedDict."""
        local = self._global("record", name)
        if local not in self._records:
            self._records[local] = ""  # so that it may contain itself
            types = {e["key"]["value"]: self.expression(e["value"]) for e in fields["entries"]}
            base = self._std(make.std("typing.TypedDict"))
            if all(key.isidentifier() and not keyword.iskeyword(key) for key in types):
                body = [f"{key}: {written}" for key, written in types.items()]
                self._records[local] = "\n".join(self.compound((f"class {local}({base})", body)))
            else:
                self._records[local] = f"{local} = {base}({local!r}, {types!r})"
        return local

    def _attr(self, node: Node) -> Written:
        if keyword.iskeyword(node["name"]):
            return self._call(
                make.call(make.std("builtins.getattr"), node["value"], literal(node["name"]))
            )
        return super()._attr(node)

    # Expressions

    def _type(self, schema: Any) -> str:
        outer, self._in_type = self._in_type, True
        written = self.expression(nearest_type(schema))
        self._in_type = outer
        return written

    def _dict(self, node: Node) -> Written:
        if not self._in_type:
            return super()._dict(node)
        return self._record(
            self._unnamed.setdefault(repr(node), f"Record{len(self._unnamed) + 1}"), node
        )

    def _message(self, node: Node) -> str:
        return self._type(node["contract"])

    def _choose(self, node: Node) -> Written:
        then, test = (self.expression(node[part], OR) for part in ("then", "test"))
        return f"{then} if {test} else {self.expression(node['otherwise'])}", LOOSE

    def _lambda(self, node: Node) -> Written:
        return f"lambda {self.parameters(node['params'])}: {self.expression(node['value'])}", LOOSE

    def _template(self, node: Node) -> str:
        """An f-string, unless a field needs quotes that Python 3.11 does not allow there."""
        fields = [self.expression(part["value"]) for part in walk(node) if part["op"] == "format"]
        if not re.search(r"""[\\#]|'.*"|".*'""", "".join(fields)):
            with contextlib.suppress(ValueError):
                written = ast.unparse(self._f_string(node))
                if "\\'" not in written or not re.search("['\"]", "".join(fields)):
                    return written
        return f"''.join([{self.listed(node['parts'])}])"

    def _f_string(self, template: Node) -> ast.expr:
        parts: list[ast.expr] = []
        for part in template["parts"]:
            if part["op"] == "const":
                parts.append(ast.Constant(value_of(part)))
            else:
                value = ast.Name(self.expression(part["value"], OR))
                spec = part["spec"] and self._f_string(part["spec"])
                parts.append(ast.FormattedValue(value, ord(part["conversion"] or "\0") or -1, spec))
        return ast.JoinedStr(parts)

    def _format(self, node: Node) -> str:
        converter = {"r": "repr", "s": "str", "a": "ascii"}.get(node["conversion"])
        value = self.expression(node["value"])
        value = f"{converter}({value})" if converter else value
        return f"format({value}{self._prefixed(', ', node['spec'])})"

    def _equals(self, node: Node) -> Written:
        """In a case, a name alone would match anything."""
        if node["value"]["op"] in ("ref", "step", "std"):
            self._uses_this_module = True
            return f"_this.{self.expression(node['value'])}"
        return super()._equals(node)

    def _capture(self, node: Node) -> Written:
        name = self.identifier(node["name"] or "_")
        return f"({self.expression(node['pattern'])} as {name})" if node["pattern"] else name

    # Statements and definitions

    def compound(self, *clauses: Clause) -> Lines:
        return [
            line for head, body in clauses for line in (f"{head}:", *indented(body or ["pass"]))
        ]

    def declared_as(self, node: Node) -> str:
        return self._global("ref", node["key"]) if "key" in node else self.identifier(node["name"])

    def _declare(self, node: Node) -> str:
        return f"{self.identifier(node['name'])}: object"

    def _absent(self, node: Node) -> str:
        return f"...  # {node['name']} is not part of the Plan"

    def _constant(self, node: Node) -> str:
        return f"{self.declared_as(node)} = {self.expression(node['value'])}"

    def _data(self, node: Node) -> Lines:
        names = [name for name in node["fields"] if name.isidentifier()]
        body = [make.assign(name, value) for name, value in zip(names, node["values"])]
        any_type = make.std("typing.Any")
        body = body or [make.node("field", name=name, annotation=any_type) for name in names]
        head = {"key": node["key"], "bases": node["bases"], **_DATA_HEADS.get(node["family"], {})}
        note = "# The Plan holds this class as data, without its code."
        return [note, *self._class(make.node("class", body=body, **head))]

    def _signature(self, params: list[Node], holder: Node) -> str:
        properties = holder["input"].get("properties", {})
        typed = [
            param | {"type": self._type(element_of(param, properties.get(param["name"], {})))}
            for param in params
        ]
        return self.parameters(typed)

    def _decorator(self, kind: str, name: str, local: str, *settings: str) -> str:
        given = ", ".join([*settings, *[f"name={name!r}"] * (name != local)])
        return "@" + self._std(make.std(f"perdure.{kind}")) + f"({given})" * bool(given)

    def _flow(self, node: Node) -> Lines:
        local, result = self.declared_as(node), self._type(node["output"])
        header = f"async def {local}({self._signature(node['params'], node)}) -> {result}"
        lines = [self._decorator("flow", node["key"], local)]
        lines += self.compound((header, self.block(node["body"])))
        if node["compensated"]:
            lines.append(f"{local}.compensated({self._global('step', node['compensated'])})")
        return lines

    def _use(self, node: Node) -> Lines:
        pin = f", revision={node['pin']!r}" if node["pin"] else ""
        signature = f"({self._signature(node['params'], node)}) -> {self._type(node['output'])}"
        return [
            *[f"# Linked to {node['revision']}"] * bool(node["revision"]),
            f"@{self._std(make.std('perdure.use'))}({node['module']!r}{pin})",
            *self.compound(
                (f"async def {self.declared_as(node)}{signature}", ["raise NotImplementedError"])
            ),
        ]

    def _stub(self, name: str, step: Node) -> dict[str, Any]:
        local, safety = self._global("step", name), step["effect"] or {}
        settings = [f"retry={self._std(make.std('perdure.Retry'))}(3)"]
        settings += [
            f"{k}={safety[k]!r}" for k, v in _USUAL_SAFETY.items() if safety.get(k, v) != v
        ]
        return {
            "name": local,
            "decorator": self._decorator(
                "effect" if safety else "component", name, local, *settings
            ),
            "params": self._signature(step_parameters(step), step),
            "result": self._type(step["output"]),
            "has_defaults": any(param["default"] for param in step_parameters(step)),
            "reconcile": safety.get("reconcile") and self._global("role", f"find_{local}"),
            "undo": safety.get("undo") and self._global("role", f"undo_{local}"),
        }


def _needed(definition: Node) -> list[str]:
    """What must exist when a definition runs. Annotations and bodies are read later."""
    found, stack = [], [definition]
    while stack:
        node = stack.pop()
        found += [node["name"]] if node["op"] == "ref" else []
        if node["op"] in ("def", "flow", "lambda"):
            stack += node["params"] + node.get("decorators", [])
        else:
            stack += [child for child in children(node) if child is not node.get("annotation")]
    return found
