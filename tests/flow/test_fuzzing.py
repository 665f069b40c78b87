"""Damaged programs get a diagnostic or a Plan, and never a crash.

For a longer campaign: PERDURE_FUZZ=20000 pytest tests/flow/test_fuzzing.py --timeout=0
"""

import os
import random
import re
import warnings
from pathlib import Path

from support.cli import ROOT
from support.modules import import_source

from perdure import CompileError, Flow, UsageError, load
from perdure.compiling import compiled
from perdure_compiler.flow.build import FlowFile
from perdure_compiler.flow.layout import formatted
from perdure_compiler.printers.flow import FlowPrinter
from perdure_compiler.printers.mermaid import as_mermaid

COUNT = int(os.environ.get("PERDURE_FUZZ", 300))
KINDS = (r"[^\W\d]\w*", r"\d+", r'"[^"\n]*"', r"[-+*/%<>=|]+", r"\s+", r".")


def damaged(text, chance):
    """Mostly a token for another of its kind, so that many results get past the parser."""
    tokens = re.findall("|".join(KINDS), text, re.S)
    for _ in range(chance.choice([1, 1, 2, 3])):
        at = chance.choice([index for index, each in enumerate(tokens) if each.strip()])
        kind = next(kind for kind in KINDS if re.fullmatch(kind, tokens[at], re.S) or kind == ".")
        alike = [each for each in tokens if re.fullmatch(kind, each)]
        strange = ["", "\0", "é", "(", "{", "`", "\\", "*", "none", "()", "[]", "{}", "1", "..."]
        tokens[at] = chance.choice(chance.choice([alike, alike, alike, tokens, strange]))
    return "".join(tokens)


def assert_prints_back(plan):
    assert FlowFile("again.flow", FlowPrinter(plan.ir).plan()).plan(plan.entry).ir == plan.ir
    as_mermaid(plan.ir)


def test_damaged_flow_files(tour, tmp_path):
    samples = [tour.read_text(), (ROOT / "examples/checkout/checkout.flow").read_text()]
    path, codes, sealed = tmp_path / "damaged.flow", set(), 0
    for seed in range(COUNT):
        chance = random.Random(seed)
        text = damaged(chance.choice(samples), chance)
        path.write_text(text, encoding="utf-8")
        try:
            plan = load(path)
        except CompileError as error:
            assert "help:" in str(error)
            codes |= {diagnostic.code for diagnostic in error.diagnostics}
        except UsageError as error:
            assert "no flow" in str(error)
        else:
            sealed += 1
            assert_prints_back(plan)
            tidy = formatted("a.flow", text)
            assert formatted("a.flow", tidy) == tidy
            assert FlowFile("a.flow", tidy).plan(plan.entry).id == plan.id
    assert sealed > COUNT / 20 and {"syntax", "unknown-name"} <= codes


def test_damaged_python(tmp_path):
    head, marker, flows = Path(__file__).with_name("awkward.py").read_text().partition("@flow\n")
    outcomes = set()
    for seed in range(COUNT // 5):
        with warnings.catch_warnings(action="ignore"):
            try:
                module = import_source(
                    tmp_path, head + marker + damaged(flows, random.Random(seed))
                )
            except Exception:  # Python itself refused it
                continue
            for flow in [each for each in vars(module).values() if isinstance(each, Flow)]:
                try:
                    plan = compiled(flow).plan
                except CompileError:
                    outcomes.add("refused")
                else:
                    outcomes.add("sealed")
                    assert_prints_back(plan)
    assert outcomes == {"refused", "sealed"}
