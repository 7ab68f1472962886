"""Measures how many bytes per second the standalone quantizers read and write.

Exits with status 1 if a check fails or a target is missed.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

import qgemm
import timing
from harness.command import Benchmark, Options, Section
from harness.report import CheckError, Report, markdown_row, markdown_table, say
from support import quantization_reference as reference

REQUIRED_TERABYTES_PER_SECOND = 2.7
CHECKING_THREADS = 12
GLOBAL_SCALE = 0.003
SHAPE = 16384, 7168


class Case(NamedTuple):
    format: str
    is_required: bool = False
    layout: str = "row"
    global_scale: float | None = None

    def title(self) -> str:
        layout = "" if self.layout == "row" else f", {self.layout} scales"
        computed = self.format == "nvfp4" and self.global_scale is None
        return f"{self.format}{layout}{', computed global scale' * computed}"


CASES = [
    Case("nvfp4", True, global_scale=GLOBAL_SCALE),
    Case("mxfp4", True),
    Case("mxfp8", True),
    Case("fp8_1x128", True),
    Case("int8_1x32", True),
    Case("nvfp4", layout="128x4", global_scale=GLOBAL_SCALE),
    Case("fp8_1x128", layout="transposed"),
    Case("uint4_1x128_f16"),
    Case("fp8_128x128"),
    Case("fp8_row"),
    Case("fp8_tensor"),
    Case("nvfp4"),
]


def to_bytes(tensor: Any) -> Any:
    return tensor.contiguous().view(torch.uint8).cpu().numpy()


def check(case: Case, x: Any, q: qgemm.QuantizedTensor) -> None:
    """Compares every code and scale with NumPy's."""
    spec = reference.SPECS[case.format]
    expected = reference.encode(x, spec, case.global_scale)
    pairs = [
        (q.data, reference.pack(expected.codes, spec.bits)),
        (q.scales, reference.lay_out(expected.scales, case.layout)),
    ]
    if spec.asymmetric:
        pairs.append((q.zero_points, expected.zeros.astype(np.uint8)))
    for found, wanted in pairs:
        if not np.array_equal(to_bytes(found), wanted.view(np.uint8)):
            raise CheckError("the result differs from the reference")


def count_bytes(q: qgemm.QuantizedTensor) -> int:
    return sum(int(t.nbytes) for t in (q.data, q.scales, q.zero_points) if t is not None)


def bind(case: Case, package: ModuleType = qgemm) -> Callable[[Any], qgemm.QuantizedTensor]:
    return functools.partial(
        package.quantize,
        format=case.format,
        global_scale=case.global_scale and torch.tensor(case.global_scale),
        scale_layout=case.layout,
    )


def enter(case: Case, inputs: list[Any]) -> tuple[qgemm.QuantizedTensor, timing.Replay]:
    """The result for the first input, and the calls on all."""
    quantize = bind(case)
    return quantize(inputs[0]), timing.Replay([functools.partial(quantize, x) for x in inputs])


def list_correct(report: Report, x: Any, results: dict[Case, qgemm.QuantizedTensor]) -> list[Case]:
    def conclude(future: Future[None]) -> bool:
        # NumPy is slow at these sizes, which is no hang.
        while wait([future], timeout=1).not_done:
            report.show_life()
        future.result()
        return True

    host = x.float().cpu().numpy()
    with ThreadPoolExecutor(CHECKING_THREADS) as pool:
        checks = {case: pool.submit(check, case, host, q) for case, q in results.items()}
        return [
            case
            for case, future in checks.items()
            if report.attempt(case.title(), functools.partial(conclude, future))
        ]


def run(options: Options, report: Report) -> None:
    shape = options.rows, options.columns
    read = 2 * options.rows * options.columns
    count = timing.count_input_sets(read)
    inputs = [torch.randn(shape, dtype=torch.bfloat16) for _ in range(count)]
    results, replays = {}, {}
    for case in [case for case in CASES if case.is_required or not options.required]:
        if entry := report.attempt(case.title(), functools.partial(enter, case, inputs)):
            results[case], replays[case] = entry
    cases = list_correct(report, inputs[0], results)
    out = torch.empty_like(inputs[0])
    copy = timing.Replay([functools.partial(out.copy_, x) for x in inputs])
    turns = [copy, *(replays[case] for case in cases)]
    times = timing.take_turns(turns, timing.REST_SECONDS, report.show_life)

    def show(title: str, microseconds: float, moved: int) -> float:
        rate = moved / microseconds / 1e6
        report.add("rate", name=title, microseconds=microseconds, terabytes_per_second=rate)
        say(markdown_row([title, f"{microseconds:.1f}", f"{rate:.2f}"]))
        return rate

    say(f"bf16 {options.rows}x{options.columns}\n\n{markdown_table(['Result', 'µs', 'TB/s'])}")
    show("copy", times[copy], 2 * read)
    for case in cases:
        rate = show(case.title(), times[replays[case]], read + count_bytes(results[case]))
        if case.is_required:
            goal = f"1.00 x the time at {REQUIRED_TERABYTES_PER_SECOND} TB/s"
            ratio = REQUIRED_TERABYTES_PER_SECOND / rate
            report.judge(case.title(), goal, ratio, 1, is_required=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=SHAPE[0])
    parser.add_argument("--columns", type=int, default=SHAPE[1])
    parser.add_argument("--required", action="store_true", help="only formats with a target")


BENCHMARK = Benchmark(
    "quantize", {"rates": lambda options: Section(functools.partial(run, options))}, add_arguments
)

if __name__ == "__main__":
    sys.exit(BENCHMARK.main(__doc__))
