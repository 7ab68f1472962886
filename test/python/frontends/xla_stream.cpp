// Gives a handler the stream and the device that XLA would give it on a GPU.
#include "xla/ffi/api/c_api.h"

extern "C" {
XLA_FFI_Handler *wrapped;

XLA_FFI_Error *onStream(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start)
    return wrapped(frame);
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args *args) {
    args->stream = reinterpret_cast<void *>(4660);
    return static_cast<XLA_FFI_Error *>(nullptr);
  };
  api.XLA_FFI_DeviceOrdinal_Get = [](XLA_FFI_DeviceOrdinal_Get_Args *args) {
    args->device_ordinal = 1;
    return static_cast<XLA_FFI_Error *>(nullptr);
  };
  XLA_FFI_CallFrame copy = *frame;
  copy.api = &api;
  return wrapped(&copy);
}
}
