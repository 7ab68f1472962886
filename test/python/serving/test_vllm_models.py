"""Whole models, compiled by vLLM, against `transformers` with the same values."""

import json
import re

import pytest
import torch

pytest.importorskip("transformers")
import transformers

from serving import hosting
from serving.checkpoints import SCHEMES, VOCABULARY, write


def compute_reference(folder, values, tokens):
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"], config["dtype"]
    config = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.load_state_dict(values)
    with torch.no_grad():
        return model(tokens[None]).logits[0]


@pytest.mark.parametrize("scheme", ["gptq", "fp8_blocks"])
def test_a_compiled_model_has_the_right_logits(
    plugin, tmp_path, monkeypatch, caplog, messages, scheme
):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    caplog.set_level("DEBUG", "vllm.qgemm")
    values = write(tmp_path, scheme, "llama")
    options = {"enforce_eager": False, "compilation_config": {"cudagraph_mode": "NONE"}}
    config = hosting.configure(tmp_path, **options)
    model = hosting.load(config)
    for count in (20, 7, 1):
        tokens = torch.randint(VOCABULARY, (count,))
        wanted = compute_reference(tmp_path, values, tokens)
        error = (hosting.compute_logits(model, config, tokens) - wanted).norm() / wanted.norm()
        assert error < 0.02 + 4 * SCHEMES[scheme].noise
    assert messages[0].startswith("qgemm took 4 of 4")
    # In the graph for few rows, the products have taken in the norms and the activation.
    report = "\n".join(messages[1:])
    assert "not fused" not in report
    assert len(re.findall("(?:before|after): .*rsqrt", report)) >= 2
    assert len(re.findall("after: .*exp", report)) == 1
