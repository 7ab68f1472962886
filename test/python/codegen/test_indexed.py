"""qgemm.take and qgemm.scatter."""

import functools
import re
import sys

import numpy as np
import pytest

import qgemm
from support.element_types import DTYPES
from support.gemm_programs import list_launches
from support.product_programs import tensor_type

compile_once = functools.cache(lambda text, backend: qgemm.compile(text, backend=backend))
# The element, a slice's shape, the indices' type, and their shape after the first extent.
CASES = [
    ("f32", (64,), "i32", ()),
    ("i8", (3, 7), "i64", (2,)),
    ("f16", (), "i32", (5,)),
    ("f16", (None,), "i64", ()),
]


def list_types(element, slice, index, inner):
    shapes = (None, *slice), (None, *inner), (None, *inner, *slice)
    return map(tensor_type, shapes, (element, index, element))


def write_take(*case):
    table, indices, slices = list_types(*case)
    return f"""func.func @f(%table: {table}, %at: {indices}) -> {slices} {{
      %y = qgemm.take %table[%at] : {table}, {indices} -> {slices}
      return %y : {slices}
    }}"""


def write_scatter(*case):
    table, indices, slices = list_types(*case)
    return f"""func.func @f(%x: {slices}, %at: {indices}, %like: tensor<?xi8>) -> {table} {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %like, %c0 : tensor<?xi8>
      %y = qgemm.scatter %x[%at] sizes(%rows) : {slices}, {indices} -> {table}
      return %y : {table}
    }}"""


def make(element, slice, index, inner, rows=400, count=67):
    random = np.random.default_rng(0)
    table = random.integers(-99, 99, (rows, *(n or 11 for n in slice))).astype(DTYPES[element])
    return table, random.choice(rows, (count, *inner), replace=False).astype(DTYPES[index])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_take_and_scatter(backend, case):
    take, scatter = (compile_once(write(*case), backend) for write in (write_take, write_scatter))
    for count in (0, 1, 67):
        table, at = make(*case, count=count)
        np.testing.assert_array_equal(take(table, at), table[at])
        np.testing.assert_array_equal(scatter(table[at], at, np.zeros(400, "i1"))[at], table[at])


@pytest.mark.parametrize("case", CASES[:2], ids=str)
def test_an_index_out_of_range_is_an_error_and_no_access(backend, case):
    take, scatter = (compile_once(write(*case), backend) for write in (write_take, write_scatter))
    table, good = make(*case)
    limits = np.iinfo(good.dtype)
    for rows, bad in [(400, -1), (400, 400), (400, limits.max), (400, limits.min), (0, 0)]:
        at = good.copy()
        at.flat[-1] = bad
        with pytest.raises(qgemm.Error, match=r"expected (an index from|indices within)"):
            take(table[:rows], at)
        with pytest.raises(qgemm.Error, match=r"expected (an index from|indices within)"):
            scatter(table[good], at, np.zeros(rows, "i1"))


def test_rows_move_as_vectors():
    for write, access in [(write_take, "ld"), (write_scatter, "st")]:
        assert re.search(rf"{access}\.global\S*\.v[24]", compile_once(write(*CASES[0]), "sim").ptx)


AROUND_A_MATMUL = """
func.func @f(%x: tensor<50x64xf16>, %w: tensor<96x64xf16>, %bias: tensor<50x96xf32>,
             %from: tensor<37xi32>, %to: tensor<37xi64>) -> tensor<37x96xf32>
    attributes {qgemm.skip_unused_rows} {
  %rows = qgemm.take %x[%from] : tensor<50x64xf16>, tensor<37xi32> -> tensor<37x64xf16>
  %c = qgemm.matmul %rows, %w : tensor<37x64xf16>, tensor<96x64xf16> -> tensor<37x96xf32>
  %b = qgemm.take %bias[%from] : tensor<50x96xf32>, tensor<37xi32> -> tensor<37x96xf32>
  %sum = arith.addf %c, %b : tensor<37x96xf32>
  %y = qgemm.scatter %sum[%to] : tensor<37x96xf32>, tensor<37xi64> -> tensor<37x96xf32>
  return %y : tensor<37x96xf32>
}"""


def test_an_epilogue_takes_and_scatters(device_backend):
    random = np.random.default_rng(0)
    x, w, bias = (random.integers(-3, 4, shape) for shape in ((50, 64), (96, 64), (50, 96)))
    source, target = random.integers(0, 50, 37, np.int32), random.permutation(37)
    function = qgemm.compile(AROUND_A_MATMUL, backend=device_backend)
    found = function(np.float16(x), np.float16(w), np.float32(bias), source, target)
    np.testing.assert_array_equal(found[target], (x @ w.T + bias)[source])
    assert len(list_launches(function.plan)) == 2


def test_qgemm_run_draws_indices_that_are_in_range(tool):
    report = tool("qgemm-run", "-", "--backend=sim", "--check", input=AROUND_A_MATMUL).stdout
    assert "agrees with the evaluator" in report


ON_THE_MOCK = """
import os, numpy as np, qgemm
take = qgemm.compile(%r)
arguments = np.ones((3, 64), np.float32), np.int32([0, 1])
on_device = [qgemm.DeviceArray.from_numpy(each) for each in arguments]
for status in "03":
    os.environ["MOCK_STATUS"] = status
    for call in (lambda: take(*arguments), lambda: take(*on_device), qgemm.check_indices):
        try:
            call()
            print("ok")
        except qgemm.Error as error:
            print(str(error)[:23])

from qgemm.runtime.library import TensorType
from qgemm.runtime.program import Launcher
launcher = Launcher(take.entry, [TensorType("f32", (3, 64)), TensorType("i32", (2,))], 0)
launch = lambda: launcher([1 << 40, 2 << 40, 3 << 40], 0, 0)
for call in (launch, take.check_indices, launch, qgemm.check_indices, launch, launch):
    try:
        call()
        print("ok")
    except qgemm.Error as error:
        print(str(error)[:23])
"""


def test_python_raises_at_once_where_it_waits_and_later_where_it_does_not(tool, mock_gpu):
    script = ON_THE_MOCK % write_take(*CASES[0])
    lines = tool(sys.executable, "-c", script).stdout.splitlines()
    fault = "expected indices within"
    assert lines[:6] == ["ok", "ok", "ok", fault, fault, "ok"]
    assert lines[6:] == ["ok", fault, "ok", fault, "ok", "in an earlier call: exp"]
