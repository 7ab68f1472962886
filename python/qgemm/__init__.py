"""A compiler for quantized matrix multiplication on NVIDIA GPUs."""

from qgemm import epilogue
from qgemm.errors import Error
from qgemm.formats.format import Format
from qgemm.formats.sharding import shard
from qgemm.formats.spec import TensorSpec
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.fused import Fused
from qgemm.ops.linear import linear
from qgemm.ops.moe.call import SwiGLU, moe
from qgemm.ops.moe.router import Router
from qgemm.ops.quantize import dequantize, quantize
from qgemm.ops.rebase import RebasedTensor, rebase
from qgemm.runtime.device_array import DeviceArray
from qgemm.runtime.function import Function, compile, gpu_chip
from qgemm.runtime.library import library_path
from qgemm.runtime.program import check_indices
from qgemm.runtime.tuning import tune

__all__ = [
    "DeviceArray",
    "Error",
    "Format",
    "Function",
    "Fused",
    "QuantizedTensor",
    "RebasedTensor",
    "Router",
    "SwiGLU",
    "TensorSpec",
    "check_indices",
    "compile",
    "dequantize",
    "epilogue",
    "gpu_chip",
    "library_path",
    "linear",
    "moe",
    "quantize",
    "rebase",
    "shard",
    "tune",
]
