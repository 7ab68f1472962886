"""The functions of the package that compile a program on first use."""
