"""The options of `qgemm.moe` that a server needs."""

import functools

import ml_dtypes
import numpy as np
import pytest

import qgemm
from qgemm.epilogue import relu
from qgemm.ir import F32, Builder
from qgemm.ir.types import ROWS
from qgemm.ops.moe import sorting
from support import moe_reference as reference
from support.moe_reference import BF16, make_rows, route
from support.quantization_reference import SPECS

E, H, K, S = 4, 64, 128, 2


def draw(seed, *shape):
    """Each row has a few small powers of two, so that no sum rounds."""
    random = np.random.default_rng(seed)
    is_used = random.permuted(np.broadcast_to(np.arange(shape[-1]) < 4, shape), axis=-1)
    return (random.choice([-1, -0.5, 0.5, 1], shape) * is_used).astype(BF16)


GATE_UP, DOWN = draw(0, E, 2 * H, K), draw(1, E, K, H)


def reglu(gate, up):
    return relu(gate) * up


def make_tokens(count):
    weights = np.random.default_rng(5).choice([0.25, 0.5, 1], (count, S))
    return make_rows(count, K), route(count, S, E), np.float32(weights)


def find_hidden(row, gate_up):
    """Experts that have only H rows square what is positive."""
    sums = np.float64(gate_up) @ np.float64(row)
    return np.maximum(sums[:H], 0) * sums[-H:]


def run_expert(row, gate_up, down, encode=np.float64):
    hidden = encode(find_hidden(row, gate_up))
    return np.float64((np.float64(down) @ hidden).astype(BF16))


def mix(x, picks, weights, gate_up=GATE_UP, encode=np.float64):
    y = np.zeros(x.shape)
    for token, slot in np.argwhere(picks != -1):
        e = picks[token, slot]
        y[token] += weights[token, slot] * run_expert(x[token], gate_up[e], DOWN[e], encode)
    return y


def expect(found, exact):
    assert found.dtype == BF16 and (exact.any() or not exact.size)
    np.testing.assert_array_equal(np.float32(found), np.float32(exact.astype(BF16)))


@pytest.mark.parametrize(
    "options",
    [
        {"sort": False},
        {"weigh_hidden": True},
        {"hidden": "mxfp8", "scale_layout": "128x4", "observe_amax": True},
    ],
)
def test_an_empty_slot_adds_nothing(backend, options):
    """Its weight is NaN, and so is all of expert 0, which no token picks."""
    options = {"empty_slots": True, **options}
    gate_up = np.where(np.arange(E)[:, None, None] == 0, BF16("nan"), GATE_UP)
    encode = functools.partial(reference.round_trip, spec=SPECS.get(options.get("hidden"), BF16))
    for count in (3, 140) if options.get("sort", True) else (3,):
        x, picks, weights = make_tokens(count)
        picks = np.where(picks == 0, -1, np.int64(picks))
        picks[1] = -1
        weights[picks == -1] = np.nan
        found = qgemm.moe(x, picks, weights, gate_up, DOWN, reglu, backend=backend, **options)
        if "observe_amax" in options:
            found, amax = found
            pairs = np.argwhere(picks != -1)
            assert amax == max(abs(find_hidden(x[t], gate_up[picks[t, s]])).max() for t, s in pairs)
        expect(found, mix(x, picks, weights, gate_up, encode))
    y = qgemm.moe(x, picks * 0 - 1, weights, gate_up, DOWN, reglu, backend=backend, **options)
    assert not any(np.float32(each).any() for each in (y if isinstance(y, tuple) else [y]))


def test_empty_slots_among_many_picks(hopper, monkeypatch):
    monkeypatch.setattr(sorting, "list_range_ends", lambda *_: (1,))
    x, picks, weights = make_tokens(140)
    picks[::3, 1] = -1
    options = {"empty_slots": True, "chip": "sm_90a", "backend": hopper}
    found = qgemm.moe(x, picks, weights, GATE_UP, DOWN, reglu, **options)
    expect(found, mix(x, picks, weights))


def test_without_empty_slots_minus_one_is_an_error(backend):
    x, picks, weights = make_tokens(3)
    with pytest.raises(qgemm.Error, match=r"expected (an index|a group's index|indices)"):
        qgemm.moe(x, picks - 1, weights, GATE_UP, DOWN, reglu, backend=backend)


def test_a_map_selects_the_experts_that_are_here(backend):
    def run(picks, places):
        own = GATE_UP[[3, 1]], DOWN[[3, 1]]
        places = np.int32(places)
        return qgemm.moe(x, picks, weights, *own, reglu, expert_map=places, backend=backend)

    x, picks, weights = make_tokens(9)
    picks[0, 0] = -1
    expect(run(picks, [-1, 1, -1, 0]), mix(x, np.where(picks % 2, picks, -1), weights))
    for wrong in [(picks + 1, [-1, 1, -1, 0]), (picks, [-1, 2, -1, 0]), (picks, [-2, 1, -1, 0])]:
        with pytest.raises(qgemm.Error, match=r"expected (an index|indices)"):
            run(*wrong)


def choose(logits, router, bias=None):
    """In f64. Of equal experts or groups, the first wins."""
    logits = np.float64(logits)
    powers = np.exp(logits)
    scores = powers / (1 + powers if router.scoring == "sigmoid" else powers.sum(1, keepdims=True))
    keys = (scores if bias is None else scores + bias).reshape(len(logits), router.groups, -1)
    merits = np.sort(keys)[..., -1 if bias is None else -2 :].sum(2)
    dropped = np.argsort(-merits, kind="stable")[:, router.kept_groups :]
    keys = keys.copy()
    np.put_along_axis(keys, dropped[..., None], -np.inf, 1)
    picks = np.argsort(-keys.reshape(logits.shape), kind="stable")[:, : router.picks]
    weights = np.take_along_axis(scores, picks, 1)
    total = weights.sum(1, keepdims=True) if router.renormalize else 1
    return picks, weights / total * router.scale


def compile_router(router, experts, has_bias, backend):
    builder = Builder()
    logits = builder.argument(F32, (ROWS, experts))
    bias = builder.argument(F32, (experts,)) if has_bias else None
    return qgemm.compile(
        builder.finish("route", router.write(builder, logits, bias)), None, backend
    )


@pytest.mark.parametrize(
    ("router", "experts", "has_bias"),
    [
        (qgemm.Router(4, renormalize=True), 60, False),
        (qgemm.Router(3, groups=8, kept_groups=3, scale=16), 160, False),
        (qgemm.Router(8, "sigmoid", True, groups=8, kept_groups=4, scale=2.5), 256, True),
        (qgemm.Router(1, "sigmoid"), 1, True),
    ],
)
def test_routers(backend, router, experts, has_bias):
    """Logits in steps of a quarter tie often."""
    random = np.random.default_rng(6)
    logits = np.float32(random.integers(-12, 13, (7, experts)) / 4)
    bias = [np.float32(random.uniform(-0.3, 0.3, experts))] * has_bias
    picks, weights = compile_router(router, experts, has_bias, backend)(logits, *bias)
    expected = choose(logits, router, *bias)
    np.testing.assert_array_equal(picks, expected[0])
    np.testing.assert_allclose(weights, expected[1], rtol=1e-5)


def test_a_router_picks_distinct_experts_whatever_its_logits(backend):
    route = compile_router(qgemm.Router(3, renormalize=True), 4, False, backend)
    low = -np.inf
    picks, weights = route(np.float32([[low, low, 0, low], [0, 200, 0, 1], [0, 1, np.nan, 2]]))
    np.testing.assert_array_equal(picks, [[2, 0, 1], [1, 3, 0], [2, 3, 1]])
    np.testing.assert_array_equal(weights, [[1, 0, 0], [1, 0, 0], [np.nan] * 3])


def test_the_router_of_deepseek_v3():
    torch = pytest.importorskip("torch")
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    config = deepseek.DeepseekV3Config(hidden_size=256)
    theirs = deepseek.DeepseekV3TopkRouter(config).requires_grad_(False)
    torch.manual_seed(0)
    theirs.weight.copy_(torch.eye(256))
    bias = theirs.e_score_correction_bias.uniform_(0, 0.2)
    logits, weights, picks = theirs(torch.randn(16, 256))
    router = qgemm.Router(8, "sigmoid", True, groups=8, kept_groups=4, scale=2.5)
    own_picks, own_weights = compile_router(router, 256, True, "eval")(logits, bias)
    torch.testing.assert_close(
        torch.zeros(16, 256).scatter(1, own_picks.long(), own_weights),
        torch.zeros(16, 256).scatter(1, picks, weights),
    )


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_layer_with_its_router(backend, count):
    """The bias chooses, and equal logits give exact weights."""
    x, logits = make_rows(count, K), np.full((count, 6), -np.inf, BF16)
    logits[:, 1:5] = 3
    router, bias = qgemm.Router(3, scale=2), np.float32([0, 0, 3, 1, 2, 0])
    options = {"router_bias": bias, "expert_map": np.int32([0, 1, 2, -1, 3, -1])}
    found = qgemm.moe(x, router, logits, GATE_UP, DOWN, reglu, backend=backend, **options)
    expect(found, mix(x, np.tile([2, 3], (count, 1)), np.full((count, 2), 0.5)))


@pytest.mark.parametrize("is_gated", [True, False])
@pytest.mark.parametrize("count", [1, 6])
def test_a_shared_expert_with_and_without_a_gate(backend, count, is_gated):
    rows, (x, picks, weights) = H * (1 + is_gated), make_tokens(count)
    shared, factors = (2 * draw(2, rows, K), draw(3, K, H)), 1 - weights[:, :1] / 2
    found, amax = qgemm.moe(
        *(x, picks, weights, GATE_UP[:, :rows], DOWN),
        reglu if is_gated else lambda y: relu(y) * y,
        gated=is_gated,
        shared=shared,
        shared_weights=factors if is_gated else None,
        observe_amax=True,
        backend=backend,
    )
    own = np.array([run_expert(row, *shared) for row in x]) * (factors if is_gated else 1)
    expect(found, mix(x, picks, weights, GATE_UP[:, :rows]) + own)
    assert amax == max(abs(find_hidden(row, shared[0])).max() for row in x)


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("kind", ["static", "tensor", "token"])
def test_scales_of_activations(backend, kind, sort):
    """Tokens differ in size so much that one scale flushes the smallest to zeros."""
    x, picks, weights = make_tokens(4)
    x = x * np.float32([[7], [0.875], [7 * 2.0**-22], [3.5]]).astype(BF16)
    given = {"input_scale": 2**-6, "hidden_scale": 0.5} if kind == "static" else {}

    def encode(values, name):
        peak = abs(values).max(-1 if kind == "token" else None, keepdims=True)
        scale = np.float32(given.get(name, peak / 448))
        codes = np.clip(np.float32(values) / scale, -448, 448).astype(ml_dtypes.float8_e4m3fn)
        return np.float64(codes) * scale

    weights8 = [
        qgemm.QuantizedTensor("fp8_tensor", each.astype(ml_dtypes.float8_e4m3fn), 1.0)
        for each in (GATE_UP, DOWN)
    ]
    options = {"inputs": "fp8_row" if kind == "token" else "fp8_tensor", "sort": sort, **given}
    found = qgemm.moe(x, picks, weights, *weights8, reglu, backend=backend, **options)
    rows = encode(np.float64(x), "input_scale")
    h = np.array([[find_hidden(rows[t], GATE_UP[e]) for e in picks[t]] for t in range(4)])
    h = encode(h, "hidden_scale")
    expected = reference.compute_output(h, picks, weights, np.float64(DOWN))
    terms = reference.compute_output(abs(h), picks, weights, abs(np.float64(DOWN)))
    assert (abs(np.float64(found) - expected) <= terms / 2**7).all()
    assert expected[2].any() == (kind == "token")


def test_out(backend):
    x, picks, weights = (each.reshape(2, 3, -1) for each in make_tokens(6))
    out, amax = np.zeros_like(x), np.zeros((), np.float32)
    run = functools.partial(qgemm.moe, x, picks, weights, GATE_UP, DOWN, reglu, backend=backend)
    assert run(out=out) is out
    expect(out.reshape(6, K), mix(*make_tokens(6)))
    both = run(out=(other := np.zeros_like(x), amax), observe_amax=True)
    assert both[0] is other and both[1] is amax
    assert (other == out).all() and amax == run(observe_amax=True)[1] > 0


@pytest.mark.parametrize("backend", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_batch_invariance(backend):
    """Sums of these numbers depend on their order."""
    random, k = np.random.default_rng(7), 1024
    x = np.float32(random.standard_normal((70, k)))
    logits, places = np.float32(random.standard_normal((70, 128))), np.int32(np.arange(128) % E)
    gate_up, down = (random.standard_normal(s).astype(BF16) for s in [(E, 2 * H, k), (E, 64, H)])

    def run(rows):
        tokens = x[rows], qgemm.Router(S), logits[rows]
        options = {"inputs": "bfloat16", "batch_invariant": True, "backend": backend}
        return qgemm.moe(*tokens, gate_up, down, expert_map=places, **options)

    whole = run(slice(None))
    for rows in (slice(3, 4), slice(60, 70)):
        np.testing.assert_array_equal(run(rows), whole[rows])


LOGITS = np.zeros((3, E), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"expert_map": np.int64([0])}, "the type of expert_map to be one of int32"),
        ({"expert_map": np.int32([[0]])}, "expert_map to have an entry for each expert"),
        ({"router_bias": LOGITS[0]}, "a Router in the place of the picks"),
        ({"experts": qgemm.Router(2)}, r"the router's logits of shape \(3, 4\)"),
        ({"experts": qgemm.Router(5), "weights": LOGITS}, "at most 4 picks"),
        ({"experts": qgemm.Router(1, groups=3), "weights": LOGITS}, "3 equal groups"),
        ({"gated": False}, "an activation of one value"),
        ({"gated": False, "activation": relu}, r"gate_up of \[E, H, K\]"),
        ({"shared": GATE_UP[0]}, "shared to be a pair"),
        ({"shared": (GATE_UP, DOWN)}, r"the shared gate_up of shape \[N, K\]"),
        ({"shared": (GATE_UP[0], DOWN[0, :8])}, "a shared down of 128 rows"),
        ({"shared_weights": LOGITS[:, 0]}, "a shared expert next to shared_weights"),
        ({"inputs": "fp8_tensor", "batch_invariant": True}, "share no computed scale"),
        ({"inputs": "fp8_tensor", "input_scale": 0}, "a positive, finite input_scale"),
        ({"out": np.zeros((3, K), np.float32)}, "the type of out to be one of bfloat16"),
        ({"out": np.zeros((K, 3), BF16)}, r"out of shape \(3, 128\)"),
        ({"out": np.zeros((K, 3), BF16).T}, "out to be dense"),
    ],
)
def test_bad_arguments(change, message):
    arguments = dict(zip(("x", "experts", "weights"), make_tokens(3), strict=True))
    with pytest.raises(qgemm.Error, match=message):
        qgemm.moe(**arguments | change, gate_up=GATE_UP, down=DOWN, backend="eval")


@pytest.mark.parametrize(
    "wrong", [{"picks": 0}, {"picks": 2.0}, {"scoring": "tanh"}, {"kept_groups": 2}, {"scale": "1"}]
)
def test_a_bad_router(wrong):
    with pytest.raises(qgemm.Error, match=f"expected {next(iter(wrong))} to be"):
        qgemm.Router(**{"picks": 1} | wrong)
