"""Tests of what the compiler reads: text, bytecode, standard dialects and ONNX."""
