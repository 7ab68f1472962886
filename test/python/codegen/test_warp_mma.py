"""`qgemm.mma` in hand-written kernels gives NumPy's results on every chip.

Inputs are small integers, so every sum is exact.
"""

import re

import numpy as np
import pytest

import qgemm
from support.element_types import DTYPES
from support.known_chips import CHIPS, gpu_runs, number

# One chip for each set of instructions.
FAMILIES = ["sm_70", "sm_75", "sm_80"]
PRELUDE = """
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : index
    %c32 = arith.constant 32 : index
    %f16 = arith.constant 0.0 : f16
    %f32 = arith.constant 0.0 : f32
"""
TRANSPOSED = "permutation_map = affine_map<(i, j) -> (j, i)>"


def integers(seed, *shape, limit=3):
    return np.random.default_rng(seed).integers(-limit, limit + 1, shape)


def kernel(parameters, body, after=""):
    return f"""gpu.module @kernels {{
      gpu.func @f({parameters}) {after} kernel {{ {PRELUDE} {body}
        gpu.return
      }}
    }}"""


def describe(name, memref, shape):
    """IR that makes the memref %name of the pointer %name_data."""
    rank = f"array<{len(shape)} x i64>"
    struct = f"!llvm.struct<(ptr, ptr, i64, {rank}, {rank})>"
    fields = {"0": None, "1": None, "2": 0}
    for dim, extent in enumerate(shape):
        fields |= {f"3, {dim}": extent, f"4, {dim}": int(np.prod(shape[dim + 1 :]))}
    lines = [f"%{name}_0 = llvm.mlir.poison : {struct}"]
    for i, (place, value) in enumerate(fields.items()):
        field = f"%{name}_data" if value is None else f"%{name}_field{i}"
        if value is not None:
            lines.append(f"{field} = llvm.mlir.constant({value} : i64) : i64")
        lines.append(f"%{name}_{i + 1} = llvm.insertvalue {field}, %{name}_{i}[{place}] : {struct}")
    cast = f"builtin.unrealized_conversion_cast %{name}_{len(fields)} : {struct} to {memref}"
    return "\n".join([*lines, f"%{name} = {cast}\n"])


@pytest.fixture
def launch(device_backend):
    """Runs a module's kernel, whose memrefs are `arrays` and then results of `shapes`."""

    def run(text, chip, arrays, *shapes, threads=32, blocks=1):
        if device_backend == "gpu" and not gpu_runs(chip):
            pytest.skip(f"{qgemm.gpu_chip()} cannot run {chip}")
        head = re.search(r"gpu\.func @(\w+)\((.*?)\).*?\{\s", text, re.DOTALL)
        memrefs = re.findall(r"%(\w+): (memref<(?:[?\d]+x)*(\w+)>)", head[2])
        every_shape = [*(array.shape for array in arrays), *shapes]
        prologue, buffers, types = "", [], []
        for i, ((name, memref, element), shape) in enumerate(
            zip(memrefs, every_shape, strict=True)
        ):
            prologue += describe(name, memref, shape)
            types.append(f"!qgemm.buffer<{element}, 16>")
            buffers.append(
                f"%{name} = qgemm.plan.buffer {'argument' if i < len(arrays) else 'result'}"
                f" affine_map<() -> ({', '.join(map(str, shape))})> : {types[-1]}\n"
            )
        # A plan passes bare pointers.
        pointers = ", ".join(f"%{name}_data: !llvm.ptr" for name, _, _ in memrefs)
        program = f"""{text.replace(head[0], head[0].replace(head[2], pointers) + prologue)}
        qgemm.plan @main {{
          {"".join(buffers)}
          qgemm.plan.launch @kernels::@{head[1]}({", ".join(f"%{name}" for name, _, _ in memrefs)})
              {{tiles = affine_map<() -> ({blocks})>, threads = {threads}}} : {", ".join(types)}
        }}"""
        function = qgemm.compile(program, chip=chip, backend=device_backend)
        elements = [element for _, _, element in memrefs]
        return function(*(a.astype(DTYPES[e]) for a, e in zip(arrays, elements, strict=False)))

    return run


@pytest.mark.parametrize("chip", CHIPS)
def test_the_example(launch, examples, chip):
    x, w1, w2 = integers(0, 77, 32), integers(1, 128, 32), integers(2, 32, 128)
    bias = integers(3, 128, limit=20)
    text = (examples / "user_mma.mlir").read_text()
    y = launch(text, chip, [x, w1, bias, w2], (77, 32), threads=128, blocks=2)
    np.testing.assert_array_equal(y, np.maximum(x @ w1.T + bias, 0) @ w2.T)


def product(lhs, rhs, m, n, k):
    sums = "i32" if lhs == "i8" else "f32"
    a, b, c = f"{m}x{k}x{lhs}", f"{n}x{k}x{rhs}", f"{m}x{n}x{sums}"
    reads = "".join(
        f"""%{name}_pad = ub.poison : {shape.split("x")[-1]}
        %{name}_tile = vector.transfer_read %{name}[%c0, %c0], %{name}_pad
            {{in_bounds = [true, true]}} : memref<{shape}>, vector<{shape}>\n"""
        for name, shape in zip("abc", (a, b, c), strict=True)
    )
    return kernel(
        f"%a: memref<{a}>, %b: memref<{b}>, %c: memref<{c}>, %d: memref<{c}>",
        f"""{reads}
        %r = qgemm.mma %a_tile, %b_tile into %c_tile : vector<{a}>, vector<{b}> -> vector<{c}>
        vector.transfer_write %r, %d[%c0, %c0] : vector<{c}>, memref<{c}>""",
    )


TYPES = [
    pytest.param(chip, lhs, rhs, k, id=f"{chip}-{lhs}-{rhs}-{k}")
    for lhs, rhs, k, first in [
        ("f16", "f16", 48, 70),
        ("f8E4M3FN", "f8E5M2", 32, 70),
        ("i8", "i8", 64, 75),
        ("i8", "i8", 48, 75),
        ("bf16", "bf16", 32, 80),
    ]
    for chip in CHIPS
    if number(chip) >= first
]


@pytest.mark.parametrize(("chip", "lhs", "rhs", "k"), TYPES)
def test_every_type(launch, chip, lhs, rhs, k):
    limit = 127 if lhs == "i8" else 7
    a, b = integers(0, 32, k, limit=limit), integers(1, 24, k, limit=limit)
    # An instruction that sums FP8 as such would drop the low bits of these.
    c = integers(2, 32, 24, limit=2**22)
    d = launch(product(lhs, rhs, 32, 24, k), chip, [a, b, c], (32, 24))
    np.testing.assert_array_equal(d, a @ b.T + c)


@pytest.mark.parametrize("chip", CHIPS)
def test_every_type_assembles(tool, chip, tmp_path):
    cases = [case.values[1:] for case in TYPES if case.values[0] == chip]
    text = "\n".join(
        product(lhs, rhs, 16, 8, k).replace("@kernels", f"@m{i}").replace("@f(", f"@f{i}(")
        for i, (lhs, rhs, k) in enumerate(cases)
    )
    lowered = tool("qgemm-opt", f"--qgemm-lower-to-nvvm=chip={chip}", input=text).stdout
    (tmp_path / "mma.ptx").write_text(tool("qgemm-translate", "--emit-ptx", input=lowered).stdout)
    assembler = "ptxas-12" if chip == "sm_70" else "ptxas"
    report = tool(assembler, "-v", f"-arch={chip}", "mma.ptx", cwd=tmp_path).stderr
    assert report.count(" 0 bytes stack frame, 0 bytes spill stores") == len(cases), report


@pytest.mark.parametrize("chip", FAMILIES[1:])
def test_integer_sums_wrap(launch, chip):
    a, c = np.full((16, 32), -128), np.full((16, 16), 2**31 - 1)
    d = launch(product("i8", "i8", 16, 16, 32), chip, [a, a, c], (16, 16))
    np.testing.assert_array_equal(d, (a @ a.T + c).astype(np.int32))


@pytest.mark.parametrize(
    ("chip", "element"),
    [(chip, "f16") for chip in CHIPS]
    + [("sm_70", "f8E4M3FN"), ("sm_89", "f8E4M3FN"), ("sm_75", "i8"), ("sm_80", "i8")]
    + [("sm_80", "bf16")],
)
def test_a_result_is_either_operand(launch, chip, element):
    sums, zero = ("i32", "0") if element == "i8" else ("f32", "0.0")
    narrow, wide = f"vector<32x32x{element}>", f"vector<32x32x{sums}>"
    matrix, result = f"memref<32x32x{element}>", f"memref<32x32x{sums}>"
    mma = f": {narrow}, {narrow} -> {wide}"
    text = kernel(
        f"%a: {matrix}, %b: {matrix}, %left: {result}, %right: {result}, %turned: {result}",
        f"""%pad = arith.constant {zero} : {element}
        %x = vector.transfer_read %a[%c0, %c0], %pad : {matrix}, {narrow}
        %y = vector.transfer_read %b[%c0, %c0], %pad : {matrix}, {narrow}
        %first = qgemm.mma %x, %y {mma}
        %p = {"arith.trunci" if element == "i8" else "arith.truncf"} %first : {wide} to {narrow}
        %l = qgemm.mma %p, %y {mma}
        %r = qgemm.mma %x, %p {mma}
        %q = vector.transpose %p, [1, 0] : {narrow} to {narrow}
        %t = qgemm.mma %q, %y {mma}
        vector.transfer_write %l, %left[%c0, %c0] : {wide}, {result}
        vector.transfer_write %r, %right[%c0, %c0] : {wide}, {result}
        vector.transfer_write %t, %turned[%c0, %c0] : {wide}, {result}""",
    )
    a, b = integers(0, 32, 32, limit=1), integers(1, 32, 32, limit=1)
    p = a @ b.T
    assert np.abs(p).max() <= 16
    found = launch(text, chip, [a, b], *[(32, 32)] * 3)
    np.testing.assert_array_equal(found, [p @ b.T, a @ p.T, p.T @ b.T])


@pytest.mark.parametrize("chip", FAMILIES)
def test_transposed_and_padded_transfers(launch, chip):
    """Operands are stored as K x M and K x N, the latter in a stack, and the result as N x M."""
    text = kernel(
        "%a: memref<?x?xf16>, %b: memref<?x2x?xf16>, %d: memref<?x?xf32>",
        f"""%two = arith.constant 2.0 : f16
        %three = arith.constant 3.0 : f16
        %x = vector.transfer_read %a[%c1, %c0], %two {{{TRANSPOSED}}}
            : memref<?x?xf16>, vector<32x16xf16>
        %y = vector.transfer_read %b[%c0, %c1, %c0], %three
            {{permutation_map = affine_map<(k, s, n) -> (n, k)>}}
            : memref<?x2x?xf16>, vector<24x16xf16>
        %r = qgemm.mma %x, %y : vector<32x16xf16>, vector<24x16xf16> -> vector<32x24xf32>
        vector.transfer_write %r, %d[%c0, %c0] {{{TRANSPOSED}}}
            : vector<32x24xf32>, memref<?x?xf32>""",
    )
    a, b = integers(0, 14, 27), integers(1, 11, 2, 19)
    x = np.pad(a[1:], [(0, 3), (0, 5)], constant_values=2)
    y = np.pad(b[:, 1], [(0, 5), (0, 5)], constant_values=3)
    np.testing.assert_array_equal(launch(text, chip, [a, b], (21, 29)), (y.T @ x)[:21, :29])


@pytest.mark.parametrize("chip", FAMILIES)
def test_a_warp_reads_what_it_wrote_to_workgroup_memory(launch, chip):
    """Three warps each multiply and transpose a matrix twice, through one buffer."""
    shared = "memref<3x16x16xf16, #gpu.address_space<workgroup>>"
    text = kernel(
        "%a: memref<3x16x16xf16>, %b: memref<16x16xf16>, %d: memref<3x16x16xf16>",
        f"""%thread = gpu.thread_id x
        %warp = arith.divui %thread, %c32 : index
        %x = vector.transfer_read %a[%warp, %c0, %c0], %f16 : memref<3x16x16xf16>, vector<16x16xf16>
        %y = vector.transfer_read %b[%c0, %c0], %f16 : memref<16x16xf16>, vector<16x16xf16>
        %last = scf.for %i = %c0 to %c32 step %c16 iter_args(%z = %x) -> vector<16x16xf16> {{
          %r = qgemm.mma %z, %y : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
          %h = arith.truncf %r : vector<16x16xf32> to vector<16x16xf16>
          vector.transfer_write %h, %buffer[%warp, %c0, %c0] : vector<16x16xf16>, {shared}
          %t = vector.transfer_read %buffer[%warp, %c0, %c0], %f16
              {{permutation_map = affine_map<(w, i, j) -> (j, i)>}} : {shared}, vector<16x16xf16>
          scf.yield %t : vector<16x16xf16>
        }}
        vector.transfer_write %last, %d[%warp, %c0, %c0]
            : vector<16x16xf16>, memref<3x16x16xf16>""",
        f"workgroup(%buffer: {shared})",
    )
    a, b = integers(0, 3, 16, 16), integers(1, 16, 16, limit=1)
    d = launch(text, chip, [a, b], (3, 16, 16), threads=96)
    np.testing.assert_array_equal(d, b @ a @ b.T)


SUMS = "vector<16x24xf32>"
ROW, COLUMN = integers(4, 24, limit=99), integers(5, 16, limit=99)
TABLE = integers(6, 16, 24, limit=99)
READ_ROW = "%v = vector.transfer_read %row[%c0], %f32 : memref<24xf32>, vector<24xf32>"
READ_COLUMN = "%v = vector.transfer_read %column[%c0], %f32 : memref<16xf32>, vector<16xf32>"
# IR that defines %term, and its value.
TERMS = {
    "scalar": (
        f"""%v = memref.load %row[%c1] : memref<24xf32>
        %term = vector.broadcast %v : f32 to {SUMS}""",
        ROW[1],
    ),
    "vector of rank 0": (
        f"""%v = vector.transfer_read %row[%c1], %f32 : memref<24xf32>, vector<f32>
        %term = vector.broadcast %v : vector<f32> to {SUMS}""",
        ROW[1],
    ),
    "padded row": (
        f"""{READ_ROW.replace("%c0", "%c1")}
        %term = vector.broadcast %v : vector<24xf32> to {SUMS}""",
        np.append(ROW[1:], 0),
    ),
    "row that every thread loads": (
        f"""%v = vector.load %row[%c0] : memref<24xf32>, vector<24xf32>
        %term = vector.broadcast %v : vector<24xf32> to {SUMS}""",
        ROW,
    ),
    "row that is also reduced": (
        f"""{READ_ROW}
        %all = vector.reduction <add>, %v : vector<24xf32> into f32
        %alls = vector.broadcast %all : f32 to vector<24xf32>
        %w = arith.subf %v, %alls : vector<24xf32>
        %term = vector.broadcast %w : vector<24xf32> to {SUMS}""",
        ROW - ROW.sum(),
    ),
    "computed column": (
        f"""{READ_COLUMN}
        %square = arith.mulf %v, %v : vector<16xf32>
        %w = vector.shape_cast %square : vector<16xf32> to vector<16x1xf32>
        %term = vector.broadcast %w : vector<16x1xf32> to {SUMS}""",
        COLUMN[:, None] ** 2,
    ),
    "column by a map": (
        f"""%term = vector.transfer_read %column[%c0], %f32
            {{permutation_map = affine_map<(i) -> (i, 0)>, in_bounds = [false, true]}}
            : memref<16xf32>, {SUMS}""",
        COLUMN[:, None],
    ),
    "transposed row": (
        f"""{READ_COLUMN}
        %w = vector.broadcast %v : vector<16xf32> to vector<24x16xf32>
        %term = vector.transpose %w, [1, 0] : vector<24x16xf32> to {SUMS}""",
        COLUMN[:, None],
    ),
    "table": (
        f"%term = arith.constant dense<{TABLE.astype(float).tolist()}> : {SUMS}",
        TABLE,
    ),
    "triangle": (
        f"""%i = vector.step : vector<16xindex>
        %j = vector.step : vector<24xindex>
        %tall = vector.shape_cast %i : vector<16xindex> to vector<16x1xindex>
        %rows = vector.broadcast %tall : vector<16x1xindex> to vector<16x24xindex>
        %columns = vector.broadcast %j : vector<24xindex> to vector<16x24xindex>
        %below = arith.cmpi uge, %rows, %columns : vector<16x24xindex>
        %ones = arith.constant dense<-1.0> : {SUMS}
        %zeros = arith.constant dense<0.0> : {SUMS}
        %signed = arith.select %below, %ones, %zeros : vector<16x24xi1>, {SUMS}
        %term = math.absf %signed : {SUMS}""",
        np.tri(16, 24),
    ),
}


@pytest.mark.parametrize("name", TERMS)
def test_broadcasts_and_constants(launch, name):
    definition, term = TERMS[name]
    text = kernel(
        "%a: memref<24x16xf16>, %row: memref<24xf32>, %column: memref<16xf32>,"
        " %d: memref<16x24xf32>",
        f"""{definition}
        %x = vector.transfer_read %a[%c0, %c0], %f16 : memref<24x16xf16>, vector<16x16xf16>
        %y = vector.transfer_read %a[%c0, %c0], %f16 : memref<24x16xf16>, vector<24x16xf16>
        %r = qgemm.mma %x, %y into %term : vector<16x16xf16>, vector<24x16xf16> -> {SUMS}
        vector.transfer_write %r, %d[%c0, %c0] : {SUMS}, memref<16x24xf32>""",
    )
    a = integers(0, 24, 16)
    d = launch(text, "sm_80", [a, ROW, COLUMN], (16, 24))
    np.testing.assert_array_equal(d, a[:16] @ a.T + term)


@pytest.mark.parametrize("chip", FAMILIES)
def test_warps_branch_apart_beside_vectors_of_one_thread(launch, chip):
    """The loop carries a warp's sums and a thread's own vector, which start as one constant."""
    sums = "vector<16x8xf32>"
    text = kernel(
        "%a: memref<16x16xf16>, %d: memref<2x16x8xf32>, %own: memref<64xf32>",
        f"""%thread = gpu.thread_id x
        %warp = arith.divui %thread, %c32 : index
        %second = arith.cmpi eq, %warp, %c1 : index
        %ones = arith.constant dense<1.0> : {sums}
        %integer = arith.index_cast %thread : index to i32
        %float = arith.sitofp %integer : i32 to f32
        %mine = vector.broadcast %float : f32 to {sums}
        %x = vector.transfer_read %a[%c0, %c0], %f16 : memref<16x16xf16>, vector<16x16xf16>
        %y = vector.transfer_read %a[%c0, %c0], %f16 : memref<16x16xf16>, vector<8x16xf16>
        %r:2 = scf.for %i = %c0 to %c32 step %c16 iter_args(%o = %ones, %s = %ones)
            -> ({sums}, {sums}) {{
          %next = scf.if %second -> {sums} {{
            %p = qgemm.mma %x, %y into %s : vector<16x16xf16>, vector<8x16xf16> -> {sums}
            scf.yield %p : {sums}
          }} else {{
            %p = arith.addf %s, %ones : {sums}
            scf.yield %p : {sums}
          }}
          %more = arith.addf %o, %mine : {sums}
          scf.yield %more, %next : {sums}, {sums}
        }}
        vector.transfer_write %r#1, %d[%warp, %c0, %c0] : {sums}, memref<2x16x8xf32>
        %last = vector.extract %r#0[15, 7] : f32 from {sums}
        memref.store %last, %own[%thread] : memref<64xf32>""",
    )
    a = integers(0, 16, 16)
    d, own = launch(text, chip, [a], (2, 16, 8), (64,), threads=64)
    np.testing.assert_array_equal(d, [np.full((16, 8), 3), 1 + 2 * a @ a[:8].T])
    np.testing.assert_array_equal(own, 1 + 2 * np.arange(64))


@pytest.mark.parametrize("chip", FAMILIES)
def test_weights_are_decoded_from_a_strided_view(launch, chip):
    """Each byte has two codes. The view takes every other row."""
    view = "memref<8x16xi8, strided<[32, 1], offset: 16>>"
    codes, halves = "vector<8x16xi8>", "vector<8x16xf16>"
    text = kernel(
        "%a: memref<16x32xf16>, %w: memref<16x16xi8>, %d: memref<16x8xf32>",
        f"""%view = memref.subview %w[1, 0] [8, 16] [2, 1] : memref<16x16xi8> to {view}
        %pad = arith.constant 0 : i8
        %four = arith.constant dense<4> : {codes}
        %bytes = vector.transfer_read %view[%c0, %c0], %pad : {view}, {codes}
        %low = arith.trunci %bytes : {codes} to vector<8x16xi4>
        %high = arith.shrsi %bytes, %four : {codes}
        %w0 = qgemm.convert %low : vector<8x16xi4> -> {halves}
        %w1 = arith.sitofp %high : {codes} to {halves}
        %x0 = vector.transfer_read %a[%c0, %c0], %f16 : memref<16x32xf16>, vector<16x16xf16>
        %x1 = vector.transfer_read %a[%c0, %c16], %f16 : memref<16x32xf16>, vector<16x16xf16>
        %p = qgemm.mma %x0, %w0 : vector<16x16xf16>, {halves} -> vector<16x8xf32>
        %r = qgemm.mma %x1, %w1 into %p : vector<16x16xf16>, {halves} -> vector<16x8xf32>
        vector.transfer_write %r, %d[%c0, %c0] : vector<16x8xf32>, memref<16x8xf32>""",
    )
    a, w = integers(0, 16, 32), integers(1, 16, 32, limit=7)
    d = launch(text, chip, [a, w[:, :16] % 16 + 16 * w[:, 16:]], (16, 8))
    np.testing.assert_array_equal(d, a @ w[1::2].T)
