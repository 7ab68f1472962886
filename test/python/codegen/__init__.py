"""Tests of the kernels that the compiler generates."""
