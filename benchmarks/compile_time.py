"""Measures, without a GPU, how compile time grows with a program; see docs/reference/limits.md.

Times are CPU seconds, so that other work on the machine matters little.
"""

import argparse
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable

import qgemm

ROWS, COLUMNS, DEPTH = 256, 4096, 4096
RESULT = f"tensor<{ROWS}x{COLUMNS}xf32>"
# No two neighbours fold into one op, and each reads both the chain and its start.
STEPS = ("arith.mulf", "arith.addf", "arith.maxnumf", "arith.subf")
HEAVY_STEPS = ("arith.mulf", "arith.addf", "arith.divf", "math.powf")


def chain(start: str, count: int, kind: str, steps: tuple[str, ...] = STEPS) -> tuple[str, str]:
    """`count` dependent ops, and the name of the last one's result."""
    lines, last = [], start
    for index in range(count):
        lines.append(f"%e{index} = {steps[index % len(steps)]} {last}, {start} : {kind}")
        last = f"%e{index}"
    return "\n".join(lines), last


def fp8(epilogue: tuple[str, str] = ("", "%c"), depth: int = DEPTH, name: str = "f") -> str:
    blocks = -(-depth // 128)
    a, w = f"tensor<{ROWS}x{depth}x", f"tensor<{COLUMNS}x{depth}x"
    a_scales, w_scales = f"tensor<{ROWS}x{blocks}xf32>", f"tensor<{COLUMNS // 128}x{blocks}xf32>"
    return f"""
func.func @{name}(%ac: {a}f8E4M3FN>, %as: {a_scales}, %wc: {w}f8E4M3FN>, %ws: {w_scales})
    -> {RESULT} {{
  %a = qgemm.dequantize %ac, %as format(#qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>)
      : {a}f8E4M3FN>, {a_scales} -> {a}f32>
  %w = qgemm.dequantize %wc, %ws format(#qgemm.format<f8E4M3FN, block = [128, 128], scale = f32>)
      : {w}f8E4M3FN>, {w_scales} -> {w}f32>
  %c = qgemm.matmul %a, %w : {a}f32>, {w}f32> -> {RESULT}
  {epilogue[0]}
  return {epilogue[1]} : {RESULT}
}}"""


def int4(depth: int) -> str:
    x, w = f"tensor<8x{depth}xf16>", f"tensor<{COLUMNS}x{depth}x"
    packed, scales = (f"tensor<{COLUMNS}x{depth // n}x{t}>" for n, t in ((8, "i32"), (64, "f16")))
    y = f"tensor<8x{COLUMNS}xf16>"
    return f"""
func.func @f(%x: {x}, %packed: {packed}, %scales: {scales}) -> {y} {{
  %codes = qgemm.unpack %packed : {packed} -> {w}i4>
  %w = qgemm.dequantize %codes, %scales format(#qgemm.format<i4, block = [1, 64], scale = f16>)
      : {w}i4>, {scales} -> {w}f32>
  %y = qgemm.matmul %x, %w : {x}, {w}f32> -> {y}
  return %y : {y}
}}"""


def scalar_epilogue(count: int) -> str:
    body, last = chain("%t", count, "f32")
    text = f"""%y = linalg.map ins(%c : {RESULT}) outs(%c : {RESULT}) (%t: f32, %unused: f32) {{
    {body}
    linalg.yield {last} : f32
  }}"""
    return fp8((text, "%y"))


def layers(count: int, residual: bool = False) -> str:
    """One function with a launch for each of `count` products."""
    kind, body, last = f"tensor<{ROWS}x{ROWS}xbf16>", "", "%x"
    for n in range(count):
        body += f"%p{n} = qgemm.matmul {last}, %w : {kind}, {kind} -> {kind}\n"
        if residual:
            body += f"%r{n} = arith.addf %p{n}, {last} : {kind}\n"
        last = f"%r{n}" if residual else f"%p{n}"
    return f"func.func @f(%x: {kind}, %w: {kind}) -> {kind} {{{body} return {last} : {kind}}}"


# What grows, its program, and the usual and the large size.
CASES: dict[str, tuple[Callable[[int], str], list[int]]] = {
    "scalar-ops": (scalar_epilogue, [20, 200]),
    "tensor-ops": (lambda count: fp8(chain("%c", count, RESULT)), [20, 200]),
    "heavy-ops": (lambda count: fp8(chain("%c", count, RESULT, HEAVY_STEPS)), [8, 80]),
    "launches": (layers, [10, 100]),
    "residuals": (lambda count: layers(count, residual=True), [10, 100]),
    "functions": (lambda count: "".join(fp8(name=f"f{n}") for n in range(count)), [10, 100]),
    "k-fp8": (lambda depth: fp8(depth=depth), [DEPTH, 10**6]),
    "k-int4": (int4, [DEPTH, 10**6]),
}


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(source: str, chip: str, ptxas: str | None) -> list[float]:
    """The seconds of the passes, of LLVM and, if there is one, of ptxas."""
    marks = [cpu_seconds()]
    function = qgemm.compile(source, chip, "sim", tuning="")
    marks.append(cpu_seconds())
    ptx = function.ptx
    marks.append(cpu_seconds())
    if ptxas:
        command = [ptxas, "-arch", chip, "-o", os.devnull, "-"]
        subprocess.run(command, input=ptx, text=True, check=True)
        marks.append(cpu_seconds())
    return [marks[index + 1] - marks[index] for index in range(len(marks) - 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    parser.add_argument("--sizes", type=int, nargs="+", help="in place of each case's own")
    parser.add_argument("--usual-only", action="store_true")
    parser.add_argument("--chip", default="sm_90a")
    parser.add_argument("--repeats", type=int, default=3, help="the least time counts")
    parser.add_argument("--no-ptxas", action="store_true")
    options = parser.parse_args()
    ptxas = None if options.no_ptxas else shutil.which(os.environ.get("QGEMM_PTXAS", "ptxas"))

    measure(fp8(), options.chip, None)  # Loads the library.
    print(f"{'case':<12}{'size':>9}{'passes':>9}{'LLVM':>9}{'ptxas' if ptxas else '':>9}")
    for name in options.case or CASES:
        write, sizes = CASES[name]
        for size in options.sizes or sizes[: 1 if options.usual_only else None]:
            runs = [measure(write(size), options.chip, ptxas) for _ in range(options.repeats)]
            times = "".join(f"{min(stage):9.2f}" for stage in zip(*runs, strict=True))
            print(f"{name:<12}{size:>9}{times}", flush=True)


if __name__ == "__main__":
    main()
