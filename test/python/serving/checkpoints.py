"""Small checkpoints with random codes, written from each layout's definition.

A scheme draws one matrix: the tensors to store, and the values that they stand for. Each matrix has
a magnitude of its own, so that a scale which ends up at the wrong part shows.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import torch
from safetensors.torch import save_file

HIDDEN, INNER, HEADS, HEAD, VOCABULARY, EXPERTS, PICKS = 256, 256, 4, 128, 128, 4, 2
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
# Inputs of 0, 1.5, 3 and 6 are exact in every format with these.
FP8_INPUT_SCALE, FP4_INPUT_SCALE = 1.0, 0.25


def pack(fields, bits):
    """Neighbours along the last dimension share an int32, the first in the low bits."""
    words = (fields.long().unflatten(-1, (-1, 32 // bits)) << torch.arange(0, 32, bits)).sum(-1)
    return (words - (words >> 31 << 32)).int()


def draw_scales(size, *shape):
    return (torch.rand(shape) + 0.5) * size * 2.0 ** torch.randint(-1, 2, ())


def draw_integers(n, k, bits, group, is_symmetric=True, groups=None):
    codes, shape = torch.randint(1 << bits, (n, k)), (n, k // group)
    zeros = torch.full(shape, 1 << bits - 1) + (not is_symmetric) * torch.randint(-2, 3, shape)
    scales = draw_scales(0.15 / (1 << bits), *shape).bfloat16()
    groups = torch.arange(k) // group if groups is None else groups
    return codes, zeros, scales, (codes - zeros[:, groups]) * scales.float()[:, groups]


def gptq(bits, is_reordered=False, group=64):
    def draw(n, k):
        # Merged parts have one input, and so one order.
        order = torch.randperm(k, generator=torch.Generator().manual_seed(k))
        size = k if group == -1 else group
        groups = (order if is_reordered else torch.arange(k)) // size
        codes, zeros, scales, values = draw_integers(n, k, bits, size, groups=groups)
        tensors = {"qweight": pack(codes, bits).T, "qzeros": pack(zeros.T - 1, bits)}
        return tensors | {"scales": scales.T, "g_idx": groups.int()}, values

    config = {"bits": bits, "group_size": group, "sym": True, "desc_act": is_reordered}
    return Scheme({"quant_method": "gptq", **config}, draw)


def draw_awq(n, k):
    def pack_rows(fields):
        return pack(fields.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    codes, zeros, scales, values = draw_integers(n, k, 4, 128, is_symmetric=False)
    return {"qweight": pack_rows(codes), "qzeros": pack_rows(zeros), "scales": scales.T}, values


def packed(is_symmetric):
    def draw(n, k):
        codes, zeros, scales, values = draw_integers(n, k, 4, 64, is_symmetric)
        tensors = {"weight_packed": pack(codes, 4), "weight_scale": scales}
        tensors |= {} if is_symmetric else {"weight_zero_point": pack(zeros.T, 4).T}
        return tensors | {"weight_shape": torch.tensor([n, k])}, values

    weights = arguments("int", 4, "group", group_size=64, symmetric=is_symmetric)
    return Scheme(compressed("pack-quantized", weights), draw)


def bytes_by(strategy, name="weight_scale", is_static=False, dtype=torch.float8_e4m3fn):
    def draw(n, k):
        codes = (torch.randn(n, k) * 30).clamp(-127, 127).to(dtype)
        shape = {"tensor": (1, 1), "channel": (n, 1), "block": (n // 128, k // 128)}[strategy]
        scales = draw_scales(0.0015, *shape)
        values = codes.float() * torch.kron(scales, torch.ones(n // shape[0], k // shape[1]))
        tensors = {"weight": codes, name: scales.reshape(()) if strategy == "tensor" else scales}
        return tensors | (
            {"input_scale": torch.tensor(FP8_INPUT_SCALE)} if is_static else {}
        ), values

    return draw


def draw_fp4(n, k):
    codes = torch.randint(16, (n, k))
    return (codes[:, ::2] | codes[:, 1::2] << 4).byte(), E2M1[codes]


def nvfp4(is_modelopt, is_shared=False, has_inputs=True):
    def draw(n, k):
        data, values = draw_fp4(n, k)
        scales = draw_scales(64, n, k // 16).to(torch.float8_e4m3fn)
        factor = torch.tensor(2.5e-4) if is_shared else draw_scales(2.5e-4)
        values = values * scales.float().repeat_interleave(16, 1) * factor
        inputs = torch.tensor(FP4_INPUT_SCALE)
        if is_modelopt:
            tensors = {"weight": data, "weight_scale_2": factor, "input_scale": inputs}
        else:
            tensors = {"weight_packed": data, "weight_global_scale": 1 / factor[None]}
            tensors |= {"input_global_scale": 1 / inputs[None]} if has_inputs else {}
        return tensors | {"weight_scale": scales}, values

    return draw


def draw_mxfp4(n, k):
    data, values = draw_fp4(n, k)
    powers = torch.randint(-7, -4, (n, k // 32))
    tensors = {"weight_packed": data, "weight_scale": (powers + 127).byte()}
    return tensors, values * (2.0**powers).repeat_interleave(32, 1)


def arguments(type, bits, strategy, **more):
    return {"type": type, "num_bits": bits, "strategy": strategy, "symmetric": True, **more}


def compressed(format, weights, inputs=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    config = {"format": format, "config_groups": {"group_0": group}}
    return {"quant_method": "compressed-tensors", "ignore": ["lm_head"], **config}


def modelopt(algorithm):
    config = {"quant_algo": algorithm, "ignore": ["lm_head"]}
    return {"quant_method": "modelopt", **config}


def fp8(scheme, **more):
    return {"quant_method": "fp8", "activation_scheme": scheme, "ignored_layers": [], **more}


class Scheme(NamedTuple):
    """`noise` bounds the relative error of rounding any activations as the config says."""

    config: dict
    draw: Callable
    noise: float = 0


FP8_NOISE, FP4_NOISE = 0.04, 0.15
_FP4 = arguments("float", 4, "tensor_group", group_size=16)
_BY_TOKEN = {"strategy": "token", "bits": 8, "dynamic": True}
SCHEMES = {
    "gptq": gptq(4),
    "gptq_8_bits": gptq(8),
    "gptq_ungrouped": gptq(4, group=-1),
    "gptq_reordered": gptq(4, is_reordered=True),
    "awq": Scheme(
        {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
        | {"modules_to_not_convert": ["lm_head"]},
        draw_awq,
    ),
    "fp8_blocks": Scheme(
        fp8("dynamic", weight_block_size=[128, 128]),
        bytes_by("block", "weight_scale_inv"),
        FP8_NOISE,
    ),
    "fp8_static": Scheme(fp8("static"), bytes_by("tensor", is_static=True), FP8_NOISE),
    "fp8_dynamic": Scheme(fp8("dynamic"), bytes_by("tensor"), FP8_NOISE),
    "compressed_int4": packed(is_symmetric=True),
    "compressed_int4_zero_points": packed(is_symmetric=False),
    "compressed_fp8_rows": Scheme(
        compressed(
            "float-quantized", arguments("float", 8, "channel"), arguments("float", **_BY_TOKEN)
        ),
        bytes_by("channel"),
        FP8_NOISE,
    ),
    "compressed_fp8_static": Scheme(
        compressed("float-quantized", *[arguments("float", 8, "tensor")] * 2),
        bytes_by("tensor", is_static=True),
        FP8_NOISE,
    ),
    "compressed_fp8_weights": Scheme(
        compressed("float-quantized", arguments("float", 8, "channel")), bytes_by("channel")
    ),
    "compressed_int8": Scheme(
        compressed("int-quantized", arguments("int", 8, "channel"), arguments("int", **_BY_TOKEN)),
        bytes_by("channel", dtype=torch.int8),
        FP8_NOISE,
    ),
    "compressed_nvfp4": Scheme(
        compressed("nvfp4-pack-quantized", _FP4, _FP4 | {"dynamic": "local"}),
        nvfp4(is_modelopt=False, is_shared=True),
        FP4_NOISE,
    ),
    "compressed_nvfp4_weights": Scheme(
        compressed("nvfp4-pack-quantized", _FP4), nvfp4(is_modelopt=False, has_inputs=False)
    ),
    "compressed_mxfp4": Scheme(
        compressed("mxfp4-pack-quantized", arguments("float", 4, "group", group_size=32)),
        draw_mxfp4,
    ),
    "modelopt_fp8": Scheme(modelopt("FP8"), bytes_by("tensor", is_static=True), FP8_NOISE),
    "modelopt_nvfp4": Scheme(modelopt("NVFP4"), nvfp4(is_modelopt=True), FP4_NOISE),
    "modelopt_nvfp4_weights": Scheme(modelopt("W4A16_NVFP4"), nvfp4(is_modelopt=True)),
    "gpt_oss": Scheme({"quant_method": "mxfp4"}, draw_mxfp4),
}
_ROUTED = {"num_experts": EXPERTS, "moe_intermediate_size": INNER, "num_experts_per_tok": PICKS}
_ARCHITECTURES = {
    "llama": {"architectures": ["LlamaForCausalLM"]},
    "qwen3": {"architectures": ["Qwen3ForCausalLM"], "attention_bias": True},
    "qwen3_moe": {"architectures": ["Qwen3MoeForCausalLM"], **_ROUTED},
    "qwen2_moe": {
        "architectures": ["Qwen2MoeForCausalLM"],
        "shared_expert_intermediate_size": INNER,
        "head_dim": HIDDEN // HEADS,
        **_ROUTED,
    },
    "gpt_oss": {
        "architectures": ["GptOssForCausalLM"],
        "num_local_experts": EXPERTS,
        "num_experts_per_tok": PICKS,
        "head_dim": 64,
    },
}


def write(folder, scheme, architecture="qwen3", seed=0, **changes):
    """Writes a model of one layer, and returns its values by the names of an unquantized one."""
    torch.manual_seed(seed)
    config = {
        "model_type": architecture,
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS // 2,
        "head_dim": HEAD,
        "tie_word_embeddings": False,
        "quantization_config": SCHEMES[scheme].config,
        **_ARCHITECTURES[architecture],
        **changes,
    }
    if architecture == "qwen3_moe":
        own = config["quantization_config"]
        keys = own.keys() & {"ignore", "ignored_layers", "modules_to_not_convert"}
        config["quantization_config"] = own | {
            k: [*own[k], "model.layers.0.mlp.gate"] for k in keys
        }
    hidden, head, stored, values = config["hidden_size"], config["head_dim"], {}, {}
    inner, is_gpt_oss = config["intermediate_size"], architecture == "gpt_oss"

    def add_plain(name, *shape, spread=0.05, mean=0):
        stored[name] = (torch.randn(shape) * spread + mean).bfloat16()
        values[name] = stored[name].float()

    def add_linear(name, n, k):
        if is_gpt_oss:
            return add_plain(f"{name}.weight", n, k)
        tensors, values[f"{name}.weight"] = SCHEMES[scheme].draw(n, k)
        stored.update({f"{name}.{role}": tensor for role, tensor in tensors.items()})

    def add_mlp(name):
        for part, n, k in (("gate", inner, hidden), ("up", inner, hidden), ("down", hidden, inner)):
            add_linear(f"{name}.{part}_proj", n, k)

    layer, width = "model.layers.0", HEADS * head
    add_plain("model.embed_tokens.weight", VOCABULARY, hidden, spread=1)
    add_plain("lm_head.weight", VOCABULARY, hidden)
    for name in ("model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"):
        add_plain(f"{name}.weight", hidden, mean=1)
    shapes = {"q": (width, hidden), "k": (width // 2, hidden), "v": (width // 2, hidden)}
    for part, (n, k) in (shapes | {"o": (hidden, width)}).items():
        add_linear(f"{layer}.self_attn.{part}_proj", n, k)
        if is_gpt_oss or (architecture in ("qwen3", "qwen2_moe") and part != "o"):
            add_plain(f"{layer}.self_attn.{part}_proj.bias", n, spread=2)
    for part in "qk" if architecture.startswith("qwen3") else ():
        add_plain(f"{layer}.self_attn.{part}_norm.weight", head, mean=1)
    if architecture in ("llama", "qwen3"):
        add_mlp(f"{layer}.mlp")
    elif architecture.endswith("_moe"):
        add_plain(f"{layer}.mlp.gate.weight", EXPERTS, hidden)
        for expert in range(EXPERTS):
            add_mlp(f"{layer}.mlp.experts.{expert}")
        if architecture == "qwen2_moe":
            add_mlp(f"{layer}.mlp.shared_expert")
            add_plain(f"{layer}.mlp.shared_expert_gate.weight", 1, hidden)
    else:
        add_plain(f"{layer}.self_attn.sinks", HEADS)
        add_plain(f"{layer}.mlp.router.weight", EXPERTS, hidden)
        add_plain(f"{layer}.mlp.router.bias", EXPERTS)
        for part, n, k in (("gate_up", 2 * inner, hidden), ("down", hidden, inner)):
            name = f"{layer}.mlp.experts.{part}_proj"
            tensors, matrix = draw_mxfp4(EXPERTS * n, k)
            stored[f"{name}_blocks"] = tensors["weight_packed"].view(EXPERTS, n, -1, 16)
            stored[f"{name}_scales"] = tensors["weight_scale"].view(EXPERTS, n, -1)
            values[name] = matrix.view(EXPERTS, n, k)
            add_plain(f"{name}_bias", EXPERTS, n, spread=2)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({k: t.contiguous().clone() for k, t in stored.items()}, folder / "model.safetensors")
    return values
