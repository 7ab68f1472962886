"""Linear layers as a model calls them, with repacked weights."""

from harness.contenders import Kernel
from workloads import fused, linear

# The fused kernel quantizes to FP8, whose check holds for one row as it does for thousands.
FUSED = "fused"
# The other products, and their weights.
FORMATS = {
    "fp8": linear.FP8_PRODUCT,
    "bf16": linear.BF16_PRODUCT,
    "int4": "int4_1x128_bf16",
    "int4_per_32": "int4_1x32_bf16",
    "int8": "int8_1x128_bf16",
    "nvfp4": "nvfp4",
    "mxfp4": "mxfp4",
}
PRODUCTS = [FUSED, *FORMATS]


def make_kernel(product: str, m: int, n: int, k: int, dynamic: bool = True) -> Kernel:
    """A `dynamic` program does not depend on `m`. `n` counts the rows of gate and up alike."""
    if product == FUSED:
        return fused.make_kernel("FP8", m, n // 2, k, dispatches=True, dynamic=dynamic)
    format = FORMATS[product]
    work = linear.Work(format, m, n, k, repacked=format not in linear.PRODUCTS, dynamic=dynamic)
    return linear.make_kernel(format, work, counts_activations=True)
