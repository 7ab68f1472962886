// Runs a program's functions on operands in host memory.
#include "qgemm/Compiler/Program.h"
#include "qgemm/Dialect/PlanOps.h"
#include "qgemm/Evaluator/Evaluator.h"
#include "qgemm/Runtime/Binding.h"
#include "qgemm/Runtime/Error.h"
#include "qgemm/Runtime/Fault.h"
#include "qgemm/Runtime/Probe.h"
#include "qgemm/Target/PlanExport.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::qgemm;
namespace runtime = ::qgemm::runtime;

namespace {

/// Host memory that is as aligned as a GPU's, and poisoned.
class Allocations {
public:
  QGemmError *allocate(int64_t bytes, void *&address) {
    blocks.push_back(llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        bytes, "", llvm::Align(runtime::kWorkspaceAlignment)));
    if (!blocks.back())
      return new QGemmError{"cannot allocate " + std::to_string(bytes) +
                            " bytes"};
    address = blocks.back()->getBufferStart();
    std::memset(address, runtime::kPoisonByte, bytes);
    return nullptr;
  }

private:
  std::vector<std::unique_ptr<llvm::WritableMemoryBuffer>> blocks;
};

} // namespace

static QGemmError *runEvaluator(QGemmProgram &program,
                                const QGemmFunction &function,
                                const QGemmOperands &operands, StopFlag stop) {
  return program.attempt([&]() -> LogicalResult {
    func::FuncOp op = findSource(*program.source, function.name);
    if (!op)
      return emitError(program.source->getLoc())
             << "expected the source of '" << function.name
             << "' for the evaluator, but got only its plan";
    for (unsigned number : llvm::seq(op.getNumArguments()))
      if (op.getArgAttr(number, kLastRowAttr))
        return op.emitOpError("expected dense arguments for the evaluator");
    return evaluate(
        op, getHostTensors(operands.arguments, operands.numArguments),
        getHostTensors(operands.results, operands.numResults), stop);
  });
}

namespace {

/// Which kernels to simulate, and how.
struct Simulation {
  std::unique_ptr<Simulator> &simulator;
  bool isOfProbes;
  runtime::Path path;
  int64_t smCount;
  StopFlag stop = {};
};

} // namespace

/// Leaves out the kernels that cannot run, since each takes time to compile.
static std::unique_ptr<Simulator> createSimulator(QGemmProgram &program,
                                                  bool isOfProbes) {
  if (program.plan->probes.empty())
    return Simulator::create(*program.lowered);
  OwningOpRef<ModuleOp> copy = program.lowered->clone();
  SymbolTableCollection symbols;
  SetVector<Operation *> needed, unneeded;
  for (PlanOp plan : copy->getOps<PlanOp>()) {
    bool isProbe = !plan.getOps<PlanProbeOp>().empty();
    for (PlanLaunchOp launch : llvm::to_vector(plan.getOps<PlanLaunchOp>())) {
      bool runs = isProbe == isOfProbes && (isProbe || !launch.getPortable());
      (runs ? needed : unneeded)
          .insert(symbols.lookupSymbolIn(*copy, launch.getKernel()));
      if (!runs)
        launch.erase();
    }
  }
  for (Operation *kernel : unneeded)
    if (kernel && !needed.contains(kernel) && isa<LLVM::LLVMFuncOp>(kernel))
      kernel->erase();
  return Simulator::create(*copy);
}

static QGemmError *simulate(QGemmProgram &program, const Simulation &how,
                            const QGemmFunction &function,
                            const QGemmOperands &operands) {
  int64_t bytes = 0;
  if (QGemmError *error = qgemmFunctionGetWorkspaceBytes(
          &function, operands.arguments, operands.numArguments, how.smCount,
          &bytes))
    return error;
  Allocations allocations;
  void *workspace = nullptr;
  if (QGemmError *error = allocations.allocate(bytes, workspace))
    return error;
  int32_t status = 0;
  runtime::Call call;
  if (QGemmError *error =
          runtime::bindCall(function, how.path, operands, workspace, bytes,
                            &status, how.smCount, call))
    return error;
  for (auto [buffer, plan] : llvm::drop_begin(
           llvm::zip(call.buffers, function.buffers), function.numArguments))
    if (buffer.bytes && !(plan.inPlace && call.buffers[*plan.inPlace].writable))
      std::memset(buffer.base, runtime::kPoisonByte, buffer.bytes);
  for (const runtime::Copy &copy : call.copies)
    std::memcpy(copy.to, copy.from, copy.bytes);
  call.buffers.push_back({"the status", &status, sizeof(status), true});

  QGemmError *error = program.attempt([&]() -> LogicalResult {
    if (!how.simulator)
      how.simulator = createSimulator(program, how.isOfProbes);
    if (!how.simulator)
      return failure();
    if (llvm::Error fault = how.simulator->run(call, how.stop))
      return emitError(program.lowered->getLoc(), toString(std::move(fault)));
    return success();
  });
  return error ? error : runtime::describeFault(status);
}

/// Runs on the CPU, with aligned copies of the operands that need them.
static QGemmError *
runOnHost(const QGemmFunction &function, const QGemmOperands &operands,
          function_ref<QGemmError *(const QGemmOperands &)> run) {
  std::vector<runtime::Extent> buffers;
  if (QGemmError *error = runtime::checkOperands(function, operands, buffers))
    return error;
  SmallVector<QGemmTensor> tensors(operands.arguments,
                                   operands.arguments + operands.numArguments);
  tensors.append(operands.results, operands.results + operands.numResults);

  Allocations allocations;
  for (auto [tensor, buffer, plan] :
       llvm::zip(tensors, buffers, function.buffers)) {
    llvm::Align alignment(std::max(plan.alignment, plan.elementBytes));
    if (!buffer.bytes || llvm::isAddrAligned(alignment, tensor.data))
      continue;
    if (QGemmError *error = allocations.allocate(buffer.bytes, tensor.data))
      return error;
    std::memcpy(tensor.data, buffer.base, buffer.bytes);
  }

  QGemmOperands aligned{tensors.data(), operands.numArguments,
                        tensors.data() + operands.numArguments,
                        operands.numResults};
  if (QGemmError *error = run(aligned))
    return error;
  for (auto [tensor, buffer] : llvm::zip(tensors, buffers))
    if (buffer.writable && tensor.data != buffer.base)
      std::memcpy(buffer.base, tensor.data, buffer.bytes);
  return nullptr;
}

QGemmError *QGemmProgram::simulateProbe(const runtime::ProbePlan &probe,
                                        std::string &difference) {
  auto run = [&](runtime::Path path, const QGemmOperands &operands) {
    return runOnHost(probe.function, operands,
                     [&](const QGemmOperands &aligned) {
                       return simulate(*this,
                                       {probeSimulator, /*isOfProbes=*/true,
                                        path, runtime::kProbeSmCount},
                                       probe.function, aligned);
                     });
  };
  return runtime::runProbe(probe, run, difference);
}

QGemmError *qgemmProgramRun(QGemmProgram *program, QGemmBackend backend,
                            const QGemmFunction *function,
                            const QGemmOperands *operands) {
  return qgemmProgramRunUntil(program, backend, function, operands, nullptr);
}

QGemmError *qgemmProgramRunUntil(QGemmProgram *program, QGemmBackend backend,
                                 const QGemmFunction *function,
                                 const QGemmOperands *operands,
                                 const volatile int *stop) {
  const QGemmFunction *own = nullptr;
  if (QGemmError *error = qgemmProgramFindFunction(
          program, backend, function->name.c_str(), &own))
    return error;
  if (own != function)
    return new QGemmError{"expected a function of this program and back end, "
                          "but '" +
                          function->name + "' is from another"};
  if (backend != QGemmBackendGPU)
    return runOnHost(*function, *operands, [&](const QGemmOperands &aligned) {
      if (backend == QGemmBackendEvaluator)
        return runEvaluator(*program, *function, aligned, {stop});
      return simulate(*program,
                      {program->simulator,
                       /*isOfProbes=*/false,
                       runtime::Path::Unproven,
                       Simulator::kSmCount,
                       {stop}},
                      *function, aligned);
    });

  QGemmModule *module = nullptr;
  if (QGemmError *error =
          qgemmProgramGetModule(program, QGEMM_CURRENT_DEVICE, &module))
    return error;
  return qgemmModuleRun(module, function, operands, QGEMM_CURRENT_DEVICE);
}
