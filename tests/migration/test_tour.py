import subprocess
import sys

from support.cli import ROOT


def test_the_release_tour():
    """The tour itself checks each command's exit code."""
    tour = ROOT / "examples/release_tour/tour.py"
    done = subprocess.run([sys.executable, tour], capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    said = done.stdout
    for expected in [
        "effect charge has other arguments",
        'would call charge with {"amount": 3600}, not {"amount": 30}',
        "checkout: rolled back",
        "checkout: promoted",
        "the body of quote changed",
        "checkout: promoted",
        "KeyError: 'ES'",
        "3 moved",
        *(f"spain-{n} completed with 44, charged 1 time" for n in range(3)),
        "orders charged twice: 0",
    ]:
        assert expected in said
        said = said.partition(expected)[2]
