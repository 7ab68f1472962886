// Multiplies from shared memory into tensor memory, while all warps go on.
#include "Family.h"
#include "SumStages.h"

#include "qgemm/Atoms/Instructions.h"
#include "qgemm/Emission/Descriptors.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kColumns = TmemType::kColumns, kRows = TmemType::kRows;
/// The columns that a thread moves at a time, as in the accumulator's layout.
constexpr int64_t kRun = 32;
/// More than twice the groups that a wait may leave running.
constexpr int64_t kBarriers = 16, kBarrierBytes = 8;
/// One copy fills four columns with a word for each of 32 lanes.
constexpr int64_t kCopyColumns = 4, kScaleColumnBytes = 4 * kWarpSize;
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

/// The columns that one word of scales of each row takes. Each warp's lanes
/// hold the scales of all rows.
int64_t getScaleWidth(int64_t rows) {
  return int64_t(llvm::alignTo(rows / kWarpSize, 4));
}

/// The last step's MMAs may still read their scales, so there are two sets.
int64_t countStagingColumns(Extents shape, int64_t count) {
  return 2 * (count / 4) * (getScaleWidth(shape[0]) + getScaleWidth(shape[1]));
}

/// Where `memory` starts, if it has a place with at least `columns`.
FailureOr<int64_t> findColumn(Operation *user, Value memory, int64_t columns) {
  auto alloc = memory ? memory.getDefiningOp<TmemAllocOp>() : TmemAllocOp();
  std::optional<uint64_t> column = alloc ? alloc.getColumn() : std::nullopt;
  if (!column || alloc.getType().getColumns() < columns ||
      int64_t(*column + alloc.getStages().value_or(1) *
                            alloc.getType().getColumns()) > kColumns)
    return user->emitOpError()
           << "expected " << columns
           << " columns of tensor memory; run "
              "--qgemm-place-sums and --qgemm-allocate-tensor-memory";
  return int64_t(*column);
}

bool isStaged(Value memory) {
  auto alloc = memory.getDefiningOp<TmemAllocOp>();
  return alloc && alloc.getStages();
}

/// One thread of the role `body` starts all groups of MMAs. If the role waits
/// for them, group `n` completes a phase of barrier `n % kBarriers`.
class TensorMemoryLowering {
public:
  TensorMemoryLowering(Block &body, Location loc)
      : body(body), b(loc, body.getParentOp()),
        role(WarpRole::of(body.getParent())),
        hasWaits(containsOp<MmaWaitOp>(body.getParentOp())) {}

  LogicalResult run(ArrayRef<Operation *> ops) {
    allocate();
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (failed(llvm::TypeSwitch<Operation *, LogicalResult>(op)
                     .Case<MmaStartOp, MmaWaitOp, TmemLoadOp, TmemStoreOp>(
                         [&](auto typed) { return lower(typed); })
                     .Default([&](Operation *) { return lowerHandOver(op); })))
        return failure();
      op->erase();
    }
    for (TmemAllocOp op :
         collectOps<TmemAllocOp>(body.getParentOp()->getParentOp()))
      if (op.use_empty())
        op.erase();
    b.setInsertionPointToEnd(&body);
    for (SumStages &each : llvm::make_second_range(stages))
      each.drain();
    synchronize();
    buildIf(b, isFirstWarp(), [&] {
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

  void synchronize() {
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
    if (role.warps > 1)
      synchronizeRole(b);
    else
      NVVM::SyncWarpOp::create(b, i32(-1));
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  }

  /// The block has its SM to itself, so it takes all columns.
  void allocate() {
    Type pointer = getSharedPointerType(b.getContext());
    Value address = ScratchOp::create(b, pointer, 4, 4);
    if (hasWaits)
      initializeGroups();
    for (TmemAllocOp op : b.getBlock()->getOps<TmemAllocOp>())
      if (op.getStages())
        stages.try_emplace(op, b, op);
    Value isOwner = arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                          getWarp(), i32(role.firstWarp));
    buildIf(b, isOwner, [&] {
      NVVM::Tcgen05AllocOp::create(b, address, i32(kColumns));
      NVVM::Tcgen05RelinquishAllocPermitOp::create(b);
    });
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
    NVVM::Barrier0Op::create(b);
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
    base = read(address);
  }

  void initializeGroups() {
    barriers = ScratchOp::create(b, getSharedPointerType(b.getContext()),
                                 kBarriers * kBarrierBytes, kBarrierBytes);
    started = buildVariable(b, b.getLoc(), 0);
    Value thread = buildThreadNumber(b);
    buildIf(b, isBelow(thread, kBarriers), [&] {
      NVVM::MBarrierInitOp::create(b, getBarrier(thread), i32(1), Value());
      NVVM::FenceMbarrierInitOp::create(b);
    });
  }

  SumStages *findStages(Value memory) {
    auto *found = stages.find(memory);
    return found == stages.end() ? nullptr : &found->second;
  }

  /// The first column of `memory`, or of its current stage.
  Value getStageColumn(Value memory, int64_t first) {
    SumStages *own = findStages(memory);
    return own ? add(own->getColumnOffset(), i32(first)) : i32(first);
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
      store(i32(column + int64_t(first) * getRole(b).warps / 4),
            words.slice(first, kRun));
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
  }

  Value loadSums(Value column, VectorType type) {
    SmallVector<Value> words;
    for (int64_t first = 0; first < type.getNumElements(); first += kRun) {
      Value run = NVVM::Tcgen05LdOp::create(
          b, VectorType::get(kRun, b.getI32Type()), /*pack=*/false,
          NVVM::Tcgen05LdStShape::SHAPE_32X32B,
          locateOwn(add(column, i32(first * getRole(b).warps / 4))), Value());
      llvm::append_range(words,
                         vector::ToElementsOp::create(b, run).getResults());
    }
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::LOAD);
    return arith::BitcastOp::create(
        b, type,
        vector::FromElementsOp::create(b, type.clone(b.getI32Type()), words));
  }

  /// Leaves a lane's `words` in shared memory, for `copyScales` to take them to
  /// their columns in all rows. `mirror` has 128 bytes for each column.
  void mirrorScales(Value mirror, Value column, SmallVector<Value> words) {
    words.resize(llvm::alignTo(words.size(), kCopyColumns), i32(0));
    Value lane = apply(b.getAffineDimExpr(0) * kVectorBytes,
                       buildLaneNumber(b, b.getLoc()));
    for (size_t first = 0; first < words.size(); first += kCopyColumns) {
      Value target = add(column, i32(int64_t(first)));
      Value source = buildByteOffset(
          b, b.getLoc(), mirror,
          apply(b.getAffineDimExpr(0) * kScaleColumnBytes, target));
      LLVM::StoreOp::create(
          b,
          vector::FromElementsOp::create(
              b, VectorType::get(kCopyColumns, b.getI32Type()),
              ArrayRef(words).slice(first, kCopyColumns)),
          buildByteOffset(b, b.getLoc(), source, lane), kVectorBytes);
      copies.emplace_back(source, target);
    }
  }

  /// The thread's next MMAs run after these copies, without a wait.
  void copyScales() {
    // Rows of 16 bytes without a swizzle: eight of them take 128 bytes.
    constexpr uint64_t kStride = 8 * kVectorBytes / kDescriptorUnit;
    for (auto [source, column] : std::exchange(copies, {}))
      NVVM::Tcgen05CpOp::create(
          b,
          NVVM::Tcgen05CpShapeAttr::get(b.getContext(),
                                        NVVM::Tcgen05CpShape::SHAPE_32x128b),
          NVVM::CTAGroupKindAttr::get(b.getContext(),
                                      NVVM::CTAGroupKind::CTA_1),
          NVVM::Tcgen05CpMulticastAttr::get(b.getContext(),
                                            NVVM::Tcgen05CpMulticast::WARPX4),
          /*srcFormat=*/nullptr, locate(column),
          joinWords(b, buildStartField(b, source),
                    i32(kDescriptorVersion >> 32 | kStride)));
  }

  /// The columns of each side's scales, for each word of a row.
  std::array<SmallVector<Value>, 2> storeScales(MmaStartOp op, Extents shape,
                                                int64_t first) {
    Value turn = buildVariable(b, b.getLoc(), 0);
    LLVM::StoreOp::create(b, arith::XOrIOp::create(b, read(turn), i32(1)),
                          turn);
    // A single warp reaches only a quarter of the rows by itself.
    Value mirror;
    if (role.warps == 1)
      mirror = buildByteOffset(
          b, b.getLoc(),
          ScratchOp::create(b, getSharedPointerType(b.getContext()),
                            op.getStaging().getType().getColumns() *
                                kScaleColumnBytes,
                            kScaleColumnBytes),
          i32(-first * kScaleColumnBytes));
    std::array<SmallVector<Value>, 2> places;
    for (auto [scales, extent, own] :
         llvm::zip(op.getScales(), shape, places)) {
      ValueRange words = vector::ToElementsOp::create(b, scales).getResults();
      int64_t rows = extent / kWarpSize, perRow = int64_t(words.size()) / rows;
      int64_t width = getScaleWidth(extent);
      for (int64_t word = 0; word < perRow; ++word, first += 2 * width) {
        own.push_back(apply(b.getAffineDimExpr(0) * width + first, read(turn)));
        SmallVector<Value> column;
        for (int64_t row = 0; row < rows; ++row)
          column.push_back(words[row * perRow + word]);
        if (mirror) {
          mirrorScales(mirror, own.back(), column);
          continue;
        }
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPoint(
            scf::IfOp::create(b, isBelow(getWarp(), 4)).thenYield());
        store(own.back(), column);
      }
    }
    if (mirror)
      ProxyFenceOp::create(b);
    else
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
    int64_t block = findBlock(op, lhs, rhs);
    Extents shape = {lhs.getRows(), rhs.getRows()};
    if (shape[0] != kRows || block < 0)
      return op.emitOpError() << "expected " << kRows
                              << " rows, and scales that are distributed";
    FailureOr<int64_t> found = findColumn(op, op.getAccumulator(), shape[1]);
    if (failed(found))
      return failure();
    Value column = getStageColumn(op.getAccumulator(), found.value_or(0));
    SumStages *own = findStages(op.getAccumulator());
    Value adds = arith::ConstantIntOp::create(b, !op.getOverwrite(), 1);
    if (own)
      adds = arith::AndIOp::create(b, adds, own->markWritten());
    std::array<SmallVector<Value>, 2> scales;
    if (block) {
      found = findColumn(op, op.getStaging(),
                         countStagingColumns(shape, lhs.getColumns() / block));
      if (failed(found))
        return failure();
      scales = storeScales(op, shape, found.value_or(0));
    }
    op->replaceAllUsesWith(ValueRange(op.getAccumulator()));

    // That also keeps this thread from running a phase ahead of another's wait.
    synchronize();
    Value group = hasWaits ? read(started) : Value();
    if (group)
      LLVM::StoreOp::create(b, add(group, i32(1)), started);
    buildIf(b, isFirstWarp(), [&] {
      buildIf(b, NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()), [&] {
        copyScales();
        for (int64_t k = 0; k < lhs.getRowBytes(); k += kDepthBytes)
          multiply(op, k, column, adds, block, scales);
        if (group)
          NVVM::Tcgen05CommitOp::create(b, getBarrier(group), Value());
      });
    });
    if (auto loop = dyn_cast<scf::ForOp>(op->getParentOp()))
      limitUnrolling(loop, 1);
    return success();
  }

  /// The instruction for the bytes of K from `k` on.
  void multiply(MmaStartOp op, int64_t k, Value column, Value adds,
                int64_t block, ArrayRef<SmallVector<Value>> scales) {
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
    Value sums = locate(column);
    if (k > 0)
      adds = arith::ConstantIntOp::create(b, 1, 1);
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
    if (op.getNumResults() > 0)
      return op.emitOpError("expected no sums; run --qgemm-place-sums");
    Value count = read(started);
    auto pending = int64_t(op.getPending());
    buildIf(b,
            arith::CmpIOp::create(b, arith::CmpIPredicate::ugt, count,
                                  i32(pending)),
            [&] {
              Value group = add(count, i32(-1 - pending));
              NVVM::MBarrierTryWaitParityOp::create(
                  b, getBarrier(group),
                  apply(b.getAffineDimExpr(0).floorDiv(kBarriers) % 2, group),
                  i32(kSuspendHint));
            });
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
    return success();
  }

  /// Where the sums are of which each thread holds `fragment`.
  FailureOr<int64_t> findSums(Operation *op, Value memory, Value fragment) {
    int64_t registers = countElements(fragment), warps = getRole(b).warps;
    if (registers == 0 || registers % kRun != 0)
      return op->emitOpError()
             << "expected sums that are distributed over " << warps << " warps";
    return findColumn(op, memory, registers * warps / 4);
  }

  LogicalResult lower(TmemStoreOp op) {
    FailureOr<int64_t> column = findSums(op, op.getMemory(), op.getValue());
    if (succeeded(column))
      storeSums(column.value_or(0), op.getValue());
    return column;
  }

  LogicalResult lower(TmemLoadOp op) {
    FailureOr<int64_t> column = findSums(op, op.getMemory(), op);
    if (succeeded(column))
      op.replaceAllUsesWith(
          loadSums(getStageColumn(op.getMemory(), column.value_or(0)),
                   cast<VectorType>(op.getType())));
    return column;
  }

  LogicalResult lowerHandOver(Operation *op) {
    SumStages *own = findStages(op->getOperand(0));
    if (!own)
      return op->emitOpError(
          "expected tensor memory with stages, from in front of the roles");
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](TmemAcquireOp) { own->acquire(); })
        .Case([&](TmemCommitOp) { own->commit(); })
        .Case([&](TmemWaitOp) { own->wait(); })
        .Case([&](TmemReleaseOp) { own->release(); });
    return success();
  }

  Block &body;
  ImplicitLocOpBuilder b;
  WarpRole role;
  bool hasWaits;
  Value base, barriers, started;
  llvm::MapVector<Value, SumStages> stages;
  /// The scales of the next MMAs in shared memory, and their columns.
  SmallVector<std::pair<Value, Value>> copies;
};

/// Whether `op` is in a role that can run it, if `issuer` starts the MMAs.
bool isInItsRole(Operation *op, WarpRole issuer) {
  WarpRole role = WarpRole::of(op);
  bool isIssuer = role.number == issuer.number;
  bool reachesRows = role.warps % 4 == 0 && role.firstWarp % 4 == 0;
  return op->getParentOfType<RolesOp>() &&
         llvm::TypeSwitch<Operation *, bool>(op)
             .Case([&](MmaStartOp) {
               return isIssuer && (reachesRows || role.warps == 1);
             })
             .Case([&](TmemStoreOp store) {
               return isIssuer && reachesRows && !isStaged(store.getMemory());
             })
             .Case([&](TmemLoadOp load) {
               return reachesRows && isIssuer != isStaged(load.getMemory());
             })
             .Case<TmemAcquireOp, TmemCommitOp>(
                 [&](auto) { return isIssuer && role.warps == 1; })
             .Case<TmemWaitOp, TmemReleaseOp>([&](auto) { return !isIssuer; })
             .Default(isIssuer);
}

LogicalResult lowerMmas(Operation *kernel) {
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (isa<MmaStartOp, MmaWaitOp, TmemLoadOp, TmemStoreOp, TmemAcquireOp,
            TmemCommitOp, TmemWaitOp, TmemReleaseOp>(op))
      ops.push_back(op);
  });
  Operation *start = *llvm::find_if(ops, llvm::IsaPred<MmaStartOp>);
  auto roles = start->getParentOfType<RolesOp>();
  WarpRole role = WarpRole::of(start);
  if (!llvm::all_of(ops, [&](Operation *op) { return isInItsRole(op, role); }))
    return kernel->emitOpError("expected tensor memory to be used by one role, "
                               "of whole groups of warps, or to pass from one "
                               "warp to such a role in stages");
  return TensorMemoryLowering(roles.getRoles()[role.number].front(),
                              ops.front()->getLoc())
      .run(ops);
}

/// A thread can only reach the row of tensor memory that has its number among
/// four warps. Further warps take further columns.
LayoutAttr getTensorMemoryLayout(MLIRContext *context,
                                 const Arrangement &plan) {
  auto [rows, columns] = plan.shape;
  int64_t sets = plan.warps / 4;
  if (sets < 1 || !llvm::isPowerOf2_64(columns) || rows != 4 * kWarpSize ||
      columns % (sets * kRun) != 0 || plan.run != SharedType::kPlainRun)
    return {};
  return LayoutAttr::getSimplified(context,
                                   {{Owner::Warp, 4}, {Owner::Lane, kWarpSize}},
                                   {{Owner::Reg, columns / (sets * kRun)},
                                    {Owner::Warp, sets, 4},
                                    {Owner::Reg, kRun}});
}

Feature getTypeFeature(Type element) {
  return element.isInteger() ? Feature::TensorMemoryIntegers
                             : Feature::TensorMemory;
}

} // namespace

const TensorAtom qgemm::kTcgen05 = {Atom::Tcgen05,
                                    Feature::TensorMemory,
                                    /*inRegisters=*/{false, false},
                                    /*warps=*/4,
                                    /*unit=*/{128, 32},
                                    /*largest=*/{128, 256},
                                    kDepthBytes,
                                    acceptsDecodedOrFp8,
                                    getUsualPromotionDepth,
                                    getTensorMemoryLayout,
                                    AtomTraits::Ring | AtomTraits::TensorMemory,
                                    /*isProven=*/false,
                                    getTypeFeature};
const TensorAtom qgemm::kTcgen05Scaled = {
    Atom::Tcgen05Scaled,
    Feature::TensorMemory,
    /*inRegisters=*/{false, false},
    /*warps=*/4,
    /*unit=*/{128, 32},
    /*largest=*/{128, 256},
    kDepthBytes,
    acceptsScaled,
    neverPromotes,
    getTensorMemoryLayout,
    AtomTraits::Ring | AtomTraits::Scales | AtomTraits::TensorMemory,
    /*isProven=*/false};

namespace mlir::qgemm::atoms {

struct Tcgen05 : AtomBase<Tcgen05, kTcgen05> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.tcgen05";

  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerMmas(kernel);
  }
};

struct Tcgen05Scaled : AtomBase<Tcgen05Scaled, kTcgen05Scaled> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.tcgen05_scaled";

  LayoutAttr getScaleLayout(const Arrangement &plan, unsigned side,
                            int64_t count) const {
    return LayoutAttr::getSimplified(
        getContext(),
        {{Owner::Reg, plan.shape[side] / kWarpSize}, {Owner::Lane, kWarpSize}},
        {{Owner::Reg, count}});
  }
  int64_t countScaleColumns(Extents shape, int64_t count) const {
    return countStagingColumns(shape, count);
  }
  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerMmas(kernel);
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addTcgen05Atoms(QGemmDialect &dialect) {
  dialect.addAtom<atoms::Tcgen05>();
  dialect.addAtom<atoms::Tcgen05Scaled>();
}
