"""Tiny models of `transformers`, with random weights."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def make_model(kind="llama", **options):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 48, "head_dim": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    if kind == "gpt2":
        sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 48}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.for_model(kind, **sizes | ids | options)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(0, 0.3)
    return model
