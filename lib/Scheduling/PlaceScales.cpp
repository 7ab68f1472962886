#include "Followers.h"
#include "Groups.h"
#include "HeldRows.h"
#include "Placement.h"
#include "RowSlices.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Stage.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Launch.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/Builders.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Dialect/GraphOps.h"
#include "qgemm/Dialect/QuantOps.h"
#include "qgemm/Dialect/TileOps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_PLACESCALESPASS
#include "qgemm/Scheduling/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

class MatmulRewriter {
public:
  explicit MatmulRewriter(MatmulOp op)
      : op(op), builder(op), loc(op.getLoc()), f32(builder.getF32Type()),
        sumType(getAccumulatorType(getElementTypeOrSelf(op.getLhs()))) {}

  void useGeneralPath() {
    finish(buildProduct(Atom::Fma, convert(op.getLhs(), sumType),
                        convert(op.getRhs(), sumType), 1, {}));
  }

  void useAtom(Placement placement) {
    const TensorAtom &atom = *placement.atom;
    std::array<Value, 2> operands;
    std::array<Value, 3> factors;
    bool isWidened = !atom.decodes() && !atom.takesScales() &&
                     placement.sides[1].getCodeType() != placement.types[1];
    bool storesScales =
        placement.sharesRhs
            ? copiesScales(placement)
            : isWidened && placement.scales[1] == ScalePlace::EachStep &&
                  !getElementTypeOrSelf(placement.sides[1].scales).isF32();
    for (auto [i, side] : llvm::enumerate(placement.sides)) {
      if (side.hasOffsets())
        separateOffsets(side);
      if (atom.takesScales())
        operands[i] = packCodes(side.codes, placement.types[i]);
      else if (i == 1 || !placement.splitsLhs)
        operands[i] =
            decode(side, placement.types[i], placement.scales[i],
                   atom.inRegisters[i] || (i == 1 && placement.sharesRhs));
      if (!atom.decodes())
        operands[i] = alignRows(operands[i]);
      if (i == 1 && storesScales)
        side.scales = storeAsFloats(side.scales);
      if (placement.scales[i] == ScalePlace::EachStep)
        factors[i] = buildFactors(side.codes, side.block,
                                  convert(side.scales, f32), placement.depth);
      if (Type packed = placement.packed[i];
          placement.scales[i] == ScalePlace::InAtom)
        factors[i] =
            buildFactors(operands[i], side.block, asBits(side.scales),
                         placement.block *
                             (packed ? packed.getIntOrFloatBitWidth() : 8) / 8);
      if (side.offsets)
        factors[2] = buildFactors(side.codes, side.block,
                                  convert(side.offsets, f32), placement.depth);
      if (placement.scales[i] != ScalePlace::AfterLoop)
        side.scales = {};
    }
    auto multiply = [&](Value lhs) {
      return buildProduct(atom.atom, lhs, operands[1], placement.depth, factors,
                          placement.block, placement.sharesRhs,
                          placement.packed);
    };
    Value sum = placement.splitsLhs
                    ? multiplyPieces(placement.sides[0].codes, multiply)
                    : multiply(operands[0]);
    finish(applyOuterScales(shift(sum, leftOver), placement.sides));
  }

private:
  Value convert(Value value, Type element, bool isUnsigned = false) {
    Type from = getElementTypeOrSelf(value);
    if (from == element)
      return value;
    auto shaped = dyn_cast<ShapedType>(value.getType());
    Type type = shaped ? shaped.clone(element) : element;
    if (!from.isInteger() || !element.isInteger())
      return ConvertOp::create(builder, loc, type, value, Rounding::NearestEven,
                               /*saturate=*/element.isInteger(), isUnsigned);
    if (from.getIntOrFloatBitWidth() > element.getIntOrFloatBitWidth())
      return arith::TruncIOp::create(builder, loc, type, value);
    if (isUnsigned)
      return arith::ExtUIOp::create(builder, loc, type, value);
    return arith::ExtSIOp::create(builder, loc, type, value);
  }

  /// A scale of rank 0 stands for one block.
  Value asBlocks(const Factored &side, Value blocks) {
    auto type = cast<RankedTensorType>(blocks.getType());
    if (type.getRank() > 0)
      return blocks;
    return tensor::ExpandShapeOp::create(
        builder, loc, type.clone(SmallVector<int64_t>(side.block.size(), 1)),
        blocks, ArrayRef<ReassociationIndices>());
  }

  /// Joins the two dimensions of rows that some groupings have.
  Value asMatrix(Value rows) {
    if (!rows || cast<ShapedType>(rows.getType()).getRank() == 2)
      return rows;
    return tensor::CollapseShapeOp::create(
        builder, loc, rows, ArrayRef<ReassociationIndices>{{0, 1}, {2}});
  }

  /// Leaves whole zero points, and offsets that need no further scale. The rest
  /// of a zero point is never larger than a code's distance from it, so taking
  /// it out of the sum cancels little.
  void separateOffsets(Factored &side) {
    side.scales = convert(side.scales, f32);
    if (Value global = std::exchange(side.global, {}))
      side.scales =
          buildElementwise(builder, loc, {side.scales, global},
                           [&](ValueRange x) -> SmallVector<Value> {
                             return {arith::MulFOp::create(builder, loc, x)};
                           })
              .front();
    side.scales = asBlocks(side, side.scales);
    if (side.offsets)
      side.offsets = asBlocks(side, convert(side.offsets, f32));
    if (!side.hasFractionalZeros())
      return;
    Value exact = asBlocks(side, convert(side.zeros, f32));
    side.zeros = convert(exact, side.getCodeType(), side.isUnsigned);
    Value rest = arith::SubFOp::create(
        builder, loc, convert(side.zeros, f32, side.isUnsigned), exact);
    rest = arith::MulFOp::create(builder, loc, rest, side.scales);
    side.offsets = side.offsets
                       ? arith::AddFOp::create(builder, loc, rest, side.offsets)
                       : rest;
  }

  Value decode(const Factored &side, Type type, ScalePlace scales,
               bool shiftsCodes) {
    // FP8 has no arithmetic.
    if (side.zeros && isa<Float8E4M3FNType>(type))
      return convert(decode(side, builder.getF16Type(), scales, false), type);
    auto spread = [&](Value blocks, bool isUnsigned) {
      return buildBlockBroadcast(
          builder, loc, convert(asBlocks(side, blocks), type, isUnsigned),
          side.block, side.codes);
    };
    Value value = convert(side.codes, type, side.isUnsigned);
    if (side.zeros) {
      Value zeros = spread(side.zeros, side.isUnsigned);
      value = type.isInteger()
                  ? Value(arith::SubIOp::create(builder, loc, value, zeros))
                  : arith::SubFOp::create(builder, loc, value, zeros);
    }
    if (scales != ScalePlace::InOperand)
      return value;
    Shifts shifts = shiftsCodes ? chooseShifts(side, type) : Shifts();
    leftOver -= shifts.codes + shifts.scales;
    Value factors =
        shift(convert(asBlocks(side, side.scales), type), shifts.scales);
    return arith::MulFOp::create(builder, loc, shift(value, shifts.codes),
                                 spread(factors, false));
  }

  Value shift(Value floats, int exponent) {
    if (exponent == 0)
      return floats;
    return buildElementwise(
               builder, loc, floats,
               [&](ValueRange x) {
                 Value factor = arith::ConstantOp::create(
                     builder, loc,
                     builder.getFloatAttr(x[0].getType(),
                                          std::ldexp(1.0, exponent)));
                 return SmallVector<Value>{
                     arith::MulFOp::create(builder, loc, x[0], factor)};
               })
        .front();
  }

  /// Cuts each f32 into three times 8 bits. The lower pieces are scaled up, so
  /// that bf16 has room for them even if the f32 is subnormal.
  Value multiplyPieces(Value lhs, function_ref<Value(Value)> multiply) {
    constexpr float kPiece = 256;
    auto constant = [&](float value) -> Value {
      return arith::ConstantOp::create(builder, loc,
                                       builder.getF32FloatAttr(value));
    };
    auto cutPieces = [&](ValueRange arguments) {
      Value rest = arguments.front();
      SmallVector<Value> pieces;
      for (int piece = 0; piece < 3; ++piece) {
        Value top = arith::BitcastOp::create(
            builder, loc, f32,
            arith::AndIOp::create(builder, loc,
                                  arith::BitcastOp::create(
                                      builder, loc, builder.getI32Type(), rest),
                                  buildI32(builder, loc, -0x10000)));
        pieces.push_back(convert(top, builder.getBF16Type()));
        // An infinity leaves no rest.
        rest = arith::SelectOp::create(
            builder, loc,
            arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::OEQ, rest,
                                  top),
            constant(0),
            arith::MulFOp::create(
                builder, loc, arith::SubFOp::create(builder, loc, rest, top),
                constant(kPiece)));
      }
      return pieces;
    };
    SmallVector<Value> sums = llvm::map_to_vector(
        buildElementwise(builder, loc, lhs, cutPieces), multiply);
    return buildElementwise(builder, loc, sums,
                            [&](ValueRange x) {
                              Value shift = constant(1 / kPiece);
                              Value lower = math::FmaOp::create(
                                  builder, loc, x[2], shift, x[1]);
                              return SmallVector<Value>{math::FmaOp::create(
                                  builder, loc, lower, shift, x[0])};
                            })
        .front();
  }

  /// Pads K with zeros until the copy engine can read the rows.
  Value alignRows(Value codes) {
    auto type = cast<RankedTensorType>(codes.getType());
    int64_t multiple = kVectorBytes / getStorageBytes(type.getElementType());
    int64_t k = type.getShape().back();
    if (ShapedType::isStatic(k) && k % multiple == 0)
      return codes;
    auto order = OrderAttr::getPadded(op.getContext(), multiple);
    auto matrix = cast<RankedTensorType>(asMatrix(codes).getType());
    Value padded = PackOp::create(
        builder, loc, matrix.clone(order.getStoredShape(matrix.getShape())),
        asMatrix(codes), order);
    if (type.getRank() == 2)
      return padded;
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(builder, loc, codes);
    sizes.back() = tensor::getMixedSize(builder, loc, padded, 1);
    return tensor::ExpandShapeOp::create(
        builder, loc, type.clone(decomposeMixedValues(sizes).first), padded,
        ArrayRef<ReassociationIndices>{{0, 1}, {2}}, sizes);
  }

  /// Only scales that are f32 in memory pass through a ring. Others would be
  /// loaded one by one, for each column and step.
  Value storeAsFloats(Value scales) {
    auto type = cast<RankedTensorType>(scales.getType());
    if (type.getRank() != 2 || !type.hasStaticShape())
      return scales;
    auto order = OrderAttr::getPadded(op.getContext(), kVectorBytes / 4);
    Value padded = PackOp::create(
        builder, loc, type.clone(order.getStoredShape(type.getShape()), f32),
        convert(scales, f32), order);
    auto repeat = [&](int64_t value) {
      return SmallVector<OpFoldResult>(type.getRank(),
                                       builder.getIndexAttr(value));
    };
    return tensor::ExtractSliceOp::create(
        builder, loc, padded, repeat(0),
        getAsIndexOpFoldResult(op.getContext(), type.getShape()), repeat(1));
  }

  Value packCodes(Value codes, Type element) {
    auto type = cast<RankedTensorType>(codes.getType());
    if (type.getElementType() == element || !element.isInteger())
      return convert(codes, element);
    SmallVector<int64_t, 3> shape(type.getShape());
    shape.back() /= 2;
    return PackOp::create(builder, loc, type.clone(shape, element), codes,
                          OrderAttr());
  }

  Value asBits(Value scales) {
    return arith::BitcastOp::create(
        builder, loc,
        cast<ShapedType>(scales.getType()).clone(builder.getI8Type()), scales);
  }

  /// One of `blocks` for each row of `codes` and each `depth` of its K.
  Value buildFactors(Value codes, SmallVector<int64_t, 3> block, Value blocks,
                     int64_t depth) {
    SmallVector<int64_t, 3> shape(cast<ShapedType>(codes.getType()).getShape());
    SmallVector<Value> sizes = buildDynamicSizes(builder, loc, codes);
    if (ShapedType::isStatic(shape.back()))
      shape.back() = llvm::divideCeilSigned(shape.back(), depth);
    else
      sizes.back() = arith::CeilDivUIOp::create(
          builder, loc, sizes.back(),
          arith::ConstantIndexOp::create(builder, loc, depth));
    static_assert(kWholeDimension == 0, "dividing must keep it");
    block.back() /= depth;
    return BlockBroadcastOp::create(
        builder, loc,
        RankedTensorType::get(shape, getElementTypeOrSelf(blocks)), blocks,
        block, sizes);
  }

  /// The factors are the scales of both sides, then the offsets.
  Value buildProduct(Atom atom, Value lhs, Value rhs, int64_t depth,
                     std::array<Value, 3> factors, int64_t block = 0,
                     bool decodes = false, std::array<Type, 2> packed = {}) {
    RankedTensorType whole = op.getType().clone(sumType);
    bool repeats = cast<ShapedType>(lhs.getType()).getRank() < whole.getRank();
    int64_t repeat =
        repeats ? cast<ShapedType>(op.getGroups().getType()).getDimSize(1) : 1;
    ArrayRef<int64_t> rows = whole.getShape().drop_back();
    Type matrix = whole.clone({ShapedType::isDynamicShape(rows)
                                   ? ShapedType::kDynamic
                                   : ShapedType::getNumElements(rows),
                               whole.getShape().back()});
    auto product = ProductOp::create(
        builder, loc, matrix, atom, asMatrix(lhs), rhs, depth,
        asMatrix(factors[0]), factors[1], factors[2], op.getGroups(),
        op.getGroupingAttr(), packed[0] ? TypeAttr::get(packed[0]) : TypeAttr(),
        packed[1] ? TypeAttr::get(packed[1]) : TypeAttr(), repeat);
    product.setStrict(op.getStrict());
    product.setBlock(block);
    product.setDecodes(decodes);
    for (StringRef name : {ScheduleAttr::kAttrName, kBatchInvariantAttr,
                           kFollowsAttr, kHeldRowAttr})
      if (Attribute attr = op->getAttr(name))
        product->setAttr(name, attr);
    if (rows.size() == 1)
      return product;
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(builder, loc, repeats ? op.getGroups() : lhs);
    sizes.resize(2);
    sizes.push_back(tensor::getMixedSize(builder, loc, rhs, 1));
    for (auto [size, extent] : llvm::zip(sizes, whole.getShape()))
      size = ShapedType::isStatic(extent)
                 ? OpFoldResult(builder.getIndexAttr(extent))
                 : getValueOrCreateConstantIndexOp(builder, loc, size);
    return tensor::ExpandShapeOp::create(
        builder, loc, whole, product,
        ArrayRef<ReassociationIndices>{{0, 1}, {2}}, sizes);
  }

  /// The scales of the weights that each row of `product` is multiplied by.
  Value buildScalesPerGroup(const Factored &side, Value product) {
    auto type = cast<RankedTensorType>(side.scales.getType());
    int64_t groups = op.getRhs().getType().getDimSize(0),
            blocks = type.getDimSize(1);
    Value each = BlockBroadcastOp::create(
        builder, loc, type.clone({groups, blocks, 1}), side.scales,
        ArrayRef<int64_t>{side.block[0], 1, 1},
        buildDynamicSizes(builder, loc, side.scales));
    each = tensor::CollapseShapeOp::create(
        builder, loc, each, ArrayRef<ReassociationIndices>{{0}, {1, 2}});
    SmallVector<int64_t> shape(op.getType().getShape());
    SmallVector<Value> sizes = buildDynamicSizes(builder, loc, product);
    if (ShapedType::isDynamic(std::exchange(shape.back(), blocks)))
      sizes.pop_back();
    return PerGroupOp::create(builder, loc, type.clone(shape), each,
                              op.getGroups(), op.getGroupingAttr(), sizes);
  }

  /// Multiplies `product` by the factors that are constant along K.
  Value applyOuterScales(Value product, ArrayRef<Factored> sides) {
    unsigned rank = op.getType().getRank();
    SmallVector<Value> inputs = {product};
    SmallVector<AffineMap> maps = {builder.getMultiDimIdentityMap(rank)};
    AffineExpr zero = builder.getAffineConstantExpr(0);
    auto findBlock = [&](unsigned dim, int64_t block) {
      return block == kWholeDimension
                 ? zero
                 : builder.getAffineDimExpr(dim).floorDiv(block);
    };
    for (auto [number, side] : llvm::enumerate(sides)) {
      for (Value factor : {side.scales, side.global}) {
        if (!factor)
          continue;
        SmallVector<AffineExpr> index(
            cast<ShapedType>(factor.getType()).getRank(), zero);
        for (unsigned dim = 0; number == 0 && dim + 1 < index.size(); ++dim)
          index[dim] = findBlock(dim, side.block[dim]);
        if (number == 1 && !index.empty())
          index.end()[-2] = findBlock(rank - 1, side.block.end()[-2]);
        if (number == 1 && index.size() == 3) {
          factor = buildScalesPerGroup(side, product);
          AffineExpr block = index[1];
          index.assign(maps.front().getResults());
          index.back() = block;
        }
        inputs.push_back(factor);
        maps.push_back(AffineMap::get(rank, 0, index, op.getContext()));
      }
    }
    if (inputs.size() == 1)
      return product;
    maps.push_back(maps.front());
    Value empty =
        tensor::EmptyOp::create(builder, loc, product.getType(),
                                buildDynamicSizes(builder, loc, product));
    return linalg::GenericOp::create(
               builder, loc, product.getType(), inputs, empty, maps,
               SmallVector<utils::IteratorType>(rank,
                                                utils::IteratorType::parallel),
               [&](OpBuilder &, Location, ValueRange arguments) {
                 Value value = arguments.front();
                 for (Value factor : arguments.drop_front().drop_back())
                   value = arith::MulFOp::create(
                       builder, loc, value, convert(factor, value.getType()));
                 linalg::YieldOp::create(builder, loc, value);
               })
        .getResult(0);
  }

  void finish(Value sum) {
    op.replaceAllUsesWith(convert(sum, op.getType().getElementType()));
    op.erase();
  }

  MatmulOp op;
  OpBuilder builder;
  Location loc;
  Type f32, sumType;
  /// The exponent of the factor that the decoded operands lack.
  int leftOver = 0;
};

/// If only one operand's type has a dynamic K, neither is to be padded alone.
void agreeOnK(MatmulOp op) {
  int64_t k = std::max(op.getLhs().getType().getShape().back(),
                       op.getRhs().getType().getShape().back());
  for (OpOperand *use : {&op.getLhsMutable(), &op.getRhsMutable()}) {
    auto type = cast<RankedTensorType>(use->get().getType());
    SmallVector<int64_t> shape(type.getShape());
    OpBuilder builder(op);
    if (std::exchange(shape.back(), k) != k)
      use->set(tensor::CastOp::create(builder, op.getLoc(), type.clone(shape),
                                      use->get()));
  }
}

/// A schedule that names no atom still says by its fields which ones it means.
Placement placeScheduled(MatmulOp op, const Chip &chip, ScheduleAttr given) {
  Placement usual =
      placeBest(op, chip, guessSortedRows(op, chip).value_or(guessRows(op)));
  if (!given)
    return usual;
  for (int64_t rows : {given.getRows(), kNominalExtent, int64_t{1}}) {
    bool decodes = given.getDepth() || given.getDepthRun() ||
                   given.getSplit() || given.getTeams() || given.getBlocks();
    Placement placement = rows ? placeBest(op, chip, rows) : usual;
    if (placement.atom && (placement.atom->decodes() || !decodes) &&
        (placement.atom->isAsync() || given.getStream() <= 1))
      return placement;
  }
  return usual;
}

/// Gives the atom that `op` takes, which is that of its leader if that can be.
FailureOr<Atom> rewriteMatmul(MatmulOp op, const Chip &chip,
                              std::optional<Atom> leader) {
  sinkRowSlices(op);
  op->removeAttr(kFollowsAttr);
  op->removeAttr(kHeldRowAttr);
  if (std::optional<Placement> placement =
          leader ? placeFollower(op, *leader, chip) : std::nullopt) {
    op->setAttr(kFollowsAttr, UnitAttr::get(op.getContext()));
    MatmulRewriter(op).useAtom(*placement);
    return *leader;
  }
  ScheduleAttr given = findSchedule(op);
  std::optional<Atom> requested = given ? given.getAtom() : std::nullopt;
  Placement placement;
  if (!requested) {
    placement = placeScheduled(op, chip, given);
    if (!placement.atom && givesRemarks(op->getParentOp()))
      emitRemark(op.getLoc())
          << "this matmul takes the slow general path: " << placement.obstacle;
  } else if (const TensorAtom *atom = findTensorAtom(*requested)) {
    if (failed(chip.require(atom->feature, op.getLoc(),
                            stringifyAtom(atom->atom))))
      return failure();
    placement = place(op, *atom, &chip);
    if (!placement.obstacle.empty()) {
      Placement anywhere = place(op, *atom, nullptr);
      if (anywhere.obstacle.empty() &&
          failed(requireAtom(chip, *atom, anywhere.types[0], op.getLoc())))
        return failure();
      return op.emitOpError()
             << "cannot use its schedule: "
             << (anywhere.obstacle.empty() ? placement : anywhere).obstacle;
    }
  }
  if (int64_t row = findHeldRow(op, placement, chip, given))
    op->setAttr(kHeldRowAttr, Builder(op).getI64IntegerAttr(row));
  if (placement.atom)
    MatmulRewriter(op).useAtom(placement);
  else
    MatmulRewriter(op).useGeneralPath();
  return placement.atom ? placement.atom->atom : Atom::Fma;
}

LogicalResult rewriteMatmuls(func::FuncOp function, const Chip &chip) {
  SmallVector<MatmulOp> ops = llvm::to_vector(function.getOps<MatmulOp>());
  for (MatmulOp op : ops)
    agreeOnK(op);
  SmallVector<std::optional<size_t>> leaders = findLeaders(ops);
  SmallVector<std::optional<Atom>> atoms(ops.size());
  for (bool follows : {false, true}) {
    for (auto [op, leader, atom] : llvm::zip(ops, leaders, atoms)) {
      if (leader.has_value() != follows)
        continue;
      atom = rewriteMatmul(op, chip, leader ? atoms[*leader] : std::nullopt);
      if (!atom)
        return failure();
    }
  }
  removeRedundantOps(function);
  return success();
}

struct PlaceScales : qgemm::impl::PlaceScalesPassBase<PlaceScales> {
  using Base::Base;

  void runOnOperation() override {
    const Chip *target = findChip(chip, getOperation().getLoc());
    auto rewrite = [&](func::FuncOp function) {
      return rewriteMatmuls(function, *target);
    };
    if (!target || failed(forEachTensorFunction(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace

std::string qgemm::explainGeneralPath(MatmulOp op, const Chip &chip) {
  sinkRowSlices(op);
  ScheduleAttr given = findSchedule(op);
  if (given && given.getAtom())
    return "its schedule asks for the general path";
  return placeScheduled(op, chip, given).obstacle;
}
