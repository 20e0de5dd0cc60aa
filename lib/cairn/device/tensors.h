#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace cairn {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

std::vector<at::Tensor> without_names(const NamedTensors& named);

int64_t total_bytes(const std::vector<at::Tensor>& tensors);

/// The elements of a dense tensor in memory order, outside autograd.
at::Tensor flat_view(const at::Tensor& tensor);

/// The memory of a contiguous tensor on the host.
std::span<char> bytes_of(const at::Tensor& tensor);

/// Zeros in one allocation, with a view for each of `like` that has its sizes and strides.
struct FlatTensors {
  /// They must be dense, and alike in type and device.
  explicit FlatTensors(const std::vector<at::Tensor>& like);

  at::Tensor all;
  std::vector<at::Tensor> views;
};

/// Calls `use` with views of at most 4 MiB that cover the tensor in row-major order.
void for_each_chunk(const at::Tensor& tensor, const std::function<void(const at::Tensor&)>& use);

int64_t largest_chunk_bytes(const NamedTensors& tensors);

/// A contiguous copy on the host, or the tensor itself if it is one. Layouts are converted on the
/// host, so that a dense tensor needs no memory on its device.
at::Tensor to_host(const at::Tensor& tensor);

/// The reverse of `to_host`.
void copy_from_host(const at::Tensor& host, const at::Tensor& into);

}  // namespace cairn
