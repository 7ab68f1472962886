#include "Followers.h"

#include "qgemm/Dialect/TileAttrs.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qgemm;

/// A second loop has few slots, and would wait for its operands if it were
/// long.
static constexpr int64_t kMostK = 256;
/// How far from a matmul its result is looked for.
static constexpr size_t kMaxUsers = 32;

static int64_t getK(MatmulOp op) {
  int64_t k = op.getLhs().getType().getShape().back();
  return ShapedType::isDynamic(k) ? kMaxExtent : k;
}

/// The nearest ops that follow from `op` with no other matmul between.
static SetVector<Operation *> findUsers(MatmulOp op) {
  SetVector<Operation *> found;
  found.insert(op);
  for (size_t next = 0; next < std::min(found.size(), kMaxUsers); ++next)
    for (Operation *user : found[next]->getUsers())
      if (!isa<MatmulOp>(user) &&
          llvm::any_of(user->getResultTypes(), llvm::IsaPred<TensorType>))
        found.insert(user);
  return found;
}

/// A schedule that fills shared memory or shares out the steps leaves no room
/// for a second loop, unless it was made for both matmuls.
static bool haveOneSchedule(MatmulOp op, MatmulOp leader) {
  ScheduleAttr given = findSchedule(leader);
  if (ScheduleAttr::of(op))
    return ScheduleAttr::of(op) == given;
  return !given || (!given.getStages() && given.getSplit() <= 1 &&
                    given.getStream() <= 1);
}

SmallVector<std::optional<size_t>> qgemm::findLeaders(ArrayRef<MatmulOp> ops) {
  SmallVector<std::optional<size_t>> leaders(ops.size());
  if (llvm::none_of(ops, [](MatmulOp op) { return getK(op) <= kMostK; }))
    return leaders;
  // The longest matmul that each op follows from.
  DenseMap<Operation *, size_t> longest;
  SmallVector<SetVector<Operation *>> users =
      llvm::map_to_vector(ops, findUsers);
  for (auto [number, own] : llvm::enumerate(users))
    for (Operation *user : own)
      if (size_t &best = longest.try_emplace(user, number).first->second;
          getK(ops[number]) > getK(ops[best]))
        best = number;
  for (auto [number, own] : llvm::enumerate(users)) {
    MatmulOp op = ops[number];
    for (Operation *user : own) {
      MatmulOp other = ops[longest.lookup(user)];
      if (!leaders[number] && getK(op) <= kMostK && getK(other) > getK(op) &&
          !op.getGroups() && !other.getGroups() &&
          succeeded(verifyCompatibleShape(op.getType(), other.getType())) &&
          haveOneSchedule(op, other))
        leaders[number] = longest.lookup(user);
    }
  }
  // A launch has no third loop.
  for (std::optional<size_t> &leader : leaders)
    if (leader && leaders[*leader])
      leader.reset();
  return leaders;
}

std::optional<Placement> qgemm::placeFollower(MatmulOp op, Atom leader,
                                              const Chip &chip) {
  const TensorAtom *atom = findTensorAtom(leader);
  if (!atom || !atom->usesRing() || atom->takesScales() ||
      atom->has(AtomTraits::TensorMemory))
    return std::nullopt;
  Placement placement = place(op, *atom, &chip);
  if (!placement.obstacle.empty() || placement.splitsLhs ||
      !chip.has(atom->getFeature(placement.types[0])) ||
      llvm::is_contained(placement.scales, ScalePlace::EachStep) ||
      placement.sides[1].getCodeType() != placement.types[1])
    return std::nullopt;
  placement.depth =
      std::clamp<int64_t>(llvm::bit_ceil<uint64_t>(getK(op)),
                          atom->getDepth(placement.types[0]), placement.depth);
  return placement;
}
