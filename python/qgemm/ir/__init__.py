"""Builds MLIR. No other part of the package writes its text."""
