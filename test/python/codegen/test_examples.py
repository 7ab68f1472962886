"""Every example compiles to one clean kernel, and computes what the evaluator says."""

import itertools
import json
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.element_types import DTYPES
from support.gemm_programs import BF16, NVFP4, Gemm, count_launches
from support.gemm_reference import assert_same_bits
from support.known_chips import ALL_CHIPS, CHIPS
from support.moving_programs import Program

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.mlir"))
LAYERS = sorted((Path(__file__).parents[3] / "examples/moe").glob("*.mlir"))
PRODUCTS = [path for path in EXAMPLES if "qgemm.matmul" in path.read_text()]
TWO_LAUNCHES = ["lora_linear", "repack_int4"]
TWO_FOR_MANY_ROWS = [
    "int8_zero_points_requantize",
    "norm_int4_swiglu",
    "weights_int4_int8_activations",
]


def assert_assembles_cleanly(ptx, tool, tmp_path, chip="sm_90a"):
    source = tmp_path / "kernel.ptx"
    source.write_text(ptx)
    ptxas = "ptxas-12" if chip == "sm_70" else "ptxas"
    report = tool(ptxas, "-v", f"-arch={chip}", source, "-o", tmp_path / "kernel.cubin").stderr
    clean = " 0 bytes spill stores, 0 bytes spill loads"
    assert report.count(clean) == ptx.count(".entry ") > 0, report
    assert not re.search(r"C75\d\d", report), report


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_call_of_an_example_is_one_clean_kernel(path, tool, tmp_path):
    text = path.read_text()
    lowering = tool("qgemm-opt", path, "--qgemm-lower-to-nvvm=chip=sm_90a")
    assert "general path" not in lowering.stderr
    lowered = lowering.stdout
    ptx = tool("qgemm-translate", "--emit-ptx", input=lowered).stdout
    if written := len(re.findall(r"^ *gpu\.func ", text, re.MULTILINE)):
        assert ptx.count(".entry ") == written
    else:
        plan = json.loads(tool("qgemm-translate", "--emit-plan", input=lowered).stdout)
        expected = 2 if path.stem in TWO_LAUNCHES else 1
        assert count_launches(plan) == ({1, 2} if path.stem in TWO_FOR_MANY_ROWS else {expected})
    if "matmul" in text:
        assert "wgmma.mma_async" in ptx
        assert "cp.async.bulk.tensor" in ptx
    assert_assembles_cleanly(ptx, tool, tmp_path)


def list_targets():
    """Each example takes two other chips, or all of them with QGEMM_TEST_ALL_CHIPS=1."""
    others = [chip for chip in ALL_CHIPS if chip != "sm_90a"]
    turns = itertools.cycle(others)
    for path in EXAMPLES + LAYERS:
        takes_all = os.environ.get("QGEMM_TEST_ALL_CHIPS") == "1"
        chips = others if takes_all else [next(turns), next(turns)]
        for chip in [*chips, "sm_90a"] if path in LAYERS else chips:
            yield pytest.param(path, chip, id=f"{path.stem}-{chip}")


@pytest.mark.parametrize(("path", "chip"), list(list_targets()))
def test_an_example_assembles_for_every_chip_without_spills(path, chip, tool, tmp_path):
    lowered = tool("qgemm-opt", path, f"--qgemm-lower-to-nvvm=chip={chip}")
    # Only bf16, and f32 in pieces of it, is beyond the oldest tensor cores.
    assert "general path" not in lowered.stderr or chip in CHIPS[:2]
    ptx = tool("qgemm-translate", "--emit-ptx", input=lowered.stdout).stdout
    assert_assembles_cleanly(ptx, tool, tmp_path, chip)


def test_a_heavy_epilogue_does_not_spill(tool, tmp_path):
    gemm = Gemm(2048, 4096, BF16, BF16, "runs_of_1", "geglu", (BF16, NVFP4))
    ptx = qgemm.compile(gemm.text(), chip="sm_90a", backend="eval").ptx
    assert_assembles_cleanly(ptx, tool, tmp_path)


def test_rope_does_not_spill_with_weights_in_registers(tool, tmp_path):
    p = Program(1)
    c = p.product(384)
    results = [p.rotate_halves(p.slice(c, 0, 256), 128), p.slice(c, 256, 128)]
    schedule = "atom = wgmma_swapped, rows = 256, columns = 128"
    text = p.finish(results, f"qgemm.schedule = #qgemm.schedule<{schedule}>")[0]
    assert_assembles_cleanly(qgemm.compile(text, "sm_90a", "eval").ptx, tool, tmp_path)


def shrink(text):
    """Divides N and K by 8, in types and in the sizes of slices and reshapes."""

    def divide(place):
        # The 16 of 256x16 is the length of a pair of runs, and stays.
        extent = r"(?<![a-wA-Z\d])(?<!256x)(?<!256, )\d\d+"
        return re.sub(extent, lambda number: str(int(number[0]) // 8), place[0])

    return re.sub(r"tensor<[^>]*>|(extract_slice|output_shape) .*", divide, text)


def exact_arguments(text, m):
    """Small integers and powers of two, whose sums are exact and near the activations' knees."""
    random = np.random.default_rng(0)
    signature = text[text.index("func.func") :].split(")")[0]
    arguments = []
    for name, extents, element in re.findall(r"%(\w+): tensor<((?:[?\d]+x)*)(\w+)>", signature):
        shape = [m if extent == "?" else int(extent) for extent in extents.split("x")[:-1]]
        if name == "g" or "scale" in name:
            values = 2.0 ** random.integers(-2, 1, shape)
        elif name.startswith("packed"):
            values = random.integers(0, 2**32, shape)
        else:
            values = random.integers(-2, 3, shape, np.int8) / np.float32(2)
        arguments.append(np.asarray(values).astype(DTYPES[element]))
    if "%x format(#int8)" in text:
        # The scale of each block of activations is then a power of two.
        arguments[0][:, ::32] = 127 / 2
    return arguments


@pytest.mark.parametrize("path", PRODUCTS, ids=lambda path: path.stem)
def test_an_example_agrees_with_the_evaluator(device_backend, path):
    text = path.read_text() if device_backend == "gpu" else shrink(path.read_text())
    functions = [qgemm.compile(text, backend=backend) for backend in (device_backend, "eval")]
    for m in (7, 131):
        results = [function(*exact_arguments(text, m)) for function in functions]
        assert_agreement(text, *(each if isinstance(each, tuple) else (each,) for each in results))


def assert_agreement(text, found, expected):
    if not re.search(r"math\.(exp|erf|rsqrt)", text):
        assert_same_bits(found, expected)
        return
    # These functions differ in their last bits, which now and then tips a later rounding.
    for got, wanted in zip(found, expected, strict=True):
        assert wanted.view(np.uint8).any()
        if wanted.itemsize == 1:
            assert np.mean(got.view(np.uint8) != wanted.view(np.uint8)) < 0.005
        else:
            step = max(float(ml_dtypes.finfo(wanted.dtype).eps), 2**-18)
            np.testing.assert_allclose(np.float32(got), np.float32(wanted), rtol=step, atol=2**-14)
