#include "qgemm/Utils/Parallel.h"

#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/ThreadPool.h"

#include <mutex>

using namespace mlir;

/// Where the diagnostics of this thread's op wait.
static thread_local std::vector<Diagnostic> *held = nullptr;

LogicalResult
qgemm::transformEach(ArrayRef<Operation *> ops,
                     function_ref<LogicalResult(Operation *)> transform) {
  if (ops.empty())
    return success();
  MLIRContext *context = ops.front()->getContext();
  if (!context->isMultithreadingEnabled() || ops.size() == 1)
    return success(llvm::all_of(
        ops, [&](Operation *op) { return succeeded(transform(op)); }));

  // MLIR's own loop would report a fault once for each kernel that shares it.
  struct Outcome {
    std::vector<Diagnostic> diagnostics;
    bool hasFailed = false;
  };
  std::vector<Outcome> outcomes(ops.size());
  {
    ScopedDiagnosticHandler handler(context, [](Diagnostic &diagnostic) {
      if (held)
        held->push_back(std::move(diagnostic));
      return success(held);
    });
    llvm::ThreadPoolTaskGroup tasks(context->getThreadPool());
    for (size_t number : llvm::seq(ops.size()))
      tasks.async([&, number] {
        llvm::SaveAndRestore own(held, &outcomes[number].diagnostics);
        outcomes[number].hasFailed = failed(transform(ops[number]));
      });
    tasks.wait();
  }
  for (Outcome &outcome : outcomes) {
    for (Diagnostic &diagnostic : outcome.diagnostics)
      context->getDiagEngine().emit(std::move(diagnostic));
    if (outcome.hasFailed)
      return failure();
  }
  return success();
}

LLVM::GlobalOp
qgemm::findOrAddGlobal(Operation *op, StringRef name,
                       function_ref<LLVM::GlobalOp(OpBuilder &)> build) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  // They lead the module by name, whichever thread came first.
  Block &body = SymbolTable::getNearestSymbolTable(op)->getRegion(0).front();
  Block::iterator place = llvm::find_if(body, [&](Operation &each) {
    auto global = dyn_cast<LLVM::GlobalOp>(each);
    return !global || (global.getSymName().starts_with("qgemm_") &&
                       global.getSymName() >= name);
  });
  if (auto known = dyn_cast<LLVM::GlobalOp>(*place);
      known && known.getSymName() == name)
    return known;
  OpBuilder builder(&body, place);
  return build(builder);
}
