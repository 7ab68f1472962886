// The tables of instructions, types and special registers.
#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mlir::qgemm::sim {

namespace {
struct InstructionRow {
  StringLiteral name;
  Semantics (*decode)(Decoder &);
  /// Takes the place of `decode` for floating-point types.
  Semantics (*decodeFloat)(Decoder &) = nullptr;
};

struct TypeRow {
  StringLiteral name;
  uint8_t bits;
  FloatFormat format;
};
} // namespace

/// The longest name that an opcode starts with counts.
static constexpr InstructionRow kInstructions[] = {
    {"abs", decodeIntegerArithmetic, decodeFloatSign},
    {"add", decodeIntegerArithmetic, decodeFloatArithmetic},
    {"and", decodeIntegerArithmetic},
    {"atom", decodeAtomic},
    {"bar", decodeBlockBarrier},
    {"bar.warp.sync", decodeWarpBarrier},
    {"barrier", decodeBlockBarrier},
    {"barrier.cluster.arrive", decodeClusterArrive},
    {"barrier.cluster.wait", decodeClusterWait},
    {"bfe", decodeBitFieldExtract},
    {"bfi", decodeBitFieldInsert},
    {"copysign", decodeFloatSign},
    {"cos", decodeFloatArithmetic},
    {"cp.async.bulk.commit_group", decodeTensorStoreCommit},
    {"cp.async.bulk.prefetch.L2", decodeNoEffect},
    {"cp.async.bulk.prefetch.tensor", decodeTensorPrefetch},
    {"cp.async.bulk.tensor", decodeTensorCopy},
    {"cp.async.bulk.wait_group", decodeTensorStoreWait},
    {"cp.async.ca", decodeAsyncCopy},
    {"cp.async.cg", decodeAsyncCopy},
    {"cp.async.commit_group", decodeAsyncCopyCommit},
    {"cp.async.mbarrier.arrive", decodeAsyncCopyArrive},
    {"cp.async.wait_all", decodeAsyncCopyWait},
    {"cp.async.wait_group", decodeAsyncCopyWait},
    {"cvt", decodeConvert},
    {"cvt.pack", decodeConvertAndPack},
    {"cvta", decodeConvertAddress},
    {"discard.global.L2", decodeDiscard},
    {"div", decodeFloatArithmetic},
    {"dp4a", decodeDotProduct},
    {"elect.sync", decodeElect},
    {"ex2", decodeFloatArithmetic},
    {"fence", decodeNoEffect},
    {"fence.proxy.async", decodeProxyFence},
    {"fma", decodeFloatArithmetic},
    {"griddepcontrol.launch_dependents", decodeNoEffect},
    {"griddepcontrol.wait", decodeDependencyWait},
    {"junk", decodeJunk},
    {"ld", decodeLoad},
    {"ldmatrix", decodeLoadMatrices},
    {"lg2", decodeFloatArithmetic},
    {"lop3", decodeLookupLogic},
    {"mad", decodeIntegerMultiply, decodeFloatArithmetic},
    {"mapa", decodeMapAddress},
    {"max", decodeIntegerArithmetic, decodeFloatMinMax},
    {"mbarrier.arrive", decodeMBarrierArrive},
    {"mbarrier.expect_tx", decodeMBarrierExpect},
    {"mbarrier.init", decodeMBarrierInit},
    {"mbarrier.inval", decodeMBarrierInvalidate},
    {"mbarrier.test_wait", decodeMBarrierWait},
    {"mbarrier.try_wait", decodeMBarrierWait},
    {"membar", decodeNoEffect},
    {"min", decodeIntegerArithmetic, decodeFloatMinMax},
    {"mma.sync", decodeWarpMma},
    {"mov", decodeMove},
    {"mul", decodeIntegerMultiply, decodeFloatArithmetic},
    {"nanosleep", decodeNoEffect},
    {"neg", decodeIntegerArithmetic, decodeFloatSign},
    {"not", decodeIntegerArithmetic},
    {"or", decodeIntegerArithmetic},
    {"pmevent", decodeNoEffect},
    {"prefetch", decodeNoEffect},
    {"prmt", decodePermute},
    {"rcp", decodeFloatArithmetic},
    {"red", decodeAtomic},
    {"redux.sync", decodeWarpReduce},
    {"rsqrt", decodeFloatArithmetic},
    {"selp", decodeSelect},
    {"setmaxnreg", decodeSetRegisterCount},
    {"setp", decodeCompare},
    {"shf", decodeFunnelShift},
    {"shfl.sync", decodeShuffle},
    {"shl", decodeIntegerArithmetic},
    {"shr", decodeIntegerArithmetic},
    {"sin", decodeFloatArithmetic},
    {"sqrt", decodeFloatArithmetic},
    {"st", decodeStore},
    {"stmatrix", decodeStoreMatrices},
    {"sub", decodeIntegerArithmetic, decodeFloatArithmetic},
    {"tanh", decodeFloatArithmetic},
    {"tcgen05.alloc", decodeTensorAllocate},
    {"tcgen05.commit", decodeTensorCommit},
    {"tcgen05.cp", decodeTensorMemoryCopy},
    {"tcgen05.dealloc", decodeTensorDeallocate},
    {"tcgen05.fence::after_thread_sync", decodeTensorFence},
    {"tcgen05.fence::before_thread_sync", decodeTensorFence},
    {"tcgen05.ld", decodeTensorMove},
    {"tcgen05.mma", decodeTensorMma},
    {"tcgen05.relinquish_alloc_permit", decodeTensorRelinquish},
    {"tcgen05.st", decodeTensorMove},
    {"tcgen05.wait::ld", decodeTensorWait},
    {"tcgen05.wait::st", decodeTensorWait},
    {"trap", decodeTrap},
    {"vote.sync", decodeVote},
    {"wgmma.commit_group", decodeWarpgroupCommit},
    {"wgmma.fence", decodeNoEffect},
    {"wgmma.mma_async", decodeWarpgroupMma},
    {"wgmma.wait_group", decodeWarpgroupWait},
    {"wmma.load", decodeOpaqueMove},
    {"wmma.mma", decodeOpaqueMma},
    {"wmma.store.d", decodeOpaqueMove},
    {"xor", decodeIntegerArithmetic},
};

static constexpr TypeRow kFloatTypes[] = {
    {"f64", 64, kF64},   {"f32", 32, kF32},    {"f16", 16, kF16},
    {"bf16", 16, kBF16}, {"e5m2", 8, kE5M2},   {"e4m3", 8, kE4M3},
    {"e2m1", 4, kE2M1},  {"ue8m0", 8, kUE8M0},
};

Expected<Semantics> decodeInstruction(StringRef opcode,
                                      ArrayRef<Operand> operands) {
  const InstructionRow *found = nullptr;
  for (const InstructionRow &row : kInstructions) {
    StringRef rest = opcode;
    if (rest.consume_front(row.name) && (rest.empty() || rest[0] == '.') &&
        (!found || row.name.size() > found->name.size()))
      found = &row;
  }
  StringRef prefix = "the simulator does not model the instruction '";
  if (!found)
    return createStringError(prefix + opcode + "'");

  Decoder decoder(found->name, opcode.drop_front(found->name.size()), operands);
  std::optional<Type> type = decoder.peekType();
  bool isFloat = found->decodeFloat && type && type->kind == Type::Float;
  Semantics semantics = (isFloat ? found->decodeFloat : found->decode)(decoder);
  std::string problem = decoder.finish();
  if (!problem.empty())
    return createStringError(prefix + opcode + "': " + problem);
  return semantics;
}

static std::optional<Type> parseType(StringRef name) {
  if (name == "pred")
    return Type{Type::Bits, 1};
  uint8_t elements = name.consume_back("x2")   ? 2
                     : name.consume_back("x4") ? 4
                                               : 1;
  for (const TypeRow &row : kFloatTypes)
    if (name == row.name)
      return Type{Type::Float, row.bits, elements, row.format};
  size_t kind = StringRef("bus").find_first_of(name.take_front());
  uint8_t bits;
  if (kind == StringRef::npos || name.drop_front().getAsInteger(10, bits) ||
      !isPowerOf2_32(bits) || bits * elements > 64)
    return std::nullopt;
  return Type{Type::Kind(kind), bits, elements};
}

Decoder::Decoder(StringRef name, StringRef modifiers,
                 ArrayRef<Operand> operands)
    : name(name), operands(operands) {
  modifiers.split(this->modifiers, '.', -1, /*KeepEmpty=*/false);
}

bool Decoder::take(StringRef modifier) {
  auto *found = find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<StringRef> Decoder::takePrefixed(StringRef prefix) {
  for (StringRef modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.drop_front(prefix.size());
  return std::nullopt;
}

unsigned Decoder::takeOneOf(ArrayRef<StringRef> choices) {
  for (StringRef modifier : modifiers)
    if (const auto *choice = find(choices, modifier);
        choice != choices.end() && take(modifier))
      return choice - choices.begin();
  require(false, "one of ." + join(choices, ", ."));
  return 0;
}

void Decoder::ignore(ArrayRef<StringRef> ignored) {
  for (StringRef modifier : ignored)
    take(modifier);
}

void Decoder::ignoreOrdering() {
  ignore({"weak", "volatile", "relaxed", "acquire", "release", "cta", "cluster",
          "gpu", "sys"});
}

std::optional<Rounding> Decoder::takeRounding(StringRef suffix) {
  static constexpr StringLiteral kNames[] = {"rn", "rna", "rz", "rm", "rp"};
  for (auto [index, rounding] : enumerate(kNames))
    if (take((rounding + suffix).str()))
      return Rounding(index);
  return std::nullopt;
}

Space Decoder::takeSpace() {
  if (take("shared::cluster"))
    return Space::SharedCluster;
  if (take("shared") || take("shared::cta"))
    return Space::Shared;
  if (take("global"))
    return Space::Global;
  return Space::Generic;
}

std::optional<Type> Decoder::peekType() const {
  for (StringRef modifier : modifiers)
    if (std::optional<Type> type = parseType(modifier))
      return type;
  return std::nullopt;
}

Type Decoder::takeType() {
  for (StringRef modifier : modifiers)
    if (std::optional<Type> type = parseType(modifier); type && take(modifier))
      return *type;
  require(false, "a type that is modelled");
  return {};
}

const Operand &Decoder::takeOperand() {
  static const Operand kMissing = {{0}};
  require(nextOperand < operands.size(),
          "more than " + Twine(operands.size()) + " operands");
  return nextOperand < operands.size() ? operands[nextOperand++] : kMissing;
}

Register Decoder::takeRegister() {
  const Operand &operand = takeOperand();
  require(operand.registers.size() == 1,
          "operand " + Twine(nextOperand) + " to be one register");
  return operand.registers.front();
}

std::optional<Register> Decoder::takeOptionalRegister() {
  if (nextOperand == operands.size())
    return std::nullopt;
  return takeRegister();
}

SmallVector<Register, 2> Decoder::takeRegisters() {
  return takeOperand().registers;
}

Address Decoder::takeAddress() {
  const Operand &operand = takeOperand();
  return {operand.registers.front(), operand.offset};
}

void Decoder::require(bool condition, const Twine &expectation) {
  if (!condition && problem.empty())
    problem = ("expected " + expectation).str();
}

std::string Decoder::finish() {
  if (problem.empty() && !modifiers.empty())
    return "unexpected ." + modifiers.front().str();
  require(nextOperand == operands.size(),
          Twine(nextOperand) + " operands, but got " + Twine(operands.size()));
  return problem;
}

Semantics decodeNoEffect(Decoder &decoder) {
  while (decoder.takePrefixed("")) {
  }
  for (size_t i = 0; i < decoder.getOperandCount(); ++i)
    decoder.takeRegisters();
  return [](Thread &, uint64_t *) {};
}

static const Launch &getLaunch(const Thread &thread) {
  return thread.cluster->grid.launch;
}

SpecialRegister findSpecialRegister(StringRef name) {
  using Scalar = int64_t (*)(const Thread &);
  using Vector = int64_t (*)(const Thread &, size_t dim);
  static const std::map<StringRef, Scalar> kScalars = {
      {"laneid", [](const Thread &t) -> int64_t { return t.lane(); }},
      {"warpid", [](const Thread &t) -> int64_t { return t.warp->index; }},
      {"warpsize", [](const Thread &) -> int64_t { return kWarpSize; }},
      {"cluster_ctarank",
       [](const Thread &t) -> int64_t { return t.block->rank; }},
      {"cluster_nctarank",
       [](const Thread &t) { return product(getLaunch(t).cluster); }},
      {"dynamic_smem_size",
       [](const Thread &t) { return getLaunch(t).sharedBytes; }},
  };
  static const std::map<StringRef, Vector> kVectors = {
      {"tid",
       [](const Thread &t, size_t dim) {
         return delinearize(t.index, getLaunch(t).block)[dim];
       }},
      {"ntid",
       [](const Thread &t, size_t dim) { return getLaunch(t).block[dim]; }},
      {"ctaid",
       [](const Thread &t, size_t dim) { return t.block->position[dim]; }},
      {"nctaid",
       [](const Thread &t, size_t dim) { return getLaunch(t).grid[dim]; }},
      {"clusterid",
       [](const Thread &t, size_t dim) {
         return t.block->position[dim] / getLaunch(t).cluster[dim];
       }},
      {"nclusterid",
       [](const Thread &t, size_t dim) {
         return getLaunch(t).grid[dim] / getLaunch(t).cluster[dim];
       }},
      {"cluster_ctaid",
       [](const Thread &t, size_t dim) {
         return t.block->position[dim] % getLaunch(t).cluster[dim];
       }},
      {"cluster_nctaid",
       [](const Thread &t, size_t dim) { return getLaunch(t).cluster[dim]; }},
  };
  if (auto scalar = kScalars.find(name); scalar != kScalars.end())
    return scalar->second;
  auto [stem, component] = name.split('.');
  auto vector = kVectors.find(stem);
  size_t dim = StringRef("xyz").find(component);
  if (vector == kVectors.end() || component.size() != 1 || dim > 2)
    return nullptr;
  return [read = vector->second, dim](const Thread &t) { return read(t, dim); };
}

} // namespace mlir::qgemm::sim
