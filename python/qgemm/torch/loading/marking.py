"""Tells `transformers` that a model has quantized modules."""

from typing import Any

METHOD = "qgemm"
VERSION = 1


def mark_quantized(model: Any) -> None:
    """Makes `save_pretrained` write a config that leads back here."""
    owners = [module for module in model.modules() if hasattr(module, "save_pretrained")]
    for owner in owners:
        # Those to the original checkpoint's layout would cut or join packed arrays.
        owner._weight_conversions = []
    if owners and hasattr(owners[0], "config"):
        owners[0].config.quantization_config = {"quant_method": METHOD, "version": VERSION}
