// Runs compiled functions on XLA's buffers and stream.
#include "qgemm-c/Xla.h"
#include "XlaABI.h"
#include "qgemm/Runtime/Error.h"
#include "qgemm/Runtime/Plan.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <mutex>

using namespace qgemm::xla;
using llvm::ArrayRef;
using llvm::SmallVector;

namespace {

struct Call {
  QGemmModule *module;
  QGemmProgram *program;
  QGemmBackend backend;
  const QGemmFunction *function;
  SmallVector<QGemmTensor> tensors;
  size_t numArguments;
};

struct Registry {
  std::mutex mutex;
  llvm::StringMap<Call> calls;
  llvm::StringSet<> types;
};

} // namespace

/// Never destroyed, because XLA's threads may outlive `main`.
static Registry &getRegistry() {
  static auto *registry = new Registry;
  return *registry;
}

static const Call *findCall(const Attributes &attributes) {
  if (attributes.count != 1 || attributes.kinds[0] != kStringAttribute)
    return nullptr;
  const auto *key = static_cast<const Text *>(attributes.values[0]);
  Registry &registry = getRegistry();
  std::lock_guard lock(registry.mutex);
  auto found = registry.calls.find({key->data, key->bytes});
  return found == registry.calls.end() ? nullptr : &found->second;
}

/// Takes the addresses of `buffers`, if they have the shapes of `tensors`.
static bool bind(llvm::MutableArrayRef<QGemmTensor> tensors,
                 Buffer *const *buffers) {
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    const Buffer &buffer = *buffers[index];
    if (ArrayRef(buffer.shape, buffer.rank) !=
        ArrayRef(tensor.shape, tensor.rank))
      return false;
    tensor.data = buffer.data;
  }
  return true;
}

static void *refuse(const CallFrame &frame, const char *message) {
  NewError error{{sizeof(error), nullptr}, message, kUnknownError};
  return frame.api->createError(&error);
}

static void *report(const CallFrame &frame, QGemmError *error) {
  std::unique_ptr<QGemmError> owned(error);
  return error ? refuse(frame, error->message.c_str()) : nullptr;
}

static void *launch(const CallFrame &frame, const Call &call,
                    const QGemmOperands &operands) {
  Query<void *> stream{{sizeof(stream), nullptr}, frame.context, nullptr};
  Query<int32_t> device{{sizeof(device), nullptr}, frame.context, 0};
  if (void *error = frame.api->getStream(&stream))
    return error;
  if (void *error = frame.api->getDevice(&device))
    return error;
  const Buffer &spare = *frame.results.buffers[operands.numResults];
  void *workspace = spare.data;
  size_t bytes = spare.rank == 1 ? spare.shape[0] : 0;
  if (!std::align(qgemm::runtime::kWorkspaceAlignment, 0, workspace, bytes))
    bytes = 0;
  return report(frame, qgemmModuleLaunch(call.module, call.function, &operands,
                                         workspace, static_cast<int64_t>(bytes),
                                         device.answer, stream.answer));
}

void qgemmXlaAddCall(const char *key, QGemmModule *module,
                     QGemmProgram *program, QGemmBackend backend,
                     const QGemmFunction *function,
                     const QGemmOperands *operands) {
  Call call{module, program, backend, function, {}, operands->numArguments};
  llvm::append_range(call.tensors,
                     ArrayRef(operands->arguments, operands->numArguments));
  llvm::append_range(call.tensors,
                     ArrayRef(operands->results, operands->numResults));
  Registry &registry = getRegistry();
  std::lock_guard lock(registry.mutex);
  for (QGemmTensor &tensor : call.tensors)
    tensor.type = registry.types.insert(tensor.type).first->getKeyData();
  registry.calls.try_emplace(key, std::move(call));
}

void *qgemmXlaHandler(void *callFrame) {
  const auto &frame = *static_cast<const CallFrame *>(callFrame);
  if (const Extension *extension = frame.header.extension;
      extension && extension->type == kMetadataExtension) {
    extension->metadata->version = {
        {sizeof(Version), nullptr}, kMajorVersion, kMinorVersion};
    extension->metadata->traits = 0;
    return nullptr;
  }
  const Call *call = findCall(frame.attributes);
  if (!call)
    return refuse(frame, "expected a call that qgemm.jax has traced in this "
                         "process, but got another");
  SmallVector<QGemmTensor> tensors = call->tensors;
  auto arguments =
      llvm::MutableArrayRef(tensors).take_front(call->numArguments);
  auto results = llvm::MutableArrayRef(tensors).drop_front(call->numArguments);
  if (size_t(frame.arguments.count) != arguments.size() ||
      size_t(frame.results.count) != results.size() + 1 ||
      !bind(arguments, frame.arguments.buffers) ||
      !bind(results, frame.results.buffers))
    return refuse(frame, "expected the shapes that the call was traced with, "
                         "but got others");
  QGemmOperands operands{arguments.data(), arguments.size(), results.data(),
                         results.size()};
  if (call->module)
    return launch(frame, *call, operands);
  return report(frame, qgemmProgramRun(call->program, call->backend,
                                       call->function, &operands));
}
