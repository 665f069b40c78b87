import json
import signal
import subprocess
import sys

from support.cli import eventually, perdure, perdure_json, spawn

LINES = '{"lines": [{"name": "a", "price": 1.10}, {"name": "b", "price": "2.20"}]}'
INVOICE = {"total": "3.30", "note": ""}


def test_run_prints_one_json_value_whatever_the_code_prints(app):
    done = perdure("run", "app.py:invoice", "--input", LINES, "--id", "i", "--json", cwd=app)
    report = json.loads(done.stdout)
    assert (report["run_id"], report["state"], report["result"], report["reason"]) == (
        "i",
        "completed",
        INVOICE,
        None,
    )
    assert done.stderr.count("noise") == 3

    again = perdure("run", "app:invoice", "--input", "-", "--id", "i", stdin=LINES, cwd=app)
    assert "3.30" in again.stdout and "noise" not in again.stdout + again.stderr


def test_a_compiled_plan_runs_with_steps_from_an_app(app):
    plan_id = perdure_json("compile", "app.py:invoice", "-o", "plan.json", cwd=app)["plan_id"]
    shown = json.loads(perdure("show", "app.py:invoice", "--as", "json", cwd=app).stdout)
    assert shown == json.loads((app / "plan.json").read_text()) and shown["plan_id"] == plan_id

    (app / "in.json").write_bytes(b"\xef\xbb\xbf" + LINES.encode() + b"\r\n")
    report = perdure_json("run", "plan.json", "--app", "app.py", "--input", "@in.json", cwd=app)
    assert (report["plan_id"], report["result"]) == (plan_id, INVOICE)


def test_start_by_target_and_by_name_then_a_worker(app):
    env = {"PERDURE_DB": "other.db"}
    first = perdure_json("start", "app.py:invoice", "--input", LINES, cwd=app, env=env)
    second = perdure_json("start", "invoice", "--input", LINES, cwd=app, env=env)
    assert first["plan_id"] == second["plan_id"] and first["run_id"] != second["run_id"]

    perdure("worker", "app.py", "--until-idle", "--build", "v7", cwd=app, env=env)
    listed = perdure_json("runs", "list", "--db", "other.db", cwd=app)
    assert [(each["run_id"], each["result"]) for each in listed] == [
        (run["run_id"], INVOICE) for run in (second, first)
    ]
    history = perdure_json("runs", "history", first["run_id"], cwd=app, env=env)
    assert [(each["step"], each["build"]) for each in history if each["step"]] == [("add_up", "v7")]
    assert not (app / "perdure.db").exists()


def test_run_leaves_other_runs_alone(app):
    perdure("start", "app.py:invoice", "--input", LINES, "--id", "other", cwd=app)
    perdure("run", "app.py:invoice", "--input", LINES, cwd=app)
    assert [each["kind"] for each in perdure_json("runs", "history", "other", cwd=app)] == [
        "started"
    ]


def test_a_waiting_run_is_shown_and_signalled_while_a_worker_serves(app):
    assert (
        "perdure runs signal q answer JSON"
        in perdure("run", "app.py:ask", "--id", "q", cwd=app).stdout
    )
    shown = perdure("runs", "show", "q", cwd=app).stdout
    assert (
        "waiting for signal 'answer'" in shown
        and "so_far = 40" in shown
        and "wait.signal(" in shown
    )

    with spawn("worker", "app.py", cwd=app) as worker:
        try:
            perdure("runs", "signal", "q", "answer", "-2", "--key", "k", cwd=app)
            eventually(lambda: perdure_json("runs", "show", "q", cwd=app)["result"] == 38)
        finally:
            worker.send_signal(signal.SIGTERM)
    assert worker.returncode == 0
    perdure("runs", "signal", "q", "answer", "-2", "--key", "k", cwd=app)
    assert "has finished" in perdure("runs", "signal", "q", "answer", "5", cwd=app, expect=1).stderr


def test_text_cannot_drive_the_terminal(app):
    given = json.dumps({"lines": [{"name": "", "price": 1}], "note": "\x1b[2J\x9b\u202e日本"})
    for args in (
        ("run", "app.py:invoice", "--input", given, "--id", "t"),
        ("runs", "history", "t"),
    ):
        shown = perdure(*args, cwd=app).stdout
        assert not {"\x1b", "\x9b", "\u202e"} & set(shown)
    assert "日本" in perdure("runs", "show", "t", cwd=app).stdout


def test_help_loads_neither_compiler_nor_runtime():
    code = "import sys, perdure.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "perdure.cli" in loaded
    assert not {"libcst", "lark", "apsw", "pydantic", "asyncio", "perdure_runtime"} & set(loaded)
