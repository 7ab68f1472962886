"""A quick, seeded set of the mutants of test/fuzz."""

import importlib
from collections import Counter
from pathlib import Path

import pytest


@pytest.fixture
def mutator(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "fuzz")
    return importlib.import_module("mutate_passes")


def test_no_mutant_crashes_a_pass(mutator, build_dir):
    outcomes, pipelines = Counter(), set()
    for seed in range(len(mutator.CHIPS)):
        for trial in mutator.run_seed(str(build_dir / "bin/qgemm-opt"), seed, mutants=3):
            assert trial.outcome != "finding", f"{trial.pipeline}\n{trial.log}\n{trial.text}"
            outcomes[trial.outcome] += 1
            pipelines.add(trial.pipeline)
    assert outcomes["passed"] > 100 and outcomes["refused"] > 5, outcomes
    assert "builtin.module(qgemm-lower-async{chip=sm_90a})" in pipelines


@pytest.mark.parametrize("seed", [2, 3], ids=["text", "bytecode"])
def test_no_damage_crashes_the_reader(mutator, build_dir, seed):
    trials = importlib.import_module("mutate_bytes").run_seed(build_dir / "bin/qgemm-opt", seed, 80)
    outcomes = Counter()
    for _, outcome, log in trials:
        assert outcome != "finding", log
        outcomes[outcome] += 1
    assert outcomes["passed"] and outcomes["refused"], outcomes


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("echo Pass Manager with >&2; kill -SEGV $$", "finding"),
        ("kill -SEGV $$", "finding"),
        ("exit 1", "finding"),
        ("echo error: >&2; exit 1", "invalid"),
        ("echo Pass Manager with error: >&2; exit 1", "refused"),
        ("exit 0", "passed"),
    ],
)
def test_outcomes_are_told_apart(mutator, tmp_path, script, outcome):
    opt = tmp_path / "opt"
    opt.write_text(f"#!/bin/sh\ncat >/dev/null\n{script}\n")
    opt.chmod(0o755)
    assert mutator.try_pass(str(opt), "", "").outcome == outcome


def test_evaluator_refuses_a_dimension_that_mlir_overlooks(tool, tmp_path):
    path = tmp_path / "collapse.mlir"
    path.write_text("""func.func @f(%x: tensor<?x2xf32>) -> tensor<?xf32> {
      %y = tensor.collapse_shape %x [[1099511627776, 1]] : tensor<?x2xf32> into tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    process = tool("qgemm-run", path, "--backend=eval", "--size=3", check=False)
    assert "expected each dimension in turn" in process.stderr
