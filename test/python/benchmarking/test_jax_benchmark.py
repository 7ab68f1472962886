"""The race between JAX and PyTorch, on the CPU."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "benchmarks/jax_call.py"


@pytest.mark.skipif(not (find_spec("jax") and find_spec("torch")), reason="needs jax and torch")
def test_both_frameworks_get_the_same_results(tool, examples):
    flags = ["--backend=sim", "--rows=3", "--calls=2"]
    run = tool(sys.executable, SCRIPT, examples / "user_swiglu_nvfp4.mlir", *flags, check=False)
    assert len(re.findall(r"^\| (PyTorch|JAX)", run.stdout, re.MULTILINE)) == 3, run.stderr
    assert "The results are the same" in run.stdout
