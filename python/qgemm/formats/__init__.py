"""Quantized formats, and the tensors that are stored in them."""
