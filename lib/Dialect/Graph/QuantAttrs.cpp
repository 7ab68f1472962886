#include "qgemm/Dialect/QuantOps.h"

#include "QuantRecipes.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qgemm;

#include "qgemm/Dialect/QuantEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qgemm/Dialect/QuantAttrs.cpp.inc"

void QGemmDialect::registerQuantAttrs() {
  addAttrFamily<
#define GET_ATTRDEF_LIST
#include "qgemm/Dialect/QuantAttrs.cpp.inc"
      >(generatedAttributeParser, generatedAttributePrinter);
}

static ParseResult parseField(AsmParser &parser, StringRef name) {
  return failure(parser.parseKeyword(name) || parser.parseEqual());
}

Attribute FormatAttr::parse(AsmParser &parser, Type) {
  Type code, scale, zero, global, offset;
  SmallVector<int64_t> block;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseType(code) || parser.parseComma())
    return {};
  bool isUnsigned = succeeded(parser.parseOptionalKeyword("unsigned"));
  if ((isUnsigned && parser.parseComma()) || parseField(parser, "block") ||
      parseBlockShape(parser, block) || parser.parseComma() ||
      parseField(parser, "scale") || parser.parseType(scale))
    return {};
  bool more = succeeded(parser.parseOptionalComma());
  for (auto [name, type] :
       {std::pair{"zero", &zero}, {"global", &global}, {"offset", &offset}}) {
    if (!more || failed(parser.parseOptionalKeyword(name)))
      continue;
    if (parser.parseEqual() || parser.parseType(*type))
      return {};
    more = succeeded(parser.parseOptionalComma());
  }
  if (more) {
    parser.emitError(parser.getCurrentLocation(),
                     "expected the fields 'zero', 'global' and 'offset' in "
                     "that order, each at most once");
    return {};
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<FormatAttr>(loc, parser.getContext(), code,
                                       isUnsigned, block, scale, zero, global,
                                       offset);
}

void FormatAttr::print(AsmPrinter &printer) const {
  printer << '<' << getCodeType() << (getIsUnsigned() ? ", unsigned" : "")
          << ", block = ";
  printBlockShape(printer, getBlock());
  printer << ", scale = " << getScaleType();
  if (getZeroType())
    printer << ", zero = " << getZeroType();
  if (getGlobalType())
    printer << ", global = " << getGlobalType();
  if (getOffsetType())
    printer << ", offset = " << getOffsetType();
  printer << '>';
}

static bool isSmallInteger(Type type) {
  return type.isSignlessInteger() && type.getIntOrFloatBitWidth() >= 2 &&
         type.getIntOrFloatBitWidth() <= 16;
}

static bool isWideFloat(Type type) {
  return isa<Float32Type, Float16Type, BFloat16Type>(type);
}

LogicalResult FormatAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 Type code, bool isUnsigned,
                                 ArrayRef<int64_t> block, Type scale, Type zero,
                                 Type global, Type offset) {
  if (!isSmallInteger(code) &&
      !isa<Float4E2M1FNType, Float6E2M3FNType, Float6E3M2FNType,
           Float8E4M3FNType, Float8E5M2Type>(code))
    return emitError() << "expected codes of f4E2M1FN, f6E2M3FN, f6E3M2FN, "
                          "f8E4M3FN, f8E5M2 or i2 to i16, but got "
                       << code;
  if ((isUnsigned || zero) && !code.isInteger())
    return emitError() << "expected integer codes with '"
                       << (isUnsigned ? "unsigned" : "zero") << "', but got "
                       << code;
  if (!isWideFloat(scale) &&
      !isa<Float8E4M3FNType, Float8E5M2Type, Float8E8M0FNUType>(scale))
    return emitError() << "expected scales of f32, f16, bf16, f8E4M3FN, f8E5M2 "
                          "or f8E8M0FNU, but got "
                       << scale;
  if (zero && !isSmallInteger(zero) && !isWideFloat(zero))
    return emitError()
           << "expected zero points of i2 to i16, f32, f16 or bf16, but got "
           << zero;
  if (global && !global.isF32())
    return emitError() << "expected a global scale of f32, but got " << global;
  if (offset && !isWideFloat(offset))
    return emitError() << "expected offsets of f32, f16 or bf16, but got "
                       << offset;
  return verifyBlock(emitError, block, block.size());
}

bool FormatAttr::isPerTensor() const {
  return llvm::all_of(getBlock(),
                      [](int64_t extent) { return extent == kWholeDimension; });
}

/// In the order of RecipeAttr's parameters.
static constexpr std::array<StringLiteral, 5> kRecipeFields = {
    "global", "inverse_global", "scale", "zero", "code"};

Attribute RecipeAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name = kDefaultRecipe;
  std::array<std::string, kRecipeFields.size()> formulas;
  bool isFirst = true;
  auto parseEntry = [&]() -> ParseResult {
    SMLoc entryLoc = parser.getCurrentLocation();
    StringRef keyword;
    if (parser.parseKeyword(&keyword))
      return failure();
    bool mayBeName = std::exchange(isFirst, false);
    if (failed(parser.parseOptionalEqual())) {
      name = keyword;
      return mayBeName ? success() : parser.parseEqual();
    }
    const StringLiteral *field = llvm::find(kRecipeFields, keyword);
    if (field == kRecipeFields.end())
      return parser.emitError(entryLoc)
             << "expected one of the fields " << llvm::join(kRecipeFields, ", ")
             << ", but got '" << keyword << "'";
    std::string &formula = formulas[field - kRecipeFields.begin()];
    if (!formula.empty())
      return parser.emitError(entryLoc)
             << "expected one '" << keyword << "' formula, but got two";
    if (parser.parseString(&formula))
      return failure();
    if (formula.empty())
      return parser.emitError(entryLoc) << "expected a '" << keyword
                                        << "' formula, but got an empty string";
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     parseEntry))
    return {};
  return parser.getChecked<RecipeAttr>(loc, parser.getContext(), name,
                                       formulas[0], formulas[1], formulas[2],
                                       formulas[3], formulas[4]);
}

void RecipeAttr::print(AsmPrinter &printer) const {
  printer << '<' << getName();
  std::array formulas = {getGlobal(), getInverseGlobal(), getScale(), getZero(),
                         getCode()};
  for (auto [field, formula] : llvm::zip_equal(kRecipeFields, formulas)) {
    if (formula.empty())
      continue;
    printer << ", " << field << " = ";
    printer.printString(formula);
  }
  printer << '>';
}

LogicalResult RecipeAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef name, StringRef global,
                                 StringRef inverseGlobal, StringRef scale,
                                 StringRef zero, StringRef code) {
  if (!global.empty() && !inverseGlobal.empty())
    return emitError() << "expected a 'global' or an 'inverse_global' formula, "
                          "but got both";
  return verifyRecipeName(emitError, name);
}
