// The file of tuned schedules; docs/guide/tuning.md gives its format.
#ifndef QGEMM_SCHEDULING_TUNINGFILE_H
#define QGEMM_SCHEDULING_TUNINGFILE_H

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

namespace mlir::qgemm {

/// Names the file for callers who name none.
constexpr llvm::StringLiteral kTuningVariable = "QGEMM_TUNING";

struct TuningEntry {
  /// One for each matmul, as MLIR text; empty where the compiler chooses.
  std::vector<std::string> schedules;
  unsigned line;
};

/// The last entry for each key. A line that is no entry costs only a warning.
llvm::StringMap<TuningEntry> parseTuningFile(
    llvm::StringRef text,
    llvm::function_ref<void(unsigned line, const llvm::Twine &)> warn);

/// Creates the file if need be, and returns its text. Fails if entries could
/// not be stored in it.
llvm::Expected<std::string> prepareTuningFile(llvm::StringRef path);

/// Replaces the entry for `key`, and keeps every other line. Readers see the
/// old file or the new one, and writers take turns. `notes` are for people.
llvm::Error storeTuningEntry(llvm::StringRef path, llvm::StringRef key,
                             llvm::ArrayRef<std::string> schedules,
                             llvm::json::Object notes);

} // namespace mlir::qgemm

#endif // QGEMM_SCHEDULING_TUNINGFILE_H
