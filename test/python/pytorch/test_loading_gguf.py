"""GGUF files as llama.cpp writes them, with no config.json beside them."""

import pytest

import qgemm
from pytorch.tiny_models import make_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
gguf = pytest.importorskip("gguf")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TOKENS = torch.tensor([[1, 40, 17, 5]])
POSITIONS = torch.tensor([[0, 700, 2500, 4000]])
OPTIONS = {"dtype": torch.float32, "device": "cpu", "progress": False}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


def write(path, model, architecture, describe=lambda writer: None):
    """The model gets the values of the file."""
    config, writer = model.config, gguf.GGUFWriter(path, architecture)
    writer.add_block_count(1)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 1)
    tensors = dict(model.named_parameters())
    if experts := getattr(model.model.layers[0].mlp, "experts", None):
        writer.add_expert_count(len(experts.down_proj))
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(experts.down_proj.shape[2])
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.ndim < 3}
        stacks = *experts.gate_up_proj.chunk(2, 1), experts.down_proj
        for name, stack in zip(("gate", "up", "down"), stacks, strict=True):
            tensors[f"blk.0.ffn_{name}_exps.weight"] = stack
    for name, tensor in tensors.items():
        values, kind = tensor.contiguous().numpy(), None
        if values.ndim > 1 and "gate.weight" not in name:
            kind = gguf.GGMLQuantizationType["Q5_1" if "down" in name else "Q4_0"]
            values = gguf.quantize(values, kind)
            tensor.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[1]).swapaxes(1, 2)
            values = values.reshape(-1, values.shape[-1])
        writer.add_tensor(names.get_name(name, (".weight",)) or name, values, raw_dtype=kind)
    describe(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def assert_close(model, expected):
    """An angle at position 4000 has an error of 4000 * 2^-23."""
    mask = torch.ones_like(TOKENS)
    actual, wanted = (m(TOKENS, mask, position_ids=POSITIONS).logits for m in (model, expected))
    torch.testing.assert_close(actual, wanted, rtol=0, atol=1e-3)


@pytest.mark.parametrize("length", [8192, 64])
def test_rope_freqs(tmp_path, length):
    """8192 is the length of Llama 3.1."""
    rope = LLAMA_3 | {"original_max_position_embeddings": length}
    original = make_model(rope_parameters=rope, max_position_embeddings=16384)
    divisors = 5e5 ** -(torch.arange(0, 16, 2) / 16) / original.model.rotary_emb.inv_freq
    path = tmp_path / "model.gguf"
    write(path, original, "llama", lambda w: w.add_tensor("rope_freqs.weight", divisors.numpy()))
    theirs = transformers.AutoConfig.from_pretrained(tmp_path, gguf_file=path.name, head_dim=16)
    for config in (original.config, theirs, None):
        assert_close(model := qt.from_pretrained(path, config=config, **OPTIONS), original)
    model.save_pretrained(tmp_path / "saved")
    assert_close(qt.from_pretrained(tmp_path / "saved", **OPTIONS), original)
    plain = transformers.AutoModelForCausalLM.from_config(theirs).eval()
    assert_close(qt.load_checkpoint(plain, path, progress=False), original)

    original.config.rope_parameters["factor"] = 4.0
    with pytest.raises(qgemm.Error, match=r"'rope_freqs\.weight': expected it to agree"):
        qt.from_pretrained(path, config=original.config, **OPTIONS)


def test_yarn_and_a_tied_head(tmp_path):
    def describe(writer):
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(4.0)
        writer.add_rope_scaling_orig_ctx_len(8192)

    rope = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0}
    rope["original_max_position_embeddings"] = 8192
    original = make_model("qwen3", rope_parameters=rope, head_dim=32, tie_word_embeddings=True)
    write(path := tmp_path / "model.gguf", original, "qwen3", describe)
    (tmp_path / "config.json").write_text('{"model_type": "qwen3"}')
    assert_close(model := qt.from_pretrained(path, **OPTIONS), original)
    assert isinstance(model.lm_head, qt.QuantizedLinear)

    write(path, original, "qwen3", lambda writer: writer.add_rope_scaling_attn_factors(2.0))
    with pytest.raises(qgemm.Error, match=r"got 'qwen3\.rope\.scaling\.attn_factor'"):
        qt.from_pretrained(path, **OPTIONS)


@pytest.mark.parametrize(
    ("kind", "architecture", "options"),
    [
        ("qwen3_moe", "qwen3moe", {"moe_intermediate_size": 32, "norm_topk_prob": True}),
        ("mixtral", "llama", {}),
    ],
)
def test_experts(tmp_path, kind, architecture, options):
    original = make_model(kind, num_local_experts=3, num_experts_per_tok=2, **options)
    write(path := tmp_path / "model.gguf", original, architecture)
    assert_close(model := qt.from_pretrained(path, **OPTIONS), original)
    assert isinstance(model.model.layers[0].mlp.experts, qt.QuantizedExperts)
