// A launch plan in memory; docs/reference/launch-plan.md gives the format.
#ifndef QGEMM_RUNTIME_PLAN_H
#define QGEMM_RUNTIME_PLAN_H

#include "qgemm-c/Runtime.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace qgemm::runtime {

constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (int64_t{1} << 20);
constexpr int64_t kWorkspaceAlignment = 256;
constexpr size_t kMaxParameters = 128;
constexpr size_t kMaxTensorMapRank = 5;

struct Expression {
  enum class Kind {
    Constant,
    Size,
    SmCount,
    Add,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
    Min,
    Max
  };
  Kind kind = Kind::Constant;
  /// The constant, or the number of the size.
  int64_t value = 0;
  std::vector<Expression> operands;
};

/// The bytes that an element of this MLIR type takes, or 0 if memory cannot
/// hold the type.
int64_t getElementBytes(std::string_view type);

struct BufferPlan {
  std::string type;
  int64_t elementBytes;
  std::vector<Expression> shape;
  int64_t alignment;
  /// The argument whose memory a result may have, and whether the launches
  /// leave some of that argument's elements as they are.
  std::optional<size_t> inPlace = std::nullopt;
  bool keeps = false;
  /// The elements that an argument has of its last slice, unless it has all.
  std::optional<int64_t> lastRow = std::nullopt;
};

struct PointerPlan {
  size_t buffer;
};

constexpr int64_t kMaxBoxExtent = 256;

struct TensorMapPlan {
  size_t buffer;
  int64_t offset;
  int64_t elementBytes;
  std::vector<Expression> extents;
  std::vector<Expression> strides;
  std::vector<Expression> box;
  int64_t swizzleBytes;
  int64_t fetchBytes;
  int64_t packedBits = 0;
};

/// The address of the word in which a kernel reports a `Fault`.
struct StatusPlan {};

using ParameterPlan =
    std::variant<PointerPlan, Expression, TensorMapPlan, StatusPlan>;

/// Holds if `least <= value <= most`.
struct Condition {
  Expression value;
  int64_t least;
  int64_t most;
};

/// The launches that run if a module's probes pass, and those that run if not.
enum class Path : uint8_t { Unproven, Portable };

struct LaunchPlan {
  std::string symbol;
  /// Unset for a launch that is on both.
  std::optional<Path> path;
  std::optional<Condition> when;
  /// Extents that the kernel counts in 32 bits.
  std::vector<Expression> domain;
  std::array<Expression, 3> grid;
  std::array<int64_t, 3> block;
  std::array<int64_t, 3> cluster;
  int64_t sharedBytes;
  bool dependent;
  std::vector<ParameterPlan> parameters;
};

/// The dimension of an argument that defines a dynamic extent.
struct SizePlan {
  size_t buffer;
  size_t dim;
};

} // namespace qgemm::runtime

struct QGemmFunction {
  std::string name;
  std::vector<qgemm::runtime::SizePlan> sizes;
  /// Arguments, then results, then workspace.
  std::vector<qgemm::runtime::BufferPlan> buffers;
  size_t numArguments = 0;
  size_t numResults = 0;
  std::vector<qgemm::runtime::LaunchPlan> launches;
  /// What each slice leaves of its tensor.
  std::vector<qgemm::runtime::Expression> bounds;
};

namespace qgemm::runtime {

/// A small function whose two paths must give the same bits.
struct ProbePlan {
  QGemmFunction function;
  std::string schedule;
  /// For each argument: its elements, or those to draw them from.
  std::vector<std::vector<int64_t>> values;
};

} // namespace qgemm::runtime

struct QGemmPlan {
  std::string chip;
  std::vector<QGemmFunction> functions;
  std::vector<qgemm::runtime::ProbePlan> probes;
};

#endif // QGEMM_RUNTIME_PLAN_H
