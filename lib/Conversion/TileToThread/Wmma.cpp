// Multiplies with fragments that only their instructions can load and store.
#include "Fragments.h"

#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Dialect/Atoms.h"
#include "qgemm/Emission/Operands.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A fragment's extent in each dimension, and its registers in each thread.
constexpr int64_t kExtent = 16, kRegisters = 8;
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
  Share(ImplicitLocOpBuilder &b, Extents shape, int64_t warps)
      : counts{shape[0] / kExtent, shape[1] / kExtent} {
    int64_t columnWarps = 1;
    for (; warps > 1; warps /= 2) {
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

Value buildScratch(ImplicitLocOpBuilder &b, int64_t bytes) {
  return ScratchOp::create(b, getSharedPointerType(b.getContext()), bytes,
                           kFragmentAlignment, /*temporary=*/true);
}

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
  return unpack(b, NVVM::WMMALoadOp::create(
                       b, getFragmentType(VectorType::get(2, b.getF16Type())),
                       matrix.locate(b, {firstRow, zero}, offset),
                       buildI32(b, b.getLoc(), matrix.pitch), kExtent, kExtent,
                       kExtent, getOrder(matrix, side), NVVM::MMATypes::f16,
                       side == 0 ? NVVM::MMAFrag::a : NVVM::MMAFrag::b));
}

} // namespace

Value qgemm::buildWmma(ImplicitLocOpBuilder &b, std::array<Value, 2> operands,
                       std::array<LayoutAttr, 2> layouts, Value sums,
                       int64_t warps) {
  SmallVector<Matrix, 2> matrices;
  for (LayoutAttr layout : layouts)
    matrices.emplace_back(layout.getShape(), /*elementBytes=*/2,
                          spreadsLanesOverRows(layout));
  matrices[0].base = buildScratch(b, matrices[0].bytes + matrices[1].bytes);
  matrices[1].base =
      buildByteOffset(b, b.getLoc(), matrices[0].base,
                      buildI32(b, b.getLoc(), matrices[0].bytes));
  synchronizeComputing(b, warps);
  for (unsigned side : {0, 1})
    storeOperand(b, operands[side], layouts[side], matrices[side]);
  synchronizeComputing(b, warps);

  Share share(b, {layouts[0].getShape()[0], layouts[1].getShape()[0]}, warps);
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
        SmallVector<Value> arguments(lhs);
        llvm::append_range(arguments, rhs);
        arguments.append(own, own + kRegisters);
        Value result = NVVM::WMMAMmaOp::create(
            b, getFragmentType(b.getF32Type()), kExtent, kExtent, kExtent,
            getOrder(matrices[0], 0), getOrder(matrices[1], 1),
            NVVM::MMATypes::f16, NVVM::MMATypes::f32, arguments);
        own = llvm::copy(unpack(b, result), own);
      }
    }
  }
  return vector::FromElementsOp::create(b, sums.getType(), all);
}

Value qgemm::revealFragments(ImplicitLocOpBuilder &b, Value sums,
                             LayoutAttr layout, int64_t warps) {
  Matrix matrix(layout.getShape(), /*elementBytes=*/4, /*isColumnMajor=*/false);
  matrix.base = buildScratch(b, matrix.bytes);
  Share share(b, layout.getShape(), warps);
  ValueRange rest = vector::ToElementsOp::create(b, sums).getResults();
  synchronizeComputing(b, warps);
  for (int64_t row = 0; row < share.counts[0]; ++row) {
    for (int64_t column = 0; column < share.counts[1]; ++column) {
      NVVM::WMMAStoreOp::create(
          b, matrix.locate(b, share.first, {row * kExtent, column * kExtent}),
          kExtent, kExtent, kExtent, NVVM::MMALayout::row, NVVM::MMATypes::f32,
          rest.take_front(kRegisters), buildI32(b, b.getLoc(), matrix.pitch));
      rest = rest.drop_front(kRegisters);
    }
  }
  synchronizeComputing(b, warps);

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
