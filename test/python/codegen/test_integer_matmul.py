"""Products of 8-bit codes with zero points, against NumPy's integers."""

from dataclasses import dataclass

import numpy as np
import pytest

import qgemm
from support.gemm_programs import list_launches
from support.gemm_reference import assert_same_bits

PARALLEL = 'iterator_types = ["parallel", "parallel"]'
EACH = "affine_map<(i, j) -> (i, j)>"


@dataclass(frozen=True)
class Operand:
    dtype: type = np.int8
    zeros: str | None = None  # "tensor" or "row"
    column_major: bool = False

    def arrays(self, random, rows, depth):
        limits = np.iinfo(self.dtype)
        codes, zeros = (
            random.integers(limits.min, limits.max + 1, shape, self.dtype)
            for shape in ((rows, depth), (rows if self.zeros == "row" else 1, 1))
        )
        # The farthest that a code can be from its zero point.
        codes[0], zeros[0] = limits.max, limits.min
        exact = codes.astype(np.int64) - (zeros if self.zeros else 0)
        scales = random.uniform(0.5, 2, zeros.shape).astype(np.float32)
        return [codes.T if self.column_major else codes, zeros, scales], exact

    def write(self, name, rows, depth, element):
        """The arguments, and the lines that define `name` as i32 or as scaled f32."""
        is_unsigned = self.dtype == np.uint8
        blocks = f"{rows if self.zeros == 'row' else 1}x1"
        stored = f"{depth}x{rows}" if self.column_major else f"{rows}x{depth}"
        codes, zeros, scales = (
            f"tensor<{stored}xi8>",
            f"tensor<{blocks}xi8>",
            f"tensor<{blocks}xf32>",
        )
        arguments = f"{name}q: {codes}, {name}z: {zeros}, {name}s: {scales}"
        result = f"tensor<{rows}x{depth}x{element}>"
        lines = f"{name}n = tensor.dim {name}q, %c{int(self.column_major)} : {codes}\n"
        sizes = f"{name}n" * (rows == "?")
        read = f"affine_map<(i, j) -> ({'j, i' if self.column_major else 'i, j'})>"
        if element == "i32":
            extend = "arith.extui" if is_unsigned else "arith.extsi"
            row = "i" if self.zeros == "row" else "0"
            return arguments, lines + f"""
              {name}e = tensor.empty({sizes}) : {result}
              {name} = linalg.generic {{
                  indexing_maps = [{read}, affine_map<(i, j) -> ({row}, 0)>, {EACH}], {PARALLEL}}}
                  ins({name}q, {name}z : {codes}, {zeros}) outs({name}e : {result}) {{
              ^bb0(%code: i8, %zero: i8, %unused: i32):
                %0 = {extend} %code : i8 to i32
                %1 = {extend} %zero : i8 to i32
                %2 = arith.subi %0, %1 : i32
                linalg.yield {"%2" if self.zeros else "%0"} : i32
              }} -> {result}"""  # fmt: skip
        matrix = f"tensor<{rows}x{depth}xi8>"
        if self.column_major:
            lines += f"""
              {name}e = tensor.empty({sizes}) : {matrix}
              {name}t = linalg.transpose ins({name}q : {codes}) outs({name}e : {matrix})
                  permutation = [1, 0]"""
        fields = (
            f"i8{', unsigned' * is_unsigned}, block = [{1 if self.zeros == 'row' else 'all'}, all]"
        )
        return arguments, lines + f"""
          {name} = qgemm.dequantize {name}{"t" if self.column_major else "q"}, {name}s
              {f"zero({name}z : {zeros})" if self.zeros else ""}
              format(#qgemm.format<{fields}, scale = f32{", zero = i8" if self.zeros else ""}>)
              : {matrix}, {scales} -> {result}"""  # fmt: skip


def program(a, b, m, n, k, operands="i32", result="i32", schedule=""):
    """A result of i8 is requantized with a step of 2^10 and a zero point of 3."""
    (a_arguments, a_lines), (b_arguments, b_lines) = (
        a.write("%a", m, k, operands),
        b.write("%b", n, k, operands),
    )
    product, returned = (f"tensor<{m}x{n}x{e}>" for e in (result.replace("i8", "f32"), result))
    attributes = f"{{qgemm.schedule = #qgemm.schedule<{schedule}>}}" if schedule else ""
    epilogue = f"""
      %step = arith.constant dense<1024.0> : tensor<f32>
      %three = arith.constant dense<3> : tensor<i8>
      %y = qgemm.quantize %c scales(%step : tensor<f32>) zero(%three : tensor<i8>)
          format(#qgemm.format<i8, block = [all, all], scale = f32, zero = i8>) : {product}"""
    return f"""
    func.func @f({a_arguments}, {b_arguments}) -> {returned} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {a_lines}
      {b_lines}
      %c = qgemm.matmul %a, %b {attributes}
          : tensor<{m}x{k}x{operands}>, tensor<{n}x{k}x{operands}> -> {product}
      {epilogue if result == "i8" else ""}
      return {"%y" if result == "i8" else "%c"} : {returned}
    }}"""


def case(a, b, m, n, k):
    random = np.random.default_rng(0)
    (a_arrays, a_exact), (b_arrays, b_exact) = a.arrays(random, m, k), b.arrays(random, n, k)
    return a_arrays + b_arrays, a_exact @ b_exact.T


PAIRS = {
    "signed": (Operand(), Operand()),
    "unsigned": (Operand(np.uint8), Operand(np.uint8)),
    "lhs_zero": (Operand(np.uint8, "tensor"), Operand()),
    "rhs_zeros": (Operand(), Operand(np.int8, "row")),
    "both_zeros": (Operand(np.int8, "row"), Operand(np.uint8, "row")),
    "lhs_columns": (Operand(np.uint8, "row", True), Operand(np.int8, "tensor")),
    "rhs_columns": (Operand(np.int8, "tensor"), Operand(np.uint8, "row", True)),
    "both_columns": (Operand(column_major=True), Operand(column_major=True)),
}


@pytest.mark.parametrize(
    ("schedule", "instruction", "m", "n", "k"),
    [
        ("", "mma.sync", 5, 24, 77),
        ("atom = wgmma", "wgmma.mma_async", 72, 80, 256),
        ("atom = dp4a", "dp4a.s32.s32", 11, 36, 80),
    ],
)
@pytest.mark.parametrize("pair", PAIRS)
def test_integers_are_summed_exactly(device_backend, pair, schedule, instruction, m, n, k):
    text = program(*PAIRS[pair], m, n, k, schedule=schedule)
    function = qgemm.compile(text, backend=device_backend)
    arguments, exact = case(*PAIRS[pair], m, n, k)
    assert_same_bits(function(*arguments), [exact.astype(np.int32)])
    assert instruction in function.ptx or function.plan["chip"] == "sm_70"
    if not schedule:
        assert len(list_launches(function.plan)) == 1


@pytest.mark.parametrize(("m", "k"), [(1, 77), (70, 64)])
def test_dp4a_is_the_default_without_integer_tensor_cores(m, k):
    function = qgemm.compile(program(*PAIRS["lhs_zero"], m, 67, k), "sm_70", "sim")
    arguments, exact = case(*PAIRS["lhs_zero"], m, 67, k)
    assert_same_bits(function(*arguments), [exact.astype(np.int32)])
    assert "dp4a.s32.s32" in function.ptx


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (5, 128), (6, 16), (8, 64)])
def test_dp4a_takes_narrow_weights_and_block_scales(device_backend, bits, block):
    """Narrower codes have zero points. Those of 4 bits are packed, the others take a byte."""
    m, n, k, has_zeros = 3, 40, 416, bits < 8
    random, blocks = np.random.default_rng(0), -(-k // block)
    a, a_scales = random.integers(-128, 128, (m, k)), 2.0 ** random.integers(0, 2, (m, k // 32))
    w, zeros = (random.integers(0, 1 << min(bits, 7), shape) for shape in ((n, k), (n, blocks)))
    w_scales = 2.0 ** random.integers(0, 2, (n, blocks))
    stored = w[:, ::2] | w[:, 1::2] << 4 if bits == 4 else w
    bytes, codes = f"tensor<{n}x{stored.shape[1]}xi8>", f"tensor<{n}x{k}xi{bits}>"
    per_block = f"tensor<{n}x{blocks}x"
    narrow = (
        f"arith.trunci %bytes : {bytes} to"
        if bits in (5, 6)
        else f"qgemm.unpack %bytes : {bytes} ->"
    )
    operands, fields = "", ""
    if has_zeros:
        operands, fields = f"zero(%narrow : {per_block}i{bits}>)", f", zero = i{bits}"
    text = f"""
    func.func @f(%a: tensor<{m}x{k}xi8>, %s: tensor<{m}x{k // 32}xf32>, %bytes: {bytes},
                 %t: {per_block}f32>, %z: {per_block}i32>) -> tensor<{m}x{n}xf32> {{
      %x = qgemm.dequantize %a, %s format(#qgemm.format<i8, block = [1, 32], scale = f32>)
          : tensor<{m}x{k}xi8>, tensor<{m}x{k // 32}xf32> -> tensor<{m}x{k}xf32>
      %codes = {narrow} {codes}
      %narrow = arith.trunci %z : {per_block}i32> to {per_block}i{bits}>
      %w = qgemm.dequantize %codes, %t {operands} format(#qgemm.format<
          i{bits}{", unsigned" * has_zeros}, block = [1, {block}], scale = f32{fields}>)
          : {codes}, {per_block}f32> -> tensor<{n}x{k}xf32>
      %y = qgemm.matmul %x, %w {{qgemm.schedule = #qgemm.schedule<atom = dp4a>}}
          : tensor<{m}x{k}xf32>, tensor<{n}x{k}xf32> -> tensor<{m}x{n}xf32>
      return %y : tensor<{m}x{n}xf32>
    }}"""
    function = qgemm.compile(text, backend=device_backend)
    found = function(
        np.int8(a), np.float32(a_scales), np.uint8(stored), np.float32(w_scales), np.int32(zeros)
    )
    group = np.arange(k) // block
    x, weights = a * a_scales.repeat(32, 1), (w - zeros[:, group] * has_zeros) * w_scales[:, group]
    assert (np.abs(x) @ np.abs(weights).T).max() < 2**24
    assert_same_bits(found, [np.float32(x @ weights.T)])
    assert "dp4a.s32.s32" in function.ptx
    assert len(list_launches(function.plan)) == 1


@pytest.mark.parametrize("result", ["f32", "i8"])
def test_any_rows_to_floats_and_requantized(device_backend, result):
    pair = PAIRS["both_zeros"]
    function = qgemm.compile(program(*pair, "?", 40, 320, result=result), backend=device_backend)
    for m in (1, 13, 70, 131):
        arguments, exact = case(*pair, m, 40, 320)
        expected = exact.astype(np.float32)
        if result == "i8":
            expected = np.clip(np.rint(expected / 1024) + 3, -128, 127).astype(np.int8)
        assert_same_bits(function(*arguments), [expected])


@pytest.mark.parametrize("pair", ["unsigned", "lhs_zero", "both_zeros", "rhs_columns"])
def test_scales_follow_the_exact_sum(device_backend, pair):
    text = program(*PAIRS[pair], 70, 40, 512, "f32", "f32", "atom = wgmma")
    arguments, exact = case(*PAIRS[pair], 70, 40, 512)
    expected = exact.astype(np.float32) * arguments[2] * arguments[5].T
    assert_same_bits(qgemm.compile(text, backend=device_backend)(*arguments), [expected])


def test_integers_wrap_but_floats_do_not(backend):
    pair, k = (Operand(np.uint8, "row"), Operand(np.uint8, "row")), 33 * 1024
    arguments, exact = case(*pair, 2, 3, k)
    assert exact[0, 0] > 2**31
    found = qgemm.compile(program(*pair, 2, 3, k), backend=backend)(*arguments)
    assert_same_bits(found, [exact.astype(np.int32)])
    found = qgemm.compile(program(*pair, 2, 3, k, "f32", "f32"), backend=backend)(*arguments)
    expected = exact * arguments[2] * arguments[5].T
    np.testing.assert_allclose(found[0, 0], expected[0, 0], rtol=k * 2.0**-23)
