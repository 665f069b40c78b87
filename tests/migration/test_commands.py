from support.cli import perdure, perdure_json

SOURCE = """
from perdure import Retry, effect, flow, wait

@effect(retry=Retry(1))
async def act(n: int) -> None: ...

@flow
async def job(n: int) -> int:
    await act(n)
    await wait.signal("go", int, within=None)
    return n

def supply(old):
    return {"extra": old["n"] * 100}
"""


def test_the_verbs(tmp_path):
    def ask(*args, **options):
        return perdure_json(*args, cwd=tmp_path, **options)

    (tmp_path / "app.py").write_text(SOURCE)
    for id in "ab":
        ask("run", "app.py:job", "--id", id, "--input", '{"n": 2}')
    edited = SOURCE.replace("    await act", "    extra = 0\n    await act")
    (tmp_path / "app.py").write_text(edited.replace("return n\n", "return n + extra\n"))

    assert ask("diff", "job", "app.py:job")["impact"]["could_migrate"] == 0
    refused = ask("migrate", "app.py:job", "--dry-run", expect=1)
    assert refused["migrated"] == [] and "`extra`" in refused["blocked"][0]["reason"]
    moved = ask("migrate", "app.py:job", "--id", "a", "--variables", "app.py:supply")
    assert (moved["migrated"], moved["blocked"]) == (["a"], [])
    ask("runs", "signal", "a", "go", "0")
    assert ask("run", "app.py:job", "--id", "a")["result"] == 202
    shadowed = ask("rollout", "shadow", "app.py:job", expect=1)
    assert (shadowed["same"], [run["run_id"] for run in shadowed["runs"]]) == (1, ["a"])

    assert "--effects" in perdure("runs", "restart", "b", cwd=tmp_path, expect=2).stderr
    new = ask("runs", "restart", "b", "app.py:job", "--effects", "keep")
    assert (new["run_id"], new["plan_id"], new["kept"]) == ("b-restart", moved["plan_id"], ["act"])
    for bad in (["--id", "nobody"], ["--variables", "app.py:nothing"], ["--from", "0123abcd"]):
        perdure("migrate", "app.py:job", *bad, cwd=tmp_path, expect=2)
