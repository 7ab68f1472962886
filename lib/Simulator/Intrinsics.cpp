#include "Intrinsics.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace mlir::qgemm::sim {

namespace {
struct IntrinsicRow {
  /// Matches all that follows "llvm.nvvm.", with types spelled as in PTX.
  StringLiteral pattern;
  StringLiteral ptx;
};
} // namespace

/// The first row that matches counts.
static constexpr IntrinsicRow kIntrinsics[] = {
    {R"(read.ptx.sreg.cluster\.(.*))", R"(mov.b32 $0, %cluster_\1)"},
    {R"(read.ptx.sreg.(.*))", R"(mov.b32 $0, %\1)"},
    {R"(internal.addrspace.wrap.*)", "mov.b64 $0, $1"},

    {R"(f2i(\.r.)(.*))", R"(cvt\1i\2.s32.f32 $0, $1)"},
    {R"(f2ui(\.r.)(.*))", R"(cvt\1i\2.u32.f32 $0, $1)"},
    {R"(f2ll(\.r.)(.*))", R"(cvt\1i\2.s64.f32 $0, $1)"},
    {R"(f2ull(\.r.)(.*))", R"(cvt\1i\2.u64.f32 $0, $1)"},
    {R"(d2i(\.r.))", R"(cvt\1i.s32.f64 $0, $1)"},
    {R"(d2ui(\.r.))", R"(cvt\1i.u32.f64 $0, $1)"},
    {R"(d2f(\..*))", R"(cvt\1.f32.f64 $0, $1)"},
    {R"(i2f(\.r.))", R"(cvt\1.f32.s32 $0, $1)"},
    {R"(ui2f(\.r.))", R"(cvt\1.f32.u32 $0, $1)"},
    {R"(ll2f(\.r.))", R"(cvt\1.f32.s64 $0, $1)"},
    {R"(ull2f(\.r.))", R"(cvt\1.f32.u64 $0, $1)"},
    {R"(f2h(\..*))", R"(cvt\1.f16.f32 $0, $1)"},
    {R"(f2(b?f16)(\..*))", R"(cvt\2.\1.f32 $0, $1)"},
    {R"(ff2bf16x2(\.rs.*))", R"(cvt\1.bf16x2.f32 $0, $1, $2, $3)"},
    {R"(ff2(b?f16x2)(\..*))", R"(cvt\2.\1.f32 $0, $1, $2)"},
    {R"(ff.to.(e4m3x2|e5m2x2)(.*))", R"(cvt\2.satfinite.\1.f32 $0, $1, $2)"},
    {R"(ff.to.([^.]*)(.*))", R"(cvt\2.\1.f32 $0, $1, $2)"},
    {R"(f16x2.to.([^.]*)(.*))", R"(cvt\2.satfinite.\1.f16x2 $0, $1)"},
    {R"(([^.]*x2).to.([^.]*)(.*))", R"(cvt\3.\2.\1 $0, $1)"},
    {R"(saturate(.*))", R"(cvt.sat.f32\1 $0, $1)"},

    {R"((ex2|lg2|rcp|rsqrt|sqrt|sin|cos)(\..*))", R"(\1\2 $0, $1)"},
    {R"(div.full(.*))", R"(div.full\1.f32 $0, $1, $2)"},
    {R"((add|mul|div)(\..*))", R"(\1\2 $0, $1, $2)"},
    {R"(fma(\..*))", R"(fma\1 $0, $1, $2, $3)"},
    {R"(f(min|max)(.*)\.nan(.*))", R"(\1\2.NaN\3 $0, $1, $2)"},
    {R"(f(min|max)(\..*))", R"(\1\2 $0, $1, $2)"},
    {R"(f?(abs|neg)(\..*))", R"(\1\2 $0, $1)"},
    {R"(mulhi.i)", "mul.hi.s32 $0, $1, $2"},
    {R"(mulhi.ui)", "mul.hi.u32 $0, $1, $2"},
    {R"(prmt)", "prmt.b32 $0, $1, $2, $3"},
    {R"(idp4a\.(.)\.(.))", R"(dp4a.\g<1>32.\g<2>32 $0, $1, $2, $3)"},

    {R"(shfl.sync(\..*)\..32)", R"(shfl.sync\1.b32 $0, $2, $3, $4, $1)"},
    {R"(shfl.sync(\..*)\..32p)", R"(shfl.sync\1.b32 $0|$1, $3, $4, $5, $2)"},
    {R"(vote(\..*).sync)", R"(vote.sync\1.b32 $0, $2, $1)"},
    {R"(redux.sync.u(min|max))", R"(redux.sync.\1.u32 $0, $1, $2)"},
    {R"(redux.sync(\..*))", R"(redux.sync\1.s32 $0, $1, $2)"},
    {R"(elect.sync)", "elect.sync $0|$1, $2"},
    {R"(bar.warp.sync)", "bar.warp.sync $0"},
    {R"(barrier.cta.(sync|arrive).*\.all)", R"(bar.\1 $0)"},
    {R"(barrier.cta.(sync|arrive).*\.count)", R"(bar.\1 $0, $1)"},
    {R"((barrier.cluster.*|griddepcontrol.wait|membar.*))", R"(\1)"},
    {R"(griddepcontrol.launch.dependents)", "griddepcontrol.launch_dependents"},
    {R"(fence.proxy.async\.shared_(.*))", R"(fence.proxy.async.shared::\1)"},
    {R"((fence.proxy.async(.global)?))", R"(\1)"},
    {R"(pm.event.mask)", "pmevent"},
    {R"((fence|prefetch|nanosleep)(\..*)?)", R"(\1)"},
    {R"((setmaxnreg.*|wgmma.wait_group.*))", R"(\1 $0)"},
    {R"((wgmma.*))", R"(\1)"},

    {R"(mapa)", "mapa.u64 $0, $1, $2"},
    {R"(mapa.shared.cluster)", "mapa.shared::cluster.u64 $0, $1, $2"},
    {R"((mbarrier.init.*))", R"(\1.b64 [$0], $1)"},
    {R"((mbarrier.inval.*))", R"(\1.b64 [$0])"},
    {R"((mbarrier.arrive(.shared)?))", R"(\1.b64 $0, [$1])"},
    {R"(mbarrier.arrive.expect.tx.*space.cta)",
     "mbarrier.arrive.expect_tx.shared.b64 $0, [$1], $2"},
    {R"(mbarrier.arrive.expect.tx.*space.cluster)",
     "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [$0], $1"},
    {R"(mbarrier.arrive(.relaxed)?.scope.*space.cta)",
     "mbarrier.arrive.shared.b64 $0, [$1], $2"},
    {R"(mbarrier.arrive(.relaxed)?.scope.*space.cluster)",
     "mbarrier.arrive.shared::cluster.b64 _, [$0], $1"},
    {R"(mbarrier.expect.tx.*space.(.*))",
     R"(mbarrier.expect_tx.shared::\1.b64 [$0], $1)"},
    {R"(mbarrier.(test|try).wait)", R"(mbarrier.\1_wait.b64 $0, [$1], $2)"},
    {R"(mbarrier.(test|try).wait(.parity)?.*)",
     R"(mbarrier.\1_wait\2.shared.b64 $0, [$1], $2)"},

    {R"((cp.async.c..shared.global).([0-9]+))", R"(\1 [$0], [$1], \2)"},
    {R"((cp.async.c..shared.global).([0-9]+).s)", R"(\1 [$0], [$1], \2, $2)"},
    {R"(cp.async.bulk.prefetch.L2)", "cp.async.bulk.prefetch.L2"},
    {R"((cp.async(.bulk)?).commit.group)", R"(\1.commit_group)"},
    {R"((cp.async.mbarrier.arrive(.noinc)?).shared)", R"(\1.shared.b64 [$0])"},
    {R"((cp.async(.bulk)?).wait.group(.read)?)", R"(\1.wait_group\3 $0)"},
    {R"(cp.async.wait.all)", "cp.async.wait_all"},

    {R"(tcgen05.alloc(.shared)?.cg(.))",
     R"(tcgen05.alloc.cta_group::\2\1 [$0], $1)"},
    {R"(tcgen05.dealloc.cg(.))", R"(tcgen05.dealloc.cta_group::\1 $0, $1)"},
    {R"(tcgen05.relinq.alloc.permit.cg(.))",
     R"(tcgen05.relinquish_alloc_permit.cta_group::\1)"},
    {R"(tcgen05.fence.(before|after).thread.sync)",
     R"(tcgen05.fence::\1_thread_sync)"},
    {R"(tcgen05.cp.32x128b.warpx4.cg(.))",
     R"(tcgen05.cp.cta_group::\1.32x128b.warpx4 [$0], $1)"},
    {R"(tcgen05.wait.(ld|st))", R"(tcgen05.wait::\1)"},
    {R"(tcgen05.commit(.shared)?.cg(.))",
     R"(tcgen05.commit.cta_group::\2.mbarrier::arrive::one\1.b64 [$0])"},
    {R"(tcgen05.commit.mc(.shared)?.cg(.))",
     R"(tcgen05.commit.cta_group::\2.mbarrier::arrive::one\1)"
     ".multicast::cluster.b64 [$0], $1"},
};

/// "{$2, $3}", for the `count` operands from `next`, which moves past them.
static std::string takeList(unsigned &next, unsigned count) {
  std::string list = "{";
  for (unsigned i = 0; i < count; ++i)
    list += (i ? ", $" : "$") + utostr(next++);
  return list + "}";
}

static unsigned countResults(const CallInst &call) {
  auto *results = dyn_cast<StructType>(call.getType());
  return results ? results->getNumElements() : !call.getType()->isVoidTy();
}

/// LLVM names only the types that the others do not imply.
static std::optional<std::string> getPTXOfMma(const CallInst &call,
                                              StringRef name) {
  auto [shape, types] = name.split(".row.col.");
  std::string all = types.str();
  if (types == "f32.f32")
    all = "f32.f16.f16.f32";
  else if (types == "bf16")
    all = "f32.bf16.bf16.f32";
  else if (types == "s8" || types == "u8")
    all = "s32." + all + "." + all + ".s32";
  else if (types == "s8.u8" || types == "u8.s8")
    all = "s32." + all + ".s32";
  else if (!types.starts_with("f32.e"))
    return std::nullopt;

  // Of A, a warp holds as many rows as of the sums; of B, it holds eight.
  unsigned sums = countResults(call), next = 0;
  unsigned right = (call.arg_size() - sums) / (sums / 2 + 1);
  std::string ptx = "mma.sync.aligned." + shape.str() + ".row.col." + all;
  for (unsigned count : {sums, right * sums / 2, right, sums}) {
    ptx += next ? ", " : " ";
    ptx += takeList(next, count);
  }
  return ptx;
}

/// `name` is, for instance,
/// "m16n8k64.row.col.mxf4.scale.2x.f32.e2m1.e2m1.f32.ue8m0".
static std::string getPTXOfScaledMma(StringRef name) {
  auto [shape, rest] = name.split(".row.col.");
  auto [kind, types] = rest.split('.');
  std::string ptx =
      ("mma.sync.aligned." + shape + ".row.col.kind::" + kind + ".block_scale.")
          .str();
  if (types.consume_front("scale.")) {
    ptx += "scale_vec::" + types.take_front(3).upper();
    types = types.substr(3);
  }
  return ptx + types.str() +
         " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13},"
         " $14, {$15, $16}, $17, {$18, $19}";
}

/// The argument that is `distance` from the last, which is an immediate.
static uint64_t getFlag(const CallInst &call, unsigned distance) {
  return cast<ConstantInt>(call.getArgOperand(call.arg_size() - 1 - distance))
      ->getZExtValue();
}

/// `name` is "ld" or "st", a shape, and ".x" and a count. The last argument
/// says whether halves are packed.
static std::string getPTXOfTensorMove(const CallInst &call, StringRef name) {
  bool isStore = name.starts_with("st.");
  unsigned count = 1, next = isStore;
  to_integer(name.rsplit(".x").second, count);
  std::string ptx = "tcgen05." + name.str();
  if (getFlag(call, 0))
    ptx += isStore ? ".unpack::16b" : ".pack::16b";
  std::string list = takeList(next, count);
  return isStore ? ptx + " [$0], " + list
                 : ptx + " " + list + ", [$" + utostr(count) + "]";
}

/// `name` is empty, or for instance ".mxf4.block_scale.block32". The last
/// arguments are the kind if it is empty, the group of blocks and the use of
/// the collector.
static std::optional<std::string> getPTXOfTensorMma(const CallInst &call,
                                                    StringRef name) {
  static constexpr StringLiteral kKinds[] = {"f16", "tf32", "f8f6f4", "i8"};
  static constexpr StringLiteral kUses[] = {"discard", "lastuse", "fill",
                                            "use"};
  bool isScaled = name.consume_front(".mx");
  if (!isScaled && !name.empty())
    return std::nullopt;
  std::string kind =
      isScaled ? "mx" + name.str() : kKinds[getFlag(call, 2) % 4].str();
  return "tcgen05.mma.cta_group::" + utostr(getFlag(call, 1)) +
         ".kind::" + kind +
         ".collector::a::" + kUses[getFlag(call, 0) % 4].str() +
         " [$0], $1, $2, $3, " + (isScaled ? "[$5], [$6], $4" : "$4");
}

/// `name` ends in the address space of the pointer.
static std::string getPTXOfMatrixMove(const CallInst &call, StringRef name) {
  auto [stem, space] = name.rsplit('.');
  std::string ptx = stem.str() + (space == "p3" ? ".shared " : " ");
  if (unsigned next = 0, results = countResults(call); results)
    return ptx + takeList(next, results) + ", [$" + utostr(results) + "]";
  unsigned next = 1;
  return ptx + "[$0], " + takeList(next, call.arg_size() - 1);
}

/// `name` is a shape and then, for instance, "load.a.row.stride.f16.p3" or
/// "mma.row.col.f32.f32".
static std::string getPTXOfOpaqueMma(const CallInst &call, StringRef name) {
  auto [shape, rest] = name.split('.');
  unsigned results = countResults(call), next = 0;
  if (rest.starts_with("mma.")) {
    std::string ptx = ("wmma." + rest + "." + shape).str();
    if (rest.ends_with(".bf16"))
      ptx += ".bf16.f32.f32";
    unsigned operand = (call.arg_size() - results) / 2;
    for (unsigned count : {results, operand, operand, results}) {
      ptx += next ? ", " : " ";
      ptx += takeList(next, count);
    }
    return ptx;
  }

  auto [stem, space] = rest.rsplit('.');
  auto [head, tail] = stem.split(".stride");
  bool hasStride = !tail.empty();
  std::string ptx = ("wmma." + head + tail + "." + shape).str();
  ptx += space == "p3" ? ".shared " : " ";
  if (results) {
    ptx += takeList(next, results);
    ptx += ", [$" + utostr(next++) + "]";
  } else {
    next = 1;
    ptx += "[$0], " + takeList(next, call.arg_size() - 1 - hasStride);
  }
  return hasStride ? ptx + ", $" + utostr(next) : ptx;
}

/// The arguments are the destination, the mbarrier, the map and the
/// coordinates; then a multicast mask and a cache hint, and a flag for each.
static std::string getPTXOfTensorCopy(const CallInst &call, unsigned rank,
                                      bool isClusterWide) {
  bool isMulticast =
      isClusterWide && cast<ConstantInt>(call.getArgOperand(5 + rank))->isOne();
  std::string ptx = "cp.async.bulk.tensor." + utostr(rank) + "d.shared::";
  ptx += isClusterWide ? "cluster" : "cta";
  ptx += ".global.mbarrier::complete_tx::bytes";
  ptx += isMulticast ? ".multicast::cluster [$0], [$2, " : " [$0], [$2, ";
  unsigned next = 3;
  ptx += takeList(next, rank);
  return ptx + "], [$1]" + (isMulticast ? ", $" + utostr(next) : "");
}

static std::string respellType(StringRef name) {
  static constexpr std::pair<StringLiteral, StringLiteral> kSuffixes[] = {
      {".f", ".f32"},
      {".d", ".f64"},
      {".v2f16", ".f16x2"},
      {".v2bf16", ".bf16x2"}};
  for (auto [suffix, type] : kSuffixes)
    if (name.consume_back(suffix))
      return (name + type).str();
  return name.str();
}

std::optional<std::string> getPTXOfIntrinsic(const CallInst &call) {
  StringRef name = call.getCalledFunction()->getName();
  if (!name.consume_front("llvm.nvvm."))
    return std::nullopt;

  if (StringRef rest = name; rest.consume_front("cp.async.bulk.tensor.g2s.")) {
    bool isClusterWide = !rest.consume_front("cta.");
    unsigned rank;
    if (!rest.consume_front("tile.") || rest.consumeInteger(10, rank))
      return std::nullopt;
    return getPTXOfTensorCopy(call, rank, isClusterWide);
  }

  if (name.consume_front("cp.async.bulk.tensor.s2g.tile.")) {
    unsigned rank, next = 2;
    if (name.consumeInteger(10, rank))
      return std::nullopt;
    return "cp.async.bulk.tensor." + utostr(rank) +
           "d.global.shared::cta.bulk_group [$1, " + takeList(next, rank) +
           "], [$0]";
  }
  if (name.consume_front("cp.async.bulk.tensor.prefetch.tile.")) {
    unsigned rank, next = 1;
    if (name.consumeInteger(10, rank))
      return std::nullopt;
    return "cp.async.bulk.prefetch.tensor." + utostr(rank) +
           "d.L2.global [$0, " + takeList(next, rank) + "]";
  }
  if (name.consume_front("wmma."))
    return getPTXOfOpaqueMma(call, name);
  if (name.consume_front("tcgen05.mma.shared"))
    return getPTXOfTensorMma(call, name);
  if (name.starts_with("tcgen05.ld.") || name.starts_with("tcgen05.st."))
    return getPTXOfTensorMove(call, name.split('.').second);
  if (name.consume_front("mma.block.scale."))
    return getPTXOfScaledMma(name);
  if (name.consume_front("mma."))
    return getPTXOfMma(call, name);
  if (name.starts_with("ldmatrix.") || name.starts_with("stmatrix."))
    return getPTXOfMatrixMove(call, name);

  static const std::vector<Regex> kPatterns = [] {
    std::vector<Regex> patterns;
    for (const IntrinsicRow &row : kIntrinsics)
      patterns.emplace_back(("^" + row.pattern + "$").str());
    return patterns;
  }();
  std::string respelled = respellType(name);
  for (auto [pattern, row] : zip(kPatterns, kIntrinsics))
    if (pattern.match(respelled))
      return pattern.sub(row.ptx, respelled);
  return std::nullopt;
}

} // namespace mlir::qgemm::sim
