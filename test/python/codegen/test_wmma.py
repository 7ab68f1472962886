"""The smallest product on Volta's tensor cores, with the weights as [N, K] and as [K, N]."""

import re
from pathlib import Path

import numpy as np
import pytest

import qgemm

PROGRAMS = {
    "col": """
func.func @product(%a: tensor<16x256xf16>, %b: tensor<16x256xf16>) -> tensor<16x16xf32> {
  %c = qgemm.matmul %a, %b : tensor<16x256xf16>, tensor<16x256xf16> -> tensor<16x16xf32>
  return %c : tensor<16x16xf32>
}""",
    "row": """
func.func @product(%a: tensor<16x256xf16>, %b: tensor<256x16xf16>) -> tensor<16x16xf32> {
  %empty = tensor.empty() : tensor<16x256xf16>
  %w = linalg.transpose ins(%b : tensor<256x16xf16>) outs(%empty : tensor<16x256xf16>)
      permutation = [1, 0]
  %c = qgemm.matmul %a, %w : tensor<16x256xf16>, tensor<16x256xf16> -> tensor<16x16xf32>
  return %c : tensor<16x16xf32>
}""",
}
pytestmark = pytest.mark.parametrize("order", PROGRAMS)


def store(b, order):
    return np.ascontiguousarray(b.T if order == "row" else b)


def test_sums_are_exact(device_backend, order):
    a, b = np.random.default_rng(0).integers(-9, 10, (2, 16, 256)).astype(np.float16)
    found = qgemm.compile(PROGRAMS[order], "sm_70", device_backend)(a, store(b, order))
    np.testing.assert_array_equal(found, a.astype(float) @ b.astype(float).T)


def test_the_sums_stay_in_registers(order, tool, tmp_path):
    ptx = qgemm.compile(PROGRAMS[order], "sm_70", "eval").ptx
    assert ptx.count(f"wmma.mma.sync.aligned.row.{order}.m16n16k16.f32.f32") == 16
    assert (ptx.count("wmma.load.c"), ptx.count("wmma.store.d")) == (0, 1)
    source, cubin = tmp_path / "kernel.ptx", tmp_path / "kernel.cubin"
    source.write_text(ptx)
    report = tool("ptxas-12", "-v", "-arch=sm_70", source, "-o", cubin).stderr
    assert " 0 bytes stack frame" in report
    # Only a disassembler of CUDA 12 knows this chip.
    code = tool("nvdisasm-12", "-c", cubin).stdout
    assert code.count("HMMA.884") == 256
    assert not re.search(r"\b(LDL|STL)\b", code)


@pytest.mark.gpu
def test_every_word_is_that_of_cudas_own_wmma(order, tool, tmp_path):
    reference = tmp_path / "reference"
    tool("nvcc", "-arch=native", Path(__file__).with_name("wmma_reference.cu"), "-o", reference)
    function = qgemm.compile(PROGRAMS[order], "sm_70", "gpu")
    a, b = np.random.default_rng(0).standard_normal((2, 16, 256)).astype(np.float16)
    signs = np.resize(np.float16([1, -1]), 256)
    for lhs, rhs in [(a, b), (np.abs(a) * signs, np.abs(b))]:
        operands = lhs, store(rhs, order)
        data = b"".join(operand.tobytes() for operand in operands)
        expected = tool(str(reference), order, input=data, text=False).stdout
        assert function(*operands).tobytes() == expected
