"""vLLM's models load checkpoints, and their layers compute what the stored codes stand for."""

import gc
import threading
import warnings

import pytest
import torch

import qgemm
from qgemm.ops.moe import call

pytest.importorskip("safetensors")
from serving import hosting
from serving.checkpoints import EXPERTS, FP8_INPUT_SCALE, PICKS, SCHEMES, nvfp4, write
from serving.hosting import DEVICE

pytestmark = pytest.mark.usefixtures("plugin")

LAYER = "model.layers.0"
LINEARS = {
    "self_attn.qkv_proj": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "self_attn.o_proj": ["self_attn.o_proj"],
    "mlp.gate_up_proj": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down_proj": ["mlp.down_proj"],
}
# Roundings to bf16, of 2^-9 each, and one of the inputs to INT8.
ROUNDING = 0.006
WITHOUT_EXPERTS = ("_8_bits", "_reordered", "_zero_points", "_int8", "_fp8_weights", "_dynamic")
WITH_EXPERTS = [name for name in SCHEMES if not name.endswith(WITHOUT_EXPERTS)]
needs_two_ranks = pytest.mark.skipif(DEVICE == "cuda", reason="vLLM would ask for two GPUs")


def draw_exact(rows, columns):
    """Quantizing these loses nothing: each block of 16 has a 6."""
    x = torch.tensor([0, 1.5, 3, 6])[torch.randint(4, (rows, columns))]
    x[:, ::16] = 6
    return x * (torch.randint(2, x.shape) * 2 - 1)


def measure_error(found, wanted):
    assert found.shape == wanted.shape
    return float((found.float().cpu() - wanted).norm() / wanted.norm())


def run_linear(model, name, x):
    return model.get_submodule(f"{LAYER}.{name}")(x.to(DEVICE, torch.bfloat16))[0]


def multiply(values, part, x):
    return x @ values[f"{LAYER}.{part}.weight"].T + values.get(f"{LAYER}.{part}.bias", 0)


def check_linears(model, values):
    for name, parts in LINEARS.items():
        x = draw_exact(3, values[f"{LAYER}.{parts[0]}.weight"].shape[1])
        wanted = [multiply(values, part, x) for part in parts]
        found = run_linear(model, name, x).split([each.shape[1] for each in wanted], 1)
        assert max(map(measure_error, found, wanted)) < ROUNDING, name


def write_experts(folder, scheme, **options):
    return write(folder, scheme, "gpt_oss" if scheme == "gpt_oss" else "qwen3_moe", **options)


def draw_routing(rows):
    picks = torch.rand(rows, EXPERTS).argsort()[:, :PICKS]
    return draw_exact(rows, 256), picks, torch.rand(rows, PICKS) + 0.2


def run_experts(model, x, picks, shares):
    experts = model.get_submodule(f"{LAYER}.mlp.experts").routed_experts
    x = torch.nn.functional.pad(x, (0, experts.moe_config.hidden_dim - x.shape[1]))
    arguments = x.bfloat16(), shares, picks.int()
    return experts.forward_modular(*(each.to(DEVICE) for each in arguments))[:, :256]


def mix_experts(values, x, picks, shares, limit=torch.inf):
    def apply(expert, x):
        name = f"{LAYER}.mlp.experts"
        if f"{name}.down_proj" not in values:
            gate, up = (
                multiply(values, f"mlp.experts.{expert}.{p}_proj", x) for p in ("gate", "up")
            )
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
            return multiply(values, f"mlp.experts.{expert}.down_proj", gate * gate.sigmoid() * up)
        both = (
            values[f"{name}.gate_up_proj"][expert] @ x + values[f"{name}.gate_up_proj_bias"][expert]
        )
        gate, up = both[::2].clamp(max=7), both[1::2].clamp(-7, 7)
        hidden = gate * (1.702 * gate).sigmoid() * (up + 1)
        return (
            values[f"{name}.down_proj"][expert] @ hidden + values[f"{name}.down_proj_bias"][expert]
        )

    return torch.stack(
        [
            sum(share * apply(int(pick), row) for pick, share in zip(*routing, strict=True))
            for row, *routing in zip(x, picks, shares, strict=True)
        ]
    )


def check_experts(model, values, scheme):
    for rows in (1, 5):
        routing = draw_routing(rows)
        error = measure_error(run_experts(model, *routing), mix_experts(values, *routing))
        assert error < ROUNDING + SCHEMES[scheme].noise


def load(folder, messages, **options):
    config = hosting.configure(folder, **options)
    try:
        model = hosting.load(config)
    finally:
        # Without a GPU, vLLM fails on a layer that is left to it.
        assert [each for each in messages if not each.startswith("qgemm took")] == []
    assert messages
    return model, config


def skip_what_vllm_refuses(scheme):
    from vllm.model_executor.layers.quantization.utils import marlin_utils

    if scheme == "gptq_reordered" and not hasattr(marlin_utils, "marlin_sort_g_idx"):
        pytest.skip("this vLLM has no activation order")


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "gpt_oss"])
def test_linears_load_and_reload(tmp_path, messages, scheme):
    skip_what_vllm_refuses(scheme)
    values = write(tmp_path, scheme)
    model, config = load(tmp_path, messages)
    check_linears(model, values)

    # A CUDA graph has these addresses.
    addresses = {name: each.data_ptr() for name, each in model.named_parameters()}
    values = write(tmp_path / "next", scheme, seed=1)
    # vLLM counts each part's g_idx, and would take so few last scales for surplus.
    hosting.reload(model, config, tmp_path / "next", by_size=scheme == "gptq_ungrouped")
    check_linears(model, values)
    assert addresses == {name: each.data_ptr() for name, each in model.named_parameters()}


@pytest.mark.parametrize("scheme", WITH_EXPERTS)
def test_experts_load_and_reload(tmp_path, messages, scheme):
    values = write_experts(tmp_path, scheme)
    model, config = load(tmp_path, messages)
    check_experts(model, values, scheme)
    if scheme == "compressed_fp8_static":
        return  # vLLM's loader compares these scales, and so cannot reload them.
    values = write_experts(tmp_path / "next", scheme, seed=1)
    # vLLM counts static input scales twice, and would take the last scales for surplus.
    hosting.reload(model, config, tmp_path / "next", by_size=True)
    check_experts(model, values, scheme)


@needs_two_ranks
@pytest.mark.parametrize(
    "scheme",
    ["gptq", "awq", "fp8_blocks", "fp8_static", "compressed_int4_zero_points", "modelopt_nvfp4"],
)
def test_two_ranks_share_the_linears(tmp_path, messages, scheme):
    values = write(tmp_path, scheme)
    inputs = {
        name: draw_exact(3, values[f"{LAYER}.{parts[0]}.weight"].shape[1])
        for name, parts in LINEARS.items()
    }
    shares = {name: [] for name in LINEARS}
    for rank in range(2):
        with hosting.as_rank(rank, 2):
            model, _ = load(tmp_path, messages, tensor_parallel_size=2)
            for name, x in inputs.items():
                own = x if len(LINEARS[name]) > 1 else x.chunk(2, 1)[rank]
                shares[name].append(run_linear(model, name, own).float())
    for name, parts in LINEARS.items():
        wanted = [multiply(values, part, inputs[name]) for part in parts]
        if len(parts) == 1:
            assert measure_error(sum(shares[name]), wanted[0]) < ROUNDING
            continue
        for rank, found in enumerate(shares[name]):
            halves = torch.cat([each.chunk(2, 1)[rank] for each in wanted], 1)
            assert measure_error(found, halves) < ROUNDING


@needs_two_ranks
def test_an_activation_order_across_ranks_stays_with_vllm(tmp_path, messages, monkeypatch):
    from qgemm.vllm import _internals

    skip_what_vllm_refuses("gptq_reordered")
    monkeypatch.setattr(_internals, "_process_as_usual", lambda *_: None)
    write(tmp_path, "gptq_reordered")
    with hosting.as_rank(1, 2):
        hosting.load(hosting.configure(tmp_path, tensor_parallel_size=2))
    assert messages[0] == (
        f"qgemm leaves {LAYER}.self_attn.o_proj, {LAYER}.mlp.down_proj to vLLM: "
        "its activation order scatters each group over the ranks"
    )


def test_experts_keep_the_limit_of_their_activation(tmp_path, messages, monkeypatch):
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

    own = property(lambda _: 0.5, lambda *_: None)
    monkeypatch.setattr(RoutedExperts, "swiglu_limit", own, raising=False)
    values, routing = write_experts(tmp_path, "compressed_mxfp4"), draw_routing(5)
    model, _ = load(tmp_path, messages)
    wanted = mix_experts(values, *routing, limit=0.5)
    assert measure_error(run_experts(model, *routing), wanted) < ROUNDING


@needs_two_ranks
@pytest.mark.parametrize("by_expert", [False, True])
@pytest.mark.parametrize("scheme", ["gptq", "fp8_blocks", "modelopt_nvfp4_weights", "gpt_oss"])
def test_two_ranks_share_the_experts(tmp_path, messages, scheme, by_expert):
    values, routing, shares = write_experts(tmp_path, scheme), draw_routing(5), []
    for rank in range(2):
        with hosting.as_rank(rank, 2):
            options = {"tensor_parallel_size": 2, "enable_expert_parallel": by_expert}
            model, _ = load(tmp_path, messages, **options)
            held = model.get_submodule(f"{LAYER}.mlp.experts").routed_experts.local_num_experts
            assert held == (EXPERTS // 2 if by_expert else EXPERTS)
            shares.append(run_experts(model, *routing).float())
    error = measure_error(sum(shares), mix_experts(values, *routing))
    assert error < ROUNDING + SCHEMES[scheme].noise


@pytest.mark.skipif(DEVICE == "cuda", reason="it runs no kernel")
def test_loading_compiles_experts_for_any_number_of_tokens(tmp_path, messages, monkeypatch):
    from qgemm.torch import _products

    layers, most = [], 4096
    monkeypatch.setattr(_products, "compile_layer", lambda layer, *_: layers.append(layer))
    monkeypatch.setattr(_products, "warn_if_slow", lambda *_: None)
    monkeypatch.setattr(_products.Call, "run", lambda call: torch.zeros(call.shapes[0]))
    write_experts(tmp_path, "fp8_blocks")
    model, _ = load(tmp_path, messages, max_num_batched_tokens=most)
    rehearsed = {*layers}
    layers.clear()
    for rows in (1, 2, 7, 16, 100, 1000, 2048, 2049, most):
        run_experts(model, *draw_routing(rows))
    assert {*layers} == rehearsed and len(rehearsed) > 1


def test_a_static_scale_clips_the_input(tmp_path, messages):
    values = write(tmp_path, "fp8_static")
    model, _ = load(tmp_path, messages)
    x = draw_exact(2, 256).sign() * 1024
    wanted = multiply(values, "mlp.down_proj", x.sign() * 448 * FP8_INPUT_SCALE)
    assert measure_error(run_linear(model, "mlp.down_proj", x), wanted) < ROUNDING


@pytest.mark.parametrize("scheme", ["gptq", "awq", "fp8_blocks", "modelopt_nvfp4"])
def test_weights_are_held_once(tmp_path, messages, scheme):
    def count_bytes():
        gc.collect()
        tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
        storages = [t.untyped_storage() for t in tensors if type(t).__module__.startswith(own)]
        return sum({s.data_ptr(): s.nbytes() for s in storages if s.device.type == DEVICE}.values())

    own = "torch.nn", "vllm"
    write_experts(tmp_path, scheme)
    before = count_bytes()
    model, _ = load(tmp_path, messages)
    stored = (tmp_path / "model.safetensors").stat().st_size
    assert 0.9 * stored < count_bytes() - before < 1.1 * stored
    held = {each.data_ptr() for each in model.parameters()}
    for layer in model.modules():
        if product := getattr(getattr(layer, "quant_method", None), "product", None):
            assert {tensor.data_ptr() for _, tensor in product.list_tensors()} <= held


def test_a_reload_that_needs_other_kernels_is_refused(tmp_path, messages, monkeypatch):
    parted = SCHEMES["modelopt_nvfp4"]
    write(tmp_path / "next", "modelopt_nvfp4")
    monkeypatch.setitem(SCHEMES, "shared", parted._replace(draw=nvfp4(True, is_shared=True)))
    write(tmp_path, "shared")
    model, config = load(tmp_path, messages)
    with pytest.raises(qgemm.Error, match=r"cannot reload model.layers.0.*global scale for each"):
        hosting.reload(model, config, tmp_path / "next")


@pytest.mark.parametrize("scheme", ["gptq", "fp8_blocks"])
def test_batch_invariance_reaches_the_kernels(tmp_path, messages, monkeypatch, scheme):
    from qgemm.torch import _products

    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    write_experts(tmp_path, scheme)
    model, config = load(tmp_path, messages)
    # All steps run one graph.
    assert config.compilation_config.compile_ranges_endpoints == [64]
    x, picks, shares = draw_routing(70)
    x = x * torch.rand(x.shape)
    runs = (
        lambda rows: run_linear(model, "self_attn.qkv_proj", x[:rows]),
        lambda rows: run_experts(model, x[:rows], picks[:rows], shares[:rows]),
    )
    for run in runs:
        assert torch.equal(run(1), run(70)[:1])

    # The evaluator's sums never depend on the batch, so see what is compiled.
    programs, usual = [], qgemm.compile
    for module, cached in ((_products, _products._compile_product), (call, call.compile_layer)):
        cached.cache_clear()
        monkeypatch.setattr(module, "compile", lambda t, *a: programs.append(t) or usual(t, *a))
    for run in runs:
        run(3)
    assert ["qgemm.batch_invariant" in text for text in programs] == [True, True]


@pytest.fixture
def vllms_turns(monkeypatch):
    """The layers whose FP8 weights vLLM arranges for its own kernel."""
    from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod

    names = []
    monkeypatch.setattr(
        Fp8LinearMethod, "process_weights_after_loading", lambda _, each: names.append(each.prefix)
    )
    return names


def test_a_skipped_layer_stays_with_vllm(tmp_path, messages, monkeypatch, vllms_turns):
    monkeypatch.setenv("VLLM_QGEMM_SKIP", r"\.o_proj")
    write(tmp_path, "fp8_static")
    hosting.load(hosting.configure(tmp_path))
    assert vllms_turns == [f"{LAYER}.self_attn.o_proj"]
    assert messages[0] == f"qgemm leaves {LAYER}.self_attn.o_proj to vLLM: VLLM_QGEMM_SKIP matches"
    assert messages[1].startswith("qgemm took 3 of 4 quantized layers")


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_layer_without_a_fast_kernel_stays_with_vllm(
    tmp_path, messages, monkeypatch, vllms_turns, is_slow
):
    from qgemm.torch import QuantizedLinear, SlowPathWarning

    # It breaks unless all four kinds of layer compile at the same time.
    together = threading.Barrier(4, timeout=60)

    def multiply(module, x, bias):
        together.wait()
        if module.out_features == 1024 and is_slow:
            warnings.warn("no luck", SlowPathWarning, stacklevel=1)
        elif module.out_features == 1024:
            raise qgemm.Error("no luck")

    monkeypatch.setattr(QuantizedLinear, "multiply", multiply)
    write(tmp_path, "fp8_static")
    layer = hosting.load(hosting.configure(tmp_path)).get_submodule(f"{LAYER}.self_attn.qkv_proj")
    assert vllms_turns == [layer.prefix]
    assert messages[0] == f"qgemm leaves {layer.prefix} to vLLM: no luck"
    assert {*dict(layer.named_parameters())} == {"weight", "weight_scale", "input_scale", "bias"}


def test_it_stays_off_with_lora(tmp_path, messages, vllms_turns):
    write(tmp_path, "fp8_static")
    hosting.load(hosting.configure(tmp_path, enable_lora=True))
    assert len(vllms_turns) == 4
    assert messages == ["qgemm stays off, because LoRA needs vLLM's kernels"]


def test_it_stays_off_if_the_config_lacks_a_field(tmp_path, messages, monkeypatch, vllms_turns):
    from qgemm.vllm import _internals

    monkeypatch.setattr(_internals, "get_current_vllm_config", object)
    write(tmp_path, "fp8_static")
    hosting.load(hosting.configure(tmp_path))
    assert len(vllms_turns) == 4
    (message,) = messages
    assert message.startswith("qgemm stays off, because this vLLM's interfaces differ")


def test_the_layers_that_it_took_key_vllms_caches(tmp_path, messages):
    from vllm import envs

    write(tmp_path, "gptq")
    before = envs.compile_factors()
    load(tmp_path, messages)
    assert [key for key, value in envs.compile_factors().items() if value != before[key]] == [
        "VLLM_QGEMM"
    ]
