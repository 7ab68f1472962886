"""`horizon` and `turns` move waits, and change no bit."""

import re

import pytest

import qgemm
from codegen.test_examples import assert_assembles_cleanly
from codegen.test_schedules import compile_with
from support.gemm_programs import BF16, FP8_128X128, NVFP4, Format, Gemm
from support.gemm_reference import assert_same_bits, exact_case

INT4 = Format("i4", (1, 32), "f16")
# Ten steps take two batches of scales. Each simulated block takes several tiles.
GATED = Gemm(160, 1168, gate_up="halves", epilogue="reglu", outputs=(NVFP4,))
# The ring holds several tiles, so it keeps no warp near the others.
TWO_STEPS = Gemm(288, 144)
UNSCALED = Gemm(288, 272, BF16, BF16, epilogue="bias_residual")
DECODED = Gemm(328, 448, BF16, INT4)

SCHEDULES = [
    (GATED, "rows = 128, columns = 32, stages = 2, cluster = 2, horizon = 2"),
    (GATED, "rows = 128, columns = 64, stages = 4, cluster = 1, horizon = 2, turns = 2"),
    (TWO_STEPS, "rows = 128, columns = 32, stages = 8, cluster = 2, horizon = 2, turns = 2"),
    (TWO_STEPS, "rows = 64, columns = 256, parts = 4, stages = 2, horizon = 2"),
    (UNSCALED, "rows = 128, columns = 64, strips = 2, stages = 2, turns = 2"),
    (UNSCALED, "rows = 256, columns = 32, stages = 1, cluster = 1, turns = 2"),
    (DECODED, "atom = wgmma_swapped, rows = 64, columns = 128, split = 1, horizon = 2, turns = 2"),
    (DECODED, "atom = wgmma_swapped, rows = 64, depth = 128, split = 3, horizon = 2"),
    (DECODED, "atom = wgmma_swapped, rows = 64, depth = 128, split = 1, horizon = 3"),
    (DECODED, "atom = wgmma_swapped, rows = 40, columns = 256, parts = 2, depth = 64, horizon = 3"),
    (GATED, "rows = 128, columns = 32, stages = 2, horizon = 3"),
]


@pytest.mark.parametrize(("gemm", "schedule"), SCHEDULES, ids=[s for _, s in SCHEDULES])
def test_no_bit_changes(device_backend, gemm, schedule):
    function = compile_with(schedule, gemm.text(), device_backend, "sm_90a")
    case = exact_case(gemm, 301)
    assert_same_bits(function(*case.arguments), case.results)
    assert ("bar.arrive" in function.ptx) == ("turns" in schedule)


@pytest.mark.parametrize("name", ["fp8_swiglu_nvfp4", "fp8_linear"])
def test_the_tuner_is_offered_each_overlap_and_none_spills(name, examples, tool, tmp_path):
    text = (examples / f"{name}.mlir").read_text()
    (search,) = qgemm.tune(text, chip="sm_90a", rows=[4096], list_only=True, progress=None)
    fields = [re.search("<(.*)>", each["schedule"])[1] for each in search["candidates"][:4]]
    common, _, default = fields[0].partition(", horizon")
    assert default == " = 2"
    extras = [each.removeprefix(common) for each in fields[1:]]
    assert extras == [", horizon = 1", ", horizon = 2, turns = 2", ", horizon = 1, turns = 2"]
    for schedule in fields[1:]:
        assert_assembles_cleanly(compile_with(schedule, text, "eval", "sm_90a").ptx, tool, tmp_path)


@pytest.mark.parametrize(
    ("gemm", "schedule", "message"),
    [
        (GATED, "horizon = 4", "a horizon of 1 to 3"),
        (TWO_STEPS, "parts = 1, horizon = 3", "only for several partial sums in a step"),
        (GATED, "stages = 1, horizon = 2", "at least 2 stages for the horizon, but got 1"),
        (GATED, "rows = 64, turns = 2", "8 warps and a split of 1 for 2 turns, but got 4 and 1"),
        (UNSCALED, "horizon = 2", "a horizon only where partial sums are added"),
        (DECODED, "atom = mma_sync, turns = 2", "a horizon and turns of 1 for mma_sync"),
        (DECODED, "atom = wgmma_swapped, rows = 64, split = 2, turns = 2", "a split of 1"),
        (Gemm(256, 256, outputs=(FP8_128X128,)), "turns = 2", "blocks of 128x128"),
    ],
)
def test_an_overlap_that_does_not_fit_is_a_located_error(gemm, schedule, message):
    with pytest.raises(qgemm.Error, match=rf"<source>:\d+:\d+: error: .*{message}"):
        compile_with(schedule, gemm.text(), "sim", "sm_90a")


@pytest.mark.parametrize("horizon", [1, 2])
def test_an_odd_number_of_steps_does_not_spill(horizon, tool, tmp_path):
    schedule = f"rows = 128, columns = 256, horizon = {horizon}"
    function = compile_with(schedule, Gemm(512, 49 * 128).text(), "eval", "sm_90a")
    assert_assembles_cleanly(function.ptx, tool, tmp_path)
