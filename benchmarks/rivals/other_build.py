"""The same program, compiled and launched by another build of qgemm."""

import argparse
from pathlib import Path

import qgemm
from harness import builds, compiling
from harness.compiling import Program
from harness.contenders import Kernel, Rival

NAME = "Other build"


def parse_tree(text: str) -> Path:
    """For an option that names the other build."""
    try:
        builds.load(Path(text))
    except qgemm.Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return Path(text)


def get_program(kernel: Kernel, tree: Path) -> Program:
    return kernel.program._replace(build=tree)


def make_rival(kernel: Kernel, tree: Path, name: str = NAME) -> Rival:
    program = get_program(kernel, tree)
    return Rival(name, lambda: kernel.prepare(compiling.load(program).function))


def is_same(kernel: Kernel, tree: Path) -> bool:
    """Whether both builds give the same PTX and the same plan."""
    try:
        ours, theirs = (
            compiling.load(each).function for each in (kernel.program, get_program(kernel, tree))
        )
    except Exception:  # The race reports it. The other build has an `Error` of its own.
        return False
    return (ours.ptx, ours.plan) == (theirs.ptx, theirs.plan)
