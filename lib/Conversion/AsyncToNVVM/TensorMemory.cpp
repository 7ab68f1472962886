#include "TensorMemory.h"

#include "../TileToThread/Fragments.h"
#include "Descriptors.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Atoms.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kColumns = 512, kRows = 128;
/// The columns that a thread moves at a time, as in the accumulator's layout.
constexpr int64_t kRun = 32;
/// More than twice the groups that a wait may leave running.
constexpr int64_t kBarriers = 16, kBarrierBytes = 8;
constexpr int64_t kDepthBytes = 32;
constexpr uint64_t kDescriptorVersion = uint64_t{1} << 46;

/// The instruction descriptor, but for the bytes at which its scales start.
uint32_t describeInstruction(SharedType lhs, SharedType rhs, int64_t block) {
  auto encode = [](SharedType tile) -> uint32_t {
    Type element = tile.getElementType();
    return element.isInteger() || isa<BFloat16Type, Float8E5M2Type>(element);
  };
  uint32_t bits = encode(lhs) << 7 | encode(rhs) << 10 |
                  uint32_t(rhs.getRows() / 8) << 17 | 1U << 27;
  if (block)
    return bits | uint32_t(block != kE4M3ScaleBlock) << 23;
  return bits | (lhs.getElementType().isInteger() ? 2U : 1U) << 4;
}

/// Sums are in tensor memory from an `mma.start` to the `mma.wait` that returns
/// them, and the values between only stand for their columns. One thread starts
/// all groups, and group `n` completes a phase of barrier `n % kBarriers`.
class TensorMemoryLowering {
public:
  TensorMemoryLowering(Block &body, Location loc, int64_t warps)
      : body(body), b(ImplicitLocOpBuilder::atBlockBegin(loc, &body)),
        warps(warps) {}

  LogicalResult run(ArrayRef<MmaStartOp> starts, ArrayRef<MmaWaitOp> waits) {
    allocate();
    for (MmaStartOp op : starts)
      if (failed(lower(op)))
        return failure();
    for (MmaWaitOp op : waits)
      if (failed(lower(op)))
        return failure();
    for (MmaStartOp op : starts) {
      op->replaceAllUsesWith(ValueRange(op.getAccumulator()));
      op.erase();
    }
    b.setInsertionPointToEnd(&body);
    synchronize();
    when(isFirstWarp(), [&] {
      NVVM::Tcgen05DeallocOp::create(b, locate(i32(0)), i32(kColumns));
    });
    return success();
  }

private:
  Value i32(int64_t value) { return buildI32(b, b.getLoc(), value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value apply(AffineExpr expr, Value value) {
    return buildAffineI32(b, b.getLoc(), expr, value, {});
  }
  Value isBelow(Value value, int64_t limit) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                 i32(limit));
  }
  Value getWarp() { return buildUniformWarpNumber(b, b.getLoc()); }
  Value isFirstWarp() { return isBelow(getWarp(), 1); }
  Value read(Value pointer) {
    return LLVM::LoadOp::create(b, b.getI32Type(), pointer);
  }

  void when(Value condition, function_ref<void()> build) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(scf::IfOp::create(b, condition).thenYield());
    build();
  }

  void synchronize() {
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
    synchronizeComputing(b, warps);
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  }

  /// The block has its SM to itself, so it takes all columns.
  void allocate() {
    Type pointer = getSharedPointerType(b.getContext());
    Value address = ScratchOp::create(b, pointer, 4, 4);
    barriers =
        ScratchOp::create(b, pointer, kBarriers * kBarrierBytes, kBarrierBytes);
    started = buildVariable(b, b.getLoc(), 0);
    Value thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
    when(isBelow(thread, kBarriers), [&] {
      NVVM::MBarrierInitOp::create(b, getBarrier(thread), i32(1), Value());
      NVVM::FenceMbarrierInitOp::create(b);
    });
    when(isFirstWarp(), [&] {
      NVVM::Tcgen05AllocOp::create(b, address, i32(kColumns));
      NVVM::Tcgen05RelinquishAllocPermitOp::create(b);
    });
    synchronize();
    base = read(address);
  }

  Value getBarrier(Value group) {
    return buildByteOffset(
        b, b.getLoc(), barriers,
        apply(b.getAffineDimExpr(0) % kBarriers * kBarrierBytes, group));
  }

  Value locate(Value offset) {
    return LLVM::IntToPtrOp::create(
        b,
        LLVM::LLVMPointerType::get(b.getContext(),
                                   unsigned(NVVM::NVVMMemorySpace::Tensor)),
        add(base, offset));
  }

  /// This warp's lanes. Each four warps have the next run of columns.
  Value locateOwn(Value column) {
    AffineExpr warp = b.getAffineDimExpr(0);
    return locate(add(
        column, apply(warp % 4 * (kWarpSize << 16) + warp.floorDiv(4) * kRun,
                      getWarp())));
  }

  int64_t takeColumns(int64_t count, int64_t alignment) {
    auto first = int64_t(llvm::alignTo(taken, alignment));
    taken = first + count;
    return first;
  }

  void store(Value column, ValueRange words) {
    Value value = words.front();
    if (words.size() > 1)
      value = vector::FromElementsOp::create(
          b, VectorType::get(int64_t(words.size()), b.getI32Type()), words);
    NVVM::Tcgen05StOp::create(b, /*unpack=*/false,
                              NVVM::Tcgen05LdStShape::SHAPE_32X32B,
                              locateOwn(column), value, Value());
  }

  void storeSums(int64_t column, Value sums) {
    Value bits = arith::BitcastOp::create(
        b, cast<VectorType>(sums.getType()).clone(b.getI32Type()), sums);
    ValueRange words = vector::ToElementsOp::create(b, bits).getResults();
    for (size_t first = 0; first < words.size(); first += kRun)
      store(i32(column + int64_t(first) * warps / 4), words.slice(first, kRun));
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
  }

  Value loadSums(int64_t column, VectorType type) {
    SmallVector<Value> words;
    for (int64_t first = 0; first < type.getNumElements(); first += kRun) {
      Value run = NVVM::Tcgen05LdOp::create(
          b, VectorType::get(kRun, b.getI32Type()), /*pack=*/false,
          NVVM::Tcgen05LdStShape::SHAPE_32X32B,
          locateOwn(i32(column + first * warps / 4)), Value());
      llvm::append_range(words,
                         vector::ToElementsOp::create(b, run).getResults());
    }
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::LOAD);
    return arith::BitcastOp::create(
        b, type,
        vector::FromElementsOp::create(b, type.clone(b.getI32Type()), words));
  }

  /// The loop that takes `sums` from one iteration to the next while they run.
  static scf::ForOp findCarrier(Value sums) {
    auto carried = dyn_cast<BlockArgument>(sums);
    auto loop = carried
                    ? dyn_cast<scf::ForOp>(carried.getOwner()->getParentOp())
                    : scf::ForOp();
    Value next = loop ? loop.getTiedLoopYieldedValue(carried)->get() : Value();
    if (!next || !next.getDefiningOp<MmaStartOp>())
      return {};
    while (auto start = next.getDefiningOp<MmaStartOp>())
      next = start.getAccumulator();
    return next == sums ? loop : scf::ForOp();
  }

  int64_t placeSums(MmaStartOp op, int64_t count) {
    Value sums = op.getAccumulator();
    if (auto known = columns.find(sums); known != columns.end())
      return known->second;
    int64_t column = takeColumns(count, kRun);
    OpBuilder::InsertionGuard guard(b);
    if (scf::ForOp loop = findCarrier(sums)) {
      auto carried = cast<BlockArgument>(sums);
      columns[loop.getTiedLoopResult(carried)] = column;
      sums = loop.getTiedLoopInit(carried)->get();
      b.setInsertionPoint(loop);
    }
    if (!op.getOverwrite())
      storeSums(column, sums);
    return column;
  }

  /// The columns of each side's scales, for each word of a row. The last step's
  /// MMAs may still read theirs, so there are two sets that take turns.
  std::array<SmallVector<Value>, 2> storeScales(MmaStartOp op,
                                                Extents rowsOfThread) {
    Value turn = buildVariable(b, b.getLoc(), 0);
    LLVM::StoreOp::create(b, arith::XOrIOp::create(b, read(turn), i32(1)),
                          turn);
    std::array<SmallVector<Value>, 2> places;
    for (auto [scales, rows, own] :
         llvm::zip(op.getScales(), rowsOfThread, places)) {
      ValueRange words = vector::ToElementsOp::create(b, scales).getResults();
      int64_t perRow = int64_t(words.size()) / rows;
      auto width = int64_t(llvm::alignTo(rows, 4));
      for (int64_t word = 0; word < perRow; ++word) {
        own.push_back(
            apply(b.getAffineDimExpr(0) * width + takeColumns(2 * width, 4),
                  read(turn)));
        SmallVector<Value> column;
        for (int64_t row = 0; row < rows; ++row)
          column.push_back(words[row * perRow + word]);
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPoint(
            scf::IfOp::create(b, isBelow(getWarp(), 4)).thenYield());
        store(own.back(), column);
      }
    }
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
    return places;
  }

  static int64_t countElements(Value value) {
    auto type = dyn_cast<VectorType>(value.getType());
    return type ? type.getNumElements() : 0;
  }

  /// The bytes of K for each scale; 0 without scales, and -1 for wrong ones.
  static int64_t findBlock(MmaStartOp op, SharedType lhs, SharedType rhs) {
    if (op.getScales().empty())
      return 0;
    int64_t perRow = countElements(op.getScales()[0]);
    if (perRow == 0 || perRow % 4 != 0 || lhs.getColumns() % perRow != 0 ||
        countElements(op.getScales()[1]) * kRows != perRow * rhs.getRows() ||
        !isScaleBlock(lhs.getElementType(), lhs.getColumns() / perRow))
      return -1;
    return lhs.getColumns() / perRow;
  }

  LogicalResult lower(MmaStartOp op) {
    SharedType lhs = op.getLhs().getType();
    auto rhs = cast<SharedType>(op.getRhs().getType());
    int64_t registers = countElements(op.getAccumulator());
    int64_t block = findBlock(op, lhs, rhs);
    if (lhs.getRows() != kRows || registers % kRun != 0 || block < 0 ||
        registers * warps != 4 * rhs.getRows() ||
        !llvm::isPowerOf2_64(rhs.getRows()))
      return op.emitOpError() << "expected " << kRows
                              << " rows, and tiles that are distributed over "
                              << warps << " warps";
    b.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    int64_t column = placeSums(op, rhs.getRows());
    columns[op] = column;
    std::array<SmallVector<Value>, 2> scales;
    if (block)
      scales = storeScales(op, {kRows / kWarpSize, rhs.getRows() / kWarpSize});
    if (taken > kColumns)
      return op.emitOpError()
             << "expected at most " << kColumns
             << " columns of tensor memory, but needs " << taken;

    // That also keeps this thread from running a phase ahead of another's wait.
    synchronize();
    Value group = read(started);
    LLVM::StoreOp::create(b, add(group, i32(1)), started);
    when(isFirstWarp(), [&] {
      when(NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), [&] {
        for (int64_t k = 0; k < lhs.getRowBytes(); k += kDepthBytes)
          multiply(op, k, column, block, scales);
        NVVM::Tcgen05CommitOp::create(b, getBarrier(group), Value());
      });
    });
    if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
      limitUnrolling(loop, 1);
    return success();
  }

  /// The instruction for the bytes of K from `k` on.
  void multiply(MmaStartOp op, int64_t k, int64_t column, int64_t block,
                ArrayRef<SmallVector<Value>> scales) {
    std::array<SharedType, 2> tiles;
    std::array<Value, 2> descriptors;
    for (unsigned side : {0, 1}) {
      Value tile = op->getOperand(side);
      tiles[side] = cast<SharedType>(tile.getType());
      descriptors[side] =
          buildDescriptor(b, tiles[side], castToStartField(b, tile),
                          tiles[side].locate(0, k), kDescriptorVersion);
    }
    Type element = tiles[0].getElementType();
    uint32_t instruction = describeInstruction(tiles[0], tiles[1], block);
    Value sums = locate(i32(column));
    Value adds =
        arith::ConstantIntOp::create(b, k > 0 || !op.getOverwrite(), 1);
    constexpr auto kAlone = NVVM::CTAGroupKind::CTA_1;
    constexpr auto kNoReuse = NVVM::Tcgen05MMACollectorOp::DISCARD;
    if (!block) {
      NVVM::Tcgen05MMAOp::create(
          b,
          element.isInteger()             ? NVVM::Tcgen05MMAKind::I8
          : getStorageBytes(element) == 1 ? NVVM::Tcgen05MMAKind::F8F6F4
                                          : NVVM::Tcgen05MMAKind::F16,
          kAlone, kNoReuse, /*aShift=*/false, sums, descriptors[0],
          descriptors[1], i32(instruction), adds, Value(), Value());
      return;
    }
    int64_t word = k / block / 4, byte = k / block % 4;
    NVVM::Tcgen05MMABlockScaleOp::create(
        b,
        element.isInteger() ? NVVM::MMABlockScaleKind::MXF4NVF4
                            : NVVM::MMABlockScaleKind::MXF8F6F4,
        kAlone,
        block == kE4M3ScaleBlock ? NVVM::Tcgen05MMABlockScale::BLOCK16
                                 : NVVM::Tcgen05MMABlockScale::BLOCK32,
        kNoReuse, sums, descriptors[0], descriptors[1],
        i32(instruction | byte << 4 | byte << 29), adds,
        locate(scales[0][word]), locate(scales[1][word]));
  }

  LogicalResult lower(MmaWaitOp op) {
    b.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    Value count = read(started);
    auto pending = int64_t(op.getPending());
    when(arith::CmpIOp::create(b, arith::CmpIPredicate::ugt, count,
                               i32(pending)),
         [&] {
           Value group = add(count, i32(-1 - pending));
           NVVM::MBarrierTryWaitParityOp::create(
               b, getBarrier(group),
               apply(b.getAffineDimExpr(0).floorDiv(kBarriers) % 2, group),
               i32(kSuspendHint));
         });
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
    for (auto [running, result] :
         llvm::zip(op.getAccumulators(), op.getResults())) {
      if (!columns.contains(running))
        return op.emitOpError("expected sums that a qgemm.mma.start returned");
      result.replaceAllUsesWith(loadSums(columns.lookup(running),
                                         cast<VectorType>(result.getType())));
    }
    op.erase();
    return success();
  }

  Block &body;
  ImplicitLocOpBuilder b;
  int64_t warps, taken = 0;
  Value base, barriers, started;
  /// Where the running sums are that each value stands for.
  DenseMap<Value, int64_t> columns;
};

} // namespace

LogicalResult qgemm::lowerTensorMemoryMmas(gpu::GPUFuncOp kernel,
                                           ScheduleAttr schedule) {
  SmallVector<MmaStartOp> starts;
  SmallVector<MmaWaitOp> waits;
  kernel.walk([&](MmaStartOp op) { starts.push_back(op); });
  kernel.walk([&](MmaWaitOp op) { waits.push_back(op); });
  auto usesTensorMemory = [](MmaStartOp op) {
    return findTensorAtom(op.getAtom())->has(AtomTraits::TensorMemory);
  };
  if (llvm::none_of(starts, usesTensorMemory))
    return success();
  auto roles = starts.front()->getParentOfType<RolesOp>();
  auto computes = [&](Operation *op) {
    return roles && roles.getCompute().findAncestorOpInRegion(*op);
  };
  if (!llvm::all_of(starts, usesTensorMemory) ||
      !llvm::all_of(starts, computes) || !llvm::all_of(waits, computes) ||
      schedule.getWarps() % 4 != 0 || schedule.getBlocks() != 1)
    return kernel.emitOpError(
        "expected one block on an SM, whose MMAs all use tensor memory and are "
        "run by whole groups of computing warps");
  return TensorMemoryLowering(roles.getCompute().front(),
                              starts.front().getLoc(), schedule.getWarps())
      .run(starts, waits);
}
