"""Functions without a product, bit for bit against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.gemm_reference import assert_same_bits


def tensor(shape, element="f32"):
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(backend, text, arguments, *expected):
    found = qgemm.compile(text, backend=backend)(*arguments)
    assert_same_bits(found, [np.asarray(result, order="C") for result in expected])


@pytest.mark.parametrize(
    "shape", [(), (1,), (1031,), (3, 5), (70, 264), (3, 5, 7), (2, 33, 64)], ids=str
)
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_ranks(backend, shape, is_dynamic):
    written = ["?"] * len(shape) if is_dynamic else shape
    wide, narrow = tensor(written), tensor(written, "bf16")
    text = f"""
    func.func @f(%x: {wide}, %y: {narrow}) -> {narrow} {{
      %0 = arith.extf %y : {narrow} to {wide}
      %1 = arith.mulf %x, %0 : {wide}
      %2 = arith.subf %1, %x : {wide}
      %3 = arith.truncf %2 : {wide} to {narrow}
      return %3 : {narrow}
    }}"""
    x = normal(*shape)
    y = np.asarray(x + 3).astype(ml_dtypes.bfloat16)
    check(backend, text, [x, y], (x * y.astype(np.float32) - x).astype(ml_dtypes.bfloat16))


BROADCASTS = """
func.func @f(%x: tensor<?x?xf32>, %rows: tensor<?xf32>, %columns: tensor<?xf32>,
             %all: tensor<f32>, %scalar: f32) -> tensor<?x?xf32> {
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>,
                       affine_map<(i, j) -> ()>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%rows, %columns, %all : tensor<?xf32>, tensor<?xf32>, tensor<f32>)
      outs(%x : tensor<?x?xf32>) {
  ^bb0(%r: f32, %c: f32, %a: f32, %v: f32):
    %0 = arith.mulf %v, %r : f32
    %1 = arith.addf %0, %c : f32
    %2 = arith.divf %1, %a : f32
    %3 = arith.subf %2, %scalar : f32
    linalg.yield %3 : f32
  } -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""


def test_broadcasts_at_dynamic_extents(backend):
    function = qgemm.compile(BROADCASTS, backend=backend)
    divisor, shift = np.array(3, np.float32), np.array(0.1, np.float32)
    for m, n in [(0, 0), (0, 5), (5, 0), (1, 1), (37, 131), (3, 1030)]:
        x, rows, columns = normal(m, n), normal(m), normal(n)
        expected = (x * rows[:, None] + columns) / divisor - shift
        assert_same_bits(function(x, rows, columns, divisor, shift), [expected])


def test_extents_that_disagree_are_refused(backend):
    function = qgemm.compile(BROADCASTS, backend=backend)
    with pytest.raises(qgemm.Error, match=r"(?s)expected.*(37.*got.*36|36.*got.*37)"):
        function(normal(37, 8), normal(36), normal(8), normal(), normal())


@pytest.mark.parametrize(
    ("shape", "order"),
    [((70, 33), (1, 0)), ((5, 9, 34), (2, 0, 1)), ((5, 9, 34), (1, 0, 2))],
    ids=str,
)
def test_transposes(backend, shape, order):
    source, result = tensor(shape), tensor([shape[dim] for dim in order])
    text = f"""
    func.func @f(%x: {source}, %y: {result}) -> {result} {{
      %empty = tensor.empty() : {result}
      %0 = linalg.transpose ins(%x : {source}) outs(%empty : {result}) permutation = {list(order)}
      %1 = arith.subf %0, %y : {result}
      return %1 : {result}
    }}"""
    x, y = normal(*shape), normal(*(shape[dim] for dim in order))
    check(backend, text, [x, y], x.transpose(order) - y)


def test_named_ops_and_constants(backend):
    text = """
    func.func @f(%x: tensor<3x40xf32>, %row: tensor<40xf32>) -> tensor<3x40xf32> {
      %empty = tensor.empty() : tensor<3x40xf32>
      %two = arith.constant 2.0 : f32
      %threes = arith.constant dense<3.0> : tensor<3x40xf32>
      %twos = linalg.fill ins(%two : f32) outs(%empty : tensor<3x40xf32>) -> tensor<3x40xf32>
      %rows = linalg.broadcast ins(%row : tensor<40xf32>) outs(%empty : tensor<3x40xf32>)
          dimensions = [0]
      %0 = linalg.add ins(%x, %twos : tensor<3x40xf32>, tensor<3x40xf32>)
          outs(%empty : tensor<3x40xf32>) -> tensor<3x40xf32>
      %1 = linalg.map { arith.mulf } ins(%0, %rows : tensor<3x40xf32>, tensor<3x40xf32>)
          outs(%empty : tensor<3x40xf32>)
      %2 = arith.divf %1, %threes : tensor<3x40xf32>
      return %2 : tensor<3x40xf32>
    }"""
    x, row = normal(3, 40), normal(40)
    check(backend, text, [x, row], (x + 2) * row / 3)


def test_positions_integers_and_several_results(backend):
    text = """
    #each = affine_map<(i, j, k) -> (i, j, k)>
    func.func @f(%x: tensor<?x5x37xi8>) -> (tensor<?x5x37xi32>, tensor<?x5x37xi1>) {
      %c0 = arith.constant 0 : index
      %m = tensor.dim %x, %c0 : tensor<?x5x37xi8>
      %numbers = tensor.empty(%m) : tensor<?x5x37xi32>
      %flags = tensor.empty(%m) : tensor<?x5x37xi1>
      %y:2 = linalg.generic {indexing_maps = [#each, #each, #each],
                             iterator_types = ["parallel", "parallel", "parallel"]}
          ins(%x : tensor<?x5x37xi8>)
          outs(%numbers, %flags : tensor<?x5x37xi32>, tensor<?x5x37xi1>) {
      ^bb0(%v: i8, %unused: i32, %unused_too: i1):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %k = linalg.index 2 : index
        %0 = arith.muli %i, %k : index
        %1 = arith.subi %0, %m : index
        %2 = arith.index_cast %1 : index to i32
        %3 = arith.extsi %v : i8 to i32
        %4 = arith.xori %2, %3 : i32
        %5 = arith.cmpi ult, %j, %i : index
        linalg.yield %4, %5 : i32, i1
      } -> (tensor<?x5x37xi32>, tensor<?x5x37xi1>)
      return %y#0, %y#1 : tensor<?x5x37xi32>, tensor<?x5x37xi1>
    }"""
    x = (30 * normal(6, 5, 37)).astype(np.int8)
    i, j, k = np.indices(x.shape, np.int32)
    check(backend, text, [x], (i * k - 6) ^ x, j < i)


def test_slices_and_reshapes(backend):
    text = """
    func.func @f(%x: tensor<9x100xf32>) -> tensor<4x5x6xf32> {
      %a = tensor.extract_slice %x[1, 3] [4, 30] [2, 3] : tensor<9x100xf32> to tensor<4x30xf32>
      %b = tensor.extract_slice %x[5, 70] [4, 30] [1, 1] : tensor<9x100xf32> to tensor<4x30xf32>
      %0 = arith.subf %a, %b : tensor<4x30xf32>
      %1 = tensor.expand_shape %0 [[0], [1, 2]] output_shape [4, 5, 6]
          : tensor<4x30xf32> into tensor<4x5x6xf32>
      return %1 : tensor<4x5x6xf32>
    }"""
    x = normal(9, 100)
    check(backend, text, [x], (x[1:9:2, 3:93:3] - x[5:, 70:]).reshape(4, 5, 6))


def test_an_argument_and_a_repeated_value_as_results(backend):
    text = """
    func.func @f(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) {
      %0 = arith.negf %x : tensor<?xf32>
      return %0, %x, %0 : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>
    }"""
    x = normal(77)
    check(backend, text, [x], -x, x, -x)


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    text = """
    func.func @f(%x: tensor<?x4096xi8>) -> tensor<?x4096xi8> {
      %0 = arith.addi %x, %x : tensor<?x4096xi8>
      return %0 : tensor<?x4096xi8>
    }"""
    x = np.zeros((2**31 // 4096 + 3, 4096), np.int8)
    x[-5:] = 10 * normal(5, 4096)
    found = qgemm.compile(text, backend="gpu")(x)
    assert_same_bits(found[-5:], [2 * x[-5:]])
    assert not found[:-5].any()


def test_collapsed_extent_past_32_bits_is_refused():
    text = """
    func.func @outer_sum(%a: tensor<?xf32>) -> tensor<1x1x1xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %a, %c0 : tensor<?xf32>
      %empty = tensor.empty(%n, %n) : tensor<?x?x2xf32>
      %all = linalg.broadcast ins(%a : tensor<?xf32>) outs(%empty : tensor<?x?x2xf32>)
          dimensions = [1, 2]
      %sum = qgemm.block_reduce add %all [all, all, all] : tensor<?x?x2xf32> -> tensor<1x1x1xf32>
      return %sum : tensor<1x1x1xf32>
    }"""
    outer_sum = qgemm.compile(text, backend="sim")
    assert outer_sum(np.ones(30, np.float32)).item() == 1800
    with pytest.raises(qgemm.Error, match=r"at most 2146435072 rows .* but got 2500000000"):
        outer_sum(np.ones(50000, np.float32))


def test_a_body_may_call_a_function_twice(backend):
    text = """
    func.func private @step(%x: f32) -> f32 {
      %one = arith.constant 1.0 : f32
      %square = arith.mulf %x, %x : f32
      %y = arith.addf %square, %one : f32
      return %y : f32
    }
    func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%v: f32, %unused: f32) {
        %first = func.call @step(%v) : (f32) -> f32
        %second = func.call @step(%first) : (f32) -> f32
        %difference = arith.subf %second, %first : f32
        linalg.yield %difference : f32
      }
      return %y : tensor<?xf32>
    }"""
    twice = qgemm.compile(text, backend=backend)
    assert twice(np.array([0, 1, 2, -3], np.float32)).tolist() == [1, 3, 21, 91]
