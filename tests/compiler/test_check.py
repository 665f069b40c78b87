import subprocess
import sys

from support.cases import PRELUDE
from support.cli import perdure, perdure_json

WARNED = '@flow\nasync def main():\n    await wait.signal("go")\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(PRELUDE + text, encoding="utf-8")


def checked(folder, *args, expect):
    found = perdure_json("check", *args, cwd=folder, expect=expect)["diagnostics"]
    return [(each["file"], each["line"], each["code"], each["severity"]) for each in found]


def test_warnings_alone_are_no_failure(tmp_path):
    write(tmp_path, {"app.py": WARNED})
    shown = perdure("check", "app.py", cwd=tmp_path).stdout
    assert shown.startswith("app.py:4: warning[no-deadline]")
    assert shown.endswith("1 file, 0 errors, 1 warning\n")


def test_a_folder_gives_the_problems_of_all_its_programs(tmp_path):
    uses = "import steps\n@flow\nasync def main(): return steps.{}()\n"
    twin = "@component\nasync def charge(): pass\n@flow\nasync def order(): pass\n"
    write(
        tmp_path,
        {
            "one/app.py": uses.format("pure"),
            "one/steps.py": "def pure(): return 1\n",
            "two/app.py": uses.format("impure"),
            "two/steps.py": "def impure(): return os.getcwd()\n",
            "broken.py": "@flow\nasync def main(:\n",
            "raises.py": "1 / 0\n@flow\nasync def main(): pass\n",
            "misused.py": "@effect\nasync def pay(): pass\n@flow\nasync def main(): pass\n",
            "script.py": "raise SystemExit('this has no flow, so it is not imported')\n",
            ".hidden/app.py": WARNED,
            "shop/__init__.py": "",
            "shop/a.py": twin,
            "shop/b.py": twin,
        },
    )
    assert checked(tmp_path, ".", expect=1) == [
        ("broken.py", 3, "syntax", "error"),
        ("misused.py", 2, "declaration", "error"),
        ("raises.py", 2, "import-failed", "error"),
        ("shop/b.py", 2, "duplicate-name", "error"),
        ("shop/b.py", 4, "duplicate-name", "error"),
        ("two/steps.py", 2, "outside-call", "error"),
    ]


def test_a_missing_path_is_bad_usage(tmp_path):
    assert "nowhere.py" in perdure("check", "nowhere.py", cwd=tmp_path, expect=2).stderr


def test_a_flow_in_the_main_script_runs(tmp_path):
    script = """
from perdure import Engine
@dataclass
class Order:
    n: int
@component
def double(order: Order) -> Order: return Order(order.n * 2)
@flow
async def main(order: Order) -> Order: return await double(order)
async def run():
    async with Engine(":memory:", flows=[main]) as engine:
        print(await engine.run(main(Order(2))) == Order(4))
if __name__ == "__main__":
    asyncio.run(run())
"""
    write(tmp_path, {"script.py": script})
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path).strip() == b"True"


TYPED = """\
from typing import assert_type
from perdure import Engine, Retry, component, effect, flow, scope, start, wait

@component
def quote(item: str) -> int:
    return 1

@effect(retry=Retry(3))
async def charge(amount: int) -> str:
    return "receipt"

@charge.undo
async def refund(amount: int) -> None: ...

@flow(name="pay")
async def pay(item: str) -> str:
    async with scope(final=True):
        charge.stage(1)
    return await charge.options(site="card")(await quote(item))

@flow
async def main(item: str) -> int:
    assert_type(await wait.signal("go", bool, within=None), bool)
    assert_type((await wait.request("ask", int, within=5)).value, int)
    assert_type(await (await start(pay(item))), str)
    await charge("1")  # wrong
    await quote()  # wrong
    charge.stage(amont=1)  # wrong
    await pay(1)  # wrong
    return await pay(item)  # wrong

async def use(engine: Engine) -> None:
    assert_type(await engine.run(main("a")), int)
    assert_type(await (await engine.start(pay("a"))).result(), str)
    await engine.run(main(1))  # wrong
"""


def test_flows_pass_strict_mypy_and_wrong_calls_do_not(tmp_path):
    (tmp_path / "app.py").write_text(TYPED, encoding="utf-8")
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\nfollow_imports = silent\n")
    wrong = [n for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")]
    found = checked(tmp_path, "app.py", "--types", expect=1)
    assert sorted({line for _, line, code, _ in found if code == "types"}) == wrong


def test_checking_a_script_does_not_run_its_steps(tmp_path):
    script = (
        "from perdure import Engine\n"
        "@effect(retry=Retry(1))\n"
        "def touch(): open('touched', 'w').close()\n"
        "@flow\n"
        "async def job(): await touch()\n"
        "async def main():\n"
        "    async with Engine('x.db') as engine: await engine.run(job())\n"
        "asyncio.run(main())\n"
    )
    write(tmp_path, {"app.py": script})
    assert checked(tmp_path, "app.py", expect=1) == [("app.py", 9, "import-failed", "error")]
    assert not (tmp_path / "touched").exists() and not (tmp_path / "x.db").exists()
