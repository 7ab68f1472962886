"""A grouped product and the sum of its rows take turns at slabs of columns. Sums are exact."""

import numpy as np
import pytest

import qgemm
from qgemm.ir import F32, TYPES, Builder, Groups, loops
from qgemm.ir.types import I32, ROWS
from support.moe_reference import BF16, make_rows, route
from support.plans import list_launches_for

EXPERTS, PICKS, K = 3, 2, 64


def write(columns, slab_bytes, kind="counts", schedule="", shift=0):
    """Each token's first pick less twice its second, from column `shift` on."""
    builder, bf16 = Builder(), TYPES["bfloat16"]
    given = builder.argument(I32, (ROWS, PICKS))
    if kind == "counts":
        x = builder.argument(bf16, (ROWS, PICKS, K))
        x = builder.collapse(x, (builder.extent(builder.size(ROWS) * PICKS), K), [[0, 1], [2]])
        groups = Groups(builder.argument(I32, (EXPERTS,)), kind)
    else:
        x, groups = builder.argument(bf16, (ROWS, PICKS, K)), Groups(given, kind)
    w = builder.argument(bf16, (EXPERTS, columns, K))
    z = builder.to_type(builder.matmul(x, w, groups, schedule=f"#qgemm.schedule<{schedule}>"), bf16)
    (m, n), z = loops(2), builder.to_type(builder.take(z, given) if kind == "counts" else z, F32)
    reads = [(z, (m, s, (n + shift) % columns if shift else n)) for s in range(PICKS)]
    y = builder.generic((ROWS, columns), reads, lambda first, second: first - second * 2)
    return builder.finish("f", [y], skip_unused_rows=True, slab_bytes=str(slab_bytes))


def check(function, tokens, columns, kind="counts", shift=0):
    """Returns the number of launches."""
    picks, random = route(tokens, PICKS, EXPERTS, True), np.random.default_rng(0)
    x, w = make_rows(tokens, PICKS, K), random.integers(-2, 3, (EXPERTS, columns, K)).astype(BF16)
    arguments = [picks, x, w]
    if kind == "counts":
        order = np.argsort(picks.ravel(), kind="stable")
        rows, counts = np.argsort(order), np.bincount(picks.ravel(), minlength=EXPERTS)
        moved = x.reshape(-1, K)[order].reshape(x.shape)
        arguments = [np.int32(rows).reshape(picks.shape), moved, np.int32(counts), w]
    z = np.float64(np.einsum("msk,msnk->msn", np.float64(x), np.float64(w)[picks]).astype(BF16))
    np.testing.assert_array_equal(function(*arguments), np.roll(z[:, 0] - 2 * z[:, 1], -shift, 1))
    return len(list_launches_for(function, arguments))


@pytest.mark.parametrize(
    ("kind", "schedule"),
    [
        ("counts", "atom = wgmma, rows = 64, columns = 128, stores = 1"),
        ("counts", "atom = wgmma_swapped, rows = 32, columns = 128"),
        ("indices", "atom = mma_sync, columns = 64"),
    ],
)
def test_more_rows_get_narrower_slabs(hopper, kind, schedule):
    # That holds 1000 columns of 8 tokens, and the last slab is always short.
    function = qgemm.compile(write(1000, 32000, kind, schedule), "sm_90a", hopper)
    launches = [check(function, tokens, 1000, kind) for tokens in (0, 8, 9, 40)]
    assert launches[:3] == [2, 2, 4] and launches[3] >= 8


@pytest.mark.parametrize(("slab_bytes", "shift", "launches"), [(1, 8, 2), (0, 0, 2), (1, 0, 4)])
def test_slabs_only_where_each_column_stands_alone(slab_bytes, shift, launches):
    text = write(512, slab_bytes, schedule="atom = mma_sync, columns = 256", shift=shift)
    assert check(qgemm.compile(text, "sm_80", "sim"), 5, 512, shift=shift) == launches


@pytest.mark.parametrize(("card", "has_slabs"), [("H100", True), ("H200", False)])
def test_slabs_are_the_default_where_memory_is_slow(tool, card, has_slabs):
    text = write(4096, "", schedule="atom = wgmma")
    lowered = tool("qgemm-opt", f"--qgemm-lower-to-nvvm=card={card}", input=text).stdout
    assert (lowered.count("qgemm.plan.launch") > 2) == has_slabs


@pytest.mark.parametrize(
    ("columns", "shift", "discards"), [(320, 0, True), (328, 0, False), (320, 64, False)]
)
def test_the_sum_discards_the_lines_that_it_alone_reads(hopper, columns, shift, discards):
    """The simulator fills those with NaN, which a later reader would find."""
    function = qgemm.compile(
        write(columns, 0, "indices", "atom = mma_sync", shift), "sm_90a", hopper
    )
    assert ("discard.global.L2" in function.ptx) == discards
    for tokens in (1, 37):
        check(function, tokens, columns, "indices", shift)
