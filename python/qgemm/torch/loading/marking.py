"""Tells `transformers` that a model has quantized modules."""

from typing import Any

METHOD = "qgemm"
VERSION = 1


def mark_quantized(model: Any) -> None:
    """Makes `save_pretrained` write a config that leads back here."""
    for module in model.modules():
        if hasattr(module, "save_pretrained") and hasattr(module, "config"):
            module.config.quantization_config = {"quant_method": METHOD, "version": VERSION}
            # Those to the original checkpoint's layout would cut or join packed arrays.
            module._weight_conversions = []
            return
