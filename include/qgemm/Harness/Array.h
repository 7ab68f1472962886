// A tensor that owns its host memory.
#ifndef QGEMM_HARNESS_ARRAY_H
#define QGEMM_HARNESS_ARRAY_H

#include "qgemm-c/Runtime.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qgemm {

class Array {
public:
  /// An array of zeros. `type` is an element type that a plan can name.
  static llvm::Expected<Array> create(llvm::StringRef type,
                                      llvm::ArrayRef<int64_t> shape);
  static llvm::Expected<Array> create(const QGemmTensor &like) {
    return create(like.type, {like.shape, like.shape + like.rank});
  }

  llvm::StringRef getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  size_t getElementBytes() const { return elementBytes; }
  size_t size() const { return getBytes().size() / elementBytes; }
  llvm::MutableArrayRef<char> getBytes() const { return memory->getBuffer(); }
  uint64_t getBits(size_t index) const;

  /// Valid until the array moves.
  QGemmTensor getTensor() const;
  /// Such as "16x128xbf16".
  std::string printType() const;

private:
  Array() = default;

  std::string type;
  llvm::SmallVector<int64_t> shape;
  size_t elementBytes = 0;
  std::unique_ptr<llvm::WritableMemoryBuffer> memory;
};

/// The C API's view of arguments and results.
class Operands {
public:
  /// A `seed` becomes the last argument, which a perturbed function takes.
  Operands(llvm::ArrayRef<Array> arguments, llvm::ArrayRef<Array> results,
           uint32_t *seed = nullptr) {
    for (const Array &array : arguments)
      tensors.push_back(array.getTensor());
    if (seed)
      tensors.push_back({seed, "i32", 0, {}});
    size_t count = tensors.size();
    for (const Array &array : results)
      tensors.push_back(array.getTensor());
    operands = {tensors.data(), count, tensors.data() + count, results.size()};
  }
  Operands(const Operands &) = delete;

  const QGemmOperands *get() const { return &operands; }

private:
  std::vector<QGemmTensor> tensors;
  QGemmOperands operands;
};

/// The bytes of such an array, or nothing if they overflow.
std::optional<int64_t> countBytes(llvm::StringRef type,
                                  llvm::ArrayRef<int64_t> shape);

} // namespace mlir::qgemm

#endif // QGEMM_HARNESS_ARRAY_H
