// Which feature each instruction needs, however it is written.
#include "qgemm/Chips/Verify.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Applies to the names that begin with `prefix` and contain `part`. The names
/// of NVVM ops, of intrinsics and of instructions are close enough to share it.
struct Requirement {
  StringLiteral prefix, part;
  Feature feature;
  StringLiteral description;
};

/// The first match counts.
constexpr Requirement kRequirements[] = {
    {"wgmma", "", Feature::Wgmma, "warpgroup MMA"},
    {"tcgen05.mma", "i8", Feature::TensorMemoryIntegers,
     "integer MMA in tensor memory"},
    {"tcgen05", "", Feature::TensorMemory, "tensor memory"},
    {"setmax", "", Feature::RegisterReallocation, "register reallocation"},
    {"mma", "scale", Feature::BlockScaledMma, "block-scaled MMA"},
    {"mma", "e4m3", Feature::Fp8Mma, "FP8 MMA"},
    {"mma", "e5m2", Feature::Fp8Mma, "FP8 MMA"},
    {"mma", "bf16", Feature::Mma16x8x16, "bf16 MMA"},
    {"mma", "tf32", Feature::Mma16x8x16, "tf32 MMA"},
    {"mma", "m16n8k8", Feature::Mma16x8x8, "this MMA shape"},
    {"mma", "m16n8", Feature::Mma16x8x16, "this MMA shape"},
    {"mma", "m8n8k16", Feature::Mma16x8x8, "this MMA shape"},
    {"mma", "m8n8k32", Feature::Mma16x8x8, "this MMA shape"},
    {"ldmatrix", "", Feature::MatrixLoad, "matrix loads"},
    {"stmatrix", "", Feature::MatrixStore, "matrix stores"},
    {"cp.async.bulk", "", Feature::TensorCopy, "bulk copies"},
    {"cp.reduce", "", Feature::TensorCopy, "bulk copies"},
    {"cp.async", "", Feature::AsyncCopy, "asynchronous copies"},
    {"fence.proxy", "async", Feature::TensorCopy, "bulk copies"},
    {"", "tensormap", Feature::TensorCopy, "tensor maps"},
    {"mbarrier", "_tx", Feature::TensorCopy, "transaction barriers"},
    {"mbarrier", ".tx", Feature::TensorCopy, "transaction barriers"},
    {"mbarrier.try", "", Feature::TensorCopy, "transaction barriers"},
    {"", "cluster", Feature::Clusters, "clusters"},
    {"mapa", "", Feature::Clusters, "clusters"},
    {"fence.mbarrier", "", Feature::Clusters, "clusters"},
    {"mbarrier", "", Feature::MemoryBarriers, "barriers in memory"},
    {"griddepcontrol", "", Feature::DependentLaunch, "dependent launch"},
    {"elect", "", Feature::Election, "thread election"},
    {"redux", "", Feature::WarpReduction, "warp reductions"},
    {"tanh", "", Feature::ApproximateTanh, "approximate tanh"},
    {"cvt.rs.", "", Feature::StochasticRounding, "stochastic rounding"},
    {"", "x2.rs", Feature::StochasticRounding, "stochastic rounding"},
    {"", "x4.rs", Feature::StochasticRounding, "stochastic rounding"},
    {"convert.f32x4", "", Feature::StochasticRounding, "stochastic rounding"},
    {"cvt.pack", "", Feature::PackedIntegerConversion, "packing conversions"},
    {"", "e8m0", Feature::E8M0Conversion, "E8M0 conversions"},
    {"", "e2m1", Feature::Fp4Conversion, "FP4 conversions"},
    {"", "e2m3", Feature::Fp4Conversion, "FP6 conversions"},
    {"", "e3m2", Feature::Fp4Conversion, "FP6 conversions"},
    {"", "e4m3", Feature::Fp8Conversion, "FP8 conversions"},
    {"", "e5m2", Feature::Fp8Conversion, "FP8 conversions"},
    {"", "bf16", Feature::Bf16Conversion, "bf16 instructions"},
    {"", "tf32", Feature::Bf16Conversion, "tf32 instructions"},
    {"cvt", "f16x2.f32", Feature::PackedHalfOps, "paired f16 conversions"},
    {"ff2f16x2", "", Feature::PackedHalfOps, "paired f16 conversions"},
    {"convert.f32x2", "", Feature::PackedHalfOps, "paired f16 conversions"},
};

} // namespace

/// Checks the instruction `name`, whose other properties are in `details`.
static LogicalResult verifyInstruction(Operation *op, const Chip &chip,
                                       StringRef name, StringRef details = "") {
  StringRef bare = name;
  bare.consume_front("llvm.");
  bare.consume_front("nvvm.");
  std::string text = (bare + " " + details).str();
  for (const Requirement &requirement : kRequirements)
    if (bare.starts_with(requirement.prefix) &&
        StringRef(text).contains_insensitive(requirement.part))
      return chip.require(requirement.feature, op->getLoc(),
                          requirement.description + " (for '" + name + "')");
  return success();
}

static LogicalResult verifyAssembly(Operation *op, const Chip &chip,
                                    StringRef assembly) {
  SmallVector<StringRef> lines, statements;
  assembly.split(lines, '\n');
  for (StringRef line : lines)
    line.split("//").first.split(statements, ';');
  for (StringRef statement : statements) {
    SmallVector<StringRef> words;
    llvm::SplitString(statement, words, " \t\r{}");
    // The opcode follows any label and predicate. Unlike a name, it has a dot.
    const StringRef *opcode = llvm::find_if(words, [](StringRef word) {
      return !word.starts_with("@") && !word.ends_with(":");
    });
    if (opcode != words.end() && opcode->contains('.') &&
        failed(verifyInstruction(op, chip, *opcode)))
      return failure();
  }
  return success();
}

/// The attributes by which an NVVM op chooses among instructions.
static std::string describeVariant(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (StringAttr name : op->getName().getAttributeNames()) {
    Attribute attr = op->getAttr(name);
    if (auto shape = dyn_cast_if_present<NVVM::MMAShapeAttr>(attr))
      stream << " m" << shape.getM() << 'n' << shape.getN() << 'k'
             << shape.getK();
    else if (isa_and_present<TypeAttr, NVVM::MMATypesAttr, NVVM::ProxyKindAttr,
                             NVVM::Tcgen05MMAKindAttr>(attr))
      stream << ' ' << attr;
    else if (isa_and_present<UnitAttr>(attr))
      stream << ' ' << name.getValue();
  }
  return text;
}

static LogicalResult verifyOp(Operation *op, const Chip &chip) {
  StringRef name = op->getName().getStringRef();
  if (auto call = dyn_cast<LLVM::CallIntrinsicOp>(op))
    return call.getIntrin().starts_with("llvm.nvvm.")
               ? verifyInstruction(op, chip, call.getIntrin())
               : success();
  if (auto call = dyn_cast<LLVM::CallOp>(op)) {
    StringRef callee = call.getCallee().value_or("");
    return callee.starts_with("llvm.nvvm.")
               ? verifyInstruction(op, chip, callee)
               : success();
  }
  if (auto assembly = dyn_cast<LLVM::InlineAsmOp>(op))
    return verifyAssembly(op, chip, assembly.getAsmString());
  if (auto assembly = dyn_cast<NVVM::InlinePtxOp>(op))
    return verifyAssembly(op, chip, assembly.getPtxCode());
  if (isa<LLVM::TanhOp>(op))
    return verifyInstruction(op, chip, "tanh");
  if (isa_and_present<NVVM::NVVMDialect>(op->getDialect()))
    return verifyInstruction(op, chip, name, describeVariant(op));
  if (isa_and_present<gpu::GPUDialect>(op->getDialect()) &&
      failed(verifyInstruction(op, chip, name)))
    return failure();
  StringRef clusterShape = NVVM::NVVMDialect::getClusterDimAttrName();
  return op->hasAttr(clusterShape) ? verifyInstruction(op, chip, clusterShape)
                                   : success();
}

LogicalResult qgemm::verifyChipSupports(Operation *root, const Chip &chip) {
  // An unrolled kernel repeats its instructions, so report each place once.
  DenseSet<Location> reported;
  root->walk([&](Operation *op) {
    if (!reported.contains(op->getLoc()) && failed(verifyOp(op, chip)))
      reported.insert(op->getLoc());
  });
  return success(reported.empty());
}
