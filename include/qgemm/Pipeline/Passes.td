#ifndef QGEMM_PIPELINE_PASSES_TD
#define QGEMM_PIPELINE_PASSES_TD

include "mlir/Pass/PassBase.td"

def AddFallbacksPass : Pass<"qgemm-add-fallbacks", "::mlir::ModuleOp"> {
  let summary = "Add portable copies and probes for atoms that no GPU has run";
  let description = [{
    Runs after `qgemm-apply-tuning`. A function that would take an unproven atom
    gets a copy that takes none. Each such launch also gets a probe: a small
    function with the same operand formats, groups and schedule, which has a
    portable copy too. The module's `qgemm.fallbacks` lists the copies.

    The new functions have their schedules, and gave no remarks on the way. They
    are hidden from other passes until `qgemm-release-fallbacks`.
  }];
  let options = [
    Option<"chip", "chip", "std::string", "kDefaultChip.str()", "GPU to compile for">,
    Option<"smCount", "sm-count", "int64_t", "0", "SMs to choose schedules for">,
    Option<"card", "card", "std::string", "", "The card's name, such as H200">,
    Option<"unproven", "unproven", "std::string", "",
           "For tests: one more atom to treat as unproven">];
}

def ReleaseFallbacksPass : Pass<"qgemm-release-fallbacks", "::mlir::ModuleOp"> {
  let summary = "Show what `qgemm-add-fallbacks` added to the passes that tile";
}

def JoinFallbacksPass : Pass<"qgemm-join-fallbacks", "::mlir::ModuleOp"> {
  let summary = "Move each portable copy's launches into its original's plan";
  let description = [{
    Consumes `qgemm.fallbacks` once the functions are plans. It marks launches
    as `unproven` or `portable`, and gives each probe its `qgemm.plan.probe`.
  }];
  let dependentDialects = ["::mlir::qgemm::QGemmDialect"];
}

def RepeatSlabsPass : Pass<"qgemm-repeat-slabs", "::mlir::ModuleOp"> {
  let summary = "Have two launches take turns at slabs of their columns";
  let description = [{
    Consumes `qgemm.slabs` once the kernels are lowered. For each of its entries,
    that launch and the next get a copy for each slab.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerCallsPass : Pass<"qgemm-lower-calls", "::mlir::ModuleOp"> {
  let summary = "Implement calls of compiled functions with the runtime";
  let description = [{
    Runs after `--qgemm-lower-to-nvvm`, before or after bufferization. Each
    declaration with a `qgemm.plan` attribute gets a body that calls
    `qgemm-c/HostCalls.h`, and one embedded artifact replaces the plans and their
    kernels. A declaration may take its results as further arguments.
  }];
  let options = [
    Option<"deviceMemory", "device-memory", "bool", "false",
           "Operands are memrefs in GPU memory, and calls do not wait">,
    Option<"cubin", "cubin", "bool", "false", "Embed a cubin too; needs a ptxas">];
}

def PlanKernelsPass : Pass<"qgemm-plan-kernels", "::mlir::ModuleOp"> {
  let summary = "Give each `gpu.func` with a `qgemm.launch` attribute a plan";
  let description = [{
    The plan has the kernel's name. The kernel then takes a pointer for each
    argument, and then an i32 for each size.
  }];
}

#endif // QGEMM_PIPELINE_PASSES_TD
