"""The exception that the package raises."""


class Error(Exception):
    """Bad input to qgemm, or a failure of the GPU."""
