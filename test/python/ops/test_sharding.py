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


@pytest.mark.parametrize(
    ("name", "shape", "dim", "count"),
    [("fp8_128x128", (128, 512), 1, 8), ("fp8_128x128", (128, 8), 0, 2), ("q4_k", (2, 256), 1, 4)],
)
def test_pieces_within_a_block_share_its_scale(name, shape, dim, count):
    q = quantize(name, shape)
    for index, expected in enumerate(np.split(qgemm.dequantize(q, backend="eval"), count, dim)):
        found = qgemm.dequantize(qgemm.shard(q, dim, index, count), backend="eval")
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("segments", "starts"), [(2, [16]), ([16, 8, 8], [16, 24])])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_each_segment_is_cut(segments, starts, library):
    x = np.random.default_rng(0).normal(size=(2, 32, 128)).astype(np.float32)
    q = qgemm.quantize(pytest.importorskip(library).asarray(x), "fp8_4x64", backend="eval")
    whole = np.split(np.asarray(qgemm.dequantize(q, backend="eval")), starts, 1)
    for index in range(2):
        found = qgemm.dequantize(qgemm.shard(q, 1, index, 2, segments=segments), backend="eval")
        expected = np.concatenate([np.split(each, 2, 1)[index] for each in whole], 1)
        np.testing.assert_array_equal(found, expected)


def test_wrong_segments():
    q = quantize("fp8_4x64", (8, 64))
    for segments in (0, 3, [4, 5], [12, -4], "ab", 2.0):
        with pytest.raises(qgemm.Error, match="expected a number of equal segments of 8"):
            qgemm.shard(q, 0, 0, 2, segments=segments)
    # Gate and up of a piece would share a block, but they have two scales.
    with pytest.raises(qgemm.Error, match=r"each segment of .* multiples of 4, but got 4, 4"):
        qgemm.shard(q, 0, 0, 2, segments=2)


def test_no_block_of_a_piece_has_two_scales():
    for q, arguments, message in [
        (quantize("fp8_128x128", (384, 8)), (0, 0, 2), "2 equal multiples of 128, but got 384"),
        (quantize("q4_k", (1, 768)), (1, 0, 2), "multiples of 256"),
        (quantize("int4_row", (1, 6)), (1, 0, 2), "multiples of 2, but got 6"),
        (quantize("nvfp4", (1, 32)).repack(), (1, 0, 2), "multiples of 32"),
        (quantize("nvfp4", (2, 16), scale_layout="128x4"), (0, 0, 2), "scale_layout 'row'"),
        (quantize("nvfp4", (2, 16)), (2, 0, 2), r"a dimension of shape \(2, 16\), but got 2"),
        (quantize("nvfp4", (2, 16)), (0, 2, 2), "one of 2 pieces, but got 2"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            qgemm.shard(q, *arguments)
