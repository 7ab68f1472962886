"""The whole mixture-of-experts layer."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import qgemm
from qgemm.epilogue import relu
from qgemm.ir import Builder
from qgemm.ir.types import I32, ROWS
from qgemm.ops.moe import sorting
from qgemm.ops.moe.call import describe_layer
from qgemm.ops.moe.routing import write_long_sort, write_sort
from support import moe_reference as reference
from support.moe_reference import BF16, make_experts, make_rows, route
from support.quantization_reference import SPECS
from support.weight_reference import FORMATS, make_weight

E, H, K, S = 4, 256, 384, 2
RANDOM = np.random.default_rng(4)
GATE_UP_BIAS = (RANDOM.integers(-8, 9, (E, 2 * H)) / 8).astype(BF16)
DOWN_BIAS = np.float32(RANDOM.integers(-8, 9, (E, K)) / 8)
GATE_UP_SCALES = np.float32(RANDOM.choice([0.5, 1, 2], (E, 2)))
DOWN_SCALES = np.float32([0.5, 1, 2, 0.25])


@dataclass
class Model:
    weights: str
    activations: str
    activation: dict[str, float]
    options: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def experts(self):
        return [make_experts(self.weights, shape) for shape in ((E, 2 * H, K), (E, K, H))]

    def list_arguments(self, x, picks, weights):
        stored = [each.stored for each in self.experts]
        if self.weights == "mxfp4":
            stored = [qgemm.rebase(each, backend="eval") for each in stored]
        return x, picks, weights, *stored, qgemm.SwiGLU(**self.activation)

    def check(self, found, x, picks, weights):
        """The bound allows for 2^-12 of each term, for rounding each expert's output and the sum to
        bf16, and for the other code of a hidden value that is within 2^-18 of a tie."""
        spec, options = SPECS[self.activations], self.options
        gate_up, down = (each.values for each in self.experts)
        x = reference.round_trip(x, spec, options.get("input_scale"))
        swiglu = functools.partial(reference.swiglu, **self.activation)
        exact = reference.compute_hidden(x, picks, gate_up, swiglu, **options)
        odd = np.where(np.arange(H) % 2, 2.0**-18, -(2.0**-18))
        h, *near = (
            reference.round_trip(exact * (1 + nudge), spec, options.get("hidden_scale"))
            for nudge in (0, odd, -odd, 2.0**-18, -(2.0**-18))
        )
        expected = reference.compute_output(h, picks, weights, down, **options)
        slack = np.abs(near - h).max(0) + np.abs(h) / 2**12
        scales = options.get("down_scales")
        bound = reference.compute_output(slack, picks, weights, abs(down), down_scales=scales)
        for pick in range(S):
            own = (each[:, [pick]] for each in (h, picks, weights))
            bound += abs(reference.compute_output(*own, down, **options)) / 2**7
        assert (abs(np.float64(found) - expected) <= bound + abs(expected) / 2**8).all()
        assert np.median(bound) < abs(expected).mean() / 20
        return abs(exact).max()


# Gate and up are exact on these inputs, also in the short sums of FP8 tensor cores.
MODELS = {
    "deepseek_v3": Model("fp8_128x128", "fp8_1x128", {}),
    "deepseek_v4": Model(
        "nvfp4",
        "nvfp4",
        {"limit": 10},
        {
            "interleave": 8,
            "gate_up_scales": GATE_UP_SCALES,
            "down_scales": DOWN_SCALES,
            "input_scale": 1 / 3,
            "hidden_scale": 0.125,
            "scale_layout": "128x4",
        },
    ),
    "gpt_oss": Model(
        "mxfp4",
        "fp8_1x128_e8m0",
        {"limit": 7, "alpha": 1.702, "shift": 1},
        {"interleave": 1, "gate_up_bias": GATE_UP_BIAS, "down_bias": DOWN_BIAS},
    ),
}


def make_tokens(count, is_skewed=False):
    weights = np.random.default_rng(5).integers(1, 9, (count, S)) / 8
    return make_rows(count, K), route(count, S, E, is_skewed), np.float32(weights)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_s_layer_is_within_its_bound(backend, name):
    model = MODELS[name]
    for count, is_skewed in [(70, False), (150, True)]:
        tokens = make_tokens(count, is_skewed)
        found, amax = qgemm.moe(
            *model.list_arguments(*tokens),
            inputs=model.activations,
            observe_amax=True,
            backend=backend,
            **model.options,
        )
        assert amax == pytest.approx(model.check(found, *tokens), rel=2**-12)


def reglu(gate, up):
    return relu(gate) * up


def run_exactly(backend, x, picks, weights, **options):
    """Each output takes four hidden values, so that no sum rounds."""
    gate_up, down = make_experts("bfloat16", (E, 2 * H, K)), make_experts("bfloat16", (E, K, H))
    sparse = down.values * (np.add.outer(range(K), range(H)) % 64 == 0)
    arguments = x, picks, weights, gate_up.stored, sparse.astype(BF16), reglu
    found = qgemm.moe(*arguments, backend=backend, **options)
    h = reference.compute_hidden(
        np.float64(x), picks, gate_up.values, lambda t, u: np.maximum(t, 0) * u, **options
    )
    if options.get("weigh_hidden"):
        h, weights = h * weights[..., None], np.ones_like(weights)
    expected = reference.compute_output(reference.round_trip(h, BF16), picks, weights, sparse)
    assert found.dtype == BF16
    np.testing.assert_array_equal(np.float32(found), np.float32(expected.astype(BF16)))


@pytest.mark.parametrize("sort", [True, False])
def test_exact_inputs_give_exact_results(backend, sort):
    for count, is_skewed in [(0, False), (1, False), (5, True), *[(131, True)] * sort]:
        x, picks, weights = make_tokens(count, is_skewed)
        run_exactly(backend, x, np.int64(picks), weights, sort=sort, weigh_hidden=True)


def test_many_tokens_stay_where_they_lie(hopper, monkeypatch):
    monkeypatch.setattr(sorting, "list_range_ends", lambda *_: (1,))
    model, (x, picks, weights) = MODELS["deepseek_v3"], make_tokens(37, True)
    arguments = model.list_arguments(x, picks, weights)
    run = functools.partial(qgemm.moe, inputs=model.activations, chip="sm_90a", backend=hopper)
    assert describe_layer(*arguments, inputs=model.activations, chip="sm_90a")[0].gathers
    model.check(whole := run(*arguments), x, picks, weights)
    np.testing.assert_array_equal(run(*arguments, slab_bytes=1), whole)
    picks[20, 1] = E
    with pytest.raises(qgemm.Error, match=r"expected (a group's index|an index|indices)"):
        run(*model.list_arguments(x, picks, weights))


@pytest.mark.parametrize("sort", [True, False])
@pytest.mark.parametrize("run", [None, 1, 32])
def test_arrangements_of_gate_and_up(sort, run):
    run_exactly("eval", *make_tokens(9), sort=sort, interleave=run, gate_up_scales=DOWN_SCALES)


@pytest.mark.parametrize("sort", [True, False])
def test_a_bad_expert_is_an_error(backend, sort):
    x, picks, weights = make_tokens(5)
    for bad in (-2, E, 1 << 32):
        wrong = np.where(np.arange(10).reshape(5, 2) == 7, np.int64(bad), picks)
        with pytest.raises(qgemm.Error, match=r"expected (a group's index|an index|indices)"):
            run_exactly(backend, x, wrong, weights, sort=sort, weigh_hidden=True)


def test_gate_and_up_have_tensor_scales_of_their_own(backend):
    ones = qgemm.QuantizedTensor(
        qgemm.Format("float4_e2m1fn", (1, 16), "float8_e4m3fn"),
        np.full((1, 32, 8), 0x22, np.uint8),
        np.ones((1, 32, 1), ml_dtypes.float8_e4m3fn),
    )
    x, down = np.ones((1, 16), np.float32), np.eye(16, dtype=np.float32)[None]
    routing, scales = (np.int32([[0]]), np.float32([[1]])), np.float32([[0.125, 0.25]])
    found = qgemm.moe(x, *routing, ones, down, gate_up_scales=scales, backend=backend)
    np.testing.assert_allclose(found, np.full((1, 16), 7.0464), atol=5e-5)


def test_the_limit_comes_before_or_after_silu():
    gate_up, one = np.float32([[[20], [30]]]), np.float32([[1]])
    for after, expected in [(False, 99.9955), (True, 100)]:
        activation = qgemm.SwiGLU(10, clamps_after=after)
        found = qgemm.moe(one, np.int32([[0]]), one, gate_up, one[None], activation, backend="eval")
        assert found.item() == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("write", "experts", "align", "most"),
    [(write_sort, 3, 1, 300), (write_sort, 160, 128, 300), (write_long_sort, 5, 1, 4300)],
)
def test_the_sort_is_stable(backend, write, experts, align, most):
    builder = Builder()
    results = write(builder, builder.argument(I32, (ROWS,)), experts, align)
    function = qgemm.compile(builder.finish("sort", results), backend=backend)
    for count, is_skewed in [(0, False), (128, False), (300, False), (most, True)]:
        chosen = route(count, 1, experts, is_skewed).ravel()
        counts, rows = function(chosen)
        np.testing.assert_array_equal(counts, np.bincount(chosen, minlength=experts))
        starts = np.cumsum([0, *(-(-counts // align) * align)])
        ranks = [np.sum(chosen[:number] == expert) for number, expert in enumerate(chosen)]
        np.testing.assert_array_equal(rows, starts[chosen] + ranks)


def store_mxfp4(exponents, order="plain"):
    """Every code in each block, but zeros where the exponent is None."""
    weight = make_weight(FORMATS["mxfp4"], 2, 32 * len(exponents))
    weight.codes[:] = np.resize(np.arange(16, dtype=np.uint8), weight.codes.shape).view(
        weight.codes.dtype
    )
    weight.codes[1, np.repeat([e is None for e in exponents], 32)] = -0.0
    weight.scales.view(np.uint8)[1] = [e or 0 for e in exponents]
    return weight.store(order), weight.decode()


@pytest.mark.parametrize("order", ["plain", "pairs_v1"])
def test_rebasing_keeps_every_value_or_falls_back(backend, order):
    for exponents in ([100, 114, 107], [0, 3, 7], [252, 238, None], [None] * 3):
        stored, values = store_mxfp4(exponents, order)
        rebased = qgemm.rebase(stored, backend=backend)
        codes = qgemm.dequantize(rebased.relative, backend="eval").astype(ml_dtypes.float8_e4m3fn)
        np.testing.assert_array_equal(np.float64(codes) * rebased.row_scales, values)
    for exponents in ([100, 115, 107], [0, 16, 16], [255, 254, 254]):
        stored, _ = store_mxfp4(exponents, order)
        assert qgemm.rebase(stored, backend=backend) is stored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((3, 64), BF16)}, r"x of shape \[..., K\], gate_up of"),
        ({"x": np.ones((4, K), BF16)}, r"experts for each of \(4,\) rows"),
        ({"experts": np.zeros((3, S), np.int8)}, "the type of experts to be one of int32, int64"),
        ({"weights": np.ones((3, 1), np.float32)}, r"weights of shape \(3, 2\)"),
        ({"down": np.ones((K, H), BF16)}, r"down of shape \[E, N, K\]"),
        ({"down": None}, "down to be a NumPy array"),
        ({"gate_up_scales": np.ones(3, np.float32)}, r"of shape \(4,\) or \(4, 2\)"),
        ({"down_bias": np.ones(K, BF16)}, r"down_bias of shape \(4, 384\)"),
        ({"interleave": 48}, "interleave to be None or to divide 256"),
        ({"inputs": "fp8_128x128"}, "blocks stay within a row"),
        ({"inputs": "nvfp4"}, "input_scale, which this format needs"),
        ({"hidden_scale": 1.0}, "no hidden_scale"),
        ({"scale_layout": "128x4"}, "a format for hidden"),
        ({"hidden": "mxfp8", "scale_layout": "128x4", "sort": False}, "without a sort"),
        ({"activation": "silu"}, "the activation to be a function"),
        ({"slab_bytes": -1}, "slab_bytes to be None or a number of bytes"),
        ({"limit": 10}, "unexpected keyword argument 'limit'"),
    ],
)
def test_bad_arguments(change, message):
    arguments = dict(zip(("x", "experts", "weights"), make_tokens(3), strict=True))
    arguments |= {"gate_up": np.ones((E, 2 * H, K), BF16), "down": np.ones((E, K, H), BF16)}
    with pytest.raises(qgemm.Error, match=message):
        qgemm.moe(**arguments | change, backend="eval")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("deepseek_v3", ["7168xf8E4M3FN", "2048xf8E4M3FN", "7168xbf16"]),
        ("gpt_oss", ["2880xf8E4M3FN", "2880xf8E4M3FN", "2880xbf16"]),
        # The tensor cores read FP4 rows from an exact copy in f16.
        ("deepseek_v4", ["2048xi8", "4096xf16", "1024xi8", "2048xf16", "4096xbf16"]),
    ],
)
def test_an_example_stores_only_codes_and_the_experts_outputs(examples, tool, name, expected):
    path = examples / "moe" / f"{name}.mlir"
    passes = ["normalize", "dispatch", "place-scales", "expand-quantization", "split-reductions"]
    fused = tool("qgemm-opt", path, *(f"--qgemm-{each}" for each in [*passes, "fuse"])).stdout
    for function in fused.split("func.func")[1:]:
        stored = " ".join(re.findall(r"qgemm.fusion -> (.*) {", function))
        assert re.findall(r"<\?x(\d{4}x\w+)>", stored)[:-1] == expected
        assert "?x?" not in stored
        assert function.count("qgemm.product") == 2


@pytest.mark.parametrize("places", [None, np.zeros(2 * E, np.int32)])
def test_qgemm_run_checks_a_layer_on_a_random_routing(tool, places):
    dense = [make_experts("bfloat16", shape).stored for shape in ((E, 2 * H, K), (E, K, H))]
    text = describe_layer(*make_tokens(3), *dense, expert_map=places)[0].write()
    report = tool("qgemm-run", "-", "--backend=sim", "--size=9", "--check", input=text).stdout
    assert "agrees with the evaluator" in report


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 150])
def test_a_captured_graph_follows_the_routing(count):
    torch = pytest.importorskip("torch")
    from qgemm.runtime.pytorch import from_numpy

    def upload(value):
        if isinstance(value, qgemm.QuantizedTensor):
            parts = {name: upload(part) for name, part in value.parts.items()}
            return qgemm.QuantizedTensor.from_parts(value.spec, parts)
        return from_numpy(value).cuda() if isinstance(value, np.ndarray) else value

    model, (x, picks, weights) = MODELS["deepseek_v3"], make_tokens(count)
    arguments = [upload(each) for each in model.list_arguments(x, picks, weights)]
    qgemm.moe(*arguments, inputs=model.activations)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = qgemm.moe(*arguments, inputs=model.activations)

    def replay(routing):
        arguments[1].copy_(upload(routing))
        graph.replay()
        return y.float().cpu().numpy()

    for routing in (picks, route(count, S, E, True), E - 1 - picks):
        model.check(replay(routing), x, routing, weights)
        qgemm.check_indices()
    replay(picks + E)
    with pytest.raises(qgemm.Error, match="out of range"):
        qgemm.check_indices()
    replay(picks - E)
    with pytest.raises(qgemm.Error, match="in an earlier call"):
        qgemm.moe(*arguments, inputs=model.activations)
    model.check(replay(picks), x, picks, weights)
    qgemm.check_indices()
