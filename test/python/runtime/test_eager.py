"""A remembered launch is the one that a first call would make."""

import ctypes
import functools
import itertools
import json
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

import qgemm
from qgemm.runtime import calls, eager, pytorch
from qgemm.runtime.library import TensorType
from qgemm.runtime.program import Launcher

torch = pytest.importorskip("torch")
N = K = 16
TWO_LAUNCHES = """
func.func @cube(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  %square = linalg.matmul ins(%x, %x : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  %cube = linalg.matmul ins(%x, %square : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %cube : tensor<64x64xf32>
}"""


def draw(*shape, dtype=torch.float32, device="cpu"):
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def draw_weight(*shape, device="cpu"):
    """Its scales are square, so they can be transposed."""
    codes = draw(*shape, dtype=torch.int8, device=device)
    scales = 2 ** draw(*shape[:-2], shape[-2] // 8, shape[-1] // 8, device=device)
    return qgemm.QuantizedTensor("int8_8x8", codes, scales)


def decode(w):
    return w.data * w.scales.repeat_interleave(8, -1).repeat_interleave(8, -2)


def list_calls(device):
    """Each function, a maker of its arguments, and what it must return."""
    matrix = functools.partial(draw, device=device)
    weight = functools.partial(draw_weight, device=device)

    def draw_layer():
        picks = torch.randint(2, (3, 2), device=device)
        return matrix(3, K), picks, matrix(3, 2), weight(2, 2 * N, K), matrix(2, K, N), matrix(2, K)

    def run_layer(*arguments):
        return qgemm.moe(*arguments[:-1], lambda t, u: t + u, down_bias=arguments[-1], sort=False)

    def compute_layer(x, picks, weights, gate_up, down, bias):
        h = (decode(gate_up)[picks] * x[:, None, None]).sum(-1).unflatten(-1, (2, N)).sum(-2)
        return (((down[picks] * h[:, :, None]).sum(-1) + bias[picks]) * weights[..., None]).sum(1)

    def draw_served():
        x, _, _, *stacks, _ = draw_layer()
        logits, places = matrix(3, 2), torch.randperm(2, dtype=torch.int32, device=device)
        return x, logits, *stacks, places, matrix(2 * N, K), matrix(K, N), matrix(3, K)

    def serve(x, logits, gate_up, down, places, first, second, out):
        router = qgemm.Router(1, renormalize=True)
        options = {"expert_map": places, "shared": (first, second), "out": out}
        return qgemm.moe(x, router, logits, gate_up, down, lambda t, u: t + u, **options)

    def compute_served(x, logits, gate_up, down, places, first, second, _):
        picks, ones = places[logits.argmax(1, True)].long(), torch.ones_like(x[:, :1])
        shared = (x @ first.T).unflatten(-1, (2, N)).sum(-2) @ second.T
        return compute_layer(x, picks, ones, gate_up, down, 0 * x) + shared

    fused = qgemm.Fused(lambda t, u, residual: t - u + residual)
    return {
        "linear": (
            qgemm.linear,
            lambda: (matrix(2, 1, K), weight(N, K), matrix(N)),
            lambda x, w, bias: x @ decode(w).T + bias,
        ),
        "fused": (
            lambda x, t, u, residual: fused(x, [t, u], residual),
            lambda: (matrix(2, K), weight(N, K), matrix(N, K), matrix(2, N)),
            lambda x, t, u, residual: x @ (decode(t) - u).T + residual,
        ),
        "quantize": (
            lambda x: qgemm.quantize(x, "int8_1x8", {"scale": "0.5"}).data,
            lambda: (matrix(2, 3, K),),
            lambda x: (2 * x).to(torch.int8),
        ),
        "dequantize": (qgemm.dequantize, lambda: (weight(N, K),), decode),
        "moe": (run_layer, draw_layer, compute_layer),
        "served": (serve, draw_served, compute_served),
    }


def test_on_the_mock_driver(tool, mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CAPABILITY", "70")
    tool(sys.executable, "-c", f"import {__name__}; {__name__}.run_on_the_mock()")


def pass_for_a_gpu():
    """The mock's memory is the host's, so tensors on the CPU can pass for a GPU's."""
    current = types.SimpleNamespace(index=-1)
    calls.Caller.__call__ = lambda self, values, _: self._call_torch(values, current, None)
    pytorch.stream_getter = lambda: lambda device: 7
    torch.Tensor.is_cuda = True


def watch(function, *arguments, blocks=[torch.empty(1 << 16) for _ in range(3)]):  # noqa: B006, B008
    """The launches of a call, and its result's type. Results get the same memory each time."""
    unused, log = iter(blocks), Path(os.environ["MOCK_LOG"])

    def empty(*shape, dtype, **_):
        shape = torch.Size(shape if isinstance(shape[0], int) else shape[0])
        return next(unused).view(dtype)[: shape.numel()].view(shape)

    log.write_text("")
    with mock.patch("torch.empty", empty):
        result = function(*arguments)
    launches = [json.loads(line) for line in log.read_text().splitlines() if "LaunchKernel" in line]
    assert launches
    return launches, result.dtype, result.shape


def expect_a_first_call(function, *arguments):
    found = watch(function, *arguments)
    with mock.patch.object(eager.EagerCalls, "run", lambda _, x, o, prepare, k: prepare(x).run()):
        assert found == watch(function, *arguments)
    return found


def run_on_the_mock():
    pass_for_a_gpu()
    # A remembered allocator must see the `empty` of each call.
    pytorch.make_allocator = lambda shape, dtype, _: lambda: torch.empty(shape, dtype=dtype)
    for name, (function, draw_arguments, _) in list_calls("cpu").items():
        first, second = draw_arguments(), draw_arguments()
        before = expect_a_first_call(function, *first)
        with mock.patch.object(eager.Call, "run", side_effect=AssertionError(f"{name} is cold")):
            moved = watch(function, *second)
        with mock.patch.object(eager.EagerCalls, "_look_up", side_effect=AssertionError(name)):
            guarded = watch(function, *second)
        assert moved == guarded == expect_a_first_call(function, *second) != before

    # The runtime, which remembers its part too, still checks each call's memory.
    serve, draw_arguments, _ = list_calls("cpu")["served"]
    *arguments, _ = draw_arguments()
    with pytest.raises(qgemm.Error, match="overlap"):
        serve(*arguments, arguments[0])

    x, w, bias = draw(2, K), draw_weight(N, K), draw(N, dtype=torch.float16)
    plain = expect_a_first_call(qgemm.linear, x, w, bias)
    assert watch(qgemm.linear, x, w, bias) == plain
    nested = torch.nested.nested_tensor([x[0], x[1]])
    for arguments in [(nested, w, bias), (x, w, nested)]:
        with pytest.raises(qgemm.Error, match="nested"):
            qgemm.linear(*arguments)
    with mock.patch.object(calls.Caller, "__call__", side_effect=LookupError):
        scales = w.scales
        for w.scales, own in [
            (scales, bias.view(torch.bfloat16)),
            (scales, torch._neg_view(bias)),
            (scales.T, bias),
            (scales, draw(N + 1, dtype=torch.float16)[1:]),
        ]:
            with pytest.raises(LookupError):
                qgemm.linear(x, w, own)
    w.scales = scales
    for negated in itertools.repeat(torch._neg_view(x), 2):
        assert watch(qgemm.linear, negated, w, bias) != plain

    # The same objects, changed in place.
    for change in (lambda: x.resize_(1, 2, K), lambda: setattr(bias, "data", draw(N))):
        watch(qgemm.linear, x, w, bias)
        change()
        expect_a_first_call(qgemm.linear, x, w, bias)
    x.resize_(2, K)

    # One tensor in two places says nothing of which is which.
    function, a, b = qgemm.Fused(lambda t, u: t - u), draw(N, K), draw(N, K)
    for weights in ([a, a], [a, b], [b, b]):
        expect_a_first_call(function, x, weights)


def test_graphs_on_the_mock_driver(tool, mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CAPABILITY", "70")
    tool(sys.executable, "-c", f"import {__name__}; {__name__}.replay_on_the_mock()")


def replay_on_the_mock():
    driver, stream = ctypes.CDLL(os.environ["QGEMM_CUDA_DRIVER"]), ctypes.c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), 0)
    function = qgemm.compile(TWO_LAUNCHES)
    launch = Launcher(function.entry, [TensorType("f32", (64, 64))], 0)
    log = Path(os.environ["MOCK_LOG"])

    def call(x):
        """What reaches the caller's stream, and the launches that are captured."""
        log.write_text("")
        launch([x << 30, 1 << 40], 1 << 41, stream.value)
        lines = [json.loads(line) for line in log.read_text().splitlines() if "Launch" in line]
        is_own = [line.pop("stream") == stream.value for line in lines]
        return [[e for e, own in zip(lines, is_own, strict=True) if own == f] for f in (1, 0)]

    replay = [{"call": "cuGraphLaunch", "device": 0}]
    (first, _), (second, _) = call(1), call(2)
    assert len(first) > 1 and first != second
    for x, plain in ((1, first), (2, second)):
        found = [call(x) for _ in range(20)]
        at = found.index([replay, plain])
        assert at > 8 and found == [[plain, []]] * at + [[replay, plain]] + [[replay, []]] * (
            19 - at
        )

    driver.cuStreamBeginCapture_v2(stream, 0)
    assert call(1) == [first, []]
    driver.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))
    assert call(1) == [replay, []]

    # A graph that cannot be made is tried once, and is no error.
    os.environ["MOCK_FAIL"] = "cuGraphInstantiateWithFlags"
    found = [call(3) for _ in range(40)]
    assert all(own == found[0][0] != replay for own, _ in found)
    assert sum(bool(captured) for _, captured in found) == 1


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return "cuda"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["linear", "fused", "quantize", "dequantize", "moe", "served"])
def test_later_calls_read_their_own_arguments(name, device, request):
    function, draw_arguments, compute = list_calls(
        device if device == "cpu" else request.getfixturevalue(device)
    )[name]
    for arguments in [draw_arguments() for _ in range(3)]:
        torch.testing.assert_close(function(*arguments), compute(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_a_guard_notices_all_that_a_launch_depends_on(device, request):
    device = device if device == "cpu" else request.getfixturevalue(device)
    x = draw(4, 4, device=device)
    fits = pytorch.make_guard([x])
    assert fits(x.clone())
    for other in (x.T, x[:2], x.view(2, 8), x.int(), torch._neg_view(x), x.to("meta"), None):
        assert not fits(other)
    assert not fits(x.to_sparse()) and not fits(x.to_sparse_csr())
    assert fits(x.cpu()) == (device == "cpu")
    fits, y = pytorch.make_guard([x, x.int(), x]), x.clone()
    assert fits(y, y.int(), y)
    assert not fits(y.T, y.int(), y) and not fits(y, y.int(), y.T) and not fits(y, y.clone(), y)


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_allocator_makes_what_empty_makes(is_real, request, monkeypatch):
    device, helpers = torch.device("cuda", 0), torch._C._dynamo.guards
    if not is_real:
        monkeypatch.setattr(helpers, "_empty_strided_cuda", helpers._empty_strided_cpu)
        monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    where = request.getfixturevalue("cuda") if is_real else "cpu"
    for shape in [(), (5,), (2, 1, 3), (2, 0, 3)]:
        found = pytorch.make_allocator(shape, torch.bfloat16, device)()
        wanted = torch.empty(shape, dtype=torch.bfloat16, device=where)
        assert (found.shape, found.stride()) == (wanted.shape, wanted.stride())
        assert (found.dtype, found.device) == (wanted.dtype, wanted.device)

    monkeypatch.setattr(torch, "empty", lambda shape, dtype, device: device)
    other = torch.device("cuda", 1)
    assert pytorch.make_allocator((1,), torch.bfloat16, other)() == other


@pytest.mark.gpu
def test_other_views_of_the_same_memory(cuda):
    x, w = draw(4, K, device=cuda), draw_weight(N, K, device=cuda)
    bias = draw(N, dtype=torch.float16, device=cuda)

    def check(x, bias):
        expected = x.resolve_neg() @ decode(w).T + bias.resolve_neg().float()
        for _ in range(2):
            torch.testing.assert_close(qgemm.linear(x, w, bias), expected, rtol=1e-6, atol=0)

    check(x, bias)
    check(x, bias.view(torch.bfloat16))
    check(torch._neg_view(x), bias)
    check(x, torch._neg_view(bias))
    w.scales = w.scales.T
    check(x, bias)


@pytest.mark.gpu
def test_calls_on_the_same_memory_follow_its_contents(cuda):
    """Most of these are replays of a graph."""
    function, draw_arguments, compute = list_calls(cuda)["served"]
    arguments = draw_arguments()
    for _ in range(60):
        for each in arguments[:2]:
            each.copy_(draw(*each.shape))
        assert torch.equal(function(*arguments).cpu(), compute(*arguments).cpu())


@pytest.mark.gpu
def test_a_graph_captures_remembered_launches(cuda):
    x, w = draw(4, K, device=cuda), draw(N, K, device=cuda)
    scale = torch.tensor(0.5, device=cuda)
    fused = qgemm.Fused(lambda y, factor: y * factor, "nvfp4")

    def run():
        return qgemm.dequantize(fused(x, w, 2.0, global_scale=scale))

    expected, graph = run(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = run()
    x *= 4
    scale *= 4
    graph.replay()
    assert expected.any()
    torch.testing.assert_close(y, 4 * expected, rtol=0, atol=0)
