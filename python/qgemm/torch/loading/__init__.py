"""Fills models from checkpoints.

`transformers` builds its models, names their tensors and loads the plain ones. This package reads
the quantized ones, and puts them into quantized modules.
"""
