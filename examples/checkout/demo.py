"""The checkout from the command line, through a crash and an edit. It works in a scratch folder."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def perdure(*args: str, **env: str) -> None:
    words = [f"{name}={value}" for name, value in env.items()]
    print("$", *words, shlex.join(["perdure", *args]), flush=True)
    done = subprocess.run([sys.executable, "-m", "perdure", *args], env=os.environ | env)
    if done.returncode < 0:
        print(f"killed by signal {-done.returncode}", flush=True)
    elif done.returncode:
        sys.exit(done.returncode)


def order(id: str, item: str) -> list[str]:
    given = json.dumps({"order": {"id": id, "item": item}})
    return ["run", "shop.py:checkout", "--id", id, "--input", given]


def main() -> None:
    say("An order runs to its end.")
    perdure(*order("order-1", "kettle"))

    say("This process is killed after the bank has charged, and before the reply.")
    perdure(*order("order-2", "kettle"), BANK_KILLS_CALLER="1")
    say("The next one asks the bank what happened, and does not charge again.")
    perdure(*order("order-2", "kettle"))

    say("A large order waits for approval. No process is left running.")
    perdure(*order("order-3", "espresso-machine"))
    say("Meanwhile the flow is edited, so that it would refuse every large order.")
    shop = Path("shop.py")
    shop.write_text(shop.read_text().replace("if not approved:", "if approved or not approved:"))
    say("The Run finishes on the Plan that it started with.")
    perdure("runs", "signal", "order-3", "approved", "true")
    perdure("run", "shop.py:checkout", "--id", "order-3")

    say("The bank's own ledger has one charge for each order.")
    print(Path("ledger.jsonl").read_text(), end="")


if __name__ == "__main__":
    for setting in ("PERDURE_DB", "BANK_LEDGER"):
        os.environ.pop(setting, None)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("shop.py", "bank.py"):
            shutil.copy(Path(__file__).with_name(name), scratch)
        os.chdir(scratch)
        main()
