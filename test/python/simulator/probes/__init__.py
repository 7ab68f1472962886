"""Kernels that run one instruction each, and the inputs to give them."""
