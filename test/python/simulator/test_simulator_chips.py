"""What the kernels of chips before Hopper need, simulated and assembled for those chips."""

import itertools

import numpy as np
import pytest

import qgemm
from simulator.probes.snippets import dump_shared, fill_shared
from simulator.simulator_blocks import make_values, multiply
from simulator_probes import PROBES
from support.simulator_kernels import Kernel, constants, ptx


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        ("mma.m16n8k8.row.col.f32.f32", "sm_75"),
        ("mma.m8n8k16.row.col.s8", "sm_75"),
        ("mma.m16n8k32.row.col.f32.e4m3.e5m2.f32", "sm_89"),
        ("mma.m16n8k32.row.col.f32.e5m2.e4m3.f32", "sm_120a"),
    ],
)
def test_mma(name, chip, tool, tmp_path):
    probe = PROBES[name]
    probe.check(probe.kernel.run(probe.make_source(), chip=chip))
    probe.kernel.assemble(tool, chip, tmp_path)


@pytest.mark.parametrize(("chip", "kib"), [("sm_70", 96), ("sm_75", 64), ("sm_120a", 99)])
def test_a_launch_has_the_shared_memory_of_its_chip(chip, kib):
    limit = kib * 1024
    body = ptx(f"""st.shared.b8 [shared+{limit - 1}], 7; ld.shared.u8 r0, [shared+{limit - 1}];
      st.global.b32 [mine], r0;""")
    assert Kernel(body, words=1, threads=1, shared_bytes=limit).run(chip=chip) == [7]
    with pytest.raises(qgemm.Error, match=f"the chip's {limit} bytes of shared memory, but got"):
        Kernel(body, words=1, threads=1, shared_bytes=limit + 1).run(chip=chip)


def make_partial_copies(pending=1, barrier="nvvm.barrier id = %one number_of_threads = %threads"):
    """Thread t copies t % 17 bytes, from null if that is none, and reads its partner's copy."""
    body = constants("i32", zero=0, one=1, sizes=17, warp=32)
    body += f"""
      %size = llvm.urem %thread, %sizes : i32
      %is_empty = llvm.icmp "eq" %size, %zero : i32
      %own = llvm.getelementptr %source[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, i128
      %chosen = llvm.select %is_empty, %map, %own : i1, !llvm.ptr
      %from = llvm.addrspacecast %chosen : !llvm.ptr to !llvm.ptr<1>
      %to = llvm.getelementptr %shared[%thread] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i128
      %next = llvm.getelementptr %to[64] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i128
      nvvm.cp.async.shared.global %to, %from, 16, cache = cg, %size
        : !llvm.ptr<3>, !llvm.ptr<1>, i32
      nvvm.cp.async.commit.group
      nvvm.cp.async.shared.global %next, %from, 8, cache = ca, %zero
        : !llvm.ptr<3>, !llvm.ptr<1>, i32
      nvvm.cp.async.commit.group
      nvvm.cp.async.wait.group {pending}
      {barrier}
      %partner = llvm.xor %thread, %warp : i32
      %at = llvm.getelementptr %shared[%partner] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i128
      %out = llvm.getelementptr %result[%partner] : (!llvm.ptr, i32) -> !llvm.ptr, i128
      %value = llvm.load %at : !llvm.ptr<3> -> vector<4xi32>
      llvm.store %value, %out : vector<4xi32>, !llvm.ptr"""
    return Kernel(body, words=256, threads=64, shared_bytes=2048)


def test_copies_fill_with_zeros_what_they_do_not_read(tool, tmp_path):
    source = np.random.default_rng(1).integers(1, 256, (64, 16), np.uint8)
    expected = source * (np.arange(16) < np.arange(64)[:, None] % 17)
    assert make_partial_copies().run(source, chip="sm_80").tobytes() == expected.tobytes()
    make_partial_copies().assemble(tool, "sm_80", tmp_path)


@pytest.mark.parametrize("fault", [{"pending": 2}, {"barrier": ""}])
def test_copies_need_their_wait_and_a_barrier(fault):
    with pytest.raises(qgemm.Error, match=r"missing wait|unwritten"):
        make_partial_copies(**fault).run(chip="sm_80")


@pytest.mark.parametrize("orders", list(itertools.product(["row", "col"], repeat=3)), ids=".".join)
def test_wmma_in_shared_memory(orders, tool, tmp_path):
    """A, B and C lie 2048 bytes apart, with rows of 128 bytes. D takes the place of C."""
    random = np.random.default_rng(1)
    a, b, c = (make_values(random, (16, 16), "f16") for _ in range(3))
    image = np.zeros((3, 16, 128), np.uint8)

    def place(index, matrix):
        rows = np.ascontiguousarray(matrix if orders[index] == "row" else matrix.T).view(np.uint8)
        image[index, :, : rows.shape[1]] = rows

    def describe(order, kind):
        return f"""m = 16 : i32, n = 16 : i32, k = 16 : i32, layout = #nvvm.mma_layout<{order}>,
          eltype = #nvvm.mma_type<{kind}>"""

    def unpack(name, kind):
        return "".join(
            f"%{name}{i} = llvm.extractvalue %{name}[{i}] : {fragments[kind]}\n" for i in range(8)
        )

    def list_registers(names):
        return ", ".join(f"%{name}{i}" for name in names for i in range(8))

    words = {"f16": ", ".join(["vector<2xf16>"] * 8), "f32": ", ".join(["f32"] * 8)}
    fragments = {kind: f"!llvm.struct<({types})>" for kind, types in words.items()}
    body = ptx(fill_shared(image.size).replace("fence.proxy.async;", ""))
    body += constants("i32", f16=64, f32=32)
    for index, (name, kind) in enumerate([("a", "f16"), ("b", "f16"), ("c", "f32")]):
        body += f"""
          %at_{name} = llvm.getelementptr %shared[{2048 * index}]
            : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
          %{name} = nvvm.wmma.load %at_{name}, %{kind} {{{describe(orders[index], kind)},
            frag = #nvvm.mma_frag<{name}>}} : (!llvm.ptr<3>) -> {fragments[kind]}
          {unpack(name, kind)}"""
    body += f"""
      %d = nvvm.wmma.mma {list_registers("abc")} {{m = 16 : i32, n = 16 : i32, k = 16 : i32,
        layoutA = #nvvm.mma_layout<{orders[0]}>, layoutB = #nvvm.mma_layout<{orders[1]}>,
        eltypeA = #nvvm.mma_type<f16>, eltypeB = #nvvm.mma_type<f32>}}
        : ({words["f16"]}, {words["f16"]}, {words["f32"]}) -> {fragments["f32"]}
      {unpack("d", "f32")}
      nvvm.wmma.store %at_c, %f32, {list_registers("d")} {{{describe(orders[2], "f32")}}}
        : !llvm.ptr<3>, {words["f32"]}
      {ptx("bar.sync 0;" + dump_shared(image.size))}"""
    kernel = Kernel(body, words=image.size // 4, shared_bytes=image.size)

    for index, matrix in enumerate([a, b, c.astype(np.float32)]):
        place(index, matrix)
    found = kernel.run(image, chip="sm_70")
    place(2, (c + multiply(a, b.T)).astype(np.float32))
    assert found.tobytes() == image.tobytes()
    kernel.assemble(tool, "sm_70", tmp_path)
