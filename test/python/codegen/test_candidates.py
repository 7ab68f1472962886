"""The tiles, splits, streams and stores that the enumerator offers, accepts and refuses."""

import re
from dataclasses import replace

import numpy as np
import pytest

import qgemm
from codegen.test_overlaps import DECODED, GATED, INT4, UNSCALED
from codegen.test_schedules import compile_with
from qgemm.formats.format import get_format
from qgemm.ops.linear import Linear
from support.gemm_programs import BF16, FP8_128X128, INT8, NVFP4, Gemm
from support.gemm_reference import assert_same_bits, exact_case

PRODUCTS = {
    "fp8": Gemm(384, 2176, outputs=(BF16,)),
    "gated": Gemm(128, 2176, gate_up="halves", epilogue="reglu", outputs=(NVFP4,)),
    "int4": Gemm(256, 2176, BF16, INT4),
}
ROWS = 139
TRAITS = {
    "odd rows": lambda fields: int(fields["rows"]).bit_count() > 1,
    "odd columns": lambda fields: int(fields["columns"]).bit_count() > 1,
    "split": lambda fields: fields.get("split", "1") != "1",
    "stream": lambda fields: "stream" in fields,
    "stores": lambda fields: "stores" in fields,
}


def read_fields(schedule):
    return dict(re.findall(r"(\w+) = (\w+)", schedule))


def find_first(gemm, atom, trait):
    text = replace(gemm, static_m=ROWS).text()
    (search,) = qgemm.tune(text, chip="sm_90a", list_only=True, limit=4000, progress=None)
    listed = [read_fields(each["schedule"]) for each in search["candidates"]]
    fields = next(each for each in listed if each["atom"] == atom and TRAITS[trait](each))
    return ", ".join(f"{name} = {value}" for name, value in fields.items())


@pytest.mark.parametrize(
    ("name", "atom", "trait"),
    [
        *(("fp8", "wgmma", trait) for trait in TRAITS),
        *(("gated", "wgmma", trait) for trait in ("odd columns", "split", "stream")),
        *(("int4", "wgmma_swapped", trait) for trait in ("odd rows", "stream", "stores")),
        ("int4", "mma_sync", "odd rows"),
    ],
)
def test_each_kind_is_offered_and_is_exact(device_backend, name, atom, trait):
    gemm = PRODUCTS[name]
    function = compile_with(find_first(gemm, atom, trait), gemm.text(), device_backend, "sm_90a")
    case = exact_case(gemm, ROWS)
    assert_same_bits(function(*case.arguments), case.results)


def test_a_whole_schedule_gets_nothing_that_it_leaves_out():
    """Tuning files have those. With 40 tiles for 132 SMs, sharing K would be far faster."""
    text = Gemm(5120, 16384, static_m=128).text()
    tile = "atom = wgmma, rows = 128, columns = 128"
    rest = "parts = 1, strips = 1, warps = 8, run = 4, stages = 4, cluster = 1, band = 8"

    def choose(schedule):
        return read_fields(compile_with(schedule, text, "eval", "sm_90a").schedules[0]["schedule"])

    assert {"split", "stream"} & set(choose(tile))
    assert not {"split", "stream", "stores"} & set(choose(f"{tile}, {rest}"))
    assert not TRAITS["split"](off := choose(f"{tile}, split = 1, stream = 1"))
    assert off["stream"] == "1"


@pytest.mark.parametrize(
    ("gemm", "chip", "schedule", "message"),
    [
        (UNSCALED, "sm_90a", "rows = 96, warps = 4", "a multiple of 64 rows for 4 warps"),
        (UNSCALED, "sm_90a", "columns = 72, run = 8", "parts of a multiple of 32 columns"),
        (UNSCALED, "sm_90a", "columns = 264", "parts of 8 to 256 columns, but got 264"),
        (UNSCALED, "sm_90a", "columns = 24, parts = 4, strips = 4", "4 parts of 4 strips divide"),
        (UNSCALED, "sm_90a", "rows = 192, columns = 128, stages = 6", "of shared memory"),
        (UNSCALED, "sm_90a", "atom = wgmma, split = 8", "a split of at most 5, but got 8"),
        (UNSCALED, "sm_90a", "stream = 2, turns = 2", "neither stream nor stores with 2 turns"),
        (UNSCALED, "sm_90a", "atom = fma, rows = 24", "'rows' to be a power of two for fma"),
        (UNSCALED, "sm_100a", "columns = 192", "'columns' to be a power of two for tcgen05"),
        (UNSCALED, "sm_100a", "atom = tcgen05, split = 2", "a split of at most 1"),
        (UNSCALED, "sm_100a", "stream = 2", "a stream of 1 for tcgen05"),
        (GATED, "sm_90a", "columns = 40", "at least 1x16 at a time"),
        (Gemm(256, 256, outputs=(FP8_128X128,)), "sm_90a", "rows = 192", "at least 128x128"),
        (DECODED, "sm_90a", "atom = mma_sync, stream = 2", "a stream of 1 for mma_sync"),
        (DECODED, "sm_90a", "atom = mma_sync, teams = 2, stores = 1", "one team with stores"),
        (DECODED, "sm_80", "stores = 1", "no stores for mma_sync on sm_80"),
    ],
)
def test_what_does_not_fit_is_a_located_error(gemm, chip, schedule, message):
    with pytest.raises(qgemm.Error, match=rf"<source>:\d+:\d+: error: .*{message}"):
        compile_with(schedule, gemm.text(), "sim", chip)


def test_a_batch_invariant_matmul_shares_no_steps():
    text = replace(UNSCALED, dispatches=True).text()
    attributes = "qgemm.batch_invariant, qgemm.schedule = #qgemm.schedule<stream = 2>"
    with pytest.raises(qgemm.Error, match="a stream of 1 for a batch-invariant matmul"):
        qgemm.compile(
            text.replace(" {\n", f" attributes {{{attributes}}} {{\n", 1), "sm_90a", "sim"
        )


def test_a_stream_without_an_atom_gets_one_that_has_streams():
    text = replace(DECODED, static_m=1).text()
    (matmul,) = compile_with("stream = 2", text, "eval", "sm_90a").schedules
    assert read_fields(matmul["schedule"])["atom"] == "wgmma_swapped"


@pytest.mark.parametrize(
    ("gemm", "schedule", "message"),
    [
        (Gemm(288, 256, INT8, INT8), "atom = wgmma_swapped, rows = 72", "16 rows for integers"),
        (Gemm(288, 256, INT8, INT8), "atom = wgmma, columns = 40", "16 columns in a part"),
        (UNSCALED, "rows = 192, columns = 224", "at most 192 columns in a part for 12 warps"),
        (DECODED, "atom = mma_sync, rows = 24, depth_run = 16", "depth_run of at most 8"),
    ],
)
def test_what_an_instruction_cannot_take_is_refused(gemm, schedule, message):
    with pytest.raises(qgemm.Error, match=message):
        compile_with(schedule, gemm.text(), "sim", "sm_90a")


@pytest.mark.parametrize(("rows", "launches"), [(100, 2), (600, 3)])
def test_many_rows_put_repacked_bytes_in_order_first(rows, launches):
    generator = np.random.default_rng(0)
    w = qgemm.quantize(generator.normal(size=(1024, 1024)).astype(np.float32), "int8_row")
    x = generator.normal(size=(rows, 1024)).astype(np.float32)
    order = w.repack().spec
    text = Linear(order, "float32", activations=get_format("int8_row"), rows=rows).write()
    function = qgemm.compile(text, "sm_90a", "sim")
    assert len(function.plan["functions"][0]["launches"]) == launches
    expected = qgemm.linear(x, w, backend="eval", activations="int8_row")
    np.testing.assert_allclose(function(*w.repack().parts.values(), x), expected, atol=1e-4)


@pytest.mark.parametrize("format", ["int4_1x128_bf16", "uint4_sym_1x128_bf16"])
def test_many_rows_of_fp8_get_narrow_weights_as_fp8(device_backend, format):
    """K has five scales, so their f32 copy is padded."""
    generator = np.random.default_rng(0)
    w = qgemm.quantize(generator.normal(size=(832, 640)).astype(np.float32), format).repack()
    # They are their own codes, so every step's sum is exact.
    x = generator.integers(-2, 3, (1030, 640)).astype(np.float32) * 224
    x[:, ::128] = 448
    text = Linear(w.spec, "float32", activations=get_format("fp8_1x128")).write()
    function = qgemm.compile(text, "sm_90a", device_backend)
    for each in function.schedules:
        is_widened = read_fields(each["schedule"])["atom"] in ("wgmma", "wgmma_transposed")
        assert is_widened == (each["range"]["least"] > 1024)
    expected = x.astype(np.float64) @ np.asarray(qgemm.dequantize(w, backend="eval"), np.float64).T
    np.testing.assert_allclose(function(*w.parts.values(), x), expected, atol=0.02)
