#include "qgemm/Dialect/GraphOps.h"

#include "BlockSyntax.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

#define GET_OP_CLASSES
#include "qgemm/Dialect/GraphOps.cpp.inc"

void QGemmDialect::registerGraphOps() {
  addOperations<
#define GET_OP_LIST
#include "qgemm/Dialect/GraphOps.cpp.inc"
      >();
}

static LogicalResult expectShape(Operation *op, const Twine &what,
                                 ArrayRef<int64_t> expected,
                                 ArrayRef<int64_t> found) {
  if (succeeded(verifyCompatibleShape(expected, found)))
    return success();
  return op->emitOpError() << "expected " << what << " of shape "
                           << formatShape(expected) << ", but got "
                           << formatShape(found);
}

static LogicalResult expectSizes(Operation *op, ShapedType type,
                                 ValueRange sizes) {
  if (sizes.size() == type.getNumDynamicDims())
    return success();
  return op->emitOpError() << "expected " << type.getNumDynamicDims()
                           << " sizes, one per dynamic extent of the result, "
                              "but got "
                           << sizes.size();
}

LogicalResult qgemm::verifyProductShapes(Operation *op, ArrayRef<int64_t> lhs,
                                         ArrayRef<int64_t> rhs,
                                         ArrayRef<int64_t> result) {
  if (failed(verifyCompatibleDims({lhs[1], rhs[1]}))) {
    InFlightDiagnostic error = op->emitOpError()
                               << "expected rhs to have the " << lhs[1]
                               << " columns of lhs, but got " << rhs[1];
    if (lhs[1] == rhs[0])
      error.attachNote() << "both operands have K last: rhs is [N, K]";
    return error;
  }
  return expectShape(op, "a result", {lhs[0], rhs[0]}, result);
}

LogicalResult qgemm::verifyGroups(Operation *op, GroupingAttr grouping,
                                  RankedTensorType groups, int64_t count,
                                  ArrayRef<int64_t> rows) {
  GroupKind kind = grouping.getKind();
  // A batch is written as masked groups, and needs no table of them.
  bool mayBeBatch = kind == GroupKind::Masked && count != 0;
  if (!mayBeBatch && (count < 1 || count > GroupingAttr::kMaxGroups))
    return op->emitOpError()
           << "expected a static count of 1 to " << GroupingAttr::kMaxGroups
           << " groups, but got " << formatShape(count);
  StringRef name = kind == GroupKind::Masked ? StringRef("counts")
                                             : stringifyGroupKind(kind);
  if (kind == GroupKind::Indices) {
    if (groups.getRank() != 2 || groups.getDimSize(1) < 1)
      return op->emitOpError() << "expected indices of shape [M, S] with a "
                                  "static S of 1 or more, but got "
                               << formatShape(groups.getShape());
    return expectShape(op, "rows", groups.getShape(), rows);
  }
  bool hasBounds = kind == GroupKind::Offsets;
  if (!groups.getElementType().isInteger(32) || groups.getRank() != 1 ||
      (groups.getDimSize(0) != count &&
       !(hasBounds && groups.getDimSize(0) == count + 1)))
    return op->emitOpError()
           << "expected " << formatShape(count)
           << (hasBounds ? " or " + std::to_string(count + 1) : "") << " "
           << name << " of i32, but got " << groups;
  if (kind == GroupKind::Masked)
    return expectShape(op, "rows", {count, rows.back()}, rows);
  return success();
}

static LogicalResult expectRank(Operation *op, StringRef what, int64_t rank,
                                ShapedType type) {
  if (type.getRank() == rank)
    return success();
  return op->emitOpError() << "expected " << what << " of rank " << rank
                           << ", but got " << type;
}

static LogicalResult verifyMatmulShapes(MatmulOp op) {
  GroupingAttr grouping = op.getGroupingAttr();
  if (bool(grouping) != bool(op.getGroups()))
    return op.emitOpError("expected both groups and a grouping, or neither");
  ShapedType lhs = op.getLhs().getType(), rhs = op.getRhs().getType();
  ShapedType result = op.getType();
  int64_t rank = grouping ? grouping.getRowRank() + 1 : 2;
  bool sharesRows = grouping && grouping.getKind() == GroupKind::Indices &&
                    lhs.getRank() == 2;
  if (failed(expectRank(op, "lhs", sharesRows ? 2 : rank, lhs)) ||
      failed(expectRank(op, "rhs", grouping ? 3 : 2, rhs)) ||
      failed(expectRank(op, "a result", rank, result)))
    return failure();
  if (!grouping)
    return verifyProductShapes(op, lhs.getShape(), rhs.getShape(),
                               result.getShape());
  RankedTensorType groups = op.getGroups().getType();
  SmallVector<int64_t> shape(lhs.getShape().drop_back());
  if (sharesRows)
    shape.push_back(ShapedType::kDynamic);
  for (ArrayRef<int64_t> rows :
       {ArrayRef(shape), result.getShape().drop_back()})
    if (failed(verifyGroups(op, grouping, groups, rhs.getDimSize(0), rows)))
      return failure();
  shape.push_back(rhs.getDimSize(1));
  if (failed(expectShape(op, "a result", shape, result.getShape())))
    return failure();
  return verifyProductShapes(op, lhs.getShape().take_back(2),
                             rhs.getShape().drop_front(),
                             {ShapedType::kDynamic, ShapedType::kDynamic});
}

static bool isWideFloat(Type type) {
  return type.isF32() || type.isF16() || type.isBF16();
}

static bool isSupportedFloat(Type type) {
  return isWideFloat(type) ||
         isa<Float8E4M3FNType, Float8E5M2Type, Float6E2M3FNType,
             Float6E3M2FNType, Float4E2M1FNType, Float8E8M0FNUType>(type);
}

static bool isSupportedInteger(Type type) {
  return type.isInteger() && type.getIntOrFloatBitWidth() >= 2 &&
         type.getIntOrFloatBitWidth() <= 32;
}

LogicalResult MatmulOp::verify() {
  Type lhs = getElementTypeOrSelf(getLhs());
  Type rhs = getElementTypeOrSelf(getRhs());
  Type result = getType().getElementType();
  if (lhs.isInteger() != rhs.isInteger())
    return emitOpError() << "expected two operands of floats or two of "
                            "integers, but got "
                         << lhs << " and " << rhs;
  for (auto [name, type] : {std::pair{"lhs", lhs}, {"rhs", rhs}})
    if (!isSupportedFloat(type) && !isSupportedInteger(type))
      return emitOpError() << "expected " << name << " to hold "
                           << (type.isInteger() ? "integers of 2 to"
                                                : "floats of at most")
                           << " 32 bits, but got " << type;
  if (lhs.isInteger() && !result.isInteger(32) && !result.isF32())
    return emitOpError() << "expected a result of i32 or f32 from integers, "
                            "but got "
                         << result;
  if (lhs.isInteger() && getStrict())
    return emitOpError() << "expected floats with 'strict', but got " << lhs;
  if (!lhs.isInteger() && !isWideFloat(result))
    return emitOpError() << "expected a result of f32, f16 or bf16, but got "
                         << result;
  return verifyMatmulShapes(*this);
}

static LogicalResult expectSlices(Operation *op, StringRef what,
                                  ShapedType type) {
  if (type.getRank() > 0)
    return success();
  return op->emitOpError() << "expected " << what
                           << " of rank 1 or more, but got " << type;
}

LogicalResult PerGroupOp::verify() {
  RankedTensorType values = getValues().getType();
  unsigned rowRank = getGrouping().getRowRank();
  if (failed(expectSlices(*this, "values", values)) ||
      failed(expectRank(*this, "a result", values.getRank() - 1 + rowRank,
                        getType())))
    return failure();
  ArrayRef<int64_t> rows = getType().getShape().take_front(rowRank);
  if (failed(verifyGroups(*this, getGrouping(), getGroups().getType(),
                          values.getDimSize(0), rows)) ||
      failed(expectShape(*this, "slices", values.getShape().drop_front(),
                         getType().getShape().drop_front(rowRank))))
    return failure();
  if (getSizes().empty() && getGrouping().getKind() == GroupKind::Indices)
    return success();
  return expectSizes(*this, getType().clone(rows), getSizes());
}

/// Checks that `picked` has a slice of `table` for each index.
static LogicalResult verifyIndexing(Operation *op, ShapedType indices,
                                    StringRef tableName, ShapedType table,
                                    StringRef pickedName, ShapedType picked) {
  if (failed(expectSlices(op, tableName, table)))
    return failure();
  SmallVector<int64_t> shape(indices.getShape());
  llvm::append_range(shape, table.getShape().drop_front());
  return expectShape(op, pickedName, shape, picked.getShape());
}

LogicalResult TakeOp::verify() {
  return verifyIndexing(*this, getIndices().getType(), "a source",
                        getSource().getType(), "a result", getType());
}

LogicalResult ScatterOp::verify() {
  if (failed(verifyIndexing(*this, getIndices().getType(), "a result",
                            getType(), "a source", getSource().getType())))
    return failure();
  return expectSizes(*this, getType().clone(getType().getShape().take_front()),
                     getSizes());
}

static int64_t countElementsPerWord(ShapedType plain, ShapedType packed) {
  return packed.getElementTypeBitWidth() / plain.getElementTypeBitWidth();
}

static bool straddles(ShapedType plain, ShapedType packed) {
  return plain.getElementTypeBitWidth() == 6 &&
         packed.getElementType().isInteger(8);
}

static LogicalResult verifyStraddling(Operation *op, ShapedType plain,
                                      ShapedType packed, OrderAttr order) {
  SmallVector<int64_t> shape(plain.getShape());
  if (order || !isa<TensorType>(plain) || ShapedType::isDynamic(shape.back()) ||
      shape.back() % 4 != 0)
    return op->emitOpError()
           << "expected elements of 6 bits without an order, in a tensor whose "
              "last extent is a static multiple of 4, but got "
           << plain;
  shape.back() = shape.back() / 4 * 3;
  return expectShape(op, "a packed tensor", shape, packed.getShape());
}

static LogicalResult verifyPacking(Operation *op, ShapedType plain,
                                   ShapedType packed, OrderAttr order) {
  if (failed(verifyTensorsOrVectors(op)))
    return failure();
  Type element = plain.getElementType(), word = packed.getElementType();
  if (element.isIndex() || word.isIndex())
    return op->emitOpError("expected elements of a fixed width, but got index");
  if (plain.getRank() == 0 || (order && plain.getRank() != 2))
    return op->emitOpError()
           << "expected rank " << (order ? "2 with an order" : "1 or more")
           << ", but got " << plain.getRank();
  if (straddles(plain, packed))
    return verifyStraddling(op, plain, packed, order);
  if (element != word) {
    if (!word.isInteger(8) && !word.isInteger(16) && !word.isInteger(32))
      return op->emitOpError()
             << "expected words of i8, i16 or i32, but got " << word;
    unsigned bits = element.getIntOrFloatBitWidth();
    if (bits == 0 || word.getIntOrFloatBitWidth() % bits != 0)
      return op->emitOpError() << "expected elements whose width divides that "
                               << "of " << word << ", but got " << element;
  } else if (element.isInteger(0)) {
    return op->emitOpError("expected elements of 1 bit or more, but got i0");
  }
  SmallVector<int64_t> shape(plain.getShape());
  if (order)
    shape = order.getStoredShape(shape);
  if (ShapedType::isStatic(shape.back()))
    shape.back() = llvm::divideCeilSigned(shape.back(),
                                          countElementsPerWord(plain, packed));
  return expectShape(op, "a packed tensor", shape, packed.getShape());
}

int64_t PackOp::getElementsPerWord() {
  return countElementsPerWord(getSource().getType(), getType());
}

bool PackOp::straddlesWords() {
  return straddles(getSource().getType(), getType());
}

LogicalResult PackOp::verify() {
  return verifyPacking(*this, getSource().getType(), getType(), getOrderAttr());
}

int64_t UnpackOp::getElementsPerWord() {
  return countElementsPerWord(getType(), getSource().getType());
}

bool UnpackOp::straddlesWords() {
  return straddles(getType(), getSource().getType());
}

LogicalResult UnpackOp::verify() {
  if (!getSizes().empty() && failed(expectSizes(*this, getType(), getSizes())))
    return failure();
  return verifyPacking(*this, getType(), getSource().getType(), getOrderAttr());
}

LogicalResult ConvertOp::verify() {
  Type from = getElementTypeOrSelf(getSource());
  Type to = getElementTypeOrSelf(getResult());
  for (Type type : {from, to}) {
    if (!isSupportedFloat(type) && !isSupportedInteger(type))
      return emitOpError() << "expected f32, f16, bf16, f8E4M3FN, f8E5M2, "
                              "f8E8M0FNU, f6E2M3FN, f6E3M2FN, f4E2M1FN or an "
                              "integer of 2 to 32 "
                              "bits, but got "
                           << type;
  }
  if (from.isInteger() && to.isInteger())
    return emitOpError() << "expected a float on at least one side, but got "
                         << from << " and " << to;
  if (getIsUnsigned() && !from.isInteger() && !to.isInteger())
    return emitOpError() << "expected an integer type with 'unsigned', but got "
                         << from << " and " << to;
  if (getRounding() != Rounding::NearestEven && !to.isInteger() &&
      !isa<Float8E8M0FNUType>(to))
    return emitOpError() << "expected rounding nearest_even for " << to
                         << ", but got " << stringifyRounding(getRounding());
  return success();
}

LogicalResult StochasticRoundOp::verify() {
  Type to = getElementTypeOrSelf(getResult());
  if (isSupportedFloat(to) && !isa<Float32Type, Float8E8M0FNUType>(to))
    return success();
  return emitOpError() << "expected a result of f16, bf16, f8E4M3FN, f8E5M2, "
                          "f6E2M3FN, f6E3M2FN or f4E2M1FN, but got "
                       << to;
}

void BlockReduceOp::build(OpBuilder &builder, OperationState &state,
                          Combiner combiner, Value source,
                          ArrayRef<int64_t> block) {
  auto type = cast<ShapedType>(source.getType());
  build(builder, state,
        type.cloneWith(countBlocks(type.getShape(), block),
                       type.getElementType()),
        combiner, source, block);
}

static LogicalResult verifyBlocking(Operation *op, ShapedType fine,
                                    ArrayRef<int64_t> block, ShapedType coarse,
                                    StringRef coarseName) {
  if (failed(verifyTensorsOrVectors(op)) ||
      failed(verifyBlock([&] { return op->emitOpError(); }, block,
                         fine.getRank())))
    return failure();
  return expectShape(op, "one element per block: a " + coarseName,
                     countBlocks(fine.getShape(), block), coarse.getShape());
}

LogicalResult BlockReduceOp::verify() {
  return verifyBlocking(*this, getSource().getType(), getBlock(), getType(),
                        "result");
}

LogicalResult BlockBroadcastOp::verify() {
  if (failed(expectSizes(*this, getType(), getSizes())))
    return failure();
  return verifyBlocking(*this, getType(), getBlock(), getSource().getType(),
                        "source");
}

Value qgemm::buildCombine(OpBuilder &builder, Location loc, Combiner combiner,
                          Value lhs, Value rhs) {
  switch (combiner) {
  case Combiner::Add:
    return arith::AddFOp::create(builder, loc, lhs, rhs);
  case Combiner::Maximum:
    return arith::MaximumFOp::create(builder, loc, lhs, rhs);
  case Combiner::Minimum:
    return arith::MinimumFOp::create(builder, loc, lhs, rhs);
  case Combiner::MaxNum:
    return arith::MaxNumFOp::create(builder, loc, lhs, rhs);
  case Combiner::MinNum:
    return arith::MinNumFOp::create(builder, loc, lhs, rhs);
  }
  llvm_unreachable("unknown combiner");
}

float qgemm::getIdentity(Combiner combiner) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (combiner == Combiner::Add)
    return 0;
  return combiner == Combiner::Maximum || combiner == Combiner::MaxNum
             ? -kInfinity
             : kInfinity;
}
