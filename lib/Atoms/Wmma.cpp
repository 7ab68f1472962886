// Multiplies with fragments that only their instructions can load and store.
#include "Family.h"

#include "qgemm/Atoms/Instructions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kExtent = kWmmaExtent, kRegisters = kWmmaRegisters;
constexpr int64_t kFragmentAlignment = 32;

/// A matrix in shared memory, with padded rows or padded columns.
struct Matrix {
  Matrix(Extents shape, int64_t elementBytes, bool isColumnMajor)
      : elementBytes(elementBytes), isColumnMajor(isColumnMajor),
        pitch(shape[!isColumnMajor] + kOpaquePaddingBytes / elementBytes),
        bytes(shape[isColumnMajor] * pitch * elementBytes) {}

  /// The address of the element at `first + offset`.
  Value locate(ImplicitLocOpBuilder &b, std::array<Value, 2> first,
               Extents offset) const {
    auto linearize = [&](auto row, auto column) {
      return (isColumnMajor ? column * pitch + row : row * pitch + column) *
             elementBytes;
    };
    Value own = buildAffineI32(
        b, b.getLoc(), linearize(b.getAffineDimExpr(0), b.getAffineDimExpr(1)),
        first, {});
    return buildByteOffset(
        b, b.getLoc(), buildByteOffset(b, b.getLoc(), base, own),
        buildI32(b, b.getLoc(), linearize(offset[0], offset[1])));
  }

  int64_t elementBytes;
  bool isColumnMajor;
  int64_t pitch, bytes;
  Value base;
};

/// The fragments of the result that one warp holds: a block that is as square
/// as can be, row by row.
struct Share {
  Share(ImplicitLocOpBuilder &b, Extents shape)
      : counts{shape[0] / kExtent, shape[1] / kExtent} {
    int64_t columnWarps = 1;
    for (int64_t warps = getRole(b).warps; warps > 1; warps /= 2) {
      bool splitsColumns = counts[1] >= counts[0];
      counts[splitsColumns] /= 2;
      columnWarps *= splitsColumns ? 2 : 1;
    }
    Value number = buildUniformWarpNumber(b, b.getLoc());
    AffineExpr warp = b.getAffineDimExpr(0);
    first = {buildAffineI32(b, b.getLoc(),
                            warp.floorDiv(columnWarps) * counts[0] * kExtent,
                            number, {}),
             buildAffineI32(b, b.getLoc(),
                            warp % columnWarps * counts[1] * kExtent, number,
                            {})};
  }

  Extents counts;
  std::array<Value, 2> first;
};

std::array<Value, 2> buildFirstElement(ImplicitLocOpBuilder &b,
                                       LayoutAttr layout) {
  return {buildThreadOffset(b, layout, 0), buildThreadOffset(b, layout, 1)};
}

/// Whether neighbouring lanes hold neighbouring rows.
bool spreadsLanesOverRows(LayoutAttr layout) {
  return llvm::any_of(layout.getRows(), [](const LayoutDigit &digit) {
    return digit.owner == Owner::Lane && digit.stride == 1;
  });
}

void storeOperand(ImplicitLocOpBuilder &b, Value fragment, LayoutAttr layout,
                  const Matrix &matrix) {
  std::array<Value, 2> first = buildFirstElement(b, layout);
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  int64_t width =
      matrix.isColumnMajor
          ? 1
          : std::min(layout.getRun(), kVectorBytes / matrix.elementBytes);
  SmallVector<Value> pieces =
      width > 1 ? packOperand(b, fragment, /*stride=*/1)
                : vector::ToElementsOp::create(b, fragment).getResults();
  int64_t each = std::max<int64_t>(width / 2, 1);
  for (size_t reg = 0; reg < offsets.size(); reg += width)
    LLVM::StoreOp::create(
        b,
        vector::FromElementsOp::create(
            b, VectorType::get(each, pieces.front().getType()),
            ArrayRef(pieces).slice(reg / width * each, each)),
        matrix.locate(b, first, offsets[reg]), width * matrix.elementBytes);
}

/// The instruction sees rhs as K x N, so its order has the other name.
NVVM::MMALayout getOrder(const Matrix &matrix, unsigned side) {
  return matrix.isColumnMajor == (side == 1) ? NVVM::MMALayout::row
                                             : NVVM::MMALayout::col;
}

Type getFragmentType(Type element) {
  return LLVM::LLVMStructType::getLiteral(
      element.getContext(), SmallVector<Type>(kRegisters, element));
}

SmallVector<Value> unpack(ImplicitLocOpBuilder &b, Value fragment) {
  return llvm::map_to_vector(llvm::seq(kRegisters), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, fragment, i);
  });
}

SmallVector<Value> loadFragment(ImplicitLocOpBuilder &b, const Matrix &matrix,
                                unsigned side, Value firstRow, Extents offset) {
  Value zero = buildI32(b, b.getLoc(), 0);
  return buildWmmaLoad(b, matrix.locate(b, {firstRow, zero}, offset),
                       buildI32(b, b.getLoc(), matrix.pitch),
                       getOrder(matrix, side),
                       side == 0 ? NVVM::MMAFrag::a : NVVM::MMAFrag::b);
}

/// Adds a product to `sums`, which like the result are opaque fragments.
Value addProduct(ImplicitLocOpBuilder &b, std::array<Value, 2> operands,
                 std::array<LayoutAttr, 2> layouts, Value sums) {
  SmallVector<Matrix, 2> matrices;
  for (LayoutAttr layout : layouts)
    matrices.emplace_back(layout.getShape(), /*elementBytes=*/2,
                          spreadsLanesOverRows(layout));
  TemporaryArea area(b, matrices[0].bytes + matrices[1].bytes,
                     kFragmentAlignment);
  matrices[0].base = area.get();
  matrices[1].base =
      buildByteOffset(b, b.getLoc(), matrices[0].base,
                      buildI32(b, b.getLoc(), matrices[0].bytes));
  synchronizeRole(b);
  for (unsigned side : {0, 1})
    storeOperand(b, operands[side], layouts[side], matrices[side]);
  synchronizeRole(b);

  Share share(b, {layouts[0].getShape()[0], layouts[1].getShape()[0]});
  SmallVector<Value> all = vector::ToElementsOp::create(b, sums).getResults();
  for (int64_t k = 0; k < layouts[0].getShape()[1]; k += kExtent) {
    std::array<SmallVector<SmallVector<Value>>, 2> fragments;
    for (unsigned side : {0, 1})
      for (int64_t i = 0; i < share.counts[side]; ++i)
        fragments[side].push_back(loadFragment(
            b, matrices[side], side, share.first[side], {i * kExtent, k}));
    Value *own = all.begin();
    for (ArrayRef<Value> lhs : fragments[0]) {
      for (ArrayRef<Value> rhs : fragments[1]) {
        own = llvm::copy(
            buildWmma(b, lhs, rhs, ArrayRef(own, kRegisters),
                      {getOrder(matrices[0], 0), getOrder(matrices[1], 1)}),
            own);
      }
    }
  }
  return vector::FromElementsOp::create(b, sums.getType(), all);
}

/// Brings such fragments into `layout`, through shared memory.
Value revealFragments(ImplicitLocOpBuilder &b, Value sums, LayoutAttr layout) {
  Matrix matrix(layout.getShape(), /*elementBytes=*/4, /*isColumnMajor=*/false);
  TemporaryArea area(b, matrix.bytes, kFragmentAlignment);
  matrix.base = area.get();
  Share share(b, layout.getShape());
  ValueRange rest = vector::ToElementsOp::create(b, sums).getResults();
  synchronizeRole(b);
  for (int64_t row = 0; row < share.counts[0]; ++row) {
    for (int64_t column = 0; column < share.counts[1]; ++column) {
      Value address =
          matrix.locate(b, share.first, {row * kExtent, column * kExtent});
      buildWmmaStore(b, address, buildI32(b, b.getLoc(), matrix.pitch),
                     rest.take_front(kRegisters));
      rest = rest.drop_front(kRegisters);
    }
  }
  synchronizeRole(b);

  std::array<Value, 2> first = buildFirstElement(b, layout);
  SmallVector<Extents> offsets = layout.getRegisterOffsets();
  int64_t width = std::min(layout.getRun(), kVectorBytes / matrix.elementBytes);
  SmallVector<Value> elements;
  for (size_t reg = 0; reg < offsets.size(); reg += width) {
    Value loaded = LLVM::LoadOp::create(
        b, VectorType::get(width, b.getF32Type()),
        matrix.locate(b, first, offsets[reg]), width * matrix.elementBytes);
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, loaded).getResults());
  }
  return vector::FromElementsOp::create(b, sums.getType(), elements);
}

/// The result of the loop in which `op` alone adds to `sums`, if they start
/// with a value that is the same in any layout.
Value findCarriedSums(Operation *op, Value sums) {
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  auto carried = dyn_cast_if_present<BlockArgument>(sums);
  SplatElementsAttr splat;
  if (!loop || !carried || carried.getOwner() != loop.getBody() ||
      !carried.hasOneUse() || !op->hasOneUse() ||
      loop.getTiedLoopYieldedValue(carried)->get() != op->getResult(0) ||
      !matchPattern(loop.getTiedLoopInit(carried)->get(), m_Constant(&splat)))
    return {};
  return loop.getTiedLoopResult(carried);
}

/// Sums that a loop carries from MMA to MMA stay opaque until its end.
Value multiply(ImplicitLocOpBuilder &b, const MmaFragments &fragments) {
  Value before = fragments.sums;
  Value carried = findCarriedSums(fragments.op, before);
  Value sums = addProduct(
      b, fragments.operands, fragments.layouts,
      carried ? before
              : arith::ConstantOp::create(b, b.getZeroAttr(fragments.type)));
  if (!carried) {
    sums = revealFragments(b, sums, fragments.sumLayout);
    return before ? arith::AddFOp::create(b, before, sums) : sums;
  }
  SmallVector<OpOperand *> uses =
      llvm::to_vector(llvm::make_pointer_range(carried.getUses()));
  b.setInsertionPointAfterValue(carried);
  Value revealed = revealFragments(b, carried, fragments.sumLayout);
  fragments.markAsSums(revealed);
  for (OpOperand *use : uses)
    use->set(revealed);
  return sums;
}

bool acceptsHalves(Type lhs, Type rhs) { return lhs == rhs && lhs.isF16(); }

/// Each warp needs a whole number of fragments.
LayoutAttr getWmmaLayout(MLIRContext *context, const Arrangement &plan) {
  auto [rows, columns] = plan.shape;
  if (rows % 16 != 0 || columns % 16 != 0 ||
      rows * columns % (16 * 16 * plan.warps) != 0)
    return {};
  return getPlainLayout(context, plan);
}

/// The operand is loaded by the whole block, and meets in shared memory.
LayoutAttr getOpaqueOperandLayout(MLIRContext *context, const Arrangement &plan,
                                  int64_t rows, int64_t depth) {
  if (!plan.isColumnMajor)
    return LayoutAttr::getCoalesced(context, {rows, depth}, plan.warps,
                                    kVectorBytes / plan.elementBytes);
  int64_t rowLanes = std::min(rows, kWarpSize);
  int64_t lanes = kWarpSize / rowLanes;
  int64_t warps = std::min(plan.warps, depth / lanes);
  return LayoutAttr::getSimplified(
      context, {{Owner::Reg, rows / rowLanes}, {Owner::Lane, rowLanes}},
      {{Owner::Warp, warps},
       {Owner::Lane, lanes, rowLanes},
       {Owner::Reg, depth / (warps * lanes)}});
}

} // namespace

SmallVector<Value> qgemm::buildWmmaLoad(ImplicitLocOpBuilder &b, Value address,
                                        Value stride, NVVM::MMALayout order,
                                        NVVM::MMAFrag role) {
  bool isSums = role == NVVM::MMAFrag::c;
  Type word =
      isSums ? Type(b.getF32Type()) : VectorType::get(2, b.getF16Type());
  return unpack(b,
                NVVM::WMMALoadOp::create(
                    b, getFragmentType(word), address, stride, kExtent, kExtent,
                    kExtent, order,
                    isSums ? NVVM::MMATypes::f32 : NVVM::MMATypes::f16, role));
}

SmallVector<Value> qgemm::buildWmma(ImplicitLocOpBuilder &b, ValueRange lhs,
                                    ValueRange rhs, ValueRange sums,
                                    std::array<NVVM::MMALayout, 2> orders) {
  SmallVector<Value> arguments(lhs);
  llvm::append_range(arguments, rhs);
  llvm::append_range(arguments, sums);
  return unpack(b, NVVM::WMMAMmaOp::create(b, getFragmentType(b.getF32Type()),
                                           kExtent, kExtent, kExtent, orders[0],
                                           orders[1], NVVM::MMATypes::f16,
                                           NVVM::MMATypes::f32, arguments));
}

void qgemm::buildWmmaStore(ImplicitLocOpBuilder &b, Value address, Value stride,
                           ValueRange sums) {
  NVVM::WMMAStoreOp::create(b, address, kExtent, kExtent, kExtent,
                            NVVM::MMALayout::row, NVVM::MMATypes::f32, sums,
                            stride);
}

const TensorAtom qgemm::kWmma = {
    Atom::Wmma,        Feature::None,        /*inRegisters=*/{true, true},
    /*warps=*/1,
    /*unit=*/{16, 16}, /*largest=*/{16, 16}, /*depthBytes=*/32,
    acceptsHalves,     neverPromotes,        getWmmaLayout,
    AtomTraits::Opaque};

namespace mlir::qgemm::atoms {

struct Wmma : AtomBase<Wmma, kWmma> {
  using AtomBase::AtomBase;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.wmma";

  LayoutAttr getOperandLayout(const Arrangement &plan, unsigned side,
                              int64_t depth) const {
    return getOpaqueOperandLayout(getContext(), plan, plan.shape[side], depth);
  }
  Value buildInstructions(ImplicitLocOpBuilder &b,
                          const MmaFragments &fragments) const {
    return multiply(b, fragments);
  }
  /// A few steps on a single fragment are better off without a loop.
  void finishLoop(Operation *op, Extents shape) const {
    constexpr uint64_t kFewSteps = 4;
    auto loop = llvm::cast<scf::ForOp>(op);
    std::optional<APInt> trips = loop.getStaticTripCount();
    bool isTiny =
        shape == getUnit() && trips && trips->ugt(1) && trips->ule(kFewSteps);
    limitUnrolling(loop, isTiny ? trips->getZExtValue() : 1);
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addWmmaAtom(QGemmDialect &dialect) {
  dialect.addAtom<atoms::Wmma>();
}
