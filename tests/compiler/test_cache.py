"""The parse cache, seen from new processes."""

import os
import subprocess
import sys

import pytest
from support.cases import project

from perdure.compiling import compiled
from perdure_compiler.python import sources

FILES = {
    "app.py": "import rates\n@flow\nasync def main(): return rates.tax(rates.RATE) + 1\n",
    "rates.py": "RATE = 2\ndef tax(amount): return amount * 3\n",
}
COMPILE = """
import sys, app
from perdure.compiling import compiled
print(compiled(app.main).plan.id, "libcst" in sys.modules)
"""


@pytest.fixture
def plan_id(tmp_path):
    with project(tmp_path, FILES) as app:
        return compiled(app.main).plan.id


def in_a_new_process(folder):
    env = {name: value for name, value in os.environ.items() if "BYTECODE" not in name}
    output = subprocess.check_output(
        [sys.executable, "-c", COMPILE], cwd=folder, env=env, text=True
    )
    found, parsed = output.split()
    return found, parsed == "True"


def test_a_warm_compile_does_not_import_the_parser(tmp_path, plan_id):
    assert in_a_new_process(tmp_path) == (plan_id, False)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("app.py", "+ 1", "+ 9"), ("rates.py", "* 3", "* 9"), ("rates.py", "= 2", "= 9")],
)
def test_an_edit_of_equal_size_and_time_is_noticed(tmp_path, plan_id, name, old, new):
    in_a_new_process(tmp_path)  # leaves bytecode, which Python will go on trusting
    file, before = tmp_path / name, (tmp_path / name).stat()
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with project(tmp_path / "fresh", FILES | {name: FILES[name].replace(old, new)}) as app:
        expected = compiled(app.main).plan.id
    assert in_a_new_process(tmp_path)[0] == expected != plan_id


def flip_a_bit(entry):
    content = bytearray(entry.read_bytes())
    content[-5] ^= 1
    entry.write_bytes(content)


def block(entry):
    """Neither readable nor writable, even for root."""
    entry.unlink()
    entry.mkdir()


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        block,
        lambda entry: entry.write_bytes(entry.read_bytes()[:50]),
        lambda entry: entry.write_bytes(b""),
        lambda entry: entry.write_bytes(entry.with_stem("app").read_bytes()),
    ],
)
def test_a_damaged_or_unwritable_cache_is_harmless(tmp_path, plan_id, damage):
    damage(tmp_path / "__pycache__/rates.perdure")
    sources.load.cache_clear()
    with project(tmp_path, FILES) as app:
        assert compiled(app.main).plan.id == plan_id
    left = {path.name for path in (tmp_path / "__pycache__").iterdir() if path.suffix != ".pyc"}
    assert left == {"app.perdure", "rates.perdure"}


def test_a_flow_is_the_code_that_was_imported(tmp_path, plan_id):
    with project(tmp_path, FILES) as app:
        (tmp_path / "app.py").unlink()
        assert compiled(app.main).plan.id == plan_id
