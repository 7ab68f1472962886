"""What a linear does to its input and to its weights, and what autograd and autocast see of it."""

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
ops, FP8 = torch.ops.qgemm, torch.float8_e4m3fn

N, K = 32, 128


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def draw(format, device="cpu"):
    q = qgemm.quantize(torch.randn(N, K, device=device), format)
    return q, qgemm.dequantize(q).double()


def assert_near(actual, expected, bound=2e-3):
    """Tensor cores sum FP8 in some 13 bits. Encoding the input changes the result by over 1 %."""
    assert (actual.double() - expected).norm() < bound * expected.norm()


def to_fp8(x, scale):
    return (x / scale).clamp(-448, 448).to(FP8).double() * scale


def to_nvfp4(x, g):
    blocks, grid = x.unflatten(-1, (-1, 16)), x.new_tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    scales = (blocks.abs().amax(-1, True) / (6 * g)).to(FP8).float() * g
    codes = grid[((blocks / scales).abs()[..., None] - grid).abs().argmin(-1)]
    return (codes * blocks.sign() * scales).flatten(-2).double()


SCHEMES = {
    "rows": ("fp8_row", ["fp8_row"], lambda x: to_fp8(x, x.abs().amax(1, True) / 448)),
    "static": ("fp8_tensor", ["fp8_tensor", 2**-8], lambda x: to_fp8(x, 2**-8)),
    "shifted": (
        "int8_row",
        ["int8_asym_tensor", 2**-4, 120],
        lambda x: (x.double() * 16).round().clamp(-248, 7) / 16,
    ),
    "global": ("nvfp4", ["nvfp4", 2**-8], lambda x: to_nvfp4(x, 2**-8)),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_activations_as_the_weight_says(device, scheme):
    format, activations, encode = SCHEMES[scheme]
    (q, w), x = draw(format, device), torch.randn(40, K, device=device)
    weight = qt.Weight(q, activations=qt.Activations(*activations))
    forced, never = (qt.QuantizedLinear(weight, activations=each) for each in (True, False))
    mlp = qt.GatedMLP(forced, forced, torch.nn.Identity(), lambda gate, up: gate + up)
    for _ in range(2):
        assert_near(forced(x), encode(x) @ w.T)
        assert_near(mlp(x), 2 * encode(x) @ w.T)
    assert_near(never(x), x.double() @ w.T)
    if device == "cpu":
        assert torch.equal(qt.QuantizedLinear(weight)(x), forced(x))
        compiled = torch.compile(forced, backend="aot_eager", fullgraph=True)
        assert torch.equal(compiled(x), forced(x))


@pytest.mark.parametrize(
    ("chip", "format", "activations", "option", "applies", "order"),
    [
        ("sm_90a", "fp8_row", "fp8_row", None, True, "plain"),
        ("sm_90a", "fp8_128x128", "fp8_1x128", None, True, "plain"),
        ("sm_90a", "fp8_row", "fp8_row", False, False, "pairs_v1"),
        ("sm_80", "fp8_row", "fp8_row", None, False, "pairs_v1"),
        ("sm_80", "fp8_row", "fp8_row", True, True, "plain"),
        ("sm_80", "int8_row", "int8_row", None, True, "plain"),
        ("sm_70", "int8_row", "int8_row", None, False, "pairs_v1"),
        ("sm_90a", "int4_1x128", "fp8_row", None, False, "pairs_v1"),
        ("sm_90a", "mxfp8", "mxfp8", None, False, "pairs_v1"),
        ("sm_90a", "nvfp4", "nvfp4", None, False, "pairs_v1"),
        ("sm_90a", "nvfp4", "nvfp4", True, True, "pairs_v1"),
        ("sm_100a", "nvfp4", "nvfp4", None, True, "plain"),
        ("sm_90a", "mxfp4", "mxfp8", None, False, "pairs_v1"),
        ("sm_120a", "mxfp4", "mxfp8", None, True, "plain"),
    ],
)
def test_the_chip_decides(monkeypatch, chip, format, activations, option, applies, order):
    monkeypatch.setattr(qt.modules, "find_chip", lambda device: chip)
    (q, w), x = draw(format), torch.randn(2, K)
    weight = qt.Weight(q.repack(), activations=qt.Activations(activations))
    linear = qt.QuantizedLinear(weight, activations=option)
    assert linear.weight.order == order
    assert torch.allclose(linear(x).double(), x.double() @ w.T, atol=1e-4) != applies


def test_fp6_is_dense_where_tensor_cores_read_it_so(monkeypatch):
    monkeypatch.setattr(qt.modules, "find_chip", lambda device: "sm_100a")
    q = qgemm.quantize(torch.randn(8, 128), "mxfp6")
    linear, other = (qt.QuantizedLinear(q, activations="mxfp8") for _ in range(2))
    assert linear.weight.order == "dense"
    assert {*dict(linear.named_buffers())} == {"weight_data", "weight_scales"}
    state = linear.state_dict()
    assert torch.equal(state["weight_high_bits"], q.high_bits)
    other.weight_data.zero_()
    other.load_state_dict(state)
    assert torch.equal(other.weight_data, linear.weight_data)


@pytest.mark.gpu
def test_w8a8_keeps_the_plain_order():
    q, _ = draw("int8_row")
    assert qt.QuantizedLinear(q, activations="int8_row").cuda().weight.order == "plain"
    assert qt.QuantizedLinear(q).cuda().weight.order == "pairs_v1"


def test_weights_are_rounded_if_the_producer_rounds_them():
    q, w = draw("int4_1x32")
    rows = torch.eye(K, dtype=torch.bfloat16)[:8] - torch.eye(K, dtype=torch.bfloat16)[40:48]
    exact, rounded = ((rows.double() @ each.T).bfloat16() for each in (w, w.bfloat16().double()))
    assert not torch.equal(exact, rounded)
    weight = qt.Weight(q, is_rounded=True)
    assert torch.equal(qt.QuantizedLinear(weight)(rows), rounded)
    assert torch.equal(qt.QuantizedLinear(weight, round_weights=False)(rows), exact)
    assert torch.equal(qt.QuantizedLinear(q)(rows), exact)


@pytest.mark.parametrize(
    ("format", "dtype", "rounds", "order"),
    [
        ("uint4_1x128_f16", "float16", True, "pairs_v1"),
        ("uint4_1x128_f16", "bfloat16", False, "pairs_v1"),
        ("uint4_1x32_f16", "bfloat16", True, "plain"),
    ],
)
def test_rounding_and_the_order_follow_the_type(monkeypatch, format, dtype, rounds, order):
    monkeypatch.setattr(qt.modules, "find_chip", lambda device: "sm_90a")
    (q, w), dtype = draw(format), getattr(torch, dtype)
    linear = torch.nn.Linear(K, len(w), bias=False, dtype=dtype)
    qt.swapping.swap(linear, qt.Weight(q, is_rounded=True))
    rows = torch.eye(K, dtype=dtype)[:8] - torch.eye(K, dtype=dtype)[40:48]
    exact, rounded = ((rows.double() @ each.T).to(dtype) for each in (w, w.to(dtype).double()))
    assert not torch.equal(exact, rounded)
    assert torch.equal(linear(rows), rounded if rounds else exact)
    assert linear.weight.order == order


def test_options_come_back():
    (q, _), x = draw("fp8_tensor"), torch.randn(3, K)
    weight = qt.Weight(q, activations=qt.Activations("fp8_tensor", 0.0123))
    linear = qt.QuantizedLinear(weight, batch_invariant=True)
    state = linear.half().state_dict()
    assert state["activation_scale"] == torch.tensor(0.0123)

    loaded, restored, plain = (
        qt.QuantizedLinear(q),
        *(torch.nn.Linear(K, N, False) for _ in range(2)),
    )
    loaded.load_state_dict(state)
    qt.swapping.restore(restored, state)
    qt.swapping.restore(plain, state, activations=False)
    for same in (loaded, restored):
        assert torch.equal(same(x), linear(x))
        assert not same.is_fusable
    assert torch.equal(plain(x), qgemm.linear(x, q))
    with pytest.raises(qgemm.Error, match="a place for the tensor odd"):
        qt.swapping.restore(torch.nn.Linear(K, N, False), state | {"odd": x})


@pytest.mark.parametrize(
    ("activations", "message"),
    [
        (["fp8_tensor", 0.0], "a positive, finite scale"),
        (["fp8_row", 1.0], "a format with one scale"),
        (["int8_asym_tensor", 1.0], "a zero_point if and only if"),
    ],
)
def test_wrong_activations(activations, message):
    with pytest.raises(qgemm.Error, match=message):
        qt.QuantizedLinear(draw("fp8_row")[0], activations=qt.Activations(*activations))


def test_gradients_of_a_linear(device):
    q, w = draw("nvfp4", device)
    linear = qt.QuantizedLinear(q, torch.zeros(N, device=device))
    linear.bias = torch.nn.Parameter(linear.bias)
    x = torch.randn(2, 3, K, device=device, requires_grad=True)
    for run in (linear, torch.compile(linear, backend="aot_eager", fullgraph=True)):
        of_x, of_bias = torch.autograd.grad((x[..., :N] + run(x)).sum(), (x, linear.bias))
        assert_near(of_x, (w.sum(0) + (torch.arange(K, device=device) < N)).expand_as(x))
        assert of_bias.eq(6).all()


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("op", ["linear", "fused_linear", "quantize", "moe"])
def test_other_gradients_are_refused(op, is_compiled):
    parts, x = ops.quantize(torch.randn(N, K), "fp8_row"), torch.randn(2, K, requires_grad=True)
    epilogue, picks = qgemm.epilogue.trace(abs, 1), torch.zeros(2, 1, dtype=torch.int64)
    gate_up, down = [torch.ones(1, 2, K)], [torch.ones(1, 2, 1)]
    run = {
        "linear": lambda x: ops.linear(x, parts, "fp8_row", None, "fp8_row"),
        "fused_linear": lambda x: ops.fused_linear(x, parts, ["fp8_row"], epilogue, []),
        "quantize": lambda x: ops.dequantize(ops.quantize(x, "int8_row"), "int8_row"),
        "moe": lambda x: ops.moe(x, picks, picks + 1.0, gate_up, None, down, None),
    }[op]
    run = torch.compile(run, backend="aot_eager", fullgraph=True) if is_compiled else run
    total = run(x).sum() + x.sum()
    with pytest.raises(qgemm.Error, match=r"expected no gradient through torch\.ops"):
        total.backward()


def test_autocast(device):
    (q, _), x = draw("int8_row", device), torch.randn(3, K, device=device)
    linear = qt.QuantizedLinear(q)
    mlp = qt.GatedMLP(linear, linear, torch.nn.Identity())
    compiled = torch.compile(linear, backend="aot_eager", fullgraph=True)
    for run in (linear, mlp, compiled, lambda x: ops.linear(x, [q.data, q.scales], "int8_row")):
        assert run(x).dtype == torch.float32
        expected = run(x.bfloat16())
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(run(x), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("layout", "shape"), [("128x4", (128, 64)), ("transposed", (4, 64))])
def test_tiled_scales_do_not_pass_for_rows(layout, shape):
    w = torch.randn(shape)
    parts, q = (
        ops.quantize(w, "nvfp4", None, None, layout),
        qgemm.quantize(w, "nvfp4", None, None, layout),
    )
    with pytest.raises(qgemm.Error, match="need the JSON of their spec"):
        ops.dequantize(parts, "nvfp4")
    expected = qgemm.dequantize(qgemm.quantize(w, "nvfp4"))
    assert torch.equal(ops.dequantize(parts, q.spec.json), expected)
    assert torch.equal(ops.linear(torch.eye(64), parts, q.spec.json), expected.T)


@pytest.mark.gpu
@pytest.mark.parametrize("casts", ["half bfloat16", "half float bfloat16", "cpu bfloat16 cuda"])
def test_a_launch_follows_casts(casts):
    (q, w), x = draw("int8_row", "cuda"), torch.randn(4, K, device="cuda").bfloat16()
    linear = qt.QuantizedLinear(q, 10 * torch.randn(N, device="cuda"))
    mlp = qt.GatedMLP(linear, linear, torch.nn.Identity(), lambda gate, up: gate + up)
    linear(x), mlp(x)
    for cast in casts.split():
        getattr(mlp, cast)()
    for _ in range(2):
        assert_near(linear(x), x.double() @ w.T + linear.bias, 2**-8)
        assert_near(mlp(x), 2 * (x.double() @ w.T + linear.bias), 2**-8)


@pytest.mark.gpu
def test_a_launch_follows_views_and_tracers():
    values = torch.randn(256, 256, device="cuda")
    values[:128, 128:] *= 50
    q, x = qgemm.quantize(values, "fp8_128x128"), torch.randn(4, 256, device="cuda").bfloat16()
    linear = qt.QuantizedLinear(q)
    negated = linear(-x)
    assert not torch.equal(linear(x), negated)
    assert torch.equal(linear(torch._neg_view(x)), negated)
    assert torch.equal(make_fx(linear)(x)(-x), negated)
    linear.weight_scales = linear.weight_scales.T
    swapped = qgemm.QuantizedTensor("fp8_128x128", q.data, q.scales.T.contiguous())
    assert_near(linear(x), x.double() @ qgemm.dequantize(swapped).double().T, 2**-8)
