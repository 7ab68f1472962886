"""How each producer lays a weight out in `.safetensors` files."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ir.types import Block
from qgemm.runtime.arrays import name_type
from qgemm.torch._parts import Tensor, read_spec
from qgemm.torch.checkpoints._bits import describe_fields, from_codes, name_code, split_rows, unpack
from qgemm.torch.checkpoints._subclasses import read_subclass
from qgemm.torch.modules import Weight

# Activations stay unquantized here, so their scales and zero points are of no use.
_UNUSED = "input_scale|input_global_scale|input_zero_point|output_scale|output_zero_point"
_OF_WEIGHT = re.compile(
    rf"(.*\.|)(weight|_?weight_\w+|qweight|qzeros|scales|g_idx|pre_quant_scale|input_order"
    rf"|input_scales|{_UNUSED})"
)
# The names in transformers' and in OpenAI's copy of gpt-oss.
_OF_EXPERTS = re.compile(r"(.*_proj(?=_)|.*_weight(?=\.))[._](blocks|scales)")
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
_MODELOPT_ALGORITHMS = (
    *("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "W8A16", "W8A8_SQ_PER_CHANNEL"),
    *("NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "W4A8_NVFP4_FP8"),
    *("MXFP8", "MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"),
)


def split_name(name: str) -> tuple[str, str]:
    """The entry to which a stored tensor belongs, and its role there."""
    if experts := _OF_EXPERTS.fullmatch(name):
        return experts[1], experts[2]
    if part := _OF_WEIGHT.fullmatch(name):
        return f"{part[1]}weight", part[2]
    return name, "weight"


@dataclass
class Layer:
    """The arrays of one entry by role. A scheme takes each of them out."""

    name: str
    arrays: dict[str, Tensor]
    config: dict[str, Any]
    metadata: str | None

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    def take(self, role: str, rank: int | None = None) -> Tensor:
        if role not in self.arrays:
            raise Error(f"expected its '{role}', but found none")
        if rank is not None and self.arrays[role].ndim != rank:
            shape = tuple(self.arrays[role].shape)
            raise Error(f"expected its '{role}' to have rank {rank}, but got shape {shape}")
        return self.arrays.pop(role)

    def maybe(self, role: str) -> Tensor | None:
        return self.arrays.pop(role, None)


def _setting(config: dict[str, Any], key: str) -> Any:
    if config.get(key) is None:
        raise Error(f"expected '{key}' in the quantization config, but found none")
    return config[key]


def _group(size: Any) -> Block:
    return 1, None if size == -1 else size


def _scaled(data: Tensor, scales: Tensor, block: Block, zeros: Any = None) -> QuantizedTensor:
    """FP8 or INT8 codes. Scales that are bytes are E8M0."""
    code = name_type(data.dtype)
    expect_one_of("the type of the codes", code, ("float8_e4m3fn", "float8_e5m2", "int8"))
    scale = "float8_e8m0fnu" if scales.dtype == torch.uint8 else name_type(scales.dtype)
    format = Format(code, block, scale, has_zero_points=zeros is not None)
    return QuantizedTensor(format, data, scales, zero_points=zeros)


def _sort_groups(groups: Tensor | None, columns: int, block: Block) -> Tensor | None:
    """The order of the columns in which each group is contiguous, unless they have it."""
    if groups is None:
        return None
    regular = torch.arange(columns) // (block[1] or columns)
    found, order = groups.long().flatten().sort(stable=True)
    if not torch.equal(found, regular):
        raise Error(
            f"expected a g_idx that puts {columns} columns in groups of {block[1] or columns}, "
            f"but got {len(found)} in {len(found.unique())} groups of other sizes or numbers"
        )
    return None if torch.equal(groups.long(), regular) else order


def _grouped(
    words: Tensor, columns: int, bits: int, block: Block, scales: Tensor, zeros: Any, groups: Any
) -> Weight:
    order = _sort_groups(groups, columns, block)
    format, zeros = describe_fields(bits, block, scales, zeros)
    if order is None and bits in (2, 4, 8) and columns * bits % 32 == 0:
        # The words are the bytes that qgemm reads.
        data = words.contiguous().flatten().view(torch.uint8).view(len(words), -1)
        shape = len(words), columns
        return Weight(QuantizedTensor(format, data, scales, zero_points=zeros, shape=shape))
    pieces = (unpack(rows, bits, columns) for rows in split_rows(words))
    if order is not None:
        pieces = (piece.gather(1, order.expand(piece.shape)) for piece in pieces)
    weight = from_codes(format, pieces, scales, zero_points=zeros)
    return Weight(weight, None if order is None else order.int())


def _read_own(layer: Layer) -> Weight:
    layer.maybe("weight")
    spec = read_spec(layer.take("weight_spec"))
    parts = {name: layer.take(f"weight_{name}") for name in spec.parts}
    weight = QuantizedTensor.from_parts(spec, parts)
    return Weight(weight, layer.maybe("input_order"), layer.maybe("input_scales"))


def _read_torchao(layer: Layer) -> Weight:
    description = json.loads(layer.metadata or "{}")
    fields = {role.removeprefix("_weight_"): layer.take(role) for role in list(layer.arrays)}
    return read_subclass(description.get("_type"), description.get("_data", {}) | fields)


def _read_deepseek(layer: Layer) -> Weight:
    """`weight_scale_inv` multiplies, in spite of its name."""
    block = layer.config.get("weight_block_size") or (None, None)
    role = "weight_scale" if "weight_scale" in layer.arrays else "weight_scale_inv"
    return Weight(_scaled(layer.take("weight"), layer.take(role), block))


def _read_gpt_oss(layer: Layer) -> Weight:
    blocks = layer.take("blocks")
    return Weight(QuantizedTensor("mxfp4", blocks.flatten(-2), layer.take("scales")))


def _read_modelopt(layer: Layer) -> Weight:
    own = layer.config.get("quantized_layers", {}).get(layer.module, layer.config)
    algorithm = _setting(own, "quant_algo")
    expect_one_of("quant_algo", algorithm, _MODELOPT_ALGORITHMS)
    data, scales = layer.take("weight"), layer.take("weight_scale")
    if "NVFP4" in algorithm:
        block = _group(own.get("group_size") or 16)
        format = Format("float4_e2m1fn", block, "float8_e4m3fn", has_global_scale=True)
        weight = QuantizedTensor(format, data, scales, layer.take("weight_scale_2"))
    elif "MXFP4" in algorithm:
        weight = QuantizedTensor("mxfp4", data, scales)
    else:
        blocks: dict[str, Block] = {"FP8": (None, None), "FP8_PB_WO": (128, 128), "MXFP8": (1, 32)}
        weight = _scaled(data, scales, blocks.get(algorithm, (1, None)))
    return Weight(weight, input_scales=layer.maybe("pre_quant_scale"))


def _find_group(layer: Layer) -> dict[str, Any]:
    """A module's name is a closer match than a pattern, and a pattern than a class."""
    matches = []
    for group in _setting(layer.config, "config_groups").values():
        for target in _setting(group, "targets"):
            if target == layer.module:
                matches.append((0, group))
            elif target.startswith("re:") and re.match(target[3:], layer.module):
                matches.append((1, group))
            elif target == ("Embedding" if "embed" in layer.module else "Linear"):
                matches.append((2, group))
    if not matches:
        raise Error("expected it among the targets of config_groups, but found none that matches")
    return dict(_setting(min(matches, key=lambda match: match[0])[1], "weights"))


def _read_compressed_tensors(layer: Layer) -> Weight:
    if layer.config.get("transform_config"):
        raise Error("expected no transform_config, since activations are not rotated, but got one")
    weights = _find_group(layer)
    strategy, bits = _setting(weights, "strategy"), _setting(weights, "num_bits")
    blocks = {
        "tensor": (None, None),
        "channel": (1, None),
        "block": weights.get("block_structure"),
        **dict.fromkeys(("group", "tensor_group"), _group(weights.get("group_size"))),
    }
    expect_one_of("the strategy", strategy, tuple(blocks))
    block: Any = blocks[strategy]
    scales = layer.take("weight_scale")
    zeros = None if weights.get("symmetric", True) else layer.take("weight_zero_point")
    # Old releases store the zero points of symmetric weights, which are 0.
    layer.maybe("weight_zero_point")

    if "weight" in layer.arrays:
        return Weight(_scaled(layer.take("weight"), scales, block, zeros))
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
    groups = layer.maybe("weight_g_idx")
    # It is all -1 until the columns are reordered.
    groups = None if groups is None or bool((groups == -1).all()) else groups
    return _grouped(data, columns, bits, block, scales, zeros, groups)


def _read_gptq(layer: Layer) -> Weight:
    config = layer.config
    for pattern, overrides in (config.get("dynamic") or {}).items():
        if re.match(pattern.removeprefix("+:"), layer.module):
            config = config | overrides
            break
    version = config.get("checkpoint_format") or config.get("format") or "gptq"
    expect_one_of("checkpoint_format", version, ("gptq", "gptq_v2"))
    name_code(bits := _setting(config, "bits"))
    words, scales = layer.take("qweight", 2).T, layer.take("scales", 2).T.contiguous()
    stored, groups = layer.take("qzeros", 2), layer.maybe("g_idx")
    if words.dtype != torch.int32 or stored.dtype != torch.int32:
        raise Error(f"expected qweight and qzeros of int32, but got {words.dtype}, {stored.dtype}")

    # Version 1 stores one less. GPTQModel subtracts from whole words, so a 0 borrows there.
    borrows = "gptqmodel" in str((config.get("meta") or {}).get("quantizer")) and 32 % bits == 0
    if version == "gptq" and borrows:
        stored = stored + (2**32 - 1) // (2**bits - 1)
    zeros = unpack(stored, bits, len(words)).T
    if version == "gptq" and not borrows:
        zeros = zeros + 1 & (1 << bits) - 1
    columns = words.shape[1] * 32 // bits if groups is None else groups.numel()
    block = _group(_setting(config, "group_size"))
    return _grouped(words, columns, bits, block, scales, zeros, groups)


def _read_awq(layer: Layer) -> Weight:
    config = layer.config
    version = config.get("version") or config.get("format") or "gemm"
    expect_one_of("the version of AWQ", str(version).lower(), ("gemm",))
    if config.get("bits", 4) != 4:
        raise Error(f"expected AWQ codes of 4 bits, but got {config['bits']}")
    scales = layer.take("scales", 2).T.contiguous()

    def in_rows(words: Tensor) -> Tensor:
        """Each word has a field for each of eight rows."""
        return unpack(words[..., None], 4, 8).transpose(1, 2)[:, _AWQ_NIBBLES].flatten(0, 1)

    pieces = map(in_rows, split_rows(layer.take("qweight", 2).T))
    block, zeros = _group(_setting(config, "group_size")), in_rows(layer.take("qzeros", 2).T)
    format, zeros = describe_fields(4, block, scales, zeros)
    return Weight(from_codes(format, pieces, scales, zero_points=zeros))


_METHODS: dict[str, Callable[[Layer], Weight]] = {
    "awq": _read_awq,
    "compressed-tensors": _read_compressed_tensors,
    "fp8": _read_deepseek,
    "gptq": _read_gptq,
    "modelopt": _read_modelopt,
}


def _choose_reader(layer: Layer) -> Callable[[Layer], Weight]:
    """Some schemes describe themselves, and need no config."""
    if "weight_spec" in layer.arrays:
        return _read_own
    if any(role.startswith("_weight_") for role in layer.arrays):
        return _read_torchao
    method = layer.config.get("quant_method")
    if "blocks" in layer.arrays or method == "mxfp4":
        return _read_gpt_oss
    expect_one_of("the quant_method in config.json", method, tuple(_METHODS))
    return _METHODS[str(method)]


def read_weight(layer: Layer) -> Tensor | Weight:
    for role in _UNUSED.split("|"):
        layer.maybe(role)
    if list(layer.arrays) == ["weight"]:
        tensor = layer.arrays["weight"]
        is_real = tensor.is_floating_point() and tensor.element_size() > 1
        if is_real or not layer.name.endswith("weight"):
            return tensor
    try:
        weight = _choose_reader(layer)(layer)
    except (TypeError, ValueError, AttributeError, IndexError, re.error) as error:
        raise Error(f"cannot make sense of it with its quantization config: {error}") from error
    if layer.arrays:
        raise Error(f"expected no other arrays in this scheme, but got {sorted(layer.arrays)}")
    return weight
