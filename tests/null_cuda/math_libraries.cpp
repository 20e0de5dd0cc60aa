// cuBLAS and cuDNN, as far as they must give answers. A conda environment has no headers for cuDNN,
// so the numbers of its attributes are repeated here.
#include <library_types.h>

#include <algorithm>
#include <utility>

#include "null_cuda/machine.h"

namespace cairn::null_cuda {
namespace {

constexpr int kInt64Type = 3;

enum Attribute : uint16_t {
  kHeuristicResults = 202,
  kEngineOfConfig = 300,
  kSharedMemoryOfConfig = 304,
  kConfigOfPlan = 401,
  kWorkspaceOfPlan = 402,
  kEngineCount = 802,
};

/// Of all that cuDNN's descriptors hold, only the engine matters, for its workspace.
struct Descriptor {
  size_t engine = 0;
};

int make_handle(LibraryHandle** handle) {
  enter_device();
  *handle = new LibraryHandle;
  return 0;
}

/// For descriptors that are never looked into.
int make_blank(void** descriptor) {
  *descriptor = &immortal<Descriptor>();
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage,readability-named-parameter)
extern "C" {

int cublasCreate_v2(LibraryHandle** handle) {
  return make_handle(handle);
}

int cublasSetStream_v2(LibraryHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

int cublasGetProperty(libraryPropertyType part, int* number) {
  *number = part == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
  return 0;
}

int cublasGetMathMode(void* /*handle*/, int* mode) {
  return *mode = 0;
}

int cublasGetPointerMode_v2(void* /*handle*/, int* mode) {
  return *mode = 0;
}

int cublasLtMatmulDescCreate(void** descriptor) {
  return make_blank(descriptor);
}

int cublasLtMatrixLayoutCreate(void** descriptor) {
  return make_blank(descriptor);
}

int cublasLtMatmulPreferenceCreate(void** descriptor) {
  return make_blank(descriptor);
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*,
                                   int* found) {
  *found = 1;
  return 0;
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, void*, void*, size_t, cudaStream_t stream) {
  return enqueue(stream, "kernel", "cublasLtMatmul");
}

// The last release that runs on Volta, as in the build for CUDA 12, or a later one.
size_t cudnnGetVersion() {
  return CUDART_VERSION < 13000 ? 91002 : 91900;
}

size_t cudnnGetCudartVersion() {
  return CUDART_VERSION;
}

const char* cudnnGetErrorString(int /*status*/) {
  return "the null runtime refused a call";
}

void cudnnGetLastErrorString(char* text, size_t /*room*/) {
  *text = '\0';
}

int cudnnCreate(LibraryHandle** handle) {
  return make_handle(handle);
}

int cudnnSetStream(LibraryHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

int cudnnGetStream(const LibraryHandle* handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return 0;
}

int cudnnCreateTensorDescriptor(void** descriptor) {
  return make_blank(descriptor);
}

int cudnnBackendCreateDescriptor(int /*type*/, Descriptor** descriptor) {
  *descriptor = new Descriptor;
  return 0;
}

int cudnnBackendDestroyDescriptor(const Descriptor* descriptor) {
  delete descriptor;
  return 0;
}

int cudnnBackendSetAttribute(Descriptor* descriptor, int attribute, int /*type*/, int64_t /*count*/,
                             const void* values) {
  if (attribute == kConfigOfPlan) *descriptor = **static_cast<Descriptor* const*>(values);
  return 0;
}

int cudnnBackendGetAttribute(const Descriptor* descriptor, int attribute, int type, int64_t room,
                             int64_t* count, void* values) {
  const std::vector<int64_t>& workspaces = settings().workspaces;
  int64_t found = attribute == kEngineOfConfig || type == kInt64Type ? 1 : 0;
  if (attribute == kHeuristicResults) {
    found = values == nullptr ? std::ssize(workspaces) : std::min(room, std::ssize(workspaces));
    for (size_t i = 0; values != nullptr && std::cmp_less(i, found); ++i) {
      static_cast<Descriptor**>(values)[i]->engine = i;
    }
  } else if (attribute == kSharedMemoryOfConfig) {
    *static_cast<int32_t*>(values) = 0;
  } else if (type == kInt64Type && room > 0 && values != nullptr) {
    auto& number = *static_cast<int64_t*>(values);
    number = attribute == kEngineCount ? std::ssize(workspaces) : 0;
    if (attribute == kWorkspaceOfPlan) number = workspaces.at(descriptor->engine);
  }
  if (count != nullptr) *count = found;
  return 0;
}

int cudnnBackendExecute(const LibraryHandle* handle, const Descriptor* plan) {
  return enqueue(handle->stream, "kernel", "cuDNN's engine " + std::to_string(plan->engine));
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*,
                                                             void*, void*, size_t* bytes) {
  *bytes = 0;
  return 0;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*,
                                                      void*, void*, void*, size_t* bytes) {
  *bytes = 0;
  return 0;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*,
                                                         size_t* bytes) {
  *bytes = 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage,readability-named-parameter)

}  // namespace cairn::null_cuda
