"""Functions and objects that a caller hands over mean what they mean in Python."""

import numpy as np
import pytest

import qgemm
from qgemm import epilogue as ep

T, U = np.float32([[-2, -0.5, 1, 3]]), np.float32([[4, -1, 0.25, 2]])


def ones(*shape):
    return np.ones(shape, np.float32)


def run_fused(function):
    return qgemm.Fused(function, backend="eval")(ones(1, 1), [T.T, U.T])


def run_moe(function, **options):
    gate_up, down = np.hstack([T, U]).T[None], np.eye(4, dtype=np.float32)[None]
    routing = np.int32([[0]]), ones(1, 1)
    return qgemm.moe(ones(1, 1), *routing, gate_up, down, function, backend="eval", **options)


def through_an_alias(t, u):
    h = t
    h *= u
    h += 1
    return t - u


def through_a_helper(t, u):
    def halve(x):
        x /= 2

    before = t * 1
    halve(t)
    return t**2 + before


def on_a_mask(t, u):
    mask = same = t > 0
    same &= u > 1
    return np.where(mask, t, u)


@pytest.mark.parametrize("run", [run_fused, run_moe])
@pytest.mark.parametrize("function", [through_an_alias, through_a_helper, on_a_mask])
def test_work_in_place(run, function):
    np.testing.assert_array_equal(run(function), function(T.copy(), U.copy()))


def test_pytorchs_work_in_place():
    torch = pytest.importorskip("torch")

    def function(t, u):
        torch.nn.ReLU(inplace=True)(t)
        u.clamp_(max=1).mul_(t)
        return t + u

    np.testing.assert_array_equal(run_fused(function), function(torch.tensor(T), torch.tensor(U)))


@pytest.mark.parametrize("run", [run_fused, run_moe])
def test_a_function_that_a_trace_would_get_wrong_is_refused(run):
    counter = iter(range(9))
    for function in [
        lambda t, u: ep.minimum(t, 0.1) if isinstance(t, np.ndarray) else t,
        lambda t, u: t + next(counter),
    ]:
        with pytest.raises(qgemm.Error, match="computes the same on NumPy's arrays"):
            run(function)
    harmless = run(lambda t, u: np.maximum(t, 0) if isinstance(t, np.ndarray) else ep.relu(t))
    np.testing.assert_array_equal(harmless, [[0, 0, 1, 3]])


def test_a_test_for_tensors_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(qgemm.Error, match="computes the same on PyTorch's tensors"):
        run_fused(lambda t, u: (t.clamp(max=500) if torch.is_tensor(t) else t) * u)


def test_the_functions_take_arrays_and_tensors():
    def function(t, u):
        active = qgemm.SwiGLU(2, 1.5, 1)(t, u) + ep.gelu(t) * ep.rsqrt(abs(u))
        return ep.where(t > u, ep.round_to(u / 3, "bfloat16"), active)

    expected = run_fused(function)
    np.testing.assert_allclose(function(T, U), expected, rtol=1e-5)
    torch = pytest.importorskip("torch")
    np.testing.assert_allclose(function(torch.tensor(T), torch.tensor(U)), expected, rtol=1e-5)


def test_moe_sees_a_captured_value_that_has_changed():
    limits = []

    def activation(t, u):
        return ep.minimum(t, limits[-1]) * u

    for limit in (1, 2):
        limits.append(limit)
        np.testing.assert_array_equal(run_moe(activation), np.minimum(T, limit) * U)
    traced = ep.trace(activation, 2)
    limits.append(0)
    np.testing.assert_array_equal(run_moe(traced), np.minimum(T, 2) * U)


@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, np.inf, np.zeros(1, np.float32)])
def test_a_global_scale_is_positive_and_finite(scale):
    fused = qgemm.Fused(lambda t: t, "nvfp4", backend="eval")
    with pytest.raises(qgemm.Error, match="expected a positive, finite global_scale"):
        fused(ones(1, 16), ones(16, 16), global_scale=scale)
    for name in ("input_scale", "hidden_scale"):
        scales = {"input_scale": 1.0, "hidden_scale": 1.0, name: scale}
        with pytest.raises(qgemm.Error, match=f"expected a positive, finite {name}"):
            run_moe(qgemm.SwiGLU(), inputs="nvfp4", **scales)


def decode(q):
    return qgemm.dequantize(q, backend="eval")


def test_a_quantized_tensor_follows_all_of_its_arrays():
    data, scale = np.full((1, 8), 0x22, np.uint8), np.array(1, np.float32)
    q = qgemm.QuantizedTensor("nvfp4", data, ones(1, 1).astype("float8_e4m3fn"), scale)
    data[...], scale[...] = 0x44, 3
    np.testing.assert_array_equal(decode(q), 6 * ones(1, 16))


def test_a_new_array_is_checked_as_the_first_was():
    q = qgemm.quantize(ones(2, 64), "int8_1x16", backend="eval")
    with pytest.raises(qgemm.Error, match=r"expected scales of shape \(2, 4\)"):
        q.scales = q.scales.T
    q.scales = q.scales * 2
    np.testing.assert_array_equal(decode(q), 2 * ones(2, 64))


def test_a_result_follows_none_of_its_sources():
    scales, w = ones(1, 1), qgemm.quantize(ones(2, 32), "mxfp4", backend="eval")
    results = [
        qgemm.quantize(ones(1, 32), "int8_row", scales=scales, backend="eval"),
        qgemm.quantize(6 * ones(1, 32), "nvfp4", global_scale=scales, backend="eval"),
        w.repack(backend="eval"),
        qgemm.rebase(w, backend="eval").relative,
    ]
    before = list(map(decode, results))
    scales[...], w.data[...], w.scales[...] = 2, 0, 2
    for result, expected in zip(results, before, strict=True):
        np.testing.assert_array_equal(decode(result), expected)


@pytest.mark.parametrize("name", ["linear", "Fused", "moe"])
def test_no_gradient_silently_lacks_a_product(name):
    torch = pytest.importorskip("torch")
    x, w = torch.ones(1, 4, requires_grad=True), qgemm.quantize(ones(4, 4), "int8_row")
    layer = np.int32([[0]]), ones(1, 1), ones(1, 2, 4), ones(1, 4, 1)
    y = {
        "linear": lambda: qgemm.linear(x, w),
        "Fused": lambda: qgemm.Fused(lambda t: t)(x, w),
        "moe": lambda: qgemm.moe(x, *layer, lambda t, u: t),
    }[name]()
    y += x
    assert y.tolist() == [[5] * 4]
    with pytest.raises(qgemm.Error, match=f"qgemm.{name} has no gradient"):
        y.sum().backward()
