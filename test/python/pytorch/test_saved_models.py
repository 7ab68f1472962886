"""Models that release 0.1.0 saved, and the logits that it computed with them."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SAVED = Path(__file__).parents[2] / "fixtures" / "v1" / "model"
TOKENS = torch.tensor([[1, 14, 7, 3]])


def assert_logits(model, name):
    expected = safetensors.load_file(SAVED / "logits.safetensors")[name]
    torch.testing.assert_close(model(TOKENS).logits, expected, rtol=1e-5, atol=1e-5)


def make_unquantized(name):
    config = transformers.AutoConfig.from_pretrained(SAVED / name)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "linears"), [("llama", 7), ("gpt2", 4), ("gpt_neox", 4), ("mixed", 8)]
)
def test_a_folder_opens(name, linears):
    """`mixed` is in shards, and has an embedding, an input order and input scales."""
    for model in (
        qt.from_pretrained(SAVED / name, dtype=torch.float32, device="cpu", progress=False),
        qt.load_checkpoint(make_unquantized(name), SAVED / name, progress=False),
    ):
        assert sum(isinstance(m, qt.QuantizedLinear) for m in model.modules()) == linears
        assert_logits(model, name)


def test_transformers_opens_a_folder_with_our_config():
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SAVED / "mixed", quantization_config=qt.QGemmConfig(progress=False)
    )
    assert_logits(model, "mixed")


def test_a_state_dict_opens():
    model = qt.quantize_model(make_unquantized("llama"), "nvfp4", progress=False)
    model.load_state_dict(torch.load(SAVED / "llama.pt", weights_only=True))
    assert_logits(model, "llama")
