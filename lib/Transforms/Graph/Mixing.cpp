#include "Mixing.h"

#include "Generics.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/Constants.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Reshapes.h"
#include "qgemm/Utils/PassUtils.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A thread then adds up to so many terms for each element.
constexpr int64_t kMostDenseTerms = 16;

/// Whether each element of `op` follows from nearby ones in its row.
bool keepsToRows(Operation *op) {
  if (Reduction reduction{op})
    return llvm::all_of(reduction.getBlock().drop_back(),
                        [](int64_t size) { return size == 1; }) &&
           (reduction.getBlock().empty() ||
            reduction.getBlock().back() != kWholeDimension ||
            reduction.getSourceType().getShape().back() <=
                kMaxAccumulatorColumns);
  if (auto linalg = dyn_cast<linalg::LinalgOp>(op))
    return llvm::all_of(linalg.getIndexingMapsArray(), [](AffineMap map) {
      // A first loop in a later place is a transpose.
      return map.getNumResults() < 2 ||
             !map.getResults().back().isFunctionOfDim(0);
    });
  return isReshape(op) || isa<tensor::ExtractSliceOp, BlockBroadcastOp>(op) ||
         OpTrait::hasElementwiseMappableTraits(op);
}

/// Whether the rows of `lhs` are pieces of a wider matmul's.
bool followsProduct(Value lhs) {
  SetVector<Operation *> found;
  found.insert(lhs.getDefiningOp());
  bool follows = false;
  for (size_t next = 0; next < found.size(); ++next) {
    Operation *op = found[next];
    if (auto product = dyn_cast_if_present<MatmulOp>(op))
      follows |= product.getType().getShape().back() >
                 cast<ShapedType>(lhs.getType()).getDimSize(1);
    if (!op || !keepsToRows(op))
      continue;
    for (OpOperand &use : op->getOpOperands())
      if (readsElements(use))
        found.insert(use.get().getDefiningOp());
  }
  return follows;
}

bool mixesColumns(MatmulOp op) {
  ArrayRef<int64_t> shape = op.getRhs().getType().getShape();
  return !op.getGroups() && !op.getStrict() && !ScheduleAttr::of(op) &&
         isa<FloatType>(getElementTypeOrSelf(op.getLhs())) &&
         shape[0] == shape[1] && shape[1] > 1 &&
         llvm::isPowerOf2_64(shape[1]) &&
         shape[1] <= kMaxMergedExtentAfterProduct &&
         op.getLhs().getType().getDimSize(1) == shape[1] &&
         followsProduct(op.getLhs());
}

/// The order of the dimensions, if `op` only copies or transposes; else null.
AffineMap findCopy(Operation *op) {
  auto linalg = dyn_cast<linalg::LinalgOp>(op);
  if (!linalg || op->getNumResults() != 1 ||
      !llvm::hasSingleElement(*linalg.getBlock()) ||
      linalg.getBlock()->front().getOperand(0) !=
          linalg.getBlock()->getArgument(0))
    return {};
  SmallVector<AffineMap> maps = linalg.getIndexingMapsArray();
  return maps.size() == 2 && maps[0].isPermutation() && maps[1].isPermutation()
             ? maps[0].compose(inversePermutation(maps[1]))
             : AffineMap();
}

/// The numbers of a square matrix, row by row. Empty unless it is a constant,
/// perhaps transposed or widened.
SmallVector<double> readConstant(Value matrix) {
  bool isTransposed = false;
  while (Operation *op = matrix.getDefiningOp()) {
    AffineMap copy = findCopy(op);
    if (!copy && !isa<arith::ExtFOp>(op))
      break;
    isTransposed ^= copy && !copy.isIdentity();
    matrix = op->getOperand(0);
  }
  auto constant = matrix.getDefiningOp<arith::ConstantOp>();
  DenseIntOrFPElementsAttr dense =
      constant ? getDenseNumbers(constant.getValue()) : nullptr;
  SmallVector<double> numbers;
  for (int64_t at : llvm::seq<int64_t>(dense ? dense.size() : 0)) {
    int64_t size = dense.getType().getDimSize(0);
    int64_t place = isTransposed ? at % size * size + at / size : at;
    numbers.push_back(dense.getValues<APFloat>()[place].convertToDouble());
  }
  return numbers;
}

/// Sylvester's Hadamard matrix, with a factor for each column and a sign for
/// each row.
struct Hadamard {
  SmallVector<float> factors, signs;
};

std::optional<Hadamard> matchHadamard(ArrayRef<double> numbers, size_t size) {
  if (numbers.empty())
    return std::nullopt;
  Hadamard found;
  for (size_t at : llvm::seq(size)) {
    found.factors.push_back(float(numbers[at]));
    found.signs.push_back(numbers[at * size] == numbers[0] ? 1 : -1);
  }
  for (auto [at, number] : llvm::enumerate(numbers)) {
    size_t row = at / size, column = at % size;
    float sign = llvm::popcount(row & column) % 2 ? -1 : 1;
    if (number != sign * found.signs[row] * found.factors[column])
      return std::nullopt;
  }
  return found;
}

class Mixer {
public:
  explicit Mixer(MatmulOp op)
      : b(op.getLoc(), op), size(op.getRhs().getType().getDimSize(0)),
        row(b.getAffineDimExpr(0)), column(b.getAffineDimExpr(1)) {}

  Value convert(Value tensor, Type element) {
    auto type = cast<ShapedType>(tensor.getType());
    if (type.getElementType() == element)
      return tensor;
    return ConvertOp::create(b, type.clone(element), tensor,
                             Rounding::NearestEven, /*saturate=*/false,
                             /*is_unsigned=*/false);
  }

  Value buildButterflies(Value x, const Hadamard &matrix) {
    x = scale(x, matrix.factors);
    for (int64_t distance = 1; distance < size; distance *= 2) {
      AffineExpr own = column % (2 * distance);
      AffineExpr partner = column - own + (own + distance) % (2 * distance);
      x = buildParallel(
          b, x, getMap({row, partner}), x, [&](OpBuilder &, ValueRange in) {
            Value bit = arith::AndIOp::create(
                b, linalg::IndexOp::create(b, 1),
                arith::ConstantIndexOp::create(b, distance));
            Value isFirst =
                arith::CmpIOp::create(b, arith::CmpIPredicate::eq, bit,
                                      arith::ConstantIndexOp::create(b, 0));
            return arith::AddFOp::create(
                b, in[0],
                arith::SelectOp::create(b, isFirst, in[1],
                                        arith::NegFOp::create(b, in[1])));
          });
    }
    // A matmul's sum starts from zero, and so is never a negative one.
    return arith::AddFOp::create(b, scale(x, matrix.signs), buildZeros(x));
  }

  Value buildSum(Value x, Value matrix) {
    Value sum = buildZeros(x);
    for (int64_t k : llvm::seq(size)) {
      Value term = copy(x, {row, row * 0 + k}, x);
      sum = math::FmaOp::create(b, term, copy(matrix, {column, row * 0 + k}, x),
                                sum);
    }
    return sum;
  }

private:
  AffineMap getMap(ArrayRef<AffineExpr> index) {
    return AffineMap::get(2, 0, index, b.getContext());
  }

  Value buildZeros(Value like) {
    return tensor::SplatOp::create(b, buildF32(b, 0), like.getType(),
                                   buildDynamicSizes(b, b.getLoc(), like));
  }

  Value copy(Value source, ArrayRef<AffineExpr> index, Value like) {
    return buildParallel(b, source, getMap(index), like,
                         [](OpBuilder &, ValueRange in) { return in[0]; });
  }

  Value scale(Value x, ArrayRef<float> factors) {
    if (llvm::count(factors, 1) == size)
      return x;
    Value table = arith::ConstantOp::create(
        b, DenseElementsAttr::get(RankedTensorType::get(size, b.getF32Type()),
                                  factors));
    return arith::MulFOp::create(b, x, copy(table, column, x));
  }

  ImplicitLocOpBuilder b;
  int64_t size;
  AffineExpr row, column;
};

} // namespace

void qgemm::expandMixing(func::FuncOp function) {
  Type f32 = Float32Type::get(function.getContext());
  for (MatmulOp op :
       llvm::filter_to_vector(function.getOps<MatmulOp>(), mixesColumns)) {
    int64_t size = op.getRhs().getType().getDimSize(0);
    std::optional<Hadamard> hadamard =
        matchHadamard(readConstant(op.getRhs()), size);
    if (!hadamard && size > kMostDenseTerms)
      continue;
    Mixer mixer(op);
    Value x = mixer.convert(op.getLhs(), f32);
    Value sum = hadamard ? mixer.buildButterflies(x, *hadamard)
                         : mixer.buildSum(x, mixer.convert(op.getRhs(), f32));
    sum = mixer.convert(sum, op.getType().getElementType());
    op.replaceAllUsesWith(OpBuilder(op).createOrFold<tensor::CastOp>(
        op.getLoc(), op.getType(), sum));
    op.erase();
  }
}
