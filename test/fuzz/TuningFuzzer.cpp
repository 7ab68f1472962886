// Reads tuning files. A bad line must cost nothing but itself.
#include "Fuzzer.h"

#include "qgemm/Scheduling/TuningFile.h"

using namespace mlir::qgemm;

static void fuzz(std::string_view input) {
  auto ignore = [](unsigned, const llvm::Twine &message) {
    require(!message.str().empty(), "a warning with a text");
  };
  parseTuningFile(input, ignore);
  std::string longer = std::string(input) + R"(
{"format": "qgemm.tuning", "version": 1, "key": "last", "schedules": ["a"]})";
  require(parseTuningFile(longer, ignore).lookup("last").schedules ==
              std::vector<std::string>{"a"},
          "the entry that follows the input");
}
