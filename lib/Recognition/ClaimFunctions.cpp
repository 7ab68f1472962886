// Divides a module's functions between qgemm and the compiler around it.
#include "Raise.h"

#include "qgemm/Analysis/Functions.h"
#include "qgemm/Analysis/Shapes.h"
#include "qgemm/Dialect/Dialect.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Quant/IR/Quant.h"

namespace mlir::qgemm {
#define GEN_PASS_DEF_CLAIMFUNCTIONSPASS
#define GEN_PASS_DEF_RELEASEFUNCTIONSPASS
#include "qgemm/Recognition/Passes.h.inc"
} // namespace mlir::qgemm

using namespace mlir;
using namespace mlir::qgemm;
using namespace mlir::qgemm::recognition;

namespace {

/// Tells the marks of this pass from the user's own, which stay.
constexpr StringLiteral kUnclaimed = "unclaimed";

class Claimer {
public:
  Claimer(ModuleOp module, Claim claim, bool recognizes)
      : module(module), symbols(module), claim(claim), recognizes(recognizes) {}

  void run() {
    SmallVector<func::FuncOp> ours, others;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function->hasAttr(kSkipAttrName) || function.isExternal())
        continue;
      if (isOurs(function))
        ours.push_back(function);
      else if (isTensorFunction(function) ||
               (claim == Claim::Dialect && !holdsQGemmOps(function)))
        others.push_back(function);
    }
    for (func::FuncOp function : others)
      function->setAttr(kSkipAttrName,
                        StringAttr::get(module.getContext(), kUnclaimed));
    SymbolTableCollection tables;
    SymbolUserMap users(tables, module);
    for (func::FuncOp function : ours)
      leaveDeclaration(function, users.getUsers(function));
  }

private:
  /// `function`, and the functions that it calls, which would be inlined.
  SetVector<Operation *> findReached(func::FuncOp function) const {
    SetVector<Operation *> reached;
    reached.insert(function);
    for (size_t next = 0; next < reached.size(); ++next)
      reached[next]->walk([&](func::CallOp call) {
        if (Operation *callee = symbols.lookup(call.getCallee()))
          reached.insert(callee);
      });
    return reached;
  }

  static Operation *findForeignOp(Operation *function) {
    if (function->getRegion(0).empty())
      return function;
    Operation *foreign = nullptr;
    function->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<affine::AffineApplyOp, cf::AssertOp>(op) ||
          llvm::is_contained(
              {"arith", "func", "linalg", "math", "quant", "tensor"},
              op->getName().getDialectNamespace()))
        return WalkResult::advance();
      foreign = op;
      return WalkResult::interrupt();
    });
    return foreign;
  }

  bool wouldBeRaised(Operation *op) const {
    auto function = dyn_cast<func::FuncOp>(op);
    return recognizes && function && isTensorFunction(function) &&
           (!function.getOps<quant::DequantizeCastOp>().empty() ||
            !function.getOps<quant::QuantizeCastOp>().empty() ||
            canRecognize(function));
  }

  bool isOurs(func::FuncOp function) const {
    if (!isTensorFunction(function))
      return false;
    if (claim == Claim::All || holdsQGemmOps(function))
      return true;

    // A caller is compiled with what it calls, if all of that can be.
    SetVector<Operation *> reached = findReached(function);
    Operation *foreign = nullptr;
    for (Operation *each : reached)
      if (!foreign && !holdsQGemmOps(each))
        foreign = findForeignOp(each);
    bool reachesOurs = llvm::any_of(reached, holdsQGemmOps);
    if (claim == Claim::Dialect)
      return !foreign &&
             (reachesOurs || llvm::any_of(reached, [&](Operation *each) {
                return wouldBeRaised(each);
              }));

    FunctionType type = function.getFunctionType();
    bool hasTensors = llvm::any_of(
        llvm::concat<const Type>(type.getInputs(), type.getResults()),
        llvm::IsaPred<TensorType>);
    if (hasTensors && foreign && function.isPublic())
      emitWarning(foreign->getLoc())
          << "@" << function.getSymName()
          << " is left as it is: qgemm does not compile "
          << (isa<func::FuncOp>(foreign) ? "calls of a declaration"
                                         : foreign->getName().getStringRef());
    return !foreign && (hasTensors || reachesOurs);
  }

  /// A plan cannot be called, so other code keeps a function to call.
  void leaveDeclaration(func::FuncOp function, ArrayRef<Operation *> users) {
    auto isCompiled = [](Operation *user) {
      auto caller = user->getParentOfType<func::FuncOp>();
      return isa<func::CallOp>(user) && caller && isTensorFunction(caller);
    };
    if (claim == Claim::All || llvm::all_of(users, isCompiled))
      return;
    func::FuncOp declaration = function.cloneWithoutRegions();
    declaration.setPrivate();
    symbols.remove(function);
    function.setSymName((function.getSymName() + "_plan").str());
    function.setPublic();
    symbols.insert(declaration, function->getIterator());
    StringAttr name = symbols.insert(function);
    declaration->setAttr(kPlanAttrName, name);
    for (Operation *user : users)
      if (isCompiled(user))
        cast<func::CallOp>(user).setCallee(name);
  }

  ModuleOp module;
  SymbolTable symbols;
  Claim claim;
  bool recognizes;
};

struct ClaimFunctionsPass
    : qgemm::impl::ClaimFunctionsPassBase<ClaimFunctionsPass> {
  using Base::Base;
  void runOnOperation() override {
    Claimer(getOperation(), claim, recognize).run();
  }
};

struct ReleaseFunctionsPass
    : qgemm::impl::ReleaseFunctionsPassBase<ReleaseFunctionsPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function->getAttr(kSkipAttrName) ==
          StringAttr::get(&getContext(), kUnclaimed))
        function->removeAttr(kSkipAttrName);
    // Nothing depends on that mark, so the kernels need no new verification.
    markAllAnalysesPreserved();
  }
};

} // namespace
