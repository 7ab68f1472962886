#include "qgemm/Runtime/Fault.h"

#include "qgemm/Runtime/Error.h"

QGemmError *qgemm::runtime::describeFault(int32_t status) {
  auto expected = [](const char *what) {
    return new QGemmError{concat("expected ", what)};
  };
  switch (status) {
  case int32_t(Fault::None):
    return nullptr;
  case int32_t(Fault::GroupExtent):
    return expected("offsets or counts that keep every group within the rows, "
                    "but a kernel got one that is out of range");
  case int32_t(Fault::GroupIndex):
    return expected("indices that each name a group, but a kernel got one "
                    "that is out of range");
  case int32_t(Fault::RowIndex):
    return expected("indices within the tensor that they select from or "
                    "scatter to, but a kernel got one that is out of range");
  case int32_t(Fault::SliceOffset):
    return expected("offsets that keep each slice within its tensor, but a "
                    "kernel got one that is out of range");
  default:
    return new QGemmError{
        concat("expected a known status from the kernels, but got ", status)};
  }
}
