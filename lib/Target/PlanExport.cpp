#include "qgemm/Target/PlanExport.h"

#include "qgemm/Analysis/Gaps.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Recognition/Passes.h"
#include "qgemm/Transforms/Passes.h"
#include "qgemm/Transforms/Signature.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qgemm;
namespace json = llvm::json;

namespace {

constexpr int kMostMulticast = 4;

json::Value exportExpr(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return json::Array{"size", symbol.getPosition()};
  auto binary = cast<AffineBinaryOpExpr>(expr);
  AffineExprKind kind = expr.getKind();
  const char *name = kind == AffineExprKind::Add        ? "add"
                     : kind == AffineExprKind::Mul      ? "mul"
                     : kind == AffineExprKind::Mod      ? "mod"
                     : kind == AffineExprKind::FloorDiv ? "floordiv"
                                                        : "ceildiv";
  return json::Array{name, exportExpr(binary.getLHS()),
                     exportExpr(binary.getRHS())};
}

json::Array exportExprs(AffineMap map) {
  return json::Array(llvm::map_range(map.getResults(), exportExpr));
}

/// The remainders of the sizes count for more than any size does.
json::Value exportCondition(PlanLaunchOp launch, ArrayRef<int64_t> when) {
  constexpr int64_t kAboveSizes = int64_t{1} << 31;
  MLIRContext *context = launch.getContext();
  AffineExpr rest = getAffineConstantExpr(0, context);
  for (auto [size, multiple] :
       llvm::enumerate(launch.getMultiples().value_or(ArrayRef<int64_t>())))
    rest = rest + getAffineSymbolExpr(size, context) % multiple;
  if (launch.getRagged())
    return json::Object{{"value", exportExpr(rest)}, {"least", 1}};
  if (when.empty())
    return json::Object{{"value", exportExpr(rest)}, {"least", 0}, {"most", 0}};
  json::Object condition{
      {"value",
       exportExpr(getAffineSymbolExpr(when[0], context) + rest * kAboveSizes)},
      {"least", when[1]}};
  if (when.size() > 2 || rest != 0)
    condition["most"] = when.size() > 2 ? when[2] : kAboveSizes - 1;
  return condition;
}

json::Array exportStrides(PlanTensorMapOp map) {
  json::Array strides(map.getStrides());
  if (std::optional<AffineMap> factors = map.getFactors())
    for (auto [stride, bytes, factor] :
         llvm::zip(strides, map.getStrides(), factors->getResults()))
      stride = exportExpr(factor * bytes);
  return strides;
}

bool isPacked(Operation *op) {
  auto map = dyn_cast<PlanTensorMapOp>(op);
  return map && map.getPacked();
}

/// The first version that has all that the plans need, so that older runtimes
/// run what they can and refuse the rest.
int findVersion(ModuleOp module) {
  auto isNewer = [](Operation &op) {
    auto buffer = dyn_cast<PlanBufferOp>(op);
    return isa<PlanBoundOp>(op) || (buffer && buffer.getInPlace()) ||
           op.hasAttr(kLastRowAttr) || isPacked(&op);
  };
  return llvm::any_of(module.getOps<PlanOp>(),
                      [&](PlanOp plan) {
                        return llvm::any_of(*plan.getBody(), isNewer);
                      })
             ? 2
             : 1;
}

json::Array exportBox(PlanTensorMapOp map) {
  json::Array box(map.getBox());
  if (map.getTrimmed() && !box.empty() && map.getBox().back() > 0 &&
      map.getExtents().getNumResults() == box.size())
    box.back() = exportExpr(
        (map.getExtents().getResults().back() - 1) % map.getBox().back() + 1);
  return box;
}

class FunctionExporter {
public:
  FailureOr<json::Object> run(PlanOp plan) {
    json::Array buffers, sizes, launches;
    for (auto buffer : plan.getOps<PlanBufferOp>()) {
      numbers[buffer] = buffers.size();
      buffers.push_back(exportBuffer(buffer));
    }
    for (auto size : plan.getOps<PlanSizeOp>()) {
      numbers[size] = sizes.size();
      sizes.push_back(json::Object{{"buffer", numbers.lookup(size.getBuffer())},
                                   {"dim", size.getDim()}});
    }
    for (auto launch : plan.getOps<PlanLaunchOp>()) {
      if (!launch.getTiles() && !launch.getGrid())
        return launch.emitOpError("has no grid yet; run --qgemm-lower-to-nvvm");
      for (ArrayRef<int64_t> when :
           listPieces(launch.getWhen().value_or(ArrayRef<int64_t>()), launch))
        launches.push_back(exportLaunch(launch, when));
    }
    json::Object function{{"name", getNameInPlan(plan.getSymName())},
                          {"sizes", std::move(sizes)},
                          {"buffers", std::move(buffers)},
                          {"launches", std::move(launches)}};
    json::Array bounds;
    for (auto bound : plan.getOps<PlanBoundOp>())
      llvm::append_range(bounds, exportExprs(bound.getRoom()));
    if (!bounds.empty())
      function["bounds"] = std::move(bounds);
    return function;
  }

private:
  static json::Value exportBuffer(PlanBufferOp buffer) {
    std::string type;
    llvm::raw_string_ostream(type)
        << buffer.getValueType().value_or(buffer.getType().getElementType());
    json::Array shape = exportExprs(buffer.getShape());
    // A persistent launch has at least one cluster.
    if (buffer.getPerBlock())
      shape.insert(shape.begin(),
                   json::Array{"max", json::Array{"sm_count"}, kMostMulticast});
    int64_t alignment = buffer.getType().getAlignment();
    if (llvm::any_of(buffer->getUsers(), isPacked))
      alignment = std::max(alignment, kPaddedAlignment);
    json::Object result{{"role", stringifyRole(buffer.getRole())},
                        {"type", type},
                        {"shape", std::move(shape)},
                        {"alignment", alignment}};
    if (std::optional<uint64_t> argument = buffer.getInPlace()) {
      result["in_place"] = *argument;
      result["keeps"] = buffer.getKeeps();
    }
    if (auto last = buffer->getAttrOfType<IntegerAttr>(kLastRowAttr))
      result["last_row"] = last.getValue().getLimitedValue(INT32_MAX);
    return result;
  }

  json::Value exportParameter(Value parameter) const {
    if (parameter.getDefiningOp<PlanStatusOp>())
      return json::Object{{"kind", "status"}};
    if (std::optional<int64_t> value = getConstantIntValue(parameter))
      return json::Object{{"kind", "i32"}, {"value", *value}};
    int64_t number = numbers.lookup(parameter);
    if (parameter.getDefiningOp<PlanSizeOp>())
      return json::Object{{"kind", "i32"},
                          {"value", json::Array{"size", number}}};
    auto map = parameter.getDefiningOp<PlanTensorMapOp>();
    if (!map)
      return json::Object{{"kind", "pointer"}, {"buffer", number}};
    json::Object result{
        {"kind", "tensor_map"},
        {"buffer", numbers.lookup(map.getBuffer())},
        {"offset", map.getOffset()},
        {"element_bytes",
         getStorageBytes(map.getBuffer().getType().getElementType())},
        {"extents", exportExprs(map.getExtents())},
        {"strides", exportStrides(map)},
        {"box", exportBox(map)},
        {"swizzle", map.getSwizzle()},
        {"fetch", map.getFetch()}};
    if (map.getPacked())
      result["packed_bits"] = map.getPacked();
    return result;
  }

  static json::Array exportGrid(PlanLaunchOp launch) {
    if (AffineMapAttr grid = launch.getGridAttr())
      return exportExprs(grid.getValue());
    ArrayRef<AffineExpr> tiles = launch.getTilesAttr().getValue().getResults();
    json::Value blocks = exportExpr(tiles.front());
    for (AffineExpr bound : tiles.drop_front())
      blocks = json::Array{"min", std::move(blocks), exportExpr(bound)};
    uint64_t cluster = launch.getCluster();
    if (launch.getPersistent()) {
      json::Value clusters =
          json::Array{"floordiv", json::Array{"sm_count"}, cluster};
      // An empty grid would be skipped, and leave the results unwritten.
      if (cluster > 1)
        clusters = json::Array{"max", std::move(clusters), 1};
      uint64_t each = cluster * std::max<uint64_t>(launch.getBlocks(), 1);
      blocks = json::Array{"min", std::move(blocks),
                           json::Array{"mul", std::move(clusters), each}};
    }
    return json::Array{std::move(blocks), 1, 1};
  }

  json::Value exportLaunch(PlanLaunchOp launch, ArrayRef<int64_t> when) const {
    DenseI64ArrayAttr block = launch.getBlockAttr();
    json::Array parameters;
    for (Value parameter : launch.getParameters())
      parameters.push_back(exportParameter(parameter));
    json::Object result{
        {"symbol", launch.getKernel().getLeafReference().str()},
        {"domain", launch.getDomain()
                       ? exportExprs(launch.getDomainAttr().getValue())
                       : json::Array()},
        {"grid", exportGrid(launch)},
        {"block", block ? json::Array(block.asArrayRef())
                        : json::Array{launch.getThreads(), 1, 1}},
        {"cluster", json::Array{launch.getCluster(), 1, 1}},
        {"shared_bytes", launch.getSharedBytes()},
        {"dependent", launch.getDependent()},
        {"parameters", std::move(parameters)}};
    if (launch.getWhen() || launch.getMultiples())
      result["when"] = exportCondition(launch, when);
    if (launch.getUnproven() || launch.getPortable())
      result["path"] = launch.getPortable() ? "portable" : "unproven";
    return result;
  }

  DenseMap<Value, int64_t> numbers;
};

json::Value exportProbe(PlanProbeOp probe, json::Object function) {
  std::string schedule;
  llvm::raw_string_ostream(schedule) << probe.getSchedule();
  json::Array values;
  for (auto each : probe.getValues().getAsRange<DenseI64ArrayAttr>())
    values.push_back(json::Array(each.asArrayRef()));
  function["schedule"] = std::move(schedule);
  function["values"] = std::move(values);
  return function;
}

StringRef findChipName(ModuleOp module) {
  for (auto kernels : module.getOps<gpu::GPUModuleOp>())
    if (ArrayAttr targets = kernels.getTargetsAttr())
      for (Attribute target : targets)
        if (auto nvvm = dyn_cast<NVVM::NVVMTargetAttr>(target))
          return nvvm.getChip();
  return kDefaultChip;
}

} // namespace

std::string qgemm::getNameInPlan(StringRef symbol) {
  if (json::isUTF8(symbol) && !symbol.contains('\0'))
    return symbol.str();
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printEscapedString(symbol, stream);
  return escaped;
}

func::FuncOp qgemm::findSource(ModuleOp module, StringRef name) {
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isExternal() && getNameInPlan(function.getSymName()) == name)
      return function;
  return nullptr;
}

FailureOr<std::string> qgemm::exportPlan(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (awaitsLowering(function))
      return function.emitOpError("is not lowered; run --qgemm-lower-to-nvvm");
  for (auto binary : module.getOps<gpu::BinaryOp>())
    if (llvm::any_of(module.getOps<PlanOp>(), [&](PlanOp plan) {
          return llvm::any_of(plan.getOps<PlanLaunchOp>(), [&](auto launch) {
            return launch.getKernel().getRootReference() == binary.getName();
          });
        }))
      return binary.emitOpError("hides the kernels of a plan; export the plan "
                                "before --gpu-module-to-binary");
  json::Array functions, probes;
  llvm::StringSet<> names;
  for (auto plan : module.getOps<PlanOp>()) {
    if (std::string name = getNameInPlan(plan.getSymName());
        !names.insert(name).second)
      return emitError(plan.getLoc())
             << "expected functions with different names, but got '" << name
             << "' twice";
    FailureOr<json::Object> function = FunctionExporter().run(plan);
    if (failed(function))
      return failure();
    if (auto marks = plan.getOps<PlanProbeOp>(); !marks.empty())
      probes.push_back(exportProbe(*marks.begin(), std::move(*function)));
    else
      functions.push_back(std::move(*function));
  }
  json::Object root{{"format", "qgemm.plan"},
                    {"version", findVersion(module)},
                    {"chip", findChipName(module)},
                    {"functions", std::move(functions)}};
  if (!probes.empty())
    root["probes"] = std::move(probes);
  return llvm::formatv("{0:2}\n", json::Value(std::move(root))).str();
}

FailureOr<std::string> qgemm::exportSignatures(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = module.clone();
  PassManager manager(module.getContext());
  manager.addPass(createRecognizePass());
  manager.addPass(createNormalizePass());
  manager.addPass(createExpandQuantizationPass());
  if (failed(manager.run(*copy)))
    return failure();
  for (auto function : llvm::to_vector(copy->getOps<func::FuncOp>())) {
    if (!isTensorFunction(function))
      continue;
    FailureOr<Shapes> shapes = Shapes::infer(function);
    if (failed(shapes))
      return failure();
    if (failed(buildSignature(function, *shapes)))
      return failure();
    function.erase();
  }
  return exportPlan(*copy);
}
