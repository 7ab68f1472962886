"""What a probe is, and the table that holds them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from support.simulator_kernels import Kernel, ptx

KEPT_WORDS = 256


@dataclass
class Probe:
    kernel: Kernel
    make_source: Callable[[], np.ndarray]
    # For an approximation: its type, and the relative and absolute error that it may have.
    tolerance: tuple | None = None
    # Compares the result with a NumPy reference, so that the probe needs no recorded vector.
    check: Callable[[np.ndarray], None] | None = None
    # Whether the simulator is to give an H100's bits.
    is_recorded: bool = True

    def run(self, backend):
        return self.kernel.run(self.make_source(), backend)


PROBES = {}


def add_ptx(name, text, source=lambda: np.arange(64, dtype=np.uint32), **launch):
    PROBES[name] = Probe(Kernel(ptx(text), **launch), source)


def add_referenced(name, kernel, source, expected):
    check = partial(np.testing.assert_array_equal, desired=expected.ravel().view(np.uint32))
    PROBES[name] = Probe(kernel, lambda: source, check=check)
