"""Runs the benchmarks of kernels one after another, each with its defaults. Needs an H100.

Exits with status 1 if a check fails or a target is missed.
"""

import sys
from collections.abc import Sequence

import fused_gemm
import linear
import moe
import quantize
import sweep
import tuned
from harness import command, racing
from harness.command import Options, Section

# Tuning takes longest by far, so it comes last.
BENCHMARKS = [each.BENCHMARK for each in (fused_gemm, linear, moe, quantize, sweep, tuned)]
# Names for several sections.
GROUPS = {
    "aims": [
        "fused_gemm.race",
        *(f"linear.{table}" for table in ("fp8", "fp8_prefill", "int4", "formats")),
        "moe.kernels",
        "tuned.shapes",
    ],
    **{each.name: [f"{each.name}.{section}" for section in each.sections] for each in BENCHMARKS},
}


def parse_options(arguments: Sequence[str] | None = None) -> Options:
    parser, names = command.make_parser(__doc__), [each.name for each in BENCHMARKS]
    choices = [*GROUPS, *(section for name in names for section in GROUPS[name])]
    hint = "a benchmark such as sweep, a section such as linear.int4, or aims for all with an aim"
    add = parser.add_argument
    add("--sections", nargs="+", choices=choices, default=names, metavar="NAME", help=hint)
    add("--skip", nargs="+", choices=choices, default=[], metavar="NAME", help="likewise")
    racing.add_arguments(parser)
    tuned.add_arguments(parser)
    return parser.parse_args(arguments)


def make_sections(options: Options) -> dict[str, Section]:
    wanted, skipped = (
        {section for name in names for section in GROUPS.get(name, [name])}
        for names in (options.sections, options.skip)
    )
    sections: dict[str, Section] = {}
    for benchmark in BENCHMARKS:
        own = vars(benchmark.make_parser().parse_args([])) | vars(options)
        own["sections"] = [
            name for name in benchmark.sections if f"{benchmark.name}.{name}" in wanted - skipped
        ]
        sections |= benchmark.make_sections(Options(**own))
    return sections


def main() -> int:
    options = parse_options()
    return command.run(make_sections(options), options)


if __name__ == "__main__":
    sys.exit(main())
