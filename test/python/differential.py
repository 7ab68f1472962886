"""Compares NumPy, the evaluator and the simulator or the GPU on seeded random programs."""

import argparse
import collections
import faulthandler
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

import numpy as np

import qgemm
from qgemm.formats.format import get_format
from support.differential_cases import Case, Mixture, describe, draw_case, draw_schedules
from support.equal_reads import find_equal_reads
from support.gemm_reference import describe_difference
from support.guarded_gpu import GUARD_BYTES, Call, describe_arguments, make_poison
from support.known_chips import ALL_CHIPS, RELATIVES, gpu_runs, number
from support.product_programs import GROUPINGS, Operand, Product
from support.sass import find_early_reads, find_overwritten_operands

SECONDS_PER_SEED = 300
LAUNCHES_PER_BATCH = 100


def can_run(chip, backend):
    return backend != "gpu" or gpu_runs(chip)


def run(function, arguments, guard=GUARD_BYTES):
    if function.backend == "gpu":
        call = Call(function, arguments, guard)
        call.launch()
        return call.finish()[0]
    types = function.entry.infer_results(describe_arguments(arguments))
    results = [make_poison(*type) for type in types]
    function(*arguments, out=results)
    return results


def expect_same(who, found, expected, rows):
    difference = describe_difference(*([each[rows] for each in side] for side in (found, expected)))
    assert difference is None, f"{who}: {difference}"


def compile_case(case, schedule, backend):
    function = qgemm.compile(
        case.text(schedule), case.chip, backend, tuning="", sm_count=case.sm_count
    )
    found = [line for line in function.remarks if "warning:" in line]
    assert not found, found[0]
    return function


def compare(case, function, guard=GUARD_BYTES):
    evaluate = qgemm.compile(case.text(), case.chip, "eval")
    for m in case.rows:
        sample = case.program.sample(m)
        meaning = run(evaluate, sample.arguments)
        if sample.results is not None:
            expect_same(f"eval, M = {m}", meaning, sample.results, sample.rows)
        with warnings.catch_warnings():
            # A failed probe only warns, and the portable kernels would then hide the fault.
            warnings.simplefilter("error", RuntimeWarning)
            found = run(function, sample.arguments, guard)
        rows = sample.rows if "skip_unused_rows" in case.attributes else ...
        expect_same(f"{function.backend}, M = {m}", found, meaning, rows)


def _execute(text, *command):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]}: {done.stderr}{done.stdout}"
    return done.stdout


def simulate_probes(case, function):
    tool = qgemm.library_path().parents[1] / "bin" / "qgemm-run"
    if "probes" in function.plan:
        _execute(function.lowered, tool, "-", f"--chip={case.chip}", "--simulate-probes")


def find_ptxas():
    return os.environ.get("QGEMM_PTXAS") or "ptxas"


def assemble(case, function):
    # The ptxas of CUDA 13 takes code for sm_70 only to a later chip.
    chip = "sm_75" if case.chip == "sm_70" else case.chip
    _execute(function.ptx, find_ptxas(), f"-arch={chip}", "-O0", "-o", os.devnull, "-")


def check_registers(case, function):
    """A GPU shows these faults only now and then, and the simulator has no registers."""
    if "wgmma" not in function.ptx:
        return
    repeated = find_equal_reads(function.ptx)
    assert not repeated, f"ptxas may merge {repeated[0]} with a read of an earlier sum"
    with tempfile.NamedTemporaryFile() as cubin:
        _execute(function.ptx, find_ptxas(), f"-arch={case.chip}", "-o", cubin.name, "-")
        listing = _execute("", "nvdisasm-12", "-c", cubin.name)
    found = find_overwritten_operands(listing)
    assert not found, f"{found[0]} writes what a running wgmma reads"
    found = find_early_reads(listing)
    assert not found, f"{found[0]} reads what a running wgmma writes"


CHECKS = {
    "results": compare,
    "probes": simulate_probes,
    "ptxas": assemble,
    "registers": check_registers,
}


def check_seed(seed, backend="sim", chip=None, atom=None, checks=("results",), scale=1, say=print):
    """Raises at a fault. Returns the chip, the atoms that ran, and how many schedules were refused.

    The atoms are None if the program cannot take `atom`.
    """
    case, refused = draw_case(seed, scale), 0
    chip = chip or case.chip
    case = replace(case, chip=chip if can_run(chip, backend) else qgemm.gpu_chip())
    say(describe(case))
    for schedule, must_compile in draw_schedules(case, seed, atom):
        say(f"schedule <{schedule}>")
        try:
            function = compile_case(case, schedule, backend)
        except qgemm.Error as error:
            if must_compile or not re.match(r"<source>:\d+:\d+: error: ", str(error)):
                raise
            say(f"refused: {str(error).splitlines()[0]}")
            refused += 1
            continue
        for check in checks:
            CHECKS[check](case, function)
        atoms = {re.search(r"atom = (\w+)", each["schedule"])[1] for each in function.schedules}
        return case.chip, sorted(atoms), refused
    return case.chip, None, refused


def _check_in_worker(seed, options):
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_PER_SEED, exit=True)
    lines = []

    def say(line):
        lines.append(str(line))
        if options.verbose:
            print(f"seed {seed}: {line}", flush=True)

    try:
        return check_seed(
            seed, options.backend, options.chip, options.atom, options.checks, options.scale, say
        )
    except (AssertionError, RuntimeWarning, qgemm.Error) as error:
        return "\n  ".join([str(error)[:1500], *lines[:1], *lines[1:][-1:]])
    except Exception:
        return traceback.format_exc()
    finally:
        faulthandler.cancel_dump_traceback_later()


def run_seeds(options):
    seeds, outcomes, start = iter(range(options.first, options.end)), {}, time.monotonic()

    def work(_):
        # A process that has crashed, or whose CUDA context has, gives way to a new one.
        while True:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for seed in seeds:
                    if time.monotonic() - start > options.seconds:
                        return
                    try:
                        outcomes[seed] = process.submit(_check_in_worker, seed, options).result()
                    except BrokenProcessPool:
                        outcomes[seed] = "the process crashed or hung"
                    if isinstance(outcomes[seed], str):
                        print(f"FAULT at seed {seed}: {outcomes[seed]}", flush=True)
                        break
                else:
                    return

    with ThreadPoolExecutor(options.jobs) as threads:
        list(threads.map(work, range(options.jobs)))
    faults = sorted(seed for seed, outcome in outcomes.items() if isinstance(outcome, str))
    passed = [outcome for outcome in outcomes.values() if not isinstance(outcome, str)]
    skipped = sum(atoms is None for _, atoms, _ in passed)
    for chip in ALL_CHIPS:
        atoms = collections.Counter(
            a for ran, atoms, _ in passed if ran == chip for a in atoms or ()
        )
        if atoms:
            print(f"{chip}: {', '.join(f'{atom} {count}' for atom, count in atoms.most_common())}")
    print(
        f"{len(outcomes) - skipped} cases in {time.monotonic() - start:.0f} s, "
        f"{sum(refused for *_, refused in passed)} schedules refused, {len(faults)} faults",
        *faults,
    )
    return bool(faults)


def make_product(x, w, n=72, k=544, **options):
    x, w = (name if "float" in name else get_format(name) for name in (x, w))
    return Product(n, k, Operand(x), Operand(w), **options)


def list_families():
    """A small case of each atom, each way to fill a ring or share a tile, and each grouping."""
    halves, fp8 = make_product("float16", "float16"), make_product("fp8_1x128", "fp8_128x128")
    int4, int8 = make_product("float16", "int4_1x32_f16"), make_product("int8_row", "int8_row")
    fp4 = make_product("nvfp4", "nvfp4")
    deep = replace(fp8, k=2176)
    gated = replace(fp8, is_gated=True, output="nvfp4", output_layout="128x4")
    families = [
        ("sm_70", halves, "fma"),
        ("sm_70", int8, "dp4a"),
        ("sm_70", int4, "wmma"),
        ("sm_75", int4, "mma_sync, rows = 16, columns = 32, teams = 1"),
        ("sm_75", int8, "mma_sync, rows = 16, columns = 32, depth = 128, teams = 2"),
        ("sm_80", halves, "mma_sync, rows = 128, columns = 64"),
        ("sm_80", int4, "mma_sync, rows = 16, columns = 32, depth = 128, teams = 2"),
        ("sm_80", int4, "mma_sync, rows = 16, columns = 32, stages = 1"),
        ("sm_89", gated, "mma_sync"),
        ("sm_90a", int4, "mma_sync, rows = 16, columns = 32, teams = 1, split = 1"),
        ("sm_90a", int4, "mma_sync, rows = 16, columns = 48, depth = 128, teams = 2, split = 2"),
        ("sm_90a", int4, "mma_sync, rows = 16, columns = 32, depth = 64, teams = 4, stages = 6"),
        ("sm_90a", halves, "wgmma, cluster = 1"),
        ("sm_90a", gated, "wgmma, cluster = 2"),
        ("sm_90a", fp8, "wgmma, rows = 128, horizon = 1, turns = 2"),
        ("sm_90a", int4, "wgmma_swapped, rows = 64, cluster = 2"),
        ("sm_90a", int4, "wgmma_swapped, rows = 64, split = 2"),
        ("sm_90a", int4, "wgmma_swapped, rows = 64, columns = 64, cluster = 2, band = 1"),
        ("sm_90a", int4, "wgmma_swapped, rows = 32, columns = 64, blocks = 2, split = 2"),
        ("sm_90a", int4, "wgmma_swapped, rows = 64, depth = 128, horizon = 3"),
        ("sm_90a", deep, "wgmma, rows = 64, columns = 48, split = 2"),
        ("sm_90a", deep, "wgmma, rows = 64, columns = 64, stream = 3, cluster = 2"),
        ("sm_90a", replace(int4, k=2176), "wgmma_swapped, rows = 72, stream = 2"),
        ("sm_90a", halves, "wgmma, rows = 64, columns = 64, stores = 1"),
        ("sm_90a", make_product("fp8_row", "int4_1x128_bf16", 80, 640), "wgmma_transposed"),
        ("sm_100a", fp8, "tcgen05, cluster = 2"),
        ("sm_100a", fp4, "tcgen05_scaled"),
        ("sm_100a", make_product("mxfp8", "mxfp4", k=512), "tcgen05_scaled, cluster = 2"),
        ("sm_100a", int4, "tcgen05, cluster = 2"),
        ("sm_120a", fp4, "mma_sync_scaled"),
    ]
    cases = [(Case(program, (131,), chip), f"atom = {rest}") for chip, program, rest in families]
    for grouping in GROUPINGS:
        m = 9 if grouping == "indices" else 131
        rows = m if grouping == "masked" else None
        for program, atom in [(fp8, "wgmma"), (int4, "mma_sync")]:
            grouped = replace(program, grouping=grouping, experts=3, rows=rows)
            cases.append((Case(grouped, (m,), "sm_90a"), f"atom = {atom}"))
    for program, atom in [(fp8, "tcgen05"), (fp4, "tcgen05_scaled")]:
        grouped = replace(program, grouping="counts", experts=3)
        cases.append((Case(grouped, (131,), "sm_100a"), f"atom = {atom}"))
    # These have launches without a product, which reduce, sort, take and scatter.
    layer = Mixture((3, 64, 64, 64), 2, "mxfp4", "plain", "mxfp8", None, "row", sort=True)
    per_tensor = replace(halves, output="fp8_tensor")
    return [*cases, (Case(layer, (9,), "sm_90a"), ""), (Case(per_tensor, (131,), "sm_90a"), "")]


def run_families(options):
    own = qgemm.gpu_chip() if options.backend == "gpu" else None
    for case, schedule in list_families():
        if RELATIVES.get(own) == case.chip:
            case = replace(case, chip=own)
        if can_run(case.chip, options.backend):
            print(case.chip, schedule, getattr(case.program, "grouping", None) or "", flush=True)
            # A sanitizer would take an access to a guard for a legal one.
            compare(case, compile_case(case, schedule, options.backend), guard=0)
    print("all families agree")


def list_repeated(chip):
    """Few blocks with a long K, so that kernels outlast their launches and two fit the GPU."""
    weights = make_product("float16", "int4_1x32_f16", 128, 32768)
    split = "teams = 2, split = 4" if number(chip) >= 90 else "teams = 4"
    experts = make_product("float16", "float16", 128, 8192, grouping="counts", experts=4)
    cases = [
        (Case(weights, (5,), chip), f"atom = mma_sync, rows = 8, columns = 32, {split}"),
        (Case(experts, (150,), chip), ""),
    ]
    if chip == "sm_90a":
        dense = Case(make_product("float16", "float16", 256, 16384), (150,), chip)
        cases += [
            (dense, f"atom = wgmma, rows = 64, columns = 64, {sharing}")
            for sharing in ("split = 3", "stream = 8")
        ]
        scaled = Case(make_product("fp8_row", "fp8_1x128", 256, 16384), (150,), chip)
        cases.append((scaled, "atom = wgmma_transposed, columns = 256, stream = 4"))
    return cases


def repeat(function, arguments, count, streams, guard=GUARD_BYTES):
    """Launches `count` times on each stream, and returns how many results differ from the first."""
    first = [result.tobytes() for result in run(function, arguments, guard)]
    calls = {stream: Call(function, arguments, guard, LAUNCHES_PER_BATCH) for stream in streams}
    wrong = 0
    for done in range(0, count, LAUNCHES_PER_BATCH):
        batch = min(count - done, LAUNCHES_PER_BATCH)
        for copy in range(batch):
            for stream, call in calls.items():
                call.launch(copy, stream)
        for stream, call in calls.items():
            for results in call.finish(stream)[:batch]:
                wrong += [result.tobytes() for result in results] != first
            call.poison_again()
    return wrong


def run_repeats(options):
    import torch

    streams, failed = [torch.cuda.Stream() for _ in range(2)], False
    for case, schedule in list_repeated(qgemm.gpu_chip()):
        function = compile_case(case, schedule, "gpu")
        compare(case, function)
        # Exact sums would hide a change in their order.
        x, *rest = case.program.sample(case.rows[0]).arguments
        x = np.random.default_rng(0).standard_normal(x.shape).astype(x.dtype)
        for used in (1, 2):
            handles = [stream.cuda_stream for stream in streams[:used]]
            wrong = repeat(function, [x, *rest], options.count, handles)
            name = schedule or "grouped"
            print(f"{name}, streams = {used}: {wrong} of {used * options.count} results differ")
            failed |= wrong > 0
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(required=True)
    seeds = modes.add_parser("seeds", help="checks the seeds from FIRST up to but without END")
    seeds.add_argument("first", type=int)
    seeds.add_argument("end", type=int)
    seeds.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    seeds.add_argument("--chip", choices=ALL_CHIPS, help="in place of the drawn one")
    seeds.add_argument("--atom", help="draws only its schedules, and skips what cannot take it")
    seeds.add_argument("--seconds", type=float, default=np.inf, help="starts no seed after these")
    seeds.add_argument(
        "--checks", nargs="*", choices=CHECKS, default=["results"], help="with none, only compiles"
    )
    seeds.add_argument("--scale", type=int, default=1, help="multiplies M and N")
    seeds.add_argument("--verbose", action="store_true", help="prints each case and schedule")
    families = modes.add_parser("families", help="checks a small case of each kind of schedule")
    for mode, action in [(seeds, run_seeds), (families, run_families)]:
        mode.add_argument("--backend", choices=["sim", "gpu"], default="sim")
        mode.add_argument("--ptxas", help="assembles with it, and lets only its cubins run")
        mode.set_defaults(action=action)
    repeats = modes.add_parser("repeat", help="requires the same bits from many launches")
    repeats.add_argument("--count", type=int, default=10_000)
    repeats.set_defaults(action=run_repeats, backend="gpu", ptxas=None)
    options = parser.parse_args()
    if options.ptxas:
        if not shutil.which(options.ptxas):
            parser.error(f"expected a program for --ptxas, but got {options.ptxas}")
        # The driver would otherwise assemble the PTX itself where it refuses a cubin.
        os.environ.update(QGEMM_PTXAS=options.ptxas, CUDA_DISABLE_PTX_JIT="1")
    if options.backend == "gpu" and qgemm.gpu_chip() is None:
        parser.error("expected a GPU, but found none")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(QGEMM_CACHE_DIR=cache, OPENBLAS_NUM_THREADS="1")
        return int(bool(options.action(options)))


if __name__ == "__main__":
    sys.exit(main())
