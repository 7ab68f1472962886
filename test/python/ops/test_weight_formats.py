"""Stored weights of every format: decoding, repacking, encoding and describing them."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import qgemm
from qgemm import Format
from qgemm.formats.format import get_format
from support import quantization_reference as reference
from support.quantization_reference import (
    BF16,
    F16,
    F32,
    Spec,
    assert_same_bits,
    make_input,
    spread,
)
from support.weight_reference import FORMATS, Weight, make_weight

# K ends inside a byte, a word, a block and a run of every order.
N, K = 5, 301


def assert_same_parts(found, expected):
    assert found.spec == expected.spec
    for name, part in expected.parts.items():
        assert_same_bits(found.parts[name], part, name)


def test_names():
    assert {name: get_format(name) for name in FORMATS} == FORMATS


@pytest.mark.parametrize("name", FORMATS)
def test_the_evaluator_decodes_every_order(name):
    weight = make_weight(FORMATS[name], N, K)
    for order in ("plain", "pairs_v1", "executorch"):
        assert_same_bits(qgemm.dequantize(weight.store(order), backend="eval"), weight.decode())


@pytest.mark.parametrize(
    ("name", "order", "is_wide"),
    [
        ("int4_1x32_f16", "plain", True),
        ("uint4_offset_1x32_bf16", "pairs_v1", True),
        ("int5_1x32_f16", "plain", False),
        ("int6_1x128", "pairs_v1", False),
        ("uint8_1x128_f16", "pairs_v1", False),
        ("q5_k", "pairs_v1", False),
        ("q6_k", "plain", False),
        ("executorch_int5", "executorch", False),
        ("executorch_int6", "executorch", False),
    ],
)
def test_kernels_decode(name, order, is_wide, backend):
    weight = make_weight(FORMATS[name], N, K)
    q = weight.store(order, is_wide=is_wide)
    assert_same_bits(qgemm.dequantize(q, backend=backend), weight.decode())


def test_the_product_is_rounded_before_the_offset_is_added(backend):
    third = np.full((1, 1), 1 / 3, F32)
    weight = Weight(Format("int8", (1, 4), offset="float32"), np.full((1, 4), 3), third)
    weight.offsets = np.full((1, 1), -1, F32)
    assert not qgemm.dequantize(weight.store(), backend=backend).any()


def test_eight_signed_nibbles_in_a_word():
    q = qgemm.QuantizedTensor("int4_row", np.uint32([[0xF8765410]]), 1.0)
    assert qgemm.dequantize(q).tolist() == [[0, 1, 4, 5, 6, 7, -8, -1]]


def test_a_word_of_repacked_nibbles_holds_pairs_16_bits_apart():
    codes = np.zeros((1, 32), int)
    codes[0, [2, 3, 10, 11, 18, 19, 26, 27]] = 1, 5, 2, 6, 3, 7, 4, 8
    q = Weight(Format("uint4", (1, 32)), codes, np.ones((1, 1), F32)).store(is_wide=True)
    assert q.repack().data.view(np.uint32).tolist() == [[0, 0x87654321, 0, 0]]


@pytest.mark.parametrize(
    ("name", "order", "is_wide", "k"),
    [
        ("int4_1x32_f16", "plain", True, K),
        ("nvfp4", "plain", False, 256),
        ("int8_row_bf16", "plain", False, K),
        ("q6_k", "plain", False, K),
        ("executorch_int5", "executorch", False, 512),
    ],
)
def test_repacking_is_lossless(name, order, is_wide, k, backend):
    weight = make_weight(FORMATS[name], N, k)
    original = weight.store(order, is_wide=is_wide)
    repacked = original.repack(backend=backend)
    assert_same_parts(repacked, weight.store("pairs_v1", is_wide=is_wide))
    assert_same_parts(repacked.repack(order, backend), original)


def test_stacked_weights_decode_and_repack():
    weight = make_weight(FORMATS["q5_k"], 6, 256)
    flat = weight.store()
    parts = {name: part.reshape(2, 3, -1) for name, part in flat.parts.items()}
    q = qgemm.QuantizedTensor.from_parts(replace(flat.spec, shape=(2, 3, 256)), parts)
    for stacked in (q, q.repack()):
        assert_same_bits(qgemm.dequantize(stacked), weight.decode().reshape(2, 3, 256))


@pytest.mark.parametrize("name", ["nvfp4", "q5_k", "executorch_int6", "fp8_128x128"])
def test_a_spec_and_parts_restore_a_tensor_and_cut_it(name):
    weight = make_weight(FORMATS[name], 256, 512)
    q = weight.store("pairs_v1")
    spec = qgemm.TensorSpec.from_json(q.spec.json)
    assert_same_parts(qgemm.QuantizedTensor.from_parts(spec, q.parts), q)
    corner = {
        name: q.parts[name][
            tuple(slice(at // n, None) for at, n in zip((128, 256), part.block, strict=True))
        ]
        if part.shape
        else q.parts[name]
        for name, part in spec.parts.items()
    }
    cut = qgemm.QuantizedTensor.from_parts(replace(spec, shape=(128, 256)), corner)
    assert_same_bits(qgemm.dequantize(cut), weight.decode()[128:, 256:])


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("int5_1x32_f16", Spec((-16, 15), (1, 32), F16)),
        ("uint5_1x256_bf16", Spec((0, 31), (1, 256), BF16, asymmetric=True)),
        ("uint6_sym_1x16_f16", Spec((-32, 31), (1, 16), F16)),
        ("uint4_sym_1x64_bf16", Spec((-8, 7), (1, 64), BF16)),
    ],
)
def test_quantizing_to_planes_and_biased_codes(name, spec, backend):
    x, format = make_input((9, K), BF16), FORMATS[name]
    encoded = reference.encode(x, spec)
    bias = format.zero if "_sym" in name else 0
    zeros = encoded.zeros.astype(np.uint8) if spec.asymmetric else None
    expected = Weight(format, encoded.codes + bias, encoded.scales, zeros).store()
    assert_same_parts(qgemm.quantize(x, name, backend=backend), expected)


@pytest.mark.parametrize("name", [name for name in FORMATS if re.search("_k|exec|frac|off", name)])
def test_quantizing_uses_the_range_of_each_block(name):
    x, format = make_input((9, 512), F32, octaves=2), FORMATS[name]
    low, high = (reference.reduce_blocks(f, x, format.block) for f in (np.minimum, np.maximum))
    if isinstance(format.zero, int):
        step = np.maximum(high, -low) / (format.zero - 1)
    else:
        step = (np.maximum(high, 0) - np.minimum(low, 0)) / (2**format.bits - 1)
    q = qgemm.quantize(x, name)
    assert q.format == format
    # Half a step, and what the end of the range loses when scales and shifts are rounded to 8 bits.
    widest = spread(
        reference.reduce_blocks(np.maximum, step, (1, 256 // format.block[1])), (1, 256), x.shape
    )
    bound = np.maximum(
        spread(step, format.block, x.shape) / 2 + widest / 254, widest * 2**format.bits / 255
    )
    assert (np.abs(qgemm.dequantize(q) - x) <= bound).all()
    assert not qgemm.dequantize(qgemm.quantize(0 * x, name)).any()


@pytest.mark.parametrize("shift", [{"zero": "uint8"}, {"offset": "float32"}])
def test_a_global_scale_leaves_room_for_a_range_of_both_signs(shift):
    x = F32([[-7.5, 7.5]])
    q = qgemm.quantize(x, Format("uint4", (1, 16), "float8_e4m3fn", has_global_scale=True, **shift))
    assert np.abs(qgemm.dequantize(q) - x).max() < 0.51


def expect_error(message):
    return pytest.raises(qgemm.Error, match=re.escape(message))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zero": 16}, "expected a zero point that is a code of uint4, but got 16"),
        ({"zero": "int8"}, "zero point type to be one of uint8, float32, float16, bfloat16"),
        ({"zero": 7.5}, "but got 7.5"),
        ({"offset": "uint8"}, "offset type to be one of float32, float16, bfloat16"),
        ({"scale": Format("uint8", (2, 8))}, "expected blocks of one row"),
    ],
)
def test_wrong_formats(options, message):
    with expect_error(message):
        Format("uint4", (1, 32), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "pairs_v2"}, "one of plain, pairs_v1, executorch, dense, but got 'pairs_v2'"),
        ({"order": "pairs_v1"}, "expected high_bits of shape (2, 16) for uint5 codes"),
        ({"high_bits": None}, "expected high_bits, which this format needs"),
        ({"offsets": None}, "expected offsets, which this format needs"),
        ({"scales": np.ones((2, 2), F32)}, "expected scales to be a plain QuantizedTensor"),
        ({"scale_layout": "transposed"}, "expected scale_layout 'row' with two-level scales"),
    ],
)
def test_wrong_arrays(options, message):
    q = make_weight(FORMATS["q5_k"], 2, 64).store()
    valid = {name: getattr(q, name) for name in ("data", "high_bits", "scales", "offsets")}
    with expect_error(message):
        qgemm.QuantizedTensor("q5_k", **{**valid, **options})


def test_wrong_descriptions():
    q = make_weight(FORMATS["q4_k"], 2, 64).store()
    fields = json.loads(q.spec.json)
    with expect_error("expected a spec of version 1, but got 2"):
        qgemm.TensorSpec.from_json(json.dumps({**fields, "version": 2}))
    with expect_error("but got 'pairs_v2'"):
        qgemm.TensorSpec.from_json(json.dumps({**fields, "order": "pairs_v2"}))
    for damaged in (q.spec.json[:-9], "[]", '{"version": 1}'):
        with expect_error("expected the JSON of a TensorSpec"):
            qgemm.TensorSpec.from_json(damaged)
    with expect_error("expected the parts ['data', 'scales_data', 'scales_scales', 'offsets_data'"):
        qgemm.QuantizedTensor.from_parts(q.spec, {"data": q.data})
    with expect_error("but got 'pairs_v2'"):
        q.repack("pairs_v2")
    with expect_error("expected codes of at most 8 bits in order pairs_v1, but got int16"):
        qgemm.quantize(np.ones((2, 64), F32), "int16_row").repack()


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        (Format("uint4", (1, 32), zero=3), {}, "a constant zero point in the middle"),
        (Format("uint4", (1, 32), zero=8, offset="float32"), {}, "expected offsets alone"),
        (Format("int4", (1, 32), zero=Format("uint8", (1, 8))), {}, "expected signed codes"),
        ("q4_k", {"recipe": "gguf"}, "expected formulas or no recipe with offsets"),
        ("q6_k", {"scales": 1.0}, "expected no given scales"),
    ],
)
def test_what_cannot_be_encoded(format, options, message):
    with expect_error(message):
        qgemm.quantize(np.ones((2, 64), F32), format, **options)
