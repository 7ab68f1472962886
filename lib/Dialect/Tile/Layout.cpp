// The syntax and the algebra of register layouts.
#include "qgemm/Dialect/TileAttrs.h"

using namespace mlir;
using namespace mlir::qgemm;

static constexpr std::array<StringLiteral, 3> kOwnerNames = {"reg", "lane",
                                                             "warp"};

static ParseResult parseDigits(AsmParser &parser,
                               SmallVectorImpl<LayoutDigit> &digits) {
  auto parseDigit = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    const auto *found = llvm::find(kOwnerNames, name);
    if (found == kOwnerNames.end())
      return parser.emitError(loc)
             << "expected 'reg', 'lane' or 'warp', but got '" << name << "'";
    LayoutDigit &digit = digits.emplace_back();
    digit.owner = static_cast<Owner>(found - kOwnerNames.begin());
    return failure(
        parser.parseLParen() || parser.parseInteger(digit.extent) ||
        (digit.owner != Owner::Reg &&
         (parser.parseComma() || parser.parseInteger(digit.stride))) ||
        parser.parseRParen());
  };
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        parseDigit);
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<LayoutDigit> rows, columns;
  if (parser.parseLess() || parseDigits(parser, rows) || parser.parseComma() ||
      parseDigits(parser, columns) || parser.parseGreater())
    return {};
  auto emitError = [&] { return parser.emitError(loc); };
  if (failed(verify(emitError, rows, columns)))
    return {};
  return get(parser.getContext(), rows, columns);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  auto printDigit = [&](const LayoutDigit &digit) {
    printer << kOwnerNames[static_cast<size_t>(digit.owner)] << '('
            << digit.extent;
    if (digit.owner != Owner::Reg)
      printer << ", " << digit.stride;
    printer << ')';
  };
  printer << "<[";
  llvm::interleaveComma(getRows(), printer, printDigit);
  printer << "], [";
  llvm::interleaveComma(getColumns(), printer, printDigit);
  printer << "]>";
}

static constexpr int64_t kMaxRegisters = 1024;

/// The first digit that no layout can have, and the registers before it.
static std::optional<std::pair<LayoutDigit, int64_t>>
findBadDigit(ArrayRef<LayoutDigit> rows, ArrayRef<LayoutDigit> columns) {
  int64_t registers = 1;
  std::array<int64_t, 3> taken = {};
  for (const LayoutDigit &digit :
       llvm::concat<const LayoutDigit>(rows, columns)) {
    auto owner = static_cast<size_t>(digit.owner);
    if (digit.owner == Owner::Reg) {
      if (digit.extent < 1 || digit.extent > kMaxRegisters / registers)
        return {{digit, registers}};
      registers *= digit.extent;
      continue;
    }
    // The most significant digit of the warp's number may stop anywhere.
    if ((digit.owner == Owner::Lane && !llvm::isPowerOf2_64(digit.extent)) ||
        !llvm::isPowerOf2_64(digit.stride) || digit.stride < 1 ||
        digit.extent < 1 || digit.extent > kWarpSize / digit.stride ||
        (taken[owner] & digit.getBits()))
      return {{digit, registers}};
    taken[owner] |= digit.getBits();
  }
  return std::nullopt;
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<LayoutDigit> rows,
                                 ArrayRef<LayoutDigit> columns) {
  auto bad = findBadDigit(rows, columns);
  if (!bad)
    return success();
  auto [digit, registers] = *bad;
  if (digit.owner == Owner::Reg)
    return emitError() << "expected 1 to " << kMaxRegisters
                       << " registers, but got a digit of extent "
                       << digit.extent << " after " << registers;
  return emitError() << "expected each "
                     << kOwnerNames[static_cast<size_t>(digit.owner)]
                     << " digit to take its own bits of a number below 32, "
                        "but got extent "
                     << digit.extent << " and stride " << digit.stride;
}

LayoutAttr LayoutAttr::getSimplified(MLIRContext *context,
                                     ArrayRef<LayoutDigit> rows,
                                     ArrayRef<LayoutDigit> columns) {
  auto simplify = [](ArrayRef<LayoutDigit> digits) {
    SmallVector<LayoutDigit> kept;
    for (const LayoutDigit &digit : digits) {
      if (digit.extent == 1)
        continue;
      if (digit.owner != Owner::Reg)
        kept.push_back(digit);
      else if (!kept.empty() && kept.back().owner == Owner::Reg)
        kept.back().extent *= digit.extent;
      else
        kept.push_back({Owner::Reg, digit.extent});
    }
    return kept;
  };
  SmallVector<LayoutDigit> keptRows = simplify(rows),
                           keptColumns = simplify(columns);
  // Digits that make no layout give null, and the caller says why.
  if (findBadDigit(keptRows, keptColumns))
    return {};
  return get(context, keptRows, keptColumns);
}

LayoutAttr LayoutAttr::getCoalesced(MLIRContext *context,
                                    ArrayRef<int64_t> shape, int64_t warps,
                                    int64_t run) {
  auto take = [](int64_t &left, int64_t most) {
    int64_t taken = std::min(left, most);
    left /= taken;
    return taken;
  };
  int64_t rows = shape[0], columns = shape[1];
  run = take(columns, run);
  int64_t columnLanes = take(columns, kWarpSize);
  int64_t rowLanes = take(rows, kWarpSize / columnLanes);
  int64_t rowWarps = take(rows, warps);
  int64_t columnWarps = take(columns, warps / rowWarps);
  return getSimplified(context,
                       {{Owner::Warp, rowWarps, columnWarps},
                        {Owner::Reg, rows},
                        {Owner::Lane, rowLanes, columnLanes}},
                       {{Owner::Reg, columns},
                        {Owner::Warp, columnWarps},
                        {Owner::Lane, columnLanes},
                        {Owner::Reg, run}});
}

Extents LayoutAttr::getShape() const {
  Extents shape = {1, 1};
  for (unsigned dim : {0, 1})
    for (const LayoutDigit &digit : getDigits(dim))
      shape[dim] *= digit.extent;
  return shape;
}

SmallVector<Extents> LayoutAttr::getRegisterOffsets() const {
  SmallVector<Extents> offsets = {{0, 0}};
  for (unsigned dim : {1, 0}) {
    int64_t weight = 1;
    for (const LayoutDigit &digit : llvm::reverse(getDigits(dim))) {
      if (digit.owner == Owner::Reg) {
        size_t lower = offsets.size();
        for (size_t i = lower; i < lower * digit.extent; ++i) {
          Extents offset = offsets[i - lower];
          offset[dim] += weight;
          offsets.push_back(offset);
        }
      }
      weight *= digit.extent;
    }
  }
  return offsets;
}

int64_t LayoutAttr::getRun() const {
  int64_t run = 1;
  for (const LayoutDigit &digit : llvm::reverse(getColumns())) {
    if (digit.owner != Owner::Reg)
      break;
    run *= digit.extent;
  }
  return run;
}

LayoutAttr LayoutAttr::coarsen(Extents block) const {
  std::array<SmallVector<LayoutDigit>, 2> digits;
  for (unsigned dim : {0, 1}) {
    digits[dim].assign(getDigits(dim));
    for (LayoutDigit &digit : llvm::reverse(digits[dim])) {
      int64_t dropped = std::min(block[dim], digit.extent);
      if (dropped < 1 || block[dim] % dropped != 0 ||
          digit.extent % dropped != 0)
        return {};
      digit.extent /= dropped;
      digit.stride *= dropped;
      block[dim] /= dropped;
    }
    if (block[dim] != 1)
      return {};
  }
  return getSimplified(getContext(), digits[0], digits[1]);
}

int64_t LayoutAttr::getUsedBits(Owner owner) const {
  int64_t bits = 0;
  for (unsigned dim : {0, 1})
    for (const LayoutDigit &digit : getDigits(dim))
      if (digit.owner == owner)
        bits |= digit.getBits();
  return bits;
}
