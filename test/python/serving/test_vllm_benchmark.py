"""The models of benchmarks/vllm_engine.py, made small."""

import json

import pytest
import torch

import benchmarking.benchmark_runs  # noqa: F401

from serving import hosting
from workloads.served_models import MODELS, register_random_loader

SMALL = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}


@pytest.mark.parametrize("name", MODELS)
def test_its_weights_are_quantized_and_of_a_usual_size(plugin, tmp_path, messages, name):
    config = MODELS[name].config | SMALL
    config |= dict.fromkeys(config.keys() & {"num_experts", "num_local_experts"}, 8)
    (tmp_path / "config.json").write_text(json.dumps(config))
    register_random_loader()
    model = hosting.load(hosting.configure(tmp_path, load_format="random"))
    count = {"qwen3_fp8": 3, "gpt_oss": 1}.get(name, 4)
    assert messages[0].startswith(f"qgemm took {count} of {count} ")
    for layer in model.modules():
        if product := getattr(getattr(layer, "quant_method", None), "product", None):
            module = product.modules[0]
            weight = module.down_proj if hasattr(module, "down_proj") else module.weight
            assert 0.003 < weight.to(torch.float32).std() < 0.008
