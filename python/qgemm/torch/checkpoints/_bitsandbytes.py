"""The NF4 and FP4 of bitsandbytes. Their codes index a table."""

import json
import math

import torch

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of
from qgemm.torch._parts import Tensor, read_text
from qgemm.torch.checkpoints._bits import from_codes
from qgemm.torch.checkpoints._layer import Layer, check_keys
from qgemm.torch.modules import Weight

_KEYS = """
    quant_method load_in_4bit _load_in_4bit bnb_4bit_compute_dtype bnb_4bit_quant_storage
    bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload
    llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold
"""
_STATE = "quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset"


def _spread(scales: Tensor, size: int, total: int, part: int) -> Tensor:
    """The scale of each `part` of `total` values, which come in blocks of `size`."""
    if size < 1 or len(scales) != -(-total // size):
        raise Error(f"expected a scale for each {size} of {total} values, but got {len(scales)}")
    return scales.float().repeat_interleave(min(size, total) // part)[: total // part]


def read_bitsandbytes(layer: Layer) -> Weight:
    check_keys(layer.config, _KEYS, load_in_8bit=(False,), _load_in_8bit=(False,))
    kind = "fp4" if "weight.quant_state.bitsandbytes__fp4" in layer.arrays else "nf4"
    state = json.loads(read_text(layer.take(f"weight.quant_state.bitsandbytes__{kind}")))
    check_keys(state, _STATE)
    expect_one_of("its type", state["dtype"], REAL_TYPES)
    scales = layer.take("weight.absmax", 1)
    if "nested_offset" in state:
        table, steps = layer.take("weight.nested_quant_map"), layer.take("weight.nested_absmax")
        steps = _spread(steps, state["nested_blocksize"], len(scales), 1)
        scales = table.float()[scales.int()] * steps + state["nested_offset"]
    pairs, (rows, columns) = layer.take("weight").flatten().view(torch.uint8), state["shape"]
    if len(pairs) != (count := -(-rows * columns // 2)):
        raise Error(f"expected {count} bytes for shape {(rows, columns)}, but got {len(pairs)}")
    codes = torch.stack([pairs >> 4, pairs & 15], 1).flatten()[: rows * columns]
    # Its blocks run on across the ends of rows.
    width = math.gcd(state["blocksize"], columns)
    scales = _spread(scales, state["blocksize"], rows * columns, width).view(rows, -1)
    format = Format("uint4", (1, width), table=layer.take("weight.quant_map").tolist())
    return Weight(from_codes(format, [codes.view(rows, columns)], scales), is_rounded=True)
