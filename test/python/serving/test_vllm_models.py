"""Whole models, compiled by vLLM, against `transformers` with the same values."""

import json
import re

import pytest
import torch

pytest.importorskip("transformers")
import transformers

from qgemm.torch.compiler import fusion
from serving import hosting
from serving.checkpoints import EXPERTS, HIDDEN, SCHEMES, VOCABULARY, write


def stack_experts(values):
    name = "model.layers.0.mlp.experts"
    if f"{name}.0.up_proj.weight" not in values:
        return values
    gate, up, down = (
        torch.stack([values[f"{name}.{expert}.{part}_proj.weight"] for expert in range(EXPERTS)])
        for part in ("gate", "up", "down")
    )
    rest = {key: value for key, value in values.items() if not key.startswith(name)}
    return rest | {f"{name}.gate_up_proj": torch.cat([gate, up], 1), f"{name}.down_proj": down}


def compute_reference(folder, values, tokens):
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"], config["dtype"]
    config = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.load_state_dict(stack_experts(values))
    with torch.no_grad():
        return model(tokens[None]).logits[0]


def measure_error(folder, values, model, config, count):
    tokens = torch.randint(VOCABULARY, (count,))
    wanted = compute_reference(folder, values, tokens)
    return (hosting.compute_logits(model, config, tokens) - wanted).norm() / wanted.norm()


def test_a_shared_expert_joins_the_routed_ones(plugin, tmp_path, messages):
    values = write(tmp_path, "gptq", "qwen2_moe")
    config = hosting.configure(tmp_path)
    assert measure_error(tmp_path, values, hosting.load(config), config, 5) < 0.02
    assert messages[0].startswith("qgemm took 5 of 5")


@pytest.mark.parametrize(
    ("scheme", "architecture", "layers"), [("gptq", "llama", 4), ("fp8_blocks", "qwen3_moe", 3)]
)
def test_a_compiled_model_has_the_right_logits(
    plugin, tmp_path, monkeypatch, caplog, messages, scheme, architecture, layers
):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    programs, usual = [], fusion.start_compiling
    monkeypatch.setattr(fusion, "start_compiling", lambda t, d: programs.append(t) or usual(t, d))
    values = write(tmp_path, scheme, architecture)
    options = {"enforce_eager": False, "compilation_config": {"cudagraph_mode": "NONE"}}
    config = hosting.configure(tmp_path, **options)
    # Configuring vLLM may reset the level.
    caplog.set_level("DEBUG", "vllm.qgemm")
    model = hosting.load(config)
    for count in (20, 7, 1):
        error = measure_error(tmp_path, values, model, config, count)
        assert error < 0.02 + 4 * SCHEMES[scheme].noise
    assert messages[0].startswith(f"qgemm took {layers} of {layers}")
    # In the graph for few rows, the products have taken in the norms and the activation.
    report = "\n".join(messages[1:])
    assert "not fused" not in report
    assert len(re.findall("(?:before|after): .*rsqrt", report)) >= 2
    if architecture == "llama":
        assert len(re.findall("after: .*exp", report)) == 1
        # No user has allowed another rounding, so the MLP's norm stays whole.
        assert "before: 2 convert_element_type, pow, mean, add, rsqrt, 2 mul\n" in report
        # Nor are the weights rounded.
        assert {*re.findall(r"qgemm.dequantize.* -> tensor<.*x(\w+)>", "".join(programs))} == {
            "f32"
        }
    else:
        assert f"{EXPERTS}x{HIDDEN}" in report
