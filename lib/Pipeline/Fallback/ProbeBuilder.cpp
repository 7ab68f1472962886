#include "ProbeBuilder.h"

#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/QuantOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>
#include <random>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// The bits of the numbers from which a tensor's elements are drawn.
using Values = SmallVector<int64_t>;
using Dims = SmallVector<int64_t, 3>;

/// Sums of so many products of such numbers stay far below 2^24.
constexpr int64_t kLeastDepth = 2048, kDepthPeriod = 512, kLargestCode = 3;
constexpr int64_t kPeriod = 128;
/// The rows of a tile that is only begun.
constexpr int64_t kFewRows = 3;
constexpr int64_t kGroups = 4;

enum class Meaning : uint8_t { Signed, Unsigned, Scale };

/// A small extent of at least `least` that leaves the same remainder. It is
/// never 0, since that would leave nothing to check.
int64_t shrink(int64_t extent, int64_t least, int64_t period) {
  if (ShapedType::isDynamic(extent))
    extent = kNominalExtent;
  return std::clamp<int64_t>(extent, 1,
                             llvm::alignTo(least, period) + extent % period);
}

Values listValues(Type type, Meaning meaning) {
  bool isScale = meaning == Meaning::Scale;
  unsigned bits = type.getIntOrFloatBitWidth();
  Values values;
  for (int64_t number : llvm::seq_inclusive(
           isScale ? 1 : -kLargestCode, isScale ? int64_t{2} : kLargestCode)) {
    auto real = dyn_cast<FloatType>(type);
    if (!real) {
      if (meaning == Meaning::Unsigned ? llvm::isUIntN(bits, number)
                                       : llvm::isIntN(bits, number))
        values.push_back(number & int64_t(llvm::maxUIntN(bits)));
      continue;
    }
    const llvm::fltSemantics &semantics = real.getFloatSemantics();
    if (number <= 0 && !APFloat::semanticsHasSignedRepr(semantics))
      continue;
    APFloat value{double(number)};
    bool losesInfo = false;
    value.convert(semantics, APFloat::rmNearestTiesToEven, &losesInfo);
    values.push_back(int64_t(value.bitcastToAPInt().getZExtValue()));
  }
  return values;
}

/// A sample of the words that hold `count` elements of `bits` each.
Values packValues(ArrayRef<int64_t> values, unsigned bits, int64_t count) {
  constexpr size_t kSampleSize = 64;
  if (count == 1)
    return Values(values);
  std::minstd_rand generator; // NOLINT(cert-msc51-cpp): plans are to repeat.
  Values words(kSampleSize);
  for (int64_t &word : words)
    for (int64_t element = 0; element < count; ++element)
      word = word << bits | values[generator() % values.size()];
  return words;
}

/// Bytes of 6-bit codes are drawn one by one. Their odd bits are the odd bits
/// of codes, which then are small and have few digits.
Values listOddBytes() {
  constexpr int64_t kOddBits = 0xAA;
  return llvm::filter_to_vector(
      llvm::seq_inclusive<int64_t>(0, kOddBits),
      [](int64_t byte) { return !(byte & ~kOddBits); });
}

/// Whether `op` is a slice through which a matmul still sees codes and scales.
bool takesDecodedRows(Operation *op) {
  auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
  return slice && slice.getSource().getDefiningOp<DequantizeOp>() &&
         slice.getType().getRank() == 2 &&
         slice.getType().getDimSize(1) == slice.getSourceType().getDimSize(1);
}

class ProbeBuilder {
public:
  explicit ProbeBuilder(const ProductLaunch &launch)
      : launch(launch), first(launch.matmuls.front()),
        builder(first.getLoc(), first.getContext()) {}

  Probe build() {
    auto function = func::FuncOp::create(first.getLoc(), "probe",
                                         builder.getFunctionType({}, {}));
    builder.setInsertionPointToStart(function.addEntryBlock());
    int64_t depth = shrink(std::max(first.getLhs().getType().getShape().back(),
                                    first.getRhs().getType().getShape().back()),
                           kLeastDepth, kDepthPeriod);
    int64_t columns =
        shrink(launch.columns, 2 * launch.schedule.getColumns(), kPeriod);
    Dims rows = first.getGroups() ? buildGroups() : Dims{countRows()};

    SmallVector<Value> results;
    DenseMap<Value, Value> sharedLhs;
    for (MatmulOp op : launch.matmuls) {
      Dims lhsShape(
          ArrayRef(rows).take_front(op.getLhs().getType().getRank() - 1));
      lhsShape.push_back(depth);
      Value &lhs = sharedLhs[op.getLhs()];
      if (!lhs)
        lhs = imitate(op.getLhs(), lhsShape, Meaning::Signed);
      Value rhs =
          imitate(op.getRhs(),
                  groups ? Dims{kGroups, columns, depth} : Dims{columns, depth},
                  Meaning::Signed);
      Dims shape = rows;
      shape.push_back(columns);
      Type sum = getElementTypeOrSelf(lhs).isInteger()
                     ? Type(builder.getI32Type())
                     : builder.getF32Type();
      results.push_back(MatmulOp::create(builder,
                                         RankedTensorType::get(shape, sum), lhs,
                                         rhs, groups, first.getGroupingAttr()));
    }
    func::ReturnOp::create(builder, results);
    function.setType(builder.getFunctionType(
        function.front().getArgumentTypes(), ValueRange(results).getTypes()));
    return {function, builder.getArrayAttr(argumentValues)};
  }

private:
  int64_t getClusterRows() const {
    return launch.schedule.getRows() * launch.schedule.getCluster();
  }

  int64_t countRows() {
    int64_t rows = first.getType().getDimSize(0), least = 2 * getClusterRows();
    if (ShapedType::isStatic(rows))
      return shrink(rows, least, kPeriod);
    auto most = first->getAttrOfType<IntegerAttr>(kMostRowsAttr);
    return std::clamp<int64_t>(most ? most.getValue().getSExtValue()
                                    : kMaxExtent,
                               1, least + kFewRows);
  }

  /// Leaves no row outside a group, since its result would be unspecified.
  /// Gives the extents of the rows.
  Dims buildGroups() {
    GroupingAttr grouping = first.getGroupingAttr();
    RankedTensorType type = first.getGroups().getType();
    int64_t many = getClusterRows() + kFewRows;
    if (grouping.getKind() == GroupKind::Indices) {
      Dims rows = {kFewRows, std::min(type.getDimSize(1), kFewRows)};
      groups =
          addArgument(type.clone(rows), llvm::to_vector(llvm::seq(kGroups)));
      return rows;
    }
    if (grouping.getKind() == GroupKind::Masked) {
      int64_t capacity = first.getType().getDimSize(1);
      capacity = ShapedType::isStatic(capacity)
                     ? shrink(capacity, getClusterRows(), kPeriod)
                     : many;
      groups = addArgument(type.clone({kGroups}), {capacity});
      return {kGroups, capacity};
    }
    Values entries = {many, 0, kFewRows, kFewRows};
    for (int64_t &count : MutableArrayRef(entries).drop_back())
      count = int64_t(llvm::alignTo(count, grouping.getAlign()));
    int64_t total = llvm::sum_of(entries);
    if (type.getDimSize(0) > first.getRhs().getType().getDimSize(0))
      entries.insert(entries.begin(), 0);
    if (grouping.getKind() == GroupKind::Offsets)
      std::partial_sum(entries.begin(), entries.end(), entries.begin());
    groups = addArgument(type.clone({int64_t(entries.size())}), entries);
    return {total};
  }

  /// A tensor of `shape` that is decoded from new arguments as `model` is from
  /// memory. What only computes or chooses its elements is left out.
  Value imitate(Value model, const Dims &shape, Meaning meaning) {
    if (!model)
      return {};
    auto type = cast<RankedTensorType>(model.getType());
    type = type.getRank() == 0 ? type : type.clone(shape);
    Operation *op = model.getDefiningOp();
    if (isa_and_present<tensor::CastOp, tensor::ExtractSliceOp>(op) &&
        cast<ShapedType>(op->getOperand(0).getType()).getRank() ==
            type.getRank() &&
        (isInDecode || takesDecodedRows(op)))
      return imitate(op->getOperand(0), shape, meaning);
    if (isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op)) {
      Value narrow =
          imitate(op->getOperand(0), shape,
                  isa<arith::ExtUIOp>(op) ? Meaning::Unsigned : meaning);
      return buildLike(op, type, narrow);
    }
    if (auto expand = dyn_cast_if_present<tensor::ExpandShapeOp>(op)) {
      SmallVector<ReassociationIndices> rows = {{0, 1}, {2}};
      if (ArrayRef(rows) == ArrayRef(expand.getReassociationIndices()))
        return tensor::ExpandShapeOp::create(
            builder, type,
            imitate(expand.getSrc(), {shape[0] * shape[1], shape[2]}, meaning),
            rows);
    }
    auto decode = dyn_cast_if_present<DequantizeOp>(op);
    if (!decode || isInDecode)
      return imitateStored(model, type,
                           listValues(type.getElementType(), meaning));

    // A second level of scales would make the sums too large.
    llvm::SaveAndRestore inDecode(isInDecode, true);
    Meaning codes = decode.getFormat().getIsUnsigned() ? Meaning::Unsigned
                                                       : Meaning::Signed;
    Dims blocks(countBlocks(shape, decode.getFormat().getBlock()));
    SmallVector<Value> operands = {
        imitate(decode.getCodes(), shape, codes),
        imitate(decode.getScales(), blocks, Meaning::Scale),
        imitate(decode.getZeroPoints(), blocks, codes),
        imitate(decode.getGlobal(), {}, Meaning::Scale),
        imitate(decode.getOffsets(), blocks, Meaning::Signed)};
    llvm::erase(operands, Value());
    return buildLike(op, type, operands);
  }

  /// Follows `model`, which may be null, through its unpacking.
  Value imitateStored(Value model, RankedTensorType type,
                      const Values &values) {
    constexpr unsigned kByte = 8;
    unsigned bits = type.getElementTypeBitWidth();
    auto unpack = model ? model.getDefiningOp<UnpackOp>() : UnpackOp();
    if (!unpack && bits % kByte == 0 && llvm::isPowerOf2_32(bits))
      return addArgument(type, values);
    if (!unpack && (kByte % bits != 0 || type.getRank() == 0))
      return builder.createOrFold<arith::BitcastOp>(
          type, arith::TruncIOp::create(
                    builder, type.clone(builder.getIntegerType(bits)),
                    addArgument(type.clone(builder.getI32Type()), values)));

    Value source = unpack ? unpack.getSource() : Value();
    OrderAttr order = unpack ? unpack.getOrderAttr() : OrderAttr();
    Type word = source ? getElementTypeOrSelf(source) : builder.getI8Type();
    int64_t count = word.getIntOrFloatBitWidth() / bits;
    SmallVector<int64_t> stored(type.getShape());
    bool straddles = unpack && unpack.straddlesWords();
    if (straddles)
      stored.back() = stored.back() * bits / kByte;
    if (order)
      stored = order.getStoredShape(stored);
    if (count > 1)
      stored.back() = llvm::divideCeilSigned(stored.back(), count);
    return UnpackOp::create(
        builder, type,
        imitateStored(source, type.clone(stored, word),
                      straddles ? listOddBytes()
                                : packValues(values, bits, count)),
        order, ValueRange());
  }

  Value buildLike(Operation *op, Type type, ValueRange operands) {
    Operation *copy = builder.cloneWithoutRegions(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(type);
    return copy->getResult(0);
  }

  Value addArgument(Type type, ArrayRef<int64_t> values) {
    argumentValues.push_back(builder.getDenseI64ArrayAttr(values));
    return builder.getBlock()->addArgument(type, builder.getLoc());
  }

  const ProductLaunch &launch;
  MatmulOp first;
  ImplicitLocOpBuilder builder;
  Value groups;
  bool isInDecode = false;
  SmallVector<Attribute> argumentValues;
};

} // namespace

Probe qgemm::buildProbe(const ProductLaunch &launch) {
  return ProbeBuilder(launch).build();
}
