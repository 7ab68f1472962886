"""Launches and logits of small models under the back end, with its kernels in the simulator."""

import functools

import pytest

import qgemm
from pytorch.tiny_models import make_model, torch, transformers

SIZES = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 128, "vocab_size": 256}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
GEMMA = {"layer_types": ["full_attention"], "head_dim": 256}


@pytest.fixture(autouse=True)
def simulator(monkeypatch):
    from qgemm.torch import _programs

    torch._dynamo.reset()
    _programs.start_compiling.cache_clear()
    monkeypatch.setattr(_programs, "compile", functools.partial(qgemm.compile, backend="sim"))
    with torch.no_grad():
        yield
    _programs.start_compiling.cache_clear()


def run(kind, format, shape, activations=None, defer_norms=False, **options):
    """Returns the fusions of a step after a prompt, once the step matches the eager model's."""
    from qgemm.torch.compiler.backend import fuse_without_inductor

    model = make_model(kind, **SIZES | options)
    for parameter in model.parameters():
        parameter.normal_(float(parameter.ndim == 1), 0.05)
    model.bfloat16()
    qgemm.torch.quantize_model(model, format, skip=(), activations=activations, progress=False)

    def step(tokens, cache):
        logits = model(tokens, past_key_values=cache).logits
        return logits, logits.argmax(-1)

    caches = [transformers.StaticCache(config=model.config, max_cache_len=64) for _ in range(2)]
    for cache in caches:
        step(torch.tensor([[1, 2]] * shape[0]), cache)
    tokens, fusion = torch.randint(256, shape), qgemm.torch.FusionPass(defer_norms=defer_norms)
    compiled = torch.compile(step, backend=fuse_without_inductor(fusion), fullgraph=True)
    (logits, best), (expected, _) = compiled(tokens, caches[0]), step(tokens, caches[1])
    assert torch.equal(best, logits.argmax(-1))
    # Sums in another order flip a few roundings, each by 2^-8 of a value, or by 2^-4 in FP8.
    limit = 0.03 if activations else 0.01
    layers = [cache.layers[0] for cache in caches]
    pairs = [(logits, expected), *([getattr(x, n) for x in layers] for n in ("keys", "values"))]
    for found, wanted in pairs:
        assert (found - wanted).float().norm() < limit * wanted.float().norm()
    (report,) = fusion.reports
    return report.fusions


def count(fusions, op):
    return sum((fusion.before + fusion.after).count(op) for fusion in fusions)


@pytest.mark.parametrize(
    ("kind", "format", "batch", "options", "launches", "norms"),
    [
        ("llama", "int4_1x128_bf16", 1, {}, [1, 1, 1, 1], 3),
        ("qwen3", "nvfp4", 2, {}, [1, 1, 1, 1], 5),
        ("gemma3_text", "int4_1x128_bf16", 1, GEMMA, [1, 1, 1, 1], 7),
        ("phi3", "fp8_row", 3, {"defer_norms": True}, [1, 1, 1, 1], 3),
        ("qwen3_moe", "int4_1x128_bf16", 1, EXPERTS, [1, 1, 1], 5),
    ],
    ids=["llama", "qwen3", "gemma3", "phi3", "experts"],
)
def test_a_decoding_layer_is_one_launch_for_each_product(
    kind, format, batch, options, launches, norms
):
    """The experts have launches of their own, after their router's."""
    *layer, head = fusions = run(kind, format, (batch, 1), **options)
    assert [fusion.launches for fusion in layer] == launches
    assert [count(layer[:1], op) for op in ("cat", "index_put")] == [2, 2]
    assert count(fusions, "rsqrt") == norms
    assert (head.after[-1], head.launches) == ("argmax", 2)


def test_a_norm_and_its_quantization_are_one_more_launch_with_many_rows():
    *layer, _ = fusions = run("qwen2", "fp8_row", (2, 20), "fp8_row")
    assert [fusion.launches for fusion in layer] == [2, 2, 2, 2]
    assert [count(fusions, op) for op in ("rsqrt", "index_put")] == [3, 2]
