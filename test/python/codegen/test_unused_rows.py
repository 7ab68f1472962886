"""Rows in no group, and slices that a scatter does not name, are zeros to whatever reads them.

Results and workspace start as poison in the simulator, so a row that nothing writes shows.
"""

import numpy as np
import pytest

import qgemm

SKIP = ", qgemm.skip_unused_rows"
GROUPS = "groups(%n : tensor<2xi32>, #qgemm.grouping<counts, align = 128>)"
SUMS = "tensor<?x128xf32>"
REAL_ROWS = np.isin(np.arange(256), [0, 1, 2, 3, 4, 128, 129, 130])
# The rows between the groups would give sums of 64000.
X = np.where(REAL_ROWS[:, None], 1, np.full((256, 64), 1000)).astype(np.float16)
ARGUMENTS = X, np.ones((2, 128, 64), np.float16), np.int32([5, 3])
C = np.where(REAL_ROWS[:, None], 64, np.zeros((256, 128), np.float32))


def compile_epilogue(body, types, backend, attributes=""):
    """`body` makes %y0 and so on of the sums %c, which have %m rows."""
    text = f"""func.func @f(%x: tensor<?x64xf16>, %w: tensor<2x128x64xf16>, %n: tensor<2xi32>)
        -> ({", ".join(types)}) attributes {{qgemm.dispatch = array<i64>{attributes}}} {{
      %c = qgemm.matmul %x, %w {GROUPS} : tensor<?x64xf16>, tensor<2x128x64xf16> -> {SUMS}
      %zero = arith.constant 0 : index
      %m = tensor.dim %x, %zero : tensor<?x64xf16>
      {body}
      return {", ".join(f"%y{n}" for n in range(len(types)))} : {", ".join(types)}
    }}"""
    return qgemm.compile(text, backend=backend)


def count_launches(function):
    return len(function.plan["functions"][0]["launches"])


@pytest.mark.parametrize("attributes", ["", SKIP], ids=["filled", "skipped"])
@pytest.mark.parametrize(("block", "rows"), [("all, all", "1"), ("128, 128", "?")])
def test_a_scale_over_rows_sees_only_real_ones(backend, block, rows, attributes):
    body = f"""%y0, %y1 = qgemm.quantize %c
      format(#qgemm.format<f8E4M3FN, block = [{block}], scale = f32>) : {SUMS}"""
    types = "tensor<?x128xf8E4M3FN>", f"tensor<{rows}x1xf32>"
    codes, scales = compile_epilogue(body, types, backend, attributes)(*ARGUMENTS)
    assert (scales == np.float32(64) / 448).all()
    shown = REAL_ROWS if attributes else ...
    np.testing.assert_array_equal(np.float32(codes)[shown], 7 * C[shown])


TRANSPOSE = f"""%e = tensor.empty(%m) : tensor<128x?xf32>
  %t = linalg.transpose ins(%c : {SUMS}) outs(%e : tensor<128x?xf32>) permutation = [1, 0]"""
EPILOGUES = {
    "arithmetic": (f"%y0 = math.exp2 %c : {SUMS}", SUMS, np.exp2(C)),
    "transposed": (TRANSPOSE.replace("%t", "%y0"), "tensor<128x?xf32>", C.T),
    "reduced after a transpose": (
        f"""{TRANSPOSE}
        %y0 = qgemm.block_reduce add %t [1, all] : tensor<128x?xf32> -> tensor<128x1xf32>""",
        "tensor<128x1xf32>",
        np.full((128, 1), 8 * 64),
    ),
    "as weights": (
        f"""%ones = arith.constant dense<1.0> : tensor<1x128xf32>
        %y0 = qgemm.matmul %ones, %c : tensor<1x128xf32>, {SUMS} -> tensor<1x?xf32>""",
        "tensor<1x?xf32>",
        C.sum(1)[None],
    ),
    "taken": (
        f"""%at = arith.constant dense<[4, 5, 128, 255]> : tensor<4xi32>
        %y0 = qgemm.take %c[%at] : {SUMS}, tensor<4xi32> -> tensor<4x128xf32>""",
        "tensor<4x128xf32>",
        C[[4, 5, 128, 255]],
    ),
    "of two groupings": (
        f"""%v = arith.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
        %p = qgemm.per_group %v groups(%n : tensor<2xi32>, #qgemm.grouping<counts>) sizes(%m)
          : tensor<2x1xf32> -> tensor<?x1xf32>
        %b = qgemm.block_broadcast %p [1, all] sizes(%m) : tensor<?x1xf32> -> {SUMS}
        %y0 = arith.addf %c, %b : {SUMS}""",
        SUMS,
        C + np.repeat([1, 2, 0], [5, 3, 248])[:, None],
    ),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_they_are_zeros(backend, name):
    body, type, expected = EPILOGUES[name]
    np.testing.assert_array_equal(compile_epilogue(body, [type], backend)(*ARGUMENTS), expected)


@pytest.mark.parametrize(
    ("name", "launches"), [("arithmetic", 1), ("taken", 2), ("reduced after a transpose", None)]
)
def test_skipping_them_saves_the_launches_unless_rows_are_reduced(name, launches):
    body, type, expected = EPILOGUES[name]
    skipping, filling = (compile_epilogue(body, [type], "sim", each) for each in (SKIP, ""))
    assert count_launches(skipping) == (launches or count_launches(filling))
    if launches:
        assert count_launches(filling) > launches
    else:
        np.testing.assert_array_equal(skipping(*ARGUMENTS), expected)


def test_the_epilogue_stays_in_the_launch_of_the_matmul():
    body = f"""%q, %y1 = qgemm.quantize %c
      format(#qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>) : {SUMS}
      %y0 = qgemm.pack %q : tensor<?x128xf4E2M1FN> -> tensor<?x64xi8>"""
    function = compile_epilogue(body, ["tensor<?x64xi8>", "tensor<?x4xf8E8M0FNU>"], "sim")
    buffers = function.plan["functions"][0]["buffers"]
    assert not any(each["type"] == "f32" and each["shape"][-1] == 128 for each in buffers)
    codes, _ = function(*ARGUMENTS)
    np.testing.assert_array_equal(codes, np.where(C[:, :64], 0x66, 0))


def test_counts_whose_two_parts_carry():
    text = """func.func @f(%v: tensor<3xi8>, %n: tensor<3xi32>) -> tensor<8200xi8> {
      %y = qgemm.per_group %v groups(%n : tensor<3xi32>, #qgemm.grouping<counts, align = 2>)
        : tensor<3xi8> -> tensor<8200xi8>
      return %y : tensor<8200xi8>
    }"""
    found = qgemm.compile(text, backend="sim")(np.int8([1, 2, 3]), np.int32([4093, 4097, 3]))
    np.testing.assert_array_equal(found, np.repeat([1, 0, 2, 0, 3, 0], [4093, 1, 4097, 1, 3, 5]))


SCATTER = """func.func @f(%x: tensor<?x3xf32>, %at: tensor<?xINDEX>)
    -> (tensor<6x3xf32>, tensor<1x3xf32>) {
  %y = qgemm.scatter %x[%at] : tensor<?x3xf32>, tensor<?xINDEX> -> tensor<6x3xf32>
  %s = qgemm.block_reduce add %y [all, 1] : tensor<6x3xf32> -> tensor<1x3xf32>
  return %y, %s : tensor<6x3xf32>, tensor<1x3xf32>
}"""


@pytest.mark.parametrize("bits", [32, 64])
def test_slices_that_no_index_names(backend, bits):
    function = qgemm.compile(SCATTER.replace("INDEX", f"i{bits}"), backend=backend)
    # A GPU's workspace still has the numbers of the call before.
    for places in ([5, 0, 3, 1, 2, 4], [4, 1], [2, 2], []):
        at = np.array(places, f"int{bits}")
        x, expected = np.float32(at[:, None] + [1, 2, 3]), np.zeros((6, 3))
        expected[at] = x
        found, sums = function(x, at)
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(sums[0], expected.sum(0))
