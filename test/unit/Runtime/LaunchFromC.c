// Uses libqgemm_runtime.so from C, as an ahead-of-time user would, with PTX and
// a plan that are written by hand. It runs on a GPU or on the mock driver.
#include "qgemm-c/Runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char kPtx[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry copy(.param .u64 from, .param .u64 to) {\n"
    "  .reg .b32 %i, %x; .reg .b64 %from, %to;\n"
    "  ld.param.u64 %from, [from]; ld.param.u64 %to, [to];\n"
    "  mov.u32 %i, %ctaid.x;\n"
    "  mad.wide.u32 %from, %i, 4, %from; mad.wide.u32 %to, %i, 4, %to;\n"
    "  ld.b32 %x, [%from]; st.b32 [%to], %x;\n"
    "  ret;\n"
    "}\n";

#define JSON(...) #__VA_ARGS__
// clang-format off
static const char kPlan[] = JSON({
  "format": "qgemm.plan", "version": 1, "chip": "sm_70",
  "functions": [{
    "name": "copy", "sizes": [{"buffer": 0, "dim": 0}],
    "buffers": [
      {"role": "argument", "type": "i32", "shape": [["size", 0]], "alignment": 4},
      {"role": "result", "type": "i32", "shape": [["size", 0]], "alignment": 4}],
    "launches": [{
      "symbol": "copy", "grid": [["size", 0], 1, 1], "block": [1, 1, 1],
      "cluster": [1, 1, 1], "shared_bytes": 0, "dependent": false,
      "parameters": [{"kind": "pointer", "buffer": 0},
                     {"kind": "pointer", "buffer": 1}]}]}]});
// clang-format on

static void require(int condition, const char *message) {
  if (!condition) {
    fprintf(stderr, "%s\n", message);
    exit(1);
  }
}

static void check(QGemmError *error) {
  require(!error, error ? qgemmErrorGetMessage(error) : "");
}

int main(void) {
  const int device = QGEMM_CURRENT_DEVICE;
  QGemmPlan *plan;
  const QGemmFunction *function;
  QGemmModule *module;
  check(qgemmPlanParse(kPlan, strlen(kPlan), &plan));
  check(qgemmPlanFindFunction(plan, "copy", &function));
  check(qgemmModuleCreate(plan, kPtx, NULL, 0, &module));

  int32_t values[3] = {7, -8, 9}, copies[3] = {0};
  QGemmTensor argument = {NULL, "i32", 1, {3}}, result;
  check(qgemmFunctionInferResults(function, &argument, 1, &result));
  require(result.rank == 1 && result.shape[0] == 3, "wrong result shape");
  check(qgemmDeviceAllocate(device, sizeof(values), &argument.data));
  check(qgemmDeviceAllocate(device, sizeof(values), &result.data));
  check(qgemmDeviceUpload(device, argument.data, values, sizeof(values)));

  QGemmOperands operands = {&argument, 1, &result, 1};
  check(qgemmModuleLaunch(module, function, &operands, NULL, 0, device, NULL));
  check(qgemmDeviceDownload(device, copies, result.data, sizeof(copies)));
  printf("%d %d %d\n", copies[0], copies[1], copies[2]);

  result.shape[0] = 2;
  QGemmError *error =
      qgemmModuleLaunch(module, function, &operands, NULL, 0, device, NULL);
  require(error && qgemmErrorGetTensor(error) == 1, "a short result passed");
  puts(qgemmErrorGetMessage(error));
  qgemmErrorDestroy(error);

  check(qgemmDeviceFree(device, argument.data));
  check(qgemmDeviceFree(device, result.data));
  qgemmModuleDestroy(module);
  qgemmPlanDestroy(plan);
  return 0;
}
