"""Results in the memory of an argument."""

import numpy as np
import pytest

import qgemm
from support.contractions import draw
from support.plans import list_launches_for

HEAD = "%x: tensor<?x64xbf16>, %w: tensor<72x64xbf16>"
PRODUCT = "%c = qgemm.matmul %x, %w : tensor<?x64xbf16>, tensor<72x64xbf16> -> tensor<?x72xf32>"
X, W = draw((70, 64)), draw((72, 64))
SUMS = np.float32(X) @ np.float32(W).T


def write_sum(body="%y = arith.addf %c, %total : tensor<?x72xf32>", number=2):
    return f"""func.func @add({HEAD}, %total: tensor<?x72xf32>)
        -> (tensor<?x72xf32> {{qgemm.in_place = {number}}})
        attributes {{qgemm.dispatch = array<i64>}} {{
      {PRODUCT}
      {body}
      return %y : tensor<?x72xf32>
    }}"""


def call(function, backend, arguments, number):
    """With argument `number` as the result too, on the GPU's own memory if there is one."""
    if backend == "gpu":
        arguments = [qgemm.DeviceArray.from_numpy(argument) for argument in arguments]
    function(*arguments, out=arguments[number])
    return arguments[number].numpy() if backend == "gpu" else arguments[number]


def test_sums_accumulate_into_an_argument(backend):
    function, total = qgemm.compile(write_sum(), backend=backend), np.float32(draw((70, 72)))
    expected = total + SUMS
    np.testing.assert_array_equal(function(X, W, total), expected)
    np.testing.assert_array_equal(call(function, backend, [X, W, total], 2), expected)


def test_a_result_that_only_overlaps_its_argument_is_refused():
    memory = np.zeros((71, 72), np.float32)
    with pytest.raises(qgemm.Error, match="overlaps argument 2"):
        qgemm.compile(write_sum(), backend="sim")(X, W, memory[:70], out=memory[1:])


def test_an_argument_that_other_elements_read_is_refused():
    body = """%y = linalg.generic {
          indexing_maps = [affine_map<(m, n) -> (m, 71 - n)>, affine_map<(m, n) -> (m, n)>],
          iterator_types = ["parallel", "parallel"]}
          ins(%total : tensor<?x72xf32>) outs(%c : tensor<?x72xf32>) {
      ^bb0(%a: f32, %b: f32):
        %sum = arith.addf %a, %b : f32
        linalg.yield %sum : f32
      } -> tensor<?x72xf32>"""
    with pytest.raises(qgemm.Error, match="other elements read it too"):
        qgemm.compile(write_sum(body), backend="sim")


@pytest.mark.parametrize("number", [0, 3, -1, "unit"])
def test_the_argument_must_be_like_the_result(number):
    with pytest.raises(qgemm.Error, match="to number an argument of its type and shape"):
        qgemm.compile(write_sum(number=number), backend="sim")


def write_cache(ending="%y = tensor.cast %new : $ to $"):
    return f"""func.func @append({HEAD}, %cache: tensor<100x72xf32>, %slots: tensor<?x1xi32>)
        -> tensor<100x72xf32> attributes {{qgemm.dispatch = array<i64>}} {{
      {PRODUCT}
      %new = tensor.scatter %c into %cache[%slots] scatter_dims([0]) unique
          : (tensor<?x72xf32>, $, tensor<?x1xi32>) -> $
      {ending}
      return %y : $
    }}""".replace("$", "tensor<100x72xf32>")


def fill_cache():
    cache = np.arange(7200, dtype=np.float32).reshape(100, 72)
    slots = np.int32(np.random.default_rng(0).permutation(100)[:70, None])
    expected = cache.copy()
    expected[slots[:, 0]] = SUMS
    return cache, slots, expected


def test_rows_are_scattered_into_a_cache(backend):
    function = qgemm.compile(write_cache(), backend=backend)
    cache, slots, expected = fill_cache()
    np.testing.assert_array_equal(function(X, W, cache, slots), expected)
    np.testing.assert_array_equal(cache, fill_cache()[0])
    np.testing.assert_array_equal(call(function, backend, [X, W, cache, slots], 2), expected)
    assert len(list_launches_for(function, [X])) == 1
    slots[5] = 100
    with pytest.raises(qgemm.Error, match=r"index|indices"):
        function(X, W, cache, slots)


def test_a_cache_that_is_read_again_keeps_its_old_rows(backend):
    function = qgemm.compile(write_cache("%y = arith.subf %new, %cache : $"), backend=backend)
    cache, slots, expected = fill_cache()
    np.testing.assert_array_equal(function(X, W, cache, slots), expected - cache)
