"""The plugin for vLLM, which calls `register` in each of its processes."""

import logging
import os

SWITCH = "VLLM_QGEMM"
# A regular expression for the names of layers to leave alone.
SKIP = "VLLM_QGEMM_SKIP"

# vLLM shows only the loggers below its own.
log = logging.getLogger("vllm.qgemm")


def register() -> None:
    """Does nothing, and imports nothing, unless the switch is on."""
    if (switch := os.environ.get(SWITCH) or "0") != "1":
        if switch != "0":
            log.warning("qgemm stays off: expected %s to be 0 or 1, but got %r", SWITCH, switch)
        return
    try:
        from qgemm.vllm import _internals

        _internals.check_interfaces()
    except (ImportError, AttributeError, TypeError) as problem:
        log.warning("qgemm stays off, because this vLLM's interfaces differ: %s", problem)
        return
    _internals.install()
