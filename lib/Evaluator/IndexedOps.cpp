// The ops in which data chooses rows: grouped products, takes and scatters.
#include "Frame.h"

#include "qgemm/Dialect/GraphOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::eval;

/// The rows of each group, counted over all leading dimensions.
using Members = SmallVector<SmallVector<int64_t, 0>>;

static int64_t getInteger(const Tensor &tensor, int64_t offset) {
  return tensor.getNumberType().toSigned(tensor.getBits(offset));
}

static FailureOr<int64_t> readWithin(Operation *op, StringRef what,
                                     const Tensor &integers, int64_t offset,
                                     int64_t least, int64_t most) {
  int64_t value = getInteger(integers, offset);
  if (value >= least && value <= most)
    return value;
  return op->emitOpError() << "expected " << what << " from " << least << " to "
                           << most << ", but got " << value << " at element "
                           << offset;
}

/// Copies slice `from` of `source` to slice `to` of `result`.
static void copySlice(const Tensor &source, int64_t from, Tensor &result,
                      int64_t to, int64_t width) {
  for (int64_t i = 0; i < width; ++i)
    result.setBits(to * width + i, source.getBits(from * width + i));
}

/// The elements of one of the `count` slices of `tensor`.
static int64_t getWidth(const Tensor &tensor, int64_t count) {
  return count == 0 ? 0 : tensor.size() / count;
}

static Shape join(ArrayRef<int64_t> first, ArrayRef<int64_t> second) {
  Shape shape(first);
  llvm::append_range(shape, second);
  return shape;
}

static FailureOr<Members> groupByIndex(Operation *op, const Tensor &indices,
                                       int64_t count) {
  Members members(count);
  for (int64_t row = 0; row < indices.size(); ++row) {
    FailureOr<int64_t> group =
        readWithin(op, "a group's index", indices, row, 0, count - 1);
    if (failed(group))
      return failure();
    members[*group].push_back(row);
  }
  return members;
}

static FailureOr<Members> groupByOffset(Operation *op, const Tensor &offsets,
                                        int64_t count, int64_t rows) {
  Members members(count);
  int64_t begin = 0, first = offsets.size() - count;
  for (int64_t i = 0; i < offsets.size(); ++i) {
    FailureOr<int64_t> end =
        readWithin(op, "a group's offset", offsets, i, begin, rows);
    if (failed(end))
      return failure();
    if (i >= first)
      llvm::append_range(members[i - first], llvm::seq(begin, *end));
    begin = *end;
  }
  return members;
}

static FailureOr<Members> findMembers(Operation *op, GroupingAttr grouping,
                                      const Tensor &groups, int64_t count,
                                      ArrayRef<int64_t> rows) {
  if (grouping.getKind() == GroupKind::Indices) {
    if (failed(expectShape(op, "rows", groups.getShape(), rows)))
      return failure();
    return groupByIndex(op, groups, count);
  }
  if (grouping.getKind() == GroupKind::Offsets)
    return groupByOffset(op, groups, count, rows[0]);
  bool isMasked = grouping.getKind() == GroupKind::Masked;
  if (isMasked && failed(expectShape(op, "rows", {count, rows[1]}, rows)))
    return failure();
  Members members(count);
  int64_t end = 0;
  for (int64_t group = 0; group < count; ++group) {
    int64_t begin = isMasked ? group * rows[1]
                             : int64_t(llvm::alignTo(end, grouping.getAlign()));
    int64_t room = isMasked ? rows[1] : std::max<int64_t>(rows[0] - begin, 0);
    FailureOr<int64_t> size =
        readWithin(op, "a group's count", groups, group, 0, room);
    if (failed(size))
      return failure();
    end = begin + *size;
    llvm::append_range(members[group], llvm::seq(begin, end));
  }
  return members;
}

/// Fills `rows` of `result`; `repeat` of them share each row of lhs.
static LogicalResult multiplyGroup(Frame &frame, MatmulOp op, int64_t group,
                                   ArrayRef<int64_t> rows, int64_t repeat,
                                   Tensor &result) {
  Tensor lhs = frame.get(op.getLhs()), rhs = frame.get(op.getRhs());
  int64_t columns = rhs.getShape()[1], depth = rhs.getShape()[2];
  auto height = int64_t(rows.size());
  FailureOr<Tensor> inputs = createTensor(op.getLhs(), {height, depth});
  FailureOr<Tensor> weights = createTensor(op.getRhs(), {columns, depth});
  FailureOr<Tensor> sums = createTensor(op, {height, columns});
  if (failed(inputs) || failed(weights) || failed(sums))
    return failure();
  copySlice(rhs, group, *weights, 0, weights->size());
  for (int64_t i = 0; i < height; ++i)
    copySlice(lhs, rows[i] / repeat, *inputs, i, depth);
  if (failed(multiply(op.getLoc(), *inputs, *weights, *sums, frame.getStop())))
    return failure();
  for (int64_t i = 0; i < height; ++i)
    copySlice(*sums, i, result, rows[i], columns);
  return success();
}

static FailureOr<Tensor> compute(Frame &frame, MatmulOp op) {
  Tensor lhs = frame.get(op.getLhs()), rhs = frame.get(op.getRhs());
  Tensor groups = frame.get(op.getGroups());
  if (lhs.getShape().back() != rhs.getShape()[2])
    return op.emitOpError()
           << "expected rhs to have the " << lhs.getShape().back()
           << " columns of lhs, but got " << rhs.getShape()[2];
  Shape rows(lhs.getShape().drop_back());
  int64_t repeat = 1;
  if (rows.size() < op.getGroupingAttr().getRowRank()) {
    repeat = groups.getShape()[1];
    rows.push_back(repeat);
  }
  FailureOr<Tensor> result = createTensor(op, join(rows, rhs.getShape()[1]));
  if (failed(result))
    return failure();
  FailureOr<Members> members =
      findMembers(op, op.getGroupingAttr(), groups, rhs.getShape()[0], rows);
  if (failed(members))
    return failure();
  for (auto [group, own] : llvm::enumerate(*members))
    if (!own.empty() &&
        failed(multiplyGroup(frame, op, int64_t(group), own, repeat, *result)))
      return failure();
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, PerGroupOp op) {
  Tensor values = frame.get(op.getValues()), groups = frame.get(op.getGroups());
  GroupingAttr grouping = op.getGrouping();
  Shape rows(groups.getShape());
  if (grouping.getKind() != GroupKind::Indices || !op.getSizes().empty())
    rows = frame.getShape(op.getType().clone(op.getType().getShape().take_front(
                              grouping.getRowRank())),
                          op.getSizes());
  FailureOr<Tensor> result =
      createTensor(op, join(rows, values.getShape().drop_front()));
  if (failed(result))
    return failure();
  int64_t count = values.getShape()[0];
  FailureOr<Members> members = findMembers(op, grouping, groups, count, rows);
  if (failed(members))
    return failure();
  for (int64_t group = 0; group < count; ++group)
    for (int64_t row : (*members)[group])
      copySlice(values, group, *result, row, getWidth(values, count));
  return result;
}

/// Calls `visit(number, index, width)` for each index into `table`.
static LogicalResult
forEachIndex(Operation *op, const Tensor &indices, const Tensor &table,
             function_ref<void(int64_t, int64_t, int64_t)> visit) {
  int64_t count = table.getShape()[0];
  for (int64_t i = 0; i < indices.size(); ++i) {
    FailureOr<int64_t> index =
        readWithin(op, "an index", indices, i, 0, count - 1);
    if (failed(index))
      return failure();
    visit(i, *index, getWidth(table, count));
  }
  return success();
}

static FailureOr<Tensor> compute(Frame &frame, TakeOp op) {
  Tensor source = frame.get(op.getSource());
  Tensor indices = frame.get(op.getIndices());
  FailureOr<Tensor> result = createTensor(
      op, join(indices.getShape(), source.getShape().drop_front()));
  if (failed(result) ||
      failed(forEachIndex(op, indices, source,
                          [&](int64_t to, int64_t from, int64_t width) {
                            copySlice(source, from, *result, to, width);
                          })))
    return failure();
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, ScatterOp op) {
  Tensor source = frame.get(op.getSource());
  Tensor indices = frame.get(op.getIndices());
  ArrayRef<int64_t> slice = source.getShape().drop_front(indices.getRank());
  if (failed(expectShape(op, "a source", join(indices.getShape(), slice),
                         source.getShape())))
    return failure();
  int64_t rows = op.getSizes().empty() ? op.getType().getDimSize(0)
                                       : frame.getInteger(op.getSizes()[0]);
  FailureOr<Tensor> result = createTensor(op, join(rows, slice));
  if (failed(result) ||
      failed(forEachIndex(op, indices, *result,
                          [&](int64_t from, int64_t to, int64_t width) {
                            copySlice(source, from, *result, to, width);
                          })))
    return failure();
  return result;
}

static FailureOr<Tensor> compute(Frame &frame, tensor::ScatterOp op) {
  if (op.getScatterDims() != ArrayRef<int64_t>{0})
    return op.emitOpError("is not supported: expected scatter_dims([0])");
  Tensor source = frame.get(op.getSource()),
         indices = frame.get(op.getIndices());
  FailureOr<Tensor> result = frame.get(op.getDest()).clone(op.getLoc());
  if (failed(result))
    return failure();
  Shape shape(indices.getShape());
  if (source.getRank() < indices.getRank() - 1 + result->getRank())
    shape.pop_back();
  if (failed(expectShape(op, "a source",
                         join(shape, result->getShape().drop_front()),
                         source.getShape())) ||
      failed(forEachIndex(op, indices, *result,
                          [&](int64_t from, int64_t to, int64_t width) {
                            copySlice(source, from, *result, to, width);
                          })))
    return failure();
  return result;
}

std::optional<LogicalResult> eval::runIndexedOp(Frame &frame, Operation *op) {
  if (auto matmul = dyn_cast<MatmulOp>(op); matmul && !matmul.getGroups())
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<LogicalResult>>(op)
      .Case<MatmulOp, PerGroupOp, ScatterOp, TakeOp, tensor::ScatterOp>(
          [&](auto typed) {
            return frame.define(typed, compute(frame, typed));
          })
      .Default(std::nullopt);
}
