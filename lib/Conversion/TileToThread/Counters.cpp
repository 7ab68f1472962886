#include "Counters.h"

#include "qgemm/Emission/PTXInstructions.h"
#include "qgemm/Emission/Threads.h"

using namespace mlir;
using namespace mlir::qgemm;
using Predicate = arith::CmpIPredicate;

/// A counter is this above its 8 bits of count. Anything else counts as 0, so
/// workspace needs no clearing. Read as two f32, it holds a NaN that no
/// arithmetic produces.
static constexpr int64_t kTag = 0x7F9B'3C6E'A54D'F700, kCountMask = 0xFF;

static Value i64(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIntOp::create(b, value, 64);
}

static Value isTagged(ImplicitLocOpBuilder &b, Value word) {
  Value tag = arith::AndIOp::create(b, word, i64(b, ~kCountMask));
  return arith::CmpIOp::create(b, Predicate::eq, tag, i64(b, kTag));
}

static Value getCount(ImplicitLocOpBuilder &b, Value word) {
  Value counts = isTagged(b, word);
  Value count = arith::AndIOp::create(b, word, i64(b, kCountMask));
  return arith::SelectOp::create(b, counts, count, i64(b, 0));
}

Counter::Counter(ImplicitLocOpBuilder &b, Value counters, Value number) : b(b) {
  Location loc = b.getLoc();
  Value bytes =
      arith::MulIOp::create(b, number, buildI32(b, loc, sizeof(int64_t)));
  address = buildByteOffset(b, loc, castToPointer(b, loc, counters), bytes);
}

Value Counter::load() {
  auto load = LLVM::LoadOp::create(b, b.getI64Type(), address, sizeof(int64_t));
  load.setOrdering(LLVM::AtomicOrdering::acquire);
  load.setSyncscope("device");
  return load;
}

Value Counter::arrive() {
  auto retry = scf::WhileOp::create(
      b, b.getI64Type(), load(),
      [&](OpBuilder &, Location, ValueRange expected) {
        Value count = getCount(b, expected[0]);
        Value next = arith::AddIOp::create(b, count, i64(b, kTag + 1));
        Value outcome = LLVM::AtomicCmpXchgOp::create(
            b, address, expected[0], next, LLVM::AtomicOrdering::acq_rel,
            LLVM::AtomicOrdering::acquire, "device");
        Value found = LLVM::ExtractValueOp::create(b, outcome, 0);
        scf::ConditionOp::create(
            b, arith::CmpIOp::create(b, Predicate::ne, found, expected[0]),
            found);
      },
      [&](OpBuilder &, Location, ValueRange found) {
        scf::YieldOp::create(b, found);
      });
  return retry.getResult(0);
}

/// Few words are above the tag, so a maximum nearly always sets it.
Value Counter::arriveInCrowd() {
  Value found = ptx::raiseAndIncrement(b, address, i64(b, kTag));
  auto branch = scf::IfOp::create(b, found.getType(), isTagged(b, found),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, found);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, arrive());
  return branch.getResult(0);
}

void Counter::clear() {
  LLVM::StoreOp::create(b, i64(b, 0), address, sizeof(int64_t));
}

Value qgemm::buildIsLast(ImplicitLocOpBuilder &b, Value blocks,
                         function_ref<Value()> read) {
  TemporaryArea area(b, sizeof(int32_t), sizeof(int32_t));
  synchronizeRole(b);
  buildIf(b, buildIsFirstThread(b), [&] {
    Value count =
        arith::TruncIOp::create(b, b.getI32Type(), getCount(b, read()));
    LLVM::StoreOp::create(b, count, area.get());
  });
  synchronizeRole(b);
  Value others =
      makeUniform(b, LLVM::LoadOp::create(b, b.getI32Type(), area.get()));
  Value all = arith::AddIOp::create(b, others, buildI32(b, b.getLoc(), 1));
  return arith::CmpIOp::create(b, Predicate::eq, all, blocks);
}

Value qgemm::buildArrival(ImplicitLocOpBuilder &b, ArriveOp op) {
  Counter counter(b, op.getCounters(), op.getNumber());
  Value isLast =
      buildIsLast(b, buildI32(b, b.getLoc(), int64_t(op.getBlocks())),
                  [&] { return counter.arriveInCrowd(); });
  buildIf(b, arith::AndIOp::create(b, isLast, buildIsFirstThread(b)),
          [&] { counter.clear(); });
  return isLast;
}
