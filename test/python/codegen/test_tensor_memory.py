"""The schedules of the `tcgen05` atoms, on ragged and grouped products whose sums are exact."""

import re
from dataclasses import replace

import numpy as np
import pytest

import qgemm
from codegen.test_chips import MXFP4, MXFP6, MXFP8
from codegen.test_grouped import (
    BIAS,
    DENSE,
    KINDS,
    SCALES,
    E,
    K,
    N,
    fill_rows,
    lay_out,
    multiply,
    write_product,
)
from codegen.test_weight_schedules import FP4, INT8_ROWS
from qgemm.formats.encoding import Encoding
from qgemm.formats.format import get_format
from qgemm.ir import TYPES, Builder, Groups
from qgemm.ops.moe.experts import Projection
from support.element_types import DTYPES
from support.gemm_programs import BF16, F16, FP8_ROW, ONE_KERNEL, Format, Gemm, list_launches
from support.gemm_reference import (
    assert_same_bits,
    draw_operand,
    exact_case,
    pack_sextets,
    tile_128x4,
)
from support.known_chips import gpu_runs
from support.moe_reference import make_experts

CHIP, MMA = "sm_100a", "tcgen05.mma"
TILED_FP4, TILED_MXFP4, TILED_MXFP8 = (
    replace(each, order="tiled_128x4") for each in (FP4, MXFP4, MXFP8)
)
MXFP6_E3M2 = replace(MXFP6, element="f6E3M2FN")
DENSE_E2M3, DENSE_E3M2 = (replace(each, is_dense=True) for each in (MXFP6, MXFP6_E3M2))
INT4 = Format("i4", (1, 128), "f16")
INT4_32 = replace(INT4, block=(1, 32))
GATED = Gemm(128, 608, TILED_FP4, TILED_FP4, "halves", "reglu")


@pytest.fixture
def backend(device_backend):
    if device_backend == "gpu" and not gpu_runs(CHIP):
        pytest.skip(f"{qgemm.gpu_chip()} cannot run {CHIP}")
    return device_backend


def is_probe(kernel):
    return kernel.startswith("qgemm_probe")


def list_kernels(function):
    """The PTX of those that use tensor memory, without the self-test's."""
    found = [each for each in function.ptx.split(".entry ") if MMA in each and not is_probe(each)]
    assert found, function.remarks
    return found


def list_packed_bits(function):
    """Of the codes that the copy engine pads."""
    parameters = (each for launch in list_launches(function.plan) for each in launch["parameters"])
    return {each["packed_bits"] for each in parameters if "packed_bits" in each}


def write_scheduled(gemm, fields):
    atom = "tcgen05_scaled" if gemm.activations.scale.startswith("f8") else "tcgen05"
    attribute = f"qgemm.schedule = #qgemm.schedule<atom = {atom}, {fields}>"
    return gemm.text().replace(ONE_KERNEL, f"attributes {{{attribute}}}")


def check(backend, gemm, schedule, rows=259):
    function = qgemm.compile(write_scheduled(gemm, schedule), CHIP, backend)
    case = exact_case(gemm, rows)
    assert_same_bits(function(*case.arguments), case.results)
    (kernel,) = list_kernels(function)
    return kernel


@pytest.mark.parametrize(
    ("gemm", "schedule"),
    [
        (Gemm(136, 608, TILED_FP4, TILED_FP4), "columns = 256, cluster = 1"),
        (Gemm(200, 608, TILED_FP4, TILED_FP4), "columns = 32, cluster = 2"),
        (Gemm(136, 608, TILED_MXFP4, TILED_MXFP4), "columns = 128, parts = 2, cluster = 1"),
        (Gemm(136, 288, TILED_MXFP8, TILED_MXFP8), "columns = 128, cluster = 4"),
        (Gemm(136, 1024, MXFP8, MXFP8), "columns = 128, cluster = 2"),
        (Gemm(136, 1024, MXFP4, TILED_MXFP4), "columns = 64, cluster = 1"),
        (GATED, "columns = 128, cluster = 2"),
        (replace(GATED, gate_up="runs_of_8"), "columns = 128, cluster = 1"),
        (replace(GATED, gate_up="runs_of_1"), "columns = 32, cluster = 2"),
    ],
)
def test_block_scales_take_the_copy_engine(backend, gemm, schedule):
    kernel = check(backend, gemm, schedule)
    assert "tcgen05.cp" in kernel
    assert "ld.global" not in kernel


def test_scales_that_start_inside_a_tile_are_loaded(backend):
    assert "ld.global" in check(backend, replace(GATED, n=96), "columns = 64, cluster = 2")


@pytest.mark.parametrize(
    ("gemm", "schedule"),
    [
        (Gemm(264, 200, BF16, BF16), "columns = 256, cluster = 2"),
        (Gemm(72, 200, F16, F16), "columns = 32, cluster = 4, stages = 2"),
        (Gemm(136, 200, F16, F16), "columns = 128, parts = 2, cluster = 2, stores = 1"),
        (Gemm(136, 400, INT8_ROWS, INT8_ROWS), "columns = 64, cluster = 2"),
        (Gemm(160, 400, gate_up="runs_of_8", epilogue="reglu"), "columns = 64, cluster = 2"),
        (Gemm(264, 768, FP4, FP4), "columns = 256, cluster = 4"),
    ],
)
def test_blocks_multiply_in_pairs(backend, gemm, schedule):
    # The last pair has a block without rows, and each pair takes several tiles.
    kernel = check(backend, gemm, schedule, rows=515)
    assert set(re.findall(r"cta_group::(\d)", kernel)) == {"2"}
    if "cluster = 4" in schedule:
        assert re.search(r"cp\.async\.bulk\.tensor\S*multicast", kernel)


@pytest.mark.parametrize(
    ("gemm", "schedule"),
    [
        (Gemm(264, 224, F16, FP4), "columns = 256, cluster = 1"),
        (Gemm(136, 1024, BF16, FP4, "halves", "reglu"), "columns = 64, cluster = 2"),
        (Gemm(136, 352, BF16, TILED_FP4), "columns = 128, parts = 2, warps = 4, stages = 1"),
        (Gemm(136, 416, F16, INT4, epilogue="bias_residual"), "columns = 128"),
        (Gemm(72, 416, BF16, INT4_32), "columns = 32"),
        (Gemm(136, 512, F16, INT4_32, "halves", "reglu"), "columns = 64, cluster = 2"),
        (Gemm(200, 320, BF16, Format("i4", (1, 64), "bf16")), "columns = 128, cluster = 4"),
        (Gemm(72, 272, BF16, Format("i4", (1, 16))), "columns = 64, parts = 2, cluster = 2"),
        (Gemm(72, 2880, F16, MXFP4), "columns = 64, cluster = 2"),
        (Gemm(72, 288, BF16, Format("i8", (1, 32), "f8E4M3FN")), "columns = 32"),
        (Gemm(264, 352, BF16, TILED_FP4), "columns = 256, cluster = 2"),
        (Gemm(136, 224, F16, FP4), "columns = 64, cluster = 4, stages = 1"),
        (Gemm(136, 512, TILED_MXFP8, MXFP6), "columns = 128, cluster = 2"),
        (Gemm(136, 208, BF16, FP8_ROW), "columns = 64"),
        (Gemm(264, 544, MXFP8, MXFP4), "columns = 256"),
        (Gemm(136, 544, replace(MXFP8, element="f8E5M2"), MXFP6), "columns = 64, cluster = 2"),
        (Gemm(136, 544, MXFP6_E3M2, TILED_MXFP4), "columns = 128"),
    ],
)
def test_weights_are_decoded_on_their_way(backend, gemm, schedule):
    is_paired = re.search("cluster = [24]", schedule)
    assert ("cta_group::2" in check(backend, gemm, schedule)) or not is_paired


@pytest.mark.parametrize(
    ("gemm", "schedule", "bits"),
    [
        (Gemm(264, 512, MXFP8, MXFP4), "columns = 256, cluster = 2", {4}),
        (Gemm(136, 512, MXFP4, replace(MXFP8, element="f8E5M2")), "columns = 64, cluster = 1", {4}),
        (Gemm(136, 384, TILED_MXFP8, TILED_MXFP4), "columns = 64, cluster = 4", {4}),
        (Gemm(128, 512, DENSE_E3M2, MXFP4, "halves", "reglu"), "columns = 64, cluster = 2", {4, 6}),
        (
            Gemm(72, 512, MXFP4, DENSE_E2M3, "runs_of_8", "reglu"),
            "columns = 32, cluster = 2",
            {4, 6},
        ),
        (Gemm(136, 512, DENSE_E2M3, DENSE_E3M2), "columns = 128, cluster = 1", {6}),
    ],
)
def test_mixed_codes_reach_the_instruction_as_they_are_stored(backend, gemm, schedule, bits):
    function = qgemm.compile(write_scheduled(gemm, schedule), CHIP, backend)
    case = exact_case(gemm, 259)
    assert_same_bits(function(*case.arguments), case.results)
    (kernel,) = list_kernels(function)
    assert list_packed_bits(function) == bits
    assert len(list_launches(function.plan)) == 1
    assert "tcgen05.cp" in kernel
    assert "ld.global" not in kernel
    assert ("cta_group::2" in kernel) == ("cluster = 1" not in schedule)


@pytest.mark.parametrize(
    ("left", "right"), [(MXFP4, DENSE_E2M3), (DENSE_E3M2, MXFP4), (DENSE_E2M3, DENSE_E3M2)]
)
def test_every_pair_of_narrow_codes(backend, left, right):
    def place_codes(form):
        """Each row has one code, and the rows of each code have it at every place in a byte."""
        bits, rows = np.zeros((256, 128), np.uint8), np.arange(256)
        bits[rows, 124 + rows % 4] = rows // 4 % (64 if form.is_dense else 16)
        packed = pack_sextets(bits) if form.is_dense else bits[:, ::2] | bits[:, 1::2] << 4
        arguments = [packed.view(np.int8), np.ones((256, 4), DTYPES[form.scale])]
        return arguments, bits.view(DTYPES[form.element]).astype(np.float32)

    (x, a), (w, b) = place_codes(left), place_codes(right)
    text = write_scheduled(Gemm(256, 128, left, right), "columns = 128")
    np.testing.assert_array_equal(qgemm.compile(text, CHIP, backend)(*x, *w), a @ b.T)


def test_packed_codes_need_more_alignment():
    plan = qgemm.compile(Gemm(64, 128, MXFP8, MXFP4, static_m=8192).text(), CHIP, "eval").plan
    alignments = [buffer["alignment"] for buffer in plan["functions"][0]["buffers"]]
    assert (plan["version"], alignments[0], alignments[2]) == (2, 16, 32)


@pytest.mark.parametrize(("name", "order"), [("mxfp4", "plain"), ("mxfp6", "dense")])
def test_mixed_codes_in_groups(backend, name, order):
    random = np.random.default_rng(0)
    # These survive quantization, whatever a block's largest is.
    x, w = (
        random.integers(-3, 4, shape).astype(np.float32) for shape in [(150, 512), (3, 64, 512)]
    )
    weights = qgemm.quantize(w, name, backend="eval").repack(order, backend="eval")
    projection = Projection(
        weights.spec, schedule="#qgemm.schedule<atom = tcgen05_scaled, cluster = 2>"
    )
    builder = Builder()
    rows = Encoding.of(get_format("mxfp8"), (150, 512))
    a = rows.decode(builder, rows.add_arguments(builder, "x"))
    groups = Groups(builder.argument(TYPES["int32"], (3,), "counts"), "counts")
    text = builder.finish("f", projection.multiply(builder, "w", a, groups))
    function = qgemm.compile(text, CHIP, backend)
    assert list_packed_bits(function) == {weights.format.bits}
    tokens = qgemm.quantize(x, "mxfp8", backend="eval")
    found = function(*tokens.parts.values(), np.int32([131, 0, 19]), *weights.parts.values())
    np.testing.assert_array_equal(found, np.vstack([x[:131] @ w[0].T, x[131:] @ w[2].T]))


@pytest.mark.parametrize(
    ("gemm", "bits"),
    [(Gemm(72, 160, MXFP4, DENSE_E2M3), set()), (Gemm(72, 128, MXFP6, MXFP4), {4})],
)
def test_codes_that_the_copy_engine_cannot_take_are_widened(backend, gemm, bits):
    function = qgemm.compile(write_scheduled(gemm, "columns = 32"), CHIP, backend)
    case = exact_case(gemm, 131)
    assert_same_bits(function(*case.arguments), case.results)
    assert list_packed_bits(function) == bits


@pytest.mark.parametrize(
    ("activations", "weights", "kind"),
    [
        (F16, INT4, "f16"),
        (BF16, INT4_32, "f16"),
        (BF16, FP4, "f16"),
        (MXFP8, MXFP4, "mxf8f6f4"),
        (MXFP6, MXFP6, "mxf8f6f4"),
    ],
)
def test_many_rows_take_tensor_memory_by_default(activations, weights, kind):
    function = qgemm.compile(Gemm(4096, 2048, activations, weights).text(), CHIP, "eval")
    for kernel in list_kernels(function):
        assert f"mma.cta_group::2.kind::{kind}" in kernel


def name_schedule(fields):
    return f"qgemm.skip_unused_rows, qgemm.schedule = #qgemm.schedule<{fields}>"


@pytest.mark.parametrize(
    ("kind", "stores"), [*((kind, 0) for kind in KINDS), ("offsets", 2), ("masked", 1)]
)
def test_pairs_in_groups(backend, kind, stores):
    fields = "atom = tcgen05, columns = 64, cluster = 2"
    fields += f", parts = 2, stores = {stores}" if stores else ""
    function = qgemm.compile(write_product(kind, DENSE, name_schedule(fields)), CHIP, backend)
    for kernel in list_kernels(function):
        assert "cta_group::2" in kernel
        assert ("bulk_group" in kernel) == bool(stores)
    weight = make_experts("bfloat16", (E, N, K))
    integers, owners = lay_out(kind, [0, 129, 63, 128] if kind != "indices" else [0, 1, 2, 1])
    x = fill_rows(kind, owners)
    found = function(x, integers, weight.stored, SCALES, BIAS)
    expected = multiply(x, weight.values, owners) * SCALES[owners] + BIAS[owners]
    np.testing.assert_array_equal(found[owners >= 0], expected[owners >= 0])


@pytest.mark.parametrize(
    ("name", "order", "kind"),
    [
        ("nvfp4", "plain", "offsets"),
        ("uint4_1x128_f16", "pairs_v1", "masked"),
        ("int4_1x32_f16", "plain", "offsets"),
        ("mxfp4", "plain", "counts"),
    ],
)
def test_decoded_weights_in_groups(backend, name, order, kind):
    weight = make_experts(name, (E, N, K), order)
    projection = Projection(weight.stored.spec)
    parts = zip(weight.stored.parts.values(), projection.argument_shapes(), strict=True)
    integers, owners = lay_out(kind, [0, 1, 63, 129])
    x = fill_rows(kind, owners)
    text = write_product(kind, projection, name_schedule("atom = tcgen05, cluster = 2"))
    found = qgemm.compile(text, CHIP, backend)(x, integers, *(p.reshape(s) for p, s in parts))
    expected = multiply(x, weight.values, owners)
    np.testing.assert_array_equal(found[owners >= 0], expected[owners >= 0])


TILED_GROUPS = """
#rows = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>
#weights = #qgemm.format<f4E2M1FN, block = [1, 1, 16], scale = f8E4M3FN>
func.func @f(%x: tensor<?x352xf4E2M1FN>, %xs: tensor<?x24xf8E4M3FN>,
    %w: tensor<3x128x352xf4E2M1FN>, %ws: tensor<384x24xf8E4M3FN>, %counts: tensor<3xi32>)
    -> tensor<?x128xf32> attributes {{{attributes}}} {{
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x352xf4E2M1FN>
  %of_rows = qgemm.unpack %xs order(#qgemm.order<tiled_128x4>) sizes(%m)
      : tensor<?x24xf8E4M3FN> -> tensor<?x22xf8E4M3FN>
  %stacked = qgemm.unpack %ws order(#qgemm.order<tiled_128x4>)
      : tensor<384x24xf8E4M3FN> -> tensor<384x22xf8E4M3FN>
  %of_weights = tensor.expand_shape %stacked [[0, 1], [2]] output_shape [3, 128, 22]
      : tensor<384x22xf8E4M3FN> into tensor<3x128x22xf8E4M3FN>
  %a = qgemm.dequantize %x, %of_rows format(#rows)
      : tensor<?x352xf4E2M1FN>, tensor<?x22xf8E4M3FN> -> tensor<?x352xf32>
  %b = qgemm.dequantize %w, %of_weights format(#weights)
      : tensor<3x128x352xf4E2M1FN>, tensor<3x128x22xf8E4M3FN> -> tensor<3x128x352xf32>
  %y = qgemm.matmul %a, %b groups(%counts : tensor<3xi32>, #qgemm.grouping<counts, align = {align}>)
      : tensor<?x352xf32>, tensor<3x128x352xf32> -> tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}}"""


@pytest.mark.parametrize(("align", "cluster"), [(128, 1), (128, 2), (64, 2)])
def test_tiled_scales_in_groups(backend, align, cluster):
    counts, random = [130, 0, 5], np.random.default_rng(0)
    starts = np.cumsum([0, *(-(-count // align) * align for count in counts)])
    (x, x_scales), a = draw_operand(random, (starts[2] + counts[2], 352), FP4, 1)
    (w, w_scales), b = draw_operand(random, (384, 352), FP4, 1)
    attributes = name_schedule(f"atom = tcgen05_scaled, columns = 64, cluster = {cluster}")
    function = qgemm.compile(TILED_GROUPS.format(attributes=attributes, align=align), CHIP, backend)
    # Only groups that start with a tile of scales can have it copied.
    assert all(("tcgen05.cp" in kernel) == (align == 128) for kernel in list_kernels(function))
    found = function(
        x, tile_128x4(x_scales), w.reshape(3, 128, -1), tile_128x4(w_scales), np.int32(counts)
    )
    for start, count, weights in zip(starts, counts, b.reshape(3, 128, -1), strict=False):
        rows = slice(start, start + count)
        np.testing.assert_array_equal(found[rows], a[rows] @ weights.T)


def list_k_loops(ir):
    """The innermost loops that use a ring or tensor memory, in kernels that have some."""
    for kernel in ir.split("gpu.func ")[1:]:
        if "qgemm.mma.start tcgen05" not in kernel:
            continue
        assert "qgemm.tmem.commit" in kernel
        for loop in re.finditer(r"^( +)[^\n]*scf\.for .*?^\1}", kernel, re.MULTILINE | re.DOTALL):
            if re.search(r"qgemm\.(ring|tmem)\.", loop[0]):
                yield loop[0]


@pytest.mark.parametrize("name", ["fp8_swiglu_nvfp4", "moe/deepseek_v4"])
def test_the_k_loop_neither_loads_nor_meets_at_a_barrier(tool, examples, name):
    options = f"--qgemm-lower-to-nvvm=chip={CHIP}", "--mlir-print-ir-after=qgemm-slice-roles"
    loops = list(list_k_loops(tool("qgemm-opt", examples / f"{name}.mlir", *options).stderr))
    assert any(re.search("qgemm.mma.start .* paired>", loop) for loop in loops)
    for loop in loops:
        assert not re.search(r"qgemm\.(load|barrier|block_reduce)\b", loop)
        assert not ("qgemm.mma.start" in loop and "qgemm.tmem.load" in loop)


@pytest.mark.parametrize(
    ("gemm", "instructions"),
    [
        (Gemm(64, 512, TILED_FP4, TILED_FP4), ["tcgen05.cp.cta_group::2"]),
        (Gemm(64, 256, F16, INT4), ["kind::f16", "st.shared"]),
        (Gemm(64, 256, BF16, INT4_32), ["cta_group::2.kind::f16", "st.shared"]),
        (Gemm(64, 256, MXFP8, MXFP6), ["kind::mxf8f6f4", "st.shared"]),
        (Gemm(64, 512, DENSE_E3M2, MXFP4), ["kind::mxf8f6f4", "tcgen05.cp.cta_group::2"]),
    ],
)
def test_the_self_test_takes_the_same_way(tool, gemm, instructions):
    text = write_scheduled(gemm, "columns = 32, cluster = 2")
    function = qgemm.compile(text, CHIP, "eval")
    (probe,) = (each for each in function.ptx.split(".entry ") if is_probe(each) and MMA in each)
    assert all(each in probe for each in instructions)
    report = tool("qgemm-run", "-", f"--chip={CHIP}", "--simulate-probes", input=text).stdout
    assert re.fullmatch("#qgemm.schedule<atom = tcgen05.* agrees with the portable .*\n", report)
