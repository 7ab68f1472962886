"""Fused with functions that slice, reshape and reduce. Each is its own reference, in NumPy."""

import numpy as np
import pytest

import qgemm
from support.contractions import draw
from support.plans import list_launches_for

W, NARROW = draw((128, 64), "f16"), draw((64, 64), "f16", seed=1)


def rope(t, cos):
    heads = t.reshape(*t.shape[:-1], -1, 32)
    low, high = np.split(heads, 2, axis=-1)
    return heads * cos[..., None, :] + np.concatenate([-high, low], -1)


def rope_interleaved(t, cos):
    return t + np.stack([-t[..., 1::2], t[..., ::2]], -1).reshape(t.shape)


def split_heads(t, cos):
    q, k, v = np.split(t, [64, 96], -1)
    return q, k * cos, v + 1


def center_blocks(t, cos):
    blocks = t.reshape(*t.shape[:-1], 8, 16)
    return blocks - blocks.max(axis=-1, keepdims=True), np.sum(blocks, -1)


def keep_inputs(t, cos):
    return t, t[..., :64] * t[..., 64:]


def rotate(t, cos):
    pair = np.float32([[1, 1], [1, -1]])
    return np.roll(t.reshape(*t.shape[:-1], -1, 8), 3, -1) @ np.kron(pair, np.kron(pair, pair))


ONE_LAUNCH = [rope, rope_interleaved, split_heads, center_blocks, keep_inputs, rotate]
OTHERS = [
    lambda t, cos: np.swapaxes(t.reshape(*t.shape[:-1], 4, 32), 0, -2),
    lambda t, cos: (t.argmax(-1), np.argmin(t, axis=-1, keepdims=True), np.amax(t)),
    lambda t, cos: t.mean(-1) + cos[..., 3],
    lambda t, cos: t.sum(0),
    lambda t, cos: (t[..., :3].prod(-1), np.var(t[..., :4], -1), t[..., :2].var(-1, ddof=1)),
    lambda t, cos: (t * (t > 20).any(-1, keepdims=True), t * np.all(cos[..., :2], -1)[..., None]),
    lambda t, cos: np.repeat(t[..., :4], 3, -1) @ np.ones((12, 5), np.float32),
    lambda t, cos: t[..., ::-1].T,
    lambda t, cos: t[:1] * t.shape[0],
    lambda t, cos: t.reshape(-1, 4, 32)[:, 1],
    lambda t, cos: -t[..., :8] if t.shape[0] == 2 else t[..., :8],
]


def check(function, leading, backend):
    x, cos = draw((*leading, 64), "f16"), np.float32(draw((*leading, 32)))
    fused = qgemm.Fused(function, "float32", backend=backend)
    found, expected = fused(x, W, cos), function(np.float32(x) @ np.float32(W).T, cos)
    pairs = (
        zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]
    )
    for have, want in pairs:
        np.testing.assert_array_equal(have, want, strict=True)
    return fused, (x, W, cos)


@pytest.mark.parametrize("function", ONE_LAUNCH)
def test_moves_stay_in_the_launch_for_any_rows(function):
    fused, arguments = check(function, (2, 3), "eval")
    assert fused.mlir(*arguments) == fused.mlir(*check(function, (5, 1), "eval")[1])
    text = fused.mlir(*arguments).replace("qgemm.dispatch = 256", "qgemm.dispatch = array<i64>")
    assert len(list_launches_for(qgemm.compile(text), [W, *np.empty((2, 6, 64))])) == 1


@pytest.mark.parametrize("leading", [(1,), (5,), (2, 3)])
@pytest.mark.parametrize("function", ONE_LAUNCH + OTHERS)
def test_functions_give_what_they_give_in_numpy(function, leading):
    check(function, leading, "eval")


def test_kernels_give_the_same(device_backend):
    check(rope, (2, 35), device_backend)


def test_weights_may_differ_and_each_result_has_its_output():
    x = draw((5, 64), "f16")
    fused = qgemm.Fused(lambda q, k: (q * 2, k), ["nvfp4", "bfloat16"], backend="eval")
    q, k = fused(x, [W, NARROW], global_scale=0.5)
    sums = np.float32(x) @ np.float32(W).T
    expected = qgemm.quantize(sums * 2, "nvfp4", global_scale=0.5, backend="eval")
    for name, part in expected.parts.items():
        np.testing.assert_array_equal(q.parts[name], part)
    assert k.dtype.name == "bfloat16"
    np.testing.assert_array_equal(np.float32(k), np.float32(x) @ np.float32(NARROW).T)


def test_an_extra_is_no_row_just_because_it_has_as_many():
    x, gains = draw((4, 64), "f16"), np.float32(draw((4, 32)))
    found = qgemm.Fused(lambda t, g: t.reshape(-1, 4, 32) * g, "float32", backend="eval")(
        x, W, gains
    )
    np.testing.assert_array_equal(
        found, (np.float32(x) @ np.float32(W).T).reshape(4, 4, 32) * gains
    )


def add_and_center(x, residual):
    residual = x + residual
    return residual - residual.max(axis=-1, keepdims=True), residual


@pytest.mark.parametrize("activations", [None, "int8_row"])
def test_a_prologue_shares_the_launch_of_one_row(device_backend, activations):
    x, residual = draw((1, 64), "f16"), draw((1, 64), "f16", seed=2)
    fused = qgemm.Fused(
        lambda t, _, kept: (t, kept),
        "float32",
        prologue=add_and_center,
        activations=activations,
        backend=device_backend,
    )
    rows, kept = add_and_center(np.float32(x), np.float32(residual))
    if activations:
        scale = abs(rows).max() / 127
        rows = np.rint(rows / scale) * scale
    found = fused(x, W, residual)
    np.testing.assert_allclose(found[0], rows @ np.float32(W).T, rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(found[1], kept)
    assert len(list_launches_for(fused.compile(x, W, residual), [W, x, residual])) == 1


def test_a_prologue_may_change_k_but_not_the_rows():
    x = draw((2, 3, 128), "f16")
    gated = qgemm.Fused(lambda t: t, prologue=lambda x: x[..., :64] * x[..., 64:], backend="eval")
    expected = np.float32(x[..., :64] * x[..., 64:]) @ np.float32(W).T
    np.testing.assert_array_equal(gated(x, W), np.float16(expected))
    with pytest.raises(qgemm.Error, match=r"the prologue to return an array of shape \(2, 3, 64\)"):
        qgemm.Fused(lambda t: t, prologue=lambda x: x[0, :, :64], backend="eval")(x, W)


def test_pytorchs_spelling():
    torch = pytest.importorskip("torch")

    def function(t):
        q, k = t.unflatten(-1, (4, 32)).split([3, 1], dim=-2)
        a, b = q.chunk(2, -1)
        q = torch.cat((-b, a), dim=-1) * torch.rsqrt(q.pow(2).mean(-1, keepdim=True) + 1)
        values, indices = k.flatten(1).max(dim=-1)
        normal = t.std(dim=-1), torch.var(t, 1), torch.nn.functional.layer_norm(k.float(), (1, 32))
        return q.transpose(0, 1), values, indices, torch.softmax(t, -1), t.logsumexp(1), *normal

    x, w = torch.tensor(draw((5, 64), "f16")), torch.tensor(W)
    found = qgemm.Fused(function, torch.float32, backend="eval")(x, w)
    torch.testing.assert_close(found, function(x.float() @ w.float().T))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t.reshape(-1, 7), "expected a shape for the elements"),
        (lambda t: t.max(-1), "expected amax, or max with"),
        (lambda t: t[..., :8].mul_(2), "only on an array that has no views"),
        (lambda t: t.var(-1), "expected var with 'ddof=', 'correction=' or 'dim='"),
        (lambda t: t @ np.ones((3, 3)), r"of shapes \[..., K\] and \[K, N\]"),
        (lambda t: t[t > 0], "expected integers, slices"),
        (lambda t: t.sum(2), "expected an axis of an array of rank 2"),
        (lambda t: t[:, :8] if isinstance(t, np.ndarray) else t[:, 8:16], "computes the same"),
    ],
)
def test_wrong_functions(function, message):
    with pytest.raises(qgemm.Error, match=message):
        qgemm.Fused(function, backend="eval")(draw((5, 64), "f16"), W)
