// Compares layouts and index analyses with plain enumeration.
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Atoms/Atoms.h"

#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

int failures = 0;

template <typename... Values>
void expect(bool holds, const char *format, Values... values) {
  constexpr int kMaxReports = 10;
  if (!holds && ++failures <= kMaxReports)
    llvm::errs() << llvm::formatv(format, values...) << '\n';
}

/// The element in each register of one thread.
SmallVector<Extents> listElements(LayoutAttr layout, int64_t thread) {
  Extents first = {0, 0};
  for (unsigned dim : {0, 1}) {
    for (const LayoutDigit &digit : layout.getDigits(dim)) {
      int64_t number = digit.owner == Owner::Reg    ? 0
                       : digit.owner == Owner::Lane ? thread % kWarpSize
                                                    : thread / kWarpSize;
      first[dim] =
          first[dim] * digit.extent + number / digit.stride % digit.extent;
    }
  }
  return llvm::map_to_vector(layout.getRegisterOffsets(), [&](Extents offset) {
    return Extents{first[0] + offset[0], first[1] + offset[1]};
  });
}

/// The PTX manual's fragment of matrix D for wgmma.m64nNk16.
Extents getPtxElement(int64_t thread, int64_t reg) {
  int64_t warp = thread / 32, lane = thread % 32;
  return {16 * warp + lane / 4 + 8 * (reg / 2 % 2),
          8 * (reg / 4) + 2 * (lane % 4) + reg % 2};
}

/// Which row a `!qgemm.shared` with `run` keeps in each place.
SmallVector<int64_t> listKeptRows(int64_t rows, int64_t run) {
  SmallVector<int64_t> kept(rows);
  for (int64_t row = 0; row < rows; ++row) {
    int64_t inGroup = row % (4 * run), q = inGroup / run, j = row % run / 2;
    kept[row - inGroup + 8 * j + 2 * q + row % 2] = row;
  }
  return kept;
}

/// Groups of four warps take turns with 64 rows each. A thread's registers are
/// the elements that its instructions give it, in row-major order.
void checkWgmmaLayout(MLIRContext *context, Extents shape, int64_t warps,
                      int64_t run) {
  LayoutAttr layout =
      findTensorAtom(Atom::Wgmma)->getLayout(context, {shape, warps, run});
  SmallVector<int64_t> columns = listKeptRows(shape[1], run);
  for (int64_t thread = 0; thread < warps * kWarpSize; ++thread) {
    std::set<Extents> expected;
    for (int64_t top = thread / 128 * 64; top < shape[0]; top += 16 * warps) {
      for (int64_t reg = 0; reg < shape[1] / 2; ++reg) {
        auto [row, place] = getPtxElement(thread % 128, reg);
        expected.insert({top + row, columns[place]});
      }
    }
    expect(llvm::equal(listElements(layout, thread), expected),
           "{0} gives thread {1} other elements than wgmma", layout, thread);
  }
}

void checkWgmma(MLIRContext *context) {
  for (int64_t warps : {4, 8})
    for (int64_t rows = 16 * warps; rows <= 256; rows *= 2)
      for (int64_t columns = 8; columns <= 256; columns *= 2)
        for (int64_t run = 2; 4 * run <= columns; run *= 2)
          checkWgmmaLayout(context, {rows, columns}, warps, run);
}

/// A thread must hold exactly the blocks of which it holds a part.
void checkCoarsened(LayoutAttr fine, Extents block, int64_t warps) {
  LayoutAttr coarse = fine.coarsen(block);
  Extents shape = fine.getShape();
  bool divides = shape[0] % block[0] == 0 && shape[1] % block[1] == 0;
  expect(divides == static_cast<bool>(coarse),
         "{0} is wrong about whether {1}x{2} divides it", fine, block[0],
         block[1]);
  for (int64_t thread = 0; coarse && thread < warps * kWarpSize; ++thread) {
    std::set<Extents> expected;
    for (auto [row, column] : listElements(fine, thread))
      expected.insert({row / block[0], column / block[1]});
    expect(llvm::equal(listElements(coarse, thread), expected),
           "{0} is not {1} in blocks of {2}x{3}, for thread {4}", coarse, fine,
           block[0], block[1], thread);
  }
}

void checkCoarsen(MLIRContext *context) {
  constexpr int64_t kWarps = 4;
  const TensorAtom *wgmma = findTensorAtom(Atom::Wgmma);
  for (LayoutAttr fine :
       {wgmma->getLayout(context, {{64, 32}, kWarps, 2}),
        wgmma->getLayout(context, {{128, 64}, kWarps, 8}),
        LayoutAttr::getCoalesced(context, {32, 64}, kWarps, 4),
        LayoutAttr::getCoalesced(context, {2, 256}, kWarps, 2),
        LayoutAttr::getCoalesced(context, {4, 8}, kWarps, 1)})
    for (int64_t rows : {1, 2, 3, 4, 8, 16, 32, 64, 128, 256})
      for (int64_t columns : {1, 2, 4, 6, 8, 16, 32, 64, 128, 256})
        checkCoarsened(fine, {rows, columns}, kWarps);
}

/// A row, a column and the one symbol.
using Point = std::array<int64_t, 3>;

int64_t evaluate(AffineExpr expr, Point point) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return point[dim.getPosition()];
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return point[2];
  int64_t lhs = evaluate(binary.getLHS(), point);
  int64_t rhs = evaluate(binary.getRHS(), point);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(lhs, rhs);
  case AffineExprKind::CeilDiv:
    return llvm::divideCeilSigned(lhs, rhs);
  default:
    return llvm::mod(lhs, rhs);
  }
}

/// Two rounds of operations on some offsets, with even and odd constants.
SmallVector<AffineExpr> listExpressions(MLIRContext *context) {
  AffineExpr i, j, size = getAffineSymbolExpr(0, context);
  bindDims(context, i, j);
  SetVector<AffineExpr> all;
  for (AffineExpr seed : {j, i * 16 + j, i * 12 + j, i * size * 4 + j, 15 - j,
                          j.floorDiv(8) * 16 + j % 8})
    all.insert(seed);
  for (int round = 0; round < 2; ++round)
    for (AffineExpr expr : llvm::to_vector(all))
      for (int64_t constant : {-8, 2, 3, 4, 6, 16}) {
        all.insert(expr + constant);
        all.insert(expr * constant);
        if (constant < 0)
          continue;
        all.insert(expr.floorDiv(constant));
        all.insert(expr.ceilDiv(constant));
        all.insert(expr % constant);
      }
  return all.takeVector();
}

constexpr int64_t kRows = 6, kColumns = 48, kLimit = 16;

void forEachPoint(function_ref<void(Point)> visit) {
  for (int64_t size : {1, 3})
    for (int64_t row = 0; row < kRows; ++row)
      for (int64_t column = 0; column < kColumns; ++column)
        visit({row, column, size});
}

void checkRunsOf(AffineExpr expr) {
  Extents constant = {getConstantRun(expr, 0, kLimit),
                      getConstantRun(expr, 1, kLimit)};
  Extents contiguous = {getContiguousRun(expr, 1, kLimit),
                        getContiguousRun(expr, 2, kLimit)};
  int64_t divisor = getPowerOfTwoDivisor(expr, kLimit);
  forEachPoint([&](Point point) {
    int64_t value = evaluate(expr, point);
    expect(value % divisor == 0, "{0} is no multiple of {1}", expr, divisor);
    for (unsigned dim : {0, 1}) {
      Point first = point;
      first[dim] -= point[dim] % constant[dim];
      expect(value == evaluate(expr, first),
             "{0} changes within {1} along dimension {2}", expr, constant[dim],
             dim);
    }
    for (int64_t step : {1, 2}) {
      int64_t run = contiguous[step - 1], place = point[1] / step % run;
      int64_t start =
          evaluate(expr, {point[0], point[1] - place * step, point[2]});
      expect(point[1] % step != 0 ||
                 (start % run == 0 && value == start + place),
             "{0} has no runs of {1} at step {2}", expr, run, step);
    }
  });
}

void checkRuns(MLIRContext *context) {
  llvm::for_each(listExpressions(context), checkRunsOf);

  // An answer of 1 is always safe, so common offsets must get their longest.
  AffineExpr i, j;
  bindDims(context, i, j);
  auto expectRun = [](int64_t found, int64_t longest) {
    expect(found == longest, "expected {0}, but got {1}", longest, found);
  };
  expectRun(getContiguousRun(i * 64 + j, 1, kLimit), kLimit);
  expectRun(getContiguousRun(i * 12 + j, 1, kLimit), 4);
  expectRun(getContiguousRun(j.floorDiv(8) * 16 + j % 8, 1, kLimit), 8);
  expectRun(getContiguousRun(i * 4 + j.floorDiv(16), 16, kLimit), 4);
  expectRun(getConstantRun(i * 4 + j.floorDiv(8), 1, kLimit), 8);
  expectRun(getConstantRun(j, 0, kLimit), kLimit);
  expectRun(getPowerOfTwoDivisor(i * 24 + 8, kLimit), 8);
}

void checkBounds(MLIRContext *context) {
  SmallVector<AffineExpr> extents =
      getAffineConstantExprs({kRows, kColumns}, context);
  for (AffineExpr expr : listExpressions(context)) {
    std::optional<Interval> bounds = getBounds(expr, extents);
    expect(bounds || expr.isFunctionOfSymbol(0), "{0} has no bounds", expr);
    forEachPoint([&](Point point) {
      int64_t value = evaluate(expr, point);
      expect(!bounds || (bounds->low <= value && value <= bounds->high),
             "{0} leaves its bounds with {1}", expr, value);
    });
  }

  AffineExpr j = getAffineDimExpr(1, context);
  std::optional<Interval> ups =
      getBounds(j.floorDiv(8) * 16 + j % 8 + 8, extents);
  expect(ups && ups->low == 8 && ups->high == 2 * kColumns - 1,
         "every second run of 8 has loose bounds");
}

} // namespace

int main(int argc, char **argv) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<QGemmDialect>();
  using Check = std::pair<StringRef, void (*)(MLIRContext *)>;
  for (auto [name, check] : {Check{"wgmma", checkWgmma},
                             {"coarsen", checkCoarsen},
                             {"runs", checkRuns},
                             {"bounds", checkBounds}}) {
    if (argc == 2 && name == argv[1]) {
      check(&context);
      return failures == 0 ? 0 : 1;
    }
  }
  llvm::errs() << "expected one of wgmma, coarsen, runs and bounds\n";
  return 2;
}
