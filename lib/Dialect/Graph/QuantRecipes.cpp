#include "QuantRecipes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// What a row of the table may ask of a format.
enum Trait : uint16_t {
  FP4 = 1 << 0,
  FP8 = 1 << 1,
  Integer = 1 << 2,
  Symmetric = 1 << 3,
  Asymmetric = 1 << 4,
  FloatZero = 1 << 5,
  ExponentScale = 1 << 6,
  FloatScale = 1 << 7,
  /// The scales have the source's type.
  SourceScale = 1 << 8,
  OneLevel = 1 << 9,
  TwoLevel = 1 << 10,
  FP6 = 1 << 11,
};

struct Row {
  StringRef name;
  unsigned traits;
  StringRef scale;
  StringRef code = "";
  StringRef zero = "";
  StringRef global = "";
  StringRef inverseGlobal = "";
};

constexpr unsigned kMX = ExponentScale | OneLevel | Symmetric;
constexpr unsigned kScaled = FloatScale | OneLevel;
constexpr unsigned kNVFP4 = FP4 | FloatScale | TwoLevel;

constexpr StringRef kFloorRule = "floor2(amax) / qpow";
constexpr StringRef kCeilRule =
    "amax < 1 ? ceil2(amax) / qpow : ceil2(amax / qpow)";
constexpr StringRef kEvenRule =
    "floor2(amax) / qpow * (amax < floor2(amax) * (2 - qeps / 2) ? 1 : 2)";
constexpr StringRef kRceilRule = "ceil2(amax / qmax)";
constexpr StringRef kNormalScaleCode = "x / max(s, 0x1p-126)";
constexpr StringRef kNoNegativeZeroCode =
    "x / s < -0.25 ? shrink(x / s) : abs(shrink(x / s))";

// Each formula comes from the first row that has it, among those of the
// recipe's name whose traits the format has, and then among the default's.
// clang-format off
constexpr Row kRows[] = {
    // name, traits, scale, code, zero, global, inverse global
    {kDefaultRecipe, FloatZero, "", "x / ifzero(s * g, inf) + z"},
    {kDefaultRecipe, Asymmetric | ExponentScale,
     "ceil2((max(hi, 0) - min(lo, 0)) / ifzero((qmax - qmin) * g, inf))"},
    {kDefaultRecipe, Asymmetric,
     "(max(hi, 0) - min(lo, 0)) / ifzero((qmax - qmin) * g, inf)",
     "rint(x / ifzero(s * g, inf)) + z", "", "ifzero(tmax / ((qmax - qmin) / 2 * smax), 1)"},
    {kDefaultRecipe, ExponentScale, "floor2(amax / g) / qpow"},
    {kDefaultRecipe, 0, "amax / ifzero(qmax * g, inf)", "x / ifzero(s * g, inf)",
     "qmin - min(lo, 0) / ifzero(s * g, inf)", "ifzero(tmax / (qmax * smax), 1)"},

    {"floor", OneLevel | Symmetric, kFloorRule},
    {"ceil", OneLevel | Symmetric, kCeilRule},
    {"even", OneLevel | Symmetric, kEvenRule},
    {"rceil", OneLevel | Symmetric, kRceilRule},

    {"modelopt", kNVFP4, "clamp(ifzero(amax / (qmax * g), 1), 0x1p-9, smax)", "x / (s * g) + 0"},
    {"modelopt", FP4 | kMX, kRceilRule, "0 < x / s ? shrink(x / s) : -abs(shrink(x / s))"},
    {"modelopt", FP8 | kMX, kRceilRule},
    {"modelopt", FP8 | kScaled, "as_source(amax / qmax)", "as_source(x / ifzero(s, inf))"},
    {"modelopt", Integer | Symmetric | kScaled, "amax / qmax", "x / ifzero(s, 1)"},

    {"compressed_tensors", kNVFP4, "ifzero(as_scale(G * as_source(amax / qmax)), seps)",
     "x / (s / G) + 0", "", "",
     "as_source(as_source(1 / tmax) * (qmax * smax)) < inf"
     " ? as_source(as_source(1 / tmax) * (qmax * smax)) : 1"},
    {"compressed_tensors", kMX,
     "ifzero(as_source(max(floor2(amax) / qpow * (amax < floor2(amax) * 1.75 ? 1 : 2),"
     " 0x1p-127)), 1)",
     "as_source(x / s) + 0"},
    {"compressed_tensors", Symmetric | kScaled,
     "ifzero(as_scale(as_source(amax / ((qmax - qmin) / 2))), seps)", "as_source(x / s) + 0"},
    {"compressed_tensors", Asymmetric | kScaled,
     "ifzero(as_scale(as_source(as_source(max(hi, 0) - min(lo, 0)) / (qmax - qmin))), seps)",
     "as_source(as_source(x / s) + z)",
     "as_source(qmin - as_source(min(lo, 0)"
     " / as_source(as_source(max(hi, 0) - min(lo, 0)) / (qmax - qmin))))"},

    {"torchao", kMX, kFloorRule, kNormalScaleCode},
    {"torchao", FP8 | kScaled, "as_source(amax / qmax)"},
    {"torchao", FP4 | FloatScale, "clamp(amax / qmax / g, 0x1p-6, smax)", "x * (G / s)"},
    {"torchao", Integer | SourceScale | kScaled, "", "rint(as_source(x * as_scale(1 / s))) + z"},
    {"torchao", Integer | Symmetric | kScaled,
     "max(as_source(amax / ((qmax - qmin) / 2)), 0x1p-23)", "x * (1 / s)"},
    {"torchao", Asymmetric | kScaled,
     "max(as_source(as_source(max(hi, 0) - min(lo, 0)) / (qmax - qmin)), 0x1p-23)",
     "rint(x * (1 / s)) + z", "qmin - rint(as_source(min(lo, 0) / w))"},
    {"torchao_ceil", kMX, kCeilRule, kNormalScaleCode},
    {"torchao_even", kMX, kEvenRule, kNormalScaleCode},
    {"torchao_rceil", kMX, kRceilRule, "x / (s == 0x1p-127 ? 1 : s)"},

    {"deepseek", FP8 | kScaled, "max(amax, 1e-4) / qmax", "x / s"},
    {"deepseek", FP8 | kMX, "ceil2(max(amax, 1e-4) / qmax)"},
    {"deepseek_ue8m0", FP8 | OneLevel, "ceil2(max(amax, 1e-4) / qmax)"},
    {"deepgemm", FP8 | kScaled, "max(amax, 1e-4) / qmax", "x * (1 / s)"},
    {"deepgemm", FP8 | kMX, "ceil2(max(amax, 1e-4) / qmax)"},
    {"deepgemm", FP4 | kMX, "ceil2(max(amax, 1e-4) / qmax)", kNoNegativeZeroCode},

    {"onnx", Asymmetric | SourceScale | kScaled, "", "rint(as_source(x / s)) + z"},
    {"onnx", Asymmetric | kScaled, "ifzero(as_scale((max(hi, 0) - min(lo, 0)) / (qmax - qmin)), 1)",
     "rint(x / s) + z"},
    {"onnx", Symmetric | SourceScale | kScaled, "", "as_source(x / s)"},
    {"onnx", Symmetric | kScaled, "ifzero(as_scale(amax / qmax), 1)", "x / s"},
    {"onnx", kMX, kFloorRule},

    {"gguf", Integer | Symmetric | kScaled, "amax / qmax", "round(x * (1 / ifzero(w, inf)))"},
    {"gguf", FP4 | kMX, kFloorRule, kNoNegativeZeroCode},

    {"transformer_engine", kNVFP4, "amax * (G * (1 / qmax))",
     "x * min(1 / (s * (1 / G)), 0x1.fffffep127)", "", "",
     "ifzero(min(qmax * smax / ifzero(tmax, inf), 0x1.fffffep127), 1)"},
    {"transformer_engine", FP8 | kMX, "ceil2(amax * (1 / qmax))"},
};
// clang-format on

unsigned getTraits(FormatAttr format, Type sourceType) {
  Type code = format.getCodeType(), zero = format.getZeroType();
  Type scale = format.getScaleType();
  unsigned traits = Integer;
  if (auto real = dyn_cast<FloatType>(code))
    traits = real.getWidth() == 4 ? FP4 : real.getWidth() == 6 ? FP6 : FP8;
  traits |= zero ? Asymmetric : Symmetric;
  traits |= isa<Float8E8M0FNUType>(scale) ? ExponentScale : FloatScale;
  traits |= format.getGlobalType() ? TwoLevel : OneLevel;
  if (isa_and_present<FloatType>(zero))
    traits |= FloatZero;
  if (scale == sourceType)
    traits |= SourceScale;
  return traits;
}

float getLargest(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics())
      .convertToFloat();
}

/// The step above 1.
float getEpsilon(Type type) {
  auto floatType = dyn_cast<FloatType>(type);
  return floatType
             ? std::ldexp(2.0F,
                          -static_cast<int>(floatType.getFPMantissaWidth()))
             : 1;
}

llvm::StringMap<float> getConstants(FormatAttr format, Type sourceType) {
  Type code = format.getCodeType();
  float least = 0, greatest = 0;
  if (isa<FloatType>(code)) {
    greatest = getLargest(code);
    least = -greatest;
  } else {
    auto count = static_cast<float>(1 << code.getIntOrFloatBitWidth());
    least = format.getIsUnsigned() ? 0 : -count / 2;
    greatest = least + count - 1;
  }
  llvm::StringMap<float> constants = {
      {"qmin", least},
      {"qmax", greatest},
      {"qpow", std::ldexp(1.0F, std::ilogb(greatest))},
      {"qeps", getEpsilon(code)},
      {"smax", getLargest(format.getScaleType())},
      {"seps", getEpsilon(format.getScaleType())},
      {"xeps", getEpsilon(sourceType)},
      {"inf", std::numeric_limits<float>::infinity()},
      {"nan", std::numeric_limits<float>::quiet_NaN()}};
  if (!format.getGlobalType())
    constants["g"] = constants["G"] = 1;
  if (!format.getZeroType())
    constants["z"] = 0;
  return constants;
}

/// The recipes that serve a format with `traits`.
SetVector<StringRef> getNames(unsigned traits) {
  SetVector<StringRef> names;
  for (const Row &row : kRows)
    if ((row.traits & ~traits) == 0)
      names.insert(row.name);
  return names;
}

/// Completes `formulas` from the rows of `name`.
void fillIn(Row &formulas, StringRef name) {
  for (const Row &row : kRows) {
    if (row.name != name || (row.traits & ~formulas.traits) != 0)
      continue;
    for (StringRef Row::*field : {&Row::scale, &Row::code, &Row::zero})
      if ((formulas.*field).empty())
        formulas.*field = row.*field;
    if (formulas.global.empty() && formulas.inverseGlobal.empty()) {
      formulas.global = row.global;
      formulas.inverseGlobal = row.inverseGlobal;
    }
  }
}

} // namespace

LogicalResult
qgemm::verifyRecipeName(function_ref<InFlightDiagnostic()> emitError,
                        StringRef name) {
  SetVector<StringRef> names = getNames(~0U);
  if (names.contains(name))
    return success();
  return emitError() << "expected one of the recipes "
                     << llvm::join(names, ", ") << ", but got '" << name << "'";
}

FailureOr<Recipe>
qgemm::resolveRecipe(function_ref<InFlightDiagnostic()> emitError,
                     RecipeAttr attr, FormatAttr format, Type sourceType) {
  Row formulas = {kDefaultRecipe, getTraits(format, sourceType), ""};
  if (attr)
    formulas = {attr.getName(),         formulas.traits, attr.getScale(),
                attr.getCode(),         attr.getZero(),  attr.getGlobal(),
                attr.getInverseGlobal()};
  if (SetVector<StringRef> names = getNames(formulas.traits);
      !names.contains(formulas.name))
    return emitError() << "expected a recipe that is defined for " << format
                       << " (" << llvm::join(names, ", ") << "), but got '"
                       << formulas.name << "'";
  fillIn(formulas, formulas.name);
  fillIn(formulas, kDefaultRecipe);

  using Kind = Formula::Kind;
  llvm::StringMap<float> constants = getConstants(format, sourceType);
  auto parse = [&](Formula &formula, StringRef text, Kind first, Kind last) {
    FailureOr<Formula> parsed =
        parseFormula(emitError, text, first, last, constants);
    formula = parsed.value_or(Formula());
    return succeeded(parsed);
  };
  Recipe recipe;
  recipe.isGlobalInverse = formulas.global.empty();
  StringRef global =
      recipe.isGlobalInverse ? formulas.inverseGlobal : formulas.global;
  if (parse(recipe.global, global, Kind::TensorMax, Kind::TensorMax) &&
      parse(recipe.scale, formulas.scale, Kind::Global, Kind::Greatest) &&
      parse(recipe.zero, formulas.zero, Kind::Global, Kind::Scale) &&
      parse(recipe.code, formulas.code, Kind::Global, Kind::Element))
    return recipe;
  return failure();
}
