"""A swapped module computes what it did, with its decoded weight, or is left alone."""

import copy
import pickle

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")
nn, F = torch.nn, torch.nn.functional

K = 32


def make_exact(module):
    """Weights that `int8_row` holds exactly, and whose products with `X` sum exactly."""
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.copy_(torch.randint(-126, 127, parameter.shape) / 256)
        parameter[..., 0] = 127 / 256
    return module


X = torch.arange(3.0 * K).view(3, K) % 5 - 2


def quantize(model, **options):
    return qt.quantize_model(model, "int8_row", **{"progress": False} | options)


class Scaled(nn.Linear):
    """It multiplies as Falcon's linear does, and has more of its own."""

    def __init__(self):
        super().__init__(K, K)
        self.gain = nn.Parameter(torch.ones(K))

    def forward(self, x):
        return (x @ self.weight.T + self.bias) * self.gain + super().forward(x)


class Labelled(nn.Linear):
    def label(self):
        return "kept"


def with_hooks():
    linear = nn.Linear(K, K)
    linear.register_forward_pre_hook(lambda module, inputs: inputs[0].flip(-1))
    linear.register_forward_hook(lambda module, inputs, y: y + module.weight.sum(1))
    return linear


def with_own_forward():
    linear = nn.Linear(K, K)
    linear.forward = lambda x: 2 * F.linear(x, linear.weight, bias=linear.bias)
    return linear


@pytest.mark.parametrize("make", [Scaled, lambda: Labelled(K, K), with_hooks, with_own_forward])
def test_a_linear_keeps_its_own_ways(make):
    model = make_exact(nn.Sequential(make()))
    expected, kind = model(X), type(model[0])
    assert isinstance(quantize(model)[0], qt.QuantizedLinear)
    assert kind is nn.Linear or isinstance(model[0], kind)
    assert torch.equal(model(X), expected)
    assert not any(parameter.ndim == 2 for parameter in model.parameters())


def test_a_subclass_is_compiled_and_copied():
    model = make_exact(nn.Sequential(Scaled()))
    expected = model(X)
    quantize(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for same in (compiled, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(same(X), expected)


def test_hooks_can_still_be_removed_and_ties_stay():
    linear = make_exact(nn.Linear(K, K))
    model, expected = nn.ModuleDict({"a": linear, "b": linear}), linear(X)
    hook = linear.register_forward_hook(lambda module, inputs, y: -y)
    quantize(model)
    assert model.a is model.b
    assert torch.equal(model.b(X), -expected)
    hook.remove()
    assert torch.equal(model.b(X), expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_computed_weight_is_left_alone(norm, capsys):
    model = make_exact(nn.ModuleList([norm(nn.Linear(K, K)), nn.Linear(K, K)]))
    quantize(model, progress=True)
    g, v = (parameter for parameter in model[0].parameters() if parameter.ndim == 2)
    torch.testing.assert_close(model[0](X), F.linear(X, g * F.normalize(v), model[0].bias))
    summary = capsys.readouterr().err
    assert "Left alone (its weight is computed from other tensors): 0" in summary
    assert "1,024 parameters: int8 in blocks of 1 x all" in summary


def test_a_linear_whose_names_we_would_hide_is_left_alone(capsys):
    model = nn.ModuleList([nn.Linear(K, K), nn.Linear(K, K)])
    model[0].input_scales = 3
    assert type(quantize(model, progress=True)[0]) is nn.Linear
    assert "it has an attribute input_scales of its own" in capsys.readouterr().err


def test_a_pattern_must_match():
    model = nn.ModuleDict({"mlp": nn.Sequential(nn.Linear(K, K)), "out": nn.Linear(K, K)})
    for pattern in ("re:.*out", "mlp", "ut"):
        with pytest.raises(qgemm.Error, match="of skip to match the end of a layer's name"):
            quantize(model, skip=["lm_head", pattern])
        assert type(model.out) is nn.Linear
    model.router = nn.Bilinear(2, 2, 2)
    assert type(quantize(model, skip=["mlp.*", "router"]).mlp[0]) is nn.Linear


def test_what_the_model_keeps_in_f32_stays():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": K, "d_kv": 16, "d_ff": K, "num_layers": 1, "num_heads": 2, "vocab_size": 8}
    t5 = quantize(transformers.T5EncoderModel(transformers.T5Config(**sizes)))
    block = t5.encoder.block[0].layer[1].DenseReluDense
    assert (type(block.wi), type(block.wo)) == (qt.QuantizedLinear, nn.Linear)

    model = nn.ModuleList([nn.Linear(K, K).half(), nn.Linear(K, 4)])
    assert [type(each) for each in quantize(model)] == [qt.QuantizedLinear, nn.Linear]


def test_the_weight_answers_as_a_tensor():
    dense = make_exact(nn.Linear(K, 8)).weight.clone()
    linear = quantize(make_exact(nn.Sequential(nn.Linear(K, 8, bias=False))))[0]
    weight, batch = linear.weight, torch.stack([X.T, -X.T])
    assert (weight.dtype, weight.device, weight.shape) == (dense.dtype, dense.device, dense.shape)
    assert (weight.size(1), weight.ndim, weight.numel(), weight.T.shape) == (K, 2, 8 * K, (K, 8))
    for ask in (
        lambda w: w @ batch,
        lambda w: w @ X[0],
        lambda w: X @ w.t(),
        lambda w: X[:, :8] @ w,
        lambda w: F.linear(X, w.data),
        lambda w: torch.einsum("nk,mk->mn", w, X),
        lambda w: torch.cat([w, w]),
        lambda w: (1 - w[2:] * 2).double(),
        lambda w: w.view(4, -1).clone().add_(1),
    ):
        assert torch.equal(ask(weight), ask(dense))
    assert torch.equal(qgemm.dequantize(weight), dense)
    assert torch.equal(qgemm.linear(X, weight.repack()), X @ dense.T)
    assert linear.half().weight.dtype == torch.float16


def test_the_weight_includes_what_the_layer_does_to_its_input():
    dense = make_exact(nn.Linear(K, 8)).weight
    order, scales = torch.randperm(K), 2.0 ** (torch.arange(K) % 3)
    rotation = torch.tensor([[1.0, 2], [-1, 0.5]])
    weight = qt.Weight(qgemm.quantize(dense, "int8_row"), order, scales, input_rotation=rotation)
    linear = qt.QuantizedLinear(weight)
    expected = (X @ torch.block_diag(*[rotation] * (K // 2)) * scales)[:, order] @ dense.T
    for y in (linear(X), X @ linear.weight.T, X @ linear.weight.data.T):
        assert torch.equal(y, expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda m: m.weight.data.copy_(torch.ones(K, K)),
        lambda m: m.weight.data[:2].zero_(),
        lambda m: m.weight.data.__setitem__(0, 1),
        lambda m: m.weight.data.__imul__(2),
        lambda m: m.weight.detach().T.mul_(2),
        lambda m: m.weight.normal_(),
        lambda m: nn.init.uniform_(m.weight),
        lambda m: torch.add(X, X, out=m.weight.data[:3]),
        lambda m: setattr(m.weight, "data", torch.ones(K, K)),
        lambda m: setattr(m.weight, "scales", torch.ones(K, 1)),
        lambda m: setattr(m, "weight", nn.Parameter(torch.ones(K, K))),
    ],
)
def test_a_write_to_the_weight_is_refused(write):
    linear = qt.QuantizedLinear(qgemm.quantize(torch.eye(K), "fp8_row"))
    before = linear(X)
    with pytest.raises(qgemm.Error, match="quantized weight"):
        write(linear)
    assert torch.equal(linear(X), before)


def test_owners_that_read_the_weights():
    layer = make_exact(nn.TransformerEncoderLayer(K, 2, K, batch_first=True).eval())
    expected = layer(X[None])
    assert isinstance(quantize(layer).self_attn.out_proj, qt.QuantizedLinear)
    torch.testing.assert_close(layer(X[None]), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "sizes", "linears"),
    [
        ("falcon", {"num_attention_heads": 2}, 4),
        ("mamba", {"state_size": 4, "time_step_rank": 4}, 4),
        ("phi3", {"num_attention_heads": 2, "intermediate_size": K}, 4),
    ],
)
def test_models_with_ways_of_their_own(kind, sizes, linears):
    transformers = pytest.importorskip("transformers")
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.for_model(
        kind, hidden_size=K, num_hidden_layers=1, vocab_size=8, **sizes, **ids
    )
    model = make_exact(transformers.AutoModelForCausalLM.from_config(config).eval())
    tokens = torch.tensor([[1, 5, 2]])
    expected = model(tokens).logits
    assert sum(isinstance(m, qt.QuantizedLinear) for m in quantize(model).modules()) == linears
    torch.testing.assert_close(model(tokens).logits, expected, rtol=1e-4, atol=1e-4)


def test_an_embedding_refuses_what_pytorchs_does():
    embedding = qt.QuantizedEmbedding(qgemm.quantize(torch.randn(128, K), "int8_row"))
    for token in (-100, -1, 128):
        with pytest.raises(IndexError):
            embedding(torch.tensor([token]))
    with pytest.raises(RuntimeError, match="indices"):
        embedding(torch.ones(128, dtype=torch.bool))


def test_a_subclass_of_an_embedding():
    class Doubled(nn.Embedding):
        def forward(self, indices):
            return super().forward(indices) * torch.tensor(2).to(self.weight.dtype)

    embedding, tokens = make_exact(Doubled(8, K)), torch.tensor([[7, 0]])
    expected = embedding(tokens)
    qt.swapping.swap(embedding, qgemm.quantize(embedding.weight, "int8_row"))
    assert isinstance(embedding, qt.QuantizedEmbedding)
    assert torch.equal(embedding(tokens), expected)


def test_a_plain_linear_refuses_our_state():
    state = qt.QuantizedLinear(qgemm.quantize(torch.eye(K), "int8_row")).state_dict()
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        nn.Linear(K, K).load_state_dict(state, strict=False)
