"""Quantized modules, models and checkpoints for PyTorch. Importing it registers the custom ops."""

import importlib
from typing import Any

from qgemm.torch import ops  # noqa: F401
from qgemm.torch._joining import join_weights
from qgemm.torch._products import SlowPathWarning
from qgemm.torch._registration import register_on_use
from qgemm.torch.checkpoints import Checkpoint, from_subclass, from_tensors
from qgemm.torch.experts import QuantizedExperts
from qgemm.torch.loading.api import from_pretrained, load_checkpoint
from qgemm.torch.mlp import FusedMLP, GatedMLP
from qgemm.torch.models import quantize_model
from qgemm.torch.modules import Activations, QuantizedEmbedding, QuantizedLinear, Weight
from qgemm.torch.parallel import ColumnParallelLinear, ParallelExperts, RowParallelLinear

__all__ = [
    "Activations",
    "Checkpoint",
    "ColumnParallelLinear",
    "FusedMLP",
    "GatedMLP",
    "ParallelExperts",
    "QuantizedEmbedding",
    "QuantizedExperts",
    "QuantizedLinear",
    "RowParallelLinear",
    "SlowPathWarning",
    "Weight",
    "from_pretrained",
    "from_subclass",
    "from_tensors",
    "join_weights",
    "load_checkpoint",
    "quantize_model",
]

# They need `transformers`, which is optional, or Inductor. Both are slow to import.
_LAZY = {
    "QGemmConfig": "loading.quantizer",
    "FusionPass": "compiler.fusion",
    "explain": "compiler.backend",
}

register_on_use()


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
