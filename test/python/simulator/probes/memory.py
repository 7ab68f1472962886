"""Probes of copies, barriers, clusters and atomics."""

import itertools
import math

import numpy as np

from simulator.probes.operands import FLOATS, make_matrix, random_bits, to_fragments
from simulator.probes.registry import add_ptx, add_referenced
from simulator.probes.snippets import (
    call_and_store,
    dump_shared,
    fill_shared,
    list_registers,
    load_registers,
    mlir_type,
    repeat_over,
    store_registers,
)
from support.simulator_kernels import CLUSTER_SYNC, Kernel, TensorMap, ptx, tensor_copy, wait


def add_block_instructions():
    registers = [
        "cluster_ctarank",
        "cluster_nctarank",
        "clusterid.x",
        "nclusterid.x",
        "nctaid.x",
        "laneid",
    ]
    add_ptx(
        "addresses",
        "".join(f"mov.u32 r{i}, %{name};" for i, name in enumerate(registers))
        + "mov.b32 r6, shared; add.u32 r7, shared, 24; mapa.shared::cluster.u32 r7, r7, thread;"
        + store_registers(8),
        **dict(words=64, threads=2, blocks=4, cluster=2, shared_bytes=64),
    )
    steps = [
        "mbarrier.init.shared.b64 [shared], 3;",
        "mbarrier.arrive.shared.b64 _, [shared], 2;",
        "mbarrier.arrive.expect_tx.shared.b64 _, [shared], 0;",
        "mbarrier.arrive.shared.b64 d0, [shared], 3;",
        "mbarrier.expect_tx.shared.b64 [shared], 16; mbarrier.arrive.shared.b64 _, [shared], 3;",
    ]
    text = ""
    for index, (step, parity) in enumerate(itertools.product(steps, (0, 1))):
        text += f"""{"" if parity else step} mbarrier.test_wait.parity.shared.b64 p0, [shared],
          {parity}; selp.b32 r{index}, 1, 0, p0;"""
    add_ptx("mbarrier", text + store_registers(10), words=10, threads=1, shared_bytes=8)
    add_ptx(
        "cp.async",
        """mad.lo.u32 r0, thread, 16, shared; mad.wide.u32 d0, thread, 16, source;
        min.u32 r1, thread, 16; cp.async.cg.shared.global [r0], [d0], 16, r1;
        cp.async.commit_group; cp.async.wait_group 0; bar.sync 0;"""
        + dump_shared(512),
        lambda: random_bits("cp.async", 64),
        **dict(words=128, shared_bytes=512),
    )


def add_tensor_copy(name, view, origin, dtype=np.uint8, offset=0, cluster=1):
    size = 4096
    copied = math.prod(view.box) * np.dtype(dtype).itemsize
    barrier = f"shared+{size}"
    text = f"""
      {repeat_over(size, 32, "fill", "add.u32 r0, shared, r138; st.shared.b32 [r0], -1;")}
      @leader mbarrier.init.shared.b64 [{barrier}], 1;
      @leader mbarrier.arrive.expect_tx.shared.b64 _, [{barrier}], {copied};
      fence.proxy.async; {CLUSTER_SYNC} setp.ne.u32 p0, block, {cluster - 1}; @p0 bra started;
      {tensor_copy(f"shared+{offset}", origin, barrier, 2**cluster - 1 if cluster > 1 else 0)}
      started: {wait(barrier)} {dump_shared(size)} {CLUSTER_SYNC}"""
    add_ptx(
        f"tensor.{name}",
        text,
        lambda: random_bits("tensor", 16384, dtype),
        **dict(words=cluster * size // 4, blocks=cluster, cluster=cluster),
        **dict(shared_bytes=size + 8, tensor_map=view),
    )


def add_tensor_copies():
    for swizzle in (0, 32, 64, 128):
        view = TensorMap([203, 21], [208], [swizzle or 48, 16], swizzle)
        add_tensor_copy(f"swizzle{swizzle}", view, [32, 2])
        add_tensor_copy(f"swizzle{swizzle}.edges", view, [176, 10])
        add_tensor_copy(f"swizzle{swizzle}.offset", view, [-16, -3], offset=384)
    for swizzle, row in ((128, 64), (128, 48), (64, 16)):
        view = TensorMap([203, 21], [208], [row, 16], swizzle)
        add_tensor_copy(f"swizzle{swizzle}.row{row}", view, [0, 0])
    add_tensor_copy("1d", TensorMap([101], [], [128]), [8], np.uint32)
    add_tensor_copy("3d", TensorMap([70, 5, 6], [1024, 144], [32, 3, 4], 64), [48, 3, 1], np.uint16)
    add_tensor_copy(
        "4d", TensorMap([9, 3, 3, 3], [48, 0, 480], [4, 2, 4, 2]), [6, 0, 0, 2], np.uint64
    )
    view = TensorMap([128, 2, 4, 3, 3], [128, 768, 256, 3072], [128, 2, 4, 4, 1], 128)
    add_tensor_copy("5d", view, [0, 0, 0, 0, 2])
    add_tensor_copy("multicast", view, [0, 0, 0, 0, 1], cluster=2)
    add_tensor_copy("outside", view, [0, 0, 0, 0, 3])


def add_prefetched_copy():
    """Rows of 16 bytes, which are prefetched before the wait for the previous launch."""
    source = random_bits("prefetch", 64 * 48, np.uint8).reshape(64, 48)
    body = """%x = llvm.mlir.constant(32 : i32) : i32
      %y = llvm.mlir.constant(5 : i32) : i32
      nvvm.cp.async.bulk.tensor.prefetch %map, box[%x, %y] : !llvm.ptr
      %global = llvm.addrspacecast %source : !llvm.ptr to !llvm.ptr<1>
      nvvm.prefetch level = L2, %global : !llvm.ptr<1>
    """
    body += ptx(f"""cp.async.bulk.prefetch.tensor.2d.L2.global.tile [map, {{16, 0}}];
      prefetch.global.L2 [source]; griddepcontrol.wait;
      @leader mbarrier.init.shared.b64 [shared+512], 1;
      @leader mbarrier.arrive.expect_tx.shared.b64 _, [shared+512], 512;
      fence.proxy.async; bar.sync 0; {tensor_copy("shared", [32, 5], "shared+512")}
      {wait("shared+512")} {dump_shared(512)}""")
    view = TensorMap([48, 64], [48], [16, 32])
    kernel = Kernel(body, words=128, shared_bytes=520, dependent=True, tensor_map=view)
    add_referenced("tensor.prefetched", kernel, source, source[5:37, 32:].copy())


def add_matrix_moves(count, transposes):
    """Lane i has the address of row 5 * i % 32."""
    form = f"sync.aligned.m8n8.x{count}{'.trans' if transposes else ''}.b16"
    memory = random_bits(form, 256, np.uint16).reshape(32, 8)
    rows = np.arange(8 * count) * 5 % 32
    matrices = memory[rows].reshape(count, 8, 8)
    fragments = to_fragments(matrices.swapaxes(1, 2) if transposes else matrices, 2)
    fragments = np.ascontiguousarray(fragments.reshape(count, 32).T)
    address = """%step = llvm.mlir.constant(80 : i32) : i32
      %last = llvm.mlir.constant(511 : i32) : i32
      %far = llvm.mul %thread, %step : i32
      %near = llvm.and %far, %last : i32
      %row = llvm.getelementptr %shared[%near] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8"""

    body = ptx(fill_shared(512)) + address
    body += call_and_store(f"ldmatrix.{form}", "%row", ["!llvm.ptr<3>"], ["i32"] * count)
    kernel = Kernel(body, words=32 * count, shared_bytes=512)
    add_referenced(f"ldmatrix.{form}", kernel, memory, fragments)

    body = ptx(repeat_over(512, 32, "fill", "add.u32 r0, shared, r138; st.shared.b32 [r0], 0;"))
    body += load_registers(["i32"] * count) + "\nnvvm.barrier0\n" + address
    body += f"""
      llvm.call_intrinsic "llvm.nvvm.stmatrix.{form}"(%row, {list_registers(count)})
        : (!llvm.ptr<3>{", i32" * count}) -> ()
      {ptx("bar.sync 0;" + dump_shared(512))}"""
    stored = memory * np.isin(np.arange(32), rows)[:, None]
    add_referenced(f"stmatrix.{form}", Kernel(body, words=128, shared_bytes=512), fragments, stored)


def add_cluster_sum(blocks):
    """The first warp of each block sums a vector from every block. The second warp exits."""
    body = """%warp = llvm.mlir.constant(32 : i32) : i32
      %computes = llvm.icmp "ult" %thread, %warp : i32
      llvm.cond_br %computes, ^compute, ^end
    ^compute:
      %from = llvm.getelementptr %source[%index] : (!llvm.ptr, i32) -> !llvm.ptr, vector<4xi32>
      %own = llvm.load %from : !llvm.ptr -> vector<4xi32>
      %slot = llvm.getelementptr %shared[%thread]
        : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, vector<4xi32>
      llvm.store %own, %slot : vector<4xi32>, !llvm.ptr<3>
      nvvm.cluster.arrive
      nvvm.cluster.wait
      %sum0 = llvm.mlir.zero : vector<4xi32>"""
    for rank in range(blocks):
        body += f"""
      %rank{rank} = llvm.mlir.constant({rank} : i32) : i32
      %there{rank} = nvvm.mapa %slot, %rank{rank} : !llvm.ptr<3> -> !llvm.ptr<7>
      %part{rank} = llvm.load %there{rank} : !llvm.ptr<7> -> vector<4xi32>
      %sum{rank + 1} = llvm.add %sum{rank}, %part{rank} : vector<4xi32>"""
    body += f"""
      nvvm.cluster.arrive
      nvvm.cluster.wait
      %others = llvm.icmp "ne" %block, %rank0 : i32
      llvm.cond_br %others, ^leave, ^store
    ^leave:
      nvvm.exit
      llvm.br ^store
    ^store:
      %to = llvm.getelementptr %result[%index] : (!llvm.ptr, i32) -> !llvm.ptr, vector<4xi32>
      llvm.store %sum{blocks}, %to : vector<4xi32>, !llvm.ptr
      llvm.br ^end
    ^end:"""
    source = random_bits("cluster", blocks * 256, np.uint32).reshape(blocks, 256)
    kernel = Kernel(body, words=128, threads=64, blocks=blocks, cluster=blocks, shared_bytes=512)
    add_referenced(f"cluster{blocks}.sum", kernel, source, source[:, :128].sum(0, np.uint32))


def add_atomic(name, operation, kind, combine, space=""):
    """Each thread has a word, which it changes once. What it got back goes after all of them."""
    element = kind.removesuffix("x2")
    dtype = np.dtype(FLOATS.get(element, np.int32))
    if element in FLOATS:
        source = make_matrix(name, (64, 3, 4 // dtype.itemsize), element).view(np.uint32)[..., 0]
    else:
        source = random_bits(name, 3 * 64, np.uint32).reshape(64, 3)
        source[::2, 1] = source[::2, 0]
    old, b, c = (source[:, i].copy().view(dtype) for i in range(3))
    kind, pointer = mlir_type(kind), f"!llvm.ptr{space}"
    body = f"""{load_registers([kind] * 3)}
      %to = llvm.getelementptr %result[%index] : (!llvm.ptr, i32) -> !llvm.ptr, i32
      %p = llvm.getelementptr {"%shared" if space else "%result"}[%index]
        : ({pointer}, i32) -> {pointer}, i32
      llvm.store %x0, %p : {kind}, {pointer}
      {operation.format(pointer=pointer, kind=kind)}
      %new = llvm.load volatile %p : {pointer} -> {kind}
      llvm.store %new, %to : {kind}, !llvm.ptr
      %after = llvm.getelementptr %to[64] : (!llvm.ptr) -> !llvm.ptr, i32
      llvm.store %r, %after : {kind}, !llvm.ptr"""
    expected = np.concatenate([combine(old, b, c).astype(dtype), old])
    kernel = Kernel(body, words=128, threads=64, shared_bytes=256)
    add_referenced(f"atomic.{name}{'.shared' if space else ''}", kernel, source, expected)


def add_atomics():
    def add(op, combine, kind="i32", space=""):
        operation = f"%r = llvm.atomicrmw {op} %p, %x1 monotonic : {{pointer}}, {{kind}}"
        add_atomic(f"{op}.{kind}", operation, kind, lambda a, b, _: combine(a, b), space)

    def unsigned(combine):
        return lambda a, b: combine(a.view(np.uint32), b.view(np.uint32))

    for op, combine in {
        "add": np.add,
        "_and": np.bitwise_and,
        "_or": np.bitwise_or,
        "_xor": np.bitwise_xor,
        "min": np.minimum,
        "max": np.maximum,
        "umax": unsigned(np.maximum),
        "xchg": lambda _, b: b,
        "uinc_wrap": unsigned(lambda a, b: np.where(a >= b, 0, a + 1)),
        "udec_wrap": unsigned(lambda a, b: np.where((a == 0) | (a > b), b, a - 1)),
    }.items():
        add(op, combine)
    add("max", np.maximum, space="<3>")
    for kind in ("f32", "f16x2", "bf16x2"):
        add("fadd", lambda a, b: a.astype(np.float64) + b.astype(np.float64), kind)
    swap = """%both = llvm.cmpxchg %p, %x1, %x2 monotonic monotonic : {pointer}, i32
      %seen = llvm.extractvalue %both[0] : !llvm.struct<(i32, i1)>
      %swapped = llvm.extractvalue %both[1] : !llvm.struct<(i32, i1)>
      %r = llvm.select %swapped, %x1, %seen : i1, i32"""
    add_atomic("cas", swap, "i32", lambda a, b, c: np.where(a == b, c, a))
