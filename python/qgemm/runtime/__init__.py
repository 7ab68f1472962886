"""Compiles MLIR with libqgemm.so, and calls the result on arrays."""
