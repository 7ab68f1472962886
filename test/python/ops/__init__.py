"""Tests of the package's functions: quantize, linear, Fused and moe."""
