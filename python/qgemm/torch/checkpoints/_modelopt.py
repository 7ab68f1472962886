"""The checkpoints that NVIDIA's ModelOpt exports."""

import torch

from qgemm.formats.format import Format, expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Block
from qgemm.runtime.arrays import name_type
from qgemm.torch.checkpoints._bits import from_codes, split_rows
from qgemm.torch.checkpoints._layer import (
    Config,
    Layer,
    check_keys,
    get_setting,
    group_block,
    join_scaled,
)
from qgemm.torch.modules import Activations, Weight

# `config_groups` repeats `quant_algo` in the words of compressed-tensors.
_KEYS = """
    quant_method quant_library producer quant_algo quantized_layers group_size pre_quant_scale
    config_groups ignore exclude_modules kv_cache_scheme kv_cache_quant_algo
    kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported
"""
# The format of the activations of each algorithm.
_ALGORITHMS = {
    "FP8": "fp8_tensor",
    "FP8_PER_CHANNEL_PER_TOKEN": "fp8_row",
    "FP8_PB_WO": None,
    "W8A16": None,
    "W8A8_SQ_PER_CHANNEL": "int8_tensor",
    "W4A16_AWQ": None,
    "W4A8_AWQ": "fp8_tensor",
    "NVFP4": "nvfp4",
    "NVFP4_AWQ": "nvfp4",
    "W4A16_NVFP4": None,
    "W4A8_NVFP4_FP8": "fp8_tensor",
    "MXFP8": "mxfp8",
    "MXFP4": "mxfp4",
    "W4A16_MXFP4": None,
    "W4A8_MXFP4_FP8": "fp8_tensor",
}


def _find_settings(layer: Layer) -> Config:
    """Experts may be listed under the name of the module that holds them all."""
    listed, name = layer.config.get("quantized_layers") or {}, layer.module
    while name and name not in listed:
        name = name.rpartition(".")[0]
    return {**layer.config, **listed.get(name, {})}


def _read_weight(layer: Layer, algorithm: str, size: int | None) -> QuantizedTensor:
    data, scales = layer.take("weight", 2), layer.take("weight_scale")
    if "NVFP4" in algorithm:
        block = group_block(size or 16)
        format = Format("float4_e2m1fn", block, "float8_e4m3fn", has_global_scale=True)
        return QuantizedTensor(format, data, scales, layer.take("weight_scale_2"))
    if "MXFP4" in algorithm:
        return QuantizedTensor("mxfp4", data, scales)
    if "AWQ" in algorithm:
        # It scales the FP8 in which W4A8 kernels hold the decoded weights.
        layer.maybe("weight_scale_2")
        # Two rows share their bytes.
        pieces = (torch.stack([p, p >> 4], 1).flatten(0, 1) for p in split_rows(data))
        format = Format("int4", group_block(size or 128), name_type(scales.dtype))
        return from_codes(format, pieces, scales)
    side = size or 128
    blocks: dict[str, Block] = {"FP8": (None, None), "FP8_PB_WO": (side, side), "MXFP8": (1, 32)}
    return join_scaled(data, scales, blocks.get(algorithm, (1, None)))


def read_modelopt(layer: Layer) -> Weight:
    config = _find_settings(layer)
    algorithm = get_setting(config, "quant_algo")
    expect_one_of("quant_algo", algorithm, tuple(_ALGORITHMS))
    check_keys(config, _KEYS, has_zero_point=(False,))
    weight = _read_weight(layer, algorithm, config.get("group_size"))

    format, scale, activations = _ALGORITHMS[algorithm], layer.maybe("input_scale"), None
    if format in ("fp8_row", "mxfp8", "mxfp4"):
        activations = Activations(format, recipe="modelopt")
    elif format and scale is not None:
        activations = Activations(format, scale, recipe="modelopt")
    return Weight(
        weight,
        input_scales=layer.maybe("pre_quant_scale"),
        activations=activations,
        is_rounded=algorithm == "W4A16_AWQ",
    )
