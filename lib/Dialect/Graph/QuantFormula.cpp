#include "qgemm/Dialect/QuantFormula.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Error.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using Kind = Formula::Kind;

/// Bounds the depth of every recursion over a formula.
constexpr size_t kMaxLength = 500;

constexpr std::pair<StringLiteral, Kind> kVariables[] = {
    {"tmax", Kind::TensorMax},   {"g", Kind::Global},
    {"G", Kind::InverseGlobal},  {"amax", Kind::BlockMax},
    {"lo", Kind::Least},         {"hi", Kind::Greatest},
    {"w", Kind::UnroundedScale}, {"s", Kind::Scale},
    {"z", Kind::ZeroPoint},      {"x", Kind::Element}};

struct Function {
  StringLiteral name;
  Kind kind;
  size_t arity;
};

constexpr Function kFunctions[] = {
    {"abs", Kind::Abs, 1},          {"rint", Kind::Rint, 1},
    {"round", Kind::Round, 1},      {"floor2", Kind::Floor2, 1},
    {"ceil2", Kind::Ceil2, 1},      {"as_source", Kind::AsSource, 1},
    {"as_scale", Kind::AsScale, 1}, {"shrink", Kind::Shrink, 1},
    {"min", Kind::Min, 2},          {"max", Kind::Max, 2},
    {"ifzero", Kind::IfZero, 2},    {"clamp", Kind::Min, 3}};

Formula apply(Kind kind, std::vector<Formula> operands) {
  // Formats without a global scale share the formulas of those with one.
  if ((kind == Kind::Mul || kind == Kind::Div) &&
      operands[1].kind == Kind::Constant && operands[1].constant == 1)
    return operands[0];
  return {kind, 0, std::move(operands)};
}

/// Recursive descent. After the first error nothing matches, so it unwinds.
class Parser {
public:
  Parser(StringRef text, Kind first, Kind last,
         const llvm::StringMap<float> &constants)
      : rest(text), first(first), last(last), constants(constants) {}

  Formula parse() {
    Formula formula = parseChoice();
    if (!rest.ltrim().empty())
      fail("an operator");
    return formula;
  }

  StringRef getError() const { return error; }

private:
  Formula fail(const Twine &expected, StringRef found = "") {
    if (found.empty())
      found = rest.ltrim();
    if (error.empty())
      error = ("expected " + expected + ", but got " +
               (found.empty() ? "the end" : ("'" + found + "'").str()))
                  .str();
    rest = "";
    return {};
  }

  bool consume(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  void expect(StringRef token) {
    if (!consume(token))
      fail("'" + token + "'");
  }

  Formula parseChoice() {
    Formula lhs = parseSum();
    bool isLess = consume("<");
    if (!isLess && !consume("=="))
      return lhs;
    Formula rhs = parseSum();
    expect("?");
    Formula chosen = parseChoice();
    expect(":");
    return apply(isLess ? Kind::IfLess : Kind::IfEqual,
                 {lhs, rhs, chosen, parseChoice()});
  }

  Formula parseSum() {
    Formula sum = parseProduct();
    while (true) {
      bool isAdd = consume("+");
      if (!isAdd && !consume("-"))
        return sum;
      sum = apply(isAdd ? Kind::Add : Kind::Sub, {sum, parseProduct()});
    }
  }

  Formula parseProduct() {
    Formula product = parseFactor();
    while (true) {
      bool isMul = consume("*");
      if (!isMul && !consume("/"))
        return product;
      product = apply(isMul ? Kind::Mul : Kind::Div, {product, parseFactor()});
    }
  }

  Formula parseFactor() {
    if (consume("-"))
      return apply(Kind::Neg, {parseFactor()});
    if (consume("(")) {
      Formula inner = parseChoice();
      expect(")");
      return inner;
    }
    if (!rest.empty() && llvm::isDigit(rest.front()))
      return parseNumber();
    StringRef name =
        rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    if (name.empty())
      return fail("a number, a name or '('");
    rest = rest.drop_front(name.size());
    return consume("(") ? parseCall(name) : lookUp(name);
  }

  Formula parseNumber() {
    char exponent = rest.starts_with("0x") ? 'p' : 'e', previous = 0;
    StringRef text = rest.take_while([&](char c) {
      bool isSign =
          (c == '-' || c == '+') && llvm::toLower(previous) == exponent;
      previous = c;
      return isSign || c == '.' || llvm::isAlnum(c);
    });
    APFloat number(0.0F);
    if (llvm::errorToBool(
            number.convertFromString(text, APFloat::rmNearestTiesToEven)
                .takeError()))
      return fail("a number", text);
    rest = rest.drop_front(text.size());
    return {Kind::Constant, number.convertToFloat(), {}};
  }

  Formula parseCall(StringRef name) {
    const Function *function = llvm::find_if(
        kFunctions, [&](const Function &f) { return f.name == name; });
    if (function == std::end(kFunctions))
      return fail("one of the functions " +
                      llvm::join(llvm::map_range(
                                     kFunctions,
                                     [](const Function &f) { return f.name; }),
                                 ", "),
                  name);
    std::vector<Formula> operands = {parseChoice()};
    while (operands.size() < function->arity) {
      expect(",");
      operands.push_back(parseChoice());
    }
    expect(")");
    if (name == "clamp")
      operands = {apply(Kind::Max, {operands[0], operands[1]}), operands[2]};
    return apply(function->kind, operands);
  }

  Formula lookUp(StringRef name) {
    if (auto constant = constants.find(name); constant != constants.end())
      return {Kind::Constant, constant->second, {}};
    SmallVector<StringRef> known;
    for (auto [variable, kind] : kVariables) {
      if (kind < first || kind > last)
        continue;
      if (variable == name)
        return {kind, 0, {}};
      known.push_back(variable);
    }
    return fail("a constant or one of the variables " + llvm::join(known, ", "),
                name);
  }

  StringRef rest;
  Kind first, last;
  const llvm::StringMap<float> &constants;
  std::string error;
};

} // namespace

bool Formula::reads(Kind variable) const {
  return kind == variable ||
         llvm::any_of(operands, [&](const Formula &operand) {
           return operand.reads(variable);
         });
}

FailureOr<Formula>
qgemm::parseFormula(function_ref<InFlightDiagnostic()> emitError,
                    StringRef text, Kind first, Kind last,
                    const llvm::StringMap<float> &constants) {
  if (text.size() > kMaxLength)
    return emitError() << "expected a formula of at most " << kMaxLength
                       << " characters, but got " << text.size();
  Parser parser(text, first, last, constants);
  Formula formula = parser.parse();
  if (!parser.getError().empty())
    return emitError() << parser.getError().str() << " in the formula \""
                       << text.str() << '"';
  return formula;
}
