"""Arguments and results of under 8 bits, indices and memrefs."""

import ml_dtypes
import numpy as np
import pytest

import qgemm

RANDOM = np.random.default_rng(0)
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

ADD = """func.func @f(%a: tensor<SHAPExT>, %b: tensor<SHAPExT>) -> tensor<SHAPExT> {
  %sum = arith.addi %a, %b : tensor<SHAPExT>
  return %sum : tensor<SHAPExT>
}"""
SCALARS = """func.func @f(%a: i4, %b: tensor<f4E2M1FN>, %n: index, %at: tensor<3xindex>)
    -> (i4, tensor<f32>, index, tensor<3xindex>) {
  %square = arith.muli %a, %a : i4
  %wide = arith.extf %b : tensor<f4E2M1FN> to tensor<f32>
  %twice = arith.addi %n, %n : index
  %doubled = arith.addi %at, %at : tensor<3xindex>
  return %square, %wide, %twice, %doubled : i4, tensor<f32>, index, tensor<3xindex>
}"""
SIZED = """func.func @f(%x: tensor<?x32xf16>, %w: tensor<32x8xf16>, %m: index) -> tensor<?x8xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%m) : tensor<?x8xf32>
  %c = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x8xf32>) -> tensor<?x8xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x32xf16>, tensor<32x8xf16>) outs(%c : tensor<?x8xf32>)
      -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}"""
SCALED = """!a = tensor<16x4x32xf4E2M1FN>
!b = tensor<32x4x32xf4E2M1FN>
func.func @f(%a: !a, %b: !b, %s: tensor<16x4xf8E8M0FNU>, %t: tensor<32x4xf8E8M0FNU>,
             %c: tensor<16x32xT>) -> tensor<16x32xT> {
  %y = linalg.generic {
      indexing_maps = [affine_map<(m, n, g, k) -> (m, g, k)>, affine_map<(m, n, g, k) -> (n, g, k)>,
                       affine_map<(m, n, g, k) -> (m, g)>, affine_map<(m, n, g, k) -> (n, g)>,
                       affine_map<(m, n, g, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%a, %b, %s, %t : !a, !b, tensor<16x4xf8E8M0FNU>, tensor<32x4xf8E8M0FNU>)
      outs(%c : tensor<16x32xT>) {
  ^bb0(%p: f4E2M1FN, %q: f4E2M1FN, %u: f8E8M0FNU, %v: f8E8M0FNU, %sum: T):
    %0 = arith.scaling_extf %p, %u : f4E2M1FN, f8E8M0FNU to T
    %1 = arith.scaling_extf %q, %v : f4E2M1FN, f8E8M0FNU to T
    %2 = arith.mulf %0, %1 : T
    %3 = arith.addf %sum, %2 : T
    linalg.yield %3 : T
  } -> tensor<16x32xT>
  return %y : tensor<16x32xT>
}"""
TWO_PRODUCTS = """!w = tensor<16x32xf16>
!y = tensor<8x16xf32>
!z = tensor<16x8xf32>
func.func @f(%x: tensor<8x32xf16>, %v: !w, %w: !w, %c: !y, %d: !z) -> (!y, !z) {
  %y, %z = linalg.generic {
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                       affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>,
                       affine_map<(m, n, k) -> (n, m)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %v, %w : tensor<8x32xf16>, !w, !w) outs(%c, %d : !y, !z) {
  ^bb0(%p: f16, %q: f16, %r: f16, %first: f32, %second: f32):
    %0 = arith.extf %p : f16 to f32
    %1 = arith.extf %q : f16 to f32
    %2 = arith.extf %r : f16 to f32
    %3 = arith.mulf %0, %1 : f32
    %4 = arith.addf %first, %3 : f32
    %5 = arith.mulf %0, %2 : f32
    %6 = arith.addf %second, %5 : f32
    linalg.yield %4, %6 : f32, f32
  } -> (!y, !z)
  return %y, %z : !y, !z
}"""
GROUPED = """!w = tensor<32x4x32xi4>
!s = tensor<32x4x1xT>
func.func @f(%x: tensor<4x32xT>, %w: !w, %s: !s, %z: !s, %c: tensor<32xT>) -> tensor<32xT> {
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, g, k) -> (g, k)>, affine_map<(n, g, k) -> (n, g, k)>,
                       affine_map<(n, g, k) -> (n, g, 0)>, affine_map<(n, g, k) -> (n, g, 0)>,
                       affine_map<(n, g, k) -> (n)>],
      iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%x, %w, %s, %z : tensor<4x32xT>, !w, !s, !s) outs(%c : tensor<32xT>) {
  ^bb0(%a: T, %code: i4, %scale: T, %zero: T, %sum: T):
    %0 = arith.uitofp %code : i4 to T
    %1 = arith.subf %0, %zero : T
    %2 = arith.mulf %1, %scale : T
    %3 = arith.mulf %a, %2 : T
    %4 = arith.addf %sum, %3 : T
    linalg.yield %4 : T
  } -> tensor<32xT>
  return %y : tensor<32xT>
}"""
INTEGER_DOTS = """func.func @f(%x: tensor<4x32xi8>, %w: tensor<8x4x32xi4>, %c: tensor<8x4xi32>)
    -> tensor<8x4xi32> {
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, g, k) -> (g, k)>, affine_map<(n, g, k) -> (n, g, k)>,
                       affine_map<(n, g, k) -> (n, g)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<4x32xi8>, tensor<8x4x32xi4>) outs(%c : tensor<8x4xi32>) {
  ^bb0(%a: i8, %code: i4, %sum: i32):
    %0 = arith.extsi %a : i8 to i32
    %1 = arith.extui %code : i4 to i32
    %2 = arith.muli %0, %1 : i32
    %3 = arith.addi %sum, %2 : i32
    linalg.yield %3 : i32
  } -> tensor<8x4xi32>
  return %y : tensor<8x4xi32>
}"""
MEMREFS = """!half = memref<?x8xf32, strided<[16, 1], offset: 8>>
func.func @f(%x: memref<?x32xf16>, %w: memref<32x16xf16>, %y: memref<?x8xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = memref.dim %x, %c0 : memref<?x32xf16>
  %sum = memref.alloc(%m) : memref<?x16xf32>
  %half = memref.subview %sum[0, 8] [%m, 8] [1, 1] : memref<?x16xf32> to !half
  linalg.fill ins(%zero : f32) outs(%sum : memref<?x16xf32>)
  linalg.matmul ins(%x, %w : memref<?x32xf16>, memref<32x16xf16>) outs(%sum : memref<?x16xf32>)
  linalg.add ins(%half, %y : !half, memref<?x8xf32>) outs(%y : memref<?x8xf32>)
  memref.dealloc %sum : memref<?x16xf32>
  return
}"""
VIEWS = """!x = memref<?x32xf16, strided<[?, 1], offset: ?>>
!odd = memref<?x8xf32, strided<[16, 2], offset: 1>>
func.func @f(%x: !x, %w: memref<32x8xf16>, %y: memref<?x4x4xf32>) {
  %c0 = arith.constant 0 : index
  %m = memref.dim %x, %c0 : !x
  %rows = memref.collapse_shape %y [[0], [1, 2]] : memref<?x4x4xf32> into memref<?x16xf32>
  %odd = memref.subview %rows[0, 1] [%m, 8] [1, 2] : memref<?x16xf32> to !odd
  linalg.matmul ins(%x, %w : !x, memref<32x8xf16>) outs(%odd : !odd)
  return
}"""
ROW_SUMS = """func.func @f(%x: tensor<?x64xi8>, %c: tensor<?xi32>) -> tensor<?xi32> {
  %y = linalg.reduce ins(%x : tensor<?x64xi8>) outs(%c : tensor<?xi32>) dimensions = [1]
      (%code: i8, %sum: i32) {
    %0 = arith.EXTEND %code : i8 to i32
    %1 = arith.addi %0, %sum : i32
    linalg.yield %1 : i32
  }
  return %y : tensor<?xi32>
}"""
NARROW_PRODUCTS = """!y = tensor<4x8xbf16>
func.func @f(%x: tensor<4x512xbf16>, %w: tensor<8x512xbf16>, %c: !y) -> (!y, !y) {
  %y, %z = linalg.generic {
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                       affine_map<(m, n, k) -> (m, n)>, affine_map<(m, n, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<4x512xbf16>, tensor<8x512xbf16>) outs(%c, %c : !y, !y) {
  ^bb0(%p: bf16, %q: bf16, %first: bf16, %second: bf16):
    %0 = arith.mulf %p, %q : bf16
    %1 = arith.addf %first, %0 : bf16
    %2 = arith.negf %q : bf16
    %3 = arith.mulf %p, %2 : bf16
    %4 = arith.addf %second, %3 : bf16
    linalg.yield %1, %4 : bf16, bf16
  } -> (!y, !y)
  return %y, %z : !y, !y
}"""
REALS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def pack(codes, bits=4):
    flat = np.unpackbits(np.uint8(codes)[..., None], -1, bits, "little")
    return np.packbits(flat.reshape(*codes.shape[:-1], -1), -1, "little")


def draw(dtype, *shapes):
    return [RANDOM.integers(-4, 4, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(("written", "shape"), [("?x7", (3, 7)), ("2x?", (2, 12))])
@pytest.mark.parametrize("bits", [2, 4])
def test_narrow_elements_share_bytes(backend, bits, written, shape):
    a, b = RANDOM.integers(0, 1 << bits, (2, *shape))
    add = qgemm.compile(ADD.replace("SHAPExT", f"{written}xi{bits}"), backend=backend)
    np.testing.assert_array_equal(np.uint8(add(pack(a, bits), pack(b, bits))), pack(a + b, bits))


def test_scalars_and_indices(backend):
    function = qgemm.compile(SCALARS, backend=backend)
    found = function(0x77, np.array(0x1D, np.int8), 1 << 40, np.array([1, -2, 1 << 33]))
    assert [each.tolist() for each in found] == [49 % 16, -3, 1 << 41, [2, -4, 1 << 34]]


def test_an_index_that_sizes_a_result(backend):
    x, w = draw(np.float16, (5, 32), (32, 8))
    np.testing.assert_array_equal(qgemm.compile(SIZED, backend=backend)(x, w, 5), x @ w)


@pytest.mark.parametrize("real", REALS)
def test_a_scaled_contraction(backend, real):
    a, b = (RANDOM.integers(0, 16, (n, 4, 32)) for n in (16, 32))
    s, t = (2.0 ** RANDOM.integers(-1, 2, (n, 4)) for n in (16, 32))
    (c,) = draw(REALS[real], (16, 32))
    function = qgemm.compile(SCALED.replace("T", real), backend=backend)
    found = function(pack(a), pack(b), *(x.astype(ml_dtypes.float8_e8m0fnu) for x in (s, t)), c)
    exact = np.einsum("mgk,ngk,mg,ng->mn", FP4[a], FP4[b], s, t) + np.float64(c)
    np.testing.assert_array_equal(found, np.float32(exact).astype(c.dtype))
    assert [each["fast"] for each in function.schedules] == [True]


@pytest.mark.parametrize("real", REALS)
def test_grouped_dequantization_with_a_vector(backend, real):
    x, s, z, c = draw(REALS[real], (4, 32), (32, 4, 1), (32, 4, 1), 32)
    w = RANDOM.integers(0, 16, (32, 4, 32))
    function = qgemm.compile(GROUPED.replace("T", real), backend=backend)
    found = function(x, pack(w), s, z, c)
    exact = ((w - np.float64(z)) * np.float64(s) * np.float64(x)).sum((1, 2)) + np.float64(c)
    np.testing.assert_array_equal(found, np.float32(exact).astype(c.dtype))
    assert [each["fast"] for each in function.schedules] == [True]


def test_two_products_in_one_op(backend):
    (x, v, w), (c, d) = (
        draw(np.float16, (8, 32), (16, 32), (16, 32)),
        draw(np.float32, (8, 16), (16, 8)),
    )
    y, z = qgemm.compile(TWO_PRODUCTS, backend=backend)(x, v, w, c, d)
    np.testing.assert_array_equal(y, x @ v.T + c)
    np.testing.assert_array_equal(z, w @ x.T + d)


def test_each_result_of_16_bits_is_rounded_once(backend):
    x, w, c = (abs(each) for each in draw(REALS["bf16"], (4, 512), (8, 512), (4, 8)))
    exact = np.float64(x) @ np.float64(w).T
    y, z = qgemm.compile(NARROW_PRODUCTS, backend=backend)(x, w, c)
    np.testing.assert_array_equal(y, (np.float64(c) + exact).astype(c.dtype))
    np.testing.assert_array_equal(z, (np.float64(c) - exact).astype(c.dtype))


@pytest.mark.parametrize(("extend", "code"), [("extsi", np.int8), ("extui", np.uint8)])
def test_sums_of_integer_rows(backend, extend, code):
    x, c = RANDOM.integers(-128, 128, (5, 64), np.int8), np.arange(5, dtype=np.int32)
    found = qgemm.compile(ROW_SUMS.replace("EXTEND", extend), backend=backend)(x, c)
    np.testing.assert_array_equal(found, x.view(code).sum(1, int) + c)


def test_a_write_through_views_keeps_the_other_elements(backend):
    (x, w), (y,) = draw(np.float16, (5, 32), (32, 8)), draw(np.float32, (5, 4, 4))
    expected = y.copy()
    expected.reshape(5, 16)[:, 1::2] += x @ w
    np.testing.assert_array_equal(qgemm.compile(VIEWS, backend=backend)(x, w, y), expected)


def test_a_product_of_the_other_running_sum_is_no_matmul():
    with pytest.raises(qgemm.Error, match="with one map for all results"):
        qgemm.compile(TWO_PRODUCTS.replace("mulf %0, %2", "mulf %4, %2"), backend="sim")


def test_integer_sums_for_each_group(backend):
    (x,), (c,), w = (
        draw(np.int8, (4, 32)),
        draw(np.int32, (8, 4)),
        RANDOM.integers(0, 16, (8, 4, 32)),
    )
    found = qgemm.compile(INTEGER_DOTS, backend=backend)(x, pack(w), c)
    np.testing.assert_array_equal(found, (w * x).sum(-1) + c)


def test_a_written_memref_is_a_result(backend):
    (x, w), (y,) = draw(np.float16, (5, 32), (32, 16)), draw(np.float32, (5, 8))
    found = qgemm.compile(MEMREFS, backend=backend)(x, w, y)
    np.testing.assert_array_equal(found, (x @ w)[:, 8:] + y)
