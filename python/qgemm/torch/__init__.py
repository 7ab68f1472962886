"""Quantized modules, models and checkpoints for PyTorch. Importing it registers the custom ops."""

from typing import Any

from qgemm.torch import ops  # noqa: F401
from qgemm.torch._products import SlowPathWarning
from qgemm.torch.checkpoints import Checkpoint, from_subclass, from_tensors
from qgemm.torch.experts import QuantizedExperts
from qgemm.torch.loading.api import from_pretrained, load_checkpoint
from qgemm.torch.loading.registration import register_on_use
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
    "load_checkpoint",
    "quantize_model",
]

register_on_use()


def __getattr__(name: str) -> Any:
    """The config derives from a class of `transformers`, which is optional and slow to import."""
    if name != "QGemmConfig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from qgemm.torch.loading.quantizer import QGemmConfig

    return QGemmConfig
