"""PTX and MLIR that bring operands to an instruction and take its results away."""


def mlir_type(kind):
    """The type that holds a value of a PTX type. MLIR's own types pass through."""
    if kind in ("f16x2", "bf16x2"):
        return f"vector<2x{kind[:-2]}>"
    if kind in ("e4m3x2", "e5m2x2", "s8", "u8"):
        return "i16"
    return "i32" if kind == "small" else "i" + kind[1:] if kind[0] in "su" else kind


def store_registers(count):
    """PTX that writes r0 and up to the thread's part of the result."""
    stores = "".join(f"st.global.b32 [d3+{4 * i}], r{i};" for i in range(count))
    return f"mad.wide.u32 d3, index, {4 * count}, result; {stores}"


def repeat_over(size, threads, label, statements):
    """PTX that runs `statements` with r138 at each word's offset in `size` bytes."""
    return f"""mul.lo.u32 r138, thread, 4; {label}: {statements}
      add.u32 r138, r138, {4 * threads}; setp.lt.u32 p0, r138, {size}; @p0 bra {label};"""


def fill_shared(size, threads=32, offset=0):
    """PTX that copies `size` bytes from `offset` in the source to shared memory."""
    copy = f"""mad.wide.u32 d0, r138, 1, source; ld.global.b32 r0, [d0+{offset}];
      add.u32 r1, shared, r138; st.shared.b32 [r1], r0;"""
    return repeat_over(size, threads, "fill", copy) + "fence.proxy.async; bar.sync 0;"


def dump_shared(size):
    """PTX with which one warp writes shared memory to its block's part of the result."""
    return repeat_over(size, 32, "dump", f"""add.u32 r0, shared, r138; ld.shared.b32 r0, [r0];
      mad.lo.u32 r1, block, {size}, r138; mad.wide.u32 d0, r1, 1, result;
      st.global.b32 [d0], r0;""")  # fmt: skip


def load_registers(kinds):
    """MLIR that gives each thread words of its own as %x0 and up."""
    return "".join(
        f"""
        %at{i} = llvm.getelementptr %source[%index, {i}]
          : (!llvm.ptr, i32) -> !llvm.ptr, !llvm.array<{len(kinds)} x i32>
        %x{i} = llvm.load %at{i} : !llvm.ptr -> {kind}"""
        for i, kind in enumerate(kinds)
    )


def list_registers(count):
    return ", ".join(f"%x{i}" for i in range(count))


def store_result(kind):
    return f"""
      %to = llvm.getelementptr %result[%index] : (!llvm.ptr, i32) -> !llvm.ptr, {kind}
      llvm.store %r, %to {{alignment = 4}} : {kind}, !llvm.ptr"""


def call_and_store(name, arguments, inputs, outputs):
    result = f"!llvm.struct<({', '.join(outputs)})>" if len(outputs) > 1 else outputs[0]
    return f"""
      %r = llvm.call_intrinsic "llvm.nvvm.{name}"({arguments})
        : ({", ".join(inputs)}) -> {result}{store_result(result)}"""


def call_on_registers(name, inputs, outputs):
    return load_registers(inputs) + call_and_store(
        name, list_registers(len(inputs)), inputs, outputs
    )
