"""The configs of published checkpoints, and random weights for vLLM's models of them."""

import zlib
from typing import Any, NamedTuple

import torch


class Served(NamedTuple):
    """`gains` has the least speed-up of decoding for some batches. Log-probabilities may differ by
    `tolerance` times their spread."""

    config: dict[str, Any]
    gains: dict[int, float]
    tolerance: float = 0.03


_COMMON = {"dtype": "bfloat16", "max_position_embeddings": 8192, "tie_word_embeddings": False}
_LLAMA_3_8B = _COMMON | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_QWEN3_30B_A3B = _COMMON | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "vocab_size": 151936,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
_GPT_OSS_20B = _COMMON | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 131072,
}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
# Its rounding errors are those of other activations, as soon as one bit has differed.
_FP8_TOLERANCE = 0.1


def _quantize(config: dict[str, Any], scheme: dict[str, Any], **more: Any) -> dict[str, Any]:
    return config | {"quantization_config": scheme | more}


MODELS = {
    "llama_int4": Served(
        _quantize(_LLAMA_3_8B, _GPTQ, modules_in_block_to_quantize=["_proj"]), {1: 1.6}
    ),
    "llama_nvfp4": Served(_quantize(_LLAMA_3_8B, _NVFP4, ignore=["lm_head"]), {}),
    "llama_fp8": Served(_quantize(_LLAMA_3_8B, _FP8), {}, _FP8_TOLERANCE),
    "qwen3_fp8": Served(
        _quantize(
            _QWEN3_30B_A3B,
            _FP8,
            modules_to_not_convert=[f"model.layers.{index}.mlp.gate" for index in range(48)],
        ),
        {1: 1.2, 16: 1.2},
        _FP8_TOLERANCE,
    ),
    "gpt_oss": Served(_quantize(_GPT_OSS_20B, {"quant_method": "mxfp4"}), {1: 1.2, 16: 1.2}),
}

# With weights this small, a token's embedding stays visible to every layer's router.
_SPREAD = 0.005


def _fill(name: str, tensor: torch.Tensor, random: torch.Generator) -> None:
    def draw(low: float, high: float) -> torch.Tensor:
        return torch.empty_like(tensor, dtype=torch.float16).uniform_(low, high, generator=random)

    role = name.rpartition(".")[2]
    if "scale" in role:
        if tensor.dtype == torch.uint8:
            tensor.random_(117, 119, generator=random)
        elif tensor.dtype == torch.float8_e4m3fn:
            tensor.copy_(draw(64, 192))
        elif role.endswith(("scale_2", "input_scale")):
            tensor.fill_(_SPREAD / 384)
        else:
            tensor.copy_(draw(0.5, 1.5).float() * _SPREAD / (4.6 if role == "scales" else 128))
    elif not tensor.is_floating_point():
        tensor.view(torch.uint8).random_(0, 256, generator=random)
    elif tensor.dtype == torch.float8_e4m3fn:
        tensor.copy_(draw(-224, 224))
    elif "norm" in name:
        tensor.copy_(draw(0.5, 1.5))
    else:
        # A router's or a head's logits then spread by about 1.
        is_scorer = name.endswith(("gate.weight", "router.weight", "lm_head.weight"))
        spread = 1 if "embed" in name else tensor.shape[-1] ** -0.5 if is_scorer else _SPREAD
        tensor.normal_(0, spread, generator=random)


def _fill_model(model: Any) -> None:
    """Each parameter's values depend only on its name and shape."""
    for name, parameter in model.named_parameters():
        if ".attn." not in name or not name.endswith("_scale"):
            random = torch.Generator(parameter.device).manual_seed(zlib.crc32(name.encode()))
            _fill(name, parameter.data, random)


def register_random_loader() -> None:
    """Adds the load format "random". vLLM's dummy weights send all tokens to the same experts."""
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    methods = {"load_weights": lambda self, model, _: _fill_model(model)}
    register_model_loader("random")(type("RandomLoader", (DummyModelLoader,), methods))
