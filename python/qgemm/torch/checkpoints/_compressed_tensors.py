"""The checkpoints of compressed-tensors, which LLM Compressor writes."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import name_code, unpack
from qgemm.torch.checkpoints._layer import (
    Config,
    Layer,
    check_keys,
    get_setting,
    group_block,
    join_grouped,
    join_scaled,
)
from qgemm.torch.modules import Activations, Weight

_KEYS = """
    quant_method version config_groups ignore quantization_status global_compression_ratio
    kv_cache_scheme sparsity_config transform_config
"""
_ARGUMENTS = """
    num_bits symmetric group_size strategy block_structure dynamic actorder scale_dtype zp_dtype
    observer observer_kwargs
"""
_FORMATS = (
    *("dense", "mixed-precision", "naive-quantized", "int-quantized", "float-quantized"),
    *("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)
# A file does not say of which class a module is.
_EMBEDDING = re.compile(r"(.*\.)?(embed_tokens\w*|embed_in|wte|wpe|shared|\w*embeddings?)")
_CLASS = re.compile(r"[A-Z]\w*")


def _match(module: str, targets: Iterable[str]) -> str | None:
    """The package prefers a module's name, then patterns in alphabetical order, then its class."""
    for target in sorted(targets, key=lambda target: (target.startswith("re:"), target)):
        if re.match(target[3:], module) if target.startswith("re:") else target == module:
            return target
    kind = "Embedding" if _EMBEDDING.fullmatch(module) else "Linear"
    return kind if kind in targets else None


def _find_group(layer: Layer) -> Config:
    """Of two groups with the same target, the later one has it."""
    groups: dict[str, Config] = {
        target: group
        for group in get_setting(layer.config, "config_groups").values()
        for target in get_setting(group, "targets")
    }
    found = _match(layer.module, groups)
    if found is None or _CLASS.fullmatch(found):
        # The module might be of any class that a group names.
        classes = {t for t, g in groups.items() if _CLASS.fullmatch(t) and g.get("weights")}
        names = sorted(classes - {"Linear", "Embedding"} | ({found} if found else set()))
        if any(groups[name] != groups[names[0]] for name in names):
            raise Error(f"expected targets that its name tells apart, but got the classes {names}")
        found = next(iter(names), None)
    if found is None:
        raise Error("expected it among the targets of config_groups, but found none that matches")
    return groups[found]


def _read_weight(layer: Layer, weights: Config) -> Weight:
    strategy, bits = get_setting(weights, "strategy"), get_setting(weights, "num_bits")
    blocks = {
        "tensor": (None, None),
        "channel": (1, None),
        "block": weights.get("block_structure"),
        **dict.fromkeys(("group", "tensor_group"), group_block(weights.get("group_size"))),
    }
    expect_one_of("the strategy", strategy, tuple(blocks))
    block: Any = blocks[strategy]
    scales = layer.take("weight_scale")
    zeros = None if weights.get("symmetric", True) else layer.take("weight_zero_point")
    # Old releases store the zero points of symmetric weights, which are 0.
    layer.maybe("weight_zero_point")

    if "weight" in layer.arrays:
        return Weight(join_scaled(layer.take("weight"), scales, block, zeros))
    data = layer.take("weight_packed", 2)
    if weights.get("type") == "float":
        if bits != 4:
            raise Error(f"expected packed floats of 4 bits, but got {bits}")
        if strategy != "tensor_group":
            return Weight(QuantizedTensor("mxfp4", data, scales))
        inverse = layer.take("weight_global_scale").float()
        return Weight(QuantizedTensor("nvfp4", data, scales, 1 / inverse))

    name_code(bits)
    rows, columns = layer.take("weight_shape", 1).tolist()
    if zeros is not None and zeros.dtype == torch.int32:
        zeros = unpack(zeros.T, bits, rows).T
    elif zeros is not None:
        zeros = (zeros.int() + (1 << bits - 1)).to(torch.uint8)
    is_reordered = weights.get("actorder") in (True, "group", "dynamic")
    groups = layer.take("weight_g_idx") if is_reordered else layer.maybe("weight_g_idx")
    # It is all -1 until the columns are reordered.
    groups = None if groups is None or bool((groups == -1).all()) else groups
    return join_grouped(data, columns, bits, block, scales, zeros, groups)


def _read_activations(layer: Layer, inputs: Config) -> Activations:
    strategy, bits = get_setting(inputs, "strategy"), get_setting(inputs, "num_bits")
    is_float, is_symmetric = inputs.get("type") == "float", inputs.get("symmetric", True)
    scale, zero, size = None, None, inputs.get("group_size")
    if is_float and bits == 4 and strategy == "tensor_group" and size == 16:
        format, scale = "nvfp4", 1 / layer.take("input_global_scale").float()
    elif is_float and size == 32 and (bits == 4 or "uint8" in str(inputs.get("scale_dtype"))):
        format = f"mxfp{bits}"
    else:
        blocks = {"tensor": "tensor"}
        blocks |= {"token": "row", "group": f"1x{size}"} if inputs.get("dynamic") else {}
        expect_one_of("the strategy of its activations", strategy, tuple(blocks))
        code = f"{'fp' if is_float else 'int'}{bits}{'' if is_symmetric else '_asym'}"
        format = f"{code}_{blocks[strategy]}"
        if not inputs.get("dynamic"):
            scale = layer.take("input_scale")
            zero = None if is_symmetric else layer.take("input_zero_point")
    layer.maybe("input_zero_point")
    return Activations(format, scale, zero, "compressed_tensors")


def list_rotations(module: str, config: Config) -> list[tuple[str, Config, Config]]:
    """The name, the scheme and the use of each transform that a module applies to its input."""
    found, transforms = [], config.get("transform_config") or {}
    for name, scheme in (transforms.get("config_groups") or {}).items():
        check_keys(scheme, "type apply randomize requires_grad head_dim precision")
        for use in scheme["apply"]:
            # Transforms of weights are part of them.
            places = "input", "weight_input", "weight_output"
            check_keys(use, "targets inverse ignore", location=places)
            is_target = _match(module, use["targets"]) and not _match(
                module, use.get("ignore") or ()
            )
            if is_target and use["location"] == "input":
                found.append((name, scheme, use))
    return found


def _read_rotation(layer: Layer, columns: int) -> Tensor | None:
    if not (rotations := list_rotations(layer.module, layer.config)):
        return None
    if len(rotations) > 1:
        raise Error(f"expected at most one transform of its input, but got {len(rotations)}")
    name, scheme, use = rotations[0]
    expect_one_of("the type of its transform", scheme["type"], ("hadamard", "random-hadamard"))
    size = scheme.get("head_dim") or columns
    matrix = layer.read_shared(f"{name}_input.weight", size).float()
    if scheme.get("randomize"):
        order = layer.read_shared(f"{name}_input.perm", size)
        matrix = matrix[order][:, order]
    return (matrix.T if use.get("inverse") else matrix).contiguous() / size**0.5


def read_compressed_tensors(layer: Layer) -> Weight:
    check_keys(layer.config, _KEYS, format=_FORMATS, moe_sparsity_config=())
    sparsity = layer.config.get("sparsity_config") or {}
    expect_one_of("the format of sparsity_config", sparsity.get("format", "dense"), ("dense",))
    check_keys(layer.config.get("transform_config") or {}, "config_groups")
    group = _find_group(layer)
    # Early releases describe the attention cache, which stays unquantized, as outputs.
    known = "targets weights input_activations" + " output_activations" * layer.is_cached
    check_keys(group, known, format=_FORMATS, output_activations=())
    weights, inputs = get_setting(group, "weights"), group.get("input_activations")
    for arguments in (weights, inputs or {}):
        check_keys(arguments, _ARGUMENTS, type=("int", "float"))
    activations = _read_activations(layer, inputs) if inputs else None
    weight = _read_weight(layer, weights)
    rotation = _read_rotation(layer, weight.quantized.shape[-1])
    return replace(weight, activations=activations, input_rotation=rotation)
