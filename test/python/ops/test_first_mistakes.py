"""What a new user of the Python package tries first either works, or is an error that helps."""

import ml_dtypes
import numpy as np
import pytest

import qgemm

X = np.ones((3, 32), np.float16)
WEIGHT = np.ones((8, 32), np.float32)
LAYER = X, np.zeros((3, 1), np.int32), X[:, :1], WEIGHT[None], np.ones((1, 32, 4), np.float32)


@pytest.fixture(scope="module")
def q():
    return qgemm.quantize(WEIGHT, "int8_row")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda q: qgemm.compile("layer.mlir"), "name of a file; pass Path('layer.mlir')"),
        (lambda q: qgemm.tune("../a/b.mlirbc", list_only=True), "pass Path('../a/b.mlirbc')"),
        (lambda q: qgemm.compile("", backend=["sim"]), "expected one of the back ends"),
        (lambda q: qgemm.shard(q, 0, 0, 8 / 4), "expected integers for dim, index and count"),
        (lambda q: q.from_parts(q.spec.json, q.parts), "expected a TensorSpec, but got '{"),
        (lambda q: qgemm.moe(*LAYER, limit=7), "moe() got an unexpected keyword argument 'limit'"),
    ],
)
def test_the_error_names_the_mistake(q, mistake, message):
    with pytest.raises(qgemm.Error) as caught:
        mistake(q)
    assert message in str(caught.value)


def test_a_comment_is_no_file_name():
    assert qgemm.compile("//layer.mlir").plan["functions"] == []


@pytest.mark.parametrize("dtype", [np.float32, np.dtype(np.float32), ml_dtypes.bfloat16])
def test_a_float_type_need_not_be_a_name(dtype):
    y = qgemm.Fused(lambda sums: sums + 1, dtype)(X, WEIGHT)
    assert y.dtype == dtype and (y == 33).all()
    by_name = qgemm.moe(*LAYER, hidden=np.dtype(dtype).name)
    assert by_name.any() and (qgemm.moe(*LAYER, hidden=dtype) == by_name).all()


def test_mistakes_with_pytorch(q):
    torch, qt = pytest.importorskip("torch"), pytest.importorskip("qgemm.torch")
    with pytest.raises(qgemm.Error, match=r"a strided tensor, but got torch\.sparse_coo"):
        qgemm.quantize(torch.ones(8, 32).to_sparse(), "int8_row")
    with pytest.raises(qgemm.Error, match=r"bias to be a torch\.Tensor, but got ndarray"):
        qt.QuantizedLinear(q, np.ones(8, np.float32))


def test_a_model_that_is_not_there():
    pytest.importorskip("transformers")
    with pytest.raises(qgemm.Error, match="owner/model: error: expected a local checkpoint"):
        pytest.importorskip("qgemm.torch").from_pretrained("./owner/model")
