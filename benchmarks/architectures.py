"""Loads, quantizes and reloads every causal language model that transformers can build small.

    python benchmarks/architectures.py                # all of them; needs no GPU
    python benchmarks/architectures.py llama mixtral  # some, by their model types

A model counts if transformers itself can shrink, run, save and reload it.
"""

import argparse
import contextlib
import copy
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import qgemm.torch
from qgemm.torch.models import summarize

AUTO = transformers.AutoModelForCausalLM
FORMAT = "int8_row"
MOST_PARAMETERS = 20_000_000
# The settings that make a model small, under the names that configs have for them.
SMALL: dict[Any, str] = {
    128: """vocab_size encoder_vocab_size decoder_vocab_size vocab_size_per_layer_input
        max_position_embeddings n_positions""",
    64: """hidden_size n_embd d_model emb_dim embed_dim embedding_size dim word_embed_proj_dim
        intermediate_size intermediate_size_mlp n_inner d_inner ffn_dim ffn_hidden_size dff d_ff
        decoder_ffn_dim encoder_ffn_dim dim_ff lru_width attention_hidden_size""",
    32: """head_dim v_head_dim d_head kv_channels moe_intermediate_size expert_ffn_hidden_size
        shared_intermediate_size shared_expert_intermediate_size q_lora_rank kv_lora_rank
        moe_shared_expert_intermediate_size""",
    16: """qk_rope_head_dim qk_nope_head_dim rotary_dim hidden_size_per_layer_input state_size
        mamba_d_state ssm_state_size mamba_chunk_size chunk_size""",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num",
    2: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth
        num_attention_heads n_head n_heads num_key_value_heads decoder_attention_heads
        encoder_attention_heads num_experts_per_tok moe_topk moe_k top_k_experts""",
    1: "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id",
    0: "num_kv_shared_layers",
}
HYBRID = {"num_hidden_layers": 4, "layers_block_type": ["mamba", "hybrid"] * 2}
# Settings that depend on those.
SPECIAL: dict[str, dict[str, Any]] = {
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1},
    "gpt_neo": {"num_layers": 2, "num_heads": 2, "attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "longcat_flash": {"head_dim": 16},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "mimo_v2_flash": {"num_attention_heads": 4, "head_dim": 48},
    "xmod": {"default_language": "en_XX"},
    "zamba": HYBRID | {"attention_hidden_size": 128},
    "zamba2": HYBRID | {"attention_hidden_size": 128, "head_dim": 64},
    "zaya": {"num_experts_per_tok": 1},
}


def shrink(config: Any, layers: int) -> Any:
    usual = config.to_dict()
    names = usual.keys() | config.attribute_map.keys()
    sizes = {name: size for size, each in SMALL.items() for name in each.split() if name in names}
    if "qk_rope_head_dim" in sizes:
        sizes.pop("head_dim", None)
    for name in ("num_hidden_layers", "n_layer", "num_layers"):
        sizes |= {name: layers} if name in sizes else {}
    for name in config.sub_configs:
        if inner := getattr(config, name, None):
            small = shrink(inner, layers)
            sizes[name] = {"model_type": small.model_type} | small.to_dict()
    return type(config)(**sizes | SPECIAL.get(config.model_type, {}))


def run(model: Any) -> Any:
    torch.manual_seed(0)
    return model(input_ids=torch.tensor([[3, 17, 5, 42]]), use_cache=False).logits


def build(kind: str, folder: Path) -> Any:
    """Saves a small model, and returns it as transformers reloads it. Hybrids need more layers."""
    for layers in (2, 4, 8):
        try:
            config = shrink(transformers.AutoConfig.for_model(kind), layers)
            with torch.device("meta"):
                if AUTO.from_config(copy.deepcopy(config)).num_parameters() > MOST_PARAMETERS:
                    return None
            torch.manual_seed(0)
            AUTO.from_config(config, dtype=torch.float32).save_pretrained(folder)
            model, report = AUTO.from_pretrained(folder, output_loading_info=True)
            if not any(report.values()) and run(model).isfinite().all():
                return model
        except Exception:
            continue
    return None


def list_types(model: Any) -> dict[str, Any]:
    return {name: each.dtype for name, each in (*model.named_parameters(), *model.named_buffers())}


def compare(step: str, model: Any, expected: Any) -> None:
    """Even PyTorch's own sums depend on how their operands are aligned."""
    error = (run(model) - expected).abs().max() / expected.abs().max()
    if not error < 1e-4:
        raise AssertionError(f"the logits are off by {error:.1e} after {step}")


def check(theirs: Any, folder: Path) -> str:
    """Returns a note on experts that stay plain, or else nothing."""

    def load(path: Path, *format: str, dtype: Any = torch.float32) -> Any:
        return qgemm.torch.from_pretrained(path, *format, dtype=dtype, device="cpu", progress=False)

    compare("loading", model := load(folder), run(theirs))
    ours, usual = load(folder, dtype=torch.float16), AUTO.from_pretrained(folder, dtype="float16")
    if others := list_types(ours).items() ^ list_types(usual).items():
        # That is right only where the usual types do not work together.
        run(ours)
        with contextlib.suppress(RuntimeError):
            run(usual)
            raise AssertionError(f"the types differ in a model of float16: {others}")

    qgemm.torch.quantize_model(model, FORMAT, progress=False)
    for name, _ in list(theirs.named_parameters(remove_duplicate=False)):
        owner, _, key = name.rpartition(".")
        decoded = torch.nn.Parameter(getattr(model.get_submodule(owner), key).clone())
        setattr(theirs.get_submodule(owner), key, decoded)
    compare("quantizing", model, expected := run(theirs))
    compare("quantizing while loading", load(folder, FORMAT), expected)
    model.save_pretrained(saved := folder / "saved")
    compare("reloading", load(saved), expected)
    compare("reloading through transformers", AUTO.from_pretrained(saved), expected)
    return "".join(re.findall(r"Left alone \(experts.*", summarize(model)))


def try_model(kind: str) -> str | None:
    """The note of `check`, or None if it cannot be built. Raises an error if qgemm fails on it."""
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        theirs = build(kind, Path(folder))
        return None if theirs is None else check(theirs, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="TYPE")
    kinds = parser.parse_args().kinds or list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    passed = failed = 0
    for kind in kinds:
        try:
            passed += (note := try_model(kind)) is not None
            print(f"{kind}:", "cannot be built small" if note is None else f"ok {note}", flush=True)
        except Exception as error:
            failed += 1
            print(f"{kind}: FAILED: {type(error).__name__}: {error!s:.300}", flush=True)
    print(
        f"{passed} of {passed + failed} pass; {len(kinds) - passed - failed} cannot be built small"
    )
    raise SystemExit(passed < 0.98 * (passed + failed))


if __name__ == "__main__":
    main()
