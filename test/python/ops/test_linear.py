"""`qgemm.linear` against NumPy, on inputs whose sums are exact."""

import numpy as np
import pytest

import qgemm
from qgemm.ops.linear import Linear
from support import quantization_reference as reference
from support.gemm_programs import count_launches, list_launches
from support.quantization_reference import BF16, E4M3, F16, F32, SPECS, assert_same_bits
from support.weight_checks import count_workspace
from support.weight_reference import FORMATS, Weight
from support.weight_reference import make_weight as draw_weight

N, K = 40, 160


def make_weight(name, layout):
    """The largest code in every block makes each scale a power of two."""
    random = np.random.default_rng(1)
    largest = {"nvfp4": 6, "mxfp4": 6, "fp8_1x128": 448, "int8_1x32": 127}[name]
    w = random.integers(-4, 5, (N, K)).astype(F32)
    w[:, ::16] = largest
    w *= 2.0 ** random.integers(-1, 2, (N, 1))
    g = 0.5 if name == "nvfp4" else None
    encoded = reference.encode(w, SPECS[name], g)
    data = reference.pack(encoded.codes, SPECS[name].bits)
    scales = reference.lay_out(encoded.scales, layout)
    return w, qgemm.QuantizedTensor(name, data, scales, g, scale_layout=layout)


@pytest.mark.parametrize(
    ("name", "layout", "dtype"),
    [
        ("nvfp4", "row", BF16),
        ("nvfp4", "128x4", F16),
        ("mxfp4", "row", BF16),
        ("fp8_1x128", "transposed", BF16),
        ("fp8_1x128", "row", F32),
        ("int8_1x32", "row", F16),
    ],
)
def test_formats(name, layout, dtype, backend):
    w, q = make_weight(name, layout)
    random = np.random.default_rng(2)
    bias = random.integers(-9, 10, N).astype(dtype)
    for shape in [(K,), (0, K), (3, 23, K)]:
        x = random.integers(-3, 4, shape).astype(dtype)
        expected = (x.astype(np.float64) @ w.T + bias.astype(F32)).astype(dtype)
        assert_same_bits(qgemm.linear(x, q, bias, backend=backend), expected)


def test_zero_points(backend):
    data, scales = np.full((8, 64), 0x99, np.uint8), np.full((8, 1), 0.5, F16)
    zeros = np.array([[8], [0]] * 4, np.uint8)
    w = qgemm.QuantizedTensor("uint4_1x128_f16", data, scales, zero_points=zeros)
    assert qgemm.linear(np.ones(128, F16), w, backend=backend).tolist() == [64, 576] * 4


@pytest.mark.parametrize("activations", [None, "fp8_1x128"])
def test_block_scales_need_not_be_powers_of_two(activations, backend):
    w = qgemm.QuantizedTensor("fp8_128x128", np.ones((128, 128), E4M3), np.full((1, 1), 0.75, F32))
    y = qgemm.linear(np.ones((1, 128), BF16), w, backend=backend, activations=activations)
    assert (y == 96).all()


@pytest.mark.parametrize("dtype", [F16, F32])
def test_the_sum_of_a_block_of_activations_does_not_overflow(dtype, backend):
    def ones(step):
        return Weight(FORMATS["q4_k"].scale, np.ones((1, 8), int), np.full((1, 1), step, F16))

    w = Weight(FORMATS["q4_k"], np.full((1, 256), 2), ones(1), offsets=ones(-1)).store()
    # An f16 cannot hold the sum itself.
    bias = None if dtype is F32 else F32([-1040000])
    y = qgemm.linear(np.full((1, 256), 4064, dtype), w, bias, backend, activations="int8_1x32")
    assert y.tolist() == [[1040384 if dtype is F32 else 384]]


def test_a_batch_invariant_row_never_changes(device_backend):
    random = np.random.default_rng(3)
    weight = draw_weight(FORMATS["int4_1x128_bf16"], 256, 4096)
    weight.scales = random.uniform(0.01, 0.02, weight.scales.shape).astype(BF16)
    row = random.standard_normal(4096).astype(BF16)
    # What is left is the error of the f32 sums, which any change of their order would alter.
    bias = -(weight.decode().astype(float) @ row.astype(float)).astype(F32)
    w, found = weight.store(), []
    for m in (1, 4, 17, 257):
        x = random.standard_normal((m, 4096)).astype(BF16)
        x[m * 2 // 3] = row
        found.append(qgemm.linear(x, w, bias, device_backend, batch_invariant=True)[m * 2 // 3])
        assert_same_bits(found[-1], found[0], f"M = {m}")
    assert 0 < np.abs(found[0]).max() < 1e-3


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_weights_are_rounded_only_when_asked(dtype, backend):
    step = float(reference.finfo(dtype).eps)
    scales = np.full((1, 1), 1 + step, dtype)
    codes = np.zeros((1, 32), int)
    codes[0, :2] = 7, 1
    w = Weight(qgemm.Format("int4", (1, 32), scales.dtype.name), codes, scales).store()
    x = np.zeros(32, dtype)
    x[:2] = 1, -7
    assert qgemm.linear(x, w, backend=backend) == 0
    # 7 + 7 steps rounds to 7 + 8 steps.
    assert qgemm.linear(x, w, backend=backend, round_weights=True) == step


@pytest.mark.parametrize("activations", ["int8_1x32", "uint8_tensor", "fp8_row", "nvfp4"])
def test_activations_are_quantized_when_asked(activations):
    weight, spec = draw_weight(FORMATS["q6_k"], N, K), SPECS[activations]
    x = reference.make_input((5, K), octaves=0)
    rounded = reference.decode(reference.encode(x, spec), spec)
    found = qgemm.linear(x, weight.store(), backend="eval", activations=activations)
    np.testing.assert_allclose(found, rounded @ weight.decode().T, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "real", "chip"),
    [("nvfp4", "bfloat16", "sm_90a"), ("q5_k", "float32", "sm_90a"), ("mxfp4", "float16", "sm_70")],
)
def test_decoded_weights_never_reach_memory(name, real, chip):
    linear = Linear(qgemm.TensorSpec(name, (4096, 4096)), real)
    assert count_workspace(linear, chip, 4) < 4096 * 4096 // 8


@pytest.mark.parametrize("name", ["int8_row", "fp8_row"])
def test_repacked_bytes_are_not_copied_back_for_up_to_128_rows(name):
    weight = qgemm.TensorSpec(name, (4096, 4096), order="pairs_v1")
    linear = Linear(weight, "bfloat16", activations=weight.format, rows=128)
    assert count_workspace(linear, "sm_90a", 128) < 4096 * 4096 // 4


@pytest.mark.parametrize("m", [20, 70])
def test_activations_with_a_scale_per_row_are_quantized_once(m, device_backend):
    weight = draw_weight(FORMATS["int8_row_bf16"], N, 512)
    x = np.random.default_rng(2).integers(-3, 4, (m, 512))
    x[:, 0] = 127
    x <<= np.arange(m)[:, None] % 3
    w = weight.store()
    linear = Linear(w.spec, "float32", activations=qgemm.Format("int8", (1, None)), rows=m)
    function = qgemm.compile(linear.write(), backend=device_backend)
    assert np.array_equal(function(*w.parts.values(), F32(x)), x @ weight.decode().T)
    assert count_launches(function.plan) == {2}
    entries = {each.partition("(")[0].strip(): each for each in function.ptx.split(".entry")}
    kernels = [entries[launch["symbol"]] for launch in list_launches(function.plan)]
    assert sorted(
        ("mma" in kernel or "dp4a" in kernel, "cvt.rni" in kernel) for kernel in kernels
    ) == [
        (False, True),
        (True, False),
    ]


def test_wrong_arguments():
    _, w = make_weight("mxfp4", "row")
    x = np.ones((2, K), F32)
    with pytest.raises(qgemm.Error, match=r"but got \(2, 32\) and \(40, 160\)"):
        qgemm.linear(x[:, :32], w)
    with pytest.raises(qgemm.Error, match=r"bias of shape \(40,\), but got \(3,\)"):
        qgemm.linear(x, w, np.ones(3, F32))
    with pytest.raises(qgemm.Error, match="QuantizedTensor, but got ndarray"):
        qgemm.linear(x, x)
    with pytest.raises(qgemm.Error, match="bfloat16, but got 'float64'"):
        qgemm.linear(x.astype(float), w)
    with pytest.raises(qgemm.Error, match="activations without two-level scales"):
        qgemm.linear(x, w, activations="q4_k")
    with pytest.raises(qgemm.Error, match="whose rows share no scale with batch_invariant"):
        qgemm.linear(x, w, activations="fp8_tensor", batch_invariant=True)
