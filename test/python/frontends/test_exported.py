"""A gated MLP with scales per 32 weights, as JAX and PyTorch export it:

    h = (silu(x @ decode(gate).T) * (x @ decode(up).T)).astype(bf16)
    y = (h @ decode(down).T).astype(bf16)

It decodes and sums in f32. JAX's codes are INT4 of shape [N, K / 32, 32], and PyTorch's INT8.

torch_fp8_mlp.mlir is the first line alone, with x, the weights and h in FP8 blocks of 128. It
divides them with `view(rows, -1, 128)`, for any number of rows.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qgemm

EXPORTED = Path(__file__).with_name("exported")
SHAPES = {"gate": (256, 128), "up": (256, 128), "down": (128, 256)}


FP8 = "format(#qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>)"
GATE = """%gated = linalg.map ins(%g, %u : !h, !h) outs(%g : !h) (%a: f32, %b: f32, %out: f32) {
    %one = arith.constant 1.0 : f32
    %0 = arith.negf %a : f32
    %1 = math.exp %0 : f32
    %2 = arith.addf %1, %one : f32
    %3 = arith.divf %one, %2 : f32
    %4 = arith.mulf %3, %a : f32
    %5 = arith.mulf %4, %b : f32
    linalg.yield %5 : f32
  }"""
FP8_IN_DIALECT = f"""!h = tensor<?x256xf32>
!w = tensor<256x256xf32>
!x_codes = tensor<?x256xf8E4M3FN>
!x_scales = tensor<?x2xf32>
!codes = tensor<256x256xf8E4M3FN>
!scales = tensor<256x2xf32>
func.func @main(%xq: !x_codes, %xs: !x_scales, %gq: !codes, %gs: !scales, %uq: !codes, %us: !scales)
    -> (!x_codes, !x_scales) {{
  %x = qgemm.dequantize %xq, %xs {FP8} : !x_codes, !x_scales -> !h
  %gate = qgemm.dequantize %gq, %gs {FP8} : !codes, !scales -> !w
  %up = qgemm.dequantize %uq, %us {FP8} : !codes, !scales -> !w
  %g = qgemm.matmul %x, %gate : !h, !w -> !h
  %u = qgemm.matmul %x, %up : !h, !w -> !h
  {GATE}
  %q, %s = qgemm.quantize %gated {FP8} : !h
  return %q, %s : !x_codes, !x_scales
}}"""


def write_in_dialect(rows, bits):
    arguments, ops = [f"%x: tensor<{rows}x128xbf16>"], []
    for name, (n, k) in SHAPES.items():
        stored, codes = f"tensor<{n}x{k * bits // 8}xi8>", f"tensor<{n}x{k}xi{bits}>"
        scales = f"tensor<{n}x{k // 32}xbf16>"
        arguments += [f"%{name}_i8: {stored}", f"%{name}_scales: {scales}"]
        if bits == 4:
            ops += [f"%{name}_i4 = qgemm.unpack %{name}_i8 : {stored} -> {codes}"]
        ops += [
            f"%{name} = qgemm.dequantize %{name}_i{bits}, %{name}_scales "
            f"format(#qgemm.format<i{bits}, block = [1, 32], scale = bf16>) "
            f": {codes}, {scales} -> tensor<{n}x{k}xf32>"
        ]
    return f"""!x = tensor<{rows}x128xbf16>
!h = tensor<{rows}x256xf32>
func.func @main({", ".join(arguments)}) -> !x {{
  {" ".join(ops)}
  %g = qgemm.matmul %x, %gate : !x, tensor<256x128xf32> -> !h
  %u = qgemm.matmul %x, %up : !x, tensor<256x128xf32> -> !h
  {GATE}
  %h = arith.truncf %gated : !h to tensor<{rows}x256xbf16>
  %sum = qgemm.matmul %h, %down
      : tensor<{rows}x256xbf16>, tensor<128x256xf32> -> tensor<{rows}x128xf32>
  %y = arith.truncf %sum : tensor<{rows}x128xf32> to !x
  return %y : !x
}}"""


IN_DIALECT = {
    "jax": write_in_dialect(16, 4),
    "torch": write_in_dialect("?", 8),
    "torch_fp8": FP8_IN_DIALECT,
}


@pytest.mark.parametrize("front_end", IN_DIALECT)
def test_the_launches_are_those_of_the_dialect(front_end):
    def describe(source):
        function = qgemm.compile(source, "sm_90a", "sim")
        assert all(matmul["fast"] for matmul in function.schedules)
        launches = function.plan["functions"][0]["launches"]
        return [
            [
                {key: value for key, value in each.items() if key != "parameters"}
                for each in launches
            ],
            [matmul["schedule"] for matmul in function.schedules],
        ]

    assert describe(EXPORTED / f"{front_end}_mlp.mlir") == describe(IN_DIALECT[front_end])


@pytest.mark.parametrize("front_end", ["jax", "torch"])
def test_the_numbers(backend, front_end):
    random = np.random.default_rng(0)
    x = random.normal(size=(16, 128)).astype(ml_dtypes.bfloat16)
    arguments, weights = [x], []
    for n, k in SHAPES.values():
        codes = random.integers(-8, 8, (n, k), np.int8)
        scales = random.uniform(0.01, 0.03, (n, k // 32)).astype(x.dtype)
        weights.append(codes * np.float64(scales).repeat(32, 1))
        packed = (codes[:, ::2] & 15 | codes[:, 1::2] << 4).reshape(n, -1, 16)
        arguments += [packed if front_end == "jax" else codes, scales]
    gate, up = (np.float64(x) @ w.T for w in weights[:2])
    hidden = gate / (1 + np.exp(-gate)) * up
    found = qgemm.compile(EXPORTED / f"{front_end}_mlp.mlir", backend=backend)(*arguments)
    # Two roundings to bf16.
    bound = 2**-8 * (np.abs(hidden) @ np.abs(weights[2]).T + np.abs(np.float64(found)))
    assert (np.abs(np.float64(found) - hidden @ weights[2].T) <= bound).all()


@pytest.mark.parametrize("rows", [0, 19])
def test_the_numbers_in_fp8(backend, rows):
    # The sums are exact. Every gate is over 20, where silu(gate) is gate in f32.
    random, arguments, decoded = np.random.default_rng(0), [], []
    for count, least in [(rows, 0), (256, 0), (256, -2)]:
        codes, scales = random.integers(least, 3, (count, 256)), random.integers(1, 3, (count, 2))
        arguments += [codes.astype(ml_dtypes.float8_e4m3fn), np.float32(scales)]
        decoded.append(codes * scales.repeat(128, 1))
    gate, up = (np.float32(decoded[0] @ w.T) for w in decoded[1:])
    assert (gate > 20).all()
    blocks = (gate * up).reshape(rows, 2, 128)
    scales = np.abs(blocks).max(2) / np.float32(448)
    codes = (blocks / scales[..., None]).astype(ml_dtypes.float8_e4m3fn).reshape(rows, 256)
    found = qgemm.compile(EXPORTED / "torch_fp8_mlp.mlir", backend=backend)(*arguments)
    np.testing.assert_array_equal(np.float32(found[0]), np.float32(codes))
    np.testing.assert_array_equal(found[1], scales)
