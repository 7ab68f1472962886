#include "qgemm/Scheduling/TuningFile.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <sys/file.h>
#include <unistd.h>

using namespace llvm;
using namespace mlir::qgemm;
namespace fs = sys::fs;

static constexpr StringLiteral kFormat = "qgemm.tuning";
static constexpr int64_t kVersion = 1;

namespace {
struct Line {
  std::string format;
  int64_t version;
  std::string key;
  std::vector<std::string> schedules;
};
} // namespace

static Expected<Line> parseLine(StringRef text) {
  // The parser recurses, and an entry is flat.
  constexpr size_t kMaxBrackets = 256;
  if (size_t count = text.count('[') + text.count('{'); count > kMaxBrackets)
    return createStringError("expected at most %zu brackets, but got %zu",
                             kMaxBrackets, count);
  Expected<json::Value> value = json::parse(text);
  if (!value)
    return createStringError("expected JSON, but got " +
                             toString(value.takeError()));
  Line line = {};
  json::Path::Root root("entry");
  json::ObjectMapper fields(*value, root);
  if (!fields || !fields.map("format", line.format) ||
      !fields.map("version", line.version))
    return root.getError();
  if (line.format != kFormat || line.version != kVersion)
    return createStringError("expected version " + Twine(kVersion) + " of " +
                             kFormat + ", but got version " +
                             Twine(line.version) + " of " + line.format);
  if (!fields.map("key", line.key) || !fields.map("schedules", line.schedules))
    return root.getError();
  return line;
}

StringMap<TuningEntry>
mlir::qgemm::parseTuningFile(StringRef text,
                             function_ref<void(unsigned, const Twine &)> warn) {
  // A file of another kind would fill the screen.
  constexpr unsigned kMaxWarnings = 10;
  StringMap<TuningEntry> entries;
  unsigned number = 0, warnings = 0;
  text.consume_front("\xef\xbb\xbf");
  for (StringRef part : split(text, '\n')) {
    ++number;
    if (part.trim().empty())
      continue;
    Expected<Line> line = parseLine(part);
    if (line) {
      entries[line->key] = {std::move(line->schedules), number};
      continue;
    }
    std::string problem = toString(line.takeError());
    if (++warnings <= kMaxWarnings)
      warn(number, "ignoring this line of tuned schedules: " + problem);
  }
  return entries;
}

static Error cannotWrite(StringRef path, const Twine &reason) {
  return createStringError(path + ": error: cannot write the file: " + reason);
}

static Error cannotWrite(StringRef path, std::error_code code) {
  return cannotWrite(path, code.message());
}

static std::error_code writeDurably(int file, StringRef text) {
  raw_fd_ostream stream(file, /*shouldClose=*/true);
  stream << text;
  stream.flush();
  std::error_code code = fsync(file) ? errnoAsErrorCode() : std::error_code();
  stream.close();
  if (stream.has_error())
    code = stream.error();
  stream.clear_error();
  return code;
}

/// Unlike `fs::TempFile`, this leaves the host program's signals alone.
static std::error_code replaceFile(StringRef path, StringRef text,
                                   fs::perms mode) {
  SmallString<128> real, draft;
  if (std::error_code code = fs::real_path(path, real))
    return code;
  int file = -1;
  if (std::error_code code =
          fs::createUniqueFile(real + ".%%%%%%%%", file, draft))
    return code;
  std::error_code code = writeDurably(file, text);
  if (!code)
    code = fs::setPermissions(draft, mode);
  if (!code)
    code = fs::rename(draft, real);
  if (code)
    (void)fs::remove(draft);
  return code;
}

/// Replaces the file's text by what `edit` makes of it, under a lock.
static Error editFile(StringRef path,
                      function_ref<std::string(StringRef)> edit) {
  while (true) {
    int file = -1;
    if (std::error_code code = fs::openFileForReadWrite(
            path, file, fs::CD_OpenAlways, fs::OF_None))
      return cannotWrite(path, code);
    scope_exit unlock([&] { close(file); });
    if (sys::RetryAfterSignal(-1, flock, file, LOCK_EX))
      return cannotWrite(path, errnoAsErrorCode());
    fs::file_status locked, named;
    if (std::error_code code = fs::status(file, locked))
      return cannotWrite(path, code);
    if (!fs::is_regular_file(locked))
      return cannotWrite(path, "it is not a regular file");
    // The writer that held the lock has put another file in its place.
    if (fs::status(path, named) || !fs::equivalent(locked, named))
      continue;

    auto buffer = MemoryBuffer::getOpenFile(file, path, locked.getSize(), false,
                                            /*IsVolatile=*/true);
    if (!buffer)
      return cannotWrite(path, buffer.getError());
    StringRef text = (*buffer)->getBuffer();
    if (!text.trim().empty() && !text.contains(kFormat))
      return createStringError(path + ": error: expected a file of tuned "
                                      "schedules, but got one of another kind");
    std::error_code code = replaceFile(path, edit(text), locked.permissions());
    return code ? cannotWrite(path, code) : Error::success();
  }
}

Expected<std::string> mlir::qgemm::prepareTuningFile(StringRef path) {
  std::string contents;
  if (Error error =
          editFile(path, [&](StringRef text) { return contents = text.str(); }))
    return error;
  return contents;
}

Error mlir::qgemm::storeTuningEntry(StringRef path, StringRef key,
                                    ArrayRef<std::string> schedules,
                                    json::Object notes) {
  return editFile(path, [&](StringRef text) {
    std::string result;
    raw_string_ostream stream(result);
    for (StringRef part : split(text, '\n')) {
      std::optional<Line> line = expectedToOptional(parseLine(part));
      if (!part.empty() && (!line || line->key != key))
        stream << part << "\n";
    }
    json::OStream entry(stream);
    entry.object([&] {
      entry.attribute("format", kFormat);
      entry.attribute("version", kVersion);
      entry.attribute("key", key);
      entry.attribute("schedules", json::Array(schedules));
      entry.attribute("notes", std::move(notes));
    });
    stream << "\n";
    return result;
  });
}
