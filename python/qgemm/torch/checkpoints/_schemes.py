"""Finds the arrays that make up each weight in `.safetensors` files, and the reader for them."""

import json
import re
from collections.abc import Callable, Mapping

from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.torch.checkpoints._bitsandbytes import read_bitsandbytes
from qgemm.torch.checkpoints._compressed_tensors import list_rotations, read_compressed_tensors
from qgemm.torch.checkpoints._gptq import read_awq, read_gptq
from qgemm.torch.checkpoints._layer import Config, Layer
from qgemm.torch.checkpoints._modelopt import read_modelopt
from qgemm.torch.checkpoints._small_floats import read_fp8, read_gpt_oss
from qgemm.torch.checkpoints._subclasses import read_subclass
from qgemm.torch.modules import ARRANGEMENT, STATIC, Weight
from qgemm.torch.swapping import read_saved_weight

_OF_WEIGHT = re.compile(
    r"(.*?\.|)(_?weight(?:_\w+|\.\w+|\.quant_state\.\w+)?|qweight|qzeros|scales?|g_idx|SCB"
    r"|pre_quant_scale|(?:input|output|activation)_(?:scales?|global_scale|zero_point|order|rotation))"
)
# Stacked experts are a parameter without the name `weight`. The second form is OpenAI's.
_OF_EXPERTS = re.compile(
    r"(.*_proj(?=_)|.*_weight(?=\.))[._]"
    r"(blocks|scales|scale_inv|activation_scale|input_scale|weight_scale(?:_2)?)"
)
# No unquantized module has one of these.
_CODES = {"qweight", "weight_packed", "weight_spec", "_weight_qdata", "blocks", "weight.absmax"}


def _split_name(name: str) -> tuple[str, str]:
    if experts := _OF_EXPERTS.fullmatch(name):
        return experts[1], experts[2].replace("scale_inv", "weight_scale_inv")
    if part := _OF_WEIGHT.fullmatch(name):
        return f"{part[1]}weight", part[2]
    return name, "weight"


def group_arrays(types: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For each quantized weight, the names of its arrays by role. `types` are as in a header."""
    groups: dict[str, dict[str, str]] = {}
    for name in types:
        entry, role = _split_name(name)
        groups.setdefault(entry, {})[role] = name

    def is_quantized(entry: str, roles: dict[str, str]) -> bool:
        is_real = "weight" not in roles or types[roles["weight"]] in ("F16", "BF16", "F32", "F64")
        is_weight = entry.endswith("weight") or len(roles) > 1
        is_own_stack = f"{entry}_spec" in types and "weight_spec" not in roles
        return bool(roles.keys() & _CODES) or (is_weight and not is_real and not is_own_stack)

    return {entry: roles for entry, roles in groups.items() if is_quantized(entry, roles)}


def _read_own(layer: Layer) -> Weight:
    weight = read_saved_weight(layer.arrays)
    ends = "", "_spec", "_options", *(f"_{part}" for part in weight.quantized.spec.parts)
    for role in (*(f"weight{end}" for end in ends), *ARRANGEMENT, *STATIC):
        layer.maybe(role)
    return weight


def _read_torchao(layer: Layer) -> Weight:
    description = json.loads(layer.metadata or "{}")
    fields = {role.removeprefix("_weight_"): layer.take(role) for role in list(layer.arrays)}
    return read_subclass(description.get("_type"), description.get("_data", {}) | fields)


Reader = Callable[[Layer], Weight]
_METHODS: dict[str, Reader] = {
    "awq": read_awq,
    "bitsandbytes": read_bitsandbytes,
    "compressed-tensors": read_compressed_tensors,
    "fp8": read_fp8,
    "gptq": read_gptq,
    "modelopt": read_modelopt,
    "mxfp4": read_gpt_oss,
    "mxfp8": read_fp8,
    "qgemm": _read_own,
    "torchao": _read_torchao,
}


def _check_method(config: Config) -> None:
    expect_one_of("the quant_method in config.json", config.get("quant_method"), tuple(_METHODS))


def check_plain(name: str, config: Config) -> None:
    """A config may change what a layer computes with a weight that is stored unquantized."""
    if config.get("quant_method"):
        _check_method(config)
    if list_rotations(name.removesuffix(".weight"), config):
        raise Error("expected a quantized weight for a layer that rotates its input")


def _choose_reader(layer: Layer) -> Reader:
    """Some schemes describe themselves, and need no config."""
    if "weight_spec" in layer.arrays:
        return _read_own
    if "_weight_qdata" in layer.arrays:
        return _read_torchao
    if "blocks" in layer.arrays:
        return read_gpt_oss
    _check_method(layer.config)
    return _METHODS[layer.config["quant_method"]]


def read_weight(layer: Layer) -> Weight:
    # The attention cache stays unquantized.
    for role in ("output_scale", "output_zero_point") if layer.is_cached else ():
        layer.maybe(role)
    try:
        weight = _choose_reader(layer)(layer)
    except (TypeError, ValueError, AttributeError, LookupError, re.error) as error:
        raise Error(f"cannot make sense of it with its quantization config: {error}") from error
    if layer.arrays:
        raise Error(f"expected no other arrays in this scheme, but got {sorted(layer.arrays)}")
    return weight
