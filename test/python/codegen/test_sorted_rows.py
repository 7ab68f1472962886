"""Products whose blocks sort the picks, and MMAs that follow a group's rows. Sums are exact."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import qgemm
from qgemm.formats.encoding import Dense
from qgemm.formats.format import get_format
from qgemm.ir import F32, TYPES, Builder, Groups
from qgemm.ir.types import I32, I64, ROWS
from qgemm.ops.moe.call import trace_activation
from qgemm.ops.moe.experts import Activations, Projection
from qgemm.ops.moe.layer import Layer
from qgemm.ops.moe.sorting import list_range_ends
from support.moe_reference import make_experts, make_rows, route

N, PICKS, MOST = 64, 3, 100
SWAPPED = "atom = wgmma_swapped, columns = 64, warps = 4"


def describe(weight, schedule):
    """Its projection, and the arguments of that."""
    schedule = f"#qgemm.schedule<{schedule}>"
    if not isinstance(weight, qgemm.QuantizedTensor):
        return Projection(Dense(weight.shape, "bfloat16"), schedule=schedule), [weight]
    projection = Projection(weight.spec, schedule=schedule)
    return projection, [*map(np.reshape, weight.parts.values(), projection.argument_shapes())]


def describe_rows(inputs):
    return Activations(inputs if inputs == "bfloat16" else get_format(inputs))


def compile_product(backend, weight, schedule, inputs="bfloat16", index=I32, chip="sm_90a"):
    """It adds each row's number to its results. Also returns the weight's arguments."""
    (projection, arrays), builder = describe(weight, schedule), Builder()
    x = builder.argument(TYPES["bfloat16"], (ROWS, weight.shape[2]))
    x = describe_rows(inputs).round_trip(builder, x, {})
    groups = Groups(builder.argument(index, (ROWS, PICKS)), "indices")
    (y,) = projection.multiply(builder, "w", x, groups)
    y = builder.generic(
        y.shape,
        [(y, qgemm.ir.loops(3))],
        lambda token, pick, _, y: y + (token * PICKS + pick).cast(I32).cast(F32),
        takes_loops=True,
    )
    text = builder.finish("f", [y], range=f"array<i64: 0, 0, {MOST}>")
    return qgemm.compile(text, chip, backend), arrays


def check(function, arrays, values, picks):
    x = make_rows(len(picks), values.shape[2])
    expected = np.einsum("mk,msnk->msn", np.float64(x), values[picks])
    numbers = np.arange(picks.size).reshape(*picks.shape, 1)
    np.testing.assert_array_equal(function(x, picks, *arrays), expected + numbers)


@pytest.mark.parametrize(
    ("experts", "k", "weights", "inputs", "schedule"),
    [
        (5, 136, "bfloat16", "bfloat16", "atom = wgmma, rows = 64, cluster = 2"),
        (3, 64, "bfloat16", "bfloat16", "atom = wgmma, rows = 64, stores = 1"),
        (5, 256, "fp8_128x128", "fp8_1x128_e8m0", f"{SWAPPED}, rows = 64"),
        (40, 512, "mxfp4", "bfloat16", "atom = mma_sync, rows = 8, teams = 2, depth = 128"),
        (300, 256, "uint4_1x128_f16", "bfloat16", "atom = mma_sync, rows = 16, split = 2"),
        (5, 160, "nvfp4", "bfloat16", f"{SWAPPED}, rows = 64, depth = 64"),
    ],
)
def test_each_pick_meets_its_expert(hopper, experts, k, weights, inputs, schedule):
    weight = make_experts(weights, (experts, 128 if "fp8" in weights else N, k))
    function, arrays = compile_product(hopper, weight.stored, schedule, inputs)
    assert "vote.sync.ballot" in function.ptx
    for tokens in (0, 1, 37) if experts > 100 else (1, 37, MOST):
        check(function, arrays, weight.values, np.int32(route(tokens, PICKS, experts, True)))
    # A token may even name one expert several times.
    check(function, arrays, weight.values, np.full((23, PICKS), experts - 1, np.int32))


@pytest.mark.parametrize("weights", ["uint4_1x128_f16", "mxfp4"])
def test_the_width_follows_each_groups_rows(hopper, weights):
    counts = [1, 16, 17, 32, 33, 48, 49, 64, 0, 37]
    weight = make_experts(weights, (len(counts), N, 256))
    function, arrays = compile_product(hopper, weight.stored, f"{SWAPPED}, rows = 64")
    assert set(re.findall(r"\.m64n(\d+)k", function.ptx)) == {"32", "48", "64"}
    picks = np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts))
    check(function, arrays, weight.values, np.int32(picks).reshape(-1, PICKS))


def test_shared_loads_wait_for_their_mmas_between_the_branches_of_mxfp4():
    """A step's 20 loads at once take the registers of the SM's other blocks."""
    schedule = "atom = mma_sync, rows = 16, columns = 64, warps = 4, depth = 256, depth_run = 32"
    function, _ = compile_product("sim", make_experts("mxfp4", (4, N, 512)).stored, schedule)
    loads = [part.count("ld.shared.v4") for part in function.ptx.split("mma.sync")]
    assert sum(loads) >= 20 and max(loads) <= 8


def test_a_bad_index_is_an_error_and_no_access(hopper):
    weight = make_experts("bfloat16", (4, N, 64))
    function, arrays = compile_product(hopper, weight.stored, "atom = mma_sync", index=I64)
    good = np.int64(route(20, PICKS, 4))
    for bad in (-1, 4, 1 << 32, -(1 << 63)):
        picks = np.where(np.arange(good.size).reshape(good.shape) == 41, np.int64(bad), good)
        with pytest.raises(qgemm.Error, match="each name a group"):
            function(make_rows(20, 64), picks, *arrays)
    check(function, arrays, weight.values, good)


@pytest.mark.parametrize(
    ("weights", "inputs", "index", "schedule"),
    [
        ("bfloat16", "bfloat16", I64, "atom = wgmma, rows = 128, cluster = 2"),
        ("fp8_128x128", "fp8_1x128_e8m0", I32, "atom = wgmma, rows = 64"),
        ("mxfp4", "bfloat16", I32, f"{SWAPPED}, rows = 48, depth = 128"),
    ],
)
def test_the_copies_follow_a_take_of_rows(hopper, weights, inputs, index, schedule):
    counts, k = np.int32([0, 130, 1, 19]), 256 if "fp8" in weights else 160
    weight = make_experts(weights, (len(counts), 128, k))
    projection, arrays = describe(weight.stored, schedule)
    builder, rows = Builder(), describe_rows(inputs)
    parts = rows.encode(builder, builder.argument(TYPES["bfloat16"], (9, k)), {})
    owners = builder.argument(index, (ROWS,))
    groups = Groups(builder.argument(I32, (len(counts),)), "counts")
    x = rows.decode(builder, (ROWS, k), {n: builder.take(p, owners) for n, p in parts.items()})
    results = projection.multiply(builder, "w", x, groups)
    function = qgemm.compile(builder.finish("f", results, skip_unused_rows=True), "sm_90a", hopper)
    buffers = function.plan["functions"][0]["buffers"]
    assert [["size", 0], k] not in [each["shape"] for each in buffers]

    x = make_rows(9, k)
    owners = np.random.default_rng(0).integers(9, size=counts.sum(), dtype=f"int{index.bits}")
    values = weight.values.repeat(counts, 0)
    expected = np.einsum("mk,mnk->mn", np.float64(x)[owners], values)
    np.testing.assert_array_equal(function(x, owners, counts, *arrays), expected)
    for bad in (9, -1, 1 << index.bits // 2):
        owners[131] = bad
        with pytest.raises(qgemm.Error, match=r"expected (an index|indices)"):
            function(x, owners, counts, *arrays)


def test_other_chips_take_each_pick_alone():
    weight = make_experts("bfloat16", (4, N, 64))
    function, arrays = compile_product("sim", weight.stored, "atom = mma_sync", chip="sm_80")
    assert "vote.sync.ballot" not in function.ptx
    check(function, arrays, weight.values, np.int32(route(5, PICKS, 4)))


def test_each_range_of_a_layer_takes_the_atom_that_suits_it():
    spec = functools.partial(qgemm.TensorSpec, get_format("int4_1x128_bf16"), order="pairs_v1")
    weights = Projection(spec((128, 1536, 2048))), Projection(spec((128, 2048, 768)))
    swiglu, rows = trace_activation(qgemm.SwiGLU(), False, True), Activations("bfloat16")
    layer = Layer("bfloat16", "int32", "float32", 8, *weights, None, swiglu, rows, rows, False)
    text = replace(layer, range_ends=list_range_ends(128, 8)).write()
    schedules = qgemm.compile(text, "sm_90a", "eval").schedules
    gate_up = {each["range"]["most"]: each["schedule"] for each in schedules[::2]}
    assert "mma_sync" in gate_up[16] and "wgmma_swapped" in gate_up[512]


def test_tall_groups_take_a_copy_of_rebased_weights(hopper):
    counts, weight = np.int32([130, 3]), make_experts("mxfp4", (2, 256, 384))
    rebased = qgemm.rebase(weight.stored, backend="eval")
    builder, projection = Builder(), Projection(rebased.relative.spec, is_rebased=True)
    x = builder.argument(TYPES["bfloat16"], (ROWS, 384))
    x = describe_rows("fp8_1x128_e8m0").round_trip(builder, x, {})
    results = projection.multiply(builder, "w", x, Groups(builder.argument(I32, (2,)), "counts"))
    text = builder.finish("f", results, skip_unused_rows=True, dispatch="array<i64>")
    function = qgemm.compile(text, "sm_90a", hopper)
    assert "atom = wgmma," in function.schedules[0]["schedule"]
    arrays = map(np.reshape, rebased.relative.parts.values(), projection.argument_shapes())
    x = make_rows(counts.sum(), 384)
    expected = np.einsum("mk,mnk->mn", np.float64(x), weight.values.repeat(counts, 0))
    np.testing.assert_array_equal(function(x, counts, *arrays, rebased.row_scales), expected)


def test_sixteen_tokens_and_their_router_take_two_launches():
    spec = functools.partial(qgemm.TensorSpec, get_format("fp8_128x128"))
    weights = Projection(spec((128, 1536, 2048))), Projection(spec((128, 2048, 768)))
    swiglu, rows = trace_activation(qgemm.SwiGLU(), False, True), describe_rows("fp8_1x128")
    layer = Layer("bfloat16", "int32", "float32", 8, *weights, None, swiglu, rows, rows, False)
    text = replace(layer, router=qgemm.Router(8, renormalize=True), range_ends=(16,)).write()
    launches = qgemm.compile(text, "sm_90a", "sim").plan["functions"][0]["launches"]
    assert sum(each["when"].get("most") == 16 for each in launches) == 2
