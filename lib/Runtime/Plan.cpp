// Parses and validates launch plans.
#include "qgemm/Runtime/Plan.h"

#include "qgemm/Runtime/Error.h"
#include "qgemm/Runtime/Launch.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

using namespace qgemm::runtime;

namespace {

constexpr int64_t kVersion = 2;
constexpr int64_t kMaxInteger = std::numeric_limits<int64_t>::max();
constexpr int kMaxExpressionDepth = 200;
constexpr int64_t kMaxBlockThreads = 1024;
constexpr int64_t kMaxClusterBlocks = 8;

/// A JSON value that knows where in the plan it is.
class Node {
public:
  Node(const nlohmann::json &value, std::string path)
      : value(&value), path(std::move(path)) {}

  template <typename... Parts>
  [[noreturn]] void expected(const Parts &...parts) const {
    std::string found = value->is_array()
                            ? concat("an array of ", value->size())
                        : value->is_object() ? "an object"
                                             : value->dump();
    fail("expected ", path, " to be ", parts..., ", but got ", found);
  }

  bool has(const char *key) const { return value->contains(key); }

  Node operator[](const char *key) const {
    if (!value->is_object())
      expected("an object");
    auto member = value->find(key);
    if (member == value->end())
      fail("expected ", path, " to have \"", key, "\", but it has not");
    return {*member, path + "." + key};
  }

  std::vector<Node> getArray(size_t least = 0, size_t most = SIZE_MAX) const {
    if (!value->is_array())
      expected("an array");
    if (least == most && value->size() != least)
      expected("an array of ", least);
    if (value->size() < least || value->size() > most)
      expected("an array of ", least, " to ", most);
    std::vector<Node> elements;
    for (const nlohmann::json &element : *value)
      elements.emplace_back(element,
                            path + "[" + std::to_string(elements.size()) + "]");
    return elements;
  }

  bool isArray() const { return value->is_array(); }

  int64_t getInteger(int64_t least, int64_t most) const {
    bool fits = value->is_number_unsigned()
                    ? value->get<uint64_t>() <= uint64_t{kMaxInteger}
                    : value->is_number_integer();
    if (!fits || value->get<int64_t>() < least || value->get<int64_t>() > most)
      expected("an integer from ", least, " to ", most);
    return value->get<int64_t>();
  }

  size_t getIndex(size_t count, const char *what) const {
    if (!value->is_number_unsigned() || value->get<uint64_t>() >= count)
      expected("the number of one of the ", count, " ", what);
    return value->get<size_t>();
  }

  int64_t getPowerOfTwo(int64_t most) const {
    int64_t number = getInteger(1, most);
    if (number & (number - 1))
      expected("a power of two");
    return number;
  }

  const std::string &getString() const {
    if (!value->is_string())
      expected("a string");
    return value->get_ref<const std::string &>();
  }

  bool getBoolean() const {
    if (!value->is_boolean())
      expected("true or false");
    return value->get<bool>();
  }

private:
  const nlohmann::json *value;
  std::string path;
};

/// What an expression may refer to.
struct Scope {
  size_t numSizes;
  bool hasSmCount;
};

} // namespace

static Expression parseExpression(const Node &node, Scope scope,
                                  int depth = 0) {
  using Kind = Expression::Kind;
  if (!node.isArray())
    return {Kind::Constant, node.getInteger(-kMaxInteger, kMaxInteger), {}};
  if (depth > kMaxExpressionDepth)
    fail("expected the plan's expressions to nest at most ",
         kMaxExpressionDepth, " deep, but one is deeper");

  Node head = node.getArray(1, 3)[0];
  const std::string &name = head.getString();
  if (name == "size") {
    size_t size = node.getArray(2, 2)[1].getIndex(scope.numSizes, "sizes");
    return {Kind::Size, static_cast<int64_t>(size), {}};
  }
  if (name == "sm_count") {
    if (!scope.hasSmCount)
      head.expected("independent of the GPU");
    node.getArray(1, 1);
    return {Kind::SmCount, 0, {}};
  }
  constexpr std::pair<std::string_view, Kind> kOperators[] = {
      {"add", Kind::Add},
      {"mul", Kind::Mul},
      {"floordiv", Kind::FloorDiv},
      {"ceildiv", Kind::CeilDiv},
      {"mod", Kind::Mod},
      {"min", Kind::Min},
      {"max", Kind::Max}};
  for (auto [spelling, kind] : kOperators) {
    if (name != spelling)
      continue;
    std::vector<Node> parts = node.getArray(3, 3);
    Expression result{kind, 0, {}};
    result.operands.push_back(parseExpression(parts[1], scope, depth + 1));
    result.operands.push_back(parseExpression(parts[2], scope, depth + 1));
    return result;
  }
  head.expected("size, sm_count, add, mul, floordiv, ceildiv, mod, min or max");
}

static std::vector<Expression> parseExpressions(const std::vector<Node> &nodes,
                                                Scope scope) {
  std::vector<Expression> expressions;
  for (const Node &node : nodes)
    expressions.push_back(parseExpression(node, scope));
  return expressions;
}

static void parseBuffer(const Node &node, size_t numSizes,
                        QGemmFunction &function) {
  const std::string &role = node["role"].getString();
  size_t index = function.buffers.size();
  if (role == "argument" && index == function.numArguments)
    ++function.numArguments;
  else if (role == "result" &&
           index == function.numArguments + function.numResults)
    ++function.numResults;
  else if (role != "workspace")
    node["role"].expected("argument, result or workspace, in that order");

  const std::string &type = node["type"].getString();
  int64_t elementBytes = getElementBytes(type);
  if (!elementBytes)
    node["type"].expected("an integer or float type of whole bytes");
  function.buffers.push_back(
      {type, elementBytes,
       parseExpressions(node["shape"].getArray(0, QGEMM_MAX_RANK),
                        {numSizes, role == "workspace"}),
       node["alignment"].getPowerOfTwo(kWorkspaceAlignment)});
  if (role == "argument" && node.has("last_row"))
    function.buffers.back().lastRow = node["last_row"].getInteger(1, INT32_MAX);
  if (role == "result" && node.has("in_place")) {
    function.buffers.back().inPlace =
        node["in_place"].getIndex(function.numArguments, "arguments");
    function.buffers.back().keeps = node["keeps"].getBoolean();
  }
}

static ParameterPlan parseParameter(const Node &node,
                                    const QGemmFunction &function) {
  Scope scope{function.sizes.size(), true};
  const std::string &kind = node["kind"].getString();
  if (kind == "i32")
    return parseExpression(node["value"], scope);
  if (kind == "status")
    return StatusPlan{};
  if (kind != "pointer" && kind != "tensor_map")
    node["kind"].expected("pointer, i32, tensor_map or status");
  size_t buffer = node["buffer"].getIndex(function.buffers.size(), "buffers");
  if (kind == "pointer")
    return PointerPlan{buffer};

  TensorMapPlan map;
  map.buffer = buffer;
  map.offset = node["offset"].getInteger(0, kMaxInteger);
  map.elementBytes = node["element_bytes"].getPowerOfTwo(8);
  map.extents =
      parseExpressions(node["extents"].getArray(1, kMaxTensorMapRank), scope);
  size_t rank = map.extents.size();
  map.strides =
      parseExpressions(node["strides"].getArray(rank - 1, rank - 1), scope);
  std::vector<Node> box = node["box"].getArray(rank, rank);
  for (const Node &extent : box)
    if (!extent.isArray())
      extent.getInteger(1, kMaxBoxExtent);
  map.box = parseExpressions(box, scope);
  map.swizzleBytes = node["swizzle"].getInteger(0, 128);
  if (map.swizzleBytes % 32 || map.swizzleBytes == 96)
    node["swizzle"].expected("0, 32, 64 or 128");
  map.fetchBytes = node.has("fetch") ? node["fetch"].getInteger(128, 256) : 128;
  if (map.fetchBytes % 128)
    node["fetch"].expected("128 or 256");
  int64_t rowBytes = box[0].getInteger(1, kMaxBoxExtent) * map.elementBytes;
  if (rowBytes % 16 || (map.swizzleBytes && rowBytes > map.swizzleBytes))
    box[0].expected("a multiple of 16 bytes that is within the swizzle");
  if (!node.has("packed_bits"))
    return map;
  map.packedBits = node["packed_bits"].getInteger(4, 6);
  if (map.packedBits % 2 || map.elementBytes != 1)
    node["packed_bits"].expected("4 or 6, in elements of one byte");
  if (rowBytes != kPackedBoxCodes)
    box[0].expected(kPackedBoxCodes, " packed codes");
  return map;
}

static std::array<int64_t, 3> parseDim3(const Node &node, int64_t maxProduct) {
  std::vector<Node> nodes = node.getArray(3, 3);
  std::array<int64_t, 3> extents;
  for (size_t dim = 0; dim < 3; ++dim) {
    extents[dim] = nodes[dim].getInteger(1, maxProduct);
    maxProduct /= extents[dim];
  }
  return extents;
}

static Condition parseCondition(const Node &node, Scope scope) {
  int64_t least = node["least"].getInteger(-kMaxInteger, kMaxInteger);
  return {parseExpression(node["value"], scope), least,
          node.has("most") ? node["most"].getInteger(least, kMaxInteger)
                           : kMaxInteger};
}

static LaunchPlan parseLaunch(const Node &node, const QGemmFunction &function) {
  LaunchPlan launch;
  launch.symbol = node["symbol"].getString();
  if (node.has("path")) {
    const std::string &path = node["path"].getString();
    if (path != "unproven" && path != "portable")
      node["path"].expected("unproven or portable");
    launch.path = path == "unproven" ? Path::Unproven : Path::Portable;
  }
  if (node.has("when"))
    launch.when = parseCondition(node["when"], {function.sizes.size(), true});
  std::vector<Expression> grid = parseExpressions(
      node["grid"].getArray(3, 3), {function.sizes.size(), true});
  std::move(grid.begin(), grid.end(), launch.grid.begin());
  if (node.has("domain"))
    launch.domain = parseExpressions(node["domain"].getArray(0, 2),
                                     {function.sizes.size(), false});
  launch.block = parseDim3(node["block"], kMaxBlockThreads);
  launch.cluster = parseDim3(node["cluster"], kMaxClusterBlocks);
  launch.sharedBytes = node["shared_bytes"].getInteger(0, INT32_MAX);
  launch.dependent = node["dependent"].getBoolean();
  for (const Node &parameter : node["parameters"].getArray(0, kMaxParameters))
    launch.parameters.push_back(parseParameter(parameter, function));
  return launch;
}

static QGemmFunction parseFunction(const Node &node) {
  QGemmFunction function;
  function.name = node["name"].getString();
  std::vector<Node> sizes = node["sizes"].getArray();
  for (const Node &buffer : node["buffers"].getArray())
    parseBuffer(buffer, sizes.size(), function);
  for (const Node &size : sizes) {
    size_t buffer = size["buffer"].getIndex(function.numArguments, "arguments");
    size_t rank = function.buffers[buffer].shape.size();
    function.sizes.push_back(
        {buffer, size["dim"].getIndex(rank, "dimensions")});
  }
  if (node.has("bounds"))
    function.bounds =
        parseExpressions(node["bounds"].getArray(), {sizes.size(), false});
  for (const Node &launch : node["launches"].getArray())
    function.launches.push_back(parseLaunch(launch, function));
  return function;
}

static bool hasPath(const QGemmFunction &function, Path path) {
  return std::any_of(
      function.launches.begin(), function.launches.end(),
      [&](const LaunchPlan &launch) { return launch.path == path; });
}

static ProbePlan parseProbe(const Node &node) {
  constexpr size_t kMaxValues = 1 << 16;
  node["sizes"].getArray(0, 0);
  ProbePlan probe{parseFunction(node), node["schedule"].getString(), {}};
  if (!hasPath(probe.function, Path::Unproven) ||
      !hasPath(probe.function, Path::Portable))
    node["launches"].expected("launches of both paths");
  size_t count = probe.function.numArguments;
  for (const Node &argument : node["values"].getArray(count, count)) {
    std::vector<int64_t> &values = probe.values.emplace_back();
    for (const Node &value : argument.getArray(1, kMaxValues))
      values.push_back(value.getInteger(-kMaxInteger - 1, kMaxInteger));
  }
  return probe;
}

static QGemmPlan parsePlan(std::string_view text) {
  nlohmann::json json;
  try {
    json = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception &error) {
    fail("expected the plan to be JSON, but got ", error.what());
  }
  Node root(json, "plan");
  if (root["format"].getString() != "qgemm.plan")
    root["format"].expected("\"qgemm.plan\"");
  if (root["version"].getInteger(1, kMaxInteger) > kVersion)
    root["version"].expected("at most ", kVersion, " for this runtime");

  QGemmPlan plan{root["chip"].getString(), {}, {}};
  if (root.has("probes"))
    for (const Node &probe : root["probes"].getArray())
      plan.probes.push_back(parseProbe(probe));
  for (const Node &node : root["functions"].getArray()) {
    const QGemmFunction &function =
        plan.functions.emplace_back(parseFunction(node));
    if (hasPath(function, Path::Unproven) != hasPath(function, Path::Portable))
      node["launches"].expected("launches of both paths or of neither");
    if (hasPath(function, Path::Unproven) && plan.probes.empty())
      fail("expected probes for the unproven launches of '", function.name,
           "', but the plan has none");
  }
  return plan;
}

int64_t qgemm::runtime::getElementBytes(std::string_view type) {
  if (type == "i1" || type.substr(0, 3) == "f8E")
    return 1;
  if (type == "bf16")
    return 2;
  if (type == "index")
    return 8;
  size_t digits = std::min(type.find_first_of("0123456789"), type.size());
  std::string_view kind = type.substr(0, digits), bits = type.substr(digits);
  if (kind != "i" && kind != "si" && kind != "ui" && kind != "f")
    return 0;
  for (int64_t bytes : {1, 2, 4, 8})
    if (bits == std::to_string(8 * bytes))
      return type == "f8" ? 0 : bytes;
  return 0;
}

QGemmError *qgemmPlanParse(const char *json, size_t bytes, QGemmPlan **plan) {
  return capture([&] { *plan = new QGemmPlan(parsePlan({json, bytes})); });
}

void qgemmPlanDestroy(QGemmPlan *plan) { delete plan; }

QGemmError *qgemmPlanFindFunction(const QGemmPlan *plan, const char *name,
                                  const QGemmFunction **function) {
  return capture([&] {
    if (plan->functions.empty())
      fail("expected a function to run, but got none");
    std::string names;
    for (const QGemmFunction &candidate : plan->functions) {
      if (name ? candidate.name == name : plan->functions.size() == 1) {
        *function = &candidate;
        return;
      }
      names += "'" + candidate.name + "', ";
    }
    fail("expected the name of one of the functions ", names, "but got ",
         name ? concat("'", name, "'") : "none");
  });
}

const char *qgemmFunctionGetName(const QGemmFunction *function) {
  return function->name.c_str();
}

size_t qgemmFunctionGetNumArguments(const QGemmFunction *function) {
  return function->numArguments;
}

size_t qgemmFunctionGetNumResults(const QGemmFunction *function) {
  return function->numResults;
}

size_t qgemmFunctionGetNumSizes(const QGemmFunction *function) {
  return function->sizes.size();
}
