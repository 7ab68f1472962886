"""Probes of conversions, arithmetic and other instructions that work on registers."""

import itertools

import ml_dtypes
import numpy as np

from simulator.probes.operands import ELEMENTS, FLOATS, make_matrix, make_operand, random_bits
from simulator.probes.registry import KEPT_WORDS, PROBES, Probe, add_referenced
from simulator.probes.snippets import call_on_registers, load_registers, mlir_type, store_result
from support.simulator_kernels import Kernel


def add_elementwise(name, operation, result, kinds, tolerance=None, convert=mlir_type):
    """Probes MLIR that defines %r from %a, %b and %c. Each thread has operands of its own."""
    sweeps = kinds in (["f16"], ["bf16"]) and not tolerance
    count = KEPT_WORDS if tolerance else 1 << 16 if sweeps else 4096
    words = 2 if convert(result) in ("i64", "f64") else 1
    body = ""
    for position, (value, kind) in enumerate(zip("abc", kinds, strict=False)):
        body += f"""
          %{value}_at = llvm.getelementptr %source[%index, {position}]
            : (!llvm.ptr, i32) -> !llvm.ptr, !llvm.array<{len(kinds)} x i64>
          %{value} = llvm.load %{value}_at : !llvm.ptr -> {convert(kind)}"""
    body += f"""
      {operation}
      %to = llvm.getelementptr %result[%index] : (!llvm.ptr, i32) -> !llvm.ptr, i{32 * words}
      %nothing = llvm.mlir.zero : i32
      llvm.store %nothing, %to : i32, !llvm.ptr
      llvm.store %r, %to : {convert(result)}, !llvm.ptr"""

    def make_source():
        operands = [make_operand(kind, i, max(count, 4096)) for i, kind in enumerate(kinds)]
        return np.stack(operands, 1)[:count]

    assert name not in PROBES
    kernel = Kernel(body, words=count * words, threads=64, blocks=count // 64)
    PROBES[name] = Probe(kernel, make_source, tolerance and (result, *tolerance))


def add_instruction(opcode, result, *kinds, text=None, tolerance=None):
    """Probes inline PTX."""

    def convert(kind):
        plain = {"f16": "i16", "bf16": "i16", "f16x2": "i32", "bf16x2": "i32"}
        return plain.get(kind) or mlir_type(kind)

    letters = {"i16": "h", "i32": "r", "i64": "l", "f32": "f", "f64": "d"}
    constraints = ",".join(letters[convert(kind)] for kind in (result, *kinds))
    text = text or f"{opcode} {', '.join(f'${i}' for i in range(len(kinds) + 1))};"
    operation = f"""%r = llvm.inline_asm has_side_effects "{text}", "={constraints}"
      {", ".join(f"%{value}" for value in "abc"[: len(kinds)])}
      : ({", ".join(map(convert, kinds))}) -> {convert(result)}"""
    add_elementwise(opcode, operation, result, list(kinds), tolerance, convert)


def add_intrinsic(name, result, *kinds, tolerance=None):
    values = ", ".join(f"%{value}" for value in "abc"[: len(kinds)])
    operation = f"""%r = llvm.call_intrinsic "llvm.{name}"({values})
      : ({", ".join(map(mlir_type, kinds))}) -> {mlir_type(result)}"""
    add_elementwise(f"llvm.{name}.{result}", operation, result, list(kinds), tolerance)


def add_conversions():
    def add(modifiers, to, source, operands=1):
        add_instruction(f"cvt{modifiers}.{to}.{source}", to, *[source] * operands)

    for mode in "nzmp":
        add(f".r{mode}i", "s32", "f32")
        add(f".r{mode}i", "f32", "f32")
        add(f".r{mode}", "f16", "f32")
        add(f".r{mode}", "f32", "s32")
        add_intrinsic(f"nvvm.f2i.r{mode}", "s32", "f32")
    for to in ("s8", "u8", "s16", "u16", "u32", "s64", "u64"):
        add(".rni.sat", to, "f32")
    for to in ("s8", "u8", "u16"):
        add(".sat", to, "s32")
    for form in [
        ".rni s32 f16",
        ".rzi s16 bf16",
        ".rpi.ftz s32 f32",
        ".rzi s32 f64",
        ".rn f32 u64",
    ]:
        add(*form.split())
    for modifiers, to in itertools.product(
        (".rn", ".rz", ".rn.relu", ".rn.satfinite"), ("f16x2", "bf16x2")
    ):
        add(modifiers, to, "f32", 2)
    add(".sat", "f32", "f32")
    for to in ("e4m3x2", "e5m2x2"):
        add(".rn.satfinite", to, "f32", 2)
        add(".rn.satfinite.relu", to, "f32", 2)
        add(".rn.satfinite", to, "f16x2")
        add(".rn", "f16x2", to)
        add_intrinsic(f"nvvm.ff.to.{to}.rn", to, "f32", "f32")
        add_intrinsic(f"nvvm.f16x2.to.{to}.rn", to, "f16x2")
        add_intrinsic(f"nvvm.{to}.to.f16x2.rn", "f16x2", to)
    for sign in "su":
        add_instruction(f"cvt.pack.sat.{sign}16.s32", "u32", "s32", "s32")
        for bits in (8, 4, 2):
            add_instruction(f"cvt.pack.sat.{sign}{bits}.s32.b32", "u32", "s32", "s32", "u32")
    add_intrinsic("nvvm.f2ui.rn", "u32", "f32")
    add_intrinsic("nvvm.f2f16.rz", "f16", "f32")
    add_intrinsic("nvvm.ff2f16x2.rz", "f16x2", "f32", "f32")
    add_intrinsic("nvvm.ff2bf16x2.rn", "bf16x2", "f32", "f32")
    add_intrinsic("fptosi.sat", "i8", "f32")
    add_intrinsic("fptoui.sat", "i32", "f32")
    for op, source, to in [
        *[("fpext", narrow, "f32") for narrow in ("f16", "bf16")],
        *[("fptrunc", "f32", narrow) for narrow in ("f16", "bf16")],
        ("fpext", "f32", "f64"),
        ("fptrunc", "f64", "f32"),
        ("fptrunc", "f64", "f16"),
        ("fptosi", "f32", "i32"),
        ("sitofp", "i8", "f16"),
        ("sitofp", "i32", "bf16"),
        ("uitofp", "i64", "f32"),
    ]:
        add_elementwise(
            f"{op}.{source}.{to}", f"%r = llvm.{op} %a : {source} to {to}", to, [source]
        )


def add_float_arithmetic():
    for kind in ("f32", "f16", "bf16", "f16x2"):
        for op in ("fadd", "fmul"):
            operation = f"%r = llvm.{op} %a, %b : {mlir_type(kind)}"
            add_elementwise(f"{op}.{kind}", operation, kind, [kind] * 2)
        add_intrinsic("fma", kind, kind, kind, kind)
        for name in ("minnum", "maximum"):
            add_intrinsic(name, kind, kind, kind)
    for op in ("fsub", "fdiv"):
        add_elementwise(f"{op}.f32", f"%r = llvm.{op} %a, %b : f32", "f32", ["f32"] * 2)
    for name in ("maximumnum", "minimum", "copysign"):
        add_intrinsic(name, "f32", "f32", "f32")
    add_elementwise("fneg.f32", "%r = llvm.fneg %a : f32", "f32", ["f32"])
    add_elementwise("fabs.f32", "%r = llvm.intr.fabs(%a) : (f32) -> f32", "f32", ["f32"])
    for name in ("roundeven", "round", "floor", "sqrt"):
        add_intrinsic(name, "f32", "f32")
    for modifiers in ("rz", "rm", "rp", "rn.sat", "rn.ftz"):
        add_instruction(f"fma.{modifiers}.f32", *["f32"] * 4)
    for opcode in ("add.rm", "mul.rp", "div.rz", "max.xorsign.abs", "min.ftz.NaN"):
        add_instruction(f"{opcode}.f32", *["f32"] * 3)
    add_instruction("fma.rn.relu.bf16x2", *["bf16x2"] * 4)
    add_instruction("rcp.rn.f32", "f32", "f32")
    add_intrinsic("nvvm.fma.rn.sat.f", *["f32"] * 4)
    add_intrinsic("nvvm.fmax.nan.f", *["f32"] * 3)
    for test in ("le", "ne", "gtu", "nan"):
        text = f"{{ .reg .pred p; setp.{test}.f32 p, $1, $2; selp.b32 $0, 1, 0, p; }}"
        add_instruction(f"setp.{test}.f32", "u32", "f32", "f32", text=text)


def add_approximations():
    """The tolerances are the bounds in the PTX manual."""
    flushed = 2.0**-126
    add_intrinsic("nvvm.ex2.approx.ftz", "f32", "f32", tolerance=(2.0**-22, flushed))
    add_intrinsic("nvvm.ex2.approx", "f32", "f32", tolerance=(2.0**-22, 2.0**-148))
    add_intrinsic("nvvm.rcp.approx.ftz.f", "f32", "f32", tolerance=(2.0**-23, 0))
    add_intrinsic("nvvm.rsqrt.approx.ftz.f", "f32", "f32", tolerance=(2.0**-22, 0))
    add_intrinsic("nvvm.lg2.approx.ftz.f", "f32", "f32", tolerance=(2.0**-22, 2.0**-22))
    add_instruction("sqrt.approx.f32", "f32", "f32", tolerance=(2.0**-23, 0))
    add_instruction("tanh.approx.f32", "f32", "f32", tolerance=(2.0**-11, 0))
    add_instruction("div.approx.ftz.f32", *["f32"] * 3, tolerance=(2.0**-22, flushed))
    add_instruction("div.full.f32", *["f32"] * 3, tolerance=(2.0**-22, 2.0**-148))


def add_integer_arithmetic():
    add_intrinsic("nvvm.prmt", *["u32"] * 4)
    for table in ("0xe4", "0x96", "0x2b"):
        text = f"lop3.b32 $0, $1, $2, $3, {table};"
        add_instruction(f"lop3.{table}", *["u32"] * 4, text=text)
    for opcode in ("mul.hi.s32", "mul.hi.u32", "min.s32", "max.u32", "max.s16x2", "sub.s32"):
        add_instruction(opcode, *["u32"] * 3)
    add_instruction("mul.hi.s64", *["u64"] * 3)
    add_instruction("mad.wide.s32", "u64", "u32", "u32", "u64")
    for opcode in ("shl.b32", "shr.s32", "shr.u32"):
        add_instruction(opcode, "u32", "u32", "small")
    for opcode in ("bfe.u32", "bfe.s32"):
        add_instruction(opcode, "u32", "u32", "small", "small")
    add_instruction("bfi.b32", "u32", "u32", "u32", "small", text="bfi.b32 $0, $1, $2, $3, 9;")
    for opcode in ("shf.l.wrap.b32", "shf.r.clamp.b32"):
        add_instruction(opcode, "u32", "u32", "u32", "small")
    for name in ("smin", "umax", "sadd.sat", "usub.sat"):
        add_intrinsic(name, "i16", "i16", "i16")
    for name in ("ctpop", "bswap", "bitreverse"):
        add_intrinsic(name, "i32", "i32")
    add_intrinsic("fshl", *["i32"] * 4)


def add_packed_arithmetic():
    for signs in itertools.product("su", repeat=2):
        source = random_bits("dp4a", 3 * 256, np.uint32).reshape(-1, 3)
        a, b = (source[:, i, None].copy().view(ELEMENTS[signs[i] + "8"]) for i in (0, 1))
        expected = ((a.astype(np.int64) * b).sum(1) + source[:, 2]).astype(np.uint32)
        name = "idp4a." + ".".join(signs)
        kernel = Kernel(call_on_registers(name, ["i32"] * 3, ["i32"]), words=256, threads=256)
        add_referenced(name, kernel, source, expected)

    # Both operands are tiny in the first half, and one of them in the second.
    operations = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply}
    for kind, (op, function) in itertools.product(("f16", "bf16"), operations.items()):
        least = ml_dtypes.finfo(FLOATS[kind]).minexp
        source = make_matrix(op, (256, 2, 2), kind, (least - 1, least + 3))
        source[128:, 1] = make_matrix(op, (128, 2), kind)
        expected = function(*source.astype(np.float64).swapaxes(0, 1)).astype(FLOATS[kind])
        pair = f"vector<2x{kind}>"
        body = f"{load_registers([pair] * 2)}\n%r = llvm.{op} %x0, %x1 : {pair}{store_result(pair)}"
        kernel = Kernel(body, words=256, threads=256)
        add_referenced(f"{op}.{kind}x2.subnormal", kernel, source.view(np.uint32), expected)


def add_warp_instructions():
    everyone = "%all = llvm.mlir.constant(-1 : i32) : i32\n"
    for mode in ("bfly", "idx", "up", "down"):
        operation = f"%r = nvvm.shfl.sync {mode} %all, %a, %b, %c : i32 -> i32"
        add_elementwise(f"shfl.{mode}", everyone + operation, "i32", ["i32", "small", "i32"])
    text = "{ .reg .pred p; .reg .b32 x; shfl.sync.down.b32 x|p, $1, $2, 0x181f, -1;"
    add_instruction("shfl.valid", "u32", "u32", "small", text=text + " selp.b32 $0, x, 0, p; }")
    operation = """%t = llvm.icmp "slt" %a, %b : i32
      %r = nvvm.vote.sync ballot %all, %t -> i32"""
    add_elementwise("vote.ballot", everyone + operation, "i32", ["i32"] * 2)
    for mode in ("add", "min", "umax", "xor"):
        operation = f"%r = nvvm.redux.sync {mode} %a, %all : i32 -> i32"
        add_elementwise(f"redux.{mode}", everyone + operation, "i32", ["i32"])
    add_elementwise(
        "elect", "%t = nvvm.elect.sync -> i1\n%r = llvm.zext %t : i1 to i32", "i32", ["i32"]
    )
