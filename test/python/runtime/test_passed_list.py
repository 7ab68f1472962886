"""The option with which CI runs no test twice."""

import re
import sys
from pathlib import Path


def test_a_second_run_does_only_the_rest(tool, tmp_path):
    tests = Path(__file__).parents[1]

    def run(selection):
        flags = f"--passed-list={tmp_path}/passed", "-p", "no:cacheprovider", "-k", selection
        file = tests / "runtime/test_stored_shapes.py"
        report = tool(sys.executable, "-m", "pytest", *flags, file).stdout
        return int(re.search(r"(\d+) passed", report)[1])

    assert [run("test_a_refusal"), run("test_")] == [5, 6]
