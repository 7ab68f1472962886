"""Every probe of the simulator, and the command that records them.

Run this file on an H100 to record their results in h100_vectors.npz. For each probe, that file
holds the first results and a digest of all of them. See --help for recording only new probes.
"""

import argparse
import hashlib
import itertools
import sys
from pathlib import Path

import numpy as np

import qgemm
from simulator.probes.memory import (
    add_atomics,
    add_block_instructions,
    add_cluster_sum,
    add_matrix_moves,
    add_prefetched_copy,
    add_tensor_copies,
)
from simulator.probes.products import add_mmas, add_opaque_mma, add_register_wgmma, add_warp_mmas
from simulator.probes.programs import add_llvm_programs
from simulator.probes.registers import (
    add_approximations,
    add_conversions,
    add_float_arithmetic,
    add_integer_arithmetic,
    add_packed_arithmetic,
    add_warp_instructions,
)
from simulator.probes.registry import KEPT_WORDS, PROBES

VECTORS = Path(__file__).parent / "simulator/h100_vectors.npz"


def summarize(words):
    """What is kept of a result: its start, then its digest."""
    digest = np.frombuffer(hashlib.sha256(words.tobytes()).digest(), np.uint32)
    return np.concatenate([words[:KEPT_WORDS], digest])


def record():
    parser = argparse.ArgumentParser(description="Records the results of the probes on an H100.")
    parser.add_argument("--new", action="store_true", help="keep the vectors that exist")
    parser.add_argument("--folder", type=Path, default=VECTORS.parent, help="where the file goes")
    options = parser.parse_args()
    vectors = dict(np.load(VECTORS)) if options.new else {}
    for name, probe in PROBES.items():
        if name in vectors or not probe.is_recorded:
            continue
        try:
            vectors[name] = summarize(probe.run("gpu"))
        except qgemm.Error as error:
            print(f"{name}: {error}")
    np.savez_compressed(options.folder / VECTORS.name, **vectors)
    wanted = sum(probe.is_recorded for probe in PROBES.values())
    print(f"{options.folder / VECTORS.name} has {len(vectors)} of {wanted} probes")
    return len(vectors) < wanted


add_conversions()
add_float_arithmetic()
add_approximations()
add_integer_arithmetic()
add_llvm_programs()
add_warp_instructions()
add_block_instructions()
add_tensor_copies()
add_mmas()
add_warp_mmas()
for form in [("bf16", 24, True), ("f16", 8, False), ("s8", 16, True), ("e4m3", 16, True)]:
    add_register_wgmma(*form)
for form in itertools.product((1, 2, 4), (False, True)):
    add_matrix_moves(*form)
add_packed_arithmetic()
for size in (2, 3, 7, 8):
    add_cluster_sum(size)
add_prefetched_copy()
for orders in itertools.product(("row", "col"), repeat=2):
    add_opaque_mma("f16", *orders, orders[0])
add_opaque_mma("bf16", "row", "col", "col")
add_atomics()

if __name__ == "__main__":
    sys.exit(record())
