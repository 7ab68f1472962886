#include "qgemm/Compiler/Schedules.h"

#include "qgemm/Analysis/Gaps.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Target/PlanExport.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;
using namespace mlir::qgemm;
namespace json = llvm::json;

OwningOpRef<ModuleOp> qgemm::makeVariants(ModuleOp source,
                                          const LowerToNVVMOptions &options,
                                          bool merges) {
  OwningOpRef<ModuleOp> variants = source.clone();
  PassManager manager = PassManager::on<ModuleOp>(source.getContext());
  buildVariantStage(manager, options);
  if (merges)
    manager.addPass(
        createMergeRangesPass({options.chip, options.smCount, options.card}));
  if (failed(manager.run(*variants)))
    return nullptr;
  return variants;
}

std::string qgemm::printSchedule(ScheduleAttr schedule) {
  std::string text;
  if (schedule)
    llvm::raw_string_ostream(text) << schedule;
  return text;
}

json::Object qgemm::describeMatmul(MatmulOp op) {
  auto variant = cast<func::FuncOp>(op->getParentOp());
  json::Object description{
      {"function", getNameInPlan(getOriginalName(variant))},
      {"location", nullptr},
      {"range", nullptr}};
  if (auto place = op.getLoc()->findInstanceOf<FileLineColLoc>())
    description["location"] =
        toUTF8(llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(),
                             place.getLine(), place.getColumn())
                   .str());
  if (std::optional<VariantRange> range = VariantRange::of(variant))
    description["range"] = json::Object{
        {"size", range->size}, {"least", range->least}, {"most", range->most}};
  return description;
}

static void describeChoices(func::FuncOp variant, const Forecast &found,
                            json::Array &matmuls) {
  for (auto [op, choice] : llvm::zip(getMatmuls(variant), found.matmuls)) {
    if (!choice.schedule)
      continue;
    bool isFast = choice.schedule.getAtom() != Atom::Fma;
    json::Object matmul = describeMatmul(op);
    matmul["schedule"] = printSchedule(choice.schedule);
    matmul["fast"] = isFast;
    matmul["reason"] = isFast ? json::Value(nullptr) : toUTF8(choice.reason);
    matmuls.push_back(std::move(matmul));
  }
}

FailureOr<std::string>
qgemm::exportSchedules(ModuleOp source, const LowerToNVVMOptions &options) {
  OwningOpRef<ModuleOp> variants =
      makeVariants(source, options, /*merges=*/true);
  if (!variants)
    return failure();
  // For each function, by the start of their range.
  llvm::MapVector<StringRef, std::map<int64_t, json::Array>> pieces;
  for (func::FuncOp variant : getVariants(*variants)) {
    auto found = forecast(variant, {}, getCard(options));
    if (!found)
      return emitError(variant.getLoc(), toString(found.takeError()));
    auto whole = variant->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr);
    for (ArrayRef<int64_t> range :
         listPieces(whole ? whole : ArrayRef<int64_t>(), variant)) {
      if (whole)
        variant->setAttr(kRangeAttr,
                         DenseI64ArrayAttr::get(whole.getContext(), range));
      describeChoices(
          variant, *found,
          pieces[getOriginalName(variant)][range.size() > 1 ? range[1] : 0]);
    }
  }
  json::Array matmuls;
  for (auto &[name, ofFunction] : pieces)
    for (auto &[least, own] : ofFunction)
      matmuls.insert(matmuls.end(), own.begin(), own.end());
  json::Value root = json::Object{{"format", "qgemm.schedules"},
                                  {"version", 1},
                                  {"matmuls", std::move(matmuls)}};
  return llvm::formatv("{0:2}\n", root).str();
}
