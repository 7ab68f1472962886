"""Epilogues written in Python, against NumPy on inputs whose sums are exact."""

import math

import numpy as np
import pytest

import qgemm
from qgemm import epilogue as ep
from support import quantization_reference as reference
from support.quantization_reference import BF16, E4M3, F16, F32, SPECS, assert_same_bits

N, K = 32, 128
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-2, 3, (2, 3, K)).astype(BF16)
CODES = RANDOM.integers(-3, 4, (2, N, K))
GATE, UP = (
    qgemm.QuantizedTensor("fp8_row", codes.astype(E4M3), np.full((N, 1), 1 / 16, F32))
    for codes in CODES
)
T, U = (X.astype(float) @ codes.T / 16 for codes in CODES)


def test_swiglu_is_one_kernel(backend):
    swiglu = qgemm.Fused(lambda gate, up: ep.silu(gate) * up, "float32", backend=backend)
    np.testing.assert_allclose(swiglu(X, [GATE, UP]), T / (1 + np.exp(-T)) * U, rtol=1e-6)
    assert swiglu(X[0, :0], [GATE, UP]).shape == (0, N)


def test_the_program_can_be_printed():
    dense = [codes.astype(BF16) for codes in CODES]
    for fast_math in (False, True):
        swiglu = qgemm.Fused(lambda t, u: ep.silu(t) * u, fast_math=fast_math, chip="sm_90a")
        assert "math.exp" in swiglu.mlir(X, dense)
        function = swiglu.compile(X, dense)
        assert "wgmma" in function.ptx
        assert ("div.rn.f32" in function.ptx) != fast_math
        assert not function.remarks


def test_extras_broadcast(backend):
    bias, rows = np.arange(N).astype(F16), np.arange(6, dtype=F32).reshape(2, 3, 1)
    residual = RANDOM.integers(-9, 9, (2, 3, N)).astype(BF16)
    fused = qgemm.Fused(lambda y, b, s, r, a: (y + b) * s * a - r, backend=backend)
    expected = (T + bias) * rows * 0.5 - residual.astype(float)
    assert_same_bits(fused(X, GATE, bias, rows, residual, 0.5), expected.astype(BF16))


@pytest.mark.parametrize("layout", ["row", "128x4"])
def test_quantized_input_and_output(backend, layout):
    x = qgemm.QuantizedTensor("fp8_1x128", X.astype(E4M3), np.ones((2, 3, 1), F32))
    reglu = qgemm.Fused(lambda t, u: ep.relu(t) * u, "nvfp4", scale_layout=layout, backend=backend)
    q = reglu(x, [GATE, UP], global_scale=0.25)
    expected = reference.encode(
        (np.maximum(T, 0) * U).reshape(6, N).astype(F32), SPECS["nvfp4"], 0.25
    )
    assert (q.shape, q.global_scale) == ((2, 3, N), 0.25)
    assert_same_bits(q.data.reshape(6, -1), reference.pack(expected.codes, 4))
    assert_same_bits(q.scales.ravel(), reference.lay_out(expected.scales, layout).ravel())


def evaluate(function):
    return qgemm.Fused(function, "float32", backend="eval")(X, [GATE, UP])


@pytest.mark.parametrize(
    "function",
    [
        lambda t, u: (1 - t) / (2 + abs(u)) + 3 / (1 + t**2) - -u,
        lambda t, u: 2**t * np.float32(0.5) + np.sqrt(np.abs(u)) + np.log(1 + np.square(t)),
        lambda t, u: np.minimum(t, 1) * np.clip(u, -1, 0.5) + np.maximum(0.5, u) + np.tanh(t),
        lambda t, u: np.where((t > 0) & ~(u <= t) | (u == 0), t, -7) + (t >= u) * 2,
        lambda t, u: np.where((t < 1) ^ (u != 1), np.exp(t), 0),
    ],
)
def test_operators_and_numpys_functions(function):
    np.testing.assert_allclose(evaluate(function), function(T, U), rtol=1e-6, atol=1e-6)


def test_own_functions():
    erf = np.vectorize(math.erf)
    for function, expected in [
        (lambda t, u: ep.gelu(t), T * (1 + erf(T / 2**0.5)) / 2),
        (
            lambda t, u: ep.sigmoid(t) * ep.rsqrt(u * u + 1),
            (1 + np.tanh(T / 2)) / 2 / np.hypot(U, 1),
        ),
        (lambda t, u: t.clamp(max=1).exp(), np.exp(np.minimum(T, 1))),
        (lambda t, u: ep.round_to(t * u, "bfloat16"), (T * U).astype(BF16).astype(F32)),
    ]:
        np.testing.assert_allclose(evaluate(function), expected, rtol=1e-6, atol=1e-6)


def test_pytorchs_functions():
    torch = pytest.importorskip("torch")
    for function in [
        lambda t, u: torch.nn.SiLU()(t) * torch.sigmoid(u) + torch.nn.GELU()(u),
        lambda t, u: torch.nn.GELU("tanh")(t) + torch.pow(torch.nn.ReLU()(u), 2.0),
        lambda t, u: torch.where(t > 0, torch.clamp(u, min=-1), torch.erf(t)),
    ]:
        expected = function(torch.tensor(T), torch.tensor(U))
        np.testing.assert_allclose(evaluate(function), expected, rtol=1e-6, atol=1e-6)
    with pytest.raises(qgemm.Error, match="cannot use add like this"):
        evaluate(lambda t, u: torch.add(t, u, alpha=2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, u: t if t > 0 else u, "does not branch on its values"),
        (lambda t, u: max(t, u), "does not branch on its values"),
        (lambda t, u: math.exp(t), "expected the functions of qgemm.epilogue"),
        (lambda t, u: np.cumsum(t), "in an epilogue, but got cumsum"),
        (lambda t, u: t + np.ones(N), "but got ndarray; pass tensors as further arguments"),
        (lambda t, u: ep.where(t, 1, 2), "expected a comparison in an epilogue, but got a number"),
        (lambda t, u: {"t": t}, r"to return its arrays, but got \['dict'\]"),
        (lambda t, u: t.cumsum(), "has no attribute 'cumsum'"),
        (lambda t: t, "cannot trace the epilogue on 2 values"),
    ],
)
def test_wrong_epilogues(function, message):
    with pytest.raises(qgemm.Error, match=message):
        evaluate(function)


def test_wrong_arguments():
    fused = qgemm.Fused(lambda y, b: y + b, backend="eval")
    for arguments, message in [
        ((X[..., :64], GATE, 1), r"but got \(2, 3, 64\) and \[\(32, 128\)\]"),
        ((X, [GATE, X[0]]), r"broadcast in an epilogue, but got \(2, 3, 32\) and \(2, 3, 3\)"),
        ((X, [], 1, 2), r"a weight of shape \[N, K\]"),
        ((X, GATE, np.ones(3, F32)), r"but got \(2, 3, 32\) and \(3,\)"),
        ((X.astype(int), GATE, 1), "the type of x to be one of"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            fused(*arguments)
    with pytest.raises(qgemm.Error, match="expected global_scale"):
        qgemm.Fused(lambda y: y, "nvfp4")(X, GATE)
    with pytest.raises(qgemm.Error, match="without two-level scales"):
        qgemm.Fused(lambda y: y, "q4_k")
