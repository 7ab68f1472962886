"""Runs the cost model's collector in the simulator, with schedules that fail in every way.

It forks, so it needs a process that has not used the compiler yet.
"""

import functools
import os
import signal
import sys

import pytest

from benchmarking import benchmark_runs as runs

import qgemm
from cost_model import cases, collect, supply

SCHEDULES = {
    "rows = 8, columns = 64, warps = 4": "right",
    "rows = 8, columns = 128, warps = 4": "wrong",
    "rows = 8, columns = 32, warps = 2, split = 2": "crashes",
    "rows = 8, columns = 64, warps = 4, split = 2": "hangs",
    "rows = 8, columns = 128, warps = 4, split = 2": "given up",
    "rows = 8, columns = 64, warps = 32": "refused",
    "rows = 16, columns = 64, warps = 4": "right",
}


def list_schedules(case, choosing):
    return [f"#qgemm.schedule<atom = mma_sync, {fields}>" for fields in SCHEDULES]


def compile_with_faults(compile, text):
    function = compile(text, "sm_90a", "sim")
    fate = next(fate for fields, fate in SCHEDULES.items() if f"{fields}>" in text)

    def call(*arguments, **options):
        if fate == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "hangs":
            signal.pause()
        result = function(*arguments, **options)
        result[-1, -1] += 100 * (fate == "wrong")
        return result

    return call


if __name__ == "__main__":
    patch = pytest.MonkeyPatch()
    runs.leave_out_the_gpu(patch)
    patch.setattr(qgemm, "compile", functools.partial(compile_with_faults, qgemm.compile))
    patch.setattr(supply, "list_schedules", list_schedules)
    patch.setattr(collect, "describe_gpu", lambda: {"card": "none", "sm_count": 4})
    case = cases.Case("nvfp4", 3, 128, 512, 0, 0)
    sys.exit(collect.collect(collect.make_parser().parse_args(), iter([case]), needs_gpu=False))
