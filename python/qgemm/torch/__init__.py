"""Quantized modules, models and checkpoints for PyTorch. Importing it registers the custom ops."""

import contextlib

from qgemm.torch import ops  # noqa: F401
from qgemm.torch._products import SlowPathWarning
from qgemm.torch.checkpoints import Checkpoint, from_subclass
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
    "load_checkpoint",
    "quantize_model",
]

# `transformers` is optional. With it, this registers the config.
with contextlib.suppress(ImportError):
    from qgemm.torch.loading.quantizer import QGemmConfig as QGemmConfig

    __all__ += ["QGemmConfig"]
