"""Calls on PyTorch's GPU tensors."""

import gc
from unittest import mock

import pytest

import qgemm
from qgemm.runtime.eager import EagerCalls
from support.small_programs import SUM_AND_NEGATION, TENSOR_SCALED, copy, scale

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return module


@pytest.fixture
def x(torch):
    return torch.arange(24.0, device="cuda").reshape(4, 6)


def test_results_are_tensors(torch, x):
    total, negated = qgemm.compile(SUM_AND_NEGATION)(x.bfloat16(), x.bfloat16())
    torch.testing.assert_close(total, 2 * x.bfloat16(), rtol=0, atol=0)
    torch.testing.assert_close(negated, -x, rtol=0, atol=0)


def test_any_layout_of_an_argument(torch, x):
    function = qgemm.compile(scale())
    for value in (x, x[1:], x[::2], x.t().contiguous().t(), x[:0]):
        assert torch.equal(function(value, 2.0), 2 * value)
    assert torch.equal(function(x, x[0, 3]), 3 * x)


def test_out(torch, x):
    function, out = qgemm.compile(scale()), torch.empty_like(x)
    assert function(x, 2.0, out=out) is out
    assert torch.equal(out, 2 * x)
    for wrong, message in [
        (x, "overlaps argument 0"),
        (out.half(), "element type f32, but got f16"),
        (out.repeat(1, 2)[:, ::2], "but got a strided tensor"),
        (out.cpu(), "on the host"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            function(x, 2.0, out=wrong)


def test_a_graph_outlives_the_functions(torch):
    x = torch.zeros(3, 32, device="cuda")
    encode, double = qgemm.compile(TENSOR_SCALED), qgemm.compile(scale())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        packed, scales = encode(x)
        doubled = double(x.view(-1, 6), 2.0)
    del encode, double
    gc.collect()
    x.fill_(6)
    graph.replay()
    assert packed.eq(0x77).all()
    assert scales.float().eq(448).all()
    assert doubled.eq(12).all()


def test_a_graph_may_update_weights_between_modules(torch):
    from qgemm.torch import QuantizedLinear

    weights = torch.randn(2, 4096, 4096, device="cuda") / 64
    first, second = (QuantizedLinear(qgemm.quantize(w, "int4_1x128_bf16")) for w in weights)
    x = torch.randn(1, 4096, dtype=torch.bfloat16, device="cuda")

    def run():
        results = []
        for _ in range(8):
            y = first(x)
            second.weight_data.data.bitwise_not_()
            results.append(first(second(y)))
        return torch.stack(results)

    expected, graph = run(), torch.cuda.CUDAGraph()
    spy = mock.patch.object(EagerCalls, "run", autospec=True, side_effect=EagerCalls.run)
    with spy as calls, torch.cuda.graph(graph):
        found = run()
    settled = [call.args[4:] == ("settled",) for call in calls.call_args_list]
    assert settled == [False, False, True] + [True, False, True] * 7
    for _ in range(20):
        graph.replay()
        assert torch.equal(found, expected)


def test_another_library_takes_a_device_array(torch, x):
    result = qgemm.compile(copy("f32"))(qgemm.DeviceArray.from_numpy(x.cpu().numpy()))
    tensor = torch.from_dlpack(result)
    assert tensor.data_ptr() == result.address
    assert torch.equal(tensor, x)
