// The part of XLA's FFI, version 0.3, that the handler uses, so that it builds
// without XLA. Its tests use the header that jaxlib ships.
#ifndef QGEMM_LIB_COMPILER_XLAABI_H
#define QGEMM_LIB_COMPILER_XLAABI_H

#include <cstddef>
#include <cstdint>

namespace qgemm::xla {

constexpr int kMajorVersion = 0, kMinorVersion = 3;
constexpr int kMetadataExtension = 1;
constexpr int kStringAttribute = 4;
constexpr int kUnknownError = 2;

struct Metadata;

struct Extension {
  size_t bytes;
  int type;
  Extension *next;
  /// Only in a `kMetadataExtension`.
  Metadata *metadata;
};

struct Header {
  size_t bytes;
  Extension *extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  size_t bytes;
  Version version;
  uint32_t traits;
};

struct Buffer {
  Header header;
  int type;
  void *data;
  int64_t rank;
  const int64_t *shape;
};

struct Buffers {
  Header header;
  int64_t count;
  const int *kinds;
  Buffer *const *buffers;
};

struct Text {
  const char *data;
  size_t bytes;
};

struct Attributes {
  Header header;
  int64_t count;
  const int *kinds;
  Text *const *names;
  void *const *values;
};

struct NewError {
  Header header;
  const char *message;
  int code;
};

template <typename Answer>
struct Query {
  Header header;
  void *context;
  Answer answer;
};

struct Api {
  Header header;
  Version version;
  void *internal;
  void *(*createError)(NewError *);
  void *beforeStream[3];
  void *(*getStream)(Query<void *> *);
  void *beforeDevice[12];
  void *(*getDevice)(Query<int32_t> *);
};

struct CallFrame {
  Header header;
  const Api *api;
  void *context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;
};

} // namespace qgemm::xla

#endif // QGEMM_LIB_COMPILER_XLAABI_H
