#include "qgemm/Scheduling/ApplyTuning.h"

#include "qgemm/Scheduling/Variant.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"

namespace mlir::qgemm {
#define GEN_PASS_DECL_APPLYTUNINGPASS
#define GEN_PASS_DEF_APPLYTUNINGPASS
#include "qgemm/Scheduling/TuningPasses.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;

/// Other text never reaches MLIR's parser, which recurses without a limit.
static bool looksLikeSchedule(StringRef text) {
  return text.consume_front("#qgemm.schedule<") && text.consume_back(">") &&
         llvm::all_of(text, [](char c) {
           return llvm::isAlnum(c) || StringRef("_=, ").contains(c);
         });
}

llvm::Expected<SmallVector<ScheduleAttr>>
qgemm::tryTuningEntry(const TuningEntry &entry, func::FuncOp variant,
                      const Card &card, TrialBuilder buildTrial) {
  if (size_t count = getMatmuls(variant).size();
      count != entry.schedules.size())
    return createStringError("expected %zu schedules, but got %zu", count,
                             entry.schedules.size());
  MLIRContext *context = variant.getContext();
  DiagnosticTrap trap(context);
  SmallVector<ScheduleAttr> schedules;
  for (const std::string &text : entry.schedules) {
    ScheduleAttr &schedule = schedules.emplace_back();
    if (looksLikeSchedule(text))
      schedule =
          dyn_cast_if_present<ScheduleAttr>(parseAttribute(text, context));
    if (!schedule && !text.empty())
      return createStringError("expected a schedule, but got '" + text + "'" +
                               (trap.error.empty() ? "" : ": ") + trap.error);
  }

  PassManager manager = PassManager::on<ModuleOp>(context);
  buildTrial(manager, card);
  if (failed(manager.run(*isolate(variant, schedules))) || !trap.error.empty())
    return createStringError(Twine(trap.error));
  return schedules;
}

namespace {

class ApplyTuning : public qgemm::impl::ApplyTuningPassBase<ApplyTuning> {
public:
  ApplyTuning(const ApplyTuningOptions &options, TrialBuilder buildTrial)
      : card(options.card), text(options.text), buildTrial(buildTrial) {
    chip = options.card.chip;
    if (options.file)
      file = *options.file;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager trial(ModuleOp::getOperationName());
    buildTrial(trial, getCard());
    trial.getDependentDialects(registry);
  }

  void runOnOperation() override {
    std::string path =
        file.hasValue()
            ? file.getValue()
            : llvm::sys::Process::GetEnv(kTuningVariable).value_or("");
    if (text)
      return apply(path, *text);
    if (path.empty())
      return;
    auto buffer = llvm::MemoryBuffer::getFile(path);
    if (buffer)
      return apply(path, (*buffer)->getBuffer());
    // The variable may well be set before the first tuning.
    (file.hasValue() ? emitError(locate(path, 0))
                     : emitWarning(locate(path, 0)))
        << "cannot read the tuned schedules: " << buffer.getError().message();
    if (file.hasValue())
      signalPassFailure();
  }

private:
  Card getCard() const { return {chip, card.smCount, card.name}; }

  Location locate(StringRef path, unsigned line) {
    return FileLineColLoc::get(&getContext(), path, line, line ? 1 : 0);
  }

  void apply(StringRef path, StringRef contents) {
    auto warn = [&](unsigned line, const Twine &message) {
      emitWarning(locate(path, line), message);
    };
    llvm::StringMap<TuningEntry> entries = parseTuningFile(contents, warn);
    if (entries.empty())
      return;
    for (func::FuncOp variant : getVariants(getOperation())) {
      auto found = entries.find(getTuningKey(variant, chip));
      if (found == entries.end())
        continue;
      if (auto schedules =
              tryTuningEntry(found->second, variant, getCard(), buildTrial))
        attachSchedules(variant, *schedules);
      else
        warn(found->second.line, "ignoring the tuned schedules of '" +
                                     getOriginalName(variant) +
                                     "': " + toString(schedules.takeError()));
    }
  }

  Card card;
  std::optional<std::string> text;
  TrialBuilder buildTrial;
};

} // namespace

std::unique_ptr<Pass>
qgemm::createApplyTuningPass(const ApplyTuningOptions &options,
                             TrialBuilder buildTrial) {
  return std::make_unique<ApplyTuning>(options, buildTrial);
}
