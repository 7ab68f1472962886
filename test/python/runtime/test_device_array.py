"""Calls on GPU tensors through DLPack. They run on a GPU, and on the mock driver."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.small_programs import copy

X = np.arange(24).reshape(4, 6).astype(ml_dtypes.bfloat16)
upload = qgemm.DeviceArray.from_numpy


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [4, 0])
def test_results_stay_on_the_gpu(rows):
    function = qgemm.compile(copy("bf16"))
    result = function(function(upload(X[:rows])))
    assert isinstance(result, qgemm.DeviceArray)
    np.testing.assert_array_equal(result.numpy(), X[:rows], strict=True)


@pytest.mark.gpu
def test_out_is_written_in_place():
    out = upload(np.zeros_like(X))
    assert qgemm.compile(copy("bf16"))(upload(X), out=out) is out
    np.testing.assert_array_equal(out.numpy(), X)


@pytest.mark.gpu
def test_a_capsule_keeps_its_memory():
    class Borrower:
        capsule = upload(X).__dlpack__()

        def __dlpack__(self, stream):
            return self.capsule

        def __dlpack_device__(self):
            return 2, 0

    gc.collect()
    other = upload(-X)
    np.testing.assert_array_equal(qgemm.compile(copy("bf16"))(Borrower()).numpy(), X)
    np.testing.assert_array_equal(other.numpy(), -X)


@pytest.mark.gpu
def test_host_and_gpu_do_not_mix():
    with pytest.raises(qgemm.Error, match=r"result 0 .* on GPU 0, but got ndarray on the host"):
        qgemm.compile(copy("bf16"))(upload(X), out=X.copy())
    with pytest.raises(qgemm.Error, match="expected host arrays for back end 'eval'"):
        qgemm.compile(copy("bf16"), backend="eval")(upload(X))


def test_all_of_these_on_the_mock_driver(tool, mock_gpu):
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", __file__
    process = tool(sys.executable, *arguments, check=False)
    assert "5 passed" in process.stdout, process.stdout
    assert len(mock_gpu.calls("cuMemAlloc_v2")) == len(mock_gpu.calls("cuMemFree_v2")) > 0
