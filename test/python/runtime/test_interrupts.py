"""Ctrl-C ends a run on the CPU, which would otherwise not end within any test's patience."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from support.simulator_kernels import Kernel, ptx

ENDLESS_LOOP = Kernel(ptx("again: bra again;")).text(np.zeros(8, np.uint32))
ENDLESS_GRID = Kernel("", blocks=2**31 - 1).text(np.zeros(8, np.uint32))
ENDLESS_SUM = """func.func @f(%x: tensor<8xi32>) -> tensor<f32> {
  %o = tensor.empty() : tensor<f32>
  %t = tensor.empty() : tensor<16000xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i)>, affine_map<(i, j, k) -> (j)>,
                       affine_map<(i, j, k) -> (k)>, affine_map<(i, j, k) -> ()>],
      iterator_types = ["reduction", "reduction", "reduction"]}
      ins(%t, %t, %t : tensor<16000xi8>, tensor<16000xi8>, tensor<16000xi8>)
      outs(%o : tensor<f32>) {
  ^bb0(%a: i8, %b: i8, %c: i8, %sum: f32):
    %x1 = arith.sitofp %a : i8 to f32
    %new = arith.addf %sum, %x1 : f32
    linalg.yield %new : f32
  } -> tensor<f32>
  return %y : tensor<f32>
}"""
SCRIPT = """
import os, signal, sys, threading, numpy, qgemm
signal.signal(signal.SIGINT, signal.default_int_handler)
function = qgemm.compile(sys.argv[1], "sm_90a", sys.argv[2])
for attempt in range(2):
    try:
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        function(numpy.zeros(8, numpy.uint32))
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    monkeypatch.setenv("QGEMM_SIM_TIME_LIMIT", "1e9")


@pytest.mark.parametrize(
    ("text", "backend"),
    [(ENDLESS_LOOP, "sim"), (ENDLESS_GRID, "sim"), (ENDLESS_SUM, "eval")],
    ids=["loop", "grid", "evaluator"],
)
def test_python_raises_and_can_go_on(tool, text, backend):
    assert (
        tool(sys.executable, "-c", SCRIPT, text, backend, timeout=120).stdout == "interrupted\n" * 2
    )


def test_qgemm_run_dies_of_the_signal(build_dir):
    command = build_dir / "bin/qgemm-run", "-", "--backend=sim", "--chip=sm_90a"
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.communicate(ENDLESS_LOOP, timeout=1)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
