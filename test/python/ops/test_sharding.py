"""Pieces of a quantized tensor decode to pieces of what it decodes to."""

import numpy as np
import pytest

import qgemm


def quantize(name, shape, **options):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    return qgemm.quantize(x, name, backend="eval", **options)


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("nvfp4", "pairs_v1"),
        ("uint4_1x128_f16", "plain"),
        ("fp8_2x128", "plain"),
        ("int8_row", "plain"),
        ("fp8_tensor", "plain"),
        ("q5_k", "pairs_v1"),
    ],
)
def test_experts_rows_and_columns(name, order):
    q = quantize(name, (2, 4, 512)).repack(order, backend="eval")
    whole = qgemm.dequantize(q, backend="eval")
    for dim in (0, 1, -1):
        pieces = [qgemm.shard(q, dim, index, 2) for index in range(2)]
        decoded = [qgemm.dequantize(piece, backend="eval") for piece in pieces]
        np.testing.assert_array_equal(np.concatenate(decoded, dim), whole)
        assert not np.shares_memory(pieces[0].data, q.data)


def test_no_cut_goes_through_a_block():
    for q, arguments, message in [
        (quantize("fp8_128x128", (128, 128)), (0, 0, 2), "2 equal multiples of 128, but got 128"),
        (quantize("q4_k", (1, 256)), (1, 0, 2), "multiples of 256"),
        (quantize("int4_row", (1, 6)), (1, 0, 2), "multiples of 2, but got 6"),
        (quantize("nvfp4", (1, 32)).repack(), (1, 0, 2), "multiples of 32"),
        (quantize("nvfp4", (2, 16), scale_layout="128x4"), (0, 0, 2), "scale_layout 'row'"),
        (quantize("nvfp4", (2, 16)), (2, 0, 2), r"a dimension of shape \(2, 16\), but got 2"),
        (quantize("nvfp4", (2, 16)), (0, 2, 2), "one of 2 pieces, but got 2"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            qgemm.shard(q, *arguments)
