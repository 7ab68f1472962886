"""Probes of LLVM IR that is more than one instruction."""

from simulator.probes.registers import add_elementwise
from simulator.probes.registry import PROBES


def add_llvm_programs():
    """What the translation of types, memory and control flow must get right."""

    def add(name, operation, result, *kinds):
        add_elementwise(name, operation, result, list(kinds))

    nibbles = "vector<8xi4>"
    add(
        "vector.i4",
        f"""%x = llvm.bitcast %a : i32 to {nibbles}
        %y = llvm.bitcast %b : i32 to {nibbles}
        %product = llvm.mul %x, %y : {nibbles}
        %less = llvm.icmp "slt" %x, %y : {nibbles}
        %chosen = llvm.select %less, %product, %y : vector<8xi1>, {nibbles}
        %mixed = llvm.shufflevector %chosen, %x [7, 0, 9, 3, 3, 15, 2, 1] : {nibbles}
        %wide = llvm.sext %mixed : {nibbles} to vector<8xi8>
        %r = llvm.bitcast %wide : vector<8xi8> to i64""",
        *["i64", "i32", "i32"],
    )
    add(
        "vector.i1",
        """%x = llvm.bitcast %a : i64 to vector<8xi8>
        %y = llvm.bitcast %b : i64 to vector<8xi8>
        %less = llvm.icmp "ult" %x, %y : vector<8xi8>
        %r = llvm.bitcast %less : vector<8xi1> to i8""",
        *["i8", "i64", "i64"],
    )
    add(
        "vector.reduce",
        """%x = llvm.bitcast %a : i64 to vector<4xi16>
        %three = llvm.mlir.constant(3 : i32) : i32
        %position = llvm.and %c, %three : i32
        %y = llvm.insertelement %b, %x[%position : i32] : vector<4xi16>
        %sum = "llvm.intr.vector.reduce.add"(%y) : (vector<4xi16>) -> i16
        %most = "llvm.intr.vector.reduce.smax"(%y) : (vector<4xi16>) -> i16
        %r = llvm.xor %sum, %most : i16""",
        *["i16", "i64", "i16", "i32"],
    )
    add(
        "i128",
        """%x = llvm.sext %a : i64 to i128
        %y = llvm.zext %b : i64 to i128
        %product = llvm.mul %x, %y : i128
        %shift = llvm.mlir.constant(37 : i128) : i128
        %middle = llvm.ashr %product, %shift : i128
        %r = llvm.trunc %middle : i128 to i64""",
        *["i64"] * 3,
    )
    add(
        "division",
        """%two = llvm.mlir.constant(2 : i32) : i32
        %divisor = llvm.add %b, %two : i32
        %quotient = llvm.sdiv %a, %divisor : i32
        %remainder = llvm.urem %a, %divisor : i32
        %r = llvm.xor %quotient, %remainder : i32""",
        *["i32", "i32", "small"],
    )
    add("fcmp.f16", """%t = llvm.fcmp "ule" %a, %b : f16
        %r = llvm.zext %t : i1 to i32""", "i32", "f16", "f16")  # fmt: skip
    add("fpclass", """%t = "llvm.intr.is.fpclass"(%a) <{bit = 663 : i32}> : (f16) -> i1
        %r = llvm.zext %t : i1 to i32""", "i32", "f16")  # fmt: skip
    add(
        "alloca",
        """%size = llvm.mlir.constant(80 : i32) : i32
        %byte = llvm.mlir.constant(90 : i8) : i8
        %bytes = llvm.alloca %size x i8 {alignment = 8} : (i32) -> !llvm.ptr
        "llvm.intr.memset"(%bytes, %byte, %size) <{isVolatile = false}>
          : (!llvm.ptr, i8, i32) -> ()
        %here = llvm.getelementptr %bytes[%b] : (!llvm.ptr, i32) -> !llvm.ptr, i8
        %there = llvm.getelementptr %bytes[%c] : (!llvm.ptr, i32) -> !llvm.ptr, i8
        llvm.store %a, %here {alignment = 1} : i64, !llvm.ptr
        %r = llvm.load %there {alignment = 1} : !llvm.ptr -> i32""",
        *["i32", "i64", "small", "small"],
    )
    add(
        "control",
        """%one = llvm.mlir.constant(1 : i32) : i32
        llvm.br ^loop(%a, %b : i32, i32)
      ^loop(%x: i32, %left: i32):
        %fewer = llvm.sub %left, %one : i32
        llvm.switch %left : i32, ^square [0: ^end, 7: ^loop(%left, %fewer : i32, i32), 30: ^end]
      ^square:
        %square = llvm.mul %x, %x : i32
        %next = llvm.add %square, %left : i32
        llvm.br ^loop(%next, %fewer : i32, i32)
      ^end:
        %table = llvm.mlir.addressof @table : !llvm.ptr<4>
        %entry = llvm.getelementptr %table[%b] : (!llvm.ptr<4>, i32) -> !llvm.ptr<4>, i32
        %value = llvm.load %entry : !llvm.ptr<4> -> i32
        %r = llvm.add %x, %value : i32""",
        *["i32", "i32", "small"],
    )
    PROBES["control"].kernel.declarations = f"""llvm.mlir.global internal constant @table(
        dense<{[7 * i**4 for i in range(70)]}> : tensor<70xi32>) {{addr_space = 4 : i32}}
        : !llvm.array<70 x i32>"""
    add(
        "masked",
        """%mask = llvm.bitcast %b : i8 to vector<8xi1>
        %others = llvm.bitcast %c : i64 to vector<8xi8>
        %x = llvm.intr.masked.load %a_at, %mask, %others {alignment = 1 : i32}
          : (!llvm.ptr, vector<8xi1>, vector<8xi8>) -> vector<8xi8>
        %r = llvm.bitcast %x : vector<8xi8> to i64""",
        *["i64", "i64", "i8", "i64"],
    )
