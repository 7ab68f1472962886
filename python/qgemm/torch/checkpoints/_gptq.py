"""GPTQ and AWQ, as AutoGPTQ, GPTQModel, AutoAWQ, AutoRound and transformers write them."""

import re

import torch

from qgemm.errors import Error
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints._bits import describe_fields, from_codes, name_code, split_rows, unpack
from qgemm.torch.checkpoints._layer import (
    Config,
    Layer,
    check_keys,
    get_setting,
    group_block,
    join_grouped,
)
from qgemm.torch.modules import Weight

# Zero points are stored also where they are all alike, so `sym` and `zero_point` tell nothing.
_KEYS = """
    quant_method method bits group_size desc_act dynamic meta sym zero_point
    lm_head modules_to_not_convert modules_in_block_to_quantize block_name_to_quantize
    module_name_preceding_first_block model_name_or_path model_file_base_name
    act_group_aware static_groups true_sequential damp_percent damp_auto_increment mse
    dataset tokenizer batch_size model_seqlen pad_token_id cache_block_outputs
    use_cuda_fp16 use_exllama disable_exllama exllama_config max_input_length
    do_fuse fuse_max_seq_len modules_to_fuse
    provider autoround_version iters lr minmax_lr nsamples seqlen amp train_bs scale_dtype
    enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps
    low_gpu_mem_usage quant_block_list to_quant_block_names
"""
_SYNONYMS = {"w_bit": "bits", "wbits": "bits", "q_group_size": "group_size"}
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def find_settings(layer: Layer) -> Config:
    """The config of one layer. The first pattern of `dynamic` that matches it decides."""
    config = dict(layer.config)
    for pattern, overrides in (config.get("dynamic") or {}).items():
        if re.match(re.sub("^[+-]:", "", pattern), layer.module):
            if pattern.startswith("-:"):
                raise Error(f"expected it unquantized, since it matches {pattern!r} in 'dynamic'")
            config |= overrides
            break
    return {_SYNONYMS.get(key, key): value for key, value in config.items()}


def _check(config: Config, known: str, *layouts: str) -> None:
    """`rotation` also rotates activations, and `adapter` adds a product."""
    check_keys(
        config,
        f"{_KEYS} {known}",
        **dict.fromkeys(("format", "checkpoint_format", "version"), layouts),
        pack_dtype=("int32",),
        data_type=("int",),
        is_marlin_format=(False,),
        rotation=(),
        adapter=(),
    )


def read_gptq(layer: Layer) -> Weight:
    config = find_settings(layer)
    _check(config, "backend", "gptq", "gptq_v2")
    version = config.get("checkpoint_format") or config.get("format") or config.get("version")
    name_code(bits := get_setting(config, "bits"))
    block = group_block(get_setting(config, "group_size"))
    words, scales = layer.take("qweight", 2).T, layer.take("scales", 2).T.contiguous()
    stored = layer.take("qzeros", 2)
    is_reordered = config.get("desc_act") and block[1] and not config.get("static_groups")
    groups = layer.take("g_idx") if is_reordered else layer.maybe("g_idx")
    if words.dtype != torch.int32 or stored.dtype != torch.int32:
        raise Error(f"expected qweight and qzeros of int32, but got {words.dtype}, {stored.dtype}")

    # Version 1 stores one less. GPTQModel subtracts from whole words, so a 0 borrows there.
    borrows = "gptqmodel" in str((config.get("meta") or {}).get("quantizer")) and 32 % bits == 0
    if version != "gptq_v2" and borrows:
        stored = stored + (2**32 - 1) // (2**bits - 1)
    zeros = unpack(stored, bits, len(words)).T
    if version != "gptq_v2" and not borrows:
        zeros = zeros + 1 & (1 << bits) - 1
    columns = words.shape[1] * 32 // bits if groups is None else groups.numel()
    return join_grouped(words, columns, bits, block, scales, zeros, groups)


def read_awq(layer: Layer) -> Weight:
    config = find_settings(layer)
    _check(config, "backend", "gemm", "GEMM")
    if config.get("backend") == "llm-awq":
        raise Error("expected the GEMM layout of AWQ, but got that of the backend 'llm-awq'")
    if config.get("bits", 4) != 4:
        raise Error(f"expected AWQ codes of 4 bits, but got {config['bits']}")
    scales = layer.take("scales", 2).T.contiguous()

    def in_rows(words: Tensor) -> Tensor:
        """Each word has a field for each of eight rows."""
        return unpack(words[..., None], 4, 8).transpose(1, 2)[:, _AWQ_NIBBLES].flatten(0, 1)

    pieces = map(in_rows, split_rows(layer.take("qweight", 2).T))
    block = group_block(get_setting(config, "group_size"))
    format, zeros = describe_fields(4, block, scales, in_rows(layer.take("qzeros", 2).T))
    return Weight(from_codes(format, pieces, scales, zero_points=zeros), is_rounded=True)
