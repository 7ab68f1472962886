#include "qgemm/Runtime/Binding.h"

#include "qgemm/Runtime/Error.h"
#include "qgemm/Runtime/Plan.h"

#include <algorithm>

using namespace qgemm::runtime;

static int64_t add(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum))
    fail("expected sizes that fit in 64 bits, but got ", a, " + ", b);
  return sum;
}

static int64_t multiply(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product))
    fail("expected sizes that fit in 64 bits, but got ", a, " * ", b);
  return product;
}

static uintptr_t toInteger(const void *address) {
  return reinterpret_cast<uintptr_t>(address);
}

static void *advance(void *address, int64_t bytes) {
  return reinterpret_cast<void *>(toInteger(address) + bytes);
}

static bool overlap(const Extent &a, const Extent &b) {
  return a.bytes && b.bytes &&
         toInteger(a.base) < toInteger(b.base) + b.bytes &&
         toInteger(b.base) < toInteger(a.base) + a.bytes;
}

/// Whether elements of type `found` may stand for those of `buffer`.
static bool accepts(const BufferPlan &buffer, std::string_view found) {
  std::string_view type = buffer.type;
  if (found == type)
    return true;
  if (type == "i1" || found == "i1" ||
      getElementBytes(found) != buffer.elementBytes)
    return false;
  bool isSignless = type[0] == 'i';
  if (found[0] == 'u')
    return isSignless || type == "bf16" || type.substr(0, 2) == "f8";
  return (found[0] == 'i' || found[0] == 's') && (isSignless || type[0] == 's');
}

static std::string printShape(const QGemmTensor &tensor) {
  std::string text;
  for (int64_t dim = 0; dim < tensor.rank; ++dim)
    text += concat(dim ? ", " : "", tensor.shape[dim]);
  return "[" + text + "]";
}

namespace {

/// A function together with the values of its dynamic extents.
class Instance {
public:
  Instance(const QGemmFunction &function, const int64_t *sizes)
      : function(function), sizes(sizes, sizes + function.sizes.size()) {}

  /// Takes the extents from the arguments, whose types and shapes it checks.
  Instance(const QGemmFunction &function, const QGemmTensor *arguments,
           size_t numArguments, int64_t smCount = 0);

  /// The type and shape of a buffer.
  QGemmTensor describe(size_t index) const;
  std::vector<Extent> checkOperands(const QGemmOperands &operands) const;
  /// Appends the workspace buffers, and returns the bytes that they span.
  int64_t placeWorkspace(void *base, std::vector<Extent> &buffers) const;
  void checkOverlap(const std::vector<Extent> &buffers) const;
  void checkAlignment(const std::vector<Extent> &buffers) const;
  void appendLaunch(const LaunchPlan &plan, void *status, Call &call) const;

private:
  std::string getName(size_t index) const;
  int64_t evaluate(const Expression &expression) const;
  int64_t getBytes(size_t index) const;
  bool isInRange(const LaunchPlan &plan) const;
  std::vector<bool> findTakenBuffers() const;
  void checkCount(size_t expected, size_t found, const char *what) const;
  void checkTypeAndRank(size_t index, const QGemmTensor &tensor) const;
  void checkShape(size_t index, const QGemmTensor &tensor) const;
  TensorMap bindTensorMap(const TensorMapPlan &plan, const Call &call) const;

  template <typename... Parts>
  [[noreturn]] void expected(size_t index, const Parts &...parts) const {
    bool isOperand = index < function.numArguments + function.numResults;
    throw QGemmError{concat("expected ", getName(index), " of '", function.name,
                            "' ", parts...),
                     isOperand ? static_cast<int64_t>(index) : -1};
  }

  const QGemmFunction &function;
  std::vector<int64_t> sizes;
  int64_t smCount = 0;
};

} // namespace

Instance::Instance(const QGemmFunction &function, const QGemmTensor *arguments,
                   size_t numArguments, int64_t smCount)
    : function(function), smCount(smCount) {
  checkCount(function.numArguments, numArguments, "argument");
  for (size_t index = 0; index < numArguments; ++index)
    checkTypeAndRank(index, arguments[index]);
  for (SizePlan size : function.sizes)
    sizes.push_back(arguments[size.buffer].shape[size.dim]);
  for (size_t index = 0; index < numArguments; ++index)
    checkShape(index, arguments[index]);
  for (const Expression &bound : function.bounds)
    if (int64_t room = evaluate(bound); room < 0)
      fail("expected shapes that keep each slice of '", function.name,
           "' within its tensor, but one reaches ", -room, " elements outside");
}

std::string Instance::getName(size_t index) const {
  if (index < function.numArguments)
    return "argument " + std::to_string(index);
  index -= function.numArguments;
  if (index < function.numResults)
    return "result " + std::to_string(index);
  return "workspace " + std::to_string(index - function.numResults);
}

int64_t Instance::evaluate(const Expression &expression) const {
  using Kind = Expression::Kind;
  Kind kind = expression.kind;
  if (kind == Kind::Constant)
    return expression.value;
  if (kind == Kind::Size)
    return sizes[expression.value];
  if (kind == Kind::SmCount)
    return smCount;

  int64_t a = evaluate(expression.operands[0]);
  int64_t b = evaluate(expression.operands[1]);
  if (kind == Kind::Add)
    return add(a, b);
  if (kind == Kind::Mul)
    return multiply(a, b);
  if (kind == Kind::Min)
    return std::min(a, b);
  if (kind == Kind::Max)
    return std::max(a, b);
  if (b <= 0)
    fail("expected a positive divisor in the plan of '", function.name,
         "', but got ", b);
  int64_t quotient = a / b, remainder = a % b;
  if (kind == Kind::FloorDiv)
    return quotient - (remainder < 0);
  if (kind == Kind::CeilDiv)
    return quotient + (remainder > 0);
  return remainder < 0 ? remainder + b : remainder;
}

QGemmTensor Instance::describe(size_t index) const {
  const BufferPlan &buffer = function.buffers[index];
  QGemmTensor tensor{nullptr, buffer.type.c_str(), 0, {}};
  for (const Expression &expression : buffer.shape) {
    int64_t extent = evaluate(expression);
    if (extent < 0 || extent > kMaxExtent)
      expected(index, "to have extents from 0 to ", kMaxExtent, ", but got ",
               extent);
    tensor.shape[tensor.rank++] = extent;
  }
  return tensor;
}

int64_t Instance::getBytes(size_t index) const {
  QGemmTensor tensor = describe(index);
  int64_t bytes = function.buffers[index].elementBytes;
  for (int64_t dim = 0; dim < tensor.rank; ++dim)
    bytes = multiply(bytes, tensor.shape[dim]);
  const BufferPlan &buffer = function.buffers[index];
  if (!buffer.lastRow || bytes == 0 || tensor.rank == 0)
    return bytes;
  int64_t row = bytes / tensor.shape[0];
  return bytes - row + std::min(row, *buffer.lastRow * buffer.elementBytes);
}

void Instance::checkCount(size_t expected, size_t found,
                          const char *what) const {
  if (expected != found)
    fail("expected ", expected, " ", what, expected == 1 ? "" : "s", " for '",
         function.name, "', but got ", found);
}

void Instance::checkTypeAndRank(size_t index, const QGemmTensor &tensor) const {
  const BufferPlan &buffer = function.buffers[index];
  if (!tensor.type || !accepts(buffer, tensor.type)) {
    std::string bits = concat("ui", 8 * buffer.elementBytes);
    bool takesBits = bits != buffer.type && accepts(buffer, bits);
    expected(index, "to have element type ", buffer.type,
             takesBits ? " (or " + bits + " with its bits)" : "", ", but got ",
             tensor.type ? tensor.type : "none");
  }
  if (tensor.rank != static_cast<int64_t>(buffer.shape.size()))
    expected(index, "to have rank ", buffer.shape.size(), ", but got ",
             tensor.rank);
}

void Instance::checkShape(size_t index, const QGemmTensor &tensor) const {
  QGemmTensor wanted = describe(index);
  if (std::equal(wanted.shape, wanted.shape + wanted.rank, tensor.shape))
    return;
  std::string given;
  for (size_t size = 0; size < sizes.size(); ++size)
    if (function.sizes[size].buffer != index)
      given +=
          concat("; dimension ", function.sizes[size].dim, " of ",
                 getName(function.sizes[size].buffer), " is ", sizes[size]);
  const std::vector<Expression> &shape = function.buffers[index].shape;
  bool isStatic = std::all_of(shape.begin(), shape.end(), [](auto &extent) {
    return extent.kind == Expression::Kind::Constant;
  });
  expected(index, "to have shape ", printShape(wanted), ", but got ",
           printShape(tensor), isStatic ? "" : given);
}

std::vector<Extent>
Instance::checkOperands(const QGemmOperands &operands) const {
  checkCount(function.numResults, operands.numResults, "result");
  std::vector<Extent> buffers;
  buffers.reserve(function.buffers.size());
  size_t firstResult = function.numArguments;
  for (size_t index = 0; index < firstResult + function.numResults; ++index) {
    bool isResult = index >= firstResult;
    const QGemmTensor &tensor = isResult ? operands.results[index - firstResult]
                                         : operands.arguments[index];
    if (isResult) {
      checkTypeAndRank(index, tensor);
      checkShape(index, tensor);
    }
    int64_t bytes = getBytes(index);
    if (bytes && !tensor.data)
      expected(index, "to have an address, but got null");
    buffers.push_back({getName(index), tensor.data, bytes, isResult});
  }
  return buffers;
}

bool Instance::isInRange(const LaunchPlan &plan) const {
  if (!plan.when)
    return true;
  int64_t value = evaluate(plan.when->value);
  return value >= plan.when->least && value <= plan.when->most;
}

std::vector<bool> Instance::findTakenBuffers() const {
  std::vector<bool> taken(function.buffers.size());
  for (const LaunchPlan &launch : function.launches) {
    if (!isInRange(launch))
      continue;
    for (const ParameterPlan &parameter : launch.parameters) {
      if (const auto *pointer = std::get_if<PointerPlan>(&parameter))
        taken[pointer->buffer] = true;
      else if (const auto *map = std::get_if<TensorMapPlan>(&parameter))
        taken[map->buffer] = true;
    }
  }
  return taken;
}

int64_t Instance::placeWorkspace(void *base,
                                 std::vector<Extent> &buffers) const {
  size_t first = function.numArguments + function.numResults;
  if (first == function.buffers.size())
    return 0;
  std::vector<bool> taken = findTakenBuffers();
  int64_t end = 0;
  for (size_t index = first; index < function.buffers.size(); ++index) {
    if (!taken[index]) {
      buffers.push_back({getName(index), nullptr, 0, true});
      continue;
    }
    int64_t offset = add(end, kWorkspaceAlignment - 1) & -kWorkspaceAlignment;
    int64_t bytes = getBytes(index);
    buffers.push_back({getName(index), advance(base, offset), bytes, true});
    end = add(offset, bytes);
  }
  return end;
}

void Instance::checkOverlap(const std::vector<Extent> &buffers) const {
  for (size_t index = function.numArguments; index < buffers.size(); ++index)
    for (size_t other = 0; other < index; ++other)
      if (overlap(buffers[index], buffers[other]) &&
          (function.buffers[index].inPlace != other ||
           buffers[index].base != buffers[other].base))
        expected(index, "to have memory of its own, but it overlaps ",
                 buffers[other].name);
}

void Instance::checkAlignment(const std::vector<Extent> &buffers) const {
  for (size_t index = 0; index < buffers.size(); ++index) {
    int64_t alignment = function.buffers[index].alignment;
    if (buffers[index].bytes && toInteger(buffers[index].base) % alignment)
      expected(index, "to be aligned to ", alignment,
               " bytes, but got the address ", buffers[index].base);
  }
}

TensorMap Instance::bindTensorMap(const TensorMapPlan &plan,
                                  const Call &call) const {
  constexpr int64_t kStrideLimit = int64_t{1} << 40;
  const Extent &buffer = call.buffers[plan.buffer];
  auto evaluateAll = [&](const std::vector<Expression> &expressions) {
    std::vector<int64_t> values;
    values.reserve(expressions.size());
    for (const Expression &expression : expressions)
      values.push_back(evaluate(expression));
    return values;
  };
  TensorMap map{advance(buffer.base, plan.offset),
                plan.elementBytes,
                evaluateAll(plan.extents),
                evaluateAll(plan.strides),
                evaluateAll(plan.box),
                plan.swizzleBytes,
                plan.fetchBytes,
                plan.packedBits};
  if (std::count(map.extents.begin(), map.extents.end(), 0))
    return map;

  int64_t alignment = map.getAlignment();
  if (toInteger(map.base) % alignment)
    expected(plan.buffer, "to have a tensor map that is aligned to ", alignment,
             " bytes, but got the address ", map.base);
  if (map.packedBits && map.extents[0] % kPackedBoxCodes)
    expected(plan.buffer, "to have rows of a multiple of ", kPackedBoxCodes,
             " packed codes, but got ", map.extents[0]);
  int64_t end = plan.offset;
  for (size_t dim = 0; dim < map.extents.size(); ++dim) {
    int64_t extent = map.extents[dim];
    int64_t stride = dim ? map.strides[dim - 1] : plan.elementBytes;
    if (extent < 0 || extent > INT32_MAX)
      expected(plan.buffer, "to have tensor map extents from 0 to ", INT32_MAX,
               ", but got ", extent);
    if (map.box[dim] < 1 || map.box[dim] > kMaxBoxExtent)
      expected(plan.buffer, "to have box extents from 1 to ", kMaxBoxExtent,
               ", but got ", map.box[dim]);
    if (dim && (stride < 0 || stride >= kStrideLimit || stride % alignment))
      expected(plan.buffer, "to have strides that are multiples of ", alignment,
               " bytes below 2^40, but got ", stride);
    end = add(end, dim ? multiply(extent - 1, stride) : map.countBytes(extent));
  }
  if (end > buffer.bytes)
    expected(plan.buffer, "to hold the ", end,
             " bytes of its tensor map, but got ", buffer.bytes);
  return map;
}

void Instance::appendLaunch(const LaunchPlan &plan, void *status,
                            Call &call) const {
  constexpr int64_t kMaxGrid[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
  if (!isInRange(plan))
    return;
  Launch launch{plan.symbol,    {}, plan.block, plan.cluster, plan.sharedBytes,
                plan.dependent, {}};
  for (size_t dim = 0; dim < 3; ++dim)
    launch.grid[dim] = evaluate(plan.grid[dim]);
  if (std::count(launch.grid.begin(), launch.grid.end(), 0))
    return;
  for (size_t dim = 0; dim < 3; ++dim)
    if (launch.grid[dim] < 0 || launch.grid[dim] > kMaxGrid[dim] ||
        launch.grid[dim] % plan.cluster[dim])
      fail("expected grid dimension ", dim, " of kernel '", plan.symbol,
           "' to be a multiple of ", plan.cluster[dim], " from 0 to ",
           kMaxGrid[dim], ", but got ", launch.grid[dim]);

  for (const Expression &extent : plan.domain)
    if (evaluate(extent) > kMaxExtent)
      fail("expected kernel '", plan.symbol, "' to cover at most ", kMaxExtent,
           " rows and columns, but got ", evaluate(extent),
           "; leading or collapsed dimensions count as one");

  launch.parameters.reserve(plan.parameters.size());
  for (const ParameterPlan &parameter : plan.parameters) {
    if (const auto *pointer = std::get_if<PointerPlan>(&parameter)) {
      launch.parameters.emplace_back(call.buffers[pointer->buffer].base);
    } else if (const auto *map = std::get_if<TensorMapPlan>(&parameter)) {
      launch.parameters.emplace_back(bindTensorMap(*map, call));
    } else if (std::holds_alternative<StatusPlan>(parameter)) {
      launch.parameters.emplace_back(status);
    } else {
      int64_t value = evaluate(std::get<Expression>(parameter));
      if (value < INT32_MIN || value > INT32_MAX)
        fail("expected parameter ", launch.parameters.size(), " of kernel '",
             plan.symbol, "' to fit in 32 bits, but got ", value);
      launch.parameters.emplace_back(static_cast<int32_t>(value));
    }
  }
  call.launches.push_back(std::move(launch));
}

QGemmError *qgemm::runtime::checkOperands(const QGemmFunction &function,
                                          const QGemmOperands &operands,
                                          std::vector<Extent> &buffers) {
  return capture([&] {
    Instance instance(function, operands.arguments, operands.numArguments);
    buffers = instance.checkOperands(operands);
    instance.checkOverlap(buffers);
  });
}

QGemmError *qgemm::runtime::bindCall(const QGemmFunction &function, Path path,
                                     const QGemmOperands &operands,
                                     void *workspace, int64_t workspaceBytes,
                                     int32_t *status, int64_t smCount,
                                     Call &call) {
  return capture([&] {
    Instance instance(function, operands.arguments, operands.numArguments,
                      smCount);
    call = {instance.checkOperands(operands), {}};
    int64_t needed = instance.placeWorkspace(workspace, call.buffers);
    int64_t provided = workspace ? workspaceBytes : 0;
    if (provided < needed)
      fail("expected ", needed, " bytes of workspace for '", function.name,
           "', but got ", provided);
    instance.checkAlignment(call.buffers);
    instance.checkOverlap(call.buffers);
    for (size_t index = 0; index < call.buffers.size(); ++index) {
      const BufferPlan &plan = function.buffers[index];
      if (!plan.inPlace)
        continue;
      Extent &argument = call.buffers[*plan.inPlace];
      const Extent &result = call.buffers[index];
      if (argument.bytes != result.bytes)
        fail("expected ", result.name, " of '", function.name, "' to have the ",
             argument.bytes, " bytes of ", argument.name, ", but got ",
             result.bytes);
      argument.writable = argument.base == result.base;
      if (plan.keeps && !argument.writable && result.bytes)
        call.copies.push_back({result.base, argument.base, result.bytes});
    }
    for (const LaunchPlan &launch : function.launches)
      if (launch.path.value_or(path) == path)
        instance.appendLaunch(launch, status, call);
  });
}

QGemmError *qgemmFunctionDescribeArguments(const QGemmFunction *function,
                                           const int64_t *sizes,
                                           QGemmTensor *arguments) {
  return capture([&] {
    Instance instance(*function, sizes);
    for (size_t index = 0; index < function->numArguments; ++index)
      arguments[index] = instance.describe(index);
  });
}

QGemmError *qgemmFunctionInferResults(const QGemmFunction *function,
                                      const QGemmTensor *arguments,
                                      size_t numArguments,
                                      QGemmTensor *results) {
  return capture([&] {
    Instance instance(*function, arguments, numArguments);
    for (size_t index = 0; index < function->numResults; ++index)
      results[index] = instance.describe(numArguments + index);
  });
}

QGemmError *qgemmFunctionGetWorkspaceBytes(const QGemmFunction *function,
                                           const QGemmTensor *arguments,
                                           size_t numArguments, int64_t smCount,
                                           int64_t *bytes) {
  return capture([&] {
    std::vector<Extent> buffers;
    *bytes = Instance(*function, arguments, numArguments, smCount)
                 .placeWorkspace(nullptr, buffers);
  });
}
