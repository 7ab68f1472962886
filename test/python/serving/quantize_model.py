"""Quantizes a pretrained model to INT4 with compressed-tensors, for test_vllm_server.py.

python quantize_model.py HuggingFaceTB/SmolLM2-135M-Instruct FOLDER
"""

import sys

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoModelForCausalLM, AutoTokenizer

GROUP = 64


def main(name, folder):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    weights = {"num_bits": 4, "strategy": "group", "group_size": GROUP}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            bounds = module.weight.data.unflatten(1, (-1, GROUP)).aminmax(dim=2)
            module.weight_scale.data.copy_(calculate_qparams(*bounds, scheme.weights)[0])
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="60MB")
    compressor.update_config(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
