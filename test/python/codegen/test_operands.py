"""Operands in any order of dimensions, with dynamic extents, strides and offsets."""

import numpy as np
import pytest

import qgemm
from support.contractions import Contraction, draw, draw_contraction
from support.plans import list_launches_for

ONE_RANGE = "qgemm.dispatch = array<i64>"
EXTENTS = {"b": 3, "h": 2, "m": 136, "n": 200, "k": 72}


def check(contraction, function, **extents):
    """Gives the number of launches."""
    arguments, expected = contraction.sample(**extents)
    np.testing.assert_array_equal(function(*arguments), expected)
    return len(list_launches_for(function, arguments))


@pytest.mark.parametrize(
    ("spelling", "dynamic"),
    [
        ("mk,kn->mn", "m"),
        ("km,nk->mn", ""),
        ("km,kn->mn", "k"),
        ("mk,kn->mn", "mnk"),
        ("bmk,bnk->bmn", "b"),
        ("bmk,bkn->bmn", "bmk"),
        ("bkm,bkn->bmn", "b"),
        ("mbk,bnk->mbn", "m"),
        ("mbk,nbk->bmn", "b"),
        ("bmhk,bnhk->bhmn", "b"),
        ("bhmk,bkhn->bmhn", "b"),
        ("bhmk,bnk->bhmn", "b"),
    ],
)
def test_tensor_cores_read_operands_where_they_are(device_backend, spelling, dynamic):
    contraction = Contraction(spelling, EXTENTS, dynamic)
    function = qgemm.compile(contraction.text(ONE_RANGE), "sm_90a", device_backend)
    assert check(contraction, function) == 1
    assert "wgmma" in function.ptx


@pytest.mark.parametrize("chip", ["sm_70", "sm_80", "sm_90a", "sm_100a"])
def test_a_dynamic_k_may_have_any_value(chip):
    contraction = Contraction("mk,nk->mn", EXTENTS | {"m": 70, "n": 24}, "k", "f16")
    function = qgemm.compile(contraction.text(), chip, "sim")
    assert all(matmul["fast"] for matmul in function.schedules)
    for k in (0, 1, 8, 67, 200):
        check(contraction, function, k=k)


@pytest.mark.parametrize("m", [5, 70])
def test_scales_follow_a_dynamic_k(device_backend, m):
    def decode(name, rows):
        codes, scales = f"tensor<{rows}x?xf8E4M3FN>", f"tensor<{rows}x?xf32>"
        return f"""%{name} = qgemm.dequantize %{name}q, %{name}s
            format(#qgemm.format<f8E4M3FN, block = [1, 128], scale = f32>)
            : {codes}, {scales} -> tensor<{rows}x?xf32>"""

    text = f"""func.func @f(%aq: tensor<{m}x?xf8E4M3FN>, %as: tensor<{m}x?xf32>,
        %bq: tensor<24x?xf8E4M3FN>, %bs: tensor<24x?xf32>) -> tensor<{m}x24xf32> {{
      {decode("a", m)}
      {decode("b", 24)}
      %c = qgemm.matmul %a, %b : tensor<{m}x?xf32>, tensor<24x?xf32> -> tensor<{m}x24xf32>
      return %c : tensor<{m}x24xf32>
    }}"""
    function = qgemm.compile(text, "sm_90a", device_backend)
    assert function.schedules[0]["fast"]
    for k in (0, 16, 131, 384):
        codes = [draw((rows, k), "f8E4M3FN") for rows in (m, 24)]
        scales = [2 ** np.float32(draw((rows, -(-k // 128)))) for rows in (m, 24)]
        a, b = (np.float32(c) * s.repeat(128, 1)[:, :k] for c, s in zip(codes, scales, strict=True))
        np.testing.assert_array_equal(function(codes[0], scales[0], codes[1], scales[1]), a @ b.T)


def test_ranges_of_rows_leave_ragged_sizes_to_their_own_launches(device_backend):
    contraction = Contraction("mk,kn->mn", EXTENTS, "mnk")
    function = qgemm.compile(contraction.text(), "sm_90a", device_backend)
    for m in (1, 150):
        assert check(contraction, function, m=m) == 1
        for extents in ({"k": 0}, {"k": 13}, {"n": 7}, {"n": 0}):
            check(contraction, function, m=m, **extents)


def test_a_batch_may_be_larger_than_a_table_of_groups(device_backend):
    contraction = Contraction("bmk,bnk->bmn", {"b": 1030, "m": 2, "n": 8, "k": 16})
    assert check(contraction, qgemm.compile(contraction.text(), backend=device_backend)) == 1


def test_rows_past_k_are_not_those_of_the_next_batch(device_backend):
    contraction = Contraction("bmk,bkn->bmn", EXTENTS)
    (a, b), expected = contraction.sample()
    b[1] = np.nan
    found = qgemm.compile(contraction.text(), "sm_90a", device_backend)(a, b)
    np.testing.assert_array_equal(found[::2], expected[::2])


def test_a_schedule_for_a_copy_of_transposed_weights_still_runs():
    contraction = Contraction("mk,kn->mn", EXTENTS | {"n": 256})
    schedule = "qgemm.schedule = #qgemm.schedule<atom = wgmma, run = 8>"
    assert check(contraction, qgemm.compile(contraction.text(schedule), "sm_90a", "sim")) == 2


@pytest.mark.parametrize("seed", range(40))
def test_random_contractions(device_backend, seed):
    contraction = draw_contraction(seed)
    function = qgemm.compile(contraction.text(ONE_RANGE), backend=device_backend)
    check(contraction, function)


LAYER = """
func.func @layer(%x: tensor<?x64xbf16>, %all: tensor<3x72x64xbf16>, %biases: tensor<216xf32>,
                 %layer: i32) -> tensor<?x72xf32> attributes {{{}}} {{
  %l = arith.index_cast %layer : i32 to index
  %w = tensor.extract_slice %all[%l, 0, 0] [1, 72, 64] [1, 1, 1]
      : tensor<3x72x64xbf16> to tensor<72x64xbf16>
  %c = qgemm.matmul %x, %w : tensor<?x64xbf16>, tensor<72x64xbf16> -> tensor<?x72xf32>
  %n = arith.constant 72 : index
  %first = arith.muli %l, %n : index
  %bias = tensor.extract_slice %biases[%first] [72] [1] : tensor<216xf32> to tensor<72xf32>
  %each = linalg.broadcast ins(%bias : tensor<72xf32>) outs(%c : tensor<?x72xf32>) dimensions = [0]
  %y = arith.addf %c, %each : tensor<?x72xf32>
  return %y : tensor<?x72xf32>
}}"""


@pytest.mark.parametrize("atom", ["wgmma", "wgmma_swapped", "mma_sync", "fma"])
def test_an_argument_gives_the_offset_of_a_slice(backend, atom):
    text = LAYER.format(f"qgemm.schedule = #qgemm.schedule<atom = {atom}>")
    function = qgemm.compile(text, "sm_90a", backend)
    x, layers, biases = draw((70, 64)), draw((3, 72, 64)), np.arange(216, dtype=np.float32)
    for layer in range(3):
        expected = np.float32(x) @ np.float32(layers[layer]).T + biases.reshape(3, 72)[layer]
        np.testing.assert_array_equal(function(x, layers, biases, layer), expected)
    assert len(list_launches_for(function, [x])) == 1
    for layer in (-1, 3, 2**31 - 1):
        with pytest.raises(qgemm.Error, match=r"offset|slice"):
            function(x, layers, biases, layer)


STRIDED = """
func.func @strided(%big: tensor<?x?xbf16>, %w: tensor<40x64xbf16>) -> tensor<?x40xf32>
    attributes {qgemm.dispatch = array<i64>} {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %big, %c0 : tensor<?x?xbf16>
  %x = tensor.extract_slice %big[0, 8] [%m, 64] [1, 1] : tensor<?x?xbf16> to tensor<?x64xbf16>
  %c = qgemm.matmul %x, %w : tensor<?x64xbf16>, tensor<40x64xbf16> -> tensor<?x40xf32>
  return %c : tensor<?x40xf32>
}"""


def test_the_call_gives_the_stride_of_rows(backend):
    function, w = qgemm.compile(STRIDED, "sm_90a", backend), draw((40, 64))
    for stride, launches in ((72, 1), (200, 1), (75, 2)):
        big = draw((70, stride))
        expected = np.float32(big[:, 8:72]) @ np.float32(w).T
        np.testing.assert_array_equal(function(big, w), expected)
        assert len(list_launches_for(function, [big])) == launches
    with pytest.raises(qgemm.Error, match="one reaches 8 elements outside"):
        function(draw((70, 64)), w)
    assert function.plan["version"] == 2
