"""The NF4 and FP4 of bitsandbytes. Their codes index a table, which no format of qgemm does."""

import json

import torch

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, expect_one_of
from qgemm.torch._parts import Tensor, read_text
from qgemm.torch.checkpoints._layer import Layer, check_keys

_KEYS = """
    quant_method load_in_4bit _load_in_4bit bnb_4bit_compute_dtype bnb_4bit_quant_storage
    bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload
    llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold
"""
_STATE = "quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset"


def _look_up(codes: Tensor, table: Tensor, scales: Tensor, size: int) -> Tensor:
    """Blocks run on across the ends of rows."""
    if len(scales) != (count := -(-len(codes) // size)):
        raise Error(f"expected {count} scales for blocks of {size}, but got {len(scales)}")
    values = torch.nn.functional.pad(table.float()[codes.int()], (0, -len(codes) % size))
    return values.view(count, size).mul_(scales[:, None]).flatten()[: len(codes)]


def read_bitsandbytes(layer: Layer) -> Tensor:
    """The decoded weight."""
    check_keys(layer.config, _KEYS, load_in_8bit=(False,), _load_in_8bit=(False,))
    kind = "fp4" if "weight.quant_state.bitsandbytes__fp4" in layer.arrays else "nf4"
    state = json.loads(read_text(layer.take(f"weight.quant_state.bitsandbytes__{kind}")))
    check_keys(state, _STATE)
    expect_one_of("its type", state["dtype"], REAL_TYPES)
    scales = layer.take("weight.absmax", 1)
    if "nested_offset" in state:
        table, steps = layer.take("weight.nested_quant_map"), layer.take("weight.nested_absmax")
        scales = _look_up(scales, table, steps, state["nested_blocksize"]) + state["nested_offset"]
    pairs, (rows, columns) = layer.take("weight").flatten().view(torch.uint8), state["shape"]
    if len(pairs) != (count := -(-rows * columns // 2)):
        raise Error(f"expected {count} bytes for shape {(rows, columns)}, but got {len(pairs)}")
    codes = torch.stack([pairs >> 4, pairs & 15], 1).flatten()[: rows * columns]
    values = _look_up(codes, layer.take("weight.quant_map"), scales, state["blocksize"])
    return values.view(rows, columns).to(getattr(torch, state["dtype"]))
