// The PTX instructions that are modelled. To add one, write a function that
// decodes it, declare it here, and give it a row in Instructions.cpp.
#ifndef QGEMM_LIB_SIMULATOR_INSTRUCTIONS_H
#define QGEMM_LIB_SIMULATOR_INSTRUCTIONS_H

#include "Machine.h"
#include "Program.h"
#include "Type.h"

namespace mlir::qgemm::sim {

/// `a`, `a|b`, `{a, b}`, `[a + offset]` or `[a, {b, c}]`.
struct Operand {
  llvm::SmallVector<Register, 2> registers;
  std::optional<Register> offset = std::nullopt;
};

struct Address {
  uint64_t get(const uint64_t *registers) const {
    return registers[base] + (offset ? int32_t(registers[*offset]) : 0);
  }

  Register base;
  std::optional<Register> offset;
};

/// One instruction while it is being decoded. Whatever is asked for and missing
/// or is there and never asked for makes the instruction unsupported.
class Decoder {
public:
  Decoder(llvm::StringRef name, llvm::StringRef modifiers,
          llvm::ArrayRef<Operand> operands);

  /// The name in the instruction's table row.
  llvm::StringRef getName() const { return name; }
  size_t getOperandCount() const { return operands.size(); }

  /// Consumes a modifier if it is there.
  bool take(llvm::StringRef modifier);
  /// Consumes the first modifier that starts with `prefix`; returns its rest.
  std::optional<llvm::StringRef> takePrefixed(llvm::StringRef prefix);
  /// Consumes the first modifier that is among `choices`; returns its index
  /// there.
  unsigned takeOneOf(llvm::ArrayRef<llvm::StringRef> choices);
  void ignore(llvm::ArrayRef<llvm::StringRef> modifiers);
  /// Consumes scopes and memory orders. All are modelled as the strongest.
  void ignoreOrdering();
  /// Consumes `.rn` and the like, or `.rni` if `suffix` is "i".
  std::optional<Rounding> takeRounding(llvm::StringRef suffix = "");
  Space takeSpace();
  Type takeType();
  /// The first type that is left, if any.
  std::optional<Type> peekType() const;

  /// Each of these consumes the next operand.
  Register takeRegister();
  std::optional<Register> takeOptionalRegister();
  llvm::SmallVector<Register, 2> takeRegisters();
  Address takeAddress();

  /// Marks the instruction as unsupported unless `condition` holds.
  void require(bool condition, const llvm::Twine &expectation);
  /// Why the instruction is unsupported, or nothing.
  std::string finish();

private:
  const Operand &takeOperand();

  llvm::StringRef name;
  llvm::SmallVector<llvm::StringRef> modifiers;
  llvm::ArrayRef<Operand> operands;
  size_t nextOperand = 0;
  std::string problem;
};

llvm::Expected<Semantics> decodeInstruction(llvm::StringRef opcode,
                                            llvm::ArrayRef<Operand> operands);

/// Returns nothing for an unknown name. `name` lacks the `%`.
SpecialRegister findSpecialRegister(llvm::StringRef name);

// IntegerArithmetic.cpp
Semantics decodeMove(Decoder &decoder);
Semantics decodeSelect(Decoder &decoder);
Semantics decodeIntegerArithmetic(Decoder &decoder);
Semantics decodeIntegerMultiply(Decoder &decoder);
Semantics decodeDotProduct(Decoder &decoder);
Semantics decodeLookupLogic(Decoder &decoder);
Semantics decodePermute(Decoder &decoder);
Semantics decodeFunnelShift(Decoder &decoder);
Semantics decodeBitFieldExtract(Decoder &decoder);
Semantics decodeBitFieldInsert(Decoder &decoder);

// FloatArithmetic.cpp
Semantics decodeFloatArithmetic(Decoder &decoder);
Semantics decodeFloatSign(Decoder &decoder);
Semantics decodeFloatMinMax(Decoder &decoder);
Semantics decodeCompare(Decoder &decoder);

// Conversions.cpp
/// The modifiers that limit a floating-point result to [0, 1] or to [0, inf].
struct Clamp {
  static Clamp take(Decoder &decoder);
  double apply(double value) const;

  bool saturates;
  bool rectifies;
};
Semantics decodeConvert(Decoder &decoder);
Semantics decodeConvertAndPack(Decoder &decoder);

// Synchronization.cpp
Semantics decodeShuffle(Decoder &decoder);
Semantics decodeVote(Decoder &decoder);
Semantics decodeWarpReduce(Decoder &decoder);
Semantics decodeElect(Decoder &decoder);
Semantics decodeWarpBarrier(Decoder &decoder);
Semantics decodeBlockBarrier(Decoder &decoder);
Semantics decodeClusterArrive(Decoder &decoder);
Semantics decodeClusterWait(Decoder &decoder);
Semantics decodeSetRegisterCount(Decoder &decoder);
Semantics decodeDependencyWait(Decoder &decoder);
Semantics decodeProxyFence(Decoder &decoder);
Semantics decodeTrap(Decoder &decoder);
/// For hints and fences that have no effect on the model.
Semantics decodeNoEffect(Decoder &decoder);

// MBarriers.cpp
Semantics decodeMBarrierInit(Decoder &decoder);
Semantics decodeMBarrierInvalidate(Decoder &decoder);
Semantics decodeMBarrierArrive(Decoder &decoder);
Semantics decodeMBarrierExpect(Decoder &decoder);
Semantics decodeMBarrierWait(Decoder &decoder);
/// Fails the thread unless an mbarrier is known to be initialized there.
MBarrier &findMBarrier(Thread &thread, SharedAddress address);
/// Counts bytes that have been copied, which may complete the phase.
void completeBytes(Thread &thread, MBarrier &barrier, int64_t bytes);
/// Arrives once, when the asynchronous `work` is over.
void arriveAfter(Thread &thread, SharedAddress address, Event work);

// Copies.cpp
Semantics decodeLoad(Decoder &decoder);
Semantics decodeStore(Decoder &decoder);
Semantics decodeDiscard(Decoder &decoder);
Semantics decodeConvertAddress(Decoder &decoder);
Semantics decodeMapAddress(Decoder &decoder);
Semantics decodeAsyncCopy(Decoder &decoder);
Semantics decodeAsyncCopyCommit(Decoder &decoder);
Semantics decodeAsyncCopyWait(Decoder &decoder);
Semantics decodeAsyncCopyArrive(Decoder &decoder);
/// Ends the thread's open group of copies, and returns the end of its work.
Event closeCopyGroup(Thread &thread);

// Atomics.cpp
Semantics decodeAtomic(Decoder &decoder);

// TensorCopies.cpp
Semantics decodeTensorCopy(Decoder &decoder);
Semantics decodeTensorStoreCommit(Decoder &decoder);
Semantics decodeTensorStoreWait(Decoder &decoder);
Semantics decodeTensorPrefetch(Decoder &decoder);
Semantics decodeJunk(Decoder &decoder);
/// Applies the rules of `cuTensorMapEncodeTiled`.
llvm::Error verifyTensorMap(const TensorMap &map);

// TensorMemoryMoves.cpp
Semantics decodeTensorAllocate(Decoder &decoder);
Semantics decodeTensorDeallocate(Decoder &decoder);
Semantics decodeTensorRelinquish(Decoder &decoder);
Semantics decodeTensorMove(Decoder &decoder);
Semantics decodeTensorWait(Decoder &decoder);
Semantics decodeTensorFence(Decoder &decoder);
/// Consumes `.cta_group`, and returns its size.
unsigned takeBlockGroup(Decoder &decoder);
/// Fails the thread if it has no such group, or its block has named another.
void verifyBlockGroup(Thread &thread, unsigned size);
/// The thread's block, or its pair, if that passes.
llvm::MutableArrayRef<Block> findBlockGroup(Thread &thread, unsigned size);
/// Lets barriers tell others of the loads and stores that it has waited for.
void fenceTensorMoves(Warp &warp);

// TensorMemoryMma.cpp
Semantics decodeTensorMma(Decoder &decoder);
Semantics decodeTensorMemoryCopy(Decoder &decoder);
Semantics decodeTensorCommit(Decoder &decoder);

// ScaledWarpMma.cpp
/// Goes on from `decodeWarpMma`, which has taken `.block_scale` and the
/// layouts.
Semantics decodeScaledWarpMma(Decoder &decoder);

// OpaqueMma.cpp
Semantics decodeOpaqueMove(Decoder &decoder);
Semantics decodeOpaqueMma(Decoder &decoder);

// WarpMma.cpp
Semantics decodeWarpMma(Decoder &decoder);
Semantics decodeLoadMatrices(Decoder &decoder);
Semantics decodeStoreMatrices(Decoder &decoder);

// WarpgroupMma.cpp
Semantics decodeWarpgroupMma(Decoder &decoder);
Semantics decodeWarpgroupCommit(Decoder &decoder);
Semantics decodeWarpgroupWait(Decoder &decoder);

} // namespace mlir::qgemm::sim

#endif // QGEMM_LIB_SIMULATOR_INSTRUCTIONS_H
