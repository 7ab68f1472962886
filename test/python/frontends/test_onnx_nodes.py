"""ONNX's own node tests, as the installed package defines them."""

import importlib
import pkgutil
import re

import ml_dtypes
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as registry

import qgemm
from qgemm.onnx import backend as onnx_backend

QUANTIZATION = "quantizelinear dequantizelinear dynamicquantizelinear matmulinteger qlinearmatmul"
OTHERS = """abs add and_? cast(like)? ceil clip concat constant cos div elu equal erf exp flatten
    floor gather gelu gemm (greater|less)(.*equal)? hard(sigmoid|swish) identity (leaky|p|)relu log
    matmul max min mul neg not_? or_? pow reciprocal reduce(max|mean|min|sum) reshape round shape
    sigmoid sin slice softmax softplus split sqrt (un)?squeeze sub sum swish tanh transpose where
    xor"""
# The inputs that have to be constants, from this one on.
FIRST_CONSTANT = dict.fromkeys(
    [
        "ReduceMax",
        "ReduceMean",
        "ReduceMin",
        "ReduceSum",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Unsqueeze",
    ],
    1,
)
# The types that the importer refuses, for some nodes or for all.
REFUSALS = r"expected (one of the types|input 0 of float or)"


def collect(patterns):
    """Importing a module registers its cases. `collect_testcases` would compute all of ONNX's."""
    first = len(registry._NodeTestCases)
    modules = [module.name for module in pkgutil.iter_modules(registry.__path__)]
    for pattern in patterns.split():
        names = [name for name in modules if re.fullmatch(pattern, name)]
        assert names, pattern
        with np.errstate(all="ignore"):
            for name in names:
                importlib.import_module(f"{registry.__name__}.{name}")
    return registry._NodeTestCases[first:]


QUANTIZATION_CASES = collect(QUANTIZATION)
OTHER_CASES = [case for case in collect(OTHERS) if "_expanded" not in case.name]


def to_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def is_defined(source, dtype):
    """ONNX's cases take whatever ml_dtypes gives for a number that the type cannot hold."""
    if dtype == ml_dtypes.float4_e2m1fn:
        return ~np.isnan(source)
    limits = ml_dtypes.iinfo(dtype)
    return (limits.min <= source) & (source <= limits.max)


def saturate_overflows(y, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    """The operator saturates, but four cases of ONNX 1.21 expect it to wrap. 1.24's do not."""
    exact = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / y_scale) + y_zero
    saturated = np.clip(exact, np.iinfo(y.dtype).min, np.iinfo(y.dtype).max)
    return np.where(saturated == exact, y, saturated)


def check(case, backend, rtol, atol):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    ((inputs, outputs),) = case.data_sets
    first = FIRST_CONSTANT.get(model.graph.node[0].op_type, len(inputs))
    for info, value in zip(model.graph.input[first:], inputs[first:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(to_array(value), info.name))
    results = onnx_backend.prepare(model, backend=backend).run(inputs[:first])
    for found, expected in zip(results, map(to_array, outputs), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if re.match(r"test_cast(like)?_FLOAT\d*_to_(U?INT|FLOAT4)", case.name):
            defined = is_defined(to_array(inputs[0]), found.dtype)
            found, expected = found[defined], expected[defined]
        if case.name.startswith("test_qlinearmatmul"):
            expected = saturate_overflows(expected, *(to_array(x).astype(float) for x in inputs))
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol, atol)


def test_no_quantization_case_is_missed():
    assert sum("_expanded" not in case.name for case in QUANTIZATION_CASES) >= 39


@pytest.mark.parametrize("case", QUANTIZATION_CASES, ids=lambda case: case.name)
def test_quantization_is_exact(case, backend):
    check(case, backend, 0, 0)


@pytest.mark.parametrize("case", OTHER_CASES, ids=lambda case: case.name)
def test_other_nodes_are_right_or_refused_for_their_type(case):
    graph = case.model.graph
    types = {
        onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type)
        for info in (*graph.input, *graph.output)
    }
    has_foreign_type = any(re.search("FNUZ|FLOAT6|STRING|UNDEFINED", name) for name in types)
    needs_reals = re.match("Pow|Reduce", graph.node[0].op_type)
    if has_foreign_type or (needs_reals and graph.input[0].type.tensor_type.elem_type != 1):
        with pytest.raises(qgemm.Error, match=REFUSALS):
            check(case, "eval", case.rtol, case.atol)
    else:
        check(case, "eval", case.rtol, case.atol)
