"""Measures what compiling the headline example takes, and looks for spills in the result."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import qgemm
from harness.command import Section
from harness.report import Report, say

MAX_SECONDS = 1.0
MAX_MIB = 500

# A child's peak memory starts at its parent's, so the tools get a small parent.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure(tool: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the peak MiB that one of qgemm's tools takes."""
    program = qgemm.library_path().parents[1] / "bin" / tool
    command = [sys.executable, "-S", "-c", _MEASURE, str(program), *arguments]
    seconds, peak = subprocess.check_output(command, text=True).split()
    return float(seconds), float(peak)


def _run(report: Report) -> None:
    example = Path(__file__).parents[2] / "examples" / "fp8_swiglu_nvfp4.mlir"
    with tempfile.TemporaryDirectory() as folder:
        lowered, ptx, cubin = (f"{folder}/kernel.{suffix}" for suffix in ("mlir", "ptx", "cubin"))
        steps = [
            measure("qgemm-opt", str(example), "--qgemm-lower-to-nvvm=chip=sm_90a", "-o", lowered),
            measure("qgemm-translate", "--emit-ptx", lowered, "-o", ptx),
        ]
        seconds, peak = sum(step[0] for step in steps), max(step[1] for step in steps)
        say(f"{example.name} to PTX: {seconds:.2f} s, {peak:.0f} MiB")
        report.add("compilation", name=example.name, seconds=seconds, mib=peak)
        if seconds >= MAX_SECONDS or peak >= MAX_MIB:
            report.fail(
                example.name, f"compiling must stay under {MAX_SECONDS} s and {MAX_MIB} MiB"
            )
        if ptxas := shutil.which("ptxas"):
            command = [ptxas, "-v", "-arch=sm_90a", ptx, "-o", cubin]
            log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
            say("ptxas: " + ", ".join(re.findall(r"\d+ registers|\d+ bytes spill \w+", log)))
            if re.search(r"C75\d\d|[1-9]\d* bytes spill", log):
                report.fail(example.name, f"ptxas reports spills or a slow path:\n{log}")


def make_section() -> Section:
    return Section(_run, needs_gpu=False)
