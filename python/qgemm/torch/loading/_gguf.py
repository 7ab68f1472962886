"""Undoes what llama.cpp does to a model when it writes a GGUF file."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import expect_one_of
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.checkpoints._gguf import GgufFiles
from qgemm.torch.checkpoints._gguf_blocks import import_gguf
from qgemm.torch.loading._plan import Group

# It changes other architectures' tensors in ways that are not undone here.
_ARCHITECTURES = ("llama", "qwen2", "qwen3", "qwen3moe")
# What `transformers` leaves out of the config that it reads from a file.
_SIZES = {
    "attention.key_length": "head_dim",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
}
_KEYS = """
    vocab_size context_length block_count embedding_length feed_forward_length
    attention.head_count attention.head_count_kv attention.value_length
    attention.layer_norm_rms_epsilon rope.dimension_count rope.freq_base rope.scale_linear
    rope.scaling.type rope.scaling.factor rope.scaling.original_context_length
    rope.scaling.finetuned
"""
_DIVISORS = "rope_freqs.weight"


def _check_architecture(checkpoint: Checkpoint, files: GgufFiles) -> None:
    expect_one_of(f"the architecture of {checkpoint.path}", files.architecture, _ARCHITECTURES)


def read_config(checkpoint: Checkpoint, files: GgufFiles) -> Any:
    import transformers

    _check_architecture(checkpoint, files)
    for key in sorted(files.metadata.keys() - {*_KEYS.split(), *_SIZES}):
        raise Error(
            f"{checkpoint.path}: error: expected known metadata, but got "
            f"'{files.architecture}.{key}', which might change the math; pass a config"
        )
    found = transformers.PreTrainedConfig.get_config_dict(
        files.paths[0].parent, gguf_file=files.paths[0].name
    )[0]
    found |= {name: files.metadata[key] for key, name in _SIZES.items() if files.metadata.get(key)}
    if files.architecture == "llama" and files.metadata.get("expert_count"):
        found["model_type"] = "mixtral"
    # It sees only the first shard.
    found["tie_word_embeddings"] = "output.weight" not in checkpoint
    return transformers.AutoConfig.for_model(**found)


def _compute_frequencies(config: Any, rope: Mapping[str, Any]) -> Tensor:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = copy.deepcopy(config)
    config.rope_parameters = dict(rope)
    return ROPE_INIT_FUNCTIONS[rope["rope_type"]](config, "cpu")[0]


def _describe_divisors(checkpoint: Checkpoint, config: Any, rope: dict[str, Any]) -> dict[str, Any]:
    """The file has a divisor for each rotary frequency, where a config has a formula."""
    plain = _compute_frequencies(config, rope | {"rope_type": "linear", "factor": 1.0})
    divisors = checkpoint[_DIVISORS]
    if not isinstance(divisors, torch.Tensor) or divisors.shape != plain.shape:
        raise checkpoint.locate(_DIVISORS, f"expected {len(plain)} numbers for the model")
    llama = rope | {"rope_type": "llama3", "factor": float(divisors.max())}
    llama |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama |= {"original_max_position_embeddings": 8192}
    formula = llama if rope["rope_type"] == "default" else rope
    if torch.allclose(_compute_frequencies(config, formula) * divisors, plain, 1e-5, 0):
        return formula
    if rope["rope_type"] != "default":
        raise checkpoint.locate(_DIVISORS, f"expected it to agree with the config's {rope}")
    # This type takes any divisors.
    rope = rope | dict.fromkeys(("short_factor", "long_factor"), divisors.tolist())
    rope |= {"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0}
    return rope | {"original_max_position_embeddings": config.max_position_embeddings}


def _apply_rope(model: Any, checkpoint: Checkpoint, metadata: Mapping[str, Any]) -> None:
    """It goes into the config, so that it is saved. A config's own scaling prevails."""
    config = model.config
    rope = dict(config.rope_parameters)
    factor = metadata.get("rope.scaling.factor") or metadata.get("rope.scale_linear") or 1
    kind = metadata.get("rope.scaling.type", "linear")
    if rope["rope_type"] == "default" and factor != 1 and kind != "none":
        expect_one_of(f"the rope scaling of {checkpoint.path}", kind, ("linear", "yarn"))
        rope |= {"rope_type": kind, "factor": factor}
        if kind == "yarn":
            length = metadata.get("rope.scaling.original_context_length")
            rope["original_max_position_embeddings"] = length or config.max_position_embeddings
    size = 2 * len(model.base_model.rotary_emb.inv_freq)
    if (found := metadata.get("rope.dimension_count", size)) != size:
        raise Error(f"{checkpoint.path}: error: expected {size} rotary dimensions, but got {found}")
    if _DIVISORS in checkpoint:
        rope = _describe_divisors(checkpoint, config, rope)
    if rope != config.rope_parameters:
        config.rope_parameters = rope
        old = model.base_model.rotary_emb
        model.base_model.rotary_emb = type(old)(config).to(old.inv_freq.device)


def _pair_halves(target: str, heads: int, tensors: list[Tensor]) -> dict[str, Tensor]:
    """It interleaves the two halves of each head that a rotary embedding pairs up."""
    return {target: tensors[0].unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)}


def _join_experts(target: str, tensors: list[Tensor]) -> dict[str, Tensor]:
    return {target: torch.cat(tensors, 1)}


def plan_gguf(
    model: Any, state: Mapping[str, Tensor], checkpoint: Checkpoint, files: GgufFiles
) -> list[Group]:
    _check_architecture(checkpoint, files)
    _apply_rope(model, checkpoint, files.metadata)
    gguf, config = import_gguf(), model.config
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == files.architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}

    groups = []
    for target in state:
        owner, _, last = target.rpartition(".")
        sources, convert = [target], None
        if last == "gate_up_proj":
            sources = [f"{owner}.{half}_proj.weight" for half in ("gate", "up")]
            convert = functools.partial(_join_experts, target)
        elif last == "down_proj":
            sources = [f"{target}.weight"]
        elif files.architecture == "llama" and (count := heads.get(owner.rpartition(".")[2])):
            convert = functools.partial(_pair_halves, target, count)
        keys = [names.get_name(source, (".weight", ".bias")) for source in sources]
        if all(key in checkpoint for key in keys):
            groups.append(Group(keys, [target], convert))
    return groups
