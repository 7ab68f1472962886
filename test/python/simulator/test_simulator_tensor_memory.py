"""tcgen05, which no GPU at hand can run: products against NumPy, and planted faults."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest

import qgemm
from simulator.probes.snippets import fill_shared
from simulator.simulator_blocks import make_values, multiply, pack_nibbles
from support.simulator_kernels import (
    CLUSTER_SYNC,
    Kernel,
    TensorMap,
    constants,
    ptx,
    tensor_copy,
    wait,
)

CHIP = "sm_100a"
# Shared memory holds A, B, an mbarrier and the address of tensor memory.
B_OFFSET, TILES = 128 * 128, 384 * 128
BARRIER = f"shared+{TILES}"
# Tensor memory holds four words of scales for each row of A and of B, and then the sums.
B_SCALES, SUMS = 16, 64
TYPE_CODES = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1, "u8": 0, "s8": 1, "e2m1": 1}
SHAPE = "{shape = #nvvm.tcgen05_ldst_shape<shape_32x32b>}"
WHOLE = """alloc fill init sync address store wait_store before sync after
  mma commit wait after load wait_load sync dealloc"""


def words_type(count):
    return "i32" if count == 1 else f"vector<{count}xi32>"


@dataclass
class Gemm:
    """Warps 0 to 3 store scales and load sums. Warp 4 allocates, and its first thread multiplies.

    K spans the swizzle, and a kernel is a list of steps.
    """

    kind: str = "mxf4nvf4"
    a: str = "e2m1"
    b: str = "e2m1"
    scale: str | None = "ue4m3"
    block: int = 16
    width: int = 40
    swizzle: int = 32
    # These plant faults.
    instruction_flips: int = 0
    matrix_flips: int = 0
    shifts: tuple = (0, 0, 0)
    keeps_sums: bool = False

    def __post_init__(self):
        self.depth = {"f16": 16, "mxf4": 64, "mxf4nvf4": 64}.get(self.kind, 32)
        self.columns = 128 if self.width <= 64 else 512
        self.names = (f"v{number}" for number in itertools.count())

    def define(self, kind, value):
        name = next(self.names)
        self.lines.append(constants(kind, **{name: value}))
        return f"%{name}"

    def emit(self, operation):
        name = next(self.names)
        self.lines.append(f"%{name} = {operation}")
        return f"%{name}"

    def locate(self, base, column):
        address = self.emit(f"llvm.add {base}, {self.define('i32', column)} : i32")
        return self.emit(f"llvm.inttoptr {address} : i32 to !llvm.ptr<6>")

    def describe_matrix(self, offset):
        mode = {0: 0, 128: 2, 64: 4, 32: 6}[self.swizzle]
        leading, stride = (16, 8 * self.swizzle) if self.swizzle else (128, 256)
        fields = mode << 61 | 1 << 46 | stride >> 4 << 32 | leading >> 4 << 16 | offset >> 4
        fields = np.uint64(fields ^ self.matrix_flips).astype(np.int64)
        return self.emit(f"llvm.add %start, {self.define('i64', fields)} : i64")

    def describe_instruction(self, byte):
        fields = 128 >> 4 << 24 | self.width >> 3 << 17
        fields |= TYPE_CODES[self.b] << 10 | TYPE_CODES[self.a] << 7
        if self.scale:
            # B's scales are stored with their halves swapped, so that the two ids differ.
            fields |= byte << 29 | (self.scale == "ue8m0") << 23 | self.swap(byte) << 4
        else:
            fields |= (2 if self.kind == "i8" else 1) << 4
        return self.define("i32", np.uint32(fields ^ self.instruction_flips).astype(np.int32))

    def swap(self, byte):
        return byte if self.block == 16 else byte ^ 2

    def start_mmas(self, shift=0):
        for step in range(max(self.swizzle // 32, 1)):
            word, byte = divmod(step * self.depth // self.block, 4)
            operands = [
                self.locate("%base", SUMS + self.shifts[0] + shift),
                self.describe_matrix(32 * step),
                self.describe_matrix(B_OFFSET + 32 * step),
                self.describe_instruction(byte),
                self.define("i1", int(step > 0 or self.keeps_sums)),
            ]
            name, types = "mma", "!llvm.ptr<6>, i64, i64, i32, i1"
            kind = f"#nvvm.tcgen05_mma_kind<{self.kind}>"
            if self.scale:
                operands.append(self.locate("%base", 4 * word + self.shifts[1]))
                operands.append(self.locate("%base", B_SCALES + 8 * word + self.shifts[2]))
                name, types = "mma.block_scale", types + ", !llvm.ptr<6>, !llvm.ptr<6>"
                kind = f"""#nvvm.block_scale_kind<{self.kind}>,
                  blockScale = #nvvm.tcgen05_mma_block_scale<block{self.block}>"""
            self.lines.append(f"""nvvm.tcgen05.{name} {", ".join(operands)}
              {{kind = {kind}, ctaGroup = #nvvm.cta_group<cta_1>}} : ({types})""")

    def store_scales(self):
        kind = words_type(SUMS)
        at = self.emit(f"""llvm.getelementptr %scales[%thread]
          : (!llvm.ptr, i32) -> !llvm.ptr, {kind}""")
        words = self.emit(f"llvm.load {at} {{alignment = 4}} : !llvm.ptr -> {kind}")
        self.lines.append(f"nvvm.tcgen05.st {self.locate('%own', 0)}, {words} {SHAPE} : {kind}")

    def load_sums(self):
        column = 0
        while column < self.width:
            count = min(128, 1 << (self.width - column).bit_length() - 1)
            kind = words_type(count)
            address = self.locate("%own", SUMS + column)
            words = self.emit(f"nvvm.tcgen05.ld {address} {SHAPE} : {kind}")
            at = self.emit(f"""llvm.getelementptr %result[%thread, {column}]
              : (!llvm.ptr, i32) -> !llvm.ptr, !llvm.array<{self.width} x i32>""")
            self.lines.append(f"llvm.store {words}, {at} {{alignment = 4}} : {kind}, !llvm.ptr")
            column += count

    def kernel(self, steps=WHOLE):
        self.lines = [
            constants("i32", one=1, rows=128, group=96, lane_shift=16, columns=self.columns),
            constants("i64", four=4, field=0x3FFF),
            f"""%moves = llvm.icmp "ult" %thread, %rows : i32
            %allocates = llvm.icmp "uge" %thread, %rows : i32
            %issues = llvm.icmp "eq" %thread, %rows : i32
            %barrier = llvm.getelementptr %shared[{TILES}] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
            %slot = llvm.getelementptr %barrier[8] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
            %scales = llvm.getelementptr %source[{TILES}] : (!llvm.ptr) -> !llvm.ptr, i8
            %bytes = llvm.ptrtoint %shared : !llvm.ptr<3> to i64
            %chunks = llvm.lshr %bytes, %four : i64
            %start = llvm.and %chunks, %field : i64""",
        ]
        allocate = """nvvm.tcgen05.alloc %slot, %columns : !llvm.ptr<3>, i32
          nvvm.tcgen05.relinquish_alloc_permit"""
        address = """%base = llvm.load %slot : !llvm.ptr<3> -> i32
          %pointer = llvm.inttoptr %base : i32 to !llvm.ptr<6>
          %first_lane = llvm.and %thread, %group : i32
          %lanes = llvm.shl %first_lane, %lane_shift : i32
          %own = llvm.add %base, %lanes : i32"""
        fill = fill_shared(TILES, threads=160)
        # Who runs each step, and its MLIR or a function that writes it.
        table = {
            "alloc": ("%allocates", allocate),
            "dealloc": (
                "%allocates",
                "nvvm.tcgen05.dealloc %pointer, %columns : !llvm.ptr<6>, i32",
            ),
            "address": (None, address),
            "fill": (None, ptx(fill)),
            "unfenced_fill": (None, ptx(fill.replace("fence.proxy.async;", ""))),
            "overwrite": ("%issues", "llvm.store %one, %shared : i32, !llvm.ptr<3>"),
            "init": ("%issues", "nvvm.mbarrier.init %barrier, %one : !llvm.ptr<3>, i32"),
            "sync": (None, "nvvm.barrier0"),
            "store": ("%moves", self.store_scales),
            "load": ("%moves", self.load_sums),
            "mma": ("%issues", self.start_mmas),
            "shifted_mma": ("%issues", lambda: self.start_mmas(8)),
            "commit": ("%issues", "nvvm.tcgen05.commit %barrier : !llvm.ptr<3>"),
            "others_commit": (
                None,
                ptx(f"""setp.eq.u32 p0, thread, 129;
                  @p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64.shared::cluster
                  [{BARRIER}];"""),
            ),
            "wait": (None, ptx(wait(BARRIER))),
            "wait_again": (None, ptx(wait(BARRIER, 1))),
            "wait_store": ("%moves", "nvvm.tcgen05.wait #nvvm.tcgen05_wait<store>"),
            "wait_load": ("%moves", "nvvm.tcgen05.wait #nvvm.tcgen05_wait<load>"),
            "before": (None, "nvvm.tcgen05.fence #nvvm.tcgen05_fence<before>"),
            "after": (None, "nvvm.tcgen05.fence #nvvm.tcgen05_fence<after>"),
        }
        for index, step in enumerate(steps.split()):
            who, what = table[step]
            if who:
                self.lines.append(f"llvm.cond_br {who}, ^run{index}, ^end{index}\n^run{index}:")
            if callable(what):
                what()
            else:
                self.lines.append(what)
            if who:
                self.lines.append(f"llvm.br ^end{index}\n^end{index}:")
        body = "\n".join(self.lines)
        return Kernel(body, words=128 * self.width, threads=160, shared_bytes=TILES + 16)

    def place_tile(self, matrix):
        """The 16-byte chunks of a row trade places by the bits of their address above 128."""
        codes = pack_nibbles(matrix) if self.depth == 64 else matrix.view(np.uint8)
        if not self.swizzle:
            return codes.reshape(-1, 8, 2, 16).swapaxes(1, 2).ravel()
        chunks = codes.reshape(-1, 16)
        index = np.arange(len(chunks))
        return chunks[index ^ index // 8 % (self.swizzle // 16)].ravel()

    def make_source(self):
        """The tiles, the words that each thread stores, and the product."""
        random = np.random.default_rng(1)
        depth = self.depth * max(self.swizzle // 32, 1)
        a = make_values(random, (128, depth), self.a)
        b = make_values(random, (self.width, depth), self.b)
        tiles = np.zeros(TILES, np.uint8)
        for offset, tile in [(0, self.place_tile(a)), (B_OFFSET, self.place_tile(b))]:
            tiles[offset : offset + tile.size] = tile
        # By copy, lane, column and byte. Bytes that no MMA should read differ between copies.
        memory = random.integers(0, 256, (4, 32, SUMS, 4), np.uint8)
        if not self.scale:
            return tiles, memory, multiply(a, b)
        scales = [make_values(random, (len(x), depth // self.block), self.scale) for x in (a, b)]
        row, block = np.indices(scales[0].shape)
        memory[:, row % 32, block // 4 * 4 + row // 32, block % 4] = scales[0].view(np.uint8)
        row, block = np.indices(scales[1].shape)
        columns = B_SCALES + block // 4 * 8 + row // 32
        memory[:, row % 32, columns, self.swap(block % 4)] = scales[1].view(np.uint8)
        return tiles, memory, multiply(a, b, *scales)

    def run(self, steps=WHOLE, memory=None):
        """What the kernel gives, and the product."""
        tiles, own_memory, product = self.make_source()
        source = np.concatenate([tiles, (own_memory if memory is None else memory).ravel()])
        words = self.kernel(steps).run(source, chip=CHIP)
        return words.view(np.int32 if self.kind == "i8" else np.float32).reshape(128, -1), product


def unscaled(kind, a, b, **options):
    return Gemm(kind, a, b, None, **options)


HALVES = unscaled("f16", "f16", "f16")
BYTES = unscaled("i8", "s8", "u8", width=48)
MX = Gemm("mxf4", scale="ue8m0", block=32)


@pytest.mark.parametrize(
    "gemm",
    [
        unscaled("f16", "f16", "f16", width=8, swizzle=128),
        unscaled("f16", "bf16", "bf16", width=248, swizzle=64),
        unscaled("f16", "bf16", "bf16", swizzle=0),
        unscaled("f8f6f4", "e4m3", "e5m2", width=256, swizzle=128),
        unscaled("f8f6f4", "e5m2", "e4m3"),
        unscaled("i8", "s8", "u8", width=48, swizzle=64),
        unscaled("i8", "u8", "s8", width=24, swizzle=128),
        Gemm("mxf8f6f4", "e4m3", "e5m2", "ue8m0", 32, width=256, swizzle=128),
        Gemm("mxf8f6f4", "e5m2", "e4m3", "ue8m0", 32, width=8, swizzle=64),
        Gemm("mxf4", scale="ue8m0", block=32, width=192, swizzle=128),
        Gemm(scale="ue8m0", block=32, swizzle=64),
        Gemm(scale="ue8m0", width=136, swizzle=64),
        Gemm(width=256, swizzle=128),
    ],
    ids=lambda gemm: f"{gemm.kind}.{gemm.a}.{gemm.scale}.{gemm.block}.n{gemm.width}",
)
def test_product(gemm, tool, tmp_path):
    np.testing.assert_array_equal(*gemm.run())
    gemm.kernel().assemble(tool, CHIP, tmp_path)


@pytest.mark.parametrize(("bits", "sign"), [(1, -1), (2, -1), (3, 1)])
def test_negation(bits, sign):
    found, product = Gemm(instruction_flips=bits << 13).run()
    np.testing.assert_array_equal(found, sign * product)


@pytest.mark.parametrize("count", [1, 2, 4, 8, 16, 32, 64, 128])
def test_a_warp_loads_what_its_counterpart_has_stored(count, tool, tmp_path):
    """Warps 0 to 3 store, and warps 4 to 7 load the same lanes."""
    kind = words_type(count)
    body = ptx("""setp.lt.u32 p0, thread, 32;
      @p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [shared], 128; bar.sync 0;""")
    body += constants("i32", rows=128, group=96, lane_shift=16)
    body += f"""
      %base = llvm.load %shared : !llvm.ptr<3> -> i32
      %first_lane = llvm.and %thread, %group : i32
      %lanes = llvm.shl %first_lane, %lane_shift : i32
      %address = llvm.add %base, %lanes : i32
      %own = llvm.inttoptr %address : i32 to !llvm.ptr<6>
      %stores = llvm.icmp "ult" %thread, %rows : i32
      llvm.cond_br %stores, ^store, ^load
    ^store:
      %from = llvm.getelementptr %source[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, {kind}
      %words = llvm.load %from {{alignment = 4}} : !llvm.ptr -> {kind}
      nvvm.tcgen05.st %own, %words {SHAPE} : {kind}
      nvvm.tcgen05.wait #nvvm.tcgen05_wait<store>
      nvvm.tcgen05.fence #nvvm.tcgen05_fence<before>
      nvvm.barrier id = %one number_of_threads = %threads
      llvm.br ^end
    ^load:
      nvvm.barrier id = %one number_of_threads = %threads
      nvvm.tcgen05.fence #nvvm.tcgen05_fence<after>
      %loaded = nvvm.tcgen05.ld %own {SHAPE} : {kind}
      nvvm.tcgen05.wait #nvvm.tcgen05_wait<load>
      %row = llvm.sub %thread, %rows : i32
      %to = llvm.getelementptr %result[%row] : (!llvm.ptr, i32) -> !llvm.ptr, {kind}
      llvm.store %loaded, %to {{alignment = 4}} : {kind}, !llvm.ptr
      llvm.br ^end
    ^end:
    """
    body += ptx("""bar.sync 0; setp.lt.u32 p0, thread, 32; ld.shared.b32 r0, [shared];
      @p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 r0, 128;""")
    kernel = Kernel(constants("i32", one=1) + body, words=128 * count, threads=256, shared_bytes=4)
    source = np.arange(128 * count, dtype=np.uint32)
    np.testing.assert_array_equal(kernel.run(source, chip=CHIP), source)
    kernel.assemble(tool, CHIP, tmp_path)


def change(old, new):
    assert WHOLE.count(old) == 1
    return WHOLE.replace(old, new)


AGAIN = "mma commit wait_again after load wait_load sync dealloc"


@pytest.mark.parametrize(
    "steps",
    [
        change("mma", "mma mma"),
        change("wait after", "wait after overwrite store wait_store"),
        change("sync dealloc", f"before sync after {AGAIN}"),
    ],
)
def test_ordered_reuse(steps):
    np.testing.assert_array_equal(*Gemm().run(steps))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (change("store wait_store", ""), "an MMA reads unwritten column 384 of tensor memory"),
        (change("mma", ""), "a tcgen05.ld reads unwritten column 448"),
        (change("wait_store", ""), "missing wait: an MMA reads column 384 .* a tcgen05.st"),
        (change("before sync", "before"), "missing wait: an MMA reads|an MMA reads unwritten"),
        (change("before", ""), "missing tcgen05.fence::before_thread_sync: an MMA reads"),
        (change("wait_store before", "before wait_store"), "missing tcgen05.fence::before"),
        (change("sync after", "after sync"), "missing tcgen05.fence::after_thread_sync: an MMA"),
        (change("wait after", "wait"), "missing tcgen05.fence::after_thread_sync: a tcgen05.ld"),
        (change("wait after", "sync after wait"), "missing tcgen05.fence::after_thread_sync"),
        (change("commit wait", "sync"), "missing wait: a tcgen05.ld reads column 448 .* an MMA"),
        (change("mma commit", "commit mma sync"), "missing wait: a tcgen05.ld reads"),
        (change("commit", "sync others_commit"), "missing wait: a tcgen05.ld reads"),
        (change("commit", "commit overwrite"), "missing wait: a store writes shared .* an MMA"),
        (
            change("commit", "commit sync after store"),
            "missing wait: a tcgen05.st writes .* an MMA",
        ),
        (change("store wait_store", "store store"), "missing wait: a tcgen05.st writes"),
        (change("mma", "mma shifted_mma"), "missing wait: an MMA writes column 456 .* an MMA"),
        (
            change("wait_load sync dealloc", f"before sync after {AGAIN}"),
            "missing wait: an MMA writes column 448 .* a tcgen05.ld",
        ),
        (change("fill", "unfenced_fill"), "missing fence.proxy.async: an MMA reads shared"),
        (change("wait_load", ""), "missing wait: a tcgen05.dealloc frees column 448"),
        (change("wait after load", ""), "missing wait: a tcgen05.dealloc frees .* an MMA"),
        (change("load wait_load", "dealloc sync load"), "which no allocation holds"),
        (change("dealloc", ""), "missing tcgen05.dealloc: the block exits with 128 columns"),
    ],
)
def test_hazard(steps, expected):
    with pytest.raises(qgemm.Error, match=expected):
        Gemm().run(steps)


@pytest.mark.parametrize(
    ("gemm", "expected"),
    [
        (Gemm(keeps_sums=True), "an MMA reads unwritten column 448"),
        (Gemm(shifts=(32, 0, 0)), "an MMA uses columns 480 to 519 of tensor memory, which no"),
        (Gemm(shifts=(32 << 16, 0, 0)), "expected an address in lane 0 of tensor memory"),
        (Gemm(shifts=(0, 2, 0)), "column 386 of tensor memory is not a multiple of 4"),
        (Gemm(shifts=(0, 0, 1)), "column 401 of tensor memory is not a multiple of 2"),
        (Gemm(instruction_flips=3 << 27), "expected M = 128, which alone is modelled, but got 256"),
        (Gemm(instruction_flips=5 << 17), "expected N from 8 to 256, but got 0"),
        (Gemm(instruction_flips=32 << 17), "expected N from 8 to 256, but got 296"),
        (Gemm(instruction_flips=1 << 7), "modelled for this kind, but got 0 and 1"),
        (Gemm(instruction_flips=2 << 29), "a multiple of 4, but got byte 2"),
        (replace(MX, instruction_flips=1 << 4), "a multiple of 2, but got byte 3"),
        (replace(MX, instruction_flips=1 << 23), "ue8m0 scales for blocks of 32, but got ue4m3"),
        (replace(HALVES, instruction_flips=1 << 10), "modelled for this kind, but got 0 and 1"),
        (replace(HALVES, instruction_flips=1 << 4), r"sums of type 1 \(f32\), but got 0"),
        (replace(BYTES, width=40), "a multiple of 16 for integers, but got 40"),
        (Gemm(matrix_flips=1 << 46), "expected bit 46 to be set"),
        (Gemm(matrix_flips=1), "misaligned: expected every eighth row"),
        (Gemm(matrix_flips=8 << 32), "misaligned: expected every eighth row"),
        *[
            (replace(gemm, instruction_flips=1 << bit), f"not modelled, but got {1 << bit:#x} in")
            for gemm, bits in [(MX, [0, 2, 3, 6, 15, 31]), (BYTES, [3, 13, 16, 23, 29, 30])]
            for bit in bits
        ],
        *[
            (Gemm(matrix_flips=1 << bit), f"not modelled, but got {1 << bit:#x} in the matrix")
            for bit in [14, 30, 47, 49, 52, 61]
        ],
    ],
)
def test_bad_operand(gemm, expected):
    with pytest.raises(qgemm.Error, match=expected):
        gemm.run()


@pytest.mark.parametrize(("column", "lane"), [(3, 31), (B_SCALES + 1, 7)])
def test_copies_of_a_scale_differ(column, lane):
    gemm = Gemm()
    memory = gemm.make_source()[1]
    memory[3, lane, column, 3] ^= 1
    with pytest.raises(qgemm.Error, match=f"equal copies of the scales in column {384 + column}"):
        gemm.run(memory=memory)


ALLOCATE = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [shared], {};"
ADDRESS = ALLOCATE.format(64) + "ld.shared.b32 r0, [shared];"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 r0, {};"
STORE = "tcgen05.st.sync.aligned.32x32b.x1.b32 [r0], {r1};"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ALLOCATE.format(96), "a power of two from 32 to 512 columns, but got 96"),
        (ALLOCATE.format(16), "a power of two from 32 to 512 columns, but got 16"),
        (ADDRESS + ALLOCATE.format(128), "at most the 64 columns of the block's previous"),
        (ALLOCATE.format(512) * 2, "wait for 512 columns of tensor memory"),
        ("@leader " + ALLOCATE.format(32), "expected all 32 lanes"),
        (f"tcgen05.relinquish_alloc_permit.cta_group::1; {ADDRESS}", "relinquished its permit"),
        (ADDRESS + FREE.format(32), "an allocation of tensor memory, but got 32 columns at 0x1c0"),
        (f"{ADDRESS} mov.b32 r0, 0; {STORE}", "columns 0 to 0 of tensor memory, which no"),
        (f"{ADDRESS} add.u32 r0, r0, 0x200000; {STORE}", "own lanes .* 0, but got those from 32"),
        (f"{ADDRESS} mad.lo.u32 r0, thread, 65536, r0; {STORE}", "same address in the whole warp"),
        (ADDRESS.replace("::1", "::2"), "a cluster of whole pairs of blocks, but got one of 1"),
        (STORE.replace("32x32b", "16x64b"), "does not model .* expected one of .32x32b"),
    ],
)
def test_bad_instruction(text, expected):
    with pytest.raises(qgemm.Error, match=expected):
        Kernel(ptx(text), shared_bytes=4).run(chip=CHIP)


def make_cluster(release_mask):
    """Two blocks square a tile that the first multicasts, at the end of shared memory.

    Each commits to both, and the first then copies the tile again.
    """
    tile, size = 226 * 1024 - 3072, 227 * 1024
    full, empty = "shared+8", "shared+16"
    expect = f"@leader mbarrier.arrive.expect_tx.shared.b64 _, [{full}], 4096;"
    copy = tensor_copy(f"shared+{tile}", [0, 0], full, multicast=3).replace("@leader", "@p1")
    copy = "setp.eq.u32 p1, index, 0;" + copy
    arrivals = 2 if release_mask == "%both" else 1
    body = ptx(f"""setp.lt.u32 p0, thread, 32; @p0 {ALLOCATE.format(32)}
      @leader mbarrier.init.shared.b64 [{full}], 1;
      @leader mbarrier.init.shared.b64 [{empty}], {arrivals};
      {CLUSTER_SYNC} {expect} {copy} {wait(full)}
      ld.shared.b32 r0, [shared]; add.u32 r1, shared, {tile}; bfe.u32 r1, r1, 4, 14;
      cvt.u64.u32 d0, r1; or.b64 d0, d0, {6 << 61 | 1 << 46 | 16 << 32:#x}; setp.ne.u32 p2, 0, 0;
      @leader tcgen05.mma.cta_group::1.kind::i8 [r0], d0, d0, {1 << 27 | 1 << 17 | 2 << 4}, p2;
      {CLUSTER_SYNC}""")
    body += constants("i32", zero=0) + constants("i16", both=3, one=1)
    body += f"""%rank = llvm.trunc %block : i32 to i16
      %own = llvm.shl %one, %rank : i16
      %empty = llvm.getelementptr %shared[16] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %issues = llvm.icmp "eq" %thread, %zero : i32
      llvm.cond_br %issues, ^commit, ^go_on
    ^commit:
      nvvm.tcgen05.commit %empty, multicast_mask = {release_mask} : !llvm.ptr<3>, i16
      llvm.br ^go_on
    ^go_on:
    """
    body += ptx(f"""{wait(empty)} {expect} {copy} {wait(full, 1)} tcgen05.fence::after_thread_sync;
      ld.shared.b32 r0, [shared]; and.b32 r1, thread, 96; mad.lo.u32 r1, r1, 65536, r0;
      tcgen05.ld.sync.aligned.32x32b.x1.b32 {{r2}}, [r1+5]; tcgen05.wait::ld.sync.aligned;
      st.global.b32 [mine], r2; {CLUSTER_SYNC} setp.lt.u32 p0, thread, 32; @p0 {FREE.format(32)}""")
    view = TensorMap(extents=[32, 128], strides=[32], box=[32, 128], swizzle=32)
    return Kernel(body, 256, threads=128, blocks=2, cluster=2, shared_bytes=size, tensor_map=view)


def test_a_cluster_releases_a_slot_with_multicast_commits(tool, tmp_path):
    tile = make_values(np.random.default_rng(1), (128, 32), "u8")
    found = make_cluster("%both").run(tile, chip=CHIP)
    np.testing.assert_array_equal(found, np.tile(multiply(tile, tile)[:, 5], 2))
    with pytest.raises(qgemm.Error, match=r"missing wait: a tensor copy writes .* an MMA by block"):
        make_cluster("%own").run(tile, chip=CHIP)
    make_cluster("%both").assemble(tool, CHIP, tmp_path)
