// Multiplies from shared memory into tensor memory, while all warps go on.
#include "Family.h"
#include "ScaleColumns.h"
#include "Tcgen05Mmas.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kRun = TensorMemory::kRun;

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

bool acceptsMixed(Type lhs, Type rhs) {
  auto isCode = [](Type type) { return isFp8(type) || isNarrowFloat(type); };
  return (isCode(lhs) && isCode(rhs)) || acceptsBytes(lhs, rhs);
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
                                    kTcgen05DepthBytes,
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
    kTcgen05DepthBytes,
    acceptsMixed,
    neverPromotes,
    getTensorMemoryLayout,
    AtomTraits::Ring | AtomTraits::Scales | AtomTraits::TensorMemory,
    /*isProven=*/false};

namespace mlir::qgemm::atoms {

template <typename Derived, const TensorAtom &Row>
struct Tcgen05Base : AtomBase<Derived, Row> {
  using AtomBase<Derived, Row>::AtomBase;

  /// For weights on their way to shared memory, which threads write in vectors.
  /// A long run shares its loads and its scale.
  LayoutAttr getOperandLayout(const Arrangement &plan, unsigned side,
                              int64_t depth) const {
    constexpr int64_t kLongestRun = 32;
    int64_t own = plan.shape[side] * depth / (kDecodingWarps * kWarpSize);
    return LayoutAttr::getCoalesced(
        this->getContext(), {plan.shape[side], depth}, kDecodingWarps,
        std::clamp(own, kVectorBytes / plan.elementBytes, kLongestRun));
  }
  LogicalResult lowerAsync(Operation *kernel) const {
    return lowerTcgen05Mmas(kernel);
  }
};

struct Tcgen05 : Tcgen05Base<Tcgen05, kTcgen05> {
  using Tcgen05Base::Tcgen05Base;
  // NOLINTNEXTLINE(readability-identifier-naming): MLIR's name for it.
  static constexpr StringLiteral name = "qgemm.tcgen05";
};

struct Tcgen05Scaled : Tcgen05Base<Tcgen05Scaled, kTcgen05Scaled> {
  using Tcgen05Base::Tcgen05Base;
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
    return ScaleColumns::count(shape, count);
  }
};

} // namespace mlir::qgemm::atoms

void qgemm::addTcgen05Atoms(QGemmDialect &dialect) {
  dialect.addAtom<atoms::Tcgen05>();
  dialect.addAtom<atoms::Tcgen05Scaled>();
}
