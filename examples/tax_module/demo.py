"""A module is published three times under a deployed flow. It works in a scratch folder."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SALE = {"net": "100", "country": "DE"}


def main(folder: Path) -> None:
    def perdure(*args: str) -> None:
        print("$ perdure", shlex.join(args), flush=True)
        command = [sys.executable, "-B", "-m", "perdure", *args, "--db", "shop.db"]
        subprocess.run(command, cwd=folder, check=True)

    def order(id: str, **more: bool) -> None:
        given = json.dumps({"sale": SALE, **more})
        perdure("run", "shop.py:checkout", "--id", id, "--input", given)

    print("# The module is published, and the checkout is deployed with it.")
    perdure("module", "publish", "tax.py", "--name", "pricing.tax")
    perdure("deploy", "shop.py:checkout")

    print("\n# An order parks before it reaches the tax.")
    order("parked", needs_approval=True)

    print("\n# The rate rises to 21%. That is compatible, so the checkout's head moves.")
    tax = folder / "tax.py"
    tax.write_text(tax.read_text().replace("0.19", "0.21"))
    perdure("module", "publish", "tax.py", "--name", "pricing.tax")
    order("new")

    print("\n# The parked order keeps the revision that it started with, and pays 19%.")
    perdure("runs", "signal", "parked", "approved", "true")
    perdure("run", "shop.py:checkout", "--id", "parked")

    print("\n# A revision that adds an effect is published, but no head moves to it by itself.")
    perdure("module", "publish", "tax_with_filing.py", "--name", "pricing.tax")
    order("later")
    perdure("module", "show", "pricing.tax")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(shutil.copytree(Path(__file__).parent, scratch, dirs_exist_ok=True)))
