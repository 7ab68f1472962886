"""The module of experts, by itself and in the place of those of `transformers`."""

import copy

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")
F = torch.nn.functional

E, H, K = 4, 32, 64
PICKS = torch.tensor([[0, 3], [2, 0], [3, 1]])
WEIGHTS = torch.tensor([[0.75, 0.25], [0.5, 0.5], [0.125, 1.0]])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def mix(x, gates, ups, downs, encode_input=lambda x: x, encode_hidden=lambda h: h):
    """Expert by expert, in f64."""
    y = torch.zeros(len(x), K, dtype=torch.float64)
    for token, row in enumerate(encode_input(x.cpu().float()).double()):
        for e, weight in zip(PICKS[token].tolist(), WEIGHTS[token], strict=True):
            gate, up, down = (qgemm.dequantize(each[e]).double() for each in (gates, ups, downs))
            hidden = encode_hidden((F.silu(gate @ row) * (up @ row)).float())
            y[token] += weight * (down @ hidden.double())
    return y


def draw(format):
    """Each matrix has a size of its own, and so its own scale for the whole tensor."""
    return [
        [qgemm.quantize(torch.randn(shape) * (1 + e + i) / 16, format) for e in range(E)]
        for i, shape in enumerate([(H, K), (H, K), (K, H)])
    ]


def assert_near(actual, expected, bound):
    assert (actual.cpu().double() - expected).norm() < bound * expected.norm()


@pytest.mark.parametrize("format", ["nvfp4", "fp8_tensor", "fp8_128x128", "uint4_1x32", "q6_k"])
def test_experts_that_are_stored_one_by_one(device, format):
    gates, ups, downs = draw(format)
    experts = qt.QuantizedExperts(list(zip(gates, ups, strict=True)), downs).to(device)
    x, routing = torch.randn(3, K, device=device), (PICKS.to(device), WEIGHTS.to(device))
    if device == "cuda":
        x = x.bfloat16()
    for _ in range(2):
        assert_near(
            experts(x, *routing), mix(x, gates, ups, downs), 1e-5 if device == "cpu" else 1e-2
        )
        x = -x
    decoded = torch.cat([qgemm.dequantize(gates[2]), qgemm.dequantize(ups[2])])
    torch.testing.assert_close(experts.gate_up_proj[2].cpu(), decoded)


@pytest.mark.parametrize("is_static", [False, True])
def test_activations(is_static):
    def say(matrices, scale):
        """The last expert has the largest scale."""
        kinds = [
            ("fp8_tensor", scale * (e + 1) / E) if is_static else ("fp8_row",) for e in range(E)
        ]
        return [
            qt.Weight(q, activations=qt.Activations(*k))
            for q, k in zip(matrices, kinds, strict=True)
        ]

    def encoder(static):
        def encode(x):
            scale = static if is_static else x.abs().amax(-1, True) / 448
            return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale

        return encode

    torch.manual_seed(0)
    (gates, ups, downs), x = draw("fp8_row"), torch.randn(3, K)
    weights = list(zip(say(gates, 2**-8), say(ups, 2**-8), strict=True)), say(downs, 2**-6)
    experts = qt.QuantizedExperts(*weights).half()
    expected = mix(x, gates, ups, downs, encoder(2**-8), encoder(2**-6))
    assert_near(experts(x, PICKS, WEIGHTS), expected, 1e-5)
    plain = qt.QuantizedExperts(*weights, activations=False)
    assert_near(plain(x, PICKS, WEIGHTS), mix(x, gates, ups, downs), 1e-5)
    plain.load_state_dict(experts.state_dict())
    assert_near(plain(x, PICKS, WEIGHTS), expected, 1e-5)


def test_experts_that_do_not_fit_together():
    gates, ups, downs = draw("int8_row")
    pairs = list(zip(gates, ups, strict=True))
    for gate_up, down, message in [
        (pairs, [*downs[1:], draw("fp8_row")[2][0]], "experts of one format and shape"),
        (pairs, [qt.Weight(q, torch.arange(H)) for q in downs], "experts without input_order"),
        (pairs, downs[1:], r"down of \[E, N, H\]"),
        ([*pairs[1:], gates[0]], downs, "a matrix for each expert, or a pair for each"),
    ]:
        with pytest.raises(qgemm.Error, match=message):
            qt.QuantizedExperts(gate_up, down)


def make_model(kind):
    tiny = pytest.importorskip("pytorch.tiny_models")
    sizes = {"num_local_experts": E, "num_experts_per_tok": 2, "intermediate_size": H}
    if kind == "qwen3_moe":
        sizes = {"num_experts": E, "num_experts_per_tok": 2, "moe_intermediate_size": H}
    if kind == "nemotron_h":
        sizes = {"n_routed_experts": E, "moe_intermediate_size": H, "layers_block_type": ["moe"]}
    return tiny.make_model(kind, **sizes)


def make_pair(kind, format):
    """The model with quantized experts, and the model with the weights that those decode to."""
    theirs = make_model(kind)
    ours = qt.quantize_model(
        copy.deepcopy(theirs), format, skip=["*_proj", "lm_head"], progress=False
    )
    for name in ("gate_up_proj", "down_proj"):
        for matrix in getattr(theirs.model.layers[0].mlp.experts, name):
            rows = matrix.T if kind == "gpt_oss" else matrix
            rows.copy_(qgemm.dequantize(qgemm.quantize(rows, format)))
    return ours, theirs


@pytest.mark.parametrize(("kind", "format"), [("qwen3_moe", "nvfp4"), ("gpt_oss", "mxfp4")])
def test_in_a_model(device, kind, format):
    ours, theirs = make_pair(kind, format)
    assert not any(parameter.ndim == 3 for parameter in ours.parameters())
    tokens = torch.tensor([[1, 40, 17]])
    expected, experts = theirs(tokens).logits, ours.model.layers[0].mlp.experts
    ours, tokens = ours.to(device), tokens.to(device)
    for length in (3, 1, 1):
        assert_near(ours(tokens[:, :length]).logits, expected[:, :length], 1e-4)

    restored = theirs.model.layers[0].mlp.experts
    qt.swapping.restore(restored, experts.state_dict())
    arguments = [each.to(device) for each in (torch.randn(3, K), PICKS, WEIGHTS)]
    compiled = torch.compile(restored, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(*arguments), experts(*arguments))


def test_experts_without_a_gate(device, tmp_path):
    (theirs := make_model("nemotron_h")).save_pretrained(tmp_path)
    options = {"skip": ["*_proj", "lm_head"], "dtype": torch.float32, "progress": False}
    ours = qt.from_pretrained(tmp_path, "int8_1x32", device=device, **options)
    assert not any(parameter.ndim == 3 for parameter in ours.parameters())
    for stack in theirs.model.layers[0].mixer.experts.parameters():
        stack.copy_(qgemm.dequantize(qgemm.quantize(stack, "int8_1x32")))
    ours.save_pretrained(tmp_path / "again")
    tokens = torch.tensor([[1, 40, 17]])
    expected = theirs(tokens, use_cache=False).logits
    for model in (ours, qt.from_pretrained(tmp_path / "again", device=device, progress=False)):
        assert_near(model(tokens.to(device), use_cache=False).logits, expected, 1e-4)


def test_the_activation_stays_the_models():
    pair = [model.model.layers[0].mlp.experts for model in make_pair("qwen3_moe", "int8_row")]
    arguments = torch.randn(3, K), PICKS, WEIGHTS
    for change in (
        lambda experts: setattr(experts, "act_fn", torch.nn.Tanh()),
        lambda experts: experts.act_fn.register_forward_hook(lambda module, x, y: y + 1),
    ):
        for experts in pair:
            change(experts)
        assert_near(pair[0](*arguments), pair[1](*arguments), 1e-5)


def test_experts_that_do_more_are_left_alone(capsys):
    model = make_model("qwen3_moe")
    experts = model.model.layers[0].mlp.experts
    experts.act_fn = torch.nn.Softmax(-1)
    qt.quantize_model(model, "int8_row")
    assert not isinstance(experts, qt.QuantizedExperts)
    assert "softmax, which epilogues lack): model.layers.0.mlp.experts" in capsys.readouterr().err
