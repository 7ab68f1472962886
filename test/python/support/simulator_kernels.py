"""Small hand-written kernels, each with a plan, for the tests of the simulator."""

from dataclasses import dataclass

import numpy as np

import qgemm


@dataclass
class TensorMap:
    """A view of the argument or the result. Dimensions are innermost first, strides in bytes."""

    extents: list
    strides: list
    box: list
    swizzle: int = 0
    of_result: bool = False
    packed: int = 0


@dataclass
class Kernel:
    """`body` is MLIR that sees the pointers %source, %result, %shared and %map.

    It also sees %thread, %block and, counted over the whole grid, %index.
    """

    body: str
    words: int = 32
    threads: int = 32
    blocks: int = 1
    cluster: int = 1
    shared_bytes: int = 0
    dependent: bool = False
    tensor_map: TensorMap | None = None
    declarations: str = ""
    attributes: str = ""

    def text(self, source):
        """The program for an argument like `source`, with a result of `words` i32."""
        argument = f"!qgemm.buffer<i{8 * source.itemsize}, 32>"
        result = "!qgemm.buffer<i32, 32>"
        parameters, values, types, recipe = "", "", "", ""
        if view := self.tensor_map:
            parameters = (
                ", %map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64,"
                " nvvm.grid_constant}"
            )
            values, types = ", %map", ", !qgemm.tensor_map"
            buffer, kind = ("%result", result) if view.of_result else ("%source", argument)
            recipe = (
                f"%map = qgemm.plan.tensor_map {buffer} offset 0 extents {shape(*view.extents)}"
                f" strides {view.strides} box {view.box} swizzle {view.swizzle}"
                f" packed {view.packed} : {kind}"
            )
        return f"""
gpu.module @kernels {{
  llvm.mlir.global external @shared() {{addr_space = 3 : i32, alignment = 1024}}
    : !llvm.array<0 x i8>
  {self.declarations}
  llvm.func @probe(%source: !llvm.ptr, %result: !llvm.ptr{parameters})
      attributes {{nvvm.kernel{self.attributes}}} {{
    {"" if view else "%map = llvm.mlir.zero : !llvm.ptr"}
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %thread = nvvm.read.ptx.sreg.tid.x : i32
    %block = nvvm.read.ptx.sreg.ctaid.x : i32
    %threads = nvvm.read.ptx.sreg.ntid.x : i32
    %first = llvm.mul %block, %threads : i32
    %index = llvm.add %first, %thread : i32
    {self.body}
    llvm.return
  }}
}}
qgemm.plan @probe {{
  %source = qgemm.plan.buffer argument {shape(source.size)} : {argument}
  %result = qgemm.plan.buffer result {shape(self.words)} : {result}
  {recipe}
  qgemm.plan.launch @kernels::@probe(%source, %result{values})
    {{tiles = {shape(self.blocks)}, threads = {self.threads}, cluster = {self.cluster},
      shared_bytes = {self.shared_bytes}{", dependent" if self.dependent else ""}}}
    : {argument}, {result}{types}
}}"""

    def run(self, source=None, backend="sim", chip="sm_90a"):
        source = np.arange(1024, dtype=np.uint32) if source is None else source.ravel()
        function = qgemm.compile(self.text(source), chip=chip, backend=backend)
        return function(source).view(np.uint32)

    def assemble(self, tool, chip, folder):
        """Requires that ptxas accepts the kernel."""
        text = self.text(np.zeros(1024, np.uint32))
        (folder / "probe.ptx").write_text(qgemm.compile(text, chip=chip, backend="sim").ptx)
        assembler = "ptxas-12" if chip == "sm_70" else "ptxas"
        tool(assembler, "-O0", f"-arch={chip}", "probe.ptx", "-o", "probe.cubin", cwd=folder)


def constants(kind, **values):
    """MLIR that defines each name."""
    return "".join(
        f"%{name} = llvm.mlir.constant({value} : {kind}) : {kind}\n"
        for name, value in values.items()
    )


def shape(*extents):
    return f"affine_map<() -> ({', '.join(map(str, extents))})>"


def ptx(text):
    """MLIR that runs PTX with registers named like a body's values, and scratch registers.

    Those are p0 to p3, h0 to h3, r0 to r139 and d0 to d3. `leader` holds in thread 0, and
    `mine` is the address of word `index` of the result.
    """
    text = f"""{{
      .reg .pred p<4>, leader; .reg .b16 h<4>; .reg .b32 r<140>, shared, thread, block, index;
      .reg .b64 d<4>, source, result, map, mine;
      mov.b64 source, $0; mov.b64 result, $1; mov.b64 map, $2; cvt.u32.u64 shared, $3;
      mov.b32 thread, $4; mov.b32 block, $5; mov.b32 index, $6;
      setp.eq.u32 leader, thread, 0; mad.wide.u32 mine, index, 4, result;
      {text} }}"""
    return f"""llvm.inline_asm has_side_effects "{" ".join(text.split())}",
      "l,l,l,l,r,r,r,~{{memory}}" %source, %result, %map, %shared, %thread, %block, %index
      : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr<3>, i32, i32, i32) -> ()
    """


def wait(barrier, parity=0):
    """PTX that waits for a phase of an mbarrier."""
    label = f"wait{parity}_" + "".join(filter(str.isalnum, barrier))
    return f"""{label}: mbarrier.try_wait.parity.shared.b64 p3, [{barrier}], {parity};
      @!p3 bra {label};"""


def tensor_copy(destination, coordinates, barrier, multicast=0):
    """PTX with which thread 0 starts a copy."""
    return f"""mov.b16 h0, {multicast};
      @leader cp.async.bulk.tensor.{len(coordinates)}d.shared::cluster.global\
.mbarrier::complete_tx::bytes{".multicast::cluster" if multicast else ""}
      [{destination}], [map, {{{", ".join(map(str, coordinates))}}}], [{barrier}]
      {", h0" if multicast else ""};"""


def descriptor(register, offset, leading=16, stride=1024, swizzle=128):
    """PTX that describes an MMA operand at `offset` in shared memory."""
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    fields = mode << 62 | stride >> 4 << 32 | leading >> 4 << 16
    return f"""add.u32 r139, shared, {offset}; bfe.u32 r139, r139, 4, 14;
      cvt.u64.u32 {register}, r139; or.b64 {register}, {register}, {fields:#x};"""


CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
