"""A `.flow` file names the standard modules with no import."""

import pytest
from support.modules import import_source

import perdure
import perdure_stdlib
from perdure.compiling import compiled
from perdure.testing import TestEngine

FLOW = """
effect email(notice: Notice) -> none with idempotent
component render(page: Integer) -> Text

flow report(pages: Integer) -> List[Text] {
    decision = call approval(["legal"], email, within: 5d)
    if not decision {
        raise Rejected(decision.outcome)
    }
    return call parallel_map(render, range(pages), limit: 4)
}
"""
PYTHON = """
from datetime import timedelta
from perdure import Rejected, Retry, component, effect, flow
from perdure_stdlib import Notice, approval, parallel_map

told = []

@effect(retry=Retry(2), idempotent=True)
async def email(notice: Notice) -> None:
    told.append(notice)

@component
async def render(page: int) -> str:
    return f"page {page}"

@flow
async def report(pages: int) -> list[str]:
    decision = await approval(["legal"], email, within=timedelta(days=5))
    if not decision:
        raise Rejected(decision.outcome)
    return await parallel_map(render, range(pages), limit=4)
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "a.flow").write_text(text)
        return perdure.load(tmp_path / "a.flow")

    return load


async def test_it_has_the_id_of_the_same_python_and_runs(load, tmp_path):
    plan, app = load(FLOW), import_source(tmp_path, PYTHON)
    assert plan.id == compiled(app.report).plan.id
    async with TestEngine(flows=[plan], steps=[app.email, app.render]) as engine:
        run = await engine.start(plan, {"pages": 2})
        await run.signal("vote", {"by": "legal", "approve": True})
        assert await run.result() == ["page 0", "page 1"]
    assert [type(each) for each in app.told] == [perdure_stdlib.Notice]


def test_every_name_is_there_unless_the_file_has_its_own(load):
    everything = load(f"flow main() {{ return [{', '.join(perdure_stdlib.__all__)}] }}")
    assert {"std.batch", "std.debounce", "AllRefused"} <= everything.ir["definitions"].keys()
    own = load("type Vote {}\nflow main(poll) { return poll, Vote }")
    assert own.ir["definitions"].keys() == {"main", "Vote"}


def test_a_class_of_the_file_cannot_take_the_place_of_a_module_s(load):
    with pytest.raises(perdure.CompileError, match="approval has its own Vote"):
        load(FLOW + "type Vote {}")
