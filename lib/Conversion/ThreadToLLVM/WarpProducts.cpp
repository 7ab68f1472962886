#include "WarpProducts.h"

#include "WarpLayout.h"

#include "qgemm/Atoms/Instructions.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/Interfaces.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;
using NVVM::MMAFrag;
using NVVM::MMALayout;
using NVVM::MMATypes;

namespace {

/// A form of `mma.sync`. All have 8 columns.
struct Instruction {
  MMATypes type;
  int64_t rows, depth;
  Feature feature;
};

/// The largest of each type first.
constexpr Instruction kInstructions[] = {
    {MMATypes::f16, 16, 16, Feature::Mma16x8x16},
    {MMATypes::f16, 16, 8, Feature::Mma16x8x8},
    {MMATypes::bf16, 16, 16, Feature::Mma16x8x16},
    {MMATypes::s8, 16, 32, Feature::Mma16x8x16},
    {MMATypes::s8, 8, 16, Feature::Mma16x8x8},
};

/// What the tensor cores take. f16 holds every FP8 value.
MMATypes getInstructionType(Type element) {
  return element.isInteger() ? MMATypes::s8
         : element.isBF16()  ? MMATypes::bf16
                             : MMATypes::f16;
}

Value widen(ImplicitLocOpBuilder &b, Value share) {
  auto type = cast<VectorType>(share.getType());
  if (!type.getElementType().isFloat(8))
    return share;
  return ConvertOp::create(b, type.clone(b.getF16Type()), share);
}

SmallVector<Value> getElements(ImplicitLocOpBuilder &b, Value share) {
  return vector::ToElementsOp::create(b, share).getResults();
}

/// A word of bytes takes a pair from each of two squares. The instruction
/// counts those as neighbours along K, but does so in both operands.
SmallVector<Value> getWords(ImplicitLocOpBuilder &b, Value share) {
  auto type = cast<VectorType>(share.getType());
  int64_t count = type.getNumElements() * type.getElementTypeBitWidth() / 32;
  SmallVector<Value> words =
      getElements(b, vector::BitCastOp::create(
                         b, VectorType::get(count, b.getI32Type()), share));
  if (type.getElementType().isF16())
    for (Value &word : words)
      word =
          LLVM::BitcastOp::create(b, VectorType::get(2, b.getF16Type()), word);
  return words;
}

Value multiplyInRegisters(ImplicitLocOpBuilder &b, const WarpProduct &product,
                          VectorType type, const Instruction &instruction) {
  SmallVector<Value> lhs = getWords(b, product.lhs);
  SmallVector<Value> rhs = getWords(b, product.rhs);
  SmallVector<Value> sums = getElements(
      b, product.sums ? product.sums
                      : arith::ConstantOp::create(b, b.getZeroAttr(type)));
  // Rows and columns count squares here, and K counts words.
  int64_t rows = product.m / kSquare, columns = product.n / kSquare;
  int64_t words = int64_t(lhs.size()) / rows;
  int64_t height = instruction.rows / kSquare;
  int64_t depth = words * instruction.depth / product.k;

  auto multiply = [&](int64_t top, int64_t column, int64_t first) {
    SmallVector<Value> left;
    for (int64_t word : llvm::seq(first, first + depth))
      for (int64_t row : llvm::seq(top, top + height))
        left.push_back(lhs[row * words + word]);
    SmallVector<Value *> slots;
    for (int64_t row : llvm::seq(top, top + height))
      for (int64_t side : {0, 1})
        slots.push_back(&sums[2 * (row * columns + column) + side]);
    buildMmaSync(b, getElementTypeOrSelf(product.lhs),
                 {instruction.rows, kSquare, instruction.depth}, left,
                 ArrayRef(rhs).slice(column * words + first, depth), slots);
  };
  for (int64_t first = 0; first < words; first += depth)
    for (int64_t top = 0; top < rows; top += height)
      for (int64_t column = 0; column < columns; ++column)
        multiply(top, column, first);
  return vector::FromElementsOp::create(b, type, sums);
}

constexpr int64_t kTile = kWmmaExtent;

/// The elements of a share, and the shape of its matrix.
struct Matrix {
  /// The pair in the square that starts at a place; none outside the matrix.
  MutableArrayRef<Value> getPair(int64_t row, int64_t column) {
    if (row >= shape[0] || column >= shape[1])
      return {};
    int64_t square = row / kSquare * (shape[1] / kSquare) + column / kSquare;
    return MutableArrayRef(elements).slice(2 * square, 2);
  }

  SmallVector<Value> elements;
  Extents shape;
};

/// Moves one tile at a time between shares and `wmma`'s fragments.
class Scratch {
public:
  Scratch(ImplicitLocOpBuilder &b, Value base)
      : b(b), base(base), stride(buildWord(kTile)) {
    Value lane = NVVM::LaneIdOp::create(b, b.getI32Type());
    // Four lanes have a pair each of a row of eight pairs.
    Value skipped = arith::AndIOp::create(b, lane, buildWord(~3));
    firstPair = arith::AddIOp::create(b, lane, skipped);
  }

  /// The fragment of the tile at `top` and `left`, padded with zeros.
  SmallVector<Value> toFragment(Matrix &matrix, int64_t top, int64_t left,
                                MMAFrag role) {
    Type element = matrix.elements.front().getType();
    auto pairType = VectorType::get(2, element);
    buildWarpBarrier(b);
    for (int64_t row = 0; row < kTile; row += kSquare) {
      for (int64_t column = 0; column < kTile; column += kSquare) {
        ArrayRef<Value> own = matrix.getPair(top + row, left + column);
        Value pair =
            own.empty()
                ? Value(arith::ConstantOp::create(b, b.getZeroAttr(pairType)))
                : vector::FromElementsOp::create(b, pairType, own);
        LLVM::StoreOp::create(b, pair, locate(pairType, row, column));
      }
    }
    buildWarpBarrier(b);
    return buildWmmaLoad(b, base, stride,
                         role == MMAFrag::b ? MMALayout::col : MMALayout::row,
                         role);
  }

  /// Makes `fragment` the tile of `sums` at `top` and `left`.
  void fromFragment(ValueRange fragment, Matrix &sums, int64_t top,
                    int64_t left) {
    auto pairType = VectorType::get(2, b.getF32Type());
    buildWarpBarrier(b);
    buildWmmaStore(b, base, stride, fragment);
    buildWarpBarrier(b);
    for (int64_t row = 0; row < kTile; row += kSquare) {
      for (int64_t column = 0; column < kTile; column += kSquare) {
        MutableArrayRef<Value> own = sums.getPair(top + row, left + column);
        if (own.empty())
          continue;
        Value address = locate(pairType, row, column);
        Value pair = LLVM::LoadOp::create(b, pairType, address);
        llvm::copy(getElements(b, pair), own.begin());
      }
    }
  }

private:
  Value buildWord(int64_t value) {
    return arith::ConstantIntOp::create(b, b.getI32Type(), value);
  }

  /// The address of this thread's pair in a square of the tile.
  Value locate(Type pairType, int64_t row, int64_t column) {
    Value pair = arith::AddIOp::create(b, firstPair,
                                       buildWord((row * kTile + column) / 2));
    return LLVM::GEPOp::create(b, base.getType(), pairType, base,
                               ValueRange(pair));
  }

  ImplicitLocOpBuilder &b;
  Value base, stride, firstPair;
};

Value multiplyThroughScratch(ImplicitLocOpBuilder &b,
                             const WarpProduct &product, VectorType type,
                             Scratch scratch) {
  Matrix lhs = {getElements(b, product.lhs), {product.m, product.k}};
  Matrix rhs = {getElements(b, product.rhs), {product.n, product.k}};
  Value zero = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
  Matrix sums = {product.sums ? getElements(b, product.sums)
                              : SmallVector<Value>(type.getNumElements(), zero),
                 {product.m, product.n}};

  struct Tile {
    int64_t top, left;
    SmallVector<Value> fragment;
  };
  SmallVector<Tile> tiles;
  for (int64_t top = 0; top < product.m; top += kTile)
    for (int64_t left = 0; left < product.n; left += kTile)
      tiles.push_back({top, left,
                       product.sums
                           ? scratch.toFragment(sums, top, left, MMAFrag::c)
                           : SmallVector<Value>(kWmmaRegisters, zero)});

  for (int64_t k = 0; k < product.k; k += kTile) {
    SmallVector<Value> rows;
    SmallVector<SmallVector<Value>> columns;
    for (auto &[top, left, fragment] : tiles) {
      if (left == 0)
        rows = scratch.toFragment(lhs, top, k, MMAFrag::a);
      if (top == 0)
        columns.push_back(scratch.toFragment(rhs, left, k, MMAFrag::b));
      fragment = buildWmma(b, rows, columns[left / kTile], fragment,
                           {MMALayout::row, MMALayout::col});
    }
  }
  for (const Tile &tile : tiles)
    scratch.fromFragment(tile.fragment, sums, tile.top, tile.left);
  return vector::FromElementsOp::create(b, type, sums.elements);
}

} // namespace

LogicalResult qgemm::requireWarpProduct(const Chip &chip, Type element,
                                        Location loc) {
  if (element.isBF16())
    return chip.require(Feature::Mma16x8x16, loc, "bf16 MMA");
  if (element.isInteger())
    return chip.require(Feature::Mma16x8x8, loc, "INT8 MMA");
  return success();
}

bool qgemm::hasOpaqueFragments(const Chip &chip) {
  return !chip.has(Feature::Mma16x8x8);
}

Value qgemm::buildWarpProduct(ImplicitLocOpBuilder &b, WarpProduct product,
                              const Chip &chip, Value scratch) {
  product.lhs = widen(b, product.lhs);
  product.rhs = widen(b, product.rhs);
  Type element = getElementTypeOrSelf(product.lhs);
  VectorType type = WarpLayout{{product.m, product.n}}.getShareType(
      getAccumulatorType(element));
  for (const Instruction &instruction : kInstructions)
    if (instruction.type == getInstructionType(element) &&
        chip.has(instruction.feature) && product.k % instruction.depth == 0)
      return multiplyInRegisters(b, product, type, instruction);
  return multiplyThroughScratch(b, product, type, Scratch(b, scratch));
}
