#pragma once

#include <ATen/ops/empty.h>

#include <functional>

#include "cairn/device/tensors.h"
#include "cairn/kernels/avx2/loops.h"
#include "cairn/kernels/avx2/products.h"
#include "cairn/kernels/kernels.h"

namespace cairn::kernels {

bool uses_cpu_kernels(at::Device device);

/// Whether own kernels are on, and the tensor is a batch of images on the CPU.
bool are_enabled_for(const at::Tensor& tensor);

/// And whether the vector loops can work on it.
bool can_vectorise(const at::Tensor& tensor);

/// Whether the matrix products can work on the tensor's rows: it is in fp32 on the CPU, outside
/// autocast, and its last size is a multiple of 8.
bool can_multiply(const at::Tensor& tensor);

/// Returns where that many rows begin, which are `stride` apart.
std::vector<int64_t> row_starts(int64_t count, int64_t stride);

/// The kernels for the widest vectors of a processor on which `can_vectorise` can be true.
const avx2::Products& matrix_products();

at::Tensor channels_last(const at::Tensor& tensor);

/// Cuts `count` things into a run for each compute thread, as ATen does.
void in_parts(int64_t count,
              const std::function<void(int64_t part, int64_t first, int64_t end)>& work);

/// The most parts that there can be.
int64_t part_count();

/// Null for an undefined tensor.
template <class T>
T* data_of(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

/// A copy of the entries on the device, as a row of bytes for each.
template <class Entry>
at::Tensor table_on(at::Device device, const std::vector<Entry>& entries) {
  at::Tensor table =
      at::empty({std::ssize(entries), sizeof(Entry)}, at::TensorOptions(device).dtype(at::kByte));
  queue_write(std::as_bytes(std::span(entries)), table);
  return table;
}

/// Calls `work` with a value of the type that the vector loops use for this tensor.
template <class Work>
void with_element_type(const at::Tensor& tensor, const Work& work) {
  tensor.scalar_type() == at::kFloat ? work(float{}) : work(uint16_t{});
}

}  // namespace cairn::kernels
