// Searches the schedules of each variant, one launch after another.
#include "Bench.h"
#include "qgemm/Compiler/Schedules.h"
#include "qgemm/Pipeline/Stages.h"
#include "qgemm/Scheduling/ApplyTuning.h"
#include "qgemm/Scheduling/AtomList.h"
#include "qgemm/Target/PlanExport.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;
namespace json = llvm::json;

namespace {

constexpr size_t kDefaultLimit = 40;
/// Other atoms than the default's get this fraction of the limit.
constexpr size_t kOtherAtomsDivisor = 4;
constexpr int64_t kDefaultExtent = 4096;
/// An atom is dropped if its most promising schedule takes this much longer.
constexpr double kHopeless = 1.5;
/// A smaller gain over the default may be noise.
constexpr double kLeastGain = 1.01;

using Schedules = SmallVector<ScheduleAttr>;

struct Candidate {
  ScheduleAttr schedule;
  std::optional<double> microseconds = std::nullopt;
  std::string problem = "";
};

/// The search for the schedule of the matmuls in one launch.
struct Search {
  /// `schedules`, with `schedule` for each member.
  Schedules assign(Schedules schedules, ScheduleAttr schedule) const {
    for (size_t member : members)
      schedules[member] = schedule;
    return schedules;
  }

  MatmulOp first;
  SmallVector<size_t> members = {};
  /// The default comes first, and those of one atom are neighbours.
  std::vector<Candidate> candidates = {};
  size_t best = 0;
};

class Tuner {
public:
  Tuner(ModuleOp source, Card card, const QGemmTuneOptions &options)
      : source(source), card(std::move(card)), options(options) {}

  Error run();
  std::string takeReport();

private:
  Error openOutput();
  Expected<SmallVector<func::FuncOp>> selectVariants(ModuleOp variants) const;
  std::optional<int64_t> chooseRows(func::FuncOp variant) const;
  SmallVector<int64_t> chooseSizes(func::FuncOp variant, size_t count) const;
  bool isTuned(func::FuncOp variant) const;

  Expected<std::vector<Search>> planSearches(func::FuncOp variant);
  void addCandidates(Search &search, const MatmulChoice &choice) const;
  Error list(Search &search);

  Error tune(func::FuncOp variant, MutableArrayRef<Search> searches);
  Error measure(Search &search, const Schedules &others, Bench &bench,
                const Build &incumbent, Build &winner);
  Error measure(Search &search, size_t index, Bench &bench, const Build &build);
  Error confirm(Search &search, Bench &bench, const Build &incumbent,
                const Build &winner);
  void record(const Search &search, ArrayRef<int64_t> sizes);
  Error say(const Twine &line) const;

  ModuleOp source;
  Card card;
  const QGemmTuneOptions &options;
  QGemmDeviceInfo gpu = {};
  llvm::StringMap<TuningEntry> stored;
  json::Array report;
};

} // namespace

static func::FuncOp getVariant(const Search &search) {
  return cast<func::FuncOp>(search.first->getParentOp());
}

/// Without a range, the first dynamic extent is taken for the rows.
static VariantRange getRange(func::FuncOp variant) {
  return VariantRange::of(variant).value_or(VariantRange{0, 0, std::nullopt});
}

/// Such as "linear, 9 to 16 rows".
static std::string describe(func::FuncOp variant) {
  std::string text = getNameInPlan(getOriginalName(variant));
  std::optional<VariantRange> range = VariantRange::of(variant);
  if (range && range->most)
    text += formatv(", {0} to {1} rows", range->least, *range->most);
  else if (range)
    text += formatv(", {0} rows and more", range->least);
  return text;
}

static std::string describe(MatmulOp op) {
  auto variant = cast<func::FuncOp>(op->getParentOp());
  SmallVector<MatmulOp> matmuls = getMatmuls(variant);
  std::string text = describe(variant);
  if (matmuls.size() > 1)
    text += formatv(", matmul {0}", llvm::find(matmuls, op) - matmuls.begin());
  return text;
}

Error Tuner::say(const Twine &line) const {
  if (options.progress && options.progress(options.context, line.str().c_str()))
    return createStringError("the tuning was stopped");
  return Error::success();
}

Error Tuner::openOutput() {
  if (Error error = toError(qgemmDeviceGetInfo(QGEMM_CURRENT_DEVICE, &gpu)))
    return error;
  card.smCount = card.smCount ? card.smCount : gpu.smCount;
  card.name = card.name.empty() ? gpu.name : card.name;
  Expected<std::string> text = prepareTuningFile(options.output);
  if (!text)
    return text.takeError();
  std::vector<std::string> warnings;
  stored = parseTuningFile(*text, [&](unsigned line, const Twine &message) {
    warnings.push_back(
        formatv("{0}:{1}:1: warning: {2}", options.output, line, message));
  });
  for (const std::string &warning : warnings)
    if (Error error = say(warning))
      return error;
  return Error::success();
}

/// The largest that was asked for in the variant's range, if any.
std::optional<int64_t> Tuner::chooseRows(func::FuncOp variant) const {
  VariantRange range = getRange(variant);
  if (!options.numRows)
    return range.most.value_or(std::max(range.least, kDefaultExtent));
  std::optional<int64_t> largest;
  for (int64_t rows : ArrayRef(options.rows, options.numRows))
    if (range.contains(rows))
      largest = std::max(rows, largest.value_or(rows));
  return largest;
}

SmallVector<int64_t> Tuner::chooseSizes(func::FuncOp variant,
                                        size_t count) const {
  SmallVector<int64_t> sizes(count,
                             options.size ? options.size : kDefaultExtent);
  auto rows = size_t(getRange(variant).size);
  if (rows < count)
    sizes[rows] = chooseRows(variant).value_or(sizes[rows]);
  return sizes;
}

Expected<SmallVector<func::FuncOp>>
Tuner::selectVariants(ModuleOp variants) const {
  SmallVector<func::FuncOp> selected;
  for (func::FuncOp variant : getVariants(variants))
    if (chooseRows(variant) &&
        (!options.function ||
         getNameInPlan(getOriginalName(variant)) == options.function))
      selected.push_back(variant);
  if (!selected.empty())
    return selected;
  if (options.function)
    return createStringError("expected the name of a function with a matmul, "
                             "but got '" +
                             Twine(options.function) + "'");
  return createStringError("expected a function with a matmul, but got none");
}

bool Tuner::isTuned(func::FuncOp variant) const {
  auto found = stored.find(getTuningKey(variant, card.chip));
  return found != stored.end() &&
         llvm::expectedToOptional(
             tryTuningEntry(found->second, variant, card, buildKernelStages));
}

void Tuner::addCandidates(Search &search, const MatmulChoice &choice) const {
  Schedules schedules = {choice.schedule};
  for (ScheduleAttr schedule : choice.candidates)
    if (!llvm::is_contained(schedules, schedule))
      schedules.push_back(schedule);
  size_t limit = options.limit ? options.limit : kDefaultLimit;
  if (!search.candidates.empty())
    limit = llvm::divideCeil(limit, kOtherAtomsDivisor);
  for (ScheduleAttr schedule : ArrayRef(schedules).take_front(limit))
    search.candidates.push_back({schedule});
}

Expected<std::vector<Search>> Tuner::planSearches(func::FuncOp variant) {
  std::optional<int64_t> rows = chooseRows(variant);
  auto defaults = forecast(variant, {}, card, rows);
  if (!defaults)
    return defaults.takeError();
  SmallVector<MatmulOp> matmuls = getMatmuls(variant);
  std::vector<Search> searches;
  for (auto [leader, choice] : llvm::enumerate(defaults->matmuls)) {
    if (!choice.schedule || choice.leader != leader)
      continue;
    Search search = {matmuls[leader]};
    StringRef obstacle;
    for (auto [index, other] : llvm::enumerate(defaults->matmuls)) {
      if (!other.schedule || other.leader != leader)
        continue;
      search.members.push_back(index);
      if (obstacle.empty())
        obstacle = findTuningObstacle(matmuls[index]);
    }
    if (!obstacle.empty()) {
      if (Error error =
              say(describe(search.first) + ": left alone, since " + obstacle))
        return error;
      continue;
    }

    addCandidates(search, choice);
    for (Atom atom : listTensorAtoms()) {
      if (atom == choice.schedule.getAtom())
        continue;
      auto request = ScheduleAttr::get(variant.getContext(), atom);
      // An atom that cannot take these operands has no candidates.
      if (auto other = llvm::expectedToOptional(forecast(
              variant, search.assign(Schedules(matmuls.size()), request), card,
              rows)))
        addCandidates(search, other->matmuls[leader]);
    }
    searches.push_back(std::move(search));
  }
  return searches;
}

Error Tuner::list(Search &search) {
  std::string text = formatv("{0}: {1} schedules, the default first",
                             describe(search.first), search.candidates.size());
  for (const Candidate &candidate : search.candidates)
    text += "\n  " + printSchedule(candidate.schedule);
  record(search, {});
  return say(text);
}

Error Tuner::measure(Search &search, size_t index, Bench &bench,
                     const Build &build) {
  Candidate &candidate = search.candidates[index];
  std::string schedule = printSchedule(candidate.schedule);
  Error error = bench.check(build);
  if (!error)
    error = bench.time(build).moveInto(candidate.microseconds);
  candidate.problem = toString(std::move(error));
  std::string count =
      formatv("  [{0,2}/{1}] ", index + 1, search.candidates.size());
  if (candidate.microseconds)
    return say(count + formatv("{0,9:f2} us  ", *candidate.microseconds) +
               schedule);
  if (index == 0)
    return createStringError("the default " + schedule +
                             " fails: " + candidate.problem);
  // After a fault, every later call would fail as well.
  if (Error lasting =
          toError(qgemmDeviceSynchronize(QGEMM_CURRENT_DEVICE, nullptr)))
    return createStringError("the GPU has stopped after " + schedule + ": " +
                             toString(std::move(lasting)));
  return say(count + "    rejected  " + schedule + ": " + candidate.problem);
}

/// `incumbent` has the default schedule, and `winner` gets any faster build.
Error Tuner::measure(Search &search, const Schedules &others, Bench &bench,
                     const Build &incumbent, Build &winner) {
  std::vector<Candidate> &candidates = search.candidates;
  if (Error error = measure(search, 0, bench, incumbent))
    return error;
  auto getTime = [&](size_t index) {
    return candidates[index].microseconds.value_or(HUGE_VAL);
  };
  auto getAtom = [&](size_t index) {
    return candidates[index].schedule.getAtom();
  };
  auto isHopeless = [&](size_t index) {
    return !candidates[index].problem.empty();
  };

  // Nothing is compiled while the GPU is timed.
  size_t batchSize = llvm::hardware_concurrency().compute_thread_count();
  for (size_t next = 1; next < candidates.size();) {
    SmallVector<size_t> numbers;
    SmallVector<Schedules> batch;
    for (; next < candidates.size() && batch.size() < batchSize; ++next) {
      if (!isHopeless(next)) {
        numbers.push_back(next);
        batch.push_back(search.assign(others, candidates[next].schedule));
      }
    }
    std::vector<Build> builds = compileAll(getVariant(search), batch, card);
    for (auto [index, build] : llvm::zip(numbers, builds)) {
      if (isHopeless(index))
        continue;
      if (Error error = measure(search, index, bench, build))
        return error;
      if (getTime(index) < getTime(search.best)) {
        search.best = index;
        winner = std::move(build);
      }
      if (getAtom(index) != getAtom(index - 1) &&
          candidates[index].microseconds &&
          getTime(index) > kHopeless * getTime(search.best))
        for (size_t later = index + 1; later < candidates.size(); ++later)
          if (getAtom(later) == getAtom(index))
            candidates[later].problem = "its atom is too slow";
    }
  }
  return confirm(search, bench, incumbent, winner);
}

/// The least of many noisy times is too low, so the winner must win again.
Error Tuner::confirm(Search &search, Bench &bench, const Build &incumbent,
                     const Build &winner) {
  Candidate &first = search.candidates.front();
  Candidate &best = search.candidates[search.best];
  if (search.best) {
    double before = 0, after = 0;
    if (Error error = bench.time(incumbent).moveInto(before))
      return error;
    if (Error error = bench.time(winner).moveInto(after))
      return error;
    first.microseconds = before;
    best.microseconds = after;
    if (after * kLeastGain <= before)
      return say(
          formatv("  best: {0:f2} us, where the default takes {1:f2}: {2}",
                  after, before, printSchedule(best.schedule)));
  }
  search.best = 0;
  return say("  best: the default");
}

Error Tuner::tune(func::FuncOp variant, MutableArrayRef<Search> searches) {
  Schedules winners(getMatmuls(variant).size());
  Build incumbent = std::move(compileAll(variant, winners, card).front());
  if (!incumbent.problem.empty())
    return createStringError(Twine(incumbent.problem));
  // Without the default's results and time, there is nothing to compare with.
  Expected<std::string> substitution = findSubstitution(incumbent);
  if (!substitution)
    return substitution.takeError();
  if (!substitution->empty())
    return say(describe(variant) + ": left alone, since " + *substitution);
  SmallVector<int64_t> sizes =
      chooseSizes(variant, qgemmFunctionGetNumSizes(incumbent.function));
  Expected<Bench> bench = Bench::create(variant, sizes, incumbent);
  if (!bench)
    return bench.takeError();

  std::optional<double> before = std::nullopt, after = std::nullopt;
  for (Search &search : searches) {
    std::string heading = formatv("{0}: {1} schedules", describe(search.first),
                                  search.candidates.size());
    if (!sizes.empty())
      heading += formatv(", at size {0}",
                         llvm::make_range(sizes.begin(), sizes.end()));
    if (Error error = say(heading))
      return error;
    Build winner;
    if (Error error = measure(search, winners, *bench, incumbent, winner))
      return error;
    const Candidate &best = search.candidates[search.best];
    if (search.best) {
      winners = search.assign(winners, best.schedule);
      incumbent = std::move(winner);
    }
    before = before ? before : search.candidates.front().microseconds;
    after = best.microseconds;
    record(search, sizes);
  }
  return storeTuningEntry(options.output, getTuningKey(variant, card.chip),
                          llvm::map_to_vector(winners, printSchedule),
                          json::Object{{"for", toUTF8(describe(variant))},
                                       {"chip", card.chip},
                                       {"gpu", toUTF8(gpu.name)},
                                       {"sizes", json::Array(sizes)},
                                       {"microseconds", after},
                                       {"default_microseconds", before}});
}

void Tuner::record(const Search &search, ArrayRef<int64_t> sizes) {
  json::Array candidates;
  for (const Candidate &candidate : search.candidates)
    candidates.push_back(json::Object{
        {"schedule", printSchedule(candidate.schedule)},
        {"microseconds", candidate.microseconds},
        {"problem", candidate.problem.empty() ? json::Value(nullptr)
                                              : toUTF8(candidate.problem)}});
  json::Object entry = describeMatmul(search.first);
  entry["sizes"] = json::Array(sizes);
  entry["candidates"] = std::move(candidates);
  entry["schedule"] = printSchedule(search.candidates[search.best].schedule);
  report.push_back(std::move(entry));
}

Error Tuner::run() {
  for (int64_t rows : ArrayRef(options.rows, options.numRows))
    if (rows < 1)
      return createStringError("expected 1 or more rows, but got " +
                               Twine(rows));
  if (options.size < 0)
    return createStringError("expected a positive size, but got " +
                             Twine(options.size));
  LowerToNVVMOptions untuned;
  untuned.chip = card.chip;
  untuned.claim = Claim::All;
  untuned.tuning = "";
  OwningOpRef<ModuleOp> variants =
      makeVariants(source, untuned, /*merges=*/false);
  if (!variants)
    return createStringError("cannot tune a program that does not compile");
  auto selected = selectVariants(*variants);
  if (!selected)
    return selected.takeError();
  if (Error error = options.output ? openOutput() : Error::success())
    return error;

  for (func::FuncOp variant : *selected) {
    if (!options.force && isTuned(variant)) {
      if (Error error = say(describe(variant) + ": already tuned"))
        return error;
      continue;
    }
    Expected<std::vector<Search>> searches = planSearches(variant);
    if (!searches)
      return searches.takeError();
    for (Search &search : *searches)
      if (Error error = options.output ? Error::success() : list(search))
        return error;
    if (options.output && !searches->empty())
      if (Error error = tune(variant, *searches))
        return error;
  }
  return Error::success();
}

std::string Tuner::takeReport() {
  json::Value root = json::Object{{"format", "qgemm.tuning-report"},
                                  {"version", 1},
                                  {"matmuls", std::move(report)}};
  return formatv("{0:2}\n", root).str();
}

QGemmError *qgemmProgramTune(QGemmProgram *program,
                             const QGemmTuneOptions *options,
                             const char **report) {
  return program->attempt([&]() -> LogicalResult {
    Tuner tuner(*program->source,
                {program->chip->name.str(), program->smCount, program->card},
                *options);
    if (Error error = tuner.run()) {
      std::string message = toString(std::move(error));
      // Diagnostics, or a message with a place of its own, say it best.
      if (program->errors.empty() && StringRef(message).contains(": error: "))
        program->errors = message;
      if (program->errors.empty())
        emitError(UnknownLoc::get(&program->context), message);
      return failure();
    }
    if (report)
      *report = program->reports.emplace_back(tuner.takeReport()).c_str();
    return success();
  });
}
