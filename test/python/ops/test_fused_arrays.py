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


ONE_LAUNCH = [rope, rope_interleaved, split_heads, center_blocks, keep_inputs]
OTHERS = [
    lambda t, cos: np.swapaxes(t.reshape(*t.shape[:-1], 4, 32), 0, -2),
    lambda t, cos: (t.argmax(-1), np.argmin(t, axis=-1, keepdims=True), np.amax(t)),
    lambda t, cos: t.mean(-1) + cos[..., 3],
    lambda t, cos: t.sum(0),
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
    text = fused.mlir(*arguments).replace("qgemm.dispatch = 128", "qgemm.dispatch = array<i64>")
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


def test_pytorchs_spelling():
    torch = pytest.importorskip("torch")

    def function(t):
        q, k = t.unflatten(-1, (4, 32)).split([3, 1], dim=-2)
        a, b = q.chunk(2, -1)
        q = torch.cat((-b, a), dim=-1) * torch.rsqrt(q.pow(2).mean(-1, keepdim=True) + 1)
        values, indices = k.flatten(1).max(dim=-1)
        return q.transpose(0, 1), values, indices, torch.softmax(t, -1), t.logsumexp(1)

    x, w = torch.tensor(draw((5, 64), "f16")), torch.tensor(W)
    found = qgemm.Fused(function, torch.float32, backend="eval")(x, w)
    torch.testing.assert_close(found, function(x.float() @ w.float().T))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t.reshape(-1, 7), "expected a shape for the elements"),
        (lambda t: t.max(-1), "expected amax, or max with"),
        (lambda t: t[..., :8].mul_(2), "only on an array that has no views"),
        (lambda t: t[t > 0], "expected integers, slices"),
        (lambda t: t.sum(2), "expected an axis of an array of rank 2"),
        (lambda t: t[:, :8] if isinstance(t, np.ndarray) else t[:, 8:16], "computes the same"),
    ],
)
def test_wrong_functions(function, message):
    with pytest.raises(qgemm.Error, match=message):
        qgemm.Fused(function, backend="eval")(draw((5, 64), "f16"), W)
