#include "Selections.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// One number for each result.
using State = SmallVector<double, 3>;

bool isLogic(Operation *op) {
  return isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp,
             arith::ConstantOp>(op) &&
         op->getResultTypes()[0].isInteger(1);
}

/// Whether each op compares or picks among the values of one result alone.
bool keepsResultsApart(const Recurrence &recurrence) {
  DenseMap<Value, size_t> owners;
  for (auto [number, soFar, term] :
       llvm::enumerate(recurrence.soFar, recurrence.terms))
    if (soFar.getType().isInteger(1) ||
        !owners.insert({soFar, number}).second ||
        !owners.insert({term, number}).second)
      return false;
  for (Operation *op : recurrence.ops) {
    if (isLogic(op))
      continue;
    if (!picks(op) && !isa<arith::CmpFOp, arith::CmpIOp>(op))
      return false;
    ValueRange pair = op->getOperands().take_back(2);
    if (!owners.contains(pair[0]) || !owners.contains(pair[1]) ||
        owners.lookup(pair[0]) != owners.lookup(pair[1]))
      return false;
    if (picks(op))
      owners.insert({op->getResult(0), owners.lookup(pair[0])});
  }
  return llvm::all_of(llvm::enumerate(recurrence.results), [&](auto each) {
    return owners.lookup_or(each.value(), SIZE_MAX) == each.index();
  });
}

double evaluate(Operation *op, ArrayRef<double> x) {
  auto bits = [&](size_t at) {
    return APInt(64, int64_t(x[at]), /*isSigned=*/true);
  };
  auto floats = [&](APFloat (*pick)(const APFloat &, const APFloat &)) {
    return pick(APFloat(x[0]), APFloat(x[1])).convertToDouble();
  };
  return llvm::TypeSwitch<Operation *, double>(op)
      .Case([&](arith::CmpFOp compare) {
        return arith::applyCmpPredicate(compare.getPredicate(), APFloat(x[0]),
                                        APFloat(x[1]));
      })
      .Case([&](arith::CmpIOp compare) {
        return arith::applyCmpPredicate(compare.getPredicate(), bits(0),
                                        bits(1));
      })
      .Case([&](arith::ConstantOp constant) {
        return cast<BoolAttr>(constant.getValue()).getValue();
      })
      .Case([&](arith::SelectOp) { return x[0] != 0 ? x[1] : x[2]; })
      .Case([&](arith::XOrIOp) { return x[0] != x[1]; })
      .Case<arith::OrIOp, arith::MaxSIOp>(
          [&](auto) { return std::max(x[0], x[1]); })
      .Case<arith::AndIOp, arith::MinSIOp>(
          [&](auto) { return std::min(x[0], x[1]); })
      .Case([&](arith::MaxUIOp) { return x[bits(0).ult(bits(1))]; })
      .Case([&](arith::MinUIOp) { return x[bits(0).ugt(bits(1))]; })
      .Case([&](arith::MaximumFOp) { return floats(llvm::maximum); })
      .Case([&](arith::MinimumFOp) { return floats(llvm::minimum); })
      .Case([&](arith::MaxNumFOp) { return floats(llvm::maxnum); })
      .Default([&](Operation *) { return floats(llvm::minnum); });
}

bool isUnsigned(Operation *op) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  return isa<arith::MaxUIOp, arith::MinUIOp>(op) ||
         (compare && compare.getPredicate() >= arith::CmpIPredicate::ult);
}

/// Enough to give three of them any order, and ties that can be told apart.
SmallVector<State, 0> listStates(const Recurrence &recurrence) {
  const SmallVector<double> floats = {NAN, -1, -0.0, 0, 1};
  SmallVector<double> integers = {0, 1, 2};
  if (llvm::any_of(recurrence.ops, isUnsigned))
    integers.append({-3, -2, -1});
  SmallVector<State, 0> states = {{}};
  for (Value value : recurrence.soFar)
    for (const State &start : std::exchange(states, {}))
      for (double number : isa<FloatType>(value.getType()) ? floats : integers)
        states.emplace_back(start).push_back(number);
  return states;
}

/// The number of the result for each state so far and each term.
using Table = SmallVector<SmallVector<size_t>, 0>;

Table tabulate(const Recurrence &recurrence, ArrayRef<State> states) {
  auto isSame = [](double a, double b) {
    return std::isnan(a) ? std::isnan(b)
                         : a == b && std::signbit(a) == std::signbit(b);
  };
  Table table;
  DenseMap<Value, double> values;
  auto lookup = [&](Value value) { return values.lookup(value); };
  for (const State &soFar : states) {
    table.emplace_back();
    for (const State &term : states) {
      for (size_t number : llvm::seq(soFar.size())) {
        values[recurrence.soFar[number]] = soFar[number];
        values[recurrence.terms[number]] = term[number];
      }
      for (Operation *op : recurrence.ops) {
        double result =
            evaluate(op, llvm::map_to_vector(op->getOperands(), lookup));
        values[op->getResult(0)] = result;
      }
      auto result = llvm::map_to_vector(recurrence.results, lookup);
      const State *found = llvm::find_if(states, [&](const State &state) {
        return llvm::equal(state, result, isSame);
      });
      table.back().push_back(found - states.begin());
    }
  }
  return table;
}

std::optional<Algebra> check(const Table &table, ArrayRef<State> states,
                             std::optional<unsigned> skipsNaN) {
  auto isSkipped = [&](size_t term) {
    return skipsNaN && std::isnan(states[term][*skipsNaN]);
  };
  Algebra algebra = {true, skipsNaN};
  for (size_t a : llvm::seq(states.size())) {
    for (size_t x : llvm::seq(states.size())) {
      if (isSkipped(x)) {
        if (table[a][x] != a)
          return std::nullopt;
        continue;
      }
      algebra.commutes &= isSkipped(a) || table[a][x] == table[x][a];
      for (size_t y : llvm::seq(states.size()))
        if (!isSkipped(y) && table[table[a][x]][y] != table[a][table[x][y]])
          return std::nullopt;
    }
  }
  return algebra;
}

} // namespace

bool qgemm::picks(Operation *op) {
  return isa_and_present<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
                         arith::MaxNumFOp, arith::MinNumFOp, arith::MaxSIOp,
                         arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(op);
}

std::optional<Algebra> qgemm::proveAssociative(const Recurrence &recurrence) {
  constexpr size_t kMaxResults = 3, kMaxOps = 64;
  if (recurrence.results.size() > kMaxResults ||
      recurrence.ops.size() > kMaxOps || !keepsResultsApart(recurrence))
    return std::nullopt;
  SmallVector<State, 0> states = listStates(recurrence);
  Table table = tabulate(recurrence, states);
  std::optional<Algebra> algebra = check(table, states, std::nullopt);
  for (auto [number, term] : llvm::enumerate(recurrence.terms))
    if (!algebra && isa<FloatType>(term.getType()))
      algebra = check(table, states, number);
  return algebra;
}
