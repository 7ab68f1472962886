// Where an output lies in the domain is only guessed. Every guess stores each
// element once, and a walk back to the products then proves or refutes that
// tiles hold what it reads.
#include "Alignment.h"

#include "ColumnMoves.h"

#include "qgemm/Analysis/WideBlocks.h"
#include "qgemm/Dialect/FoldOps.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

constexpr int64_t kMaxBlock = kMaxMergedExtentAfterProduct;
/// Limits on the search.
constexpr int64_t kMaxColumns = 1 << 20, kMaxPieces = 4;
constexpr size_t kMaxRank = 6, kMaxDomains = 4, kMaxVisits = 1 << 13;

/// The block of a merge in each dimension of its source.
SmallVector<int64_t> getBlock(Operation *merge, const Shapes &shapes) {
  Shape source = shapes.getShape(merge->getOperand(0));
  SmallVector<int64_t> block(source.size(), 1);
  if (auto pack = dyn_cast<PackOp>(merge)) {
    block.back() = pack.getElementsPerWord();
    return block;
  }
  for (auto [size, given, extent] :
       llvm::zip(block, Reduction(merge).getBlock(), source)) {
    int64_t count = getConstant(extent).value_or(kMaxExtent);
    size = given == kWholeDimension ? count : std::min(given, count);
  }
  return block;
}

AffineExpr multiply(MLIRContext *context, ArrayRef<AffineExpr> extents) {
  AffineExpr product = getAffineConstantExpr(1, context);
  for (AffineExpr extent : extents)
    product = product * extent;
  return product;
}

/// A value as a matrix whose rows are counted by some of its dimensions, and
/// whose columns by the others.
struct Matrix {
  Value value;
  Shape shape;
  /// A bit for each dimension.
  unsigned rowDims;
  /// The rows of the domain that one of its own covers.
  int64_t rowStep;
  /// 0 if the columns are dynamic, or too many.
  int64_t width;
  /// How many of the last dimensions of the rows count before the others, as a
  /// batch does that lies behind its rows.
  size_t rotation = 0;

  static Matrix of(Value value, const Shape &shape, unsigned rowDims) {
    // As a digit of the columns, a single row would only obscure them.
    rowDims |= unsigned(!shape.empty() && shape[0] == 1);
    Matrix matrix = {value, shape, rowDims, 1, 0};
    int64_t width =
        getConstant(multiply(value.getContext(), matrix.getExtents(false)))
            .value_or(0);
    matrix.width = width <= kMaxColumns ? width : 0;
    return matrix;
  }

  AffineExpr countRows() const {
    return multiply(value.getContext(), getExtents(true));
  }
  bool countsRows(size_t dim) const { return rowDims >> dim & 1; }

  Shape getExtents(bool ofRows) const {
    Shape extents;
    for (auto [dim, extent] : llvm::enumerate(shape))
      if (countsRows(dim) == ofRows)
        extents.push_back(extent);
    return extents;
  }

  Read read(const ReadRules &rules, AffineExpr column) const {
    Shape rows = getExtents(true);
    std::rotate(rows.begin(), rows.end() - rotation, rows.end());
    std::array parts = {delinearize(column, getExtents(false)),
                        delinearize(rules.getRow().floorDiv(rowStep), rows)};
    std::rotate(parts[1].begin(), parts[1].begin() + rotation, parts[1].end());
    SmallVector<AffineExpr> index(shape.size());
    for (size_t dim = index.size(); dim-- > 0;)
      index[dim] = parts[countsRows(dim)].pop_back_val();
    return rules.makeRead(value, index);
  }
};

/// The ways to see `value` as a matrix over `rows`, the plainest first.
SmallVector<Matrix> listMatrices(Value value, AffineExpr rows,
                                 const Shapes &shapes) {
  SmallVector<Matrix> found;
  Shape shape = shapes.getShape(value);
  for (unsigned dims = 0; shape.size() <= kMaxRank && dims < 1U << shape.size();
       ++dims) {
    Matrix matrix = Matrix::of(value, shape, dims);
    if (matrix.width == 0)
      continue;
    AffineExpr own = matrix.countRows();
    while (matrix.rowStep <= kMaxBlock &&
           !areEqual(own, rows.ceilDiv(matrix.rowStep)))
      matrix.rowStep *= 2;
    for (; matrix.rowStep <= kMaxBlock &&
           matrix.rotation < size_t(std::max(llvm::popcount(dims), 1));
         ++matrix.rotation)
      found.push_back(matrix);
  }
  llvm::sort(found, [](const Matrix &a, const Matrix &b) {
    return std::tie(a.rotation, a.rowStep, a.rowDims) <
           std::tie(b.rotation, b.rowStep, b.rowDims);
  });
  return found;
}

std::optional<Matrix> findRowMajor(Value value, AffineExpr rows,
                                   const Shapes &shapes) {
  Shape shape = shapes.getShape(value);
  for (size_t rank = 0; shape.size() <= kMaxRank && rank <= shape.size();
       ++rank) {
    Matrix matrix = Matrix::of(value, shape, (1U << rank) - 1);
    if (matrix.width > 0 && areEqual(matrix.countRows(), rows))
      return matrix;
  }
  return std::nullopt;
}

class Aligner {
public:
  Aligner(const SetVector<Value> &dependents, const Groups &groups,
          const Shapes &shapes, AffineExpr rows, int64_t width)
      : dependents(dependents), shapes(shapes), rows(rows), width(width),
        widest(findWidestBlock(dependents)),
        rules(shapes, {rows, rows * 0 + width}, groups) {
    state.launch.groups = groups;
    state.launch.domain = {rows, rows * 0 + width};
  }

  bool add(Output output) {
    for (const Matrix &matrix : listMatrices(output.read.first, rows, shapes))
      for (const SmallVector<Output, 1> &pieces : listGuesses(output, matrix)) {
        State before = state;
        if (llvm::all_of(pieces, [&](const Output &o) { return walk(o); }))
          return true;
        state = std::move(before);
      }
    return false;
  }

  /// Whether the tiles compute more of a product than there is.
  bool repeatsProducts() const {
    DenseMap<Value, int64_t> columns;
    return llvm::any_of(state.products, [&](Read read) {
      return (columns[read.first] += width) >
             getConstant(shapes.getShape(read.first)[1]);
    });
  }

  /// The share of the domain's columns that some output needs.
  double getCoverage() const {
    llvm::BitVector used(width);
    for (const Output &output : state.launch.outputs)
      used.set(getColumns(output).low, getColumns(output).high + 1);
    return double(used.count()) / double(width);
  }

  const Launch &getLaunch() const { return state.launch; }

private:
  struct State {
    Launch launch;
    /// Those that have no exchange.
    DenseSet<Read> direct, products;
  };

  /// A read, and the points that one element of its tile must cover at least.
  using Need = std::pair<Read, std::pair<int64_t, int64_t>>;

  Interval getColumns(const Output &output) const {
    return output.columns.value_or(Interval{0, width - 1});
  }

  Rule classify(Read read) const {
    return ReadRules::classify(read.first, shapes);
  }

  /// The least column of a product that the first column of `matrix` needs, or
  /// the greatest that its last needs.
  std::optional<int64_t> findEnd(const Matrix &matrix, bool isLast) const {
    std::optional<int64_t> end;
    SetVector<Read> found;
    found.insert(matrix.read(rules, rows * 0 + (matrix.width - 1) * isLast));
    for (size_t next = 0; next < std::min(found.size(), kMaxVisits); ++next) {
      Read read = found[next];
      if (!dependents.contains(read.first))
        continue;
      Operation *op = read.first.getDefiningOp();
      SmallVector<AffineExpr> index(read.second.getResults());
      if (classify(read) == Rule::Merge) {
        for (auto [at, size] : llvm::zip(index, getBlock(op, shapes)))
          at = at * size + (size - 1) * isLast;
        found.insert_range(
            readSources(read.first, rules.makeRead(op->getOperand(0), index)));
      } else if (classify(read) != Rule::Product) {
        found.insert_range(rules.getOperandReads(read));
      } else if (std::optional<int64_t> column = getConstant(index[1])) {
        end = !end || (*column > *end) == isLast ? column : end;
      }
    }
    return end;
  }

  /// Each guess is the outputs that together store all of `matrix`.
  SmallVector<SmallVector<Output, 1>> listGuesses(Output output,
                                                  const Matrix &matrix) const {
    AffineExpr column = getAffineDimExpr(1, rows.getContext());
    SmallVector<SmallVector<Output, 1>> guesses;
    auto guess = [&](int64_t begin, int64_t end) {
      int64_t step = 1;
      while (llvm::divideCeilSigned(end - begin, step) > matrix.width)
        step *= 2;
      bool isWhole = end - begin == width;
      if (llvm::divideCeilSigned(end - begin, step) != matrix.width ||
          (!isWhole && (begin % step != 0 || end % step != 0)))
        return;
      // An order pads the domain's own rows and columns.
      if (output.order && !(isWhole && matrix.rowDims == 1))
        return;
      // Wrapping keeps the reads at other columns inside their tensors.
      AffineExpr own = column.floorDiv(step);
      if (!isWhole)
        own = (own + llvm::mod(-begin / step, matrix.width)) % matrix.width;
      output.read = matrix.read(rules, own);
      output.step = {matrix.rowStep, step};
      output.columns.reset();
      if (!isWhole)
        output.columns = {begin, end - 1};
      guesses.push_back({output});
    };
    if (matrix.width <= width)
      guess(0, width);
    if (matrix.width < width) {
      int64_t begin = findEnd(matrix, false).value_or(0);
      int64_t end = std::min(findEnd(matrix, true).value_or(-1) + 1, width);
      if (begin >= 0 && begin < end && end - begin < width)
        guess(begin, end);
    }
    if (matrix.width > width && matrix.width % width == 0 &&
        matrix.width / width <= kMaxPieces && !output.order) {
      guesses.emplace_back();
      output.step = {matrix.rowStep, 1};
      for (int64_t first = 0; first < matrix.width; first += width) {
        output.read = matrix.read(rules, column + first);
        guesses.back().push_back(output);
      }
    }
    return guesses;
  }

  /// The plainest read whose tile has what `read` needs at `columns`.
  std::optional<Exchange> findExchange(Read read, Interval columns) {
    std::optional<Matrix> matrix = findRowMajor(read.first, rows, shapes);
    if (!matrix)
      return std::nullopt;
    AffineExpr row, column, offset = rules.getOffset(read);
    bindDims(rows.getContext(), row, column);
    AffineExpr own = rules.withoutStart(offset).replaceDims({row * 0, column});
    if ((rows != 1 || state.launch.groups) &&
        !areEqual(offset, rules.getRow() * matrix->width + own))
      return std::nullopt;
    auto [known, isNew] = moves.try_emplace({own, columns.low, columns.high});
    if (isNew)
      known->second = matchColumnMove(own, columns, widest);
    std::optional<ColumnMove> move = known->second;
    Type element = getElementTypeOrSelf(read.first);
    auto isInside = [&](Interval range) {
      return move->stride * range.low + move->shift >= 0 &&
             move->stride * range.high + move->shift < matrix->width;
    };
    if (!move || !isInside(columns) ||
        ((move->clear | move->flip) &&
         !(element.isIntOrFloat() && element.getIntOrFloatBitWidth() <= 32)))
      return std::nullopt;
    column = column * move->stride + llvm::mod(move->shift, matrix->width);
    if (!isInside({0, width - 1}))
      column = column % matrix->width;
    Read source = matrix->read(rules, column);
    if (source == read)
      return std::nullopt;
    return Exchange{source, move->clear, move->flip};
  }

  /// A merge along the rows of its source, which are the domain's columns.
  std::optional<LocalMerge> findTransposedMerge(Read read) const {
    AffineExpr row, column;
    bindDims(rows.getContext(), row, column);
    auto transpose = [&](Read at) -> Read {
      return {at.first, at.second.replaceDimsAndSymbols(
                            {column, row}, {}, 2, at.second.getNumSymbols())};
    };
    std::optional<LocalMerge> merge =
        ReadRules(shapes, {rows * 0 + width, rows})
            .getLocalMerge(transpose(read));
    if (!merge || isa<PackOp>(read.first.getDefiningOp()))
      return std::nullopt;
    return LocalMerge{transpose(merge->source),
                      {merge->sourceStep[1], merge->sourceStep[0]},
                      {merge->resultStep[1], merge->resultStep[0]}};
  }

  /// Spreads a block along one dimension over a run of columns that all read
  /// the same element of the merge.
  std::optional<LocalMerge> findSpreadMerge(Read read, Interval columns) const {
    Operation *op = read.first.getDefiningOp();
    SmallVector<int64_t> block = getBlock(op, shapes);
    auto merges = [](int64_t size) { return size != 1; };
    if (llvm::count_if(block, merges) != 1)
      return std::nullopt;
    size_t dim = llvm::find_if(block, merges) - block.begin();
    int64_t size = block[dim];
    int64_t run = std::gcd(std::gcd(columns.low, columns.high + 1), widest);
    SmallVector<AffineExpr> index(read.second.getResults());
    for (AffineExpr at : index)
      run = getConstantRun(at, 1, run);
    if (size < 1 || run % size != 0 ||
        shapes.getShape(op->getOperand(0))[dim] % size != 0)
      return std::nullopt;
    AffineExpr column = getAffineDimExpr(1, op->getContext());
    index[dim] = index[dim] * size + column.floorDiv(run / size) % size;
    return LocalMerge{
        rules.makeRead(op->getOperand(0), index), {1, run / size}, {1, run}};
  }

  std::optional<LocalMerge> findMerge(Read read, Interval columns) const {
    std::optional<LocalMerge> merge = rules.getLocalMerge(read);
    if (!merge && !state.launch.groups)
      merge = findTransposedMerge(read);
    int64_t block = merge ? merge->resultStep[1] : 1, end = columns.high + 1;
    if (merge && columns.low % block == 0 && (end % block == 0 || end == width))
      return merge;
    return findSpreadMerge(read, columns);
  }

  /// A read has one tile, so all outputs must agree on how it comes about.
  bool settle(Read read, const std::optional<Exchange> &exchange) {
    if (!exchange) {
      state.direct.insert(read);
      return !state.launch.exchanges.contains(read);
    }
    const Exchange &kept =
        state.launch.exchanges.try_emplace(read, *exchange).first->second;
    return !state.direct.contains(read) && kept.source == exchange->source &&
           kept.clear == exchange->clear && kept.flip == exchange->flip;
  }

  bool settle(Read read, const LocalMerge &merge) {
    const LocalMerge &kept =
        state.launch.merges.try_emplace(read, merge).first->second;
    return kept.source == merge.source && kept.resultStep == merge.resultStep;
  }

  /// Whether tiles hold all that `output` reads, at the columns that it stores.
  bool walk(const Output &output) {
    Interval columns = getColumns(output);
    SetVector<Need> needs;
    auto need = [&](Read read, Extents step) {
      if (dependents.contains(read.first))
        needs.insert({read, {step[0], step[1]}});
    };
    need(output.read, output.step);
    for (size_t next = 0; next < needs.size(); ++next) {
      Read read = needs[next].first;
      Extents step = {needs[next].second.first, needs[next].second.second};
      bool isFine = step == Extents{1, 1};
      std::optional<Exchange> exchange =
          isFine ? findExchange(read, columns) : std::nullopt;
      if (next > kMaxVisits || !settle(read, exchange))
        return false;
      if (exchange) {
        need(exchange->source, step);
      } else if (classify(read) == Rule::Merge) {
        std::optional<LocalMerge> merge = findMerge(read, columns);
        if (!merge || merge->resultStep[0] < step[0] ||
            merge->resultStep[1] < step[1] || !settle(read, *merge))
          return false;
        for (Read source : readSources(read.first, merge->source))
          need(source, merge->sourceStep);
      } else if (classify(read) == Rule::Product) {
        if (!isFine || !isPlain(read))
          return false;
        state.products.insert(read);
      } else {
        for (Read operand : rules.getOperandReads(read))
          need(operand, step);
      }
    }
    state.launch.outputs.push_back(output);
    return true;
  }

  /// Whether a product is read by its rows, and at evenly spaced columns.
  bool isPlain(Read product) const {
    AffineExpr row, column, at = product.second.getResult(1);
    bindDims(rows.getContext(), row, column);
    return (rows == 1 || product.second.getResult(0) == rules.getRow()) &&
           !at.isFunctionOfDim(0) &&
           getConstant(simplify(at.replace(column, column + 1) - at)) > 0;
  }

  const SetVector<Value> &dependents;
  const Shapes &shapes;
  AffineExpr rows;
  int64_t width, widest;
  ReadRules rules;
  State state;
  DenseMap<std::tuple<AffineExpr, int64_t, int64_t>, std::optional<ColumnMove>>
      moves;
};

} // namespace

SetVector<Value> qgemm::findDependents(ArrayRef<Value> roots,
                                       const Shapes &shapes,
                                       Launch::IsMemory isMemory) {
  SetVector<Value> found(roots.begin(), roots.end()), dependents;
  DenseMap<Value, SmallVector<Value, 2>> users;
  for (size_t next = 0; next < found.size(); ++next) {
    Value value = found[next];
    if (isMemory(value))
      continue;
    auto add = [&](Value operand) {
      found.insert(operand);
      users[operand].push_back(value);
    };
    Rule rule = ReadRules::classify(value, shapes);
    ReadRules rules(shapes, shapes.getMatrixShape(value));
    if (rule == Rule::Product)
      dependents.insert(value);
    else if (rule == Rule::Merge)
      llvm::for_each(value.getDefiningOp()->getOperands(), add);
    else
      for (Read read : rules.getOperandReads(rules.readMatrix(value, {1, 1})))
        add(read.first);
  }
  for (size_t next = 0; next < dependents.size(); ++next)
    dependents.insert_range(users.lookup(dependents[next]));
  return dependents;
}

int64_t qgemm::findWidestBlock(const SetVector<Value> &dependents) {
  bool isWide = llvm::all_of(dependents, [](Value value) {
    auto product = value.getDefiningOp<ProductOp>();
    return !product || product->hasAttr(kWideBlocksAttr);
  });
  return isWide ? kMaxAccumulatorColumns : kMaxMergedExtentAfterProduct;
}

void qgemm::alignWithProducts(ArrayRef<Output> outputs,
                              const SetVector<Value> &dependents,
                              const Groups &groups, const Shapes &shapes,
                              function_ref<bool(Launch)> accept) {
  if (!llvm::all_of(outputs, [&](const Output &output) {
        return dependents.contains(output.read.first);
      }))
    return;
  Shape product = shapes.getShape(dependents.front());
  if (product[0] == 0)
    return;
  // A gated activation, for one, makes a domain narrower than its product.
  SmallVector<int64_t> widths;
  for (Value value : dependents)
    if (std::optional<Matrix> matrix = findRowMajor(value, product[0], shapes);
        matrix && matrix->width <= getConstant(product[1]) &&
        !llvm::is_contained(widths, matrix->width))
      widths.push_back(matrix->width);
  llvm::sort(widths, std::greater());

  SmallVector<Launch, 0> wasteful;
  for (int64_t width : ArrayRef(widths).take_front(kMaxDomains)) {
    Aligner aligner(dependents, groups, shapes, product[0], width);
    if (!llvm::all_of(
            outputs,
            [&](const Output &output) { return aligner.add(output); }) ||
        aligner.repeatsProducts())
      continue;
    double coverage = aligner.getCoverage();
    if (coverage == 1 && accept(aligner.getLaunch()))
      return;
    if (coverage >= 0.5 && coverage < 1)
      wasteful.push_back(aligner.getLaunch());
  }
  for (Launch &launch : llvm::reverse(wasteful))
    if (accept(std::move(launch)))
      return;
}
