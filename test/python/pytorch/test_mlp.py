"""A fused MLP computes what its own `forward` would, also after it has changed."""

import copy
import pickle

import pytest

import qgemm

torch = pytest.importorskip("torch")
qt = pytest.importorskip("qgemm.torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
nn, F = torch.nn, torch.nn.functional

K = 32
X = torch.linspace(-2, 2, 3 * K).view(3, K).cos()
SETTINGS = {"gain": 1.0}


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (nn.Linear(K, K) for _ in range(3))
        self.act_fn, self.limit, self.seen = nn.SiLU(), 0.25, []

    def forward(self, x):
        return self.down_proj(self.hidden(self.gate_proj(x), self.up_proj(x)))

    def hidden(self, gate, up):
        return self.act_fn(gate) * up.clamp(max=self.limit)


def make_pair(original, format="int8_row", **options):
    """The module quantized, and the module with the weights that those decode to."""
    original.requires_grad_(False)
    ours = qt.quantize_model(
        nn.ModuleList([copy.deepcopy(original)]), format, **{"progress": False} | options
    )[0]
    for name, module in ours.named_modules():
        if isinstance(module, qt.QuantizedLinear):
            original.get_submodule(name).weight.copy_(qgemm.dequantize(module.weight))
    return ours, original


def assert_alike(ours, theirs, x=X):
    torch.testing.assert_close(ours(x), theirs(x), rtol=1e-5, atol=1e-6)


def is_one_kernel(mlp):
    """Whether the first projections run as the fused op."""
    graph = make_fx(mlp)(X).graph
    return any(node.target == torch.ops.qgemm.fused_linear.default for node in graph.nodes)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def triple(t):
    t *= 3


def in_a_helper(self, gate, up):
    triple(gate)
    return F.silu(gate) * up


def through_an_alias(self, gate, up):
    alias = gate
    alias *= torch.sigmoid(gate)
    return gate * up


def result_dropped(self, gate, up):
    F.relu(gate, inplace=True)
    up.clamp_(max=0.1)
    return (1 - gate) / (2 + up**2)


def by_type(self, gate, up):
    return (gate.clamp(max=0.1) if torch.is_tensor(gate) else gate) * up


def by_mode(self, gate, up):
    return torch.where(gate > 0, gate, up) * (0.5 if self.training else 1)


def by_rows(self, gate, up):
    return gate * up if gate.shape[0] == 2 else gate + up


def by_dtype(self, gate, up):
    return gate * up if gate.dtype == torch.float32 else gate


def by_variable(self, gate, up):
    return gate * up * SETTINGS["gain"]


class Settings:
    gain = 1.0


def by_class(self, gate, up):
    return gate * up * Settings.gain


def by_grad_mode(self, gate, up):
    return gate * up if torch.is_grad_enabled() else gate


def sums_truths(self, gate, up):
    return ((gate > 0) + (up > 0)) * gate


def takes_notes(self, gate, up):
    self.seen.append(1)
    return gate * up


def catches(self, gate, up):
    try:
        gate = gate * gate.ndim
    except Exception:
        return up
    return gate * up


def unseen(self, gate, up):
    with torch._C.DisableTorchFunction():
        gate.neg_()
    return gate * up


@pytest.mark.parametrize(
    ("hidden", "problem"),
    [
        *[(f, None) for f in (in_a_helper, through_an_alias, result_dropped, by_type, by_mode)],
        (by_rows, "it reads the shape of a tensor"),
        (by_dtype, "it reads the dtype of a tensor"),
        (by_variable, "it reads the variable SETTINGS, which may change"),
        (by_class, "it reads the variable Settings, which may change"),
        (by_grad_mode, "it asks is_grad_enabled"),
        (sums_truths, "it calls add, which is not an elementwise function of numbers"),
        (takes_notes, "it reads seen, which is not a constant"),
        (catches, "it reads the ndim of a tensor"),
        (unseen, "it changes values in a way that cannot be followed"),
    ],
)
def test_python_between_the_projections(hidden, problem, capsys):
    ours, theirs = make_pair(type("OddMLP", (MLP,), {"hidden": hidden})(), progress=True)
    assert ours.seen == []
    for mode in (True, False):
        assert_alike(ours.train(mode), theirs.train(mode))
        assert is_one_kernel(ours) == (problem is None)
    summary = capsys.readouterr().err
    assert problem in summary if problem else "Not fused" not in summary


class Shifted(qt.QuantizedLinear):
    def forward(self, x):
        return super().forward(x) + 5


def add_five(module, inputs, y):
    return y + 5


@pytest.mark.parametrize("is_swapped", [True, False])
def test_children_take_effect(is_swapped):
    ours, theirs = make_pair(MLP())
    if not is_swapped:
        layers = ours.gate_proj, ours.up_proj, ours.down_proj
        ours = qt.GatedMLP(*layers, lambda gate, up: F.silu(gate) * up.clamp(max=0.25))
    assert isinstance(ours, qt.GatedMLP)
    for name in ("gate_proj", "up_proj", "down_proj", "act_fn")[: 3 + is_swapped]:
        first, second = (getattr(m, name).register_forward_hook(add_five) for m in (ours, theirs))
        with first, second:
            assert_alike(ours, theirs)
    assert is_one_kernel(ours)

    gate = ours.gate_proj
    with theirs.gate_proj.register_forward_hook(add_five):
        ours.gate_proj = Shifted(gate.weight, gate.bias)
        assert_alike(ours, theirs)
        rest = ours.up_proj, ours.down_proj, lambda gate, up: F.silu(gate) * up.clamp(max=0.25)
        assert_alike(qt.GatedMLP(ours.gate_proj, *rest), theirs)
        ours.gate_proj = gate
        gate.forward = lambda x: qt.QuantizedLinear.forward(gate, x) + 5
        assert_alike(ours, theirs)
    ours.gate_proj = theirs.gate_proj
    assert_alike(ours, theirs)
    ours.gate_proj, theirs.gate_proj.bias = qt.QuantizedLinear(gate.weight), None
    assert_alike(ours, theirs)
    assert is_one_kernel(ours)

    called = []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: called.append(m)):
        ours(X)
    assert ours.up_proj in called


class Capped(nn.Module):
    cap = 1.0

    def forward(self, x):
        return x.clamp(max=self.cap)


def test_attributes_take_effect():
    pair = make_pair(MLP())
    compiled = torch.compile(pair[0], backend="aot_eager", fullgraph=True)
    for name, value in [("limit", 0.25), ("limit", -0.5), ("act_fn", nn.Tanh())]:
        for mlp in pair:
            setattr(mlp, name, value)
        assert_alike(compiled, pair[1])
        assert_alike(*pair)
        assert is_one_kernel(pair[0])
    # The MLP is not told of this change.
    for mlp in pair:
        mlp.act_fn = Capped()
        mlp.act_fn.cap = 0.125
    assert_alike(compiled, pair[1])


def test_gate_and_up_may_stop_sharing_their_input():
    gate, up = (qgemm.quantize(torch.randn(K, K), "int8_row") for _ in range(2))
    linears = [qt.QuantizedLinear(qt.Weight(q, input_scales=torch.ones(K))) for q in (gate, up)]
    mlp = qt.GatedMLP(*linears, nn.Identity(), lambda gate, up: gate + up)
    for factor, change in [
        (2, lambda: mlp.up_proj.input_scales.mul_(2)),
        (1, lambda: mlp.up_proj.load_state_dict({"input_scales": torch.ones(K)}, strict=False)),
        (4, lambda: setattr(mlp.up_proj, "input_scales", torch.full((K,), 4.0))),
    ]:
        change()
        expected = X @ (qgemm.dequantize(gate) + factor * qgemm.dequantize(up)).T
        torch.testing.assert_close(mlp(X), expected)
        assert is_one_kernel(mlp) == (factor == 1)


class Joined(nn.Module):
    """Gate and up are one linear, with up first."""

    def __init__(self):
        super().__init__()
        self.gate_up_proj, self.down_proj = nn.Linear(K, 2 * K), nn.Linear(K, K)
        self.width = K

    def forward(self, x):
        up, gate = self.gate_up_proj(x).split(self.width, -1)
        return self.down_proj(F.silu(gate, inplace=True) * up)


@pytest.mark.parametrize(
    ("format", "is_fused"), [("nvfp4", True), ("fp8_tensor", True), ("fp8_128x128", False)]
)
def test_gate_and_up_in_one_linear(format, is_fused):
    ours, theirs = make_pair(Joined(), format)
    assert_alike(ours, theirs)
    assert is_one_kernel(ours) == isinstance(ours, qt.GatedMLP) == is_fused


def test_two_layers():
    layers = nn.Linear(K, 2 * K), nn.GELU("tanh"), nn.Linear(2 * K, K), nn.Dropout(1.0)
    ours, theirs = make_pair(nn.Sequential(*layers).eval())
    assert isinstance(ours, qt.FusedMLP) and is_one_kernel(ours)
    assert_alike(ours, theirs)
    assert_alike(ours[:2], theirs[:2])
    assert not ours.train()(X).any()


def test_tracing_draws_no_random_numbers():
    model = nn.Sequential(nn.Linear(K, K), nn.RReLU(), nn.Linear(K, K))
    state = torch.get_rng_state()
    assert not isinstance(qt.quantize_model(model, "int8_row", progress=False), qt.FusedMLP)
    assert torch.equal(torch.get_rng_state(), state)


def test_copies_are_fused_and_apart():
    ours, theirs = make_pair(MLP())
    for same in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_alike(same, theirs)
        assert is_one_kernel(same)
        same.up_proj.bias.add_(1)
        assert not torch.allclose(same(X), ours(X))
    assert_alike(ours, theirs)


def test_layers_share_a_compiled_graph():
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    for ours, theirs in [make_pair(MLP()) for _ in range(3)]:
        ours.down_proj = theirs.down_proj
        assert_alike(torch.compile(ours, backend=keep, fullgraph=True), theirs)
    assert len(graphs) == 1 and "fused_linear" in graphs[0].code


def test_the_gradient_of_the_input():
    x = X.clone().requires_grad_()
    ours, theirs = (torch.autograd.grad((x + mlp(x)).sum(), x) for mlp in make_pair(MLP()))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.gpu
@pytest.mark.parametrize("make", [MLP, Joined])
def test_remembered_launches_follow_the_module(make):
    ours, theirs = (mlp.cuda() for mlp in make_pair(make()))
    x = X.cuda()
    for change in (lambda mlp: mlp, lambda mlp: setattr(mlp, "limit", -0.5)):
        for mlp in (ours, theirs):
            change(mlp)
        for _ in range(2):
            torch.testing.assert_close(ours(x), theirs(x), rtol=1e-4, atol=1e-5)
