"""Machete, as vLLM 0.26 has it. It takes INT4 weights in groups of 128."""

import functools
import importlib

import torch

import timing
from harness.contenders import Checked, Rival
from rivals.checking import check_first
from workloads.linear import Work, compute_reference, make_activations, make_weight

NAME, MODULE = "Machete", "vllm"
GROUP = 128
FORMAT = f"int4_1x{GROUP}_bf16"
# Its codes are unsigned, with a bias of 8.
SIGN_BITS = 0x88


def linear(work: Work) -> Rival | None:
    """None if it does not take these operands."""
    if work.format != FORMAT or work.real != "bfloat16":
        return None
    same = Work(FORMAT, work.m, work.n, work.k)

    def prepare() -> Checked:
        ops = importlib.import_module(f"{MODULE}._custom_ops")
        kind = importlib.import_module(f"{MODULE}.scalar_type").scalar_types.uint4b8
        codes, scales = weight = make_weight(same)
        # Both of its arrays have K first.
        words = (codes.view(torch.uint8) ^ SIGN_BITS).view(torch.int32).t()
        packed = ops.machete_prepack_B(words, torch.bfloat16, kind, torch.bfloat16)
        count = timing.count_input_sets(same.weight_bytes + 2 * same.m * same.k)
        inputs = [make_activations(same)[0] for _ in range(count)]
        multiply = functools.partial(ops.machete_mm, b_group_size=GROUP)
        calls = [
            functools.partial(
                multiply, x, packed.clone(), kind, b_group_scales=scales.t().contiguous()
            )
            for x in inputs
        ]
        return check_first(calls, compute_reference(same, [*weight, inputs[0]]))

    return Rival(NAME, prepare, MODULE)
