"""Sums in 16 bits, assertions and globals, in the forms that JAX and torch-mlir give them."""

import ml_dtypes
import numpy as np
import pytest

import qgemm

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
MATMUL = """ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>
func.func @f(%x: tensor<?x512xT>, %w: tensor<512x32xT>, %r: tensor<?x32xT>) -> tensor<?x32xT>
    attributes {qgemm.dispatch = array<i64>} {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x512xT>
  %n = tensor.dim %r, %c0 : tensor<?x32xT>
  %m64 = arith.index_cast %m : index to i64
  %n64 = arith.index_cast %n : index to i64
  %holds = arith.cmpi eq, %m64, %n64 : i64
  cf.assert %holds, "mismatched size for broadcast"
  %y = linalg.matmul ins(%x, %w : tensor<?x512xT>, tensor<512x32xT>) outs(%r : tensor<?x32xT>)
      -> tensor<?x32xT>
  return %y : tensor<?x32xT>
}"""
REDUCE = """func.func @f(%x: tensor<?x512xT>, %r: tensor<?xT>) -> tensor<?xT> {
  %y = linalg.reduce { arith.COMBINER } ins(%x : tensor<?x512xT>) outs(%r : tensor<?xT>)
      dimensions = [1]
  return %y : tensor<?xT>
}"""


def draw(type, *shapes):
    """Sums of these are exact in f32, and far past what 16 bits hold exactly."""
    return [np.random.default_rng(n).integers(0, 30, n).astype(TYPES[type]) for n in shapes]


@pytest.mark.parametrize("type", TYPES)
def test_a_matmul_rounds_once(backend, type):
    x, w, r = draw(type, (40, 512), (512, 32), (40, 32))
    w = (w / 8).astype(w.dtype)
    expected = np.float32(np.float64(x) @ np.float64(w) + np.float64(r)).astype(x.dtype)
    function = qgemm.compile(MATMUL.replace("xT>", f"x{type}>"), backend=backend)
    np.testing.assert_array_equal(function(x, w, r), expected)
    assert [each["fast"] for each in function.schedules] == [True]


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize(("combiner", "reference"), [("addf", np.add), ("maximumf", np.maximum)])
def test_a_reduction_rounds_once(backend, type, combiner, reference):
    x, r = draw(type, (5, 512), (5,))
    text = REDUCE.replace("xT>", f"x{type}>").replace("COMBINER", combiner)
    expected = np.float32(reference(reference.reduce(np.float64(x), 1), np.float64(r)))
    np.testing.assert_array_equal(
        qgemm.compile(text, backend=backend)(x, r), expected.astype(x.dtype)
    )


def test_an_assertion_on_extents_is_a_check_of_the_call(backend):
    function = qgemm.compile(MATMUL.replace("xT>", "xf16>"), backend=backend)
    with pytest.raises(qgemm.Error, match=r"to have shape \[4, 32\], but got \[3, 32\]"):
        function(*draw("f16", (4, 512), (512, 32), (3, 32)))


def test_any_other_assertion_is_never_dropped():
    text = MATMUL.replace("xT>", "xf16>").replace("cmpi eq", "cmpi slt")
    with pytest.raises(qgemm.Error, match=r"<source>:10:3: .* expected a condition on extents"):
        qgemm.compile(text, backend="sim")
    with pytest.raises(qgemm.Error, match="fails: mismatched size for broadcast"):
        qgemm.compile(text, backend="eval")(*draw("f16", (4, 512), (512, 32), (4, 32)))


@pytest.mark.parametrize(
    ("source", "result", "sizes"),
    [
        ((-1, 2, 4), (-1, 8), "%m, %eight"),
        ((-1, 8), (-1, 2, 2), "%twice, %two, %two"),
        ((-1, 2, 4), (2, -1, 4), "%two, %m, %four"),
        ((3, 8), (4, 2, 3), "%four, %two, %m"),
    ],
)
def test_a_reshape_with_computed_sizes(backend, source, result, sizes):
    x, y = (f"tensor<{'x'.join(map(str, s)).replace('-1', '?')}xf32>" for s in (source, result))
    text = f"""func.func @f(%x: {x}) -> {y} {{
      %c0 = arith.constant 0 : index
      %two = arith.constant 2 : i64
      %four = arith.addi %two, %two : i64
      %eight = arith.muli %two, %four : i64
      %dim = tensor.dim %x, %c0 : {x}
      %m = arith.index_cast %dim : index to i64
      %twice = arith.muli %m, %two : i64
      %shape = tensor.from_elements {sizes} : tensor<{len(result)}xi64>
      %y = tensor.reshape %x(%shape) : ({x}, tensor<{len(result)}xi64>) -> {y}
      return %y : {y}
    }}"""
    numbers = np.arange(24, dtype=np.float32)
    found = qgemm.compile(text, backend=backend)(numbers.reshape(source))
    np.testing.assert_array_equal(found, numbers.reshape(result), strict=True)
