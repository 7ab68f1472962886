"""Reads `qgemm-opt --help`, and fails if the lit tests in a folder never run some pass alone."""

import re
import sys
from itertools import pairwise
from pathlib import Path

PASS = re.compile(r"--(qgemm-[\w-]+)")


def list_tested(text):
    r"""The passes that a RUN line runs alone and with success, for FileCheck.

    >>> list_tested("// RUN: qgemm-opt %s --qgemm-a=chip=sm_80 \\\n// RUN:   | FileCheck %s")
    {'qgemm-a'}
    >>> list_tested("// RUN: qgemm-opt %s --qgemm-a | qgemm-opt --qgemm-b | FileCheck %s")
    {'qgemm-b'}
    >>> list_tested("// RUN: qgemm-opt %s --qgemm-a --qgemm-b | FileCheck %s")
    set()
    >>> list_tested("// RUN: qgemm-opt %s --qgemm-a --verify-diagnostics")
    set()
    >>> list_tested("// RUN: not qgemm-opt %s --qgemm-a 2>&1 | FileCheck %s")
    set()
    """
    tested = set()
    for line in re.findall(r"RUN:(.*)", re.sub(r"\\\n.*?RUN:", "", text)):
        commands = [command.strip() for command in re.split(r"\||&&", line)]
        for command, reader in pairwise(commands):
            passes = PASS.findall(command)
            if command.startswith("qgemm-opt") and len(passes) == 1 and "FileCheck" in reader:
                tested.update(passes)
    return tested


def main(folder):
    passes = set(PASS.findall(sys.stdin.read()))
    if not passes:
        sys.exit("expected the output of qgemm-opt --help")
    for path in Path(folder).rglob("*.mlir"):
        passes -= list_tested(path.read_text())
    if passes:
        sys.exit(f"expected a FileCheck test that runs only {', '.join(sorted(passes))}")


if __name__ == "__main__":
    main(sys.argv[1])
