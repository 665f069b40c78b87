"""One version of a flow: from source, a git revision of it, a Plan's file, or the store.

Two versions of one module cannot share a process, so this file also runs as a program that
describes one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from perdure.cli.console import verb
from perdure.compiling import compiled
from perdure.engine import Engine
from perdure.linking import linked
from perdure.targets import is_target, load_module, load_target, members
from perdure.transactions import has_store, transact
from perdure_compiler.diagnostics import CompileError
from perdure_core.errors import UsageError
from perdure_core.flows import Flow
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan
from perdure_core.link.linker import needs_linking
from perdure_core.steps import Step
from perdure_runtime.builds import StepCode, code_of
from perdure_runtime.evolution.deploying import existing_head
from perdure_runtime.store import heads, plans
from perdure_runtime.store.heads import Release
from perdure_runtime.store.sqlite import Database

_PLAN_ID = re.compile(r"sha256:[0-9a-f]+|[0-9a-f]{8,64}")
_AT_REVISION = re.compile(r"(.+?\.(?:py|flow|json))(:[^@/]+)?@(.+)")


@dataclasses.dataclass(frozen=True)
class Version:
    label: str
    plan: Plan
    #: For the Plan's steps, as far as their code is known.
    code: dict[str, StepCode] = dataclasses.field(default_factory=dict)
    #: The default label of a worker with this code, and every step that it has. None without code.
    build: str = ""
    offered: dict[str, Node] | None = None


def load_version(argument: str, db: str, app: str | None = None, apart: bool = False) -> Version:
    """`apart` keeps its Python modules out of this process."""
    version = _as_written(argument, db, app, apart)
    if not needs_linking(version.plan):
        return version
    plan = linked(version.plan, db)
    code = {name: each for name, each in version.code.items() if name in plan.ir["steps"]}
    return dataclasses.replace(version, plan=plan, code=code)


def earlier_plan(argument: str, db: str) -> Plan | None:
    """What a git revision or the store holds. None for a target that is at hand."""
    is_earlier = _revision_in(argument) or _is_stored(argument) and has_store(db)
    return _as_written(argument, db, None).plan if is_earlier else None


def _is_stored(argument: str) -> bool:
    return argument.startswith("sha256:") or not is_target(argument)


def _revision_in(argument: str) -> re.Match[str] | None:
    if os.path.exists(argument):
        return None
    module, colon, rest = argument.partition(":")
    as_file = f"{module.replace('.', os.sep)}.py{colon}{rest}"
    return _AT_REVISION.fullmatch(argument) or _AT_REVISION.fullmatch(as_file)


def _as_written(argument: str, db: str, app: str | None, apart: bool = False) -> Version:
    if at := _revision_in(argument):
        return _at_revision(argument, Path(at[1]), at[2] or "", at[3], app)
    if _is_stored(argument):
        if not has_store(db):
            raise UsageError(
                f"there is no store at {db} to find {argument} in; name the store with --db, or"
                " give a file, as in shop.py:checkout or shop.py:checkout@main"
            )
        found = transact(db, lambda db: _stored(db, argument))
        return found if app is None else _with_code(argument, found.plan, app)
    if apart and not argument.endswith(".json"):
        return _in_subprocess(argument, [argument, app or ""])
    target = load_target(argument)
    if isinstance(target, Plan):
        return Version(argument, target) if app is None else _with_code(argument, target, app)
    home = argument if argument.endswith(".py") else argument.rpartition(":")[0] or argument
    return _with_code(argument, compiled(target).plan, app or home)


def of_release(db: Database, label: str, release: Release) -> Version:
    return Version(label, plans.load(db, release.plan), release.steps)


def _stored(db: Database, argument: str) -> Version:
    if argument in heads.names(db) or not _PLAN_ID.fullmatch(argument):
        return of_release(db, f"the head of {argument}", existing_head(db, argument).release)
    keys = plans.with_prefix(db, "sha256:" + argument.removeprefix("sha256:"))
    if len(keys) != 1:
        problem = "several Plans" if keys else "no Plan"
        raise UsageError(f"{db.label} has {problem} {argument}; see `perdure plans list`")
    releases = [each.release for each in heads.lineage(db) if each.release.plan == keys[0]]
    return of_release(db, "a stored Plan", releases[0] if releases else Release(keys[0], ""))


def _with_code(label: str, plan: Plan, app: str) -> Version:
    """With the steps that `perdure worker APP` would have."""
    module, flows = load_module(app), []
    for flow in members(module, Flow):
        with contextlib.suppress(CompileError):  # another flow's errors are not this one's
            compiled(flow)
            flows.append(flow)
    catalog = Engine(flows=flows, steps=members(module, Step))._catalog
    offered = {name: catalog.declaration(step) for name, step in catalog.steps.items()}
    needed = catalog.steps if needs_linking(plan) else plan.ir["steps"]  # a module may call any
    code = code_of(step for name, step in catalog.steps.items() if name in needed)
    return Version(label, plan, code, catalog.build(), offered)


def _git(folder: Path, *args: str, index: str | None = None) -> str:
    env = {**os.environ, **({"GIT_INDEX_FILE": index} if index else {})}
    try:
        done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True, text=True)
    except OSError as error:
        raise UsageError(f"git cannot be run in {folder}: {error.strerror}") from None
    if done.returncode:
        raise UsageError(done.stderr.strip().removeprefix("fatal: ") or "there is no such revision")
    return done.stdout.strip()


def _at_revision(label: str, file: Path, flow: str, revision: str, app: str | None) -> Version:
    """The whole tree is taken from the revision, so the file's imports are as old as it is."""
    file = file.resolve()
    with tempfile.TemporaryDirectory(prefix="perdure-") as scratch:
        copy, index = Path(scratch).resolve() / "tree", f"{scratch}/index"
        try:
            home = next(folder for folder in file.parents if folder.is_dir())
            root = Path(_git(home, "rev-parse", "--show-toplevel"))
            tree = _git(root, "rev-parse", "-q", "--verify", "--end-of-options", revision)
            _git(root, "read-tree", f"{tree}^{{tree}}", index=index)
            _git(root, "checkout-index", "--all", f"--prefix={copy}/", index=index)
        except UsageError as error:
            raise UsageError(f"{label}: {error}") from None
        old = _in_copy(file, root, copy)
        if old == file:
            raise UsageError(f"{label}: that revision has no {file.relative_to(root)}")
        if app is not None and app.endswith(".py"):
            app = str(_in_copy(Path(app).resolve(), root, copy))
        arguments = [f"{old}{flow}", app or "", str(root), str(copy)]
        return _in_subprocess(label, arguments, (str(copy), str(root)))


def _in_copy(path: Path, root: Path, copy: Path) -> Path:
    twin = copy / path.relative_to(root) if path.is_relative_to(root) else path
    return twin if twin.exists() else path


def _in_subprocess(label: str, arguments: list[str], paths: tuple[str, str] = ("", "")) -> Version:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, *arguments], capture_output=True, text=True
    )
    temporary, real = (json.dumps(each)[1:-1] for each in paths)
    try:
        described = json.loads(done.stdout.replace(temporary, real))
    except ValueError:
        last = "".join(done.stderr.strip().splitlines()[-1:])
        raise UsageError(f"{label}: importing it ended the process. {last}") from None
    if "error" in described:
        raise UsageError(f"{label}: {described['error']['message']}")
    return Version(**described | {"label": label, "plan": Plan.from_json(described["plan"])})


def _describe(target: str, app: str, root: str = "", copy: str = "") -> None:
    with verb(as_json=True) as console:
        if root:
            moved = [
                _in_copy(Path(each).resolve(), Path(root), Path(copy)) for each in [".", *sys.path]
            ]
            os.chdir(moved[0])
            sys.path[:] = map(str, moved[1:])
        version = _as_written(target, "", app or None)
        console.answer(vars(version) | {"plan": version.plan.to_json()}, "")


if __name__ == "__main__":
    import typer

    with contextlib.suppress(typer.Exit):  # the answer names the error
        _describe(*sys.argv[1:])
