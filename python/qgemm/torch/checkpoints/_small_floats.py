"""FP8 as DeepSeek, transformers, vLLM and GPTQModel write it, and the MXFP4 of gpt-oss."""

import torch

from qgemm.formats.format import expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Block
from qgemm.torch.checkpoints._gptq import find_settings
from qgemm.torch.checkpoints._layer import Layer, check_keys, get_setting, join_scaled
from qgemm.torch.modules import Activations, Weight

# The types of the stored arrays say what `fmt` and `expert_dtype` do.
_FP8_KEYS = """
    quant_method weight_block_size fmt dequantize
    modules_to_not_convert modules_to_convert ignored_layers
"""
_GPTQMODEL_KEYS = """
    quant_method method format checkpoint_format bits group_size desc_act lm_head pack_dtype meta
    dynamic weight_block_size weight_scale_method
"""


def _read_divided(layer: Layer) -> Weight:
    """GPTQModel divides by `weight_scale_inv`."""
    config = find_settings(layer)
    check_keys(config, _GPTQMODEL_KEYS, weight_scale_semantics=("inverse",), rotation=())
    blocks = {"tensor": (None, None), "row": (1, None), "block": None}
    method = config.get("weight_scale_method") or (
        "block" if config.get("weight_block_size") else "row"
    )
    expect_one_of("weight_scale_method", method, tuple(blocks))
    block = blocks[method] or get_setting(config, "weight_block_size")
    data, divisors = layer.take("weight"), layer.take("weight_scale_inv")
    return Weight(join_scaled(data, 1 / divisors.float(), block))


def _read_activations(layer: Layer, block: Block, has_powers_of_two: bool) -> Activations:
    if layer.config.get("activation_scheme") == "static":
        role = "input_scale" if "input_scale" in layer.arrays else "activation_scale"
        # A stack of experts has a scale for each, and the largest clips none of them.
        return Activations("fp8_tensor", layer.take(role).float().max())
    layer.maybe("input_scale")
    if block[1] is None:
        return Activations("fp8_row")
    if block == (1, 32):
        return Activations("mxfp8", recipe="rceil")
    recipe = "deepseek_ue8m0" if has_powers_of_two else "deepseek"
    return Activations(f"fp8_1x{block[1]}", recipe=recipe)


def read_fp8(layer: Layer) -> Weight:
    """Here `weight_scale_inv` multiplies, in spite of its name."""
    config = layer.config
    if config.keys() & {"weight_scale_semantics", "weight_scale_method", "pack_dtype"}:
        return _read_divided(layer)
    check_keys(
        config,
        _FP8_KEYS,
        activation_scheme=("dynamic", "static"),
        scale_fmt=("float", "ue8m0"),
        expert_dtype=("fp8", "fp4"),
        kv_cache_scheme=("static",),
        weight_per_tensor=(False,),
        act_per_tensor=(False,),
    )
    role = next((r for r in ("weight_scale", "scale") if r in layer.arrays), "weight_scale_inv")
    data, scales = layer.take("weight"), layer.take(role)
    block: Block
    if config.get("weight_block_size"):
        block = tuple(config["weight_block_size"])
    elif config["quant_method"] == "mxfp8":
        block = 1, 32
    elif role != "weight_scale" and scales.ndim == data.ndim and "weight_block_size" not in config:
        block = 128, 128
    elif data.ndim == 3 and scales.numel() == len(data):
        block, scales = (1, None), scales.view(-1, 1, 1).repeat(1, data.shape[1], 1)
    else:
        block = (None, None) if scales.numel() == 1 else (1, None)
    activations = _read_activations(layer, block, config.get("scale_fmt") == "ue8m0")
    if data.dtype == torch.int8:
        weight = QuantizedTensor("mxfp4", data.view(torch.uint8), scales)
    else:
        weight = join_scaled(data, scales, block)
    return Weight(weight, activations=activations)


def read_gpt_oss(layer: Layer) -> Weight:
    check_keys(layer.config, "quant_method modules_to_not_convert dequantize")
    blocks = layer.take("blocks")
    return Weight(QuantizedTensor("mxfp4", blocks.flatten(-2), layer.take("scales")))
