#include "qgemm/Dialect/GraphAttrs.h"

#include "qgemm/Dialect/Blocks.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

#include "qgemm/Dialect/GraphEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qgemm/Dialect/GraphAttrs.cpp.inc"

void QGemmDialect::registerGraphAttrs() {
  addAttrFamily<
#define GET_ATTRDEF_LIST
#include "qgemm/Dialect/GraphAttrs.cpp.inc"
      >(generatedAttributeParser, generatedAttributePrinter);
}

namespace {

constexpr int64_t kRest = ShapedType::kDynamic;
constexpr int64_t kMaxPadding = 1 << 16;
constexpr std::array<StringLiteral, 2> kDimNames = {"row", "col"};

constexpr OrderDigit kTransposed[] = {{1, kRest, 1}, {0, kRest, 1}};
constexpr OrderDigit kTiled128x4[] = {
    {0, kRest, 128}, {1, kRest, 4}, {0, 32, 1}, {0, 4, 32}, {1, 4, 1}};
template <int64_t Bits>
constexpr OrderDigit kPairsV1[5] = {{0, kRest, 1},
                                    {1, kRest, 128 / Bits},
                                    {1, 4, 2},
                                    {1, 2, 1},
                                    {1, 16 / Bits, 8}};
constexpr std::pair<StringLiteral, ArrayRef<OrderDigit>> kNamedOrders[] = {
    {"transposed", kTransposed},    {"tiled_128x4", kTiled128x4},
    {"pairs_v1_1bit", kPairsV1<1>}, {"pairs_v1_2bit", kPairsV1<2>},
    {"pairs_v1_4bit", kPairsV1<4>}, {"pairs_v1_8bit", kPairsV1<8>}};

ParseResult parseDigit(AsmParser &parser, OrderDigit &digit) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  if (parser.parseKeyword(&name))
    return failure();
  if (!llvm::is_contained(kDimNames, name))
    return parser.emitError(loc)
           << "expected 'row' or 'col', but got '" << name << "'";
  digit.dim = name == kDimNames[0] ? 0 : 1;
  digit.extent = kRest;
  return failure(parser.parseLParen() ||
                 (failed(parser.parseOptionalQuestion()) &&
                  parser.parseInteger(digit.extent)) ||
                 parser.parseComma() || parser.parseInteger(digit.stride) ||
                 parser.parseRParen());
}

} // namespace

LogicalResult GroupingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   GroupKind kind, int64_t align) {
  if (align != 1 && kind != GroupKind::Counts)
    return emitError() << "expected an alignment only for counts, but got one "
                          "for "
                       << stringifyGroupKind(kind);
  if (align < 1 || align > kMaxPadding || !llvm::isPowerOf2_64(align))
    return emitError() << "expected an alignment that is a power of two up to "
                       << kMaxPadding << ", but got " << align;
  return success();
}

Attribute OrderAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<OrderDigit> digits;
  if (StringRef name; succeeded(parser.parseOptionalKeyword(&name))) {
    for (auto [known, knownDigits] : kNamedOrders)
      if (name == known)
        digits.assign(knownDigits);
    if (digits.empty()) {
      parser.emitError(loc)
          << "expected a list of digits or one of the orders "
          << llvm::join(llvm::make_first_range(kNamedOrders), ", ")
          << ", but got '" << name << "'";
      return {};
    }
  } else if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
               return parseDigit(parser, digits.emplace_back());
             })) {
    return {};
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<OrderAttr>(loc, parser.getContext(), digits);
}

void OrderAttr::print(AsmPrinter &printer) const {
  for (auto [name, digits] : kNamedOrders) {
    if (digits == getDigits()) {
      printer << '<' << name << '>';
      return;
    }
  }
  printer << "<[";
  llvm::interleaveComma(getDigits(), printer, [&](const OrderDigit &digit) {
    printer << kDimNames[digit.dim] << '(' << formatShape(digit.extent) << ", "
            << digit.stride << ')';
  });
  printer << "]>";
}

LogicalResult OrderAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                ArrayRef<OrderDigit> digits) {
  for (auto [dim, name] : llvm::enumerate(kDimNames)) {
    SmallVector<OrderDigit> own = llvm::filter_to_vector(
        digits, [dim = dim](const OrderDigit &d) { return d.dim == dim; });
    llvm::sort(own, [](const OrderDigit &a, const OrderDigit &b) {
      return a.stride < b.stride;
    });
    if (own.empty() || own.back().extent != kRest)
      return emitError() << "expected the '" << name
                         << "' digit with the largest stride to have extent ?";
    int64_t stride = 1;
    for (const OrderDigit &digit : own) {
      if (digit.stride != stride)
        return emitError() << "expected a '" << name << "' digit of stride "
                           << stride << ", but got " << digit.stride;
      if (&digit == &own.back())
        break;
      if (digit.extent < 2 || digit.extent > kMaxPadding / stride)
        return emitError() << "expected the '" << name << "' digit of stride "
                           << stride << " to have an extent from 2 to "
                           << kMaxPadding / stride << ", but got "
                           << formatShape(digit.extent);
      stride *= digit.extent;
    }
  }
  return success();
}

OrderAttr OrderAttr::getPadded(MLIRContext *context, int64_t multiple) {
  SmallVector<OrderDigit> digits = {{0, kRest, 1}, {1, kRest, multiple}};
  if (multiple > 1)
    digits.push_back({1, multiple, 1});
  return get(context, digits);
}

int64_t OrderAttr::getPadding(unsigned dim) const {
  return llvm::find_if(getDigits(),
                       [&](const OrderDigit &digit) {
                         return digit.dim == dim && digit.extent == kRest;
                       })
      ->stride;
}

SmallVector<int64_t> OrderAttr::getStoredShape(ArrayRef<int64_t> shape) const {
  SmallVector<int64_t> stored(shape);
  for (auto [dim, extent] : llvm::enumerate(stored))
    if (ShapedType::isStatic(extent) && extent <= kMaxExtent)
      extent =
          llvm::divideCeilSigned(extent, getPadding(dim)) * getPadding(dim);
  if (isTransposed())
    std::swap(stored[0], stored[1]);
  return stored;
}

AffineExpr OrderAttr::getOffset(ArrayRef<AffineExpr> index,
                                ArrayRef<AffineExpr> shape) const {
  AffineExpr offset = getAffineConstantExpr(0, getContext());
  AffineExpr weight = getAffineConstantExpr(1, getContext());
  for (const OrderDigit &digit : llvm::reverse(getDigits())) {
    AffineExpr value = index[digit.dim].floorDiv(digit.stride);
    if (digit.extent == kRest) {
      offset = offset + value * weight;
      weight = weight * shape[digit.dim].ceilDiv(digit.stride);
    } else {
      offset = offset + (value % digit.extent) * weight;
      weight = weight * digit.extent;
    }
  }
  return offset;
}
