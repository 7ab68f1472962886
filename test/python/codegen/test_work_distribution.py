"""Tiles of any size, shared K loops, staged stores and batches give the same bits."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import qgemm
from differential import can_run, compare, compile_case, make_product
from support.differential_cases import Case
from support.gemm_programs import count_launches

# Ragged in N, with an odd number of steps along K.
HALVES = make_product("bfloat16", "bfloat16", n=416, k=64 * 21, output="bfloat16")
FP8 = make_product("fp8_1x128", "fp8_128x128", n=416, k=128 * 21, output="bfloat16")
GATED = replace(FP8, n=320, is_gated=True, output="mxfp4")
INT8 = make_product("int8_row", "int8_row", n=200, k=128 * 19)
INT4 = make_product("float16", "int4_1x32_f16", n=272, k=128 * 17, output="float16")
NVFP4 = make_product("bfloat16", "nvfp4", n=272, k=128 * 17, output="bfloat16")

# What shows in the PTX that a feature is in use.
SPLIT, STREAM, STORES = "mapa", "atom.acq_rel.gpu", ".global.shared::cta"
SCHEDULES = [
    (FP8, "wgmma, rows = 128, columns = 192, parts = 1", "m64n192k32"),
    (FP8, "wgmma, rows = 128, columns = 160, parts = 2", "m64n80k32"),
    (FP8, "wgmma, rows = 192, columns = 96, warps = 12", "m64n96k32"),
    (HALVES, "wgmma, rows = 64, columns = 136, cluster = 2", "m64n136k16"),
    (GATED, "wgmma, rows = 64, columns = 96", "m64n96k32"),
    (NVFP4, "wgmma_swapped, rows = 136, columns = 128", "m64n136k16"),
    (INT4, "wgmma_swapped, rows = 72, columns = 128, warps = 4, parts = 2", "m64n72k16"),
    (INT4, "mma_sync, rows = 24, columns = 64", "m16n8k16"),
    (HALVES, "wgmma, rows = 64, columns = 64, split = 3", SPLIT),
    (FP8, "wgmma, rows = 128, columns = 256, parts = 2, split = 2", SPLIT),
    (INT8, "wgmma, rows = 64, columns = 128, strips = 2, split = 4", SPLIT),
    (HALVES, "wgmma, rows = 64, columns = 128, stream = 2", STREAM),
    (FP8, "wgmma, rows = 64, columns = 128, stream = 4, cluster = 2", STREAM),
    (GATED, "wgmma, rows = 64, columns = 128, stream = 8", STREAM),
    (INT8, "wgmma, rows = 64, columns = 256, stream = 3", STREAM),
    (INT4, "wgmma_swapped, rows = 24, columns = 64, stream = 2", STREAM),
    (HALVES, "wgmma, rows = 64, columns = 64, stores = 1", STORES),
    (FP8, "wgmma, rows = 128, columns = 192, parts = 1, stores = 2", STORES),
    (GATED, "wgmma, rows = 64, columns = 128, strips = 2, stores = 2", STORES),
    (HALVES, "wgmma, rows = 64, columns = 256, strips = 4, stream = 2, stores = 2", STORES),
    (NVFP4, "wgmma_swapped, rows = 40, columns = 128, stream = 4, stores = 1", STORES),
]


@pytest.mark.parametrize(
    ("program", "schedule", "instruction"), SCHEDULES, ids=[each[1] for each in SCHEDULES]
)
def test_schedule(device_backend, program, schedule, instruction):
    if not can_run("sm_90a", device_backend):
        pytest.skip("needs sm_90a")
    case = Case(program, (131, 33), "sm_90a")
    function = compile_case(case, f"atom = {schedule}", device_backend)
    assert instruction in function.ptx
    compare(case, function)


@pytest.mark.parametrize("rows", [3, 70, 200])
def test_a_stream_follows_the_number_of_tiles(rows):
    """The simulator's few blocks have whole tiles and shared ones."""
    case = Case(replace(HALVES, n=160, k=64 * 33), (rows,), "sm_90a", sm_count=4)
    schedule = "atom = wgmma, rows = 64, columns = 32, stream = 3"
    compare(case, compile_case(case, schedule, "sim"))


@pytest.mark.parametrize(("atom", "field"), [("wgmma", "columns"), ("wgmma_swapped", "rows")])
def test_a_width_that_integers_lack_is_refused(atom, field):
    with pytest.raises(qgemm.Error, match=r"<source>:\d+:\d+: error: .*72"):
        compile_case(Case(INT8, (1,), "sm_90a"), f"atom = {atom}, {field} = 72, parts = 1", "sim")


BATCH = """
func.func @batch(%x: tensor<3x{m}x64xbf16>, %w: tensor<3x72x64xbf16>, %sums: tensor<3x{m}x72xf32>)
    -> tensor<3x{m}x72xf32> {{
  %y = linalg.batch_matmul indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>,
      affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (b, m, n)>]
    ins(%x, %w : tensor<3x{m}x64xbf16>, tensor<3x72x64xbf16>)
    outs(%sums : tensor<3x{m}x72xf32>) -> tensor<3x{m}x72xf32>
  return %y : tensor<3x{m}x72xf32>
}}
"""


@pytest.mark.parametrize(
    ("chip", "m", "rows"), [("sm_90a", "?", 131), ("sm_90a", "?", 5), ("sm_80", 70, 70)]
)
def test_a_batch_is_one_launch(device_backend, chip, m, rows):
    if not can_run(chip, device_backend):
        pytest.skip(f"needs {chip}")
    random = np.random.default_rng(0)
    x, w, sums = (
        random.integers(-4, 5, shape).astype(np.float32)
        for shape in [(3, rows, 64), (3, 72, 64), (3, rows, 72)]
    )
    function = qgemm.compile(BATCH.format(m=m), chip, device_backend)
    assert count_launches(function.plan) == {1}
    found = function(x.astype(ml_dtypes.bfloat16), w.astype(ml_dtypes.bfloat16), sums)
    np.testing.assert_array_equal(np.asarray(found), sums + x @ w.transpose(0, 2, 1))
