#include "qgemm/Scheduling/Variant.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Analysis/Shapes.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"
#include "llvm/Support/Threading.h"

using namespace mlir;
using namespace mlir::qgemm;

std::optional<VariantRange> VariantRange::of(func::FuncOp variant) {
  auto range = variant->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
  if (!range || range.size() < 2)
    return std::nullopt;
  return VariantRange{range[0], range[1],
                      range.size() > 2 ? std::optional(range[2])
                                       : std::nullopt};
}

StringRef qgemm::getOriginalName(func::FuncOp variant) {
  auto original = variant->getAttrOfType<StringAttr>(kCopyOfAttr);
  return original ? original.getValue() : variant.getSymName();
}

func::FuncOp qgemm::copyForRange(func::FuncOp variant, int64_t most) {
  StringRef name = getOriginalName(variant);
  func::FuncOp copy = variant.clone();
  copy.setSymName((name + "_to_" + Twine(most)).str());
  copy->setAttr(kCopyOfAttr, StringAttr::get(variant.getContext(), name));
  return copy;
}

std::string qgemm::getTuningKey(func::FuncOp variant, StringRef chip) {
  OwningOpRef<func::FuncOp> copy = variant.clone();
  copy->setSymName("f");
  copy->setPublic();
  copy->removeArgAttrsAttr();
  copy->removeResAttrsAttr();
  Operation *op = *copy;
  for (NamedAttribute attr : llvm::to_vector(op->getDiscardableAttrs()))
    if (isa<StringAttr, SymbolRefAttr>(attr.getValue()) ||
        attr.getName() == kDispatchAttr || attr.getName() == kMultiplesAttr ||
        attr.getName() == kSkipUnusedRowsAttrName)
      op->removeDiscardableAttr(attr.getName());

  // Each flag is set, since the command line gives their defaults.
  constexpr int64_t kLargestConstant = 16;
  std::string text = (chip + "\n").str();
  llvm::raw_string_ostream stream(text);
  op->print(stream, OpPrintingFlags()
                        .printGenericOpForm()
                        .useLocalScope()
                        .enableDebugInfo(false)
                        .elideLargeElementsAttrs(kLargestConstant)
                        .printLargeElementsAttrWithHex(-1)
                        .printNameLocAsPrefix(false)
                        .printUniqueSSAIDs(false)
                        .printValueUsers(false)
                        .skipRegions(false));
  auto digest = llvm::SHA256::hash(llvm::arrayRefFromStringRef(text));
  return llvm::toHex(ArrayRef(digest).take_front(16), /*LowerCase=*/true);
}

SmallVector<func::FuncOp> qgemm::getVariants(ModuleOp module) {
  llvm::MapVector<StringRef, SmallVector<func::FuncOp>> byFunction;
  for (auto variant : module.getOps<func::FuncOp>())
    if (isTensorFunction(variant) && !getMatmuls(variant).empty() &&
        !variant->hasAttr(kRaggedAttr))
      byFunction[getOriginalName(variant)].push_back(variant);
  auto getLeast = [](func::FuncOp variant) {
    return VariantRange::of(variant).value_or(VariantRange()).least;
  };
  SmallVector<func::FuncOp> variants;
  for (auto &[name, copies] : byFunction) {
    llvm::sort(copies, [&](func::FuncOp a, func::FuncOp b) {
      return getLeast(a) < getLeast(b);
    });
    variants.append(copies);
  }
  return variants;
}

SmallVector<MatmulOp> qgemm::getMatmuls(func::FuncOp variant) {
  return llvm::to_vector(variant.getOps<MatmulOp>());
}

size_t qgemm::numberMatmuls(func::FuncOp variant) {
  Builder builder(variant);
  int64_t count = 0;
  for (MatmulOp op : variant.getOps<MatmulOp>())
    op->setLoc(builder.getFusedLoc(op.getLoc(), builder.getIndexAttr(count++)));
  return count;
}

std::optional<size_t> qgemm::findMatmulNumber(Operation *op, size_t count) {
  auto numbered = op->getLoc()->findInstanceOf<FusedLocWith<IntegerAttr>>();
  if (!numbered || numbered.getMetadata().getValue().uge(count))
    return std::nullopt;
  return numbered.getMetadata().getValue().getZExtValue();
}

StringRef qgemm::findTuningObstacle(MatmulOp op) {
  if (ScheduleAttr::of(op) || ScheduleAttr::of(op->getParentOp()))
    return "it has a schedule of its own";
  if (isBatchInvariant(op))
    return "it is batch-invariant";
  return "";
}

void qgemm::attachSchedules(func::FuncOp variant,
                            ArrayRef<ScheduleAttr> schedules) {
  for (auto [op, schedule] : llvm::zip(getMatmuls(variant), schedules))
    if (schedule && findTuningObstacle(op).empty())
      op->setAttr(ScheduleAttr::kAttrName, schedule);
}

OwningOpRef<ModuleOp> qgemm::isolate(func::FuncOp variant,
                                     ArrayRef<ScheduleAttr> schedules) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(variant.getLoc());
  func::FuncOp copy = variant.clone();
  copy->removeAttr(kCopyOfAttr);
  module->push_back(copy);
  attachSchedules(copy, schedules);
  return module;
}

DiagnosticTrap::DiagnosticTrap(MLIRContext *context)
    : handler(context,
              [this, thread = llvm::get_threadid()](Diagnostic &diagnostic) {
                if (llvm::get_threadid() != thread)
                  return failure();
                if (diagnostic.getSeverity() == DiagnosticSeverity::Error &&
                    error.empty())
                  error = diagnostic.str();
                return success();
              }) {}
