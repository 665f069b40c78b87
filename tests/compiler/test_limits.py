"""Python accepts all of these programs."""

import pytest
from support.cases import project

from perdure.compiling import compiled
from perdure_compiler.diagnostics import CompileError


def nested_ifs(depth):
    return "".join(f"{' ' * n}if a:\n" for n in range(1, depth + 1)) + " " * (depth + 1) + "a = 0"


def compile_body(folder, body):
    with project(folder, {"app.py": f"@flow\nasync def main(a):\n{body}\n"}) as app:
        return compiled(app.main).plan


TOO_LARGE = {
    "operators": " return " + "+".join("a" * 300),
    "more operators": " return " + "+".join("a" * 1500),
    "alternatives": " return " + " or ".join("a" * 50_000),
    "brackets": " return " + "[" * 150 + "]" * 150,
    "blocks": nested_ifs(95),
    "bytes": " pass\n" + ("#" * 1023 + "\n") * 5200,
}
LARGE = {
    "operators": " return " + "+".join("a" * 230),
    "brackets": " return " + "[" * 110 + "]" * 110,
    "blocks": nested_ifs(55),
    "branches": " if a: pass\n" + " elif a: await asyncio.sleep(1)\n" * 500,
}


@pytest.mark.parametrize("shape", TOO_LARGE)
def test_an_absurd_program_is_refused(tmp_path, shape):
    with pytest.raises(CompileError) as raised:
        compile_body(tmp_path, TOO_LARGE[shape])
    assert [each.code for each in raised.value.diagnostics] == ["too-large"]


@pytest.mark.parametrize("shape", LARGE)
def test_a_program_at_the_limit_compiles(tmp_path, shape):
    assert compile_body(tmp_path, LARGE[shape]).entry == "main"
