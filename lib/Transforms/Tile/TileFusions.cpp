#include "InPlace.h"
#include "Slabs.h"
#include "TileBuilder.h"

#include "qgemm/Transforms/Passes.h"
#include "qgemm/Utils/PassUtils.h"

#include "qgemm/Analysis/Closing.h"
#include "qgemm/Analysis/Gaps.h"
#include "qgemm/Analysis/IndexMath.h"
#include "qgemm/Analysis/Prologue.h"
#include "qgemm/Analysis/Ranges.h"
#include "qgemm/Distributions/Columns.h"
#include "qgemm/Distributions/Distributions.h"
#include "qgemm/Transforms/Signature.h"

#include <numeric>

namespace mlir::qgemm {
#define GEN_PASS_DEF_TILEFUSIONSPASS
#include "qgemm/Transforms/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;

namespace {

/// A legal PTX symbol for any function name.
std::string getKernelName(StringRef function) {
  constexpr size_t kMaxLength = 128;
  std::string name = "qgemm_";
  for (char c : function.take_front(kMaxLength))
    name += llvm::isAlnum(c) ? c : '_';
  // Later passes add globals, which they find again by these names.
  bool isGlobal = function == "shared" || function == "zeros" ||
                  StringRef(name).starts_with("qgemm_scaled_f8E");
  // ptxas crashes on a kernel with the name of another's parameter, which a
  // number that is added to make it unique could complete.
  if (isGlobal || StringRef(name).rtrim("_0123456789").ends_with("_param"))
    name += "_kernel";
  return name;
}

Extents getPartShape(Operation *holder) {
  return {peekDecision(holder, Decision::Rows),
          peekDecision(holder, Decision::Columns) /
              peekDecision(holder, Decision::Parts)};
}

ForTilesOp buildTileLoop(OpBuilder &builder, Location loc, const Launch &launch,
                         const KernelContext &kernel, ValueRange sizes,
                         Operation *decisions) {
  Shape extents = launch.domain;
  Extents multiples = {1, 1};
  for (const Output &output : launch.outputs)
    for (auto [multiple, padding] :
         llvm::zip(multiples, getPadding(launch, output)))
      multiple = std::lcm(multiple, padding);
  for (unsigned dim = launch.groups ? 1 : 0; dim < 2; ++dim)
    extents[dim] = extents[dim].ceilDiv(multiples[dim]) * multiples[dim];
  WorkDistribution distribution = takeWorkDistribution(decisions);
  if (!distribution)
    distribution = builder.getAttr<GridAttr>(1, 1, 1);
  Value entries;
  if (Groups groups = launch.groups; groups.batchRows) {
    distribution = builder.getAttr<BatchedAttr>(
        distribution,
        AffineMapAttr::get(AffineMap::get(
            0, sizes.size(),
            {kernel.shapes.getShape(groups.entries)[0], groups.batchRows},
            loc.getContext())));
  } else if (groups) {
    entries = kernel.buffers.lookup(groups.entries);
    bool hasIndices = groups.grouping.getKind() == GroupKind::Indices;
    if (!isa<SortedAttr>(distribution))
      distribution = builder.getAttr<GroupedAttr>(
          distribution, groups.grouping, groups.count,
          hasIndices ? 0
                     : cast<ShapedType>(groups.entries.getType()).getDimSize(0),
          multiples[0] > 1 ? groups.grouping.getAlign() : 1);
  }
  Extents shape = {takeDecision(decisions, Decision::Rows),
                   takeDecision(decisions, Decision::Columns)};
  return ForTilesOp::create(
      builder, loc, sizes,
      AffineMap::get(0, sizes.size(), extents, loc.getContext()), shape,
      distribution, takeDecision(decisions, Decision::Parts), /*steps=*/0,
      takeDecision(decisions, Decision::Turns), entries,
      entries ? kernel.status : Value());
}

LogicalResult checkDecisions(FusionOp fusion, const Launch &launch,
                             const Shapes &shapes) {
  if (!fusion->hasAttr(kDecisionsAttr))
    return fusion.emitOpError(
        "expected decisions; run --qgemm-unfold-schedule");
  if (failed(verifyDecisions(fusion)))
    return failure();
  Extents part = getPartShape(fusion);
  if ((launch.holdsRows && !llvm::isPowerOf2_64(part[1])) ||
      part[0] % launch.minTile[0] != 0 || part[1] % launch.getPartUnit() != 0 ||
      peekDecision(fusion, Decision::Columns) % launch.minTile[1] != 0 ||
      peekDecision(fusion, Decision::Columns) %
              peekDecision(fusion, Decision::Parts) !=
          0)
    return fusion.emitOpError("has a schedule that does not fit it; run "
                              "--qgemm-select-schedule");
  if (launch.products.empty())
    return success();
  ReadRules rules = launch.getRules(shapes);
  auto product = launch.products.front().first.getDefiningOp<ProductOp>();
  MmaAtom atom = product.getMmaAtom();
  int64_t depth = peekDecision(fusion, Decision::Depth);
  bool hasFactors = product.promotesEachStep() || product.getBlock();
  if (atom.isElementwise() || atom.readsShared(1)
          ? depth != int64_t(product.getDepth())
          : hasFactors && depth % product.getDepth() != 0)
    return fusion.emitOpError() << "expected a depth of whole steps of "
                                << product.getDepth() << ", but got " << depth;
  for (Read read : launch.getAllProducts()) {
    for (unsigned side : {0, 1}) {
      if (!atom.readsShared(side))
        continue;
      Window window =
          rules.getWindow(read, side, launch.domain[side], [&](Value value) {
            return isInputOf(fusion, value);
          });
      window.isTransposed &= side == 0 || !product.getDecodes();
      int64_t own =
          llvm::is_contained(launch.products, read)
              ? depth
              : int64_t(read.first.getDefiningOp<ProductOp>().getDepth());
      if (failed(SharedType::verify(
              [&] { return fusion.emitOpError("cannot stage its operands: "); },
              window.isTransposed ? own : part[side],
              window.isTransposed ? part[side] : own,
              getElementTypeOrSelf(
                  read.first.getDefiningOp()->getOperand(side)),
              side == 1 ? peekDecision(fusion, Decision::Run)
                        : SharedType::kPlainRun,
              /*dense=*/false, window.isTransposed, /*paired=*/false)))
        return failure();
    }
  }
  return success();
}

LogicalResult checkClosing(FusionOp host,
                           const std::optional<Closing> &closing) {
  if (!closing)
    return success();
  WorkDistribution distribution = takeWorkDistribution(host);
  setWorkDistribution(host, distribution);
  ColumnsAttr columns = distribution ? findColumns(distribution) : nullptr;
  if (columns && columns.getCluster() == closing->isInCluster() &&
      (!columns.getCluster() ||
       llvm::isPowerOf2_64(peekDecision(host, Decision::Columns))))
    return success();
  return host.emitOpError("has a schedule that does not fit its closing; run "
                          "--qgemm-select-schedule");
}

/// Whether a copy of a function can use the buffers of its `original`.
bool haveSameParts(const Signature &copy, const Signature &original) {
  auto same = [](Value a, Value b) {
    auto own = dyn_cast<BufferType>(a.getType()),
         given = dyn_cast<BufferType>(b.getType());
    return (!own || (own.getElementType() == given.getElementType() &&
                     own.getAlignment() <= given.getAlignment())) &&
           a.getDefiningOp()->getAttrDictionary() ==
               b.getDefiningOp()->getAttrDictionary();
  };
  return llvm::equal(copy.arguments, original.arguments, same) &&
         llvm::equal(copy.results, original.results, same) &&
         llvm::equal(copy.sizes, original.sizes, same);
}

/// The fusions that run in the launch of another.
struct Guests {
  static FailureOr<Guests> trace(FusionOp host, const Launch &launch,
                                 const Shapes &shapes) {
    FailureOr<Prologue> prologue = Prologue::trace(host, launch, shapes);
    FailureOr<std::optional<Closing>> closing =
        Closing::trace(host, launch, shapes);
    if (failed(prologue) || failed(closing))
      return failure();
    return Guests{std::move(*prologue), std::move(*closing)};
  }

  Prologue prologue;
  std::optional<Closing> closing;
};

class FunctionTiler {
public:
  FunctionTiler(func::FuncOp function, const Shapes &shapes,
                gpu::GPUModuleOp kernels, SymbolTable &kernelNames)
      : function(function), shapes(shapes), kernels(kernels),
        kernelNames(kernelNames) {}

  /// `signatures` has those of the functions before, by name.
  LogicalResult run(DenseMap<Attribute, Signature> &signatures) {
    SmallVector<std::pair<FusionOp, Launch>, 1> launches;
    for (FusionOp fusion : function.getOps<FusionOp>()) {
      FailureOr<Launch> launch = Launch::trace(fusion, shapes);
      if (failed(launch) || failed(checkDecisions(fusion, *launch, shapes)) ||
          failed(checkStored(fusion, launch->inputs.getArrayRef(), true)))
        return failure();
      launches.emplace_back(fusion, std::move(*launch));
    }
    SmallVector<Guests, 0> allGuests;
    for (auto &[fusion, launch] : launches) {
      FailureOr<Guests> guests = Guests::trace(fusion, launch, shapes);
      if (failed(guests) || failed(checkClosing(fusion, guests->closing)))
        return failure();
      allGuests.push_back(std::move(*guests));
    }
    if (failed(checkSlabs(launches, shapes)))
      return failure();
    Operation *terminator = function.front().getTerminator();
    SmallVector<Value> results = terminator->getOperands();
    if (failed(checkStored(terminator, results, false)))
      return failure();

    FailureOr<Signature> built = buildSignature(function, shapes);
    if (failed(built))
      return failure();
    signature = *built;
    for (unsigned result = 0; result < results.size(); ++result)
      if (failed(checkInPlace(function, result, launches, shapes)))
        return failure();
    if (Attribute name = function->getAttr(kCopyOfAttr)) {
      Signature original = signatures.lookup(name);
      bool matches = original.plan && haveSameParts(signature, original);
      signature.plan.erase();
      if (!matches)
        return function.emitOpError() << "expected to follow a function "
                                      << name << " of its own shapes";
      signature = original;
      for (auto buffer : signature.plan.getOps<PlanBufferOp>())
        if (buffer.getRole() == Role::Workspace)
          spareWorkspace.push_back(buffer);
    }
    signatures[function.getSymNameAttr()] = signature;
    for (auto [value, buffer] :
         llvm::zip(function.getArguments(), signature.arguments))
      buffers[value] = buffer;
    for (auto [value, buffer] : llvm::zip(results, signature.results))
      buffers[value] = buffer;
    addLaunches(launches, allGuests);
    function.erase();
    return success();
  }

private:
  static LogicalResult checkStored(Operation *user, ArrayRef<Value> values,
                                   bool allowArguments) {
    DenseSet<Value> seen;
    for (Value value : values)
      if (!seen.insert(value).second ||
          !(value.getDefiningOp<FusionOp>() ||
            (allowArguments && isa<BlockArgument>(value))))
        return user->emitOpError("expected values that come from distinct "
                                 "fusion results; run --qgemm-fuse");
    return success();
  }

  /// Only one copy of a function runs, so they share what they can.
  Value takeWorkspace(OpBuilder &builder, Value value) {
    auto own = buildPlanBuffer(builder, Role::Workspace, value, shapes)
                   .getDefiningOp<PlanBufferOp>();
    auto *spare = llvm::find_if(spareWorkspace, [&](PlanBufferOp other) {
      return other.getType() == own.getType() &&
             other.getShape() == own.getShape();
    });
    if (spare == spareWorkspace.end())
      return own;
    own.erase();
    Value taken = *spare;
    spareWorkspace.erase(spare);
    return taken;
  }

  /// The values that a kernel reads from memory, and those that it writes.
  struct Traffic {
    SetVector<Value> inputs;
    SmallVector<Value> outputs;
    bool reportsFaults = false;
    /// Those of a closing without a cluster.
    int64_t counters = 0;
  };

  static Traffic findTraffic(FusionOp fusion, const Launch &launch,
                             const Guests &guests) {
    const auto &[prologue, closing] = guests;
    Traffic traffic = {launch.inputs,
                       (closing ? closing->fusion : fusion)->getResults(),
                       reportsFaults(launch)};
    if (closing) {
      traffic.inputs.insert_range(closing->launch.inputs);
      traffic.reportsFaults |= reportsFaults(closing->launch);
    }
    if (closing && !closing->isInCluster()) {
      llvm::append_range(traffic.outputs, fusion->getResults());
      traffic.counters =
          llvm::divideCeilSigned(getConstant(launch.domain[1]).value_or(0),
                                 peekDecision(fusion, Decision::Columns));
    }
    for (const Prologue::Step &step : prologue.getSteps()) {
      traffic.inputs.insert_range(step.launch.inputs);
      traffic.reportsFaults |= reportsFaults(step.launch);
      for (Value result : step.fusion->getResults())
        if (prologue.escapes(result))
          traffic.outputs.push_back(result);
    }
    traffic.inputs.remove_if([&](Value input) {
      return guests.prologue.getLocals().contains(input) ||
             input.getDefiningOp() == fusion;
    });
    return traffic;
  }

  SmallVector<Value> findResults(Operation *fusion) const {
    return llvm::map_to_vector(fusion->getResults(), [&](Value result) {
      return buffers.lookup(result);
    });
  }

  void addLaunches(ArrayRef<std::pair<FusionOp, Launch>> launches,
                   ArrayRef<Guests> allGuests) {
    for (auto [each, guests] : llvm::zip(launches, allGuests)) {
      FusionOp fusion = each.first;
      if (fusion->hasAttr(kPrologueAttr) || fusion->hasAttr(kClosingAttr))
        continue;
      auto [planned, kernel] = addLaunch(fusion, each.second, guests);
      if (FusionOp host = findSlabHost(fusion))
        takeSlabs(planned, kernel, findResults(host));
      if (fusion->hasAttr(kDiscardsAttr))
        addDiscards(planned, kernel, findResults(fusion->getPrevNode()));
      if (Attribute slabs = fusion->getAttr(kSlabsAttr))
        planned->setAttr(kSlabsAttr, slabs);
    }
  }

  std::pair<PlanLaunchOp, gpu::GPUFuncOp>
  addLaunch(FusionOp fusion, const Launch &launch, const Guests &guests) {
    auto builder = OpBuilder::atBlockEnd(signature.plan.getBody());
    Traffic traffic = findTraffic(fusion, launch, guests);
    SmallVector<Value> parameters;
    for (Value input : traffic.inputs)
      parameters.push_back(buffers.lookup(input));
    for (Value output : traffic.outputs) {
      if (!buffers.contains(output))
        buffers[output] = takeWorkspace(builder, output);
      parameters.push_back(buffers.lookup(output));
    }
    parameters.append(signature.sizes);
    if (traffic.counters)
      parameters.push_back(PlanBufferOp::create(
          builder, fusion.getLoc(),
          BufferType::get(builder.getContext(), builder.getI64Type(),
                          kVectorBytes),
          Role::Workspace,
          AffineMap::get(0, signature.sizes.size(),
                         builder.getAffineConstantExpr(traffic.counters)),
          TypeAttr()));
    if (traffic.reportsFaults)
      parameters.push_back(PlanStatusOp::create(
          builder, fusion.getLoc(),
          BufferType::get(builder.getContext(), builder.getI32Type(), 4)));
    gpu::GPUFuncOp kernel = buildKernel(fusion, launch, guests, traffic,
                                        ValueRange(parameters).getTypes());
    auto symbol = SymbolRefAttr::get(kernels.getSymNameAttr(),
                                     FlatSymbolRefAttr::get(kernel));
    auto planned = PlanLaunchOp::create(
        builder, fusion.getLoc(), symbol, parameters,
        AffineMapAttr::get(AffineMap::get(0, signature.sizes.size(),
                                          launch.domain, builder.getContext())),
        /*tiles=*/AffineMapAttr(), /*grid=*/AffineMapAttr(),
        /*block=*/DenseI64ArrayAttr(),
        function->getAttrOfType<DenseI64ArrayAttr>(kRangeAttr));
    if (Attribute gaps = function->getAttr(kGapsAttr))
      planned->setAttr(kGapsAttr, gaps);
    planned.setRagged(function->hasAttr(kRaggedAttr));
    planned.setMultiplesAttr(function->getAttrOfType<DenseI64ArrayAttr>(
        planned.getRagged() ? kRaggedAttr : kMultiplesAttr));
    // Only for those who read the plan.
    if (ScheduleAttr schedule = ScheduleAttr::of(fusion))
      planned->setAttr(ScheduleAttr::kAttrName, schedule);
    return {planned, kernel};
  }

  static bool reportsFaults(const Launch &launch) {
    return (launch.groups && !launch.groups.batchRows) || launch.hasIndices ||
           !launch.dataOffsets.empty();
  }

  /// The parameters are the inputs, the outputs, the sizes, and perhaps
  /// counters and the status.
  gpu::GPUFuncOp buildKernel(FusionOp fusion, const Launch &launch,
                             const Guests &guests, const Traffic &traffic,
                             TypeRange parameters) {
    Location loc = fusion.getLoc();
    OpBuilder builder(function.getContext());
    auto kernel = gpu::GPUFuncOp::create(
        builder, loc, getKernelName(function.getSymName()),
        builder.getFunctionType(parameters, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
    kernel->setAttr(kDecisionsAttr, fusion->getAttr(kDecisionsAttr));
    kernel->setAttr(kWarpsAttr, builder.getI64IntegerAttr(
                                    takeDecision(kernel, Decision::Warps)));
    if (int64_t teams = takeDecision(kernel, Decision::Teams); teams > 1)
      kernel->setAttr(kTeamsAttr, builder.getI64IntegerAttr(teams));
    kernelNames.insert(kernel);

    ValueRange arguments = kernel.getArguments();
    ValueRange outputs = arguments.drop_front(traffic.inputs.size());
    ValueRange sizes = outputs.drop_front(traffic.outputs.size());
    Value status = traffic.reportsFaults ? sizes.back() : Value();
    Value counters = traffic.counters ? sizes[signature.sizes.size()] : Value();
    sizes = sizes.take_front(signature.sizes.size());
    ReadRules rules = launch.getRules(shapes);
    KernelContext context = {shapes,
                             rules,
                             rules.getLimits(),
                             DenseMap<Value, Value>(),
                             getPartShape(kernel),
                             status};
    context.launch = &launch;
    for (auto [input, buffer] : llvm::zip(traffic.inputs, arguments))
      context.buffers[input] = buffer;
    DenseMap<Value, Value> written;
    for (auto [output, buffer] : llvm::zip(traffic.outputs, outputs))
      written[output] = buffer;

    builder.setInsertionPointToStart(&kernel.front());
    auto addPrologue = [&](ValueRange symbols) {
      buildPrologue(builder, guests.prologue, context, written, symbols,
                    peekDecision(kernel, Decision::DepthRun));
    };
    // It has the rows of all groups, and perhaps the groups themselves.
    if (launch.groups) {
      SmallVector<Value> symbols(sizes);
      symbols.append(shapes.getDataOffsets().size(), buildI32(builder, loc, 0));
      addPrologue(symbols);
    }
    ForTilesOp loop =
        buildTileLoop(builder, loc, launch, context, sizes, kernel);
    gpu::ReturnOp::create(builder, loc);
    Block *body = builder.createBlock(&loop.getRegion());
    while (body->getNumArguments() < 2 + (launch.groups ? kGroupSymbols : 0))
      body->addArgument(builder.getI32Type(), loc);
    SmallVector<Value> symbols(sizes);
    TileBuilder whole(builder, context, body->getArgument(0),
                      body->getArgument(1), sizes);
    for (auto [number, offset] : llvm::enumerate(shapes.getDataOffsets()))
      symbols.push_back(launch.dataOffsets.contains(number)
                            ? whole.buildDataOffset(offset)
                            : buildI32(builder, loc, 0));
    if (!launch.groups)
      addPrologue(symbols);
    llvm::append_range(symbols, body->getArguments().drop_front(2));

    SmallVector<TileBuilder, 1> parts;
    for (int64_t part = 0; part < int64_t(loop.getParts()); ++part) {
      Value column = body->getArgument(1);
      if (part > 0)
        column = arith::AddIOp::create(
            builder, loc, column,
            buildI32(builder, loc, part * context.shape[1]));
      parts.emplace_back(builder, context, body->getArgument(0), column,
                         symbols);
    }
    for (TileBuilder &part : parts)
      part.join(parts);
    if (!launch.products.empty())
      buildKLoops(builder, context, parts,
                  {takeDecision(kernel, Decision::Depth),
                   peekDecision(kernel, Decision::Run),
                   getMulticastSide(loop.getDealing()),
                   peekDecision(kernel, Decision::DepthRun)});
    SmallVector<Value> targets =
        guests.closing && !counters
            ? buildHandover(*guests.closing, loop)
            : llvm::map_to_vector(fusion.getResults(), [&](Value result) {
                return written.lookup(result);
              });
    buildEpilogue(builder, context, parts, targets);
    if (guests.closing)
      buildClosing(*guests.closing, loop, context, targets, outputs, counters);
    removeRedundantOps(kernel);
    return kernel;
  }

  func::FuncOp function;
  const Shapes &shapes;
  gpu::GPUModuleOp kernels;
  SymbolTable &kernelNames;
  Signature signature;
  SmallVector<PlanBufferOp> spareWorkspace;
  DenseMap<Value, Value> buffers;
};

struct TileFusions : qgemm::impl::TileFusionsPassBase<TileFusions> {
  void runOnOperation() override {
    gpu::GPUModuleOp kernels;
    std::optional<SymbolTable> kernelNames;
    DenseMap<Attribute, Signature> signatures;
    auto tile = [&](func::FuncOp function) {
      FailureOr<Shapes> shapes = Shapes::infer(function);
      if (failed(shapes))
        return failure();
      if (!kernels) {
        OpBuilder builder(&getContext());
        kernels =
            gpu::GPUModuleOp::create(builder, function.getLoc(), "kernels");
        SymbolTable(getOperation()).insert(kernels);
        kernelNames.emplace(kernels);
      }
      return FunctionTiler(function, *shapes, kernels, *kernelNames)
          .run(signatures);
    };
    if (failed(forEachTensorFunction(getOperation(), tile)))
      signalPassFailure();
  }
};

} // namespace
