#include "RowMasks.h"

#include "qgemm/Analysis/Reads.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;
using arith::CmpIPredicate;

namespace {

class MaskBuilder {
public:
  MaskBuilder(ImplicitLocOpBuilder &builder, Value result) : b(builder) {
    bindDims(b.getContext(), i, j);
    zero = b.getAffineConstantExpr(0);
    rows = b.createOrFold<tensor::DimOp>(result, 0);
    if (getRowRank(result) > 1)
      rows = b.createOrFold<arith::MulIOp>(
          rows, b.createOrFold<tensor::DimOp>(result, 1));
  }

  Value buildForGroups(Groups groups) {
    switch (groups.grouping.getKind()) {
    case GroupKind::Offsets:
      return buildForOffsets(groups);
    case GroupKind::Counts:
      return buildForCounts(groups);
    default:
      return buildForMasked(groups);
    }
  }

  /// Each index writes its own number to its row. What an unwritten row holds
  /// by chance is no number of an index that names it.
  Value buildForIndices(Value indices) {
    indices = flatten(indices);
    Value count = b.createOrFold<tensor::DimOp>(indices, 0);
    Value numbers =
        generate(count, {}, [&](ValueRange) { return getPosition(0); });
    Value writers = scatter(numbers, indices, rows);
    Value clamped = generate(rows, {{writers, {i}}}, [&](ValueRange x) {
      return arith::MinUIOp::create(b, x[0], toI32(count));
    });
    // One more element gives all the numbers that are too large a place.
    Value padded = scatter(indices, numbers,
                           b.createOrFold<arith::AddIOp>(count, getIndex(1)));
    Value named = TakeOp::create(
        b,
        cast<ShapedType>(clamped.getType()).clone(getElementTypeOrSelf(padded)),
        padded, clamped);
    return generate(rows, {{clamped, {i}}, {named, {i}}}, [&](ValueRange x) {
      Value row = b.createOrFold<arith::IndexCastOp>(
          x[1].getType(), linalg::IndexOp::create(b, 0));
      return arith::AndIOp::create(
          b, isBelow(x[0], toI32(count)),
          arith::CmpIOp::create(b, CmpIPredicate::eq, x[1], row));
    });
  }

private:
  using Input = std::pair<Value, SmallVector<AffineExpr, 2>>;

  Value buildForOffsets(Groups groups) {
    Value offsets = groups.entries;
    int64_t last = cast<ShapedType>(offsets.getType()).getDimSize(0) - 1;
    return generate(
        rows, {{offsets, {zero}}, {offsets, {zero + last}}}, [&](ValueRange x) {
          Value begin = last == groups.count ? x[0] : getI32(0);
          return isInRange(begin, arith::SubIOp::create(b, x[1], begin));
        });
  }

  Value buildForMasked(Groups groups) {
    Value count = getIndex(groups.count);
    Value capacity = b.createOrFold<arith::DivUIOp>(rows, count);
    return flatten(
        generate({count, capacity}, {{groups.entries, {i}}},
                 [&](ValueRange x) { return isBelow(getPosition(1), x[0]); }));
  }

  Value buildForCounts(Groups groups) {
    Value begins = buildBegins(groups);
    if (groups.grouping.getAlign() == 1)
      return generate(rows, {{begins, {zero + groups.count}}},
                      [&](ValueRange x) { return isInRange(getI32(0), x[0]); });
    Value hits =
        generate({rows, getIndex(groups.count)},
                 {{begins, {j}}, {groups.entries, {j}}}, [&](ValueRange x) {
                   return arith::UIToFPOp::create(b, b.getF32Type(),
                                                  isInRange(x[0], x[1]));
                 });
    return generate(rows, {{sumColumns(hits), {i, zero}}}, [&](ValueRange x) {
      return arith::CmpIOp::create(b, CmpIPredicate::ne, truncate(x[0]),
                                   getI32(0));
    });
  }

  /// The first row of each group, and for an alignment of 1 their end too.
  /// Reductions are in f32, which is exact for the two parts of the counts.
  Value buildBegins(Groups groups) {
    constexpr int64_t kLowBits = 12;
    int64_t align = groups.grouping.getAlign();
    Value length = getIndex(groups.count + (align == 1));
    auto sumEarlier = [&](int64_t shift, int64_t mask) {
      return sumColumns(generate(
          {length, getIndex(groups.count)}, {{groups.entries, {j}}},
          [&](ValueRange x) {
            Value padded = arith::AndIOp::create(
                b, arith::AddIOp::create(b, x[0], getI32(align - 1)),
                getI32(-align));
            Value part = arith::AndIOp::create(
                b, arith::ShRUIOp::create(b, padded, getI32(shift)),
                getI32(mask));
            Value term = arith::SelectOp::create(
                b, isBelow(getPosition(1), getPosition(0)), part, getI32(0));
            return arith::UIToFPOp::create(b, b.getF32Type(), term);
          }));
    };
    Value low = sumEarlier(0, (1 << kLowBits) - 1);
    Value high = sumEarlier(kLowBits, -1);
    return generate(
        length, {{low, {i, zero}}, {high, {i, zero}}}, [&](ValueRange x) {
          return arith::AddIOp::create(
              b, truncate(x[0]),
              arith::ShLIOp::create(b, truncate(x[1]), getI32(kLowBits)));
        });
  }

  /// A tensor of `sizes`, whose element `body` computes from those of `inputs`.
  Value generate(ArrayRef<Value> sizes, ArrayRef<Input> inputs,
                 function_ref<Value(ValueRange)> body) {
    Region region;
    Block &block = region.emplaceBlock();
    SmallVector<AffineMap> maps;
    for (const auto &[tensor, index] : inputs) {
      block.addArgument(getElementTypeOrSelf(tensor), b.getLoc());
      maps.push_back(AffineMap::get(sizes.size(), 0, index, b.getContext()));
    }
    maps.push_back(b.getMultiDimIdentityMap(sizes.size()));
    Value element;
    {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(&block);
      element = body(block.getArguments());
      linalg::YieldOp::create(b, element);
    }
    block.addArgument(element.getType(), b.getLoc());
    Value empty = tensor::EmptyOp::create(
        b, getAsOpFoldResult(ValueRange(sizes)), element.getType());
    auto generic = linalg::GenericOp::create(
        b, empty.getType(), llvm::to_vector(llvm::make_first_range(inputs)),
        empty, maps,
        SmallVector<utils::IteratorType>(sizes.size(),
                                         utils::IteratorType::parallel));
    generic.getRegion().takeBody(region);
    return generic.getResult(0);
  }

  Value flatten(Value tensor) {
    auto type = cast<RankedTensorType>(tensor.getType());
    if (type.getRank() == 0)
      return tensor::ExpandShapeOp::create(b, type.clone({1}), tensor,
                                           ArrayRef<ReassociationIndices>());
    if (type.getRank() == 1)
      return tensor;
    ReassociationIndices all =
        llvm::to_vector<2>(llvm::seq<int64_t>(type.getRank()));
    return tensor::CollapseShapeOp::create(b, tensor, all);
  }

  Value scatter(Value source, Value indices, Value size) {
    auto [shape, sizes] = decomposeMixedValues(getAsOpFoldResult(size));
    return ScatterOp::create(b, cast<ShapedType>(source.getType()).clone(shape),
                             source, indices, sizes);
  }

  Value sumColumns(Value matrix) {
    return BlockReduceOp::create(b, Combiner::Add, matrix,
                                 ArrayRef<int64_t>{1, kWholeDimension});
  }

  Value getIndex(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value getI32(int64_t value) {
    return arith::ConstantIntOp::create(b, value, 32);
  }
  Value toI32(Value index) {
    return arith::IndexCastOp::create(b, b.getI32Type(), index);
  }
  Value truncate(Value real) {
    return arith::FPToUIOp::create(b, b.getI32Type(), real);
  }
  Value getPosition(unsigned loop) {
    return toI32(linalg::IndexOp::create(b, loop));
  }
  Value isBelow(Value x, Value limit) {
    return arith::CmpIOp::create(b, CmpIPredicate::ult, x, limit);
  }
  /// Whether the row is one of the `count` from `begin`.
  Value isInRange(Value begin, Value count) {
    return isBelow(arith::SubIOp::create(b, getPosition(0), begin), count);
  }

  ImplicitLocOpBuilder &b;
  AffineExpr i, j, zero;
  Value rows;
};

} // namespace

unsigned qgemm::getRowRank(Value result) {
  auto perGroup = result.getDefiningOp<PerGroupOp>();
  return perGroup ? perGroup.getGrouping().getRowRank() : 1;
}

Value qgemm::buildRowMask(ImplicitLocOpBuilder &builder, Value result) {
  MaskBuilder masks(builder, result);
  if (auto scatter = result.getDefiningOp<ScatterOp>())
    return masks.buildForIndices(scatter.getIndices());
  return masks.buildForGroups(Groups::of(result));
}

Value qgemm::expandRows(ImplicitLocOpBuilder &builder, Value vector,
                        ArrayRef<OpFoldResult> sizes) {
  auto type = cast<RankedTensorType>(vector.getType())
                  .clone(decomposeMixedValues(sizes).first);
  Type flat = type.clone(
      {type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic});
  if (vector.getType() != flat)
    vector = tensor::CastOp::create(builder, flat, vector);
  if (sizes.size() == 1)
    return vector;
  ReassociationIndices all =
      llvm::to_vector<2>(llvm::seq<int64_t>(type.getRank()));
  return tensor::ExpandShapeOp::create(builder, type, vector, all, sizes);
}
