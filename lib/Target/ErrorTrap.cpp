#include "ErrorTrap.h"

#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <csetjmp>
#include <mutex>

namespace {

class ErrorTrap {
public:
  explicit ErrorTrap(llvm::LLVMContext &context)
      : context(context), previous(context.getDiagnosticHandler()) {
    context.setDiagnosticHandler(std::make_unique<llvm::DiagnosticHandler>());
    context.setDiagnosticHandlerCallBack(handleDiagnostic, this);
    std::lock_guard lock(mutex);
    if (users++ == 0)
      llvm::install_fatal_error_handler(handleFatalError);
  }

  ~ErrorTrap() {
    context.setDiagnosticHandler(std::move(previous));
    std::lock_guard lock(mutex);
    if (--users == 0)
      llvm::remove_fatal_error_handler();
  }

  std::string run(llvm::function_ref<void()> work) {
    const void *stack = llvm::SavePrettyStackState();
    active = this;
    if (setjmp(escape) == 0)
      work();
    active = nullptr;
    llvm::RestorePrettyStackState(stack);
    return message;
  }

private:
  static void handleDiagnostic(const llvm::DiagnosticInfo *info, void *self) {
    std::string &message = static_cast<ErrorTrap *>(self)->message;
    if (info->getSeverity() != llvm::DS_Error || !message.empty())
      return;
    llvm::raw_string_ostream stream(message);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info->print(printer);
  }

  static void handleFatalError(void *, const char *reason, bool) {
    if (!active) { // The error belongs to another user of LLVM.
      llvm::errs() << "LLVM ERROR: " << reason << "\n";
      return;
    }
    if (active->message.empty())
      active->message = reason;
    std::longjmp(active->escape, 1);
  }

  static inline std::mutex mutex;
  static inline unsigned users = 0;
  static inline thread_local ErrorTrap *active = nullptr;

  llvm::LLVMContext &context;
  std::unique_ptr<llvm::DiagnosticHandler> previous;
  std::string message;
  std::jmp_buf escape;
};

} // namespace

std::string mlir::qgemm::trapErrors(llvm::LLVMContext &context,
                                    llvm::function_ref<void()> work) {
  return ErrorTrap(context).run(work);
}
