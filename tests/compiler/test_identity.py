"""What does and does not change a Plan's id and its site ids."""

import pytest
from support.cases import PRELUDE, project
from support.cli import perdure_json
from support.modules import import_file

from perdure.compiling import compiled
from perdure_core.ir.nodes import walk_definitions

PLAN_ID = "sha256:4bac8d30ab8fc60cd68b6e62193e315661cd2342bac1c5d66d75722a1a1922fe"
SHOP = """\
import json
import math
LIMIT = 500
class Order(BaseModel):
    total: int
    tags: Literal["a", "b"] = "a"
@component(retry=Retry(3))
async def quote(order: Order, note: int | str | None = None) -> int:
    return 1
@effect(retry=Retry(3), irreversible=True)
async def charge(amount: int) -> None: ...
def rounded(amount):
    return math.ceil(amount)
@flow
async def main(order: Order) -> str:
    amount = await quote(order)
    if amount > LIMIT:
        await wait.signal("approved", bool, within=60)
    await charge(rounded(amount))
    return json.dumps({"a": 1, "b": {"x", "y"} == {"y"}})
"""


@pytest.fixture
def plan_of(tmp_path_factory):
    def plan_of(old="", new="", entry="app"):
        assert old in SHOP
        files = {entry.replace(".", "/") + ".py": SHOP.replace(old, new)}
        with project(tmp_path_factory.mktemp("shop"), files, entry=entry) as app:
            return compiled(app.main).plan

    return plan_of


def sites(plan):
    return [node["site"] for _, node in walk_definitions(plan.ir["definitions"]) if "site" in node]


def test_the_id_is_the_same_in_any_file(plan_of):
    assert plan_of().id == plan_of(entry="other.place.shop").id == PLAN_ID


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("@flow", "\f\n@flow").rstrip().encode(),
    ],
    ids=["bom", "latin-1", "cr", "form feed"],
)
def test_the_id_is_the_same_however_the_file_is_saved(tmp_path, saved):
    text = PRELUDE + SHOP.replace("approved", "approuvé")
    ids = set()
    for name, content in [("plain", text.encode()), ("saved", saved(text))]:
        (tmp_path / f"{name}.py").write_bytes(content)
        ids.add(compiled(import_file(tmp_path / f"{name}.py").main).plan.id)
    assert len(ids) == 1


def test_the_id_is_the_same_under_another_hash_seed(tmp_path):
    with project(tmp_path, {"app.py": SHOP}):
        answer = perdure_json("compile", "app.py", cwd=tmp_path, env={"PYTHONHASHSEED": "7"})
    assert answer["plan_id"] == PLAN_ID


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    amount = await", "    # a comment\n\n    amount = await"),
        ("-> str:\n", '-> str:\n    """A docstring."""\n    pass\n'),
        ("(BaseModel):\n", '(BaseModel):\n    """A docstring."""\n'),
        ("charge(rounded(amount))", "charge(\n(rounded( amount )),\n)"),
        ('"approved"', "'appr' \"oved\""),
        ("500", "0x1_f4"),
        ("\n", "\r\n"),
        ("    ", "\t"),
        ("import json\nimport math", "import math, sys\nimport json"),
        ("return math.ceil(", "from math import ceil as up\n    return up("),
        ("int | str | None", "None | str | int"),
        ("int | str | None", "typing.Optional[typing.Union[str, int]]"),
        ("int | str | None", '"int | str | None"'),
        ("retry=Retry(3)", "retry=Retry(9, backoff=5), timeout=30"),
        ("return 1", "return os.getpid()"),
        ("def rounded(amount):", "def unused(): pass\ndef rounded(amount: float) -> int:"),
        ("amount = await", "amount: int = await"),
    ],
)
def test_an_edit_that_keeps_the_id(plan_of, old, new):
    assert plan_of(old, new).id == PLAN_ID


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("500", "501"),
        ("500", "500.0"),
        ("math.ceil", "math.floor"),
        ('"a": 1, "b": {"x", "y"} == {"y"}', '"b": {"x", "y"} == {"y"}, "a": 1'),
        ('"a": 1', '"a": True'),
        ("-> int:", "-> float:"),
        ("int | str | None", "int | None"),
        ('= "a"', '= "b"'),
        ("irreversible=True", "irreversible=True, idempotent=True"),
        ("@component(", '@component(name="price", '),
        ("bool, within", "int, within"),
    ],
)
def test_an_edit_that_changes_the_id(plan_of, old, new):
    assert plan_of(old, new).id != PLAN_ID


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    amount = await", "    await asyncio.sleep(1)\n    amount = await"),
        ("    amount = await", "    await charge(0)\n    amount = await"),
        ("    await charge(", "    for _ in range(2):\n        await charge("),
        ("> LIMIT", "< LIMIT * 2"),
        ("math.ceil", "math.floor"),
        ("bool, within", "int, within"),
    ],
)
def test_site_ids_survive_an_edit_elsewhere(plan_of, old, new):
    before = sites(plan_of())
    assert len(before) == 3
    assert [site for site in sites(plan_of(old, new)) if site in before] == before


def test_a_named_site_survives_new_arguments(plan_of):
    named = 'charge.options(site="card")({})'
    one, two = (plan_of("charge(rounded(amount))", named.format(n)) for n in (1, 2))
    assert sites(one) == sites(two) and "main/card" in sites(one)


def test_identical_awaits_are_numbered(plan_of):
    first, second = sites(plan_of("await quote(order)", "await quote(order) + await quote(order)"))[
        :2
    ]
    assert second == f"{first}#2"
