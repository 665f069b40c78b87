"""Source beside its printed IR. `UPDATE_GOLDEN=1 pytest tests/compiler` rewrites the prints."""

import json
import os
from pathlib import Path

from support.cases import each_case, project, read_cases

from perdure.compiling import compiled
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import FIELDS

GOLDEN = Path(__file__).parent / "cases/golden.txt"
BLOCKS = ("body", "otherwise", "finally", "branches", "handlers", "cases")
SIGILS = {"name": "", "ref": "@", "std": "std:", "step": "step:"}


def is_block(field, value):
    return field in BLOCKS and isinstance(value, list)


def inline(value):
    if isinstance(value, list):
        return f"[{' '.join(map(inline, value))}]"
    if not isinstance(value, dict):
        return "-" if value is None or value == "" else str(value)
    if "op" not in value:
        return json.dumps(value, sort_keys=True, separators=(",", ":"))
    if value["op"] in SIGILS:
        return SIGILS[value["op"]] + value["name"]
    return ascii(value_of(value)) if value["op"] == "const" else f"({head(value)})"


def head(node):
    fields = [node[field] for field in FIELDS[node["op"]] if not is_block(field, node[field])]
    return " ".join([node["op"], *map(inline, fields)])


def lines(node, depth):
    yield "  " * depth + head(node)
    for field in FIELDS[node["op"]]:
        if is_block(field, node[field]) and node[field]:
            if field in ("otherwise", "finally"):
                yield "  " * depth + f"{field}:"
            for inner in node[field]:
                yield from lines(inner, depth + 1)


def printed(plan):
    found = [f"step:{name} {inline(step)}" for name, step in plan.ir["steps"].items()]
    for name, definition in plan.ir["definitions"].items():
        found += [f"@{name}", *lines(definition, 1)]
    return "\n".join([plan.id, *found, "", ""])


def rewrite(title, text):
    cases = list(read_cases(GOLDEN))
    with GOLDEN.open("w", encoding="utf-8", newline="\n") as file:
        for case in cases:
            files = case.files | ({"ir": text} if case.title == title else {})
            file.write(f"== {case.title}\n{files.pop('app.py')}")
            file.writelines(f"-- {name}\n{content}" for name, content in files.items())


@each_case(GOLDEN)
def test_printed_ir(tmp_path, case):
    with project(tmp_path, case.files) as app:
        text = printed(compiled(app.main).plan)
    if os.environ.get("UPDATE_GOLDEN"):
        rewrite(case.title, text)
    else:
        assert text == case.files["ir"]
