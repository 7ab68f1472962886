// qgemm-estimate: the cost model's cycles for given schedules and constants.
//
// It answers each line of JSON on its input with one on its output.
//   {"card": NAME, "groups": BOOL} Selects a card, and gives its constants or
//                                  those of short groups.
//   {"program": TEXT, "sm_count": N, "schedules": [TEXT...]}
//                                  Keeps a case, and gives its default
//                                  schedule.
//   {"costs": {NAME: NUMBER...}}   Gives the times of all kept schedules, in
//                                  thousandths of a cycle.
#include "qgemm/Compiler/Schedules.h"
#include "qgemm/Pipeline.h"
#include "qgemm/Scheduling/Costs.h"
#include "qgemm/Scheduling/Stage.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Parser/Parser.h"

#include <iostream>

using namespace mlir;
using namespace mlir::qgemm;
using llvm::createStringError;
using llvm::Expected;
namespace json = llvm::json;

namespace {

class Session {
public:
  Session() : context(MLIRContext::Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadAllAvailableDialects();
  }

  Expected<json::Value> answer(StringRef line) {
    Expected<json::Value> parsed = json::parse(line);
    if (!parsed)
      return parsed.takeError();
    const json::Object *request = parsed->getAsObject();
    if (!request)
      return createStringError("expected an object on each line");
    if (std::optional<StringRef> name = request->getString("card"))
      return selectCard(*name, request->getBoolean("groups").value_or(false));
    if (const json::Object *costs = request->getObject("costs"))
      return estimate(*costs);
    return addCase(*request);
  }

private:
  /// Neighbouring schedules of one program that have the same atom.
  struct Batch {
    ScheduleAnalysis analysis;
    SmallVector<ScheduleAttr> schedules = {};
    ScheduleAnalysis::Pricer price = nullptr;
  };

  json::Value selectCard(StringRef name, bool forGroups) {
    card.name = name.str();
    const CardModel &model = findCardModel(name);
    table = forGroups ? model.groupCosts : model.costs;
    json::Object costs;
    for (const NamedCost &cost : getCostNames())
      costs[cost.name] = table->*cost.field;
    return costs;
  }

  Expected<json::Value> addCase(const json::Object &request) {
    const json::Array *texts = request.getArray("schedules");
    card.smCount = request.getInteger("sm_count").value_or(0);
    LowerToNVVMOptions options;
    options.claim = Claim::All;
    options.tuning = "";
    auto source = parseSourceString<ModuleOp>(
        request.getString("program").value_or(""), &context);
    OwningOpRef<ModuleOp> module =
        source ? makeVariants(*source, options, /*merges=*/false) : nullptr;
    if (!texts || !module || getVariants(*module).size() != 1)
      return createStringError("expected schedules, and a program with one "
                               "function that has a matmul and no ranges");
    func::FuncOp variant = getVariants(*module).front();
    Expected<Forecast> usual = forecast(variant, {}, card);
    if (!usual)
      return usual.takeError();

    std::optional<Atom> atom;
    for (const json::Value &text : *texts) {
      auto schedule = dyn_cast_if_present<ScheduleAttr>(
          parseAttribute(text.getAsString().value_or(""), &context));
      if (!schedule || !isComplete(schedule))
        return createStringError("expected only whole schedules");
      if (std::exchange(atom, schedule.getAtom()) != schedule.getAtom()) {
        auto analysis = ScheduleAnalysis::create(
            variant,
            SmallVector<ScheduleAttr>(usual->matmuls.size(),
                                      ScheduleAttr::get(&context, atom)),
            card);
        if (!analysis)
          return analysis.takeError();
        batches.push_back({std::move(*analysis)});
      }
      batches.back().schedules.push_back(schedule);
    }
    return printSchedule(usual->matmuls.front().schedule);
  }

  json::Value estimate(const json::Object &given) {
    CardModel model = findCardModel(card.name);
    Costs costs = *table;
    for (const NamedCost &cost : getCostNames())
      costs.*cost.field =
          given.getNumber(cost.name).value_or(costs.*cost.field);
    model.costs = &costs;
    SmallVector<double> cycles;
    for (Batch &batch : batches) {
      if (!batch.price)
        batch.price = batch.analysis.makePricer(batch.schedules);
      batch.price(model, cycles);
    }
    // Printing fractions would take longer than estimating.
    return json::Array(llvm::map_range(
        cycles, [](double each) { return std::llround(1000 * each); }));
  }

  MLIRContext context;
  Card card = {kDefaultChip.str()};
  const Costs *table = findCardModel(card.name).costs;
  std::vector<Batch> batches;
};

} // namespace

extern "C" int qgemmEstimateMain(int, char **) {
  Session session;
  for (std::string line; std::getline(std::cin, line);) {
    Expected<json::Value> answer = session.answer(line);
    if (!answer) {
      llvm::errs() << "error: " << toString(answer.takeError()) << "\n";
      return 1;
    }
    (llvm::outs() << *answer << "\n").flush();
  }
  return 0;
}
