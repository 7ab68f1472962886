"""The command line of a benchmark, and the run of its sections."""

import argparse
import contextlib
import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import qgemm
import timing
from harness import isolation
from harness.compiling import Program, compile_all
from harness.contenders import Race
from harness.report import Record, Report, say

Options = argparse.Namespace


@dataclass(frozen=True)
class Section:
    """A table or a check. Its `programs` and `warm_ups` are done before any section runs."""

    run: Callable[[Report], None]
    programs: Sequence[Program] = ()
    warm_ups: Sequence[Callable[[], object]] = ()
    needs_gpu: bool = True
    races: Sequence[Race] = ()


@dataclass(frozen=True)
class Benchmark:
    """Making a section must use neither the GPU nor the compiler."""

    name: str
    sections: Mapping[str, Callable[[Options], Section]]
    add_arguments: Callable[[argparse.ArgumentParser], None]

    def make_parser(self, description: str | None = None) -> argparse.ArgumentParser:
        parser, names = make_parser(description), list(self.sections)
        parser.add_argument("--sections", "--tables", nargs="+", choices=names, default=names)
        self.add_arguments(parser)
        return parser

    def make_sections(self, options: Options) -> dict[str, Section]:
        return {f"{self.name}.{name}": self.sections[name](options) for name in options.sections}

    def main(self, description: str | None) -> int:
        parser = self.make_parser(description)
        options = parser.parse_args()
        try:
            sections = self.make_sections(options)
        except qgemm.Error as error:
            parser.error(str(error))
        return run(sections, options)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """With the options that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--results", type=Path, metavar="FILE", help="adds each result, as a line of JSON")
    add(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="after which a silent step counts as hanging",
    )
    return parser


def make_shape_parser(names: str) -> Callable[[str], tuple[int, ...]]:
    """For an option that takes sizes such as `names`, "N,K"."""

    def parse(text: str) -> tuple[int, ...]:
        shape = tuple(int(size) if size.isdecimal() else 0 for size in text.split(","))
        if len(shape) != len(names.split(",")) or any(size == 0 or size % 128 for size in shape):
            message = f"expected {names} in multiples of 128, but got {text}"
            raise argparse.ArgumentTypeError(message)
        return shape

    return parse


def run_sections(sections: Mapping[str, Section], report: Report) -> None:
    """Runs those that the report does not have yet. One that fails does not stop the others."""
    waiting = {n: each for n, each in sections.items() if not report.find("end", section=n)}
    programs = [program for section in waiting.values() for program in section.programs]
    start = time.perf_counter()
    report.attempt("Compiling", lambda: compile_all(programs, report.show_life))
    if programs:
        say(f"\nCompiled {len(set(programs))} programs in {time.perf_counter() - start:.0f} s")
    for name, section in waiting.items():
        report.section, start = name, time.perf_counter()
        say(f"\n## {name}\n")
        report.attempt(name, functools.partial(section.run, report))
        # The tuner and the sanitizer allocate without PyTorch.
        torch.cuda.empty_cache()
        seconds = time.perf_counter() - start
        report.add("end", seconds=seconds)
        say(f"\n({seconds:.0f} s)")


def _use_gpu() -> None:
    torch.set_default_device("cuda")
    torch.manual_seed(0)


def _work(sections: Mapping[str, Section], report: Report) -> None:
    if any(section.needs_gpu for section in sections.values()):
        if qgemm.gpu_chip() is None:
            return report.fail("The benchmark", "expected a GPU, but found none")
        _use_gpu()
        card, version = timing.card_name(), str(torch.__version__)
        report.add("machine", card=card, pytorch=version, cuda=torch.version.cuda)
        say(f"{card}, PyTorch {version}, microseconds per call")
    run_sections(sections, report)


def run(sections: Mapping[str, Section], options: Options) -> int:
    """The exit status: 1 if a check fails or a target is missed."""
    with contextlib.ExitStack() as stack:
        try:
            file = options.results and stack.enter_context(options.results.open("a"))
        except OSError as error:
            raise SystemExit(f"error: cannot write {options.results}: {error.strerror}") from None

        def store(record: Record) -> None:
            if file:
                print(json.dumps(record), file=file, flush=True)

        if warm_ups := [each for section in sections.values() for each in section.warm_ups]:
            start = time.perf_counter()
            isolation.warm_up(warm_ups, _use_gpu, options.patience)
            say(f"The peers compiled for {time.perf_counter() - start:.0f} s")
        report = Report(publish=store)
        isolation.supervise(functools.partial(_work, sections), report, options.patience)
        return int(report.summarize())
