"""The custom ops and the modules, on the CPU and on a GPU."""

import copy
import ctypes
import io
import json
import os
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")
ops = torch.ops.qgemm

N, K = 32, 256
SWIGLU = qgemm.epilogue.trace(lambda gate, up: qgemm.epilogue.silu(gate) * up, 2)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def integers(*shape, device="cpu"):
    return torch.randint(-2, 3, shape).to(device, torch.bfloat16)


def make_nvfp4(device, rows=N, columns=K):
    """A weight whose products with small integers sum exactly, and its values."""
    codes = torch.randint(16, (rows, columns))
    scales = 2.0 ** torch.randint(-1, 2, (rows, columns // 16))
    data = (codes[:, ::2] | codes[:, 1::2] << 4).to(device, torch.uint8)
    q = qgemm.QuantizedTensor("nvfp4", data, scales.to(device, torch.float8_e4m3fn), 1 / 64)
    return q, (E2M1[codes] * scales.repeat_interleave(16, 1) / 64).to(device, torch.float64)


def parts_of(q):
    return [q.data, q.scales, torch.as_tensor(q.global_scale, device=q.data.device)]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0)


def assert_rounded(actual, expected):
    """Within the rounding to bf16 of a value that is good to a few ulps of f32."""
    torch.testing.assert_close(actual.double(), expected, rtol=2**-8 + 2**-20, atol=0)


def as_bytes(tensor):
    return tensor.flatten().view(torch.uint8)


def test_opcheck(device):
    x, bias = integers(2, 3, K, device=device), integers(N, device=device)
    parts = parts_of(make_nvfp4(device)[0])
    # The check of the schema compares arguments, which PyTorch cannot do in FP8.
    parts[1] = parts[1].view(torch.uint8)
    for op, arguments in [
        (ops.quantize, (x, "uint5_1x32_bf16")),
        (ops.quantize, (x, "nvfp4", "modelopt", parts[2])),
        (ops.dequantize, (parts, "nvfp4", torch.float16)),
        (ops.linear, (x, parts, "nvfp4", bias)),
        (ops.fused_linear, (x, parts * 2, ["nvfp4"] * 2, SWIGLU, [])),
    ]:
        torch.library.opcheck(op, arguments)


@pytest.mark.parametrize(
    ("format", "layout"),
    [("nvfp4", "128x4"), ("mxfp8", "transposed"), ("fp8_tensor", "row"), ("q6_k", "row")],
)
def test_fake_parts_are_like_real_ones(format, layout):
    x = integers(2, 3, K)
    real, fake = (ops.quantize(t, format, scale_layout=layout) for t in (x, x.to("meta")))
    assert [(t.shape, t.dtype) for t in fake] == [(t.shape, t.dtype) for t in real]


def test_pytorchs_narrow_types(device):
    (q, w), x = make_nvfp4(device), integers(3, K, device=device)
    parts = parts_of(q)
    parts[0] = parts[0].view(torch.float4_e2m1fn_x2)
    assert_equal(ops.dequantize(parts, "nvfp4"), w)
    assert_equal(ops.linear(x, parts, "nvfp4"), x.double() @ w.T)


def test_one_graph_serves_every_number_of_rows(device):
    graphs = []

    def round_trip(x):
        return ops.dequantize(ops.quantize(x, "mxfp4"), "mxfp4", x.dtype) + 1

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(round_trip, backend=keep, fullgraph=True, dynamic=True)
    for rows in (3, 5):
        x = integers(rows, 64, device=device)
        assert_equal(compiled(x), x + 1)
    assert len(graphs) == 1


def test_mixture_of_experts(device):
    """The first projection is quantized and has a bias, and the second is plain."""
    (q, gate_up), down = make_nvfp4(device, 3 * 2 * N), integers(3, 16, N, device=device)
    data, scales, g = parts_of(q)
    parts = [data.view(3, 2 * N, -1), scales.view(torch.uint8).view(3, 2 * N, -1), g]
    x, bias = integers(4, K, device=device), integers(3, 2 * N, device=device)
    experts = torch.tensor([[0, 1], [2, 0], [1, 2], [0, 2]], device=device)
    weights = integers(4, 2, device=device).float()
    activation = qgemm.epilogue.trace(lambda gate, up: (gate > up) * 2, 2)
    arguments = x, experts, weights, parts, "nvfp4", [down], None, activation

    sums = torch.einsum("tk,tsnk->tsn", x.double(), gate_up.view(3, -1, K)[experts]) + bias[experts]
    hidden = 2.0 * (sums[..., :N] > sums[..., N:])
    expected = torch.einsum("tsh,tsnh,ts->tn", hidden, down[experts].float(), weights)
    compiled = torch.compile(ops.moe, backend="aot_eager", fullgraph=True)
    assert_equal(compiled(*arguments, gate_up_bias=bias), expected)
    torch.library.opcheck(ops.moe, arguments, {"gate_up_bias": bias})


def test_wrong_parts():
    parts, x = parts_of(make_nvfp4("cpu")[0]), integers(K)
    for arguments, message in [
        ((x, parts[:2], "nvfp4"), "'global_scale'], but got 2 tensors"),
        ((x, [parts[0], parts[1].T, parts[2]], "nvfp4"), r"expected scales of shape \(32, 16\)"),
        ((x[:16], parts, "nvfp4"), r"but got \(16,\) and"),
        ((x.double(), parts, "nvfp4"), "the type of x to be one of"),
        ((x, parts, "{}"), "expected the JSON of a TensorSpec"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            ops.linear(*arguments)


def make_mlp(device):
    """The gate has a bias, and the module returns the hidden values."""
    (gate, w_gate), (up, w_up) = make_nvfp4(device), make_nvfp4(device)
    bias = integers(N, device=device)
    mlp = qt.GatedMLP(qt.QuantizedLinear(gate, bias), qt.QuantizedLinear(up), torch.nn.Identity())
    silu = torch.nn.functional.silu
    return mlp, lambda x: silu(x.double() @ w_gate.T + bias) * (x.double() @ w_up.T)


def test_modules_eager_and_compiled(device):
    mlp, expected = make_mlp(device)
    compiled = torch.compile(mlp, backend="aot_eager", fullgraph=True)
    wide = integers(2, 3, 2 * K + 1, device=device)
    for x in (wide[..., :K].clone(), wide[..., 1::2], wide[0, 0, 1 : K + 1], wide[:0, 0, :K]):
        for _ in range(2):
            assert_rounded(mlp(x), expected(x))
            x.neg_()
    assert_rounded(compiled(wide[..., :K]), expected(wide[..., :K]))


def test_no_string_in_a_traced_graph_has_several_lines():
    """Inductor pastes the strings into the comments above its GPU kernels."""
    mlp, _ = make_mlp("cpu")
    graph = torch.export.export(mlp, (integers(2, K),)).graph
    lines = [node.format_node() for node in graph.nodes]
    assert any("linalg.yield" in line for line in lines)
    assert not any("\n" in line for line in lines)


def test_columns_may_be_reordered_and_scaled(device):
    (q, w), x = make_nvfp4(device), integers(3, K, device=device)
    order, scales = torch.randperm(K), 2.0 ** integers(K).float()
    linear = qt.QuantizedLinear(qt.Weight(q, order, scales))
    assert_equal(linear(x), (x.double() * scales.to(device))[:, order] @ w.T)
    with pytest.raises(qgemm.Error, match=r"but got \(3, 512\)"):
        qt.QuantizedLinear(qt.Weight(q, order))(x.repeat(1, 2))
    with pytest.raises(qgemm.Error, match="the same input_order for gate and up"):
        qt.GatedMLP(linear, qt.QuantizedLinear(q), None)
    with pytest.raises(qgemm.Error, match="a new QuantizedLinear to add or remove its bias"):
        linear.bias = integers(N)


def test_embedding(device):
    q, w = make_nvfp4(device)
    indices = torch.tensor([[3, 0, 3], [31, 1, 2]], device=device)
    embedding = qt.QuantizedEmbedding(q).half()
    for run in (embedding, torch.compile(embedding, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(run(indices), w[indices].half(), rtol=0, atol=0)


def test_casts_and_copies_keep_the_bits(device):
    q = qgemm.quantize(torch.randn(N, K), "fp8_row")
    linear = qt.QuantizedLinear(q, torch.zeros(N)).to(device, torch.bfloat16).type(torch.float16)
    linear(integers(K, device=device))
    state = copy.deepcopy(linear).cpu().state_dict()
    assert state["bias"].dtype == torch.float16
    for name, part in q.parts.items():
        assert torch.equal(as_bytes(state[f"weight_{name}"]), as_bytes(part))


def test_state_is_portable(device):
    (q, w), x = make_nvfp4(device), integers(3, K, device=device)
    file = io.BytesIO()
    torch.save(qt.QuantizedLinear(q.repack()).state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert torch.equal(state["weight_data"], q.data)

    for order in ("plain", "pairs_v1"):
        other = qt.QuantizedLinear(make_nvfp4(device)[0].repack(order))
        other(x)
        other.load_state_dict(state)
        assert_equal(other(x), x.double() @ w.T)
    same_bytes = qgemm.quantize(
        w.float(), qgemm.Format("int4", (1, 16), "float8_e4m3fn", False, True)
    )
    with pytest.raises(RuntimeError, match=r"weight: expected .*'int4'.* but got .*float4_e2m1fn"):
        qt.QuantizedLinear(same_bytes).load_state_dict(state)
    assert "weight_spec" in other.load_state_dict({}, strict=False).missing_keys


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["capture", "reduce-overhead"])
def test_cuda_graphs(how):
    mlp, expected = make_mlp("cuda")
    # Inductor adds a kernel of its own for this.
    mlp.down_proj = torch.nn.Hardtanh(-(2**20), 2**20)
    x = integers(2, K, device="cuda")
    if how == "capture":
        mlp(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = mlp(x)
    else:
        compiled = torch.compile(mlp, mode=how, fullgraph=True)
    for _ in range(4):
        x.copy_(integers(2, K))
        if how == "capture":
            graph.replay()
        assert_rounded(y if how == "capture" else compiled(x), expected(x))


@pytest.mark.gpu
def test_the_current_stream_is_used():
    (q, w), x = make_nvfp4("cuda"), torch.zeros(1, K, dtype=torch.bfloat16, device="cuda")
    linear = qt.QuantizedLinear(q)
    linear(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)
        results = linear(x.fill_(1)), ops.linear(x, parts_of(q), "nvfp4")
    torch.cuda.synchronize()
    for y in results:
        assert_equal(y[0], w.sum(1))


def test_launches_on_the_mock_driver(tool, mock_gpu, monkeypatch):
    """Its memory is the host's, so tensors on the CPU can pass for a GPU's."""
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    monkeypatch.setenv("MOCK_CAPABILITY", "70")
    tool(sys.executable, "-c", f"import {__name__}; {__name__}.launch_on_the_mock()")


class Joined(torch.nn.Module):
    def forward(self, x):
        gate, up = self.gate_up_proj(x).chunk(2, -1)
        return self.down_proj(gate * up)


def repeat_fused_modules():
    """Their later calls prepare nothing, and launch the same kernels."""

    def make_weight(*shape):
        codes = torch.ones(shape, dtype=torch.int8)
        return qgemm.QuantizedTensor("int8_row", codes, torch.ones(*shape[:-1], 1))

    def list_launches(module, *arguments):
        log.write_text("")
        assert module(torch.ones(1, 16), *arguments).shape == (1, 16)
        calls = map(json.loads, log.read_text().splitlines())
        return [call["kernel"] for call in calls if "kernel" in call and "stream" in call]

    log, mlp = Path(os.environ["MOCK_LOG"]), Joined()
    mlp.gate_up_proj, mlp.down_proj = (qt.QuantizedLinear(make_weight(n, 16)) for n in (32, 16))
    qt.models.fuse_mlps(mlp)
    experts = qt.QuantizedExperts(make_weight(2, 32, 16), make_weight(2, 16, 16))
    routing = torch.tensor([[0, 1]]), torch.ones(1, 2)
    with warnings.catch_warnings(action="ignore"):
        first = list_launches(mlp), list_launches(experts, *routing)
    qt.mlp.prepare_fused_linear = qt.experts.prepare_moe = None
    assert len(first[0]) == 2 and first[1]
    assert (list_launches(mlp), list_launches(experts, *map(torch.clone, routing))) == first


def declare_in_a_capture():
    """A module's weights are settled only right after another module's product."""
    driver, stream = ctypes.CDLL(os.environ["QGEMM_CUDA_DRIVER"]), ctypes.c_void_p(7)
    w = qgemm.QuantizedTensor("int8_row", torch.ones(16, 32, dtype=torch.int8), torch.ones(16, 1))
    linear, compile = qt.QuantizedLinear(w), mock.Mock(wraps=qgemm.compile)

    def list_settled(*rows):
        with mock.patch.object(linear._calls, "run", wraps=linear._calls.run) as run:
            for count in rows:
                linear(torch.ones(count, 32))
        return [call.args[3:] == ("settled",) for call in run.call_args_list]

    with mock.patch.object(qt._products, "compile", compile):
        assert list_settled(1, 1) == [False, False]
        for _ in range(2):
            driver.cuStreamBeginCapture_v2(stream, 0)
            assert list_settled(1, 1, 17, 1) == [False, True, False, True]
            qgemm.dequantize(w)
            assert list_settled(0, 1, 1) == [False, False, True]
            with mock.patch.object(linear, "_pick_operands", lambda _: (w.data.T, w.scales)):
                assert list_settled(1) == [False]
            driver.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p()))
    assert [call.args[0].count("qgemm.settled") for call in compile.call_args_list] == [0, 2]


def launch_on_the_mock():
    """A remembered launch is the one that a first call would make."""
    y = torch.empty(2, 3)
    qgemm.runtime.pytorch.stream_getter = lambda: lambda device: 7
    current = types.SimpleNamespace(index=-1)
    calls = qgemm.runtime.calls
    calls.Caller.__call__ = lambda self, values, _: self._call_torch(values, current, None)
    torch.Tensor.is_cuda = True
    torch.empty = lambda *shape, dtype, **_: torch.zeros(*shape, dtype=dtype)
    qt._chain._is_capturing = lambda: True
    declare_in_a_capture()
    qt._chain._is_capturing = lambda: False
    repeat_fused_modules()
    torch.empty = lambda *shape, **_: y.view(*shape)
    log = Path(os.environ["MOCK_LOG"])

    def watch(function, *arguments):
        log.write_text("")
        assert function(*arguments).shape == (2, 1, 3)
        launch = json.loads(log.read_text().splitlines()[-1])
        assert launch["stream"] == 7
        return launch

    parts = torch.ones(3, 5, dtype=torch.int8), torch.ones(3, 1)
    w, biases = qgemm.QuantizedTensor("int8_row", *parts), [torch.ones(3), torch.ones(3)]
    x, other = torch.ones(2, 1, 5), torch.ones(2, 1, 5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first = watch(ops.linear, x, parts, "int8_row", biases[0])
        moved = watch(ops.linear, other, parts, "int8_row", biases[0])
    assert first != moved
    assert [warning.category for warning in caught] == [qt.SlowPathWarning]

    module = qt.QuantizedLinear(w, biases[0])
    assert watch(module, x) == watch(qgemm.linear, x, w, biases[0]) == first
    assert watch(qgemm.linear, x, w, biases[1]) != first
    with pytest.raises(qgemm.Error, match="expected a bias of shape"):
        qgemm.linear(x, w, biases[0][:2])
    # A view has the address of the bias that the launch was made for.
    module.bias = biases[0][:2]
    with pytest.raises(qgemm.Error, match=r"shape \[3\], but got \[2\]"):
        module(x)
    module.bias = biases[0]
    # These have the same tensors, in other roles or with other options.
    for wrong in [([*parts, biases[0]], "int8_row"), (parts, "int8_1x2", biases[0])]:
        with pytest.raises(qgemm.Error, match="expected"):
            ops.linear(x, *wrong)
    with pytest.raises(qgemm.Error, match="static_scales"):
        ops.linear(x, parts, "int8_row", None, None, False, False, None, [biases[0]])
    qt.modules.prepare_linear = qt.ops.prepare_linear = qgemm.ops.linear._prepare = None
    assert watch(ops.linear, other, parts, "int8_row", biases[0]) == moved
    assert watch(module, other) == watch(qgemm.linear, other, w, biases[0]) == moved
