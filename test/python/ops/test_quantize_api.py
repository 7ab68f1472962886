"""Shapes, kinds of array and errors of the Python functions."""

import re

import numpy as np
import pytest

import qgemm
from support import quantization_reference as reference
from support.quantization_reference import (
    BF16,
    E4M3,
    F32,
    SPECS,
    Spec,
    assert_same_bits,
    make_input,
)


def assert_same_tensor(actual, expected):
    for field in ("data", "scales", "zero_points", "global_scale"):
        if getattr(expected, field) is not None:
            assert_same_bits(getattr(actual, field), getattr(expected, field), field)


def test_numpy_in_gives_numpy_out():
    q = qgemm.quantize(make_input((4, 32)), "nvfp4")
    found = [(type(a), a.dtype, a.shape) for a in (q.data, q.scales, q.global_scale)]
    assert found == [
        (np.ndarray, np.uint8, (4, 16)),
        (np.ndarray, E4M3, (4, 2)),
        (np.ndarray, F32, ()),
    ]
    decoded = qgemm.dequantize(q)
    assert (type(decoded), decoded.dtype, decoded.shape) == (np.ndarray, F32, (4, 32))


def test_strided_input_equals_its_copy(backend):
    base = make_input((96, 96), BF16)
    views = [base.T[:, :48], base[::-2, ::2], base[:, 1:49], np.broadcast_to(base[0, :48], (5, 48))]
    for view in views:
        assert not view.flags.c_contiguous
        q = qgemm.quantize(view, "nvfp4", backend=backend)
        reference.assert_encoded(q, reference.encode(view.copy(), SPECS["nvfp4"]), SPECS["nvfp4"])


@pytest.mark.parametrize(
    ("shape", "block", "full_block"),
    [
        ((50,), (1, 16), (16,)),
        ((2, 3, 4, 50), (1, 16), (1, 1, 1, 16)),
        ((2, 3, 50), (None, None), (None, None, None)),
        ((2, 3, 50), (None, 1), (None, None, 1)),
        ((3, 8, 50), (4, 16), (1, 4, 16)),
        ((3, 10, 50), (4, 16), (1, 4, 16)),
        ((130, 9000), (128, None), (128, None)),
        ((2, 3, 4, 6), (None, 1, None, None), (None, 1, None, None)),
    ],
)
def test_any_rank(shape, block, full_block, backend):
    x = make_input((int(np.prod(shape[:-1])), shape[-1])).reshape(shape)
    spec = Spec(reference.INT8, full_block)
    expected = reference.encode(x, spec)
    q = qgemm.quantize(x, qgemm.Format("int8", block), backend=backend)
    reference.assert_encoded(q, expected, spec)
    assert_same_bits(qgemm.dequantize(q, backend=backend), reference.decode(expected, spec))


def test_rank_0(backend):
    q = qgemm.quantize(F32(-896), "fp8_tensor", backend=backend)
    assert (q.data.tolist(), q.scales.tolist()) == (-448, 2)
    assert qgemm.dequantize(q, backend=backend).tolist() == -896


def test_layouts_take_leading_dimensions_as_rows():
    x = make_input((6, 48))
    batched = qgemm.quantize(x.reshape(2, 3, 48), "mxfp8", scale_layout="128x4")
    expected = reference.encode(x, SPECS["mxfp8"])
    assert_same_bits(batched.scales, reference.lay_out(expected.scales, "128x4"))
    decoded = reference.decode(expected, SPECS["mxfp8"]).reshape(2, 3, 48)
    assert_same_bits(qgemm.dequantize(batched), decoded)


@pytest.mark.parametrize(
    ("name", "shape", "layout", "scales"),
    [
        ("nvfp4", (0, 32), "row", (0, 2)),
        ("nvfp4", (0, 32), "128x4", (0, 4)),
        ("nvfp4", (3, 0), "row", (3, 0)),
        ("fp8_tensor", (0, 32), "row", (1, 1)),
        ("fp8_row", (3, 0), "row", (3, 1)),
        ("int8_asym_column", (0, 32), "row", (1, 32)),
    ],
)
def test_empty_input(name, shape, layout, scales, backend):
    q = qgemm.quantize(np.zeros(shape, F32), name, scale_layout=layout, backend=backend)
    assert_same_bits(q.scales, np.zeros(scales, q.scales.dtype))
    assert q.global_scale in (None, 1)
    assert qgemm.dequantize(q, backend=backend).shape == shape


def test_wraps_bytes_without_copying():
    data, scales = np.full((1, 8), 0xF2, np.uint8), np.uint8([[0x40]])
    q = qgemm.QuantizedTensor("nvfp4", data, scales, global_scale=0.25)
    assert np.shares_memory(q.data, data) and np.shares_memory(q.scales, scales)
    assert qgemm.dequantize(q).tolist() == [[0.5, -3] * 8]


def test_wraps_tiled_scales_of_any_shape():
    q = qgemm.quantize(make_input((130, 80)), "nvfp4", scale_layout="128x4")
    flat = qgemm.QuantizedTensor(
        "nvfp4", q.data, q.scales.ravel(), q.global_scale, scale_layout="128x4"
    )
    assert_same_bits(qgemm.dequantize(flat), qgemm.dequantize(q))


def test_given_scales_are_in_the_layout():
    x = make_input((130, 80))
    q = qgemm.quantize(x, "nvfp4", scale_layout="128x4")
    again = qgemm.quantize(x, "nvfp4", None, q.global_scale, "128x4", scales=q.scales)
    assert_same_tensor(again, q)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["nvfp4", "uint8_tensor"])
def test_torch_tensors_stay_on_their_device(name, device):
    torch = pytest.importorskip("torch")
    x = make_input((64, 6), BF16)
    tensor = torch.from_numpy(x.astype(F32)).to(device, torch.bfloat16).T.unflatten(0, (2, 3))
    q = qgemm.quantize(tensor, name)
    decoded = qgemm.dequantize(q, torch.bfloat16)
    for result in (q.data, q.scales, decoded):
        assert result.device == tensor.device
    expected = reference.decode(reference.encode(x.T, SPECS[name]), SPECS[name]).astype(BF16)
    assert_same_bits(decoded.float().cpu().numpy().reshape(6, 64), expected.astype(F32))


@pytest.mark.gpu
def test_other_gpu_arrays_stay_on_the_gpu():
    x = make_input((6, 64))
    q = qgemm.quantize(qgemm.DeviceArray.from_numpy(x.reshape(2, 3, 64)), "nvfp4")
    expected = reference.decode(reference.encode(x, SPECS["nvfp4"]), SPECS["nvfp4"])
    assert_same_bits(qgemm.dequantize(q).numpy(), expected.reshape(2, 3, 64))


X = np.ones((4, 32), F32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "fp4"}, "expected one of the formats nvfp4, mxfp4"),
        ({"format": 4}, "expected a format's name or a Format, but got int"),
        ({"format": "fp8_0x8"}, "expected a block of positive integers or None, but got (0, 8)"),
        ({"format": "fp8_asym_row"}, "expected integer codes with zero points"),
        ({"x": X.astype(float)}, "one of float32, float16, bfloat16, but got 'float64'"),
        ({"x": [1.0]}, "expected x to be a NumPy array or a DLPack tensor, but got list"),
        ({"recipe": "modelpot"}, "expected one of the recipes plain, floor"),
        ({"recipe": "deepseek"}, "expected a recipe that is defined for"),
        ({"recipe": "a b"}, "expected a recipe's name, but got 'a b'"),
        ({"recipe": {"scale": "x"}}, "g, G, amax, lo, hi, but got 'x'"),
        ({"recipe": {"scale": 1}}, "expected a formula for 'scale', but got 1"),
        ({"recipe": {"a b": "x"}}, "scale, zero, code, but got 'a b'"),
        ({"inverse_global_scale": 1e-45}, "expected an inverse_global_scale that is not subnormal"),
        ({"scale_layout": "8x4"}, "one of row, transposed, 128x4, but got '8x4'"),
        ({"global_scale": 0}, "expected a positive, finite global_scale, but got 0.0"),
        ({"global_scale": np.nan}, "expected a positive, finite global_scale, but got nan"),
        ({"global_scale": X[0]}, "expected global_scale to be one number, but got shape (32,)"),
        ({"global_scale": 1, "inverse_global_scale": 1}, "but got both"),
        ({"format": "mxfp4", "global_scale": 1}, "expected no global_scale"),
        ({"scales": np.ones((4, 2), E4M3)}, "expected global_scale, which this format needs"),
        ({"format": "uint8_row", "zero_points": 1}, "expected scales next to zero_points"),
        (
            {"format": "uint8_tensor", "scales": 1.0, "zero_points": 256},
            "expected zero_points of uint8, but got 256",
        ),
        (
            {"x": X.reshape(2, 2, 32), "format": "fp8_128x128", "scale_layout": "transposed"},
            "expected blocks that also tile the tensor as one matrix",
        ),
        ({"backend": "tpu"}, "but got 'tpu'"),
        ({"chip": "sm_1"}, "sm_1"),
    ],
)
def test_quantize_errors(options, message):
    with pytest.raises(qgemm.Error, match=re.escape(message)):
        qgemm.quantize(**{"x": X, "format": "nvfp4", **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": np.ones((4, 3), E4M3)}, "expected scales of shape (4, 2), one per block"),
        ({"scales": np.ones((2, 4), E4M3)}, "but got (2, 4)"),
        ({"scales": np.ones((4, 2), F32)}, "expected scales of float8_e4m3fn, but got float32"),
        ({"scale_layout": "128x4"}, "expected scales of shape (128, 4)"),
        ({"data": X}, "expected data of uint8, but got float32"),
        ({"shape": (4, 30)}, "expected data of shape (4, 15)"),
        ({"shape": (4, -1)}, "expected a shape of integers from 0 up"),
        ({"global_scale": None}, "expected global_scale, which this format needs"),
        ({"zero_points": X}, "expected no zero_points"),
    ],
)
def test_wrapping_errors(options, message):
    valid = {"data": np.ones((4, 16), np.uint8), "scales": np.ones((4, 2), E4M3), "global_scale": 1}
    with pytest.raises(qgemm.Error, match=re.escape(message)):
        qgemm.QuantizedTensor("nvfp4", **{**valid, **options})


def test_dequantize_errors():
    with pytest.raises(qgemm.Error, match="expected a QuantizedTensor, but got ndarray"):
        qgemm.dequantize(X)
    with pytest.raises(qgemm.Error, match="but got 'int8'"):
        qgemm.dequantize(qgemm.quantize(X, "mxfp4"), np.int8)
