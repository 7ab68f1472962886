"""The standalone quantizers and dequantizers, bit for bit against NumPy."""

import numpy as np
import pytest

import qgemm
from support import quantization_reference as reference
from support.gemm_reference import pack_sextets
from support.quantization_reference import (
    ALL_SPECS,
    BF16,
    E2M1,
    E4M3,
    E8M0,
    F16,
    F32,
    SPECS,
    assert_encoded,
    assert_same_bits,
    encode,
    make_extremes,
    make_input,
)

# Neither extent is a multiple of any block, and a row of 4-bit codes ends inside a byte.
RAGGED = (131, 301)


def raw(array):
    return np.asarray(array).view(np.uint8)


def check_round_trip(x, name, backend, layout="row", g=None, rule=None):
    spec = ALL_SPECS[name]
    expected = encode(x, spec, g, rule)
    q = qgemm.quantize(x, name, rule, g, layout, backend)
    assert_encoded(q, expected, spec, layout)
    decoded = qgemm.dequantize(q, backend=backend)
    assert_same_bits(decoded, reference.decode(expected, spec), "decoded")
    return decoded


@pytest.mark.parametrize("name", ALL_SPECS)
def test_every_format(name, backend):
    """One compiled function takes ordinary, extreme, non-finite and zero inputs."""
    check_round_trip(make_input(RAGGED), name, backend)
    check_round_trip(make_input((1, RAGGED[1])), name, backend)
    check_round_trip(make_extremes(RAGGED[1]), name, backend)
    for special in (np.nan, np.inf, -np.inf):
        x = make_input((5, RAGGED[1]))
        x[1, 7] = x[4, -1] = special
        check_round_trip(x, name, backend)
    for sign in (1, -1):
        assert not check_round_trip(sign * np.zeros((3, RAGGED[1]), F32), name, backend).any()


@pytest.mark.parametrize(
    ("name", "dtype", "columns"),
    [
        ("nvfp4", BF16, 7168),
        ("mxfp4", BF16, 1024),
        ("mxfp8", BF16, 1024),
        ("fp8_1x128", BF16, 1024),
        ("int8_1x32", BF16, 1024),
        ("nvfp4", F16, 48),
        ("fp8_row", F16, 20000),
    ],
)
def test_aligned_16_bit_rows(name, dtype, columns, backend):
    x = make_input((9, columns), dtype)
    assert_encoded(qgemm.quantize(x, name, backend=backend), encode(x, SPECS[name]), SPECS[name])


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_decodes_to_16_bits_with_one_rounding(dtype, backend):
    expected = encode(make_input((7, 64), octaves=16), SPECS["nvfp4"])
    q = qgemm.QuantizedTensor(
        "nvfp4", reference.pack(expected.codes, 4), raw(expected.scales), global_scale=expected.g
    )
    with np.errstate(over="ignore"):
        wanted = reference.decode(expected, SPECS["nvfp4"]).astype(dtype)
    assert_same_bits(qgemm.dequantize(q, dtype, backend), wanted)


def test_given_global_scales(backend):
    x = make_extremes(48)
    x[100, 3], x[150, 20], x[200, 40] = np.inf, -np.inf, np.nan
    for g in (1.0, 0.3, 1e-43, 3e-38, 1e-20, 7e19, 3e38):
        check_round_trip(x, "nvfp4", backend, g=g)


@pytest.mark.parametrize("rule", ["ceil", "even", "rceil"])
@pytest.mark.parametrize("name", ["mxfp4", "mxfp8"])
def test_exponent_rules(name, rule, backend):
    x = np.concatenate([make_input((60, 70)), make_extremes(70)])
    q = qgemm.quantize(x, name, rule, backend=backend)
    assert_encoded(q, encode(x, SPECS[name], rule=rule), SPECS[name])


def test_power_of_two_scales_in_f32(backend):
    x = np.concatenate([make_input((60, 200)), make_extremes(200)])
    x[3, 3] = np.nan
    check_round_trip(x, "fp8_1x128", backend, rule="rceil")


@pytest.mark.parametrize("layout", ["transposed", "128x4"])
@pytest.mark.parametrize("name", ["nvfp4", "mxfp8", "uint4_1x128_f16", "fp8_128x128"])
def test_scale_layouts(name, layout, backend):
    check_round_trip(make_input((130, 150)), name, backend, layout)


def test_scale_layout_overwrites_its_padding(examples, backend):
    function = qgemm.compile(examples / "quantize_nvfp4.mlir", backend=backend)
    for rows in (1, 128, 129):
        x = make_input((rows, 7168), BF16)
        expected = encode(x, SPECS["nvfp4"], 0.25)
        scales = reference.lay_out(expected.scales, "128x4")
        out = np.full((rows, 3584), 0x55, np.uint8), np.full(scales.shape, 0x55, np.uint8)
        function(x, 0.25, out=out)
        assert_same_bits(out[0], reference.pack(expected.codes, 4))
        assert_same_bits(out[1], scales)


@pytest.mark.parametrize("name", ["int16_1x256", "fp8_1x256"])
def test_quotients_next_to_a_tie_round_as_ieee_division(name, backend):
    """A reciprocal alone gets many of these wrong. Scales take every f32 exponent and sign."""
    rng = np.random.default_rng(2)
    scales = rng.integers(0, 2**32, (1024, 1), np.uint32).view(F32)
    scales[:7, 0] = 0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, np.finfo(F32).max
    if name.startswith("int"):
        ties = rng.integers(-32768, 32767, (1024, 256)) + 0.5
    else:
        grid = np.arange(127, dtype=np.uint8).view(E4M3).astype(float)
        ties = rng.choice(grid[1:] + grid[:-1], (1024, 256)) * rng.choice([-0.5, 0.5], (1024, 256))
    with np.errstate(all="ignore"):
        bits = (ties * scales).astype(F32).view(np.int32)
        x = (bits + rng.integers(-1, 2, bits.shape, np.int32)).view(F32)
        x[:, :8] = 0.0, -0.0, np.inf, -np.inf, np.nan, -1e-45, 1.0, np.finfo(F32).min
        quotients = x / scales
        if name.startswith("int"):
            expected = reference.to_integers(quotients, (-32768, 32767)).astype(np.int16)
        else:
            expected = reference.saturate(quotients, E4M3)
    q = qgemm.quantize(x, name, {"code": "x / s"}, scales=scales, backend=backend)
    assert_same_bits(q.data, expected)


def test_given_scale_and_zero_point(backend):
    x = F32([[-300, -0.5, 0.25, 0.75, 1.25, 1e9, np.nan]])
    q = qgemm.quantize(x, "uint8_tensor", scales=0.5, zero_points=129, backend=backend)
    assert q.data.tolist() == [[0, 128, 129, 131, 131, 255, 0]]
    assert qgemm.dequantize(q, backend=backend).tolist() == [[-64.5, -0.5, 0, 1, 1, 63, -64.5]]


def test_own_formulas(backend):
    x = make_input((20, 100))
    recipe = {"scale": "clamp(-lo < hi ? hi : -lo, 0.25, 64) / 100", "code": "round(x * (1 / w))"}
    q = qgemm.quantize(x, "int8_row_bf16", recipe, backend=backend)
    scales = np.clip(np.abs(x).max(1, keepdims=True), 0.25, 64) / F32(100)
    scaled = (x * (1 / scales)).astype(np.float64)
    assert_same_bits(q.scales, scales.astype(BF16))
    assert_same_bits(q.data, np.trunc(scaled + np.copysign(0.5, x)).clip(-128, 127).astype(np.int8))


def test_constant_formulas(backend):
    q = qgemm.quantize(
        make_input((3, 20)),
        "nvfp4",
        {"global": "2", "scale": "3", "code": "s / g"},
        backend=backend,
    )
    assert (q.global_scale, q.scales.tolist()) == (2, [[3, 3]] * 3)
    assert q.data.tolist() == [[0x33] * 10] * 3


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("fp8_1x128", "deepseek"),
        ("fp8_128x128", "deepseek"),
        ("fp8_1x128", "deepseek_ue8m0"),
        ("fp8_1x128_e8m0", "deepseek"),
        ("fp8_1x128", "deepgemm"),
    ],
)
def test_deepseek_recipes(name, recipe, backend):
    x, spec = make_input((140, 200), BF16, octaves=20), SPECS[name]
    x[4] = 0
    wide = x.astype(F32)
    amax = reference.reduce_blocks(np.maximum, np.abs(wide), spec.block)
    scales = np.maximum(amax, F32(1e-4)) / F32(448)
    if "e8m0" in name + recipe:
        scales = np.exp2(np.ceil(np.log2(scales.astype(np.float64)))).astype(F32)
    step = reference.spread(scales, spec.block, x.shape)
    codes = reference.saturate(wide * (1 / step) if recipe == "deepgemm" else wide / step, E4M3)
    q = qgemm.quantize(x, name, recipe, backend=backend)
    assert_encoded(q, reference.Encoded(codes, scales.astype(spec.scale)), spec)


def test_deepgemm_breaks_fp4_ties_toward_zero(backend):
    x = np.zeros((2, 32), F32)
    x[0, :10] = 0.25, 0.75, 1.75, 3.5, -0.25, -0.75, -0.1, -0.0, np.nextafter(F32(1.25), F32(2)), 6
    q = qgemm.quantize(x, "mxfp4", "deepgemm", backend=backend)
    assert raw(q.scales).tolist() == [[127], [127 - 15]]
    assert q.data[0, :5].tolist() == [0x10, 0x53, 0x90, 0x00, 0x73]


def test_transformer_engine_mxfp8(backend):
    x = make_input((40, 64), BF16).astype(F32)
    wanted = reference.reduce_blocks(np.maximum, np.abs(x), (1, 32)) * (1 / F32(448))
    scales = np.exp2(np.ceil(np.log2(wanted.astype(np.float64)))).astype(F32)
    expected = reference.Encoded((x / scales.repeat(32, 1)).astype(E4M3), scales.astype(E8M0))
    q = qgemm.quantize(x, "mxfp8", "transformer_engine", backend=backend)
    assert_encoded(q, expected, SPECS["mxfp8"])


def test_transformer_engine_nvfp4(backend):
    x = make_input((40, 64), BF16).astype(F32)
    inverse = F32(2688) / np.abs(x).max()
    amax = reference.reduce_blocks(np.maximum, np.abs(x), (1, 16))
    scales = reference.saturate(amax * (inverse * (1 / F32(6))), E4M3)
    with np.errstate(divide="ignore", over="ignore"):
        factors = np.minimum(1 / (scales.astype(F32) * (1 / inverse)), np.finfo(F32).max)
        codes = reference.saturate(x * factors.repeat(16, 1), E2M1)
    q = qgemm.quantize(x, "nvfp4", "transformer_engine", backend=backend)
    assert_encoded(q, reference.Encoded(codes, scales, g=1 / inverse), SPECS["nvfp4"])


def test_recipes_differ_on_dividing_or_multiplying(backend):
    x = np.zeros((1, 16), F32)
    x[0, :2] = 4.6875, 6 * 1.875
    for recipe, code in (("modelopt", 4), ("torchao", 5)):
        assert qgemm.quantize(x, "nvfp4", recipe, 1.0, backend=backend).data[0, 0] == 0x70 + code


@pytest.mark.parametrize(("rule", "scale", "byte"), [("floor", 127, 0x77), ("rceil", 128, 0x55)])
def test_constant_and_argument_agree(rule, scale, byte, backend):
    def encode_mxfp4(name):
        return f"""
          %{name}q, %{name}s = qgemm.quantize %{name} recipe_and_format : tensor<1x32xf32>
          %{name}p = qgemm.pack %{name}q : tensor<1x32xf4E2M1FN> -> tensor<1x16xi8>"""

    types = ", ".join(["tensor<1x16xi8>, tensor<1x1xf8E8M0FNU>"] * 2)
    text = f"""
        func.func @f(%a: tensor<1x32xf32>) -> ({types}) {{
          %c = arith.constant dense<6.5> : tensor<1x32xf32>
          {encode_mxfp4("a")} {encode_mxfp4("c")}
          return %ap, %as, %cp, %cs : {types}
        }}""".replace(
        "recipe_and_format",
        "format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>) "
        f"recipe(#qgemm.recipe<{rule}>)",
    )
    results = qgemm.compile(text, backend=backend)(np.full((1, 32), 6.5, F32))
    assert [raw(result).ravel().tolist() for result in results] == [[byte] * 16, [scale]] * 2


def test_special_exponent_scales_decode(backend):
    scales = np.uint8([[0, 134, 254, 255]]).view(E8M0)
    q = qgemm.QuantizedTensor("mxfp4", np.full((1, 64), 0x22, np.uint8), scales)
    expected = F32([[2.0**-127, 128, 2.0**127, np.nan]]).repeat(32, 1)
    assert_same_bits(qgemm.dequantize(q, backend=backend), expected)


@pytest.mark.parametrize("chip", ["sm_80", "sm_89", "sm_100a"])
@pytest.mark.parametrize("name", ["nvfp4", "mxfp8"])
def test_other_chips_give_the_same_bits(name, chip):
    x = np.concatenate([make_input((20, 64)), make_extremes(64)])
    x[3, 3], x[4, 40] = np.nan, -np.inf
    g = 0.3 if SPECS[name].two_level else None
    q = qgemm.quantize(x, name, global_scale=g, backend="sim", chip=chip)
    assert_encoded(q, encode(x, SPECS[name], g), SPECS[name])


@pytest.mark.parametrize("name", ["mxfp6", "mxfp6_e3m2"])
def test_fp6_weights_are_multiplied_as_they_decode(name, backend):
    w, spec = make_input((40, 96)), ALL_SPECS[name]
    picks = np.eye(96, dtype=BF16)
    found = qgemm.linear(picks, qgemm.quantize(w, name, backend=backend), backend=backend)
    np.testing.assert_array_equal(np.asarray(found, F32), reference.decode(encode(w, spec), spec).T)


@pytest.mark.parametrize("name", ["mxfp6", "mxfp6_e3m2"])
def test_dense_fp6_has_four_codes_in_three_bytes(name, backend):
    w, spec = make_input((5, 128)), ALL_SPECS[name]
    plain = qgemm.quantize(w, name, backend="eval")
    dense, encoded = plain.repack("dense", backend), encode(w, spec)
    assert list(dense.parts) == ["data", "scales"]
    np.testing.assert_array_equal(dense.data, pack_sextets(encoded.codes))
    wrapped = qgemm.QuantizedTensor(name, dense.data, dense.scales, order="dense")
    for key, part in wrapped.repack("plain", backend).parts.items():
        assert part.tobytes() == plain.parts[key].tobytes()
    found = qgemm.linear(
        np.eye(128, dtype=BF16)[64:80], qgemm.shard(dense, 0, 0, 1), backend=backend
    )
    np.testing.assert_array_equal(np.asarray(found, F32), reference.decode(encoded, spec).T[64:80])
    np.testing.assert_array_equal(qgemm.shard(dense, 1, 1, 2).data, dense.data[:, 48:])


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [("mxfp4", 32, "expected FP6 codes in bytes"), ("mxfp6", 34, "rows of a multiple of 4")],
)
def test_what_cannot_be_dense(name, columns, message):
    with pytest.raises(qgemm.Error, match=message):
        qgemm.quantize(np.ones((2, columns), F32), name, backend="eval").repack("dense")
