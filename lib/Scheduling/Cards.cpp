// The cards that the cost model knows.
#include "qgemm/Scheduling/Card.h"
#include "qgemm/Scheduling/Costs.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qgemm;

#define COST(name, value) costs.name = value;

static constexpr Costs kH100 = [] {
  Costs costs = {};
#include "Costs/H100.def"
  return costs;
}();

static constexpr Costs kH200 = [] {
  Costs costs = {};
#include "Costs/H200.def"
  return costs;
}();

static constexpr Costs kGroups = [] {
  Costs costs = kH200;
#include "Costs/Groups.def"
  return costs;
}();

static constexpr Costs kWithoutTma = [] {
  Costs costs = {};
#include "Costs/WithoutTma.def"
  return costs;
}();

#undef COST

/// The first whose name is part of the GPU's counts, and the last is the
/// default. Only the first and the last have been timed.
static constexpr CardModel kCards[] = {
    {"H200", 132, 4800, &kH200, &kGroups},
    {"H100 PCIe", 114, 2000, &kH100, &kGroups},
    {"H100 NVL", 132, 3900, &kH100, &kGroups},
    {"H100", 132, 3350, &kH100, &kGroups},
};

const CardModel &qgemm::findCardModel(StringRef name, bool hasTma) {
  static constexpr CardModel kOlder = {"", 132, 3350, &kWithoutTma,
                                       &kWithoutTma};
  if (!hasTma)
    return kOlder;
  for (const CardModel &model : kCards)
    if (name.contains(model.name))
      return model;
  return ArrayRef(kCards).back();
}

ArrayRef<NamedCost> qgemm::getCostNames() {
  static constexpr NamedCost kNames[] = {
#define COST(name, value) {#name, &Costs::name},
#include "Costs/H100.def"
#undef COST
  };
  static_assert(std::size(kNames) * sizeof(double) == sizeof(Costs),
                "a table must have every constant");
  return kNames;
}
