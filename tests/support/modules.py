"""Programs written by a test, imported from real files."""

import importlib.util
import itertools
import sys
import textwrap

_serial = itertools.count()


def import_source(folder, source, name=None):
    name = name or f"program_{next(_serial)}"
    path = folder / f"{name}.py"
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return import_file(path, name)


def import_file(path, name=None):
    name = name or f"{path.stem}_{next(_serial)}"
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
