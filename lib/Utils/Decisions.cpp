#include "qgemm/Utils/Decisions.h"

using namespace mlir;
using namespace mlir::qgemm;

namespace {

struct Field {
  Decision decision;
  StringLiteral part, name, pass;
  int64_t fallback, least, most;
  bool isPowerOfTwo = false;
};

constexpr Field kFields[] = {
    {Decision::Rows, "tile", "rows", "tile", 1, 1, 1 << 15},
    {Decision::Columns, "tile", "columns", "tile", 1, 1, 1 << 15},
    {Decision::Parts, "tile", "parts", "tile", 1, 1, 4, true},
    {Decision::Depth, "tile", "depth", "tile", 1, 1, 1024, true},
    {Decision::Warps, "tile", "warps", "tile", 1, 1, 32},
    {Decision::Teams, "tile", "teams", "tile", 1, 1, 8, true},
    {Decision::Run, "mma", "run", "assign-layouts", 1, 1, 64, true},
    {Decision::DepthRun, "mma", "depth_run", "assign-layouts", 0, 0, 64, true},
    {Decision::Piece, "mma", "piece", "interleave-products", 0, 0, 1024, true},
    {Decision::StageOperands, "mma", "stage_operands", "place-operands", 0, 0,
     1},
    {Decision::LateOperands, "mma", "late_operands", "place-operands", 0, 0, 1},
    {Decision::Stages, "pipeline", "stages", "pipeline", 1, 1, 64},
    {Decision::Horizon, "pipeline", "horizon", "look-ahead", 1, 1, 3},
    {Decision::Prefetch, "pipeline", "prefetch", "prefetch", 1, 0, 1},
    {Decision::BatchScales, "pipeline", "batch_scales", "prefetch", 1, 0, 1},
    {Decision::EarlyEpilogueLoads, "pipeline", "early_epilogue_loads",
     "prefetch", 0, 0, 1},
    {Decision::CopyWarps, "pipeline", "copy_warps", "assign-roles", 1, 1, 4,
     true},
    {Decision::EarlyBytes, "pipeline", "early_bytes", "plan-launch", 0, 0,
     1 << 20},
    {Decision::EvictFirst, "pipeline", "evict_first", "plan-launch", 0, 0, 1},
    {Decision::Fetch, "pipeline", "fetch", "plan-launch", 128, 128, 256, true},
    {Decision::Blocks, "distribution", "blocks", "plan-launch", 0, 0, 16},
    {Decision::MinBlocks, "distribution", "min_blocks", "plan-launch", 0, 0,
     16},
    {Decision::OpenBound, "distribution", "open_bound", "plan-launch", 0, 0, 1},
    {Decision::Strips, "epilogue", "strips", "split-epilogue", 1, 1, 8, true},
    {Decision::Turns, "epilogue", "turns", "tile", 1, 1, 2},
    {Decision::Stores, "epilogue", "stores", "stage-stores", 0, 0, 2},
};
constexpr StringLiteral kWorkPart = "distribution", kWorkName = "work";

const Field &getField(Decision decision) {
  return *llvm::find_if(
      kFields, [&](const Field &field) { return field.decision == decision; });
}

const Field *findField(StringRef part, StringRef name) {
  const Field *found = llvm::find_if(kFields, [&](const Field &field) {
    return field.part == part && field.name == name;
  });
  return found == std::end(kFields) ? nullptr : found;
}

Attribute lookUp(Attribute dictionary, StringRef name) {
  auto entries = dyn_cast_if_present<DictionaryAttr>(dictionary);
  return entries ? entries.get(name) : Attribute();
}

/// Without the entry if `value` is null, and null if nothing is left.
Attribute replaceEntry(MLIRContext *context, Attribute dictionary,
                       StringRef name, Attribute value) {
  NamedAttrList entries(dyn_cast_if_present<DictionaryAttr>(dictionary));
  if (value)
    entries.set(name, value);
  else
    entries.erase(name);
  return entries.empty() ? Attribute() : entries.getDictionary(context);
}

void write(Operation *holder, StringRef part, StringRef name, Attribute value) {
  MLIRContext *context = holder->getContext();
  Attribute all = holder->getDiscardableAttr(kDecisionsAttr);
  all = replaceEntry(context, all, part,
                     replaceEntry(context, lookUp(all, part), name, value));
  if (all)
    holder->setDiscardableAttr(kDecisionsAttr, all);
  else
    holder->removeDiscardableAttr(kDecisionsAttr);
}

Attribute read(Operation *holder, StringRef part, StringRef name) {
  return lookUp(lookUp(holder->getDiscardableAttr(kDecisionsAttr), part), name);
}

LogicalResult verifyEntry(Operation *holder, StringRef part,
                          NamedAttribute entry) {
  StringRef name = entry.getName();
  if (part == kWorkPart && name == kWorkName &&
      isa<WorkDistribution>(entry.getValue()))
    return success();
  const Field *field = findField(part, name);
  auto number = dyn_cast<IntegerAttr>(entry.getValue());
  if (!field || !number || !number.getType().isSignlessInteger(64))
    return holder->emitOpError() << "has an unknown decision '" << part << "."
                                 << name << "' = " << entry.getValue();
  int64_t value = number.getInt();
  if (value < field->least || value > field->most ||
      (field->isPowerOfTwo && (value & (value - 1))))
    return holder->emitOpError()
           << "expected '" << part << "." << name << "' to be "
           << (field->isPowerOfTwo ? "a power of two " : "") << "from "
           << field->least << " to " << field->most << ", but got " << value;
  return success();
}

} // namespace

void qgemm::setDecision(Operation *holder, Decision decision, int64_t value) {
  const Field &field = getField(decision);
  write(holder, field.part, field.name,
        value == field.fallback ? Attribute()
                                : Builder(holder).getI64IntegerAttr(value));
}

int64_t qgemm::peekDecision(Operation *holder, Decision decision) {
  const Field &field = getField(decision);
  auto value =
      dyn_cast_if_present<IntegerAttr>(read(holder, field.part, field.name));
  return value ? value.getInt() : field.fallback;
}

int64_t qgemm::takeDecision(Operation *holder, Decision decision) {
  int64_t value = peekDecision(holder, decision);
  setDecision(holder, decision, getField(decision).fallback);
  return value;
}

void qgemm::setWorkDistribution(Operation *holder,
                                WorkDistribution distribution) {
  write(holder, kWorkPart, kWorkName, distribution);
}

WorkDistribution qgemm::takeWorkDistribution(Operation *holder) {
  Attribute distribution = read(holder, kWorkPart, kWorkName);
  write(holder, kWorkPart, kWorkName, {});
  return dyn_cast_if_present<WorkDistribution>(distribution);
}

LogicalResult qgemm::verifyDecisions(Operation *holder) {
  Attribute all = holder->getDiscardableAttr(kDecisionsAttr);
  if (!all)
    return success();
  auto parts = dyn_cast<DictionaryAttr>(all);
  if (!parts || !llvm::all_of(parts, [](NamedAttribute part) {
        return isa<DictionaryAttr>(part.getValue());
      }))
    return holder->emitOpError()
           << "expected a dictionary of parts as '" << kDecisionsAttr << "'";
  for (NamedAttribute part : parts)
    for (NamedAttribute entry : cast<DictionaryAttr>(part.getValue()))
      if (failed(verifyEntry(holder, part.getName(), entry)))
        return failure();
  return success();
}

LogicalResult qgemm::expectNoDecisions(Operation *holder) {
  for (const Field &field : kFields)
    if (peekDecision(holder, field.decision) != field.fallback)
      return holder->emitOpError()
             << "still has the decision '" << field.part << "." << field.name
             << "'; run --qgemm-" << field.pass;
  return success();
}
