// Where an output lies in the domain is only guessed. Every guess stores each
// element once, and a walk back to the products then proves or refutes that
// tiles hold what it reads.
#include "Alignment.h"

#include "ColumnMoves.h"
#include "Matrices.h"

#include "qgemm/Dialect/FoldOps.h"

#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// Limits on the search.
constexpr int64_t kMaxPieces = 8;
constexpr size_t kMaxDomains = 4, kMaxVisits = 1 << 13;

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

class Aligner {
public:
  Aligner(const SetVector<Value> &dependents, const Groups &groups,
          const Shapes &shapes, AffineExpr rows, int64_t width)
      : dependents(dependents), shapes(shapes), rows(rows), width(width),
        rules(shapes, {rows, rows * 0 + width}, groups),
        hasTakes(llvm::any_of(dependents, [](Value value) {
          return value.getDefiningOp<TakeOp>();
        })) {
    state.launch.groups = groups;
    state.launch.domain = {rows, rows * 0 + width};
  }

  bool add(Output output) {
    for (const Matrix &matrix : listMatrices(output.read.first, rows, shapes))
      for (const Guess &pieces : listGuesses(output, matrix)) {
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
      used |= mark(getColumns(output));
    return double(used.count()) / double(width);
  }

  const Launch &getLaunch() const { return state.launch; }

private:
  struct State {
    Launch launch;
    /// Those that have no exchange.
    DenseSet<Read> direct, products;
    /// For those that have one, the columns at which it matters.
    DenseMap<Read, llvm::BitVector> exchanged;
  };

  /// A read, and the points that one element of its tile must cover at least.
  using Need = std::pair<Read, std::pair<int64_t, int64_t>>;

  /// The outputs that together store all of a value.
  using Guess = SmallVector<Output, 1>;

  Columns getColumns(const Output &output) const {
    return output.columns.value_or(Columns{0, width - 1});
  }

  llvm::BitVector mark(Columns columns) const {
    llvm::BitVector marks(width);
    for (int64_t first = 0; first < width;
         first += columns.period ? columns.period : width)
      marks.set(first + columns.low, first + columns.high + 1);
    return marks;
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

  /// Spreads `matrix` evenly over `columns`. With `isRagged`, each element
  /// covers a power of two of them, and the last perhaps fewer.
  std::optional<Output> spread(Output output, const Matrix &matrix,
                               Columns columns, bool isRagged) const {
    int64_t periods = columns.period ? width / columns.period : 1;
    int64_t length = columns.high + 1 - columns.low,
            count = matrix.width / periods;
    auto step =
        int64_t(llvm::PowerOf2Ceil(llvm::divideCeilSigned(length, count)));
    if (!isRagged && std::exchange(step, length / count) * count == length)
      return std::nullopt;
    bool isWhole = length == width;
    // An order pads the domain's own rows and columns.
    if (step < 1 || llvm::divideCeilSigned(length, step) != count ||
        (!isWhole && columns.getUnit() % step != 0) ||
        (output.order &&
         !(isWhole && matrix.rowDims == 1 && llvm::isPowerOf2_64(step))))
      return std::nullopt;
    AffineExpr column = getAffineDimExpr(1, rows.getContext());
    AffineExpr own =
        (columns.period ? column % columns.period : column).floorDiv(step);
    if (!isWhole) {
      // Wrapping keeps the reads at other columns inside their tensors.
      own = (own + llvm::mod(-columns.low / step, count)) % count;
      output.columns = columns;
    }
    if (columns.period)
      own = column.floorDiv(columns.period) * count + own;
    output.read = matrix.read(rules, own);
    output.step = {matrix.rowStep, step};
    return output;
  }

  /// The columns that a narrower `matrix` may follow from: all, a range, or the
  /// same range of each head.
  SmallVector<Columns> listRanges(const Matrix &matrix) const {
    SmallVector<Columns> ranges = {{0, width - 1}};
    if (matrix.width == width)
      return ranges;
    int64_t begin = findEnd(matrix, false).value_or(0);
    int64_t end = std::min(findEnd(matrix, true).value_or(-1) + 1, width);
    int64_t gap = width - end + begin;
    if (begin < 0 || begin >= end || gap == 0)
      return ranges;
    ranges.push_back({begin, end - 1});
    for (int64_t step = 1; step * matrix.width < width - gap; step *= 2) {
      int64_t periods = (width - step * matrix.width) / gap;
      if (periods * gap + step * matrix.width == width &&
          width % periods == 0 && matrix.width % periods == 0)
        ranges.push_back(
            {begin, begin + width / periods - gap - 1, width / periods});
    }
    return ranges;
  }

  /// A wider `matrix` has a head of `length` for each equal share of the
  /// domain. A head is several pieces, of which the last may be short.
  Guess cutIntoPieces(Output output, const Matrix &matrix,
                      int64_t length) const {
    AffineExpr column = getAffineDimExpr(1, rows.getContext());
    int64_t heads = matrix.width / length, share = width / heads;
    AffineExpr head = heads > 1 ? column.floorDiv(share) : column * 0,
               own = heads > 1 ? column % share : column;
    Guess guess;
    output.step = {matrix.rowStep, 1};
    for (int64_t first = 0; first < length; first += share) {
      if (int64_t rest = length - first; rest < share) {
        output.columns = {0, rest - 1, heads > 1 ? share : 0};
        own = own % rest;
      }
      output.read = matrix.read(rules, head * length + own + first);
      guess.push_back(output);
    }
    return guess;
  }

  SmallVector<Guess> listGuesses(const Output &output,
                                 const Matrix &matrix) const {
    SmallVector<Guess> guesses;
    if (matrix.width <= width) {
      for (Columns columns : listRanges(matrix))
        for (bool isRagged : {true, false})
          if (std::optional<Output> placed =
                  spread(output, matrix, columns, isRagged))
            guesses.push_back({*placed});
    } else if (matrix.width <= kMaxPieces * width && !output.order) {
      int64_t heads = 1;
      for (AffineExpr extent : matrix.getExtents(false)) {
        if (extent != 1 && width % heads == 0 && matrix.width % heads == 0)
          guesses.push_back(
              cutIntoPieces(output, matrix, matrix.width / heads));
        heads *= getConstant(extent).value_or(1);
      }
    }
    return guesses;
  }

  /// The plainest read whose tile has what `read` needs at `columns`, and how
  /// its columns must move.
  std::optional<std::pair<Read, ColumnMove>> findMove(Read read,
                                                      Columns columns) {
    std::optional<Matrix> matrix = findRowMajor(read.first, rows, shapes);
    if (!matrix)
      return std::nullopt;
    AffineExpr row, column, offset = rules.getOffset(read);
    bindDims(rows.getContext(), row, column);
    AffineExpr own = rules.withoutStart(offset).replaceDims({row * 0, column});
    if ((rows != 1 || state.launch.groups) &&
        !areEqual(offset, rules.getRow() * matrix->width + own))
      return std::nullopt;
    auto [known, isNew] =
        moves.try_emplace({own, columns.low, columns.high, columns.period});
    if (isNew)
      known->second = matchColumnMove(own, columns, width);
    const std::optional<ColumnMove> &move = known->second;
    auto isInside = [&](int64_t low, int64_t high) {
      return move->stride * low + move->shift >= 0 &&
             move->stride * high + move->shift < matrix->width;
    };
    int64_t last = columns.high + (columns.period ? width - columns.period : 0);
    if (!move || !isInside(columns.low, last))
      return std::nullopt;
    column = column * move->stride + llvm::mod(move->shift, matrix->width);
    if (!isInside(0, width - 1))
      column = column % matrix->width;
    Read source = matrix->read(rules, column);
    if (source == read)
      return std::nullopt;
    return {{source, *move}};
  }

  /// Gives `read` an exchange that holds where it is `needed` too, if one does.
  const Exchange *addExchange(Read read, Columns columns,
                              const llvm::BitVector &needed) {
    auto found = findMove(read, columns);
    if (!found)
      return nullptr;
    Read source = found->first;
    const ColumnMove &move = found->second;
    llvm::BitVector all = state.exchanged.lookup(read);
    all |= needed;
    SmallVector<int64_t, 1> moved = narrowMove(move, all);
    Type element = getElementTypeOrSelf(read.first);
    if (moved.empty() ||
        (moved.size() > 1 &&
         !(element.isIntOrFloat() && element.getIntOrFloatBitWidth() <= 32)))
      return nullptr;
    // A read has one tile, so all outputs must agree on how it comes about.
    if (state.direct.contains(read))
      return nullptr;
    auto [kept, isNew] = state.launch.exchanges.try_emplace(read);
    ColumnMove earlier = {1, 0, kept->second.columns};
    if ((!isNew &&
         (kept->second.source != source ||
          llvm::any_of(state.exchanged[read].set_bits(), [&](int64_t at) {
            return earlier.getMoved(at) != move.getMoved(at);
          }))))
      return nullptr;
    state.exchanged[read] = std::move(all);
    kept->second = {source, std::move(moved)};
    return &kept->second;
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
  std::optional<LocalMerge> findSpreadMerge(Read read, Columns columns) const {
    Operation *op = read.first.getDefiningOp();
    SmallVector<int64_t> block = getBlock(op, shapes);
    auto merges = [](int64_t size) { return size != 1; };
    if (llvm::count_if(block, merges) != 1)
      return std::nullopt;
    size_t dim = llvm::find_if(block, merges) - block.begin();
    int64_t size = block[dim];
    SmallVector<AffineExpr> index(read.second.getResults());
    auto isConstantOn = [&](int64_t run) {
      return columns.getUnit() % run == 0 &&
             llvm::all_of(index, [&](AffineExpr at) {
               return isConstantOnRuns(at, 1, run);
             });
    };
    if (size < 1 || size > kMaxAccumulatorColumns || !isConstantOn(size) ||
        shapes.getShape(op->getOperand(0))[dim] % size != 0)
      return std::nullopt;
    int64_t run = size;
    while (llvm::isPowerOf2_64(size) && run < kMaxAccumulatorColumns &&
           isConstantOn(2 * run))
      run *= 2;
    AffineExpr column = getAffineDimExpr(1, op->getContext());
    index[dim] = index[dim] * size + column.floorDiv(run / size) % size;
    return LocalMerge{
        rules.makeRead(op->getOperand(0), index), {1, run / size}, {1, run}};
  }

  std::optional<LocalMerge> findMerge(Read read, Columns columns) const {
    std::optional<LocalMerge> merge = rules.getLocalMerge(read);
    if (!merge && !state.launch.groups)
      merge = findTransposedMerge(read);
    // The domain may end inside a block.
    bool isLast = !columns.period && columns.high + 1 == width;
    if (merge &&
        (isLast ? columns.low : columns.getUnit()) % merge->resultStep[1] == 0)
      return merge;
    return findSpreadMerge(read, columns);
  }

  bool settle(Read read, const LocalMerge &merge) {
    const LocalMerge &kept =
        state.launch.merges.try_emplace(read, merge).first->second;
    return kept.source == merge.source && kept.resultStep == merge.resultStep;
  }

  /// The reads that an output needs, each with the columns at which it does.
  struct Walk {
    Columns columns;
    DenseMap<Need, llvm::BitVector> needed;
    SetVector<Need> open;
  };

  void need(Walk &walk, Read read, Extents step,
            const llvm::BitVector &columns) const {
    if (!dependents.contains(read.first))
      return;
    auto [known, isNew] =
        walk.needed.try_emplace({read, {step[0], step[1]}}, width);
    if (isNew || columns.test(known->second))
      walk.open.insert(known->first);
    known->second |= columns;
  }

  /// Whether a tile holds `read`, if tiles hold what this adds to the walk.
  bool visit(Walk &walk, Read read, Extents step,
             const llvm::BitVector &needed) {
    bool isFine = step == Extents{1, 1};
    if (const Exchange *exchange =
            isFine ? addExchange(read, walk.columns, needed) : nullptr) {
      ColumnMove move = {1, 0, exchange->columns};
      llvm::BitVector moved(width);
      for (int64_t at : needed.set_bits())
        moved.set(move.getMoved(at));
      need(walk, exchange->source, step, moved);
      return true;
    }
    if (state.launch.exchanges.contains(read))
      return false;
    state.direct.insert(read);
    if (classify(read) == Rule::Product) {
      state.products.insert(read);
      return isFine && isPlain(read);
    }
    if (classify(read) == Rule::Merge) {
      std::optional<LocalMerge> merge = findMerge(read, walk.columns);
      if (!merge || merge->resultStep[0] < step[0] ||
          merge->resultStep[1] % step[1] != 0 || !settle(read, *merge))
        return false;
      for (Read source : readSources(read.first, merge->source))
        need(walk, source, merge->sourceStep, mark(walk.columns));
      return true;
    }
    // An index that is not needed might still be reported.
    SmallVector<llvm::BitVector> own;
    if (isFine && !hasTakes)
      own = findNeededColumns(read, needed);
    for (auto [number, operand] : llvm::enumerate(rules.getOperandReads(read)))
      need(walk, operand, step, number < own.size() ? own[number] : needed);
    return true;
  }

  /// Whether tiles hold all that `output` reads, at the columns that it stores.
  bool walk(const Output &output) {
    Walk walk;
    walk.columns = getColumns(output);
    need(walk, output.read, output.step, mark(walk.columns));
    for (size_t visits = 0; !walk.open.empty(); ++visits) {
      // Users come first, so that most reads are visited once.
      const Need *last = llvm::max_element(walk.open, [](Need a, Need b) {
        return a.first.first.getDefiningOp()->isBeforeInBlock(
            b.first.first.getDefiningOp());
      });
      auto [read, step] = *last;
      llvm::BitVector needed = walk.needed.lookup(*last);
      walk.open.erase(last);
      if (visits > kMaxVisits ||
          !visit(walk, read, {step.first, step.second}, needed))
        return false;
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
  int64_t width;
  ReadRules rules;
  bool hasTakes;
  State state;
  DenseMap<std::tuple<AffineExpr, int64_t, int64_t, int64_t>,
           std::optional<ColumnMove>>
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
