"""The code in the README and in docs/ runs.

A page's Python blocks are joined into one script. A block that starts with `# refused: CODE`
stands alone, and must give that diagnostic.
"""

import re
import subprocess
import sys

import pytest
from support.cli import ROOT, perdure
from support.modules import import_source

from perdure import CompileError, Flow
from perdure.compiling import compiled

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES
}
REFUSED = re.compile(r"# refused: ([\w-]+)")
SCRIPTS = {
    name: script
    for name, blocks in BLOCKS.items()
    if (script := "\n\n".join(block for block in blocks if not REFUSED.match(block)))
}
REFUSALS = [
    pytest.param(found[1], block, id=f"{name}:{found[1]}")
    for name, blocks in BLOCKS.items()
    for block in blocks
    if (found := REFUSED.match(block))
]


@pytest.mark.parametrize("page", SCRIPTS)
def test_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(SCRIPTS[page])
    has_tests = re.search(r"^(async )?def test_", SCRIPTS[page], re.M)
    command = ["-m", "pytest", "-q", "-o", "asyncio_mode=auto"] if has_tests else []
    done = subprocess.run(
        [sys.executable, *command, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    perdure("check", "page.py", cwd=tmp_path)


@pytest.mark.parametrize(("code", "block"), REFUSALS)
def test_a_refused_block_gives_its_diagnostic(code, block, tmp_path):
    codes = set()
    for flow in vars(import_source(tmp_path, block)).values():
        try:
            codes |= (
                {each.code for each in compiled(flow).warnings} if isinstance(flow, Flow) else set()
            )
        except CompileError as error:
            codes |= {each.code for each in error.diagnostics}
    assert code in codes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
