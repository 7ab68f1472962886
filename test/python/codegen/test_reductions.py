"""Reductions of a product by any associative combiner, to any type and to several results."""

import numpy as np
import pytest

import qgemm
from support.moving_programs import FOLDS, Program

from .test_moves import ONE_RANGE, add_bias, check, count_workspace, list_launches

SPECIAL = [(np.s_[1], np.nan), (np.s_[2, 300], np.nan), (np.s_[3, 0], np.nan), (np.s_[4], np.inf)]


@pytest.mark.parametrize("name", FOLDS)
def test_rows_are_reduced_without_storing_the_product(backend, name):
    p = Program(70)
    a = add_bias(p, 600, SPECIAL) if FOLDS[name].takes_nan else p.product(600)
    function = check(p, p.fold(a, name), backend)
    assert count_workspace(function) == 5
    assert len(list_launches(function)) == 2


@pytest.mark.parametrize("name", ["xor_and_sum", "argmax_with_ties", "compose"])
@pytest.mark.parametrize(("m", "n", "axis"), [(150, 40, 0), (3, 100, 1)])
def test_columns_and_short_rows_are_reduced(device_backend, name, m, n, axis):
    p = Program(m, is_dynamic=axis == 0)
    check(p, p.fold(p.product(n), name, axis), device_backend)


@pytest.mark.parametrize("block", ["all, all", "all, 1"])
def test_a_second_launch_combines_the_tiles_of_any_rows(device_backend, block):
    p = Program(300)
    c = p.product(1030)
    sums = c.array.sum(None if block == "all, all" else 0, keepdims=True)
    op = f"qgemm.block_reduce add {c.name} [{block}] : {c.type} -> $"
    assert len(list_launches(check(p, [p.emit(op, sums.shape, sums)], device_backend))) == 2


@pytest.mark.parametrize("atom", ["mma_sync", "wgmma_swapped", "fma"])
def test_terms_keep_their_order_in_any_layout(atom):
    p = Program(13, is_dynamic=False)
    schedule = f"qgemm.schedule = #qgemm.schedule<atom = {atom}>"
    check(p, p.fold(p.product(300), "compose"), "sim", schedule, "sm_90a")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("compose", "qgemm.associative,", ""),
        ("last_greatest", "arith.cmpf oge", "arith.cmpf une"),
        ("xor_and_sum", "arith.xori", "arith.shli"),
    ],
)
def test_a_combiner_that_may_not_be_associative_is_refused(name, old, new):
    p = Program(5)
    text, _, _ = p.finish(p.fold(p.product(64), name), ONE_RANGE)
    assert old in text
    with pytest.raises(qgemm.Error, match="known to be associative"):
        qgemm.compile(text.replace(old, new), "sm_90a", "sim")


@pytest.mark.parametrize(("n", "m"), [(200, 70), (520, 3), (1000, 141), (2048, 70)])
def test_a_cluster_holds_the_row_that_is_needed_again(device_backend, n, m):
    p = Program(m)
    lowered, peaks = p.subtract_maximum(p.product(n), "all")
    function = check(p, [lowered, peaks], device_backend, ONE_RANGE, "sm_90a")
    assert len(list_launches(function)) == 1


@pytest.mark.parametrize(
    "fields",
    [
        "atom = mma_sync",
        "atom = wgmma_swapped",
        "atom = wgmma, rows = 128, columns = 128, parts = 2, strips = 1, warps = 8, run = 2, "
        "stages = 3, cluster = 1, band = 1",
    ],
)
def test_any_layout_holds_a_row(device_backend, fields):
    p = Program(21, is_dynamic=False)
    c = p.product(600)
    results = [*p.subtract_maximum(c, "all")]
    schedule = f"qgemm.schedule = #qgemm.schedule<{fields}>"
    assert len(list_launches(check(p, results, device_backend, schedule, "sm_90a"))) == 1


@pytest.mark.parametrize(
    ("n", "attributes", "chip"),
    [
        (2056, ONE_RANGE, "sm_90a"),
        (600, ONE_RANGE, "sm_80"),
        (600, "qgemm.schedule = #qgemm.schedule<columns = 64>", "sm_90a"),
    ],
)
def test_a_row_that_no_cluster_holds_is_stored(n, attributes, chip):
    p = Program(9)
    function = check(p, p.subtract_maximum(p.product(n), "all"), "sim", attributes, chip)
    assert len(list_launches(function)) == 2
    assert "cluster" in function.remarks[0]


def test_a_large_product_holds_its_rows_only_if_asked():
    p = Program(600)
    results = p.subtract_maximum(p.product(1024, p.argument((None, 4096), "bf16")), "all")
    texts = [p.finish(results, ONE_RANGE + asks)[0] for asks in ("", ", qgemm.one_kernel")]
    assert [len(list_launches(qgemm.compile(text, "sm_90a", "eval"))) for text in texts] == [2, 1]


@pytest.mark.parametrize("format", ["fp8_row", "int8_asym_row"])
def test_a_product_is_quantized_by_rows_in_its_launch(device_backend, format):
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, (rows, 128)).astype(np.float16) for rows in (70, 776))
    fused = qgemm.Fused(lambda sums: sums, format, backend=device_backend, chip="sm_90a")
    expected = qgemm.quantize(np.float32(x) @ np.float32(w).T, format, backend="eval")
    for name, part in fused(x, w).parts.items():
        np.testing.assert_array_equal(part.view(np.uint8), expected.parts[name].view(np.uint8))
    ranges = [str(launch.get("when")) for launch in list_launches(fused.compile(x, w))]
    assert len(set(ranges)) == len(ranges)
