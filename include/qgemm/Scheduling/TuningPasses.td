#ifndef QGEMM_SCHEDULING_TUNINGPASSES_TD
#define QGEMM_SCHEDULING_TUNINGPASSES_TD

include "mlir/Pass/PassBase.td"

def ApplyTuningPass : Pass<"qgemm-apply-tuning", "::mlir::ModuleOp"> {
  let summary = "Give matmuls the schedules that a tuning file has for them";
  let description = [{
    Runs after `qgemm-dispatch`. It first lowers a copy of each function with
    its entry, and skips with a warning one that is damaged or no longer fits.
  }];
  let constructor =
      "createApplyTuningPass({{kDefaultChip.str()}, {}, {}}, buildKernelStages)";
  let options = [
    Option<"chip", "chip", "std::string", "", "GPU to compile for">,
    Option<"file", "file", "std::string", "",
           "Tuning file (default: the one that QGEMM_TUNING names)">];
}

#endif // QGEMM_SCHEDULING_TUNINGPASSES_TD
