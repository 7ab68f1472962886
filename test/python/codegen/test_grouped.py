"""Grouped matmuls, per_group, take and scatter, on inputs whose sums are exact."""

import functools

import numpy as np
import pytest

import qgemm
from qgemm.formats.encoding import Dense
from qgemm.ir import TYPES, Builder
from qgemm.ir.types import ROWS
from qgemm.ops.moe.experts import Projection
from support.moe_reference import BF16, make_experts, make_rows, route
from support.product_programs import add_groups, finish
from support.weight_reference import FORMATS

E, N, K = 4, 128, 128
CAPACITY = 136
UNEVEN = [0, 1, 63, 129]
KINDS = ["offsets", "ends", "counts", "aligned", "masked", "indices"]
ONE_KERNEL = "qgemm.dispatch = array<i64>"
compile_once = functools.cache(lambda text, backend: qgemm.compile(text, backend=backend))


def write_product(kind, projection, attributes=f"{ONE_KERNEL}, qgemm.skip_unused_rows"):
    """Takes bf16 rows, the groups' integers and the projection's arguments."""
    builder = Builder()
    x = builder.argument(TYPES["bfloat16"], (E, CAPACITY, K) if kind == "masked" else (ROWS, K))
    results = projection.multiply(builder, "w", x, add_groups(builder, kind, E, ROWS))
    return finish(builder, "grouped", results, attributes)


def lay_out(kind, counts):
    """The groups' integers, and the group of each row, or -1."""
    if kind == "indices":
        picks = np.random.default_rng(0).permutation(np.repeat(range(E), 2 * np.array(counts)))
        return (picks.reshape(-1, 2).astype(np.int64),) * 2
    room = {"masked": [CAPACITY] * E, "aligned": [-(-n // 128) * 128 for n in counts]}
    runs = [
        np.where(np.arange(size) < count, expert, -1)
        for expert, (count, size) in enumerate(zip(counts, room.get(kind, counts), strict=True))
    ]
    if kind == "masked":
        return np.int32(counts), np.stack(runs)
    first = [-1] * 3 * (kind == "offsets")
    integers = {"offsets": np.cumsum([3, *counts]), "ends": np.cumsum(counts)}.get(kind, counts)
    return np.int32(integers), np.int64(np.concatenate([first, *runs, [-1] * 5]))


def fill_rows(kind, owners, make=make_rows):
    """Rows in no group hold NaN."""
    if kind == "indices":
        return make(len(owners), K)
    return np.where(owners[..., None] < 0, np.nan, make(*owners.shape, K)).astype(BF16)


def multiply(x, values, owners):
    rows = np.float64(x if x.ndim > owners.ndim else np.stack([x, x], 1))
    return np.einsum("...k,...nk->...n", rows, values[owners])


DENSE = Projection(Dense((E, N, K), "bfloat16"), scales=1, bias="float32")
SCALES = np.float32([[1], [2], [0.5], [3]])
BIAS = np.float32(np.arange(E * N).reshape(E, N) % 37)


@pytest.mark.parametrize("kind", KINDS)
def test_each_grouping_with_scales_and_a_bias_per_expert(backend, kind):
    function = compile_once(write_product(kind, DENSE, ONE_KERNEL), backend)
    weight = make_experts("bfloat16", (E, N, K))
    for counts in (UNEVEN, [9, 9, 9, 9], [130, 0, 0, 2]):
        integers, owners = lay_out(kind, counts)
        x = fill_rows(kind, owners)
        found = function(x, integers, weight.stored, SCALES, BIAS)
        expected = multiply(x, weight.values, owners) * SCALES[owners] + BIAS[owners]
        np.testing.assert_array_equal(found, np.where(owners[..., None] >= 0, expected, 0))


def test_groups_fetch_long_pieces_of_rows():
    plan = qgemm.compile(write_product("counts", DENSE), "sm_90a", "eval").plan
    (launch,) = plan["functions"][0]["launches"]
    assert {each["fetch"] for each in launch["parameters"] if "fetch" in each} == {256}


@pytest.mark.parametrize("kind", KINDS)
def test_small_and_skipped_groups_next_to_nan(backend, kind):
    function = compile_once(write_product(kind, DENSE), backend)
    weight = np.broadcast_to(np.arange(1, E + 1)[:, None, None], (E, N, K)).astype(BF16)
    for counts in (UNEVEN, [0] * E):
        integers, owners = lay_out(kind, counts)
        x = fill_rows(kind, owners, lambda *shape: np.ones(shape, BF16))
        found = function(x, integers, weight, np.ones_like(SCALES), 0 * BIAS)
        for expert, value in [(1, 256), (2, 384), (3, 512)]:
            assert (found[owners == expert] == value).all()


BAD = {
    "offsets": [[-1, 1, 2, 3, 4], [0, 9, 8, 9, 9], [0, 1, 2, 3, 1 << 30]],
    "ends": [[-5, 1, 2, 3], [1, 2, 3, 202]],
    "counts": [[1, -1, 1, 1], [100, 99, 0, 0], [2**31 - 1] * 4],
    "aligned": [[1, 1, 1, 200], [-(2**31), 0, 0, 0]],
    "masked": [[0, 0, 0, CAPACITY + 1], [-1, 0, 0, 0]],
    "indices": [-1, E, 1 << 32, -(1 << 63)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_integers_out_of_range_are_an_error_and_no_access(backend, kind):
    function = compile_once(write_product(kind, DENSE, ONE_KERNEL), backend)
    good, owners = lay_out(kind, UNEVEN if kind != "indices" else [1, 1, 0, 1])
    x, rest = fill_rows(kind, owners), (make_experts("bfloat16", (E, N, K)).stored, SCALES, BIAS)
    for bad in BAD[kind]:
        integers = np.where(good == 1, np.int64(bad), good) if kind == "indices" else np.int32(bad)
        with pytest.raises(qgemm.Error, match=r"a group's|keep every group|each name a group"):
            function(x, integers, *rest)
    function(x, good, *rest)


def check_format(backend, name, order, kind):
    weight = make_experts(name, (E, N, K), order)
    projection = Projection(weight.stored.spec)
    parts = zip(weight.stored.parts.values(), projection.argument_shapes(), strict=True)
    integers, owners = lay_out(kind, UNEVEN if kind != "indices" else [0, 1, 2, 1])
    x = fill_rows(kind, owners)
    function = qgemm.compile(write_product(kind, projection), backend=backend)
    found = function(x, integers, *(part.reshape(shape) for part, shape in parts))
    expected = multiply(x, weight.values, owners)
    np.testing.assert_array_equal(found[owners >= 0], expected[owners >= 0])


@pytest.mark.parametrize("name", FORMATS)
def test_the_evaluator_on_each_weight_format(name):
    check_format("eval", name, "plain", "counts")


@pytest.mark.parametrize(
    ("name", "order", "kind"),
    [
        ("nvfp4", "plain", "offsets"),
        ("mxfp4", "pairs_v1", "indices"),
        ("uint4_1x128_f16", "pairs_v1", "masked"),
        ("q6_k", "plain", "aligned"),
        ("fp8_128x128", "plain", "counts"),
    ],
)
def test_kernels_on_weight_formats(device_backend, name, order, kind):
    check_format(device_backend, name, order, kind)


EXPERTS_INNERMOST = f"""
func.func @f(%x: tensor<2x4x128xbf16>, %w: tensor<2x128x128xbf16>, %n: tensor<2xi32>)
    -> tensor<4x128x2xf32> attributes {{{ONE_KERNEL}}} {{
  %y = qgemm.matmul %x, %w groups(%n : tensor<2xi32>, #qgemm.grouping<masked>)
      : tensor<2x4x128xbf16>, tensor<2x128x128xbf16> -> tensor<2x4x128xf32>
  %empty = tensor.empty() : tensor<4x128x2xf32>
  %t = linalg.transpose ins(%y : tensor<2x4x128xf32>) outs(%empty : tensor<4x128x2xf32>)
      permutation = [1, 2, 0]
  return %t : tensor<4x128x2xf32>
}}"""


def test_experts_do_not_overwrite_each_other_in_a_strided_result(backend):
    w = np.stack([np.full((128, 128), value, BF16) for value in (1, 2)])
    function = qgemm.compile(EXPERTS_INNERMOST, backend=backend)
    found = function(np.ones((2, 4, 128), BF16), w, np.int32([4, 4]))
    np.testing.assert_array_equal(found, np.broadcast_to([128, 256], (4, 128, 2)))


def test_qgemm_run_draws_routings_that_leave_no_row_out(tool, tmp_path):
    for kind in ("aligned", "offsets", "indices"):
        (path := tmp_path / f"{kind}.mlir").write_text(write_product(kind, DENSE))
        size = 3 if kind == "indices" else 150
        report = tool("qgemm-run", path, "--backend=sim", "--check", f"--size={size}").stdout
        assert "agrees with the evaluator" in report


def test_qgemm_run_reports_a_bad_index(tool, tmp_path):
    (path := tmp_path / "f.mlir").write_text(write_product("indices", DENSE))
    x, w = make_rows(3, K).view(np.uint16), np.zeros((E, N, K), np.uint16)
    inputs = []
    for number, array in enumerate([x, np.int64(route(3, 2, E) + 2), w, SCALES, BIAS]):
        np.save(tmp_path / f"{number}.npy", array)
        inputs.append(f"--input={tmp_path}/{number}.npy")
    process = tool("qgemm-run", path, "--backend=sim", *inputs, check=False)
    assert process.returncode == 1
    assert "error: expected indices that each name a group" in process.stderr
