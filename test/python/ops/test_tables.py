"""Formats whose codes index a table."""

import numpy as np
import pytest

import qgemm
from qgemm.ops.linear import Linear
from support.moe_reference import BF16, make_rows

BYTES = np.float32([-128, -100, -83, -65, -49, -35, -22, -1, 1, 13, 25, 38, 53, 69, 89, 127])
REALS = np.float32(np.random.default_rng(0).uniform(0.5, 1, 16) * np.resize([1, -1, -1], 16))
TABLES = pytest.mark.parametrize("table", [BYTES, REALS], ids=["bytes", "reals"])


def draw(table, *shape, block=(1, 32), scale="float32"):
    """A tensor, and its values."""
    random = np.random.default_rng(1)
    codes = random.integers(16, size=shape, dtype=np.uint8)
    extents = [n or whole for n, whole in zip(block, shape[-2:], strict=True)]
    rows, columns = (np.arange(n) // e for n, e in zip(shape[-2:], extents, strict=True))
    scales = random.choice([0.75, 1, 1.25], (*shape[:-2], rows[-1] + 1, columns[-1] + 1))
    format = qgemm.Format("uint4", block, scale, table=table.tolist())
    q = qgemm.QuantizedTensor(format, codes[..., ::2] | codes[..., 1::2] << 4, scales.astype(scale))
    return q, table[codes] * np.float32(scales)[..., rows[:, None], columns]


@TABLES
@pytest.mark.parametrize("block", [(1, 32), (2, None), (None, None)])
def test_decoding(backend, table, block):
    q, values = draw(table, 5, 72, block=block, scale="float16")
    np.testing.assert_array_equal(qgemm.dequantize(q, backend=backend), values)


@TABLES
@pytest.mark.parametrize("order", ["plain", "pairs_v1"])
def test_a_linear(backend, table, order):
    """All sums are exact."""
    q, values = draw(table, 48, 256)
    q, rounds = q.repack(order, backend="eval"), table is REALS
    weights = np.float64(values.astype(BF16) if rounds else values)
    for x in (make_rows(2, 256), make_rows(150, 256)):
        y = qgemm.linear(x, q, backend=backend, round_weights=rounds)
        np.testing.assert_array_equal(y, (np.float64(x) @ weights.T).astype(BF16))


@TABLES
def test_the_tensor_cores_need_no_decoded_copy(table):
    linear = Linear(
        draw(table, 48, 256)[0].spec, "bfloat16", round_weights=table is REALS, rows=200
    )
    function = qgemm.compile(linear.write(), "sm_90a", "eval")
    assert function.schedules[0]["fast"] and len(function.plan["functions"][0]["launches"]) == 1


@pytest.mark.parametrize(("group", "run"), [(32, 16), (64, 8)])
def test_runs_of_codes_grow_only_to_save_loads_of_scales(backend, group, run):
    q, values = draw(REALS, 48, 256, block=(1, group))
    text = Linear(q.spec, "bfloat16", round_weights=True, rows=1).write()
    assert f"depth_run = {run}" in qgemm.compile(text, "sm_90a", "eval").schedules[0]["schedule"]
    x = make_rows(1, 256)
    y = qgemm.linear(x, q, backend=backend, round_weights=True)
    np.testing.assert_array_equal(
        y, (np.float64(x) @ np.float64(values.astype(BF16)).T).astype(BF16)
    )


@TABLES
def test_experts(backend, table):
    """A row of the identity selects one hidden value."""
    (up, values), down = draw(table, 3, 32, 64), np.tile(np.eye(32, dtype=BF16), (3, 1, 1))
    x, picks, ones = (
        np.eye(4, 64, dtype=BF16),
        np.int32([[2], [0], [2], [1]]),
        np.ones((4, 1), BF16),
    )
    options = {"gated": False, "round_weights": True, "backend": backend}
    y = qgemm.moe(x, picks, ones, up.repack(backend="eval"), down, lambda h: h, **options)
    np.testing.assert_array_equal(y, values[picks[:, 0], :, range(4)].astype(BF16))


def test_a_spec_names_a_table_only_if_it_has_one():
    spec = draw(REALS, 2, 32)[0].spec
    assert qgemm.TensorSpec.from_json(spec.json) == spec != draw(BYTES, 2, 32)[0].spec
    assert "table" not in qgemm.TensorSpec("q4_k", (2, 256)).json


def test_mistakes():
    for table in ([1] * 15, [np.nan] * 16, "0123456789abcdef"):
        with pytest.raises(qgemm.Error, match="a table of 16 finite numbers"):
            qgemm.Format("uint4", (1, 32), table=table)
    for code, options in [("int4", {}), ("uint4", {"zero": 0}), ("uint4", {"offset": "float32"})]:
        with pytest.raises(qgemm.Error, match="only uint4 codes and scales with a table"):
            qgemm.Format(code, (1, 32), table=[0] * 16, **options)
    q, x = draw(REALS, 2, 32)
    for encode in (
        lambda: qgemm.quantize(x, q.format, backend="eval"),
        lambda: qgemm.linear(x, q, backend="eval", activations=q.format),
    ):
        with pytest.raises(qgemm.Error, match="one with a table is only decoded"):
            encode()
