#include "qgemm/Emission/PTXInstructions.h"

#include "qgemm/Emission/Operands.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qgemm;

static Expr callIntrinsic(const Twine &name, Type type,
                          ArrayRef<Expr> operands) {
  ImplicitLocOpBuilder &builder = operands.front().builder();
  auto call = LLVM::CallIntrinsicOp::create(
      builder, type, builder.getStringAttr("llvm." + name),
      llvm::to_vector_of<Value>(operands));
  return {builder, call->getResult(0)};
}

static Expr callOnEach(StringRef name, Expr x) {
  return x.map([&](Expr element) {
    return callIntrinsic(name, element.type(), element);
  });
}

static LLVM::InlineAsmOp buildAssembly(ImplicitLocOpBuilder &b,
                                       TypeRange results, const Twine &text,
                                       StringRef constraints,
                                       ValueRange operands, bool hasEffects) {
  return LLVM::InlineAsmOp::create(
      b, results, operands, text.str(), constraints, hasEffects,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      LLVM::AsmDialectAttr(), ArrayAttr());
}

/// An instruction on 32-bit registers that has no intrinsic.
static Expr inlineInstruction(const Twine &text, ArrayRef<Expr> operands) {
  ImplicitLocOpBuilder &builder = operands.front().builder();
  std::string constraints = "=r";
  for (size_t i = 0; i < operands.size(); ++i)
    constraints += ",r";
  return {builder,
          buildAssembly(builder, builder.getI32Type(), text, constraints,
                        llvm::to_vector_of<Value>(operands),
                        /*hasEffects=*/false)
              .getRes()};
}

static StringRef getSuffix(Rounding rounding) {
  switch (rounding) {
  case Rounding::NearestEven:
    return ".rn";
  case Rounding::TowardZero:
    return ".rz";
  case Rounding::Down:
    return ".rm";
  case Rounding::Up:
    return ".rp";
  }
  llvm_unreachable("unknown rounding");
}

static StringRef getPairName(Type type) {
  if (isa<Float8E4M3FNType>(type))
    return "e4m3x2";
  if (isa<Float8E5M2Type>(type))
    return "e5m2x2";
  return isa<Float4E2M1FNType>(type) ? "e2m1x2" : "ue8m0x2";
}

Expr ptx::permuteBytes(Expr low, Operand high, Operand selector) {
  return callIntrinsic("nvvm.prmt", low.type(),
                       {low, high.like(low), selector.like(low)});
}

Expr ptx::selectBits(uint32_t mask, Expr ones, Expr zeros) {
  // Written with `and` and `or`, this needs two constants and two instructions.
  return inlineInstruction("lop3.b32 $0, $1, $2, $3, 0xe4;",
                           {ones, zeros, ones.constant(mask)});
}

Expr ptx::maskAndXor(Expr x, Expr mask, Expr pattern) {
  return inlineInstruction("lop3.b32 $0, $1, $2, $3, 0x6a;",
                           {x, mask, pattern});
}

Expr ptx::roundToInteger(Expr x, Rounding rounding, bool isUnsigned) {
  return callIntrinsic((isUnsigned ? "nvvm.f2ui" : "nvvm.f2i") +
                           getSuffix(rounding),
                       x.builder().getI32Type(), x);
}

Expr ptx::packSaturated(Expr low, Expr high, Expr upper, unsigned width,
                        bool isUnsigned) {
  std::string name = (isUnsigned ? "cvt.pack.sat.u" : "cvt.pack.sat.s") +
                     std::to_string(width);
  if (width == 16)
    return inlineInstruction(name + ".s32 $0, $1, $2;", {high, low});
  return inlineInstruction(name + ".s32.b32 $0, $1, $2, $3;",
                           {high, low, upper});
}

Expr ptx::truncateToHalf(Expr x) {
  return callIntrinsic("nvvm.f2f16.rz", x.builder().getF16Type(), x);
}

Expr ptx::truncateToHalves(Expr low, Expr high) {
  return callIntrinsic("nvvm.ff2f16x2.rz",
                       VectorType::get(2, low.builder().getF16Type()),
                       {high, low});
}

Expr ptx::roundToBf16Pair(Expr low, Expr high, Expr random) {
  return callIntrinsic("nvvm.ff2bf16x2.rs.satfinite",
                       VectorType::get(2, low.builder().getBF16Type()),
                       {high, low, random});
}

Expr ptx::roundToFourCodes(ArrayRef<Expr> values, Expr random, Type type) {
  ImplicitLocOpBuilder &builder = random.builder();
  unsigned bits = 4 * type.getIntOrFloatBitWidth();
  SmallVector<Value> operands = llvm::to_vector_of<Value>(values);
  operands.push_back(random);
  // The first operand's code is the highest.
  Value codes =
      buildAssembly(builder, builder.getIntegerType(bits),
                    "cvt.rs.satfinite." + getPairName(type).drop_back() +
                        "4.f32 $0, {$4, $3, $2, $1}, $5;",
                    bits == 16 ? "=h,f,f,f,f,r" : "=r,f,f,f,f,r", operands,
                    /*hasEffects=*/false)
          .getRes();
  return Expr(builder, codes).resize(32);
}

Expr ptx::encodePair(Expr low, Expr high, Type type, Rounding rounding,
                     bool saturate) {
  // The FP8 intrinsics always saturate, and their names do not say so.
  bool namesSaturation =
      saturate && isa<Float4E2M1FNType, Float8E8M0FNUType>(type);
  return callIntrinsic("nvvm.ff.to." + getPairName(type) + getSuffix(rounding) +
                           (namesSaturation ? ".satfinite" : ""),
                       low.builder().getI16Type(), {high, low});
}

Expr ptx::decodePair(Expr codes, Type type) {
  Builder &builder = codes.builder();
  if (isa<Float8E8M0FNUType>(type))
    return callIntrinsic("nvvm.ue8m0x2.to.bf16x2",
                         VectorType::get(2, builder.getBF16Type()), codes);
  return callIntrinsic("nvvm." + getPairName(type) + ".to.f16x2.rn",
                       VectorType::get(2, builder.getF16Type()), codes);
}

Expr ptx::exp2(Expr x) { return callOnEach("nvvm.ex2.approx.ftz.f32", x); }

Expr ptx::exp2KeepingSubnormals(Expr x) {
  return callOnEach("nvvm.ex2.approx.f32", x);
}

Expr ptx::log2(Expr x) { return callOnEach("nvvm.lg2.approx.ftz.f", x); }
Expr ptx::reciprocal(Expr x) { return callOnEach("nvvm.rcp.approx.ftz.f", x); }
Expr ptx::rsqrt(Expr x) { return callOnEach("nvvm.rsqrt.approx.ftz.f", x); }
Expr ptx::sin(Expr x) { return callOnEach("nvvm.sin.approx.ftz.f", x); }
Expr ptx::cos(Expr x) { return callOnEach("nvvm.cos.approx.ftz.f", x); }

Expr ptx::tanh(Expr x) {
  return x.map([](Expr element) {
    return element.create<LLVM::TanhOp>(Value(element),
                                        LLVM::FastmathFlags::afn);
  });
}

Expr ptx::maximumNumber(Expr x, Expr y) {
  return callIntrinsic("maximumnum", x.type(), {x, y});
}

Expr ptx::minimumNumber(Expr x, Expr y) {
  return callIntrinsic("minimumnum", x.type(), {x, y});
}

SmallVector<Value>
qgemm::buildWgmmaFromRegisters(ImplicitLocOpBuilder &b, Type type,
                               ArrayRef<Value> sums, ArrayRef<Value> words,
                               Value descriptor, bool overwrite) {
  size_t count = sums.size();
  auto list = [](size_t first, size_t size) {
    return llvm::join(
        llvm::map_range(llvm::seq(first, first + size),
                        [](size_t n) { return "$" + std::to_string(n); }),
        ", ");
  };
  bool isByte = type.getIntOrFloatBitWidth() == 8;
  StringRef name = type.isInteger()              ? ".s8"
                   : type.isF16()                ? ".f16"
                   : type.isBF16()               ? ".bf16"
                   : isa<Float8E4M3FNType>(type) ? ".e4m3"
                                                 : ".e5m2";
  std::string text, constraints;
  llvm::raw_string_ostream(text)
      << "wgmma.mma_async.sync.aligned.m64n" << 2 * count
      << (type.isInteger() ? "k32.s32"
          : isByte         ? "k32.f32"
                           : "k16.f32")
      << name << name << " {" << list(0, count) << "}, {" << list(2 * count, 4)
      << "}, " << list(2 * count + 4, 1) << ", " << (overwrite ? 0 : 1)
      << (type.isInteger() ? ";"
          : isByte         ? ", 1, 1;"
                           : ", 1, 1, 0;");
  for (size_t i = 0; i < count; ++i)
    constraints += type.isInteger() ? "=r," : "=f,";
  for (size_t i = 0; i < count; ++i)
    constraints += std::to_string(i) + ",";
  SmallVector<Value> operands(sums);
  llvm::append_range(operands, words);
  operands.push_back(descriptor);
  Type results = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(count, sums.front().getType()));
  auto op = buildAssembly(b, results, text, constraints + "r,r,r,r,l", operands,
                          /*hasEffects=*/true);
  return llvm::map_to_vector(
      llvm::seq<int64_t>(count), [&](int64_t i) -> Value {
        return LLVM::ExtractValueOp::create(b, op.getResult(0), i);
      });
}

Value ptx::raiseAndIncrement(ImplicitLocOpBuilder &b, Value address,
                             Value least) {
  return buildAssembly(b, b.getI64Type(),
                       "red.relaxed.gpu.global.max.s64 [$1], $2; "
                       "atom.acq_rel.gpu.global.add.u64 $0, [$1], 1;",
                       "=l,l,l,~{memory}", {address, least},
                       /*hasEffects=*/true)
      .getRes();
}

void ptx::discardLine(ImplicitLocOpBuilder &b, Value address) {
  buildAssembly(b, {}, "discard.global.L2 [$0], 128;", "l,~{memory}", address,
                /*hasEffects=*/true);
}

Value qgemm::joinWords(ImplicitLocOpBuilder &b, Value low, Value high) {
  return buildAssembly(b, b.getI64Type(), "mov.b64 $0, {$1, $2};", "=l,r,r",
                       {low, high}, /*hasEffects=*/false)
      .getRes();
}

Value qgemm::pinRegisters(ImplicitLocOpBuilder &b, Value vector) {
  SmallVector<Value> registers =
      vector::ToElementsOp::create(b, vector).getResults();
  for (Value &value : registers)
    value = buildAssembly(b, value.getType(), "",
                          value.getType().isF32() ? "=f,0" : "=r,0", value,
                          /*hasEffects=*/true)
                .getRes();
  return vector::FromElementsOp::create(b, vector.getType(), registers);
}

void qgemm::buildJunkMark(ImplicitLocOpBuilder &b, Value pointer,
                          int64_t bytes) {
  Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
  buildAssembly(b, {}, "// simulator: junk [$0], " + Twine(bytes) + ";", "r",
                address, /*hasEffects=*/true);
}
