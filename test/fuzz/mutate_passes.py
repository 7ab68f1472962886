"""Runs each pass alone on mutations of the IR that it usually gets.

A pass may succeed or report an error. Anything else is a finding: a signal, a failure without a
message, or more time or memory than any real program needs.
"""

import argparse
import os
import random
import re
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mutations import graft, mutate

TESTS = Path(__file__).parents[1] / "lit"
EXAMPLES = Path(__file__).parents[2] / "examples"
CHIPS = ["sm_70", "sm_75", "sm_80", "sm_90a", "sm_100a", "sm_120a"]
LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 10, resource.RLIMIT_AS: 4 << 30}
# A sanitizer is slower, and reserves terabytes of addresses.
if "ASAN_OPTIONS" in os.environ:
    LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 60}
FUNCTION = re.compile(r'^  "func\.func".*?^  \}\)[^\n]*\n', re.MULTILINE | re.DOTALL)


@dataclass
class Trial:
    pipeline: str
    text: str
    # "passed", "refused", "finding", or "invalid" if the mutant does not verify.
    outcome: str
    log: str


def run_opt(opt: str, text: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    process = subprocess.Popen(
        [opt, "--mlir-disable-threading", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="surrogateescape",
        env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"},
    )
    # It waits for its input, so the limits are in time.
    for kind, limit in LIMITS.items():
        resource.prlimit(process.pid, kind, (limit, limit))
    output, errors = process.communicate(text)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def list_passes(opt: str, chip: str) -> list[str]:
    """The passes of the whole pipeline, each as a pipeline of its own."""
    dump = run_opt(opt, "", f"--qgemm-lower-to-nvvm=chip={chip}", "--dump-pass-pipeline").stderr
    passes = []
    for indent, name in re.findall(r"^( +)([\w-]+(?:\{.*\})?),?$", dump, re.MULTILINE):
        name = re.sub(r" [\w-]+=(?=[ }])", "", name)
        passes.append(f"builtin.module({name if indent == '  ' else f'gpu.module({name})'})")
    return passes


def try_pass(opt: str, pipeline: str, text: str) -> Trial:
    options = ["--dump-pass-pipeline", "--mlir-print-op-on-diagnostic=false", "-o", os.devnull]
    process = run_opt(opt, text, f"--pass-pipeline={pipeline}", *options)
    # The pipeline is printed once the input has been verified.
    is_valid = "Pass Manager with" in process.stderr
    if process.returncode == 0:
        outcome = "passed"
    elif process.returncode == 1 and "error:" in process.stderr:
        outcome = "refused" if is_valid else "invalid"
    else:
        outcome = "finding"
    return Trial(pipeline, text, outcome, f"exit status {process.returncode}\n{process.stderr}")


def keep_one_function(rng: random.Random, text: str) -> str:
    """A smaller module makes for faster trials."""
    functions = FUNCTION.findall(text)
    kept = rng.choice(functions or [""])
    for function in functions:
        alone = re.sub(r'qgemm\.copy_of = "\w+"(, )?', "", function)
        text = text.replace(function, alone if function == kept else "")
    return text


def try_mutants(
    opt: str, seed: str, count: int, pipeline: str, others: list[str], texts: list[str]
) -> Iterator[Trial]:
    """Mutates the last of `texts`, which is for `pipeline`. The rest give ops to graft."""
    parent = texts[-1]
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        tried = rng.choice(others) if rng.random() < 0.1 else pipeline
        if rng.random() < 0.1:
            tried = re.sub(r"sm_\w+", rng.choice(CHIPS), tried)
        if tried != pipeline and rng.random() < 0.7:
            mutant = parent
        elif rng.random() < 0.07:
            mutant = graft(rng, parent, rng.choice(texts))
        else:
            mutant = mutate(rng, parent)
        trial = try_pass(opt, tried, mutant)
        yield trial
        # Edits that the pass accepts pile up for a while.
        if trial.outcome == "passed":
            parent = mutant if tried == pipeline and rng.random() < 0.7 else texts[-1]


def run_test_seed(opt: str, seed: int, mutants: int, only: str = "") -> Iterator[Trial]:
    """Starts from the cases of a lit test, which are small and hold ops that examples lack."""
    rng = random.Random(seed)
    passes = list_passes(opt, CHIPS[seed % len(CHIPS)])
    wanted = [name for name in passes if "qgemm-" in name and re.search(only, name)]
    tests = []
    for path in sorted(TESTS.rglob("*.mlir")):
        first = re.search(r"RUN: qgemm-opt .*?(qgemm-[\w-]+)", path.read_text())
        tests += [(path, name) for name in wanted if first and first[1] in name]
    path, pipeline = rng.choice(tests)
    cases = path.read_text().split("// -----")
    texts = []
    for case in rng.sample(cases, min(len(cases), 4)):
        if text := run_opt(opt, case, "--mlir-print-op-generic").stdout:
            texts.append(text)
            yield from try_mutants(opt, f"{seed} {len(texts)}", mutants, pipeline, wanted, texts)


def run_seed(opt: str, seed: int, mutants: int, only: str = "") -> Iterator[Trial]:
    """Takes one example through the pipeline of one chip, and tries mutants before each pass."""
    rng = random.Random(seed)
    chip = CHIPS[seed % len(CHIPS)]
    example = rng.choice(sorted([*EXAMPLES.glob("*.mlir"), *EXAMPLES.glob("moe/*.mlir")]))
    passes = list_passes(opt, chip)
    wanted = [name for name in passes if "qgemm-" in name and re.search(only, name)]
    text = run_opt(opt, example.read_text(), "--mlir-print-op-generic").stdout
    history = []
    is_whole = rng.random() < 0.1
    for pipeline in passes[: passes.index(wanted[-1]) + 1]:
        # Long modules get fewer trials, so that each pass takes about as long.
        count = -(-mutants * 1000 // max(text.count("\n"), 1000)) if pipeline in wanted else 0
        history.append(text)
        yield from try_mutants(opt, f"{seed} {pipeline}", count, pipeline, wanted, history[-8:])
        if "add-fallbacks" in pipeline and not is_whole:
            text = keep_one_function(rng, text)
            continue
        step = run_opt(opt, text, f"--pass-pipeline={pipeline}", "--mlir-print-op-generic")
        if step.returncode != 0:
            yield try_pass(opt, pipeline, text)
            return
        text = step.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opt", default="build/bin/qgemm-opt", help="the qgemm-opt to test")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=60, help="how many seeds to run")
    parser.add_argument("--mutants", type=int, default=20, help="for each seed and pass")
    parser.add_argument("--passes", default="", help="a regular expression for the passes to try")
    parser.add_argument("--from-tests", action="store_true", help="start from the lit tests")
    parser.add_argument("--findings", type=Path, default=Path("build/findings"))
    options = parser.parse_args()
    run = run_test_seed if options.from_tests else run_seed
    outcomes: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.seeds):
        for number, trial in enumerate(run(options.opt, seed, options.mutants, options.passes)):
            outcomes[trial.outcome] += 1
            if trial.outcome == "finding":
                options.findings.mkdir(parents=True, exist_ok=True)
                path = options.findings / f"{seed}-{number}.mlir"
                path.write_text(f"// --pass-pipeline='{trial.pipeline}'\n{trial.text}")
                path.with_suffix(".log").write_text(trial.log, errors="replace")
                print(f"{path}: {trial.pipeline}")
        print(f"after seed {seed}: {dict(outcomes)}", flush=True)
    return 1 if outcomes["finding"] else 0


if __name__ == "__main__":
    sys.exit(main())
