#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cairn {

/// A tensor with the name that it has in a checkpoint.
struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

/// Returns the same tensors, and not copies.
std::vector<at::Tensor> without_names(const NamedTensors& named);

/// Returns the sum of the tensors' sizes.
int64_t total_bytes(const std::vector<at::Tensor>& tensors);

/// Returns a tensor with the type, sizes and strides of a dense one. Its values are not set.
at::Tensor empty_like_on(at::Device device, const at::Tensor& like);

/// The elements of a dense tensor in memory order, outside autograd.
at::Tensor flat_view(const at::Tensor& tensor);

/// The memory of a contiguous tensor on the host.
std::span<char> bytes_of(const at::Tensor& tensor);

/// Zeros in one allocation, with a view for each of `like` that has its sizes and strides.
struct FlatTensors {
  /// They must be dense, and alike in type and device. `all` can be cut into that many equal
  /// slices.
  explicit FlatTensors(const std::vector<at::Tensor>& like, int64_t slices = 1);

  at::Tensor all;
  std::vector<at::Tensor> views;
};

inline constexpr int64_t kChunkBytes = int64_t{4} << 20;

/// Calls `use` with views of at most `most_bytes` that cover the tensor in row-major order.
void for_each_chunk(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& use,
                    int64_t most_bytes = kChunkBytes);

/// Returns the size of the largest view that `for_each_chunk` would make of these tensors.
int64_t largest_chunk_bytes(const NamedTensors& tensors);

// For a host tensor, the next two functions allocate no tensor and start no compute threads, so a
// thread in the background can use them without disturbing the memory tracker or the training.

/// Calls `use` with the tensor's bytes in row-major order, a chunk at a time.
void for_each_host_chunk(const at::Tensor& tensor,
                         const std::function<void(std::string_view)>& use);

/// Whether all elements of a dense tensor are finite.
bool is_finite(const at::Tensor& tensor);

/// Fills `sums`, which has 32-bit integers, with the sum of each flat tensor's 32-bit words. Any
/// change of one word changes it.
void sum_words(const std::vector<at::Tensor>& tensors, const at::Tensor& sums);

/// Fills a contiguous tensor of that many bytes, without waiting for the work that its device has
/// queued. The bytes may be freed on return.
void queue_write(std::span<const std::byte> bytes, const at::Tensor& into);

/// Copies a host tensor into one on any device. The layout is converted on the host, so a dense
/// tensor needs no extra memory on its device.
void copy_from_host(const at::Tensor& host, const at::Tensor& into);

}  // namespace cairn
