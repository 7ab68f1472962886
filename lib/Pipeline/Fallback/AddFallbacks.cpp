#include "ProbeBuilder.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Launch.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Dialect/FusionOps.h"
#include "qgemm/Pipeline/Passes.h"
#include "qgemm/Pipeline/Stages.h"
#include "qgemm/Scheduling/AtomList.h"
#include "qgemm/Scheduling/Passes.h"
#include "qgemm/Scheduling/Variant.h"
#include "qgemm/Transforms/Passes.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_ADDFALLBACKSPASS
#define GEN_PASS_DEF_RELEASEFALLBACKSPASS
#include "qgemm/Pipeline/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

using OwnedFunction = OwningOpRef<func::FuncOp>;

/// Tells this pass's use of `qgemm.skip` from others.
constexpr StringLiteral kScheduled = "scheduled";

enum class Stage : uint8_t { Factored, Placed, Scheduled };

/// The operand types of the first product in `root`.
SmallVector<Type, 2> getMultipliedTypes(Operation *root) {
  SmallVector<Type, 2> types;
  root->walk([&](ProductOp product) {
    types = {product.getCodeType(0), product.getCodeType(1)};
    return WalkResult::interrupt();
  });
  return types;
}

std::string print(const Probe &probe) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  probe.function.get().print(
      stream, OpPrintingFlags().useLocalScope().enableDebugInfo(false));
  stream << probe.values;
  return text;
}

class FallbackAdder {
public:
  FallbackAdder(ModuleOp module, Card card, const Chip &chip,
                ArrayRef<Atom> unproven)
      : module(module), symbols(module), builder(module.getContext()),
        card(std::move(card)), chip(chip), unproven(unproven) {}

  LogicalResult run() {
    for (func::FuncOp variant : getVariants(module))
      if (failed(guard(variant)))
        return failure();
    if (!fallbacks.empty())
      module->setAttr(kFallbacksAttr, builder.getArrayAttr(fallbacks));
    return success();
  }

private:
  /// A copy of `function` at that stage, or null. The user sees no diagnostic.
  OwnedFunction lower(func::FuncOp function, Stage stage) {
    OwningOpRef<ModuleOp> copy = isolate(function, {});
    PassManager manager = PassManager::on<ModuleOp>(module.getContext());
    if (stage == Stage::Scheduled)
      buildSchedulingStage(manager, card);
    else
      manager.addPass(createFactorZeroPointsPass({card.chip}));
    if (stage == Stage::Placed)
      manager.addPass(createPlaceScalesPass({card.chip}));
    if (!succeeds(manager, *copy))
      return nullptr;
    func::FuncOp lowered = *copy->getOps<func::FuncOp>().begin();
    lowered->remove();
    return lowered;
  }

  bool becomesKernels(func::FuncOp function) {
    PassManager manager = PassManager::on<ModuleOp>(module.getContext());
    buildKernelStages(manager, card);
    return succeeds(manager, *isolate(function, {}));
  }

  bool succeeds(PassManager &manager, ModuleOp copy) {
    DiagnosticTrap trap(module.getContext());
    if (succeeded(verify(copy)) && succeeded(manager.run(copy)))
      return true;
    problem = trap.error;
    return false;
  }

  std::optional<Atom> findUnproven(func::FuncOp lowered) const {
    std::optional<Atom> found;
    lowered.walk([&](ProductOp product) {
      if (llvm::is_contained(unproven, product.getAtom()))
        found = product.getAtom();
    });
    return found;
  }

  /// A scheduled copy that takes no unproven atom, or null.
  OwnedFunction makePortable(func::FuncOp function) {
    OwnedFunction copy = function.clone();
    (*copy)->setAttr(kPortableAttr, builder.getUnitAttr());
    copy->walk([&](Operation *op) {
      ScheduleAttr own = ScheduleAttr::of(op);
      if (own &&
          (!own.getAtom() || llvm::is_contained(unproven, *own.getAtom())))
        op->removeAttr(ScheduleAttr::kAttrName);
    });
    // If the compiler's own choice fails, every other atom gets a try.
    SmallVector<std::optional<Atom>> choices = {std::nullopt};
    for (Atom atom : listTensorAtoms(&chip))
      if (!llvm::is_contained(unproven, atom))
        choices.push_back(atom);
    choices.push_back(Atom::Fma);
    for (std::optional<Atom> atom : choices) {
      if (atom)
        (*copy)->setAttr(ScheduleAttr::kAttrName,
                         ScheduleAttr::get(module.getContext(), atom));
      OwnedFunction scheduled = lower(*copy, Stage::Scheduled);
      if (scheduled && !findUnproven(*scheduled))
        return scheduled;
    }
    return nullptr;
  }

  /// The launches that take an unproven atom, in terms of `function`'s matmuls.
  FailureOr<SmallVector<ProductLaunch>> findLaunches(func::FuncOp function) {
    SmallVector<MatmulOp> matmuls = getMatmuls(function);
    OwnedFunction tagged = function.clone();
    numberMatmuls(*tagged);
    OwnedFunction scheduled = lower(*tagged, Stage::Scheduled);
    if (!scheduled)
      return failure();
    FailureOr<Shapes> shapes = Shapes::infer(*scheduled);
    if (failed(shapes))
      return failure();

    SmallVector<ProductLaunch> launches;
    for (FusionOp fusion : scheduled->getOps<FusionOp>()) {
      ScheduleAttr schedule = ScheduleAttr::of(fusion);
      if (!llvm::is_contained(unproven, schedule.getAtom()))
        continue;
      FailureOr<Launch> launch = Launch::trace(fusion, *shapes);
      if (failed(launch))
        return failure();
      SetVector<std::pair<size_t, AffineMap>> accumulators;
      for (auto [product, map] : launch->products)
        if (std::optional<size_t> number =
                findMatmulNumber(product.getDefiningOp(), matmuls.size()))
          accumulators.insert({*number, map});
      launches.push_back(
          {llvm::map_to_vector<2>(
               accumulators, [&](auto each) { return matmuls[each.first]; }),
           schedule,
           getConstant(launch->domain[1]).value_or(ShapedType::kDynamic),
           getMultipliedTypes(fusion)});
    }
    return launches;
  }

  /// Adds a probe that takes `schedule`, unless there is one already.
  bool addProbe(const ProductLaunch &launch, ScheduleAttr schedule) {
    Probe probe = buildProbe(launch);
    (*probe.function)->setAttr(ScheduleAttr::kAttrName, schedule);
    OwnedFunction scheduled = lower(*probe.function, Stage::Scheduled);
    if (!scheduled)
      return false;
    if (!findUnproven(*scheduled) ||
        getMultipliedTypes(*scheduled) != launch.types) {
      problem = "it would take another instruction";
      return false;
    }
    std::string key = print(probe);
    if (knownProbes.contains(key))
      return true;
    if (!becomesKernels(*probe.function))
      return false;
    OwnedFunction portable = makePortable(*probe.function);
    if (!portable)
      return false;
    knownProbes.insert(key);
    scheduled->walk([&](ProductOp product) {
      schedule = ScheduleAttr::of(product->getParentOp());
    });
    StringAttr name = symbols.insert(hide(scheduled.release()));
    addCopy(std::move(portable), name,
            {builder.getNamedAttr(kScheduleKey, schedule),
             builder.getNamedAttr(kValuesKey, probe.values)});
    return true;
  }

  /// Where a small case cannot have the whole launch's form, it has less of it.
  bool addProbes(const ProductLaunch &launch) {
    if (launch.matmuls.empty()) {
      problem = "it does not come from a qgemm.matmul";
      return false;
    }
    return addProbe(launch, launch.schedule) ||
           llvm::all_of(launch.matmuls, [&](MatmulOp op) {
             ProductLaunch alone = {
                 {op}, launch.schedule, launch.columns, launch.types};
             return addProbe(alone, launch.schedule) ||
                    addProbe(alone,
                             ScheduleAttr::get(module.getContext(),
                                               launch.schedule.getAtom()));
           });
  }

  func::FuncOp hide(func::FuncOp scheduled) {
    scheduled->setAttr(kSkipAttrName, builder.getStringAttr(kScheduled));
    return scheduled;
  }

  void addCopy(OwnedFunction copy, StringAttr original,
               SmallVector<NamedAttribute> entry) {
    copy->setSymName((copy->getSymName() + "_portable").str());
    entry.push_back(builder.getNamedAttr(kPortableKey,
                                         symbols.insert(hide(copy.release()))));
    entry.push_back(builder.getNamedAttr(kOriginalKey, original));
    fallbacks.push_back(builder.getDictionaryAttr(entry));
  }

  LogicalResult guard(func::FuncOp variant) {
    OwnedFunction placed = lower(variant, Stage::Placed);
    std::optional<Atom> atom = placed ? findUnproven(*placed) : std::nullopt;
    if (!atom)
      return success();
    OwnedFunction factored = lower(variant, Stage::Factored);
    FailureOr<SmallVector<ProductLaunch>> launches = findLaunches(*factored);
    // The passes to come tell the user what is wrong with such a function.
    if (failed(launches) || launches->empty())
      return success();

    OwnedFunction portable = makePortable(variant);
    if (!portable)
      return emitError(variant.getLoc())
             << "expected a version of this function without "
             << stringifyAtom(*atom)
             << ", which has never run on a GPU, but it fails: " << problem;
    if (llvm::all_of(*launches,
                     [&](const auto &launch) { return addProbes(launch); })) {
      addCopy(std::move(portable),
              builder.getStringAttr(getOriginalName(variant)), {});
      return success();
    }
    StringAttr reason = builder.getStringAttr(
        "this function does without " + stringifyAtom(*atom) +
        ", which has never run on a GPU, because no small case can check it: " +
        problem);
    emitWarning(variant.getLoc(), reason.getValue());
    module->setAttr(kWithheldAttr, reason);
    hide(variant).getBody().takeBody(portable->getBody());
    return success();
  }

  ModuleOp module;
  SymbolTable symbols;
  Builder builder;
  Card card;
  const Chip &chip;
  ArrayRef<Atom> unproven;
  /// Why the last trial failed.
  std::string problem;
  llvm::StringSet<> knownProbes;
  SmallVector<Attribute> fallbacks;
};

struct AddFallbacks : qgemm::impl::AddFallbacksPassBase<AddFallbacks> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager trial(ModuleOp::getOperationName());
    buildKernelStages(trial, {chip, smCount, card});
    trial.getDependentDialects(registry);
  }

  void runOnOperation() override {
    Location loc = getOperation().getLoc();
    const Chip *target = findChip(chip, loc);
    if (!target)
      return signalPassFailure();
    std::optional<Atom> named = symbolizeAtom(unproven);
    if (!unproven.empty() && !llvm::is_contained(listTensorAtoms(), named)) {
      emitError(loc) << "expected an atom other than fma to treat as unproven, "
                        "but got '"
                     << unproven << "'";
      return signalPassFailure();
    }
    SmallVector<Atom> atoms;
    for (Atom atom : listTensorAtoms(target))
      if (!isProven(atom) || atom == named)
        atoms.push_back(atom);
    if (atoms.empty())
      return markAllAnalysesPreserved();
    if (failed(
            FallbackAdder(getOperation(), {chip, smCount, card}, *target, atoms)
                .run()))
      signalPassFailure();
  }
};

struct ReleaseFallbacks
    : qgemm::impl::ReleaseFallbacksPassBase<ReleaseFallbacks> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function->getAttr(kSkipAttrName) ==
          StringAttr::get(&getContext(), kScheduled))
        function->removeAttr(kSkipAttrName);
    markAllAnalysesPreserved();
  }
};

} // namespace
