"""Bad input gets a clear error and exit 2, and changes nothing."""

import json
import sqlite3

import pytest
from support.cli import perdure, perdure_json

GOOD = '{"lines": [{"name": "a", "price": 1}]}'


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def refused(app, *args):
    before = files(app)
    message = perdure(*args, cwd=app, expect=2).stderr
    assert files(app) == before
    return message


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ('{"lines": [{"name": 7, "price": 1}]}', "/lines/0/name: expected str, got int"),
        ('{"lines": [{"name": "a"}]}', "/lines/0/price: this field is required"),
        ('{"lines": [{"name": "a", "price": "hunter2"}]}', "/lines/0/price: not a valid Decimal"),
        ('{"lines": [], "nite": ""}', "did you mean 'note'?"),
        ("[]", "expected an object"),
        ('{"lines": [', "line 1, column 12"),
        ('{"lines": [], "lines": []}', "twice"),
        ("[" * 100_000, "nested too deeply"),
        ("@missing.json", "missing.json"),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_input(app, given, says):
    message = refused(app, "run", "app.py:invoice", "--input", given)
    assert says in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (("start", "app.py:invoice"), "/lines: this field is required"),
        (("run", "nowhere.py:invoice"), "no file nowhere.py"),
        (("run", "nowhere.shop:invoice"), "no module nowhere.shop"),
        (("compile", "app.py:invoise"), "app.py:invoice"),
        (("compile", "app.py"), "several flows"),
        (("run", "app.py:ask", "--id", "a\nb"), "printable"),
        (("run", "app.py:ask", "--db", "no/such/folder.db"), "folder does not exist"),
        (("runs", "list"), "no such store"),
        (("start", "invoice"), "no such store"),
    ],
)
def test_missing_things(app, args, says):
    assert says in refused(app, *args)


def test_an_existing_store_is_left_as_it_was(app):
    perdure("run", "app.py:invoice", "--input", GOOD, "--id", "i", cwd=app)
    perdure("run", "app.py:ask", "--id", "q", cwd=app)
    perdure("runs", "signal", "q", "answer", "1", "--key", "k", cwd=app)
    other = GOOD.replace("1", "2")
    assert "other input" in refused(app, "start", "app.py:invoice", "--input", other, "--id", "i")
    assert "other input" in refused(app, "run", "app.py:invoice", "--input", other, "--id", "i")
    assert "of flow invoice" in refused(app, "run", "app.py:ask", "--id", "i")
    assert "no Run 'x'" in refused(app, "runs", "show", "x")
    assert "it has ask, invoice" in refused(app, "start", "invoise")
    assert "expected int, got str" in refused(app, "runs", "signal", "q", "answer", '"1"')
    assert "waits for signal 'answer'" in refused(app, "runs", "signal", "q", "anser", "1")
    assert "already used" in refused(app, "runs", "signal", "q", "answer", "2", "--key", "k")


def test_a_refused_start_does_not_store_its_plan(app):
    perdure("run", "app.py:invoice", "--input", GOOD, "--id", "i", cwd=app)
    source = app / "app.py"
    source.write_text(source.read_text().replace('"note": note', '"remark": note'))
    assert "other input" in refused(
        app, "run", "app.py:invoice", "--input", GOOD.replace("1", "2"), "--id", "i"
    )


def test_a_tampered_plan(app):
    perdure("compile", "app.py:ask", "-o", "plan.json", cwd=app)
    plan = app / "plan.json"
    plan.write_text(plan.read_text().replace('"40"', '"41"'))
    assert "changed after it was sealed" in refused(app, "run", "plan.json")
    plan.write_text(json.dumps({"hello": 1}))
    assert "not a Plan" in refused(app, "run", "plan.json")


def test_files_that_are_not_stores(app):
    (app / "notes.db").write_text("Dear diary, " * 100)
    with sqlite3.connect(app / "theirs.db") as theirs:
        theirs.execute("CREATE TABLE customers (name)")
    theirs.close()
    for name in ("notes.db", "theirs.db"):
        assert "not a Perdure store" in refused(app, "run", "app.py:ask", "--db", name)
        assert "not a Perdure store" in refused(app, "runs", "list", "--db", name)


def test_a_flow_that_does_not_compile_says_where_and_how_to_fix_it(app):
    (app / "bad.py").write_text(
        "from perdure import flow\n\n@flow\nasync def f():\n    open('x')\n"
    )
    report = perdure_json("run", "bad.py:f", cwd=app, expect=2)
    (diagnostic,) = report["diagnostics"]
    assert (
        diagnostic["file"].endswith("bad.py")
        and diagnostic["line"] == 5
        and "@component" in diagnostic["help"]
    )


def test_an_error_stays_out_of_a_redirected_plan(app):
    assert perdure("show", "nowhere.flow", cwd=app, expect=2).stdout == ""
