"""Probes of the tensor cores."""

import itertools
from functools import partial

import numpy as np

from simulator.probes.operands import (
    ELEMENTS,
    FLOATS,
    make_floats,
    make_matrix,
    random_bits,
    to_fragments,
)
from simulator.probes.registry import PROBES, Probe, add_ptx
from simulator.probes.snippets import call_on_registers, fill_shared, repeat_over, store_registers
from support.simulator_kernels import Kernel, descriptor, ptx


def add_mma(name, types, width=16, *, exponents=(-3, 3), sums=(-3, 6), **options):
    """A block multiplies 8 KiB for A by what follows. The old sums come last in its source."""
    layout, start = options.get("layout", {}), options.get("start", 0)
    blocks = options.get("blocks", 4)
    size, count = 8192 + max(width, 16) * 128, width // 2
    is_wide = types[0] in ("f16", "bf16")
    stride = size + 128 * 4 * count
    text = f"""
      mad.wide.u32 d2, block, {stride}, source;
      {
        repeat_over(
            size,
            128,
            "fill",
            '''mad.wide.u32 d0, r138, 1, d2; ld.global.b32 r0, [d0];
        add.u32 r1, shared, r138; st.shared.b32 [r1], r0;''',
        )
    }
      fence.proxy.async; bar.sync 0; mad.wide.u32 d2, thread, {4 * count}, d2;
      {"".join(f"ld.global.b32 r{i}, [d2+{size + 4 * i}];" for i in range(count))}
      {descriptor("d0", start, **layout)} {descriptor("d1", 8192 + start, **layout)}
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n{width}k{16 if is_wide else 32}.f32.{".".join(types)}
        {{{", ".join(f"r{i}" for i in range(count))}}}, d0, d1,
        {options.get("scales", "1, 1, 1")}{", 0, 0" if is_wide else ""};
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
      {store_registers(count)}"""

    def make_part(seed, kind, size, exponents):
        dtype = np.dtype(FLOATS[kind])
        elements = blocks * size // dtype.itemsize
        values = make_floats(name + seed, elements, kind, *exponents)
        chance = random_bits(name + seed + "chance", elements, np.uint16)
        values[chance < 65536 * options.get("zeros", 0.02)] &= 1 << 8 * dtype.itemsize - 1
        if options.get("non_finite"):
            specials = np.array([np.inf, -np.inf, np.nan]).astype(dtype).view(f"u{dtype.itemsize}")
            values = np.where(chance > 65000, specials[chance % 3], values)
        return values.astype(f"u{dtype.itemsize}").view(np.uint8).reshape(blocks, size)

    def make_source():
        a = make_part("a", types[0], 8192, exponents)
        b = make_part("b", types[1], size - 8192, exponents)
        return np.hstack([a, b, make_part("c", "f32", stride - size, sums)])

    launch = dict(words=blocks * 128 * count, threads=128, blocks=blocks, shared_bytes=size)
    add_ptx(f"wgmma.{name}", text, make_source, **launch)


def add_mmas():
    fp8, bf16 = ("e4m3", "e4m3"), ("bf16", "bf16")
    for width in (8, 24, 128, 256):
        add_mma(f"n{width}", fp8, width, blocks=1)
    add_mma("start96", fp8, start=96)
    add_mma("swizzle64", bf16, layout=dict(stride=512, swizzle=64), start=32)
    add_mma("swizzle64.sparse", fp8, layout=dict(stride=1024, swizzle=64))
    add_mma("swizzle32", fp8, layout=dict(stride=256, swizzle=32))
    add_mma("swizzle0", bf16, layout=dict(leading=128, stride=256, swizzle=0))
    add_mma("swizzle0.columns", fp8, layout=dict(leading=1024, stride=128, swizzle=0), start=16)
    add_mma("fresh", fp8, scales="0, 1, 1")
    add_mma("negated", bf16, scales="1, -1, 1")
    add_mma("mixed", ("e4m3", "e5m2"))
    for kind in ("e4m3", "e5m2", "f16", "bf16"):
        types = (kind, kind)
        add_mma(f"{kind}.narrow", types)
        add_mma(f"{kind}.wide", types, exponents=(-20, 8), sums=(-10, 20))
        add_mma(f"{kind}.sparse", types, exponents=(-20, 8), sums=(-40, 0), zeros=0.8)
        add_mma(f"{kind}.tiny_sums", types, sums=(-127, -120), zeros=0.85)
        add_mma(f"{kind}.non_finite", types, non_finite=True)
    add_mma("bf16.underflow", bf16, exponents=(-80, -60), sums=(-127, -122), zeros=0.3)
    add_mma("bf16.overflow", bf16, exponents=(55, 65), sums=(120, 128))


def check_product(a, b, c, words):
    """Each term loses under 2^-25 of the largest, or 2^-13 for FP8; the sum loses its last bit."""
    if c.dtype == np.int32:
        exact = c + a.astype(np.int64) @ b.astype(np.int64).swapaxes(1, 2)
        np.testing.assert_array_equal(words, to_fragments(exact.astype(np.int32), 2).ravel())
        return
    precision = 2.0**-13 if a.itemsize == 1 else 2.0**-25
    a, b = a.astype(np.float64), b.astype(np.float64).swapaxes(1, 2)
    exact, size = (
        to_fragments(x.astype(np.float32), 2).view(np.float32).ravel()
        for x in (c + a @ b, abs(c) + abs(a) @ abs(b))
    )
    assert (abs(words.view(np.float32) - exact) <= (a.shape[2] + 9) * precision * size).all()


def add_warp_mma(shape, types, suffix, variant="", exponents=(-3, 3), sums=(-3, 6)):
    (m, k), warps = shape, 8
    name = f"mma.m{m}n8k{k}.row.col.{suffix}"
    is_float = types[0] in FLOATS
    a = make_matrix(name + "a", (warps, m, k), types[0], exponents)
    b = make_matrix(name + "b", (warps, 8, k), types[1], exponents)
    c = make_matrix(name + "c", (warps, m, 8), "f32" if is_float else "s32", sums)
    run = 4 // a.itemsize
    source = np.hstack([to_fragments(a, run), to_fragments(b, run), to_fragments(c, 2)])
    outputs = ["f32" if is_float else "i32"] * (m // 4)
    operands = ["vector<2xf16>" if types[0] == "f16" else "i32"] * (source.shape[1] - m // 4)
    body = call_on_registers(name, operands + outputs, outputs)
    kernel = Kernel(body, words=c.size, threads=64, blocks=warps // 2)
    PROBES[name + variant] = Probe(kernel, lambda: source, check=partial(check_product, a, b, c))


def add_warp_mmas():
    for k, (kind, suffix) in itertools.product((8, 16), [("f16", "f32.f32"), ("bf16", "bf16")]):
        add_warp_mma((16, k), (kind, kind), suffix)
        add_warp_mma((16, k), (kind, kind), suffix, ".wide", (-20, 8), (-10, 20))
    for shape in ((8, 16), (16, 16), (16, 32)):
        for types in itertools.product(("s8", "u8"), repeat=2):
            add_warp_mma(shape, types, ".".join(dict.fromkeys(types)))
    # The simulator rounds these as wgmma, which is not how an H100 runs them.
    for types in itertools.product(("e4m3", "e5m2"), repeat=2):
        suffix = f"f32.{'.'.join(types)}.f32"
        add_warp_mma((16, 32), types, suffix)
        PROBES[f"mma.m16n8k32.row.col.{suffix}"].is_recorded = False


def add_register_wgmma(kind, width, keeps_sums):
    """A is in registers, and B is unswizzled: 8 rows of 16 bytes at a time."""
    name = f"wgmma.registers.{kind}.n{width}"
    is_float, run = kind in FLOATS, 4 // np.dtype(ELEMENTS[kind]).itemsize
    total = "f32" if is_float else "s32"
    a = make_matrix(name + "a", (4, 16, 8 * run), kind)
    b = make_matrix(name + "b", (1, width, 8 * run), kind)
    c = make_matrix(name + "c", (4, 16, width), total)
    registers = np.hstack([to_fragments(c, 2), to_fragments(a, run)])
    tile = np.resize(b.view(np.uint32).reshape(-1, 8, 2, 4).swapaxes(1, 2), 256)
    count = width // 2
    loads = "".join(f"ld.global.b32 r{i}, [d2+{4 * i}];" for i in range(count + 4))
    names = [f"r{i}" for i in range(count + 4)]
    text = f"""{fill_shared(tile.nbytes, 128, registers.nbytes)}
      mad.wide.u32 d2, thread, {4 * (count + 4)}, source; {loads}
      {descriptor("d1", 0, leading=128, stride=256, swizzle=0)}
      setp.ne.b32 p1, {int(keeps_sums)}, 0; wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n{width}k{8 * run}.{total}.{kind}.{kind}
        {{{", ".join(names[:count])}}}, {{{", ".join(names[count:])}}}, d1,
        {"p1" if keeps_sums else 0}{", 1, 1" if is_float else ""}{", 0" if run == 2 else ""};
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
      {store_registers(count)}"""
    PROBES[name] = Probe(
        Kernel(ptx(text), words=c.size, threads=128, shared_bytes=tile.nbytes),
        lambda: np.concatenate([registers.ravel(), tile]),
        check=partial(check_product, a, b, c if keeps_sums else np.zeros_like(c)),
    )


def add_opaque_mma(kind, a_order, b_order, c_order):
    """A comes from shared memory with a stride of 32, and the rest is dense in global memory."""
    name = f"wmma.{kind}.{a_order}.{b_order}.{c_order}"
    a, b, c = (
        make_matrix(name + part, (16, 16), of)
        for part, of in zip("abc", (kind, kind, "f32"), strict=True)
    )
    stored = [
        x if order == "row" else x.T for x, order in [(a, a_order), (b, b_order), (c, c_order)]
    ]
    stored[0] = np.hstack([stored[0], stored[0][:, ::-1]])
    source = np.frombuffer(b"".join(x.tobytes() for x in stored), np.uint32)
    operand = ["vector<2xf16>"] * 8 if kind == "f16" else ["i32"] * 4
    sums = ["f32"] * 8

    def call(value, name, arguments, inputs, outputs):
        """Defines `value` followed by each number, and returns those names."""
        result = f"!llvm.struct<({', '.join(outputs)})>"
        lines.append(f"""%{value} = llvm.call_intrinsic "llvm.nvvm.wmma.m16n16k16.{name}"(
          {", ".join(arguments)}) : ({", ".join(inputs)}) -> {result}""")
        names = [f"%{value}{i}" for i in range(len(outputs))]
        lines.extend(
            f"{x} = llvm.extractvalue %{value}[{i}] : {result}" for i, x in enumerate(names)
        )
        return names

    lines = [
        ptx(fill_shared(1024)),
        "%stride = llvm.mlir.constant(32 : i32) : i32",
        "%at_b = llvm.getelementptr %source[1024] : (!llvm.ptr) -> !llvm.ptr, i8",
        "%at_c = llvm.getelementptr %source[1536] : (!llvm.ptr) -> !llvm.ptr, i8",
    ]
    strided = ["%shared", "%stride"], ["!llvm.ptr<3>", "i32"]
    values = call("a", f"load.a.{a_order}.stride.{kind}", *strided, operand)
    values += call("b", f"load.b.{b_order}.{kind}", ["%at_b"], ["!llvm.ptr"], operand)
    values += call("c", f"load.c.{c_order}.f32", ["%at_c"], ["!llvm.ptr"], sums)
    types = "f32.f32" if kind == "f16" else kind
    values = call("d", f"mma.{a_order}.{b_order}.{types}", values, 2 * operand + sums, sums)
    lines.append(f"""llvm.call_intrinsic "llvm.nvvm.wmma.m16n16k16.store.d.row.f32"(
      %result, {", ".join(values)}) : (!llvm.ptr, {", ".join(sums)}) -> ()""")

    def check(words):
        check_product(
            a[None], b.T[None], c[None], to_fragments(words.reshape(1, 16, 16), 2).ravel()
        )

    kernel = Kernel("\n".join(lines), words=256, shared_bytes=1024)
    PROBES[name] = Probe(kernel, lambda: source, check=check)
